"""What jobs ask of any source of rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from math import ceil

import pyarrow as pa

from dnb.counting.reduction import FrameScan, Scan
from dnb.errors import DnbError, suggestion

_BATCH_CELLS = 1 << 23
_PIECE_CELLS = 1 << 28  # about a second of work
_PIECE_ROWS = 1 << 23


class Source(ABC):
    """A table whose rows and schema are pinned, so that every pass sees the same."""

    name: str  # for messages
    rows: int
    columns: list[str]
    fingerprint: str | None = None  # the same for the same files, wherever they are
    categoricals: set[str]  # columns that their author marked as categories, whatever their type

    @abstractmethod
    def type_of(self, column: str) -> pa.DataType:
        """The plain type in which a column is read."""

    @abstractmethod
    def scan(self, columns: Iterable[str]) -> Scan | FrameScan:
        """Some of the columns, ready for an engine."""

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

    def has(self, column: str) -> bool:
        """Whether the column can be read."""
        return column in self.columns

    def require(self, columns: Iterable[str], wanted_by: str) -> None:
        """Raise unless every column can be read. `wanted_by` says who named them, such as `--target`."""
        for column in columns:
            if not self.has(column):
                raise DnbError(
                    f"There is no column {column!r} in {self.name}, which {wanted_by} needs. "
                    f"{suggestion(column, self.columns)}"
                )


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
