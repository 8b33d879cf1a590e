"""Finding each number's bin. An even grid narrows the search to the few cuts in one of its cells."""

from typing import NamedTuple

import numpy as np

from dnb.jit import Floats, Integers, kernel

_CELLS_A_CUT = 8
_BLOCK = 2048
_FAR = 1e300  # The grid ends here at most, so that its width is finite.


class BinIndex(NamedTuple):
    """Some ascending cuts, arranged for searching. A value equal to a cut lies above it."""

    cuts: Floats  # and then NaN, which no value reaches
    grid: tuple[float, float, float]  # where it starts and ends, and its cells in a unit
    firsts: Integers  # by cell: how many cuts lie in the cells before
    first_step: int  # of a binary search that covers the cuts of any cell
    missing: int  # the code for NaN

    @classmethod
    def of(cls, cuts: Floats) -> "BinIndex":
        """Index some cuts."""
        low, high = np.clip(cuts[[0, -1]], -_FAR, _FAR).tolist() if len(cuts) else (0.0, 0.0)
        cells = _CELLS_A_CUT * len(cuts)
        grid, places = (low, high, cells / max(high - low, 1 / _FAR)), np.empty(len(cuts), np.uint32)
        _cells_of(_read_only(cuts), grid, places)
        held = np.bincount(places, minlength=cells + 1)
        reach = 1 << int(held.max()).bit_length()
        firsts = (np.cumsum(held) - held).astype(np.uint32)
        return cls(np.append(cuts, np.full(reach, np.nan)), grid, firsts, reach // 2, len(cuts) + 1)

    def codes(self, values: Floats) -> Integers:
        """How many cuts each value has reached, or `missing`."""
        return _read_only(_search(values, *self))


def _read_only(array: np.ndarray) -> np.ndarray:
    """Numba compiles writeable and read-only arguments apart, and columns are read-only."""
    (view := array.view()).flags.writeable = False
    return view


@kernel
def _cells_of(values: Floats, grid: tuple[float, float, float], cells: Integers) -> None:
    """Rounding cannot put two numbers in the wrong order, which is all that the search relies on."""
    low, high, scale = grid
    for row in range(len(values)):
        value = values[row] if values[row] > low else low
        cells[row] = np.int32(((value if value < high else high) - low) * scale)


@kernel
def _search(
    values: Floats, cuts: Floats, grid: tuple[float, float, float], firsts: Integers, first_step: int, missing: int
) -> Integers:
    """A block takes each step together, so that no step waits for another or branches."""
    codes = np.empty(len(values), np.uint32)
    for start in range(0, len(values), _BLOCK):
        block, out, step = values[start : start + _BLOCK], codes[start : start + _BLOCK], np.uint32(first_step)
        _cells_of(block, grid, out)
        for row in range(len(block)):
            out[row] = firsts[out[row]]
        while step:
            level = cuts[step - 1 :]
            for row in range(len(block)):
                out[row] += step * np.uint32(block[row] >= level[out[row]])
            step = np.uint32(step // 2)
        for row in range(len(block)):
            out[row] = out[row] if block[row] == block[row] else missing
    return codes
