"""The passes that count once the columns are coded, for training, updates and nights alike."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import combinations

import numpy as np
import pyarrow as pa

from dnb.counting.counts import Counts
from dnb.counting.labels import ClassCounts, LabelledRows, Target
from dnb.counting.pairs import MAX_EDGE_VALUES, PairCounter, Tile, plan_tiles
from dnb.counting.tables import ContingencyTable, TableCounter, check_size
from dnb.counting.views import Axes, CodedRows, View
from dnb.dataset.arrays import cast_like, same_kind, union
from dnb.dataset.batch import Batch
from dnb.dataset.reduction import Engine, Reduction, Result, unchanged
from dnb.dataset.source import Source
from dnb.dataset.spellings import codes_of, indexed_values
from dnb.errors import DnbError, option
from dnb.jit import Floats, Integers
from dnb.model.encoders import Encoder, ViewEncoder, with_vocabularies
from dnb.model.fitted import FittedModel

MAX_PAIR_COUNTS = 1 << 34  # some two thousand tiles
_PARTS_PER_MERGE = 4


@dataclass(frozen=True, eq=False)
class Passes:
    """Counts views of a source's rows together, once `counts` holds those of each column alone."""

    source: Source
    engine: Engine
    target: Target
    encoders: Sequence[Encoder]
    counts: Counts

    def pairs(self, views: Sequence[int], summarise: Callable[[Tile, Floats], Result]) -> Iterator[Result]:
        """Count all pairs, a tile at a time. The counts stay on the workers, where they are summarised."""
        classes, sizes = self.counts.classes.labels, self.counts.sizes
        if sum(sizes[view] for view in views) ** 2 / 2 * len(classes) > MAX_PAIR_COUNTS:
            raise DnbError(
                f"The pairs of these columns would take over {MAX_PAIR_COUNTS:,} counts. Choose fewer with "
                f"{option('feature')} or {option('ignore')}, or use {option('structure', 'nb')}."
            )
        tiles = plan_tiles(views, sizes, len(classes))
        for number, tile in enumerate(tiles, start=1):
            encoder = ViewEncoder(self.encoders, [self.counts.views[view] for view in tile.views])
            start = partial(PairCounter, tile, len(classes), [self.counts.of_view(at)[-1].any() for at in tile.views])
            fold = partial(_count_tile, partial(_coded, self.target, classes, encoder), start)
            reduction = Reduction(fold, partial(reduce, np.add), partial(summarise, tile))
            title = "Counting pairs" + (f" ({number} of {len(tiles)})" if len(tiles) > 1 else "")
            yield self.engine.reduce(self.source.scan([*encoder.columns, *self.target.columns]), reduction, title)

    def with_tables(self, tables: Sequence[Axes], title: str) -> Counts:
        """The counts, with some tables added in one pass."""
        if not tables:
            return self.counts
        empty = replace(self.counts, vocabularies={}, columns={}).emptied(tables)
        counting = CountsPass(self.target, self.counts.classes.labels, self.encoders, empty)
        counted = self.engine.reduce(self.source.scan(counting.columns), counting.reduction(), title)
        if (counted.classes.rows, counted.classes.labels) != (self.counts.classes.rows, self.counts.classes.labels):
            raise DnbError(f"The rows of {self.source.name} changed during training. Run the job again.")
        return replace(self.counts, tables=counted.tables)


def _count_tile(
    coded: Callable[[Batch], CodedRows], start: Callable[[], PairCounter], batches: Iterable[Batch]
) -> Floats:
    counter = start()
    for batch in batches:
        counter.add(coded(batch))
    return counter.result()


def _coded(target: Target, classes: pa.Array, encoder: ViewEncoder, batch: Batch) -> CodedRows:
    rows = target.label_again(batch, classes)
    return CodedRows(encoder.encode(rows.columns, len(rows.outcomes.labels)), rows.outcomes)


@dataclass(frozen=True, eq=False)
class CountsPass:
    """Counts rows into the columns and tables that `empty` has. New classes, and new values, get codes as they come."""

    target: Target
    classes: pa.Array
    encoders: Sequence[Encoder]
    empty: Counts

    @classmethod
    def for_model(cls, model: FittedModel, tables: Iterable[Axes] | None = None) -> "CountsPass":
        """The pass that counts further rows for a model, by default in its own tables."""
        plain, others = model.counts.views[: len(model.encoders)], model.counts.views[len(model.encoders) :]
        # In the views of `auto`, missing is a value, though the rows so far may have had none.
        views = [View.merging(one.column, one.codes[:-2], knows_missing=True, others=one.others) for one in others]
        empty = replace(model.counts, views=[*plain, *views]).emptied(model.counts.tables if tables is None else tables)
        return cls(model.facts.target, model.classes, model.encoders, empty)

    @property
    def columns(self) -> list[str]:
        """The columns that the pass reads."""
        read = [*self.empty.columns, *(self.empty.views[at].column for axes in self.empty.tables for at in axes)]
        return [*(self.encoders[at].input.column for at in read), *self.target.columns]

    def reduction(self) -> Reduction[Counts, Counts]:
        """The pass, for an engine."""
        return Reduction(self._fold, self.merge, unchanged)

    def merge(self, parts: Sequence[Counts]) -> Counts:
        """The counts of all the parts' rows."""
        return self.empty.merge(self.target, parts)

    def _fold(self, batches: Iterable[Batch]) -> Counts:
        parts, counter = list[Counts](), _Counter(self, self.classes, self.empty.vocabularies)
        for batch in batches:
            rows = self.target.label(batch, counter.classes.labels, learn=True)
            codes, fits = counter.encode(rows)
            if not fits:
                parts = [self.merge(parts)] if len(parts) >= _PARTS_PER_MERGE else parts
                parts += [counter.result()] if counter.is_used else []
                counter = _Counter(self, rows.classes, counter.vocabularies_with(rows))
                codes, _ = counter.encode(rows)
            counter.add(rows, codes)
        return self.merge([*parts, counter.result()]) if parts else counter.result()


class _Counter:
    """A running count with fixed classes and vocabularies."""

    def __init__(self, counting: CountsPass, classes: pa.Array, vocabularies: Mapping[int, pa.Array]) -> None:
        self.classes, self._vocabularies, self.is_used = ClassCounts.empty(classes), vocabularies, False
        self._encoders = with_vocabularies(counting.encoders, vocabularies)
        self._views, self._axes = counting.empty.views_over(vocabularies), list(counting.empty.tables)
        heights = {at: self._encoders[at].coding.size + 1 for at in counting.empty.columns}
        self._columns = {at: np.zeros((height, len(classes))) for at, height in heights.items()}

        used = sorted({at for axes in self._axes for at in axes})
        whole = [View.whole(at, len(counts) - 1) for at, counts in self._columns.items()]
        self._encoder, self._used = ViewEncoder(self._encoders, [*(self._views[at] for at in used), *whole]), len(used)
        sizes = [self._views[at].size for at in used]
        is_every_pair = len(used) > 2 and self._axes == list(combinations(used, 2)) and max(sizes) <= MAX_EDGE_VALUES
        tile = Tile(np.arange(len(used)), np.array(sizes), len(used))
        self._pairs = PairCounter(tile, len(classes)) if is_every_pair else None  # Packed, pairs count far faster.
        places = [] if is_every_pair else self._axes
        self._tables = [TableCounter(np.searchsorted(used, axes).tolist(), sizes, len(classes)) for axes in places]

    def encode(self, rows: LabelledRows) -> tuple[Integers, bool]:
        """The codes of some rows, and whether all of their classes and values have one."""
        unseen = dict[str, int]()
        codes = self._encoder.encode(rows.columns, len(rows.outcomes.labels), unseen if self._vocabularies else None)
        return codes, len(rows.classes) == len(self.classes.labels) and not any(unseen.values())

    def add(self, rows: LabelledRows, codes: Integers) -> None:
        """Count more rows, given their codes."""
        self.classes, self.is_used, outcomes = self.classes.plus(rows), True, rows.outcomes
        for (at, counts), own in zip(self._columns.items(), codes[self._used :], strict=True):
            if self._encoders[at].is_text:  # A word outside the vocabulary has the last code, and is not counted.
                bag = self._encoders[at].bag(rows.columns)
                counts[:-1] += outcomes[bag.owners()].count(bag.codes, len(counts))[:-1]
            else:
                counts += outcomes.count(own, len(counts) + 1)[:-1]
        for counter in [self._pairs] if self._pairs else self._tables:
            counter.add(CodedRows(codes[: self._used], outcomes))
        check_size(sum(table.occupied for table in self._tables) * len(rows.classes))

    def vocabularies_with(self, rows: LabelledRows) -> dict[int, pa.Array]:
        """The vocabularies, with the values of some rows added."""
        grown = {}
        for at, known in self._vocabularies.items():
            positions, values = indexed_values(self._encoders[at].input.read(rows.columns))
            met = values.take(np.flatnonzero(np.bincount(positions, minlength=len(values) + 1)[:-1]))
            with same_kind(self._encoders[at].input.column):
                met = met.filter(codes_of(known, met, len(known), 0) == len(known))
                grown[at] = union([known, cast_like(known, met)])[0].sort()
        return grown

    def result(self) -> Counts:
        """The counts so far."""
        tables = [table.result() for table in self._tables]
        if pairs := self._pairs:
            dense = (pairs.tile.table(pairs.result(), at) for at in range(len(self._axes)))
            tables = list(map(ContingencyTable.from_dense, dense))
        by_axes = dict(zip(self._axes, tables, strict=True))
        return Counts(self.classes, self._vocabularies, self._columns, self._views, by_axes)
