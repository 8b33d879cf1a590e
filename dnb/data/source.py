"""What jobs ask of any source of rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from math import ceil

import pyarrow as pa

from dnb.counting.batch import Batch
from dnb.counting.reduction import FrameScan, Scan
from dnb.data.dates import PART_TYPES, derived, split_part
from dnb.data.names import matching
from dnb.data.scans import mapped
from dnb.errors import DnbError, suggestion

Cells = Mapping[str, pa.Array]

_BATCH_CELLS = 1 << 24
_PIECE_CELLS = 1 << 28  # about a second of work
_PIECE_ROWS = 1 << 23


class Source(ABC):
    """A table whose rows and schema are pinned, so that every pass sees the same."""

    name: str  # for messages
    rows: int
    columns: list[str]
    fingerprint: str | None = None  # the same for the same files, wherever they are
    categoricals: set[str]  # columns that their author marked as categories, whatever their type

    def has(self, column: str) -> bool:
        """Whether the column can be read: by its name in any case, or as a part of a date, such as `day.weekday`."""
        return self._find(column)[0] in self._readable

    def spelling(self, column: str) -> str:
        """The source's own name for a column."""
        return matching(column, self._readable) or column

    def type_of(self, column: str) -> pa.DataType:
        """The plain type in which a column is read."""
        stored, part = self._find(column)
        return self._type_of(stored) if part is None else PART_TYPES[part]

    def scan(self, columns: Iterable[str]) -> Scan | FrameScan:
        """Some of the columns, under the names asked for, ready for an engine."""
        stored, as_asked = self.reading(columns)
        scan = self._scan(stored)
        return scan if as_asked is None else mapped(scan, partial(_with_columns, as_asked))

    def reading(self, columns: Iterable[str]) -> tuple[list[str], Callable[[Cells], Cells] | None]:
        """The stored columns behind some names and, unless they are the same, how to get those from these."""
        found = {name: self._find(name) for name in columns}
        same = all(origin == (name, None) for name, origin in found.items())
        return list(dict.fromkeys(stored for stored, _ in found.values())), None if same else partial(_as_asked, found)

    @abstractmethod
    def _type_of(self, column: str) -> pa.DataType: ...

    @abstractmethod
    def _scan(self, columns: Iterable[str]) -> Scan | FrameScan: ...

    @cached_property
    def _readable(self) -> Collection[str]:
        return set(self.columns)

    def _find(self, column: str) -> tuple[str, str | None]:
        stored, split = matching(column, self._readable), split_part(column)
        if stored is None and split and self.has(split[0]):
            return self.spelling(split[0]), split[1]
        return stored or column, None

    def expect(self, types: Mapping[str, pa.DataType]) -> None:  # noqa: B027
        """Take these types for columns that have none of their own, such as those named by folders."""

    @property
    def base(self) -> "Source":
        """The source that this one is a subset of, or else itself."""
        return self

    def own_type_of(self, column: str) -> pa.DataType:
        """The type in which to copy a column to an output."""
        return self.type_of(column)

    def absent(self, columns: Iterable[str]) -> dict[str, int]:
        """For each column that parts of the source lack, how many rows read it as null."""
        return {}

    def require(self, columns: Iterable[str], wanted_by: str) -> None:
        """Raise unless every column can be read. `wanted_by` says who named them, such as `--target`."""
        for column in columns:
            if not self.has(column):
                raise DnbError(
                    f"There is no column {column!r} in {self.name}, which {wanted_by} needs. "
                    f"{suggestion(column, self.columns)}"
                )


def _as_asked(found: Mapping[str, tuple[str, str | None]], cells: Cells) -> Cells:
    return {
        name: cells[stored] if part is None else derived(cells[stored], stored, part)
        for name, (stored, part) in found.items()
    }


def _with_columns(change: Callable[[Cells], Cells], batch: Batch) -> Batch:
    return replace(batch, columns=change(batch.columns))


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
