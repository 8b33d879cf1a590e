"""The passes of `auto`: rank the pairs, draw a sample, choose and weigh terms on it, and count them in full."""

from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
from threadpoolctl import threadpool_limits

from dnb.counting.counts import Counts
from dnb.counting.hashing import Hashes, mixed, value_hashes
from dnb.counting.information import gain_over_naive, mutual_information
from dnb.counting.pairs import MAX_EDGE_VALUES, Tile
from dnb.counting.sample import Sample, draw_sample, rates_for
from dnb.counting.tables import ContingencyTable, TableCounter
from dnb.counting.views import Axes, CodedRows
from dnb.dataset.arrays import epoch_seconds
from dnb.dataset.batch import Cells
from dnb.dataset.reduction import Engine
from dnb.errors import DnbError, option
from dnb.jit import Floats, Integers
from dnb.learn.auto import folds
from dnb.learn.auto.held_out import WORD_ALPHA, HeldOut, SampleCodes, held_out_words
from dnb.learn.auto.search import TRIALS, Search
from dnb.learn.passes import Passes
from dnb.model.counted.chains import Chain, Level, WeightedChains, alone, axes_of, longest
from dnb.model.encoders import RowEncoder
from dnb.model.fitted import TrainingFacts

SAMPLE_ROWS = 1 << 18
_SAMPLE_CELLS = 1 << 24
_SAMPLE_SCORES = 1 << 20  # rows × classes
_CHAINED_COLUMNS = 400
_PAIR_BINS = 7
_ID_SUSPECTS = 4
_PAIRS_FROM_ALL_ROWS = 48


def fit_auto(passes: Passes, class_rows: Floats, facts: TrainingFacts) -> tuple[Counts, WeightedChains]:
    """Choose weighted chains from all the views that `passes` has, and give them with the counts that they need."""
    counts, classes = passes.counts, passes.counts.classes
    class_count, row_weight = len(classes.labels), classes.row_weight
    size = min(SAMPLE_ROWS, _SAMPLE_CELLS // len(passes.encoders), _SAMPLE_SCORES // (class_count - 1))
    words = sum(own.sum() for at, own in counts.columns.items() if passes.encoders[at].is_text) / classes.weights.sum()
    rates = rates_for(class_rows, min(size, max(int(_SAMPLE_CELLS / (1 + words * class_count)), 1000)))
    is_whole = bool(rates.min() == 1)
    sample = _sample(passes, rates, facts)
    codes, outcomes = SampleCodes(sample.codes.matrix, counts.views), sample.outcomes
    if outcomes.weights is not None:
        outcomes = replace(outcomes, weights=outcomes.weights / row_weight)

    views, others = _usable_views(passes, codes, sample, facts.time)
    pairs = _promising_pairs(passes, views, measure=not is_whole)
    groups = _fold_groups(passes, sample, codes, views, facts)
    is_weighted = groups is None and outcomes.weights is not None
    strata = folds.by_hash(np.arange(len(outcomes.labels))) if is_weighted else groups
    totals = outcomes.totals() + 1e-9
    texts: dict[Chain, np.ndarray] = {
        (Level(text, False, WORD_ALPHA),): held_out_words(bag, counts.columns[text][:-1] / row_weight, outcomes, groups)
        for text, bag in sample.codes.bags.items()
    }

    with _threads(passes.engine) as pool, passes.engine.working("Choosing terms"):
        held = HeldOut(codes, outcomes, strata, totals / totals.sum(), texts)
        search = Search(held, views, others, np.log(classes.shares * rates), pool)
        if views:
            search.grow(pair for pair, _ in pairs)
        del held

    if is_whole:
        counts = replace(counts, tables={axes: _count_sample(axes, codes, sample) for axes in longest(search.chains)})
    else:
        # A table too thin to help on the sample may be well filled by all the rows. But only rows that are
        # independent can be taken out of those counts again: the rest of a fold group is not in the sample.
        more = [(*alone(a), Level(b, True, 2.0)) for (a, b), gain in pairs[:_PAIRS_FROM_ALL_ROWS] if gain > 0]
        counts = passes.with_tables(longest([*search.chains, *(more if groups is None else [])]), "Counting tables")
        if groups is None:
            held = HeldOut(codes, outcomes, strata, classes.shares, texts, partial(_all_counts, counts, codes))
            with _threads(passes.engine) as pool, passes.engine.working("Weighing terms"):
                search.reweigh(held, more, pool)

    with _threads(passes.engine) as pool:
        offsets, weights = search.result(pool)
    return _without_unused_views(counts, WeightedChains(weights, offsets, row_weight, list(sample.codes.bags)))


@contextmanager
def _threads(engine: Engine) -> Iterator[Executor]:
    """Our own threads in place of BLAS's, whose number would change the rounding, and so the model."""
    with threadpool_limits(1), ThreadPoolExecutor(engine.driver_threads) as pool:
        yield pool


def _sample(passes: Passes, rates: Floats, facts: TrainingFacts) -> Sample:
    marked = facts.time or facts.key

    def mark(cells: Cells) -> np.ndarray:
        return epoch_seconds(cells[facts.time], facts.time) if facts.time else value_hashes(cells[str(facts.key)])

    columns = [*(one.input.column for one in passes.encoders), *passes.target.columns, *([marked] if marked else [])]
    labels, encode = passes.counts.classes.labels, RowEncoder(passes.encoders)
    sampling = draw_sample(passes.target, labels, rates, encode, mark if marked else None)
    return passes.engine.reduce(passes.source.scan(columns), sampling, "Sampling")


def _usable_views(
    passes: Passes, codes: SampleCodes, sample: Sample, time: str | None
) -> tuple[dict[int, list[int]], list[int]]:
    """The views of the most informative columns, by column, and those of the rest. A copy or a clock has none."""
    counts, views = passes.counts, dict[int, list[int]]()
    for view in range(len(passes.encoders), len(counts.views)):
        views.setdefault(counts.views[view].column, []).append(view)
    finest = {column: max(own, key=counts.sizes.__getitem__) for column, own in views.items()}
    if time is not None:
        finest = {
            column: view
            for column, view in finest.items()
            if passes.encoders[column].name == time or not folds.is_a_clock(codes[view], sample.marks)
        }
    originals = {codes.pattern(view): column for column, view in reversed(finest.items())}.values()
    ranked = sorted(originals, key=lambda at: (-round(mutual_information(counts.of_view(at)[:-1]), 12), at))
    others = [view for column in sorted(ranked[_CHAINED_COLUMNS:]) for view in views[column][:1]]
    return {column: views[column] for column in sorted(ranked[:_CHAINED_COLUMNS])}, others


def _promising_pairs(passes: Passes, views: dict[int, list[int]], measure: bool) -> list[tuple[tuple[int, int], float]]:
    """Pairs of views and, where they were measured, the nats by which each one's table beats naive Bayes."""
    sizes, chosen = passes.counts.sizes, []
    for column, own in views.items():
        wanted = _PAIR_BINS if passes.encoders[column].is_numeric else MAX_EDGE_VALUES
        fitting = [view for view in own if sizes[view] <= MAX_EDGE_VALUES]
        chosen += sorted(fitting, key=lambda view: abs(sizes[view] - wanted))[:1]
    if not measure and len(chosen) ** 2 <= 2 * TRIALS:
        return [(pair, 0.0) for pair in combinations(chosen, 2)]
    tiles = passes.pairs(chosen, partial(_best_pairs, passes.counts.classes.row_weight))
    return sorted((pair for tile in tiles for pair in tile), key=lambda pair: -pair[1])[:TRIALS]


def _best_pairs(row_weight: float, tile: Tile, counts: Floats) -> list[tuple[tuple[int, int], float]]:
    gains, pairs = gain_over_naive(tile, counts / row_weight).round(6), tile.views[tile.pairs].tolist()
    return [(tuple(pairs[at]), float(gains[at])) for at in np.argsort(-gains, kind="stable")[:TRIALS]]


def _fold_groups(
    passes: Passes, sample: Sample, codes: SampleCodes, views: dict[int, list[int]], facts: TrainingFacts
) -> Integers | None:
    """Folds that keep together the rows of one period, of one entity, or that are copies. None if there are none."""
    if marked := facts.time or facts.key:
        found = folds.by_period(sample.marks) if facts.time else folds.by_hash(sample.marks)
        if found.min() == found.max():
            named_by = option("time" if facts.time else "key")
            raise DnbError(f"Column {marked!r} has too few values to hold some out. Train without {named_by}.")
        return found

    def hashes(column: int) -> Hashes:
        finest = max(views[column], key=codes.sizes.__getitem__)
        return mixed(codes[finest].astype(np.uint64) + np.uint64(column << 32))

    whole = sum(map(hashes, views), sample.outcomes.labels.astype(np.uint64))
    for bag in sample.codes.bags.values():
        running = np.append(np.uint64(0), np.cumsum(mixed(bag.codes.astype(np.uint64))))
        whole = whole + np.diff(running[bag.starts])
    # Copies may have been numbered afresh, in a column that then says little of the class.
    numeric = [column for column in views if (one := passes.encoders[column]).is_numeric and one.coding.size > 32]
    suspects = sorted(numeric, key=codes.sizes.__getitem__)[:_ID_SUSPECTS]
    for contents in [*(whole - hashes(column) for column in suspects), whole]:
        if folds.were_copied(contents):
            return folds.by_hash(contents)
    return None


def _count_sample(axes: Axes, codes: SampleCodes, sample: Sample) -> ContingencyTable:
    table = TableCounter(range(len(axes)), [codes.sizes[view] for view in axes], sample.outcomes.class_count)
    table.add(CodedRows(np.array([codes[view] for view in axes]), sample.outcomes))
    return table.result()


def _all_counts(counts: Counts, codes: SampleCodes, chain: Chain, rows: Integers) -> Floats:
    axes = axes_of(chain)
    return counts.table(axes).at([codes[view][rows] for view in axes]) / counts.classes.row_weight


def _without_unused_views(counts: Counts, chains: WeightedChains) -> tuple[Counts, WeightedChains]:
    used = sorted({*counts.columns, *(level.view for chain in chains.weights for level in chain)})
    place = {view: at for at, view in enumerate(used)}
    weights = {
        tuple(level._replace(view=place[level.view]) for level in chain): weight
        for chain, weight in chains.weights.items()
    }
    tables = {tuple(place[view] for view in axes): counts.table(axes) for axes in chains.tables}
    return replace(counts, views=[counts.views[view] for view in used], tables=tables), replace(chains, weights=weights)
