"""How a model reads a column: a coding gives each cell a code, and features are views of those codes.

A coding of size K gives the codes 0 to K - 1, K for a missing cell and K + 1 for a value it has never seen.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dnb.counting.arrays import indexed, numbers, positions_in
from dnb.counting.histogram import Histogram
from dnb.counting.jit import Floats, Integers, kernel
from dnb.counting.values import ValueCounts
from dnb.counting.words import Bag, words_of
from dnb.network.cuts import thresholds


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """A code for each of some sorted values and, if `pooled`, one more for all the others."""

    values: pa.Array
    pooled: bool

    @property
    def size(self) -> int:
        """How many codes stand for values."""
        return len(self.values) + self.pooled

    def locate(self, cells: pa.Array) -> tuple[Integers, Integers]:
        """Positions and a table, such that `table[positions]` are the cells' codes."""
        positions, values = indexed(cells)
        unlisted = len(self.values) if self.pooled else self.size + 1
        return positions, np.append(positions_in(self.values, values, unlisted), np.uint32(self.size))


@dataclass(frozen=True, eq=False)
class Bins:
    """A code for each interval between ascending cuts. A value equal to a cut lies above it."""

    cuts: Floats

    @property
    def size(self) -> int:
        """How many codes stand for values."""
        return len(self.cuts) + 1

    def locate(self, cells: pa.Array) -> tuple[Integers, Integers]:
        """Positions and a table, such that `table[positions]` are the cells' codes."""
        padded = np.full((1 << len(self.cuts).bit_length()) - 1, np.nan)
        padded[: len(self.cuts)] = self.cuts
        positions = _bin(numbers(cells), padded, self.size)
        positions.flags.writeable = False
        return positions, np.arange(self.size + 1, dtype=np.uint32)


@dataclass(frozen=True, eq=False)
class Words:
    """A code for each of some sorted words. A cell is a bag of those, and has no code of its own."""

    values: pa.Array

    @property
    def size(self) -> int:
        """How many codes stand for words."""
        return len(self.values)

    def locate(self, cells: pa.Array) -> tuple[Integers, Integers]:
        """As for the other codings, with every cell missing."""
        return indexed(pa.nulls(len(cells))).positions, np.array([self.size], np.uint32)

    def bag(self, cells: pa.Array) -> Bag:
        """The codes of the cells' words. One that is not known gets the code `size`."""
        starts, words = words_of(cells)
        positions, found = indexed(words)
        return Bag(starts, np.append(positions_in(self.values, found, self.size), np.uint32(self.size))[positions])


Coding = Vocabulary | Bins | Words


@dataclass(frozen=True, eq=False)
class Column:
    """A column's coding, and its training counts (code, class), the last row for missing cells."""

    name: str
    coding: Coding
    counts: Floats

    @property
    def is_numeric(self) -> bool:
        """Whether its codes are bins."""
        return isinstance(self.coding, Bins)

    @classmethod
    def of_values(cls, name: str, seen: ValueCounts, pool_up_to: float | None = None) -> "Column":
        """A categorical column. With `pool_up_to`, values of no more than that weight share a code."""
        order = pc.sort_indices(seen.values).to_numpy()
        pool = []
        if pool_up_to is not None:
            frequent = seen.counts[order].sum(axis=1) > pool_up_to
            pool = [seen.pooled + seen.counts[order[~frequent]].sum(axis=0)]
            order = order[frequent]
        counts = np.vstack([seen.counts[order], *pool, seen.missing])
        return cls(name, Vocabulary(seen.values.take(order), bool(pool)), counts)

    @classmethod
    def of_words(cls, name: str, seen: ValueCounts, drop_up_to: float) -> "Column":
        """A text, of the words that weigh more than `drop_up_to`."""
        order = pc.sort_indices(seen.values).to_numpy()
        order = order[seen.counts[order].sum(axis=1) > drop_up_to]
        return cls(name, Words(seen.values.take(order)), np.vstack([seen.counts[order], np.zeros_like(seen.missing)]))

    @classmethod
    def of_numbers(cls, name: str, seen: Histogram, cuts: list[int]) -> "Column":
        """A numeric column, cut at some positions of its histogram."""
        counts = np.vstack([np.add.reduceat(seen.counts, [0, *cuts]), seen.missing])
        return cls(name, Bins(thresholds(seen, cuts)), counts)


@dataclass(frozen=True, eq=False)
class Feature:
    """A view of the column at index `column`: `codes` maps each of its codes to one of `size`, or to void."""

    column: int
    codes: Integers
    size: int
    others: int | None = None  # the code that a value met in an update joins; None gives it one of its own

    def of(self, columns: Integers) -> Integers:
        """Its codes for some rows, from their columns' own (column, row)."""
        return np.asarray(self.codes.astype(columns.dtype).take(columns[self.column]))

    @classmethod
    def grouping(cls, column: int, groups: Integers, *, missing_counts: bool, others: int | None = None) -> "Feature":
        """The view that puts each of a column's values in a group. Missing cells are one more, or else void."""
        missing = int(groups.max(initial=-1 if others is None else others)) + 1
        size = missing + missing_counts
        return cls(column, np.append(groups, [missing, size]).astype(np.int64), size, others)


def code_type(features: Sequence[Feature]) -> type[np.integer[Any]]:
    """The narrowest type that kernels take for the codes of all these."""
    return np.uint16 if all(feature.size < 1 << 16 for feature in features) else np.uint32


def plain_features(columns: Sequence[Column]) -> tuple[Feature, ...]:
    """Each column as it is coded, with missing cells and unseen values void."""
    own = (np.arange(column.coding.size) for column in columns)
    return tuple(Feature.grouping(index, groups, missing_counts=False) for index, groups in enumerate(own))


def whole_features(columns: Sequence[Column]) -> tuple[Feature, ...]:
    """Each column's own codes, with missing and unseen told apart."""
    sizes = (column.coding.size for column in columns)
    return tuple(Feature(index, np.arange(size + 2), size + 1) for index, size in enumerate(sizes))


@kernel
def _bin(values: Floats, cuts: Floats, missing: int) -> Integers:
    """Binary search among 2**n - 1 cuts, a level at a time, so that no step waits for another or branches."""
    codes = np.zeros(len(values), np.uint32)
    for start in range(0, len(values), 2048):
        block, out = values[start : start + 2048], codes[start : start + 2048]
        step = np.uint32((len(cuts) + 1) // 2)
        while step:
            level = cuts[step - 1 :]
            for row in range(len(block)):
                out[row] += step * np.uint32(block[row] >= level[out[row]])
            step = np.uint32(step // 2)
        for row in range(len(block)):
            out[row] = out[row] if block[row] == block[row] else missing
    return codes
