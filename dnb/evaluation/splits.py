"""Ways to split rows into parts that stay the same from pass to pass, and from night to night."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dnb.counting.hashing import row_hashes, value_hashes
from dnb.counting.histogram import Histogram, HistogramCounter
from dnb.counting.labels import Target
from dnb.dataset.arrays import epoch_seconds
from dnb.dataset.batch import Batch
from dnb.dataset.reduction import Engine, Reduction, unchanged
from dnb.dataset.source import Source
from dnb.jit import Floats, Integers

_TIMES = HistogramCounter(1 << 14)


@dataclass(frozen=True)
class ByHash:
    """A split by a hash of the `key` column or, for a row without one, of its file and place. Never of its content."""

    count: int
    key: str | None

    @property
    def columns(self) -> list[str]:
        """The columns that the split depends on."""
        return [] if self.key is None else [self.key]

    def part_of(self, batch: Batch) -> Integers:
        """Each row's part."""
        hashes = row_hashes(batch, purpose="split")
        if self.key is not None:
            of_keys = value_hashes(batch.columns[self.key])
            hashes = np.where(of_keys == 0, hashes, of_keys)
        return (hashes % np.uint64(self.count)).astype(np.int64)


@dataclass(frozen=True, eq=False)
class ByTime:
    """A split into periods, each but the first beginning at one of `starts`. A row without a time is in the first."""

    time: str
    starts: Floats

    @property
    def count(self) -> int:
        """How many periods there are."""
        return len(self.starts) + 1

    @property
    def columns(self) -> list[str]:
        """The columns that the split depends on."""
        return [self.time]

    def part_of(self, batch: Batch) -> Integers:
        """Each row's period."""
        times = epoch_seconds(batch.columns[self.time], self.time)
        return np.searchsorted(self.starts, np.where(np.isnan(times), -np.inf, times), "right")


Split = ByHash | ByTime


@dataclass(frozen=True)
class Parts:
    """Selects the rows of some parts."""

    split: Split
    parts: Collection[int]

    @property
    def columns(self) -> Sequence[str]:
        """The columns that the split depends on."""
        return self.split.columns

    def __call__(self, batch: Batch) -> NDArray[np.bool_]:
        """A mask over the batch."""
        return np.isin(np.arange(self.split.count), list(self.parts))[self.split.part_of(batch)]


def labelled_times(source: Source, target: Target, time: str, engine: Engine) -> Histogram:
    """A histogram of the labelled rows' times."""

    def fold(batches: Iterable[Batch]) -> Histogram:
        parts = [Histogram.empty(1)]
        for batch in batches:
            rows = target.label(batch, pa.array([], pa.string()))
            times = pa.array(epoch_seconds(rows.columns[time], time))
            parts = _TIMES.add(parts, times, rows.outcomes.without_classes())
        return _TIMES.merge(parts)

    return engine.reduce(
        source.scan([time, *target.columns]), Reduction(fold, _TIMES.merge, unchanged), "Reading times"
    )
