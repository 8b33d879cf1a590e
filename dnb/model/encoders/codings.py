"""Codings give each cell a small integer, its code.

A coding of size K gives the codes 0 to K - 1, K for a missing cell and K + 1 for a value it has never seen.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dnb.counting.words import Bag, words_of
from dnb.dataset.arrays import indexed, numbers, positions_in
from dnb.jit import Floats, Integers, kernel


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
class WordVocabulary:
    """A code for each of some sorted words. A cell is a bag of those, and has no code of its own."""

    values: pa.Array

    @property
    def size(self) -> int:
        """How many codes stand for words."""
        return len(self.values)

    def locate(self, cells: pa.Array) -> tuple[Integers, Integers]:
        """Positions and a table that make every cell missing, since `bag` has its words."""
        return indexed(pa.nulls(len(cells))).positions, np.array([self.size], np.uint32)

    def bag(self, cells: pa.Array) -> Bag:
        """The codes of the cells' words. One that is not known gets the code `size`."""
        starts, words = words_of(cells)
        positions, found = indexed(words)
        return Bag(starts, np.append(positions_in(self.values, found, self.size), np.uint32(self.size))[positions])


Coding = Vocabulary | Bins | WordVocabulary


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
