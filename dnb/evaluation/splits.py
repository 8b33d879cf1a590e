"""Ways to split rows into parts that stay the same from pass to pass, and from night to night."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dnb.counting.content import Content
from dnb.counting.hashing import mixed, row_hashes, value_hashes
from dnb.counting.histogram import Histogram, HistogramCounter
from dnb.counting.labels import Target
from dnb.dataset.arrays import epoch_seconds
from dnb.dataset.batch import Batch
from dnb.dataset.inputs import Input
from dnb.dataset.reduction import Engine, Reduction, unchanged
from dnb.dataset.source import Selector, Source
from dnb.jit import Floats, Integers

_TIMES = HistogramCounter(1 << 14)


@dataclass(frozen=True)
class Split:
    """Puts each row in one of `count` parts. `part_of` gives those of a batch, from `columns`."""

    count: int
    columns: Sequence[str]
    part_of: Callable[[Batch], Integers]

    @classmethod
    def by_hash(cls, count: int, key: Input | None, content: Content | None) -> "Split":
        """Split by a hash of the `key`; for a row without one, of its `content`; and failing that, of its place."""

        def part_of(batch: Batch) -> Integers:
            hashes = np.zeros(batch.rows, np.uint64) if key is None else value_hashes(key.read(batch.columns))
            if not hashes.all():
                others = (
                    mixed(content.hashes(batch.columns, batch.rows)) if content else row_hashes(batch, purpose="split")
                )
                hashes = np.where(hashes, hashes, others)
            return (hashes % np.uint64(count)).astype(np.int64)

        return cls(count, [*([key.column] if key else []), *(content.columns if content else [])], part_of)

    @classmethod
    def by_time(cls, time: str, starts: Floats) -> "Split":
        """Split into periods, each but the first beginning at one of `starts`. A row without a time is in the first."""

        def part_of(batch: Batch) -> Integers:
            times = epoch_seconds(batch.columns[time], time)
            return np.searchsorted(starts, np.where(np.isnan(times), -np.inf, times), "right")

        return cls(len(starts) + 1, [time], part_of)

    def __mul__(self, other: "Split") -> "Split":
        """Each part split again: part i of this one and part j of the other make part `i * other.count + j`."""
        columns = [*self.columns, *other.columns]
        return Split(
            self.count * other.count, columns, lambda batch: self.part_of(batch) * other.count + other.part_of(batch)
        )

    def rows_in(self, parts: Collection[int]) -> Selector:
        """Selects the rows of some parts."""
        chosen = np.isin(np.arange(self.count), list(parts))
        return Selector(self.columns, lambda batch: chosen[self.part_of(batch)])


def labelled_times(source: Source, target: Target, time: str, engine: Engine) -> Histogram:
    """A histogram of the labelled rows' times."""

    def fold(batches: Iterable[Batch]) -> Histogram:
        parts = [Histogram.empty(1)]
        for batch in batches:
            rows = target.label(batch, pa.array([], pa.string()))
            times = pa.array(epoch_seconds(rows.columns[time], time))
            parts = _TIMES.add(parts, times, rows.outcomes.without_classes())
        return _TIMES.merge(parts)

    reduction = Reduction(fold, _TIMES.merge, unchanged)
    return engine.reduce(source.scan([time, *target.columns]), reduction, "Reading times")
