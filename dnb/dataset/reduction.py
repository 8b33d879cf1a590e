"""The contract between a pass over the data and the engine that runs it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, Generic, Protocol, TypeVar

from dnb.dataset.batch import Batch

Partial = TypeVar("Partial")
Result = TypeVar("Result")
_Accumulated = TypeVar("_Accumulated", covariant=True)


@dataclass(frozen=True)
class Reduction(Generic[Partial, Result]):
    """One pass over the data, apart from how it is run.

    `fold` turns any number of batches, even none, into a partial. `combine` merges partials without
    changing them, to the same effect in any grouping and order. `finalise` runs once, on a worker,
    so only its result travels to the driver. Any of the three may be run twice.
    """

    fold: Callable[[Iterable[Batch]], Partial]
    combine: Callable[[Sequence[Partial]], Partial]
    finalise: Callable[[Partial], Result]


def unchanged(partial: Partial) -> Partial:
    """The `finalise` of a reduction whose merged partial is its result."""
    return partial


def chained(partials: Sequence[list[Result]]) -> list[Result]:
    """The `combine` of a reduction whose partials are lists."""
    return [item for items in partials for item in items]


class Accumulator(Protocol[_Accumulated]):
    """A fold that is handed its batches, so that several can share one pass."""

    def add(self, batch: Batch) -> None:
        """Take in more rows."""

    def result(self) -> _Accumulated:
        """The partial of the rows so far."""


def accumulating(
    start: Callable[[], Accumulator[Partial]], combine: Callable[[Sequence[Partial]], Partial]
) -> Reduction[Partial, Partial]:
    """The pass that folds each piece into a new accumulator."""
    return Reduction(partial(_accumulated, start), combine, unchanged)


def _accumulated(start: Callable[[], Accumulator[Partial]], batches: Iterable[Batch]) -> Partial:
    accumulator = start()
    for batch in batches:
        accumulator.add(batch)
    return accumulator.result()


def by_partition(
    reduction: Reduction[Partial, Result], partition_of: Mapping[str, str]
) -> Reduction[dict[str, Partial], dict[str, Result]]:
    """The same pass, with a result for each partition that has any rows. `partition_of` goes by file name."""
    apart = _ByPartition(reduction, partition_of)
    return Reduction(apart.fold, apart.combine, apart.finalise)


@dataclass(frozen=True)
class _ByPartition(Generic[Partial, Result]):
    reduction: Reduction[Partial, Result]
    partition_of: Mapping[str, str]

    def fold(self, batches: Iterable[Batch]) -> dict[str, Partial]:
        parts = (part for batch in batches for part in batch.split_by(self.partition_of.__getitem__))
        runs = groupby(parts, itemgetter(0))
        return self.combine([{name: self.reduction.fold(batch for _, batch in run)} for name, run in runs])

    def combine(self, partials: Sequence[dict[str, Partial]]) -> dict[str, Partial]:
        parts: dict[str, list[Partial]] = {}
        for name, part in (item for one in partials for item in one.items()):
            parts.setdefault(name, []).append(part)
        return {name: some[0] if len(some) == 1 else self.reduction.combine(some) for name, some in parts.items()}

    def finalise(self, partial: dict[str, Partial]) -> dict[str, Result]:
        return {name: self.reduction.finalise(part) for name, part in partial.items()}


class Piece(Protocol):
    """The rows that one task reads."""

    @property
    def rows(self) -> int:
        """The number of rows."""

    def batches(self, *, use_threads: bool) -> Iterator[Batch]:
        """Read the rows in order. `use_threads` says that there are spare cores to decode on."""


class Scan(Protocol):
    """Some columns of a source."""

    @property
    def in_memory(self) -> bool:
        """Whether the rows live in this process, where counting costs less than sending them away."""

    def split(self, threads: int) -> Sequence[Piece]:
        """Cut the rows, in order, into one or more pieces that will keep `threads` threads busy."""


@dataclass(frozen=True, eq=False)
class FrameScan:
    """Some columns of a lazy Dask or Spark DataFrame, whose own partitions are the pieces."""

    frame: Any
    rows: int
    batches: Callable[[Iterable[Any], int], Iterator[Batch]]  # from a partition's tables, and its number
    sums: dict[str, int]  # what earlier passes found in each column, which this one must find again
