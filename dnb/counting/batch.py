"""Some rows on their way through a pass, and where each of them came from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


class Stretch(NamedTuple):
    """Consecutive rows of one file."""

    file: str  # relative to the source; empty for a table in memory
    first_row: int
    rows: int


@dataclass(frozen=True, eq=False)
class Batch:
    """Consecutive rows of a source. Small files share one, and each is then a stretch of it."""

    columns: Mapping[str, pa.Array]
    stretches: Sequence[Stretch]
    position: int = 0  # of the first row, within the whole source
    selected: NDArray[np.bool_] | None = None  # the rows to train or evaluate on; None for all

    @cached_property
    def rows(self) -> int:
        """How many there are."""
        return sum(stretch.rows for stretch in self.stretches)

    @property
    def origin(self) -> str:
        """Its files, for a message."""
        first, last = self.stretches[0].file, self.stretches[-1].file
        return (first or "the table") if first == last else f"one of the files from {first} to {last}"

    def place_of(self, row: int) -> str:
        """Where one of its rows stands, for a message."""
        file = self.stretches[self.spread(range(len(self.stretches)))[row]].file
        return f"row {self.file_rows()[row]:,} of {file or 'the table'}"

    def spread(self, values: Sequence[object], dtype: type[np.generic] | None = None) -> np.ndarray:
        """A value for each row, from one for each stretch."""
        return np.repeat(np.array(values, dtype), [stretch.rows for stretch in self.stretches])

    def file_rows(self) -> NDArray[np.int64]:
        """Each row's number within its file."""
        ranges = [np.arange(first, first + rows) for _, first, rows in self.stretches]
        return ranges[0] if len(ranges) == 1 else np.concatenate(ranges)

    def split_by(self, kind_of: Callable[[str], str]) -> Iterator[tuple[str, "Batch"]]:
        """Cut it wherever the next file is of another kind."""
        start = 0
        for kind, run in groupby(self.stretches, lambda stretch: kind_of(stretch.file)):
            stretches = list(run)
            yield kind, (part := self._part(start, stretches))
            start += part.rows

    def in_parts(self, most_rows: int) -> Iterator["Batch"]:
        """Cut it into parts of even size."""
        size, ends = -(-self.rows // -(-self.rows // most_rows)), np.cumsum([one.rows for one in self.stretches])
        for start in range(0, self.rows, size):
            stretches = []
            for (file, first_row, rows), end in zip(self.stretches, ends.tolist(), strict=True):
                if (first := max(start, end - rows)) < (last := min(start + size, end)):
                    stretches.append(Stretch(file, first_row + first - (end - rows), last - first))
            yield self._part(start, stretches)

    def _part(self, start: int, stretches: list[Stretch]) -> "Batch":
        rows = slice(start, start + sum(stretch.rows for stretch in stretches))
        if rows == slice(0, self.rows):
            return self
        selected = None if self.selected is None else self.selected[rows]
        return Batch(
            {name: cells[rows] for name, cells in self.columns.items()}, stretches, self.position + start, selected
        )
