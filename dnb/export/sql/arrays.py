"""Looking a number up in SQL, in a time that does not depend on how many there are."""

from collections.abc import Iterator
from itertools import count
from math import isqrt
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dnb.export.sql.dialects import Dialect
from dnb.jit import Integers, kernel

_CELLS_A_BUCKET = 3
_SPARE_SLOTS = 0.08


def element(dialect: Dialect, items: Integers, index: str) -> str:
    """The item at an index from 0. A dialect without arrays cuts it from a text of numbers that are equally wide."""
    if dialect.element is not None:
        return dialect.element.format(items=_joined(_digits(items), ","), index=index)
    distinct, places = np.unique(items, return_inverse=True)
    width = max(len(str(distinct[0])), len(str(distinct[-1])))
    if len(items) * len(str(len(distinct) - 1)) + len(distinct) * width + 64 < len(items) * width:
        return element(dialect, distinct, element(dialect, places, index))
    each, padded = dialect.longest_text // width, _zero_padded(items, width)
    *earlier, last = (
        dialect.packed.format(f"'{_joined(padded[at : at + each], '')}'") for at in range(0, len(items), each)
    )
    if earlier:
        branches = " ".join(f"WHEN {index}<{each * at} THEN {text}" for at, text in enumerate(earlier, 1))
        last, index = f"CASE {branches} ELSE {last} END", dialect.call("_0 % _1", f"({index})", str(each))
    return dialect.call("CAST(SUBSTRING(_0, _1, _2) AS BIGINT)", last, f"({index})*{width}+1", str(width))


def _digits(items: Integers) -> pa.Array:
    return pa.array(items).cast(pa.string())


def _zero_padded(items: Integers, width: int) -> pa.Array:
    digits = _digits(np.abs(items))
    negative = pc.ascii_lpad(pc.ascii_lpad(digits, width - 1, "0"), width, "-")
    return pc.if_else(items < 0, negative, pc.ascii_lpad(digits, width, "0"))


def _joined(texts: pa.Array, separator: str) -> str:
    return str(pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), separator)[0].as_py())


class PerfectHash(NamedTuple):
    """Gives each of some cells a slot of its own: (cell + shifts[cell % len(shifts)]) % len(cells)."""

    shifts: Integers
    cells: Integers  # by slot, with -1 in those that are free

    @classmethod
    def of(cls, cells: Integers) -> "PerfectHash":
        """Hash and displace: put the cells in buckets, and shift each bucket, from the largest, until it fits."""
        buckets = next(_primes(len(cells) // _CELLS_A_BUCKET))
        order = np.lexsort((cells % buckets, -np.bincount(cells % buckets)[cells % buckets]))
        slots = max(len(cells) + int(_SPARE_SLOTS * len(cells)), buckets + 1)
        while True:
            found = cls(np.zeros(buckets, np.int64), np.full(next(_primes(slots)), -1))
            if _displace(cells[order], *found):
                return found
            slots = len(found.cells) + 1 + len(cells) // 200

    def slot(self, dialect: Dialect, cell: str) -> str:
        """The only slot that could hold a cell."""
        shift = element(dialect, self.shifts, dialect.call("_0 % _1", cell, str(len(self.shifts))))
        return dialect.call("_0 % _1", f"({cell}+{shift})", str(len(self.cells)))


def _primes(least: int) -> Iterator[int]:
    return (one for one in count(max(least, 2)) if all(one % other for other in range(2, isqrt(one) + 1)))


@kernel
def _displace(cells: Integers, shifts: Integers, slots: Integers) -> bool:
    """Fill in the shifts and the slots, from cells that are grouped by bucket. False if some bucket fits nowhere."""
    start = 0
    for end in range(1, len(cells) + 1):
        if end == len(cells) or cells[end] % len(shifts) != cells[start] % len(shifts):
            shift = _first_fit(cells[start:end], slots)
            if shift < 0:
                return False
            shifts[cells[start] % len(shifts)], start = shift, end
    return True


@kernel
def _first_fit(bucket: Integers, slots: Integers) -> int:
    """Put a bucket's cells in the slots at the least shift that finds all of them free, and give that; or else -1."""
    for shift in range(len(slots)):
        placed = 0
        while placed < len(bucket) and slots[(bucket[placed] + shift) % len(slots)] < 0:
            slots[(bucket[placed] + shift) % len(slots)], placed = bucket[placed], placed + 1
        if placed == len(bucket):
            return shift
        for cell in bucket[:placed]:
            slots[(cell + shift) % len(slots)] = -1
    return -1
