"""The passes of `auto`: rank the pairs, draw a sample, choose and weigh terms on it, and count them in full."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from dnb.counting.arrays import instants
from dnb.counting.coded import CodedRows
from dnb.counting.groups import GroupCounts, GroupTable
from dnb.counting.hashing import Hashes, mixed, value_hashes
from dnb.counting.information import gain_over_naive, mutual_information
from dnb.counting.jit import Floats, Integers
from dnb.counting.pairs import Tile
from dnb.counting.sample import Sample, draw_sample, rates_for
from dnb.engines.dask import CPU_COUNT
from dnb.errors import DnbError
from dnb.jobs.passes import Passes
from dnb.network.auto import folds
from dnb.network.auto.held_out import HeldOut, SampleCodes
from dnb.network.auto.held_out_words import WORD_ALPHA, held_out_words
from dnb.network.auto.search import TRIALS, Search
from dnb.network.encoder import ColumnReader
from dnb.network.groups import ChainCounts, Fitted, Members, longest, members
from dnb.network.network import Network
from dnb.network.shares import Chain, Level, alone
from dnb.network.structure import MAX_EDGE_VALUES

SAMPLE_ROWS = 1 << 18
_SAMPLE_CELLS = 1 << 24
_SAMPLE_SCORES = 1 << 20  # rows × classes
_GROUPED_COLUMNS = 400
_PAIR_BINS = 7
_ID_SUSPECTS = 4
_PAIRS_FROM_ALL_ROWS = 48


def fit_auto(passes: Passes, class_rows: Floats) -> Network:
    """Give a naive network, whose features include every view, its weighted terms."""
    naive = passes.naive
    size = min(SAMPLE_ROWS, _SAMPLE_CELLS // len(naive.columns), _SAMPLE_SCORES // (len(naive.classes) - 1))
    words = sum(naive.columns[text].counts.sum() for text in naive.texts) / naive.class_counts.sum()
    size = min(size, max(int(_SAMPLE_CELLS / (1 + words * len(naive.classes))), 1000))
    rates, row_weight = rates_for(class_rows, size), float(naive.class_counts.sum() / class_rows.sum())
    is_whole = bool(rates.min() == 1)
    sample = _sample(passes, rates)
    codes, outcomes = SampleCodes(sample.codes.matrix, naive.features), sample.outcomes
    if outcomes.weights is not None:
        outcomes = replace(outcomes, weights=outcomes.weights / row_weight)

    views, others = _usable_views(naive, codes, sample)
    pairs = _promising_pairs(passes, views, row_weight, measure=not is_whole)
    kin = _kin(naive, sample, codes, views)
    strata = kin if kin is not None or outcomes.weights is None else folds.by_hash(np.arange(len(outcomes.labels)))
    totals = outcomes.totals() + 1e-9
    texts: dict[Chain, np.ndarray] = {
        (Level(text, False, WORD_ALPHA),): held_out_words(
            bag, naive.columns[text].counts[:-1] / row_weight, outcomes, kin
        )
        for text, bag in sample.codes.bags.items()
    }

    with _threads() as pool, passes.engine.working("Choosing terms"):
        held = HeldOut(codes, outcomes, strata, totals / totals.sum(), texts)
        search = Search(held, views, others, np.log(naive.prior * rates), pool)
        if views:
            search.grow(pair for pair, _ in pairs)
        del held

    if is_whole:
        counts = {group: _count_sample(group, codes, sample) for group in longest(search.chains)}
    else:
        # A table too thin to help on the sample may be well filled by all the rows. But only rows that are
        # independent can be taken out of those counts again: the rest of a row's kin is not in the sample.
        more = [(*alone(a), Level(b, True, 2.0)) for (a, b), gain in pairs[:_PAIRS_FROM_ALL_ROWS] if gain > 0]
        groups = longest([*search.chains, *(more if kin is None else [])])
        counts = dict(zip(groups, passes.count(groups, "Counting groups"), strict=True))
        if kin is None:
            everything = _AllCounts(ChainCounts(naive.feature_counts, counts), codes, row_weight)
            with _threads() as pool, passes.engine.working("Weighing terms"):
                search.reweigh(HeldOut(codes, outcomes, strata, naive.prior, texts, everything), more, pool)

    with _threads() as pool:
        bias, weights = search.result(pool)
    all_counts = ChainCounts(naive.feature_counts, counts)
    fitted = Fitted(bias, row_weight, weights, {g: all_counts[g] for g in longest(weights)})
    return _without_unused_views(naive, fitted)


@contextmanager
def _threads() -> Iterator[Executor]:
    """Our own threads in place of BLAS's, whose number would change the rounding, and so the model."""
    with threadpool_limits(1), ThreadPoolExecutor(CPU_COUNT) as pool:
        yield pool


def _sample(passes: Passes, rates: Floats) -> Sample:
    naive = passes.naive
    marked = naive.time or naive.key
    mark = None if marked is None else partial(_mark, marked, marked == naive.time)
    scan = passes.source.scan(
        [*(column.name for column in naive.columns), *naive.target.columns, *([marked] if marked else [])]
    )
    sampling = draw_sample(naive.target, naive.classes, rates, ColumnReader(naive.columns), mark)
    return passes.engine.reduce(scan, sampling, "Sampling")


def _mark(column: str, is_time: bool, cells: Mapping[str, pa.Array]) -> np.ndarray:
    return instants(cells[column], column) if is_time else value_hashes(cells[column])


def _usable_views(naive: Network, codes: SampleCodes, sample: Sample) -> tuple[dict[int, list[int]], list[int]]:
    """The views of the most informative columns, by column, and those of the rest. A copy or a clock has none."""
    views: dict[int, list[int]] = {}
    for feature in range(len(naive.columns), len(naive.features)):
        views.setdefault(naive.features[feature].column, []).append(feature)
    finest = {column: max(features, key=naive.sizes.__getitem__) for column, features in views.items()}
    if naive.time is not None:
        finest = {
            column: feature
            for column, feature in finest.items()
            if naive.columns[column].name == naive.time or not folds.is_a_clock(codes[feature], sample.marks)
        }
    originals = {codes.pattern(feature): column for column, feature in reversed(finest.items())}.values()
    ranked = sorted(originals, key=lambda at: (-round(mutual_information(naive.feature_counts(at)[:-1]), 12), at))
    others = [feature for column in sorted(ranked[_GROUPED_COLUMNS:]) for feature in views[column][:1]]
    return {column: views[column] for column in sorted(ranked[:_GROUPED_COLUMNS])}, others


def _promising_pairs(
    passes: Passes, views: dict[int, list[int]], row_weight: float, measure: bool
) -> list[tuple[tuple[int, int], float]]:
    """Pairs of views and, where they were measured, the nats by which each one's table beats naive Bayes."""
    naive, chosen = passes.naive, []
    for column, features in views.items():
        wanted = _PAIR_BINS if naive.columns[column].is_numeric else MAX_EDGE_VALUES
        fitting = [feature for feature in features if naive.sizes[feature] <= MAX_EDGE_VALUES]
        chosen += sorted(fitting, key=lambda feature: abs(naive.sizes[feature] - wanted))[:1]
    if not measure and len(chosen) ** 2 <= 2 * TRIALS:
        return [(pair, 0.0) for pair in combinations(chosen, 2)]
    best = [pair for tile in passes.pairs(chosen, partial(_best_pairs, row_weight)) for pair in tile]
    return sorted(best, key=lambda pair: -pair[1])[:TRIALS]


def _best_pairs(row_weight: float, tile: Tile, counts: Floats) -> list[tuple[tuple[int, int], float]]:
    gains, pairs = gain_over_naive(tile, counts / row_weight).round(6), tile.features[tile.pairs].tolist()
    return [(tuple(pairs[at]), float(gains[at])) for at in np.argsort(-gains, kind="stable")[:TRIALS]]


def _kin(naive: Network, sample: Sample, codes: SampleCodes, views: dict[int, list[int]]) -> Integers | None:
    """Folds that keep together the rows of one period, of one entity, or that are copies. None if there are none."""
    if marked := naive.time or naive.key:
        found = folds.by_period(sample.marks) if naive.time else folds.by_hash(sample.marks)
        if found.min() == found.max():
            raise DnbError(f"Column {marked!r} has too few values to hold some out. Train without --time or --key.")
        return found

    def hashes(column: int) -> Hashes:
        finest = max(views[column], key=naive.sizes.__getitem__)
        return mixed(codes[finest].astype(np.uint64) + np.uint64(column << 32))

    whole = sum(map(hashes, views), sample.outcomes.labels.astype(np.uint64))
    for bag in sample.codes.bags.values():
        running = np.append(np.uint64(0), np.cumsum(mixed(bag.codes.astype(np.uint64))))
        whole = whole + np.diff(running[bag.starts])
    # Copies may have been numbered afresh, in a column that then says little of the class.
    numeric = [
        column for column in views if naive.columns[column].coding.size > 32 and naive.columns[column].is_numeric
    ]
    suspects = sorted(numeric, key=naive.sizes.__getitem__)[:_ID_SUSPECTS]
    for contents in [*(whole - hashes(column) for column in suspects), whole]:
        if folds.were_copied(contents):
            return folds.by_hash(contents)
    return None


def _count_sample(group: Members, codes: SampleCodes, sample: Sample) -> GroupCounts:
    table = GroupTable(range(len(group)), [codes.sizes[feature] for feature in group], sample.outcomes.class_count)
    table.add(CodedRows(np.array([codes[feature] for feature in group]), sample.outcomes))
    return table.result()


@dataclass(frozen=True, eq=False)
class _AllCounts:
    counts: ChainCounts
    codes: SampleCodes
    row_weight: float

    def __call__(self, chain: Chain, rows: Integers) -> Floats:
        group = members(chain)
        return self.counts[group].at([self.codes[feature][rows] for feature in group]) / self.row_weight


def _without_unused_views(naive: Network, fitted: Fitted) -> Network:
    used = sorted({*range(len(naive.columns)), *(level.feature for chain in fitted.weights for level in chain)})
    place = {feature: at for at, feature in enumerate(used)}

    def moved(group: Sequence[int]) -> Members:
        return tuple(place[feature] for feature in group)

    weights = {
        tuple(level._replace(feature=place[level.feature]) for level in chain): weight
        for chain, weight in fitted.weights.items()
    }
    fitted = replace(fitted, weights=weights, counts={moved(group): counts for group, counts in fitted.counts.items()})
    return replace(naive, features=tuple(naive.features[feature] for feature in used), fitted=fitted)
