"""Some rows on their way through a pass, and where each of them came from."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_Item = TypeVar("_Item")

Cells = Mapping[str, pa.Array]
"""Some rows, as an array for each column's name."""

Answer = Callable[[Cells, int], pa.Table]
"""Makes a table about some rows, given their cells and their number."""


class FileRows(NamedTuple):
    """Consecutive rows of one file."""

    file: str  # relative to the source; empty for a table in memory
    first_row: int
    rows: int


@dataclass(frozen=True, eq=False)
class Batch:
    """Consecutive rows of a source. Small files share a batch, and `ranges` says which rows came from each."""

    columns: Cells
    ranges: Sequence[FileRows]
    position: int = 0  # of the first row, within the whole source
    selected: NDArray[np.bool_] | None = None  # the rows to train or evaluate on; None for all

    @cached_property
    def rows(self) -> int:
        """The number of rows."""
        return sum(one.rows for one in self.ranges)

    @property
    def origin(self) -> str:
        """The batch's files, named for a message."""
        first, last = self.ranges[0].file, self.ranges[-1].file
        return (first or "the table") if first == last else f"one of the files from {first} to {last}"

    def place_of(self, row: int) -> str:
        """The file and the place of one row, for a message."""
        file = self.ranges[self.spread(range(len(self.ranges)))[row]].file
        return f"row {self.file_rows()[row]:,} of {file or 'the table'}"

    def spread(self, values: Sequence[object], dtype: type[np.generic] | None = None) -> np.ndarray:
        """A value for each row, from one for each of the `ranges`."""
        return np.repeat(np.array(values, dtype), [one.rows for one in self.ranges])

    def file_rows(self) -> NDArray[np.int64]:
        """Each row's number within its file."""
        ranges = [np.arange(first, first + rows) for _, first, rows in self.ranges]
        return ranges[0] if len(ranges) == 1 else np.concatenate(ranges)

    def selecting(self, mask: NDArray[np.bool_]) -> "Batch":
        """The batch, with no more than these of its rows selected."""
        return replace(self, selected=mask if self.selected is None else mask & self.selected)

    def split_by(self, kind_of: Callable[[str], str]) -> Iterator[tuple[str, "Batch"]]:
        """Cut the batch wherever the next file is of another kind."""
        start = 0
        for kind, run in groupby(self.ranges, lambda one: kind_of(one.file)):
            ranges = list(run)
            yield kind, (part := self._part(start, ranges))
            start += part.rows

    def in_parts(self, most_rows: int) -> Iterator["Batch"]:
        """Cut the batch into parts of even size."""
        size, ends = -(-self.rows // -(-self.rows // most_rows)), np.cumsum([one.rows for one in self.ranges])
        for start in range(0, self.rows, size):
            ranges = []
            for (file, first_row, rows), end in zip(self.ranges, ends.tolist(), strict=True):
                if (first := max(start, end - rows)) < (last := min(start + size, end)):
                    ranges.append(FileRows(file, first_row + first - (end - rows), last - first))
            yield self._part(start, ranges)

    def _part(self, start: int, ranges: list[FileRows]) -> "Batch":
        rows = slice(start, start + sum(one.rows for one in ranges))
        if rows == slice(0, self.rows):
            return self
        selected = None if self.selected is None else self.selected[rows]
        columns = {name: cells[rows] for name, cells in self.columns.items()}
        return Batch(columns, ranges, self.position + start, selected)


def runs_of(items: Iterable[_Item], size: Callable[[_Item], float], limit: float) -> Iterator[list[_Item]]:
    """Consecutive items in runs whose sizes add up to at most `limit`. A larger item makes a run of its own."""
    run, total = list[_Item](), 0.0
    for item in items:
        if run and total + size(item) > limit:
            yield run
            run, total = [], 0.0
        run.append(item)
        if (total := total + size(item)) >= limit:  # Waiting for the next item would hold both in memory.
            yield run
            run, total = [], 0.0
    if run:
        yield run
