"""What a table's metadata says of one snapshot and of its files, whatever its format."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


class Snapshot(NamedTuple):
    """One state of a table."""

    name: str  # such as "Delta version 7"
    schema: pa.Schema

    @classmethod
    def of(cls, name: str, schema: pa.Schema) -> "Snapshot":
        """Without the format's own notes on each column, such as its id."""
        return cls(name, pa.schema(field.remove_metadata() for field in schema))


@dataclass(frozen=True, eq=False)
class ColumnMapping:
    """Which of the table's columns a file's field is. A field that is none has been dropped."""

    by_id: Mapping[int, str]
    by_name: Mapping[str, str]  # in lower case. It serves where the file or the table has no ids.
    reshaped: frozenset[str] = frozenset()  # the nested columns whose own fields are stored under other names

    def column_of(self, field: pa.Field) -> str | None:
        """The column's name today."""
        field_id = (field.metadata or {}).get(b"PARQUET:field_id")
        return self.by_id.get(int(field_id)) if self.by_id and field_id else self.by_name.get(field.name.lower())


@dataclass(frozen=True, eq=False)
class TableFile:
    """How to read a Parquet file as rows of its table."""

    columns: ColumnMapping
    values: Mapping[str, pa.Scalar]  # of columns that the file may lack: its partition's, and defaults
    deleted: bytes = b""  # a bit for each row, up to the last that is deleted

    def is_live(self, start: int, rows: int) -> NDArray[np.bool_]:
        """Which of some stored rows have not been deleted."""
        packed = np.frombuffer(self.deleted[start // 8 : (start + rows) // 8 + 1], np.uint8)
        live, bits = np.ones(rows, np.bool_), np.unpackbits(packed)[start % 8 :][:rows]
        live[: len(bits)] = bits == 0
        return live

    @property
    def deletions(self) -> str:
        """A hash of the deleted rows."""
        return hashlib.sha256(self.deleted).hexdigest()


def deletion_bits(positions: NDArray[np.int64]) -> bytes:
    """The positions of deleted rows, as `TableFile` holds them."""
    bits = np.zeros(positions.max(initial=-1) + 1, np.bool_)
    bits[positions] = True
    return np.packbits(bits).tobytes()
