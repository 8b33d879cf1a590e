"""What jobs ask of any source of rows, and sources that are some rows of another."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import ceil
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dnb.dataset.batch import Batch, Cells
from dnb.dataset.inputs import Input, TextFormat
from dnb.dataset.reduction import FrameScan, Scan
from dnb.errors import DnbError, suggestion
from dnb.names import matching

_BATCH_CELLS = 1 << 24
_PIECE_CELLS = 1 << 28  # about a second of work
_PIECE_ROWS = 1 << 23
Change = Callable[[Batch], Batch]


class Source(ABC):
    """A table whose rows and schema are pinned, so that every pass sees the same.

    A column can be asked for in any case, and with any outer spaces.
    """

    name: str  # for messages
    rows: int
    columns: list[str]
    fingerprint: str | None = None  # the same for the same files, wherever they are
    snapshot: str | None = None  # of a Delta or Iceberg table
    categoricals: set[str]  # columns that their author marked as categories, whatever their type

    def has(self, column: str) -> bool:
        """Whether a column can be read."""
        return self.spelling(column) in self._readable

    def spelling(self, column: str) -> str:
        """The source's own name for a column."""
        return matching(column, self._readable) or column

    def type_of(self, column: str) -> pa.DataType:
        """The plain type in which a column is read."""
        return self._type_of(self.spelling(column))

    def described(self, input_: Input) -> Input:
        """An input with the record of how this source reads its column."""
        type_, text = self.type_of(input_.column), self.base.text_format(input_.column)
        return replace(input_, type=str(type_), time_zone=getattr(type_, "tz", None), text=text)

    def scan(self, columns: Iterable[str]) -> Scan | FrameScan:
        """Some of the columns, under the names asked for, ready for an engine."""
        spellings = {name: self.spelling(name) for name in columns}
        scan = self._scan(dict.fromkeys(spellings.values()))
        if list(spellings) == list(spellings.values()):
            return scan
        return mapped(scan, lambda one: replace(one, columns={to: one.columns[of] for to, of in spellings.items()}))

    def held(self, *later: str | None) -> AbstractContextManager[None]:
        """Wrap several passes, so that a source that is slow to read can keep what the first one reads.

        `later` are columns that only later passes may need.
        """
        return nullcontext()

    @abstractmethod
    def _type_of(self, column: str) -> pa.DataType: ...

    @abstractmethod
    def _scan(self, columns: Iterable[str]) -> Scan | FrameScan: ...

    @cached_property
    def _readable(self) -> Collection[str]:
        return set(self.columns)

    @property
    def base(self) -> "Source":
        """The source that this one is a subset of, or else itself."""
        return self

    def own_type_of(self, column: str) -> pa.DataType:
        """The type in which to copy a column to an output."""
        return self.type_of(column)

    def text_format(self, column: str) -> TextFormat | None:
        """How a column was read, if it came from text files."""
        return None

    def absent(self, columns: Iterable[str]) -> dict[str, int]:
        """For each column that parts of the source lack, how many rows read it as null."""
        return {}

    def require(self, columns: Iterable[str], wanted_by: str) -> None:
        """Raise unless every column can be read. `wanted_by` says who named them, such as "the model"."""
        for column in columns:
            if not self.has(column):
                if not (self.columns or self.rows):
                    raise self.no_rows()
                raise DnbError(
                    f"There is no column {column!r} in {self.name}, which {wanted_by} needs. "
                    f"{suggestion(column, self.columns)}"
                )

    def no_rows(self) -> DnbError:
        """The error of a job that finds no rows here."""
        return DnbError(f"There are no rows in {self.name}. Check the path, and the job that writes it.")


def batch_rows(columns: int) -> int:
    """How many rows to take at a time: few enough to stay in cache, yet enough to hide Python's overhead."""
    return min(max(_BATCH_CELLS // max(columns, 1), 1 << 14), 1 << 18)


def piece_count(rows: int, columns: int, threads: int) -> int:
    """How many pieces to cut: at least a batch each, and in whole rounds of the threads."""
    rounds = ceil(max(rows / _PIECE_ROWS, rows * columns / _PIECE_CELLS) / threads)
    return max(1, min(threads * rounds, rows // batch_rows(columns)))


def check_unique(names: Iterable[str], where: str) -> None:
    """Refuse a table in which a name could mean either of two columns."""
    seen = set()
    for name in names:
        if name in seen:
            raise DnbError(f"There are two columns named {name!r} in {where}. Rename one of them.")
        seen.add(name)


def one_row(source: Source, position: int, columns: Iterable[str]) -> Cells:
    """One row of a source, counted from 0. Only the piece that holds it is read."""
    if isinstance(scan := source.scan(columns), FrameScan):
        raise DnbError("A lazy DataFrame has no row numbers. Give its rows in memory.")
    first = 0
    for piece in scan.split(max(source.rows, 1)):
        if first <= position < first + piece.rows:
            for batch in piece.batches(use_threads=True):
                if position < batch.position + batch.rows:
                    return {name: cells.slice(position - batch.position, 1) for name, cells in batch.columns.items()}
        first += piece.rows
    raise DnbError(f"There is no row {position:,} in {source.name}, whose {source.rows:,} rows count from 0.")


def mapped(scan: Scan | FrameScan, change: Change) -> Scan | FrameScan:
    """The scan, with `change` applied to each batch on the workers."""
    if isinstance(scan, FrameScan):
        return replace(scan, batches=partial(_changed, scan.batches, change))
    return _MappedScan(scan, change, scan.rows, scan.in_memory)


def _changed(read: Callable[..., Iterator[Batch]], change: Change, *where: Any, **how: Any) -> Iterator[Batch]:
    yield from map(change, read(*where, **how))


@dataclass(frozen=True)
class _MappedScan:
    scan: Scan
    change: Change
    rows: int
    in_memory: bool

    def split(self, threads: int) -> list[Scan]:
        return [replace(self, scan=piece, rows=piece.rows) for piece in self.scan.split(threads)]

    def batches(self, *, use_threads: bool) -> Iterator[Batch]:
        return _changed(self.scan.batches, self.change, use_threads=use_threads)


@dataclass(frozen=True)
class Selector:
    """Chooses rows: `mask` says which of a batch's, from `columns`. Combine selectors with `&` and `~`."""

    columns: Sequence[str]
    mask: Callable[[Batch], NDArray[np.bool_]]

    def __and__(self, other: "Selector") -> "Selector":
        return Selector([*self.columns, *other.columns], lambda batch: self.mask(batch) & other.mask(batch))

    def __invert__(self) -> "Selector":
        return Selector(self.columns, lambda batch: ~self.mask(batch))


class Subset(Source):
    """Some rows of a source. Batches mark them as `selected`, so they keep their places, and `rows` counts all."""

    def __init__(self, source: Source, selector: Selector, name: str) -> None:
        self._source, self._selector = source, selector
        self.name, self.rows, self.columns, self.categoricals = name, source.rows, source.columns, source.categoricals

    @property
    def base(self) -> Source:
        """The source that this one is a subset of."""
        return self._source.base

    def absent(self, columns: Iterable[str]) -> dict[str, int]:
        """For each column that parts of the whole source lack, how many rows read it as null."""
        return self._source.absent(columns)

    def _scan(self, columns: Iterable[str]) -> Scan | FrameScan:
        scan, mask = self._source.scan([*columns, *self._selector.columns]), self._selector.mask
        return mapped(scan, lambda batch: batch.selecting(mask(batch)))

    def _type_of(self, column: str) -> pa.DataType:
        return self._source.type_of(column)

    @cached_property
    def _readable(self) -> Collection[str]:
        return self._source._readable
