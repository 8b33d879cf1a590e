"""Class counts per joint value of a group of features."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from dnb.counting.batch import Batch
from dnb.counting.coded import CodedRows, Coder
from dnb.counting.hashing import KeyIndex
from dnb.counting.jit import Floats, Integers, kernel
from dnb.counting.labels import add_counts, add_rows, over_classes
from dnb.counting.reduction import Reduction, unchanged
from dnb.errors import DnbError

MAX_COUNTS = 1 << 27  # in all the tables of one pass: 1 GiB
_DENSE_COUNTS = 1 << 20


@dataclass(frozen=True, eq=False)
class GroupCounts:
    """The occupied cells of a group, in ascending order, and their counts (cell, class).

    A cell is a flat index into `shape`, which has room for each feature's void. Rows with a void are left out.
    """

    shape: tuple[int, ...]
    cells: Integers
    counts: Floats

    @classmethod
    def from_dense(cls, counts: Floats) -> "GroupCounts":
        """From counts (code, ..., code, class) that have no room for voids."""
        codes = np.nonzero(over_classes(counts))
        shape = tuple(size + 1 for size in counts.shape[:-1])
        return cls(shape, np.ravel_multi_index(codes, shape).astype(np.int64), counts[codes])

    @classmethod
    def summed(cls, shape: tuple[int, ...], cells: Integers, counts: Floats) -> "GroupCounts":
        """From cells in any order, adding the counts of those that repeat."""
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
        """For each feature, its code in every cell."""
        return np.unravel_index(self.cells, self.shape)

    def renumbered(self, recodes: Sequence[Integers | None], shape: tuple[int, ...]) -> Integers:
        """Its cells in another shape, given each feature's new code for each old one, or None for no change."""
        if all(recode is None for recode in recodes):
            return self.cells
        codes = [old if recode is None else recode[old] for old, recode in zip(self.codes(), recodes, strict=True)]
        return np.ravel_multi_index(codes, shape)

    def at(self, codes: Sequence[Integers]) -> Floats:
        """The counts (row, class) of some rows' cells, given their codes for each feature."""
        cells = np.ravel_multi_index(codes, self.shape)
        if not len(self.cells):
            return np.zeros((len(cells), self.counts.shape[1]))
        places = np.searchsorted(self.cells, cells).clip(max=len(self.cells) - 1)
        return np.asarray(self.counts.take(places, axis=0) * (self.cells[places] == cells)[:, None])

    def margin(self, axes: Sequence[int]) -> "GroupCounts":
        """The counts of just some of the features, in the order given."""
        shape = tuple(self.shape[axis] for axis in axes)
        if list(axes) == list(range(len(axes))):
            return self.summed(shape, self.cells // prod(self.shape[len(axes) :]), self.counts)
        codes = [self.cells // prod(self.shape[axis + 1 :]) % self.shape[axis] for axis in axes]
        return self.summed(shape, np.ravel_multi_index(codes, shape), self.counts)


def count_groups(
    coder: Coder, groups: Sequence[Sequence[int]], sizes: Sequence[int], class_count: int
) -> Reduction[list[GroupCounts], list[GroupCounts]]:
    """The pass that counts each group. Groups and `sizes` refer to the features that `coder` gives."""
    counter = _GroupsCounter(coder, groups, sizes, class_count)
    return Reduction(counter.fold, _combine, unchanged)


@dataclass(frozen=True)
class _GroupsCounter:
    coder: Coder
    groups: Sequence[Sequence[int]]
    sizes: Sequence[int]
    class_count: int

    def fold(self, batches: Iterable[Batch]) -> list[GroupCounts]:
        tables = [GroupTable(group, self.sizes, self.class_count) for group in self.groups]
        for batch in batches:
            rows = self.coder(batch)
            for table in tables:
                table.add(rows)
            _check_size(sum(table.occupied for table in tables) * self.class_count)
        return [table.result() for table in tables]


class GroupTable:
    """A running count of one group: a plain array if that is small, else a hash table of the cells met."""

    def __init__(self, group: Sequence[int], sizes: Sequence[int], class_count: int) -> None:
        self._group = np.array(group, np.int64)
        self._shape = tuple(sizes[feature] + 1 for feature in group)
        dense = prod(self._shape) * class_count <= _DENSE_COUNTS
        self._index = None if dense else KeyIndex()
        self._counts = np.zeros((prod(self._shape) if dense else 0, class_count))

    @property
    def occupied(self) -> int:
        """How many cells the hash table holds."""
        return 0 if self._index is None else len(self._index.keys)

    def add(self, rows: CodedRows) -> None:
        """Count more rows."""
        places = cells_of(rows.codes, self._group, np.array(self._shape, np.int64))
        if self._index is not None:
            places = self._index.add(places)
            if self.occupied > len(self._counts):
                grown = np.zeros((2 * self.occupied, self._counts.shape[1]))
                grown[: len(self._counts)] = self._counts
                self._counts = grown
        add_counts(places, rows.outcomes.labels, rows.outcomes.weights, self._counts)

    def result(self) -> GroupCounts:
        """The counts so far."""
        places = np.flatnonzero(over_classes(self._counts))
        cells = places if self._index is None else self._index.keys[places]
        codes = np.unravel_index(cells, self._shape)
        known = np.all([code < size - 1 for code, size in zip(codes, self._shape, strict=True)], axis=0)
        return GroupCounts.summed(self._shape, cells[known], self._counts.take(places[known], axis=0))


def _combine(parts: Sequence[list[GroupCounts]]) -> list[GroupCounts]:
    merged = [
        GroupCounts.summed(
            tables[0].shape,
            np.concatenate([table.cells for table in tables]),
            np.concatenate([table.counts for table in tables]),
        )
        for tables in zip(*parts, strict=True)
    ]
    _check_size(sum(table.counts.size for table in merged))
    return merged


def _check_size(counts: int) -> None:
    if counts > MAX_COUNTS:
        raise DnbError(
            f"The model would hold over {MAX_COUNTS:,} counts. Lower --k, or --ignore the columns with the most values."
        )


@kernel
def cells_of(codes: Integers, group: Integers, shape: Integers) -> Integers:
    """Each row's flat index into `shape`, from its codes for the features in `group`."""
    cells = np.zeros(codes.shape[1], np.int64)
    for axis in range(len(group)):
        column, size = codes[group[axis]], shape[axis]
        for row in range(len(cells)):
            cells[row] = cells[row] * size + column[row]
    return cells
