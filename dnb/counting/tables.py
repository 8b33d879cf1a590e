"""Contingency tables: class counts for each joint value of some views."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from dnb.counting.hashing import KeyIndex
from dnb.counting.labels import add_counts, add_rows, over_classes
from dnb.counting.views import CodedRows
from dnb.errors import DnbError, option
from dnb.jit import Floats, Integers, kernel

MAX_COUNTS = 1 << 27  # in all the tables of one pass: 1 GiB
_DENSE_COUNTS = 1 << 20


@dataclass(frozen=True, eq=False)
class ContingencyTable:
    """The occupied cells of a table, in ascending order, and their counts (cell, class).

    A cell is a flat index into `shape`, which has room for each view's unknown code. Rows with one are left out.
    """

    shape: tuple[int, ...]
    cells: Integers
    counts: Floats

    @classmethod
    def from_dense(cls, counts: Floats) -> "ContingencyTable":
        """Make a table from counts (code, ..., code, class) that have no room for unknown codes."""
        codes = np.nonzero(over_classes(counts))
        shape = tuple(size + 1 for size in counts.shape[:-1])
        return cls(shape, np.ravel_multi_index(codes, shape).astype(np.int64), counts[codes])

    @classmethod
    def summed(cls, shape: tuple[int, ...], cells: Integers, counts: Floats) -> "ContingencyTable":
        """Make a table from cells in any order, adding the counts of those that repeat."""
        if (size := prod(shape)) <= 64 * len(cells):  # Then marking the cells in a full table is quicker than sorting.
            is_occupied, numbers = np.zeros(size, np.bool_), np.empty(size, np.uint32)
            is_occupied[cells] = True
            occupied = np.flatnonzero(is_occupied)
            numbers[occupied] = np.arange(len(occupied))
            places = numbers[cells].astype(np.int64)
        else:
            occupied, places = np.unique(cells, return_inverse=True)
        table = np.zeros((len(occupied), counts.shape[1]))
        add_rows(counts, places, table)
        return cls(shape, occupied, table)

    def codes(self) -> tuple[Integers, ...]:
        """For each view, its code in every cell."""
        return np.unravel_index(self.cells, self.shape)

    def renumbered(self, recodes: Sequence[Integers | None], shape: tuple[int, ...]) -> Integers:
        """The cells in another shape, given each view's new code for each old one, or None for no change."""
        if all(recode is None for recode in recodes):
            return self.cells
        codes = [old if recode is None else recode[old] for old, recode in zip(self.codes(), recodes, strict=True)]
        return np.ravel_multi_index(codes, shape)

    def at(self, codes: Sequence[Integers]) -> Floats:
        """The counts (row, class) of some rows' cells, given their codes for each view."""
        cells = np.ravel_multi_index(codes, self.shape)
        if not len(self.cells):
            return np.zeros((len(cells), self.counts.shape[1]))
        places = np.searchsorted(self.cells, cells).clip(max=len(self.cells) - 1)
        return np.asarray(self.counts.take(places, axis=0) * (self.cells[places] == cells)[:, None])

    def margin(self, axes: Sequence[int]) -> "ContingencyTable":
        """The counts of just some of the views, in the order given."""
        shape = tuple(self.shape[axis] for axis in axes)
        if list(axes) == list(range(len(axes))):
            return self.summed(shape, self.cells // prod(self.shape[len(axes) :]), self.counts)
        codes = [self.cells // prod(self.shape[axis + 1 :]) % self.shape[axis] for axis in axes]
        return self.summed(shape, np.ravel_multi_index(codes, shape), self.counts)


class TableCounter:
    """A running count of one table: a plain array if that is small, else a hash table of the cells met."""

    def __init__(self, axes: Sequence[int], sizes: Sequence[int], class_count: int) -> None:
        self._axes = np.array(axes, np.int64)
        self._shape = tuple(sizes[view] + 1 for view in axes)
        dense = prod(self._shape) * class_count <= _DENSE_COUNTS
        self._index = None if dense else KeyIndex()
        self._counts = np.zeros((prod(self._shape) if dense else 0, class_count))

    @property
    def occupied(self) -> int:
        """How many cells the hash table holds."""
        return 0 if self._index is None else len(self._index.keys)

    def add(self, rows: CodedRows) -> None:
        """Count more rows."""
        places = cells_of(rows.codes, self._axes, np.array(self._shape, np.int64))
        if self._index is not None:
            places = self._index.add(places)
            if self.occupied > len(self._counts):
                grown = np.zeros((2 * self.occupied, self._counts.shape[1]))
                grown[: len(self._counts)] = self._counts
                self._counts = grown
        add_counts(places, rows.outcomes.labels, rows.outcomes.weights, self._counts)

    def result(self) -> ContingencyTable:
        """The table of the rows so far."""
        places = np.flatnonzero(over_classes(self._counts))
        cells = places if self._index is None else self._index.keys[places]
        codes = np.unravel_index(cells, self._shape)
        known = np.all([code < size - 1 for code, size in zip(codes, self._shape, strict=True)], axis=0)
        return ContingencyTable.summed(self._shape, cells[known], self._counts.take(places[known], axis=0))


def check_size(counts: int) -> None:
    """Raise if the tables of one pass hold too many counts."""
    if counts > MAX_COUNTS:
        raise DnbError(
            f"The model would hold over {MAX_COUNTS:,} counts. Lower {option('k')}, or name the columns with the "
            f"most values in {option('ignore')}."
        )


@kernel
def cells_of(codes: Integers, axes: Integers, shape: Integers) -> Integers:
    """Each row's flat index into `shape`, from its codes for the views in `axes`."""
    cells = np.zeros(codes.shape[1], np.int64)
    for axis in range(len(axes)):
        column, size = codes[axes[axis]], shape[axis]
        for row in range(len(cells)):
            cells[row] = cells[row] * size + column[row]
    return cells
