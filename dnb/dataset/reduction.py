"""Passes over the data, the scans that they read, and the contract of the engines that run them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, Generic, Protocol, TypeVar, cast

from dnb.dataset.batch import Batch
from dnb.progress import Progress

Partial = TypeVar("Partial")
Result = TypeVar("Result")
_PIECES_A_THREAD = 8
_Accumulated = TypeVar("_Accumulated", covariant=True)


@dataclass(frozen=True)
class Reduction(Generic[Partial, Result]):
    """One pass over the data, apart from how it is run.

    `fold` turns any number of batches, even none, into a partial. `combine` merges partials without
    changing them, to the same effect in any grouping and order. `finalise` runs once, on a worker
    if the partials are large, so that only its result travels to the driver. Any of the three may be run twice.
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


def accumulating_each(
    starts: Mapping[Any, Callable[[], Accumulator[Partial]]],
    combine: Callable[[Sequence[Partial]], Partial],
    select: Callable[[Batch], Mapping[Any, Batch]] | None = None,
) -> Reduction[dict[Any, Partial], dict[Any, Partial]]:
    """One pass that feeds several accumulators, by key: each with every batch, or with its own from `select`."""

    def fold(batches: Iterable[Batch]) -> dict[Any, Partial]:
        accumulators = {key: start() for key, start in starts.items()}
        for batch in batches:
            own = select(batch) if select else {}
            for key, accumulator in accumulators.items():
                accumulator.add(own.get(key, batch))
        return {key: accumulator.result() for key, accumulator in accumulators.items()}

    return Reduction(fold, partial(_combined_by_key, combine), unchanged)


def by_partition(
    reduction: Reduction[Partial, Result], partition_of: Mapping[str, str]
) -> Reduction[dict[str, Partial], dict[str, Result]]:
    """The same pass, with a result for each partition that has any rows. `partition_of` goes by file name."""
    combine = partial(_combined_by_key, reduction.combine)

    def fold(batches: Iterable[Batch]) -> dict[str, Partial]:
        runs = groupby((part for batch in batches for part in batch.split_by(partition_of.__getitem__)), itemgetter(0))
        return combine([{name: reduction.fold(batch for _, batch in run)} for name, run in runs])

    return Reduction(fold, combine, lambda parts: {name: reduction.finalise(part) for name, part in parts.items()})


def _combined_by_key(combine: Callable[..., Partial], partials: Sequence[dict[Any, Partial]]) -> dict[Any, Partial]:
    """The `combine` of a reduction whose partials are dicts of another's."""
    parts: dict[Any, list[Partial]] = {}
    for key, part in (item for one in partials for item in one.items()):
        parts.setdefault(key, []).append(part)
    return {key: some[0] if len(some) == 1 else combine(some) for key, some in parts.items()}


class Scan(Protocol):
    """Some columns of a source's rows. A piece, which is what one task reads, is a scan too."""

    @property
    def rows(self) -> int:
        """The number of rows."""

    @property
    def in_memory(self) -> bool:
        """Whether the rows live in this process, where counting costs less than sending them away."""

    def split(self, threads: int) -> Sequence["Scan"]:
        """Cut the rows, in order, into one or more pieces that will keep `threads` threads busy."""

    def batches(self, *, use_threads: bool) -> Iterator[Batch]:
        """Read the rows in order. `use_threads` says that there are spare cores to decode on."""


@dataclass(frozen=True, eq=False)
class FrameScan:
    """Some columns of a lazy Dask or Spark DataFrame, whose own partitions are the pieces."""

    frame: Any
    rows: int
    batches: Callable[[Iterable[Any], int], Iterator[Batch]]  # from a partition's tables, and its number
    sums: dict[str, int]  # what earlier passes found in each column, which this one must find again


@dataclass(frozen=True, eq=False)
class _Items:
    """A scan whose batches are any items."""

    items: Sequence[Any]
    in_memory: bool
    rows = 0

    def split(self, threads: int) -> list["_Items"]:
        step = -(-len(self.items) // (_PIECES_A_THREAD * threads))
        return [replace(self, items=self.items[at : at + step]) for at in range(0, len(self.items), step)]

    def batches(self, *, use_threads: bool) -> Iterator[Any]:
        yield from self.items


class Engine(ABC):
    """Runs passes. `title` names a pass to whoever watches its progress."""

    progress: Progress

    @abstractmethod
    def reduce(self, scan: Scan | FrameScan, reduction: Reduction[Partial, Result], title: str) -> Result:
        """Fold every piece, and merge the partials in a tree."""

    def map(self, scan: Scan | FrameScan, function: Callable[[Iterable[Batch]], Result], title: str) -> list[Result]:
        """Apply `function` to disjoint streams of batches that cover the scan."""
        return self.reduce(scan, Reduction(lambda batches: [function(batches)], chained, list[Result]), title)

    @property
    def driver_threads(self) -> int:
        """How many threads the work between passes may use."""
        return 1

    @property
    def is_cluster(self) -> bool:
        """Whether the user gave it workers of their own."""
        return False

    def each(
        self, items: Sequence[Any], function: Callable[[Any], Result], title: str, *, in_memory: bool = False
    ) -> list[Result]:
        """Apply `function` to each item, on the workers, and give the results in order."""
        reduction = Reduction(lambda some: [(at, function(item)) for at, item in cast(Any, some)], chained, unchanged)
        found = self.reduce(_Items(list(enumerate(items)), in_memory), reduction, title) if items else []
        return [result for _, result in sorted(found, key=itemgetter(0))]

    def working(self, title: str) -> AbstractContextManager[object]:
        """Show that the driver is at work between passes."""
        return self.progress(title, None)
