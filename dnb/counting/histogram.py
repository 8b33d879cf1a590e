"""Class counts over a numeric column, in buckets that do not depend on how the rows were split.

Each float has an integer key of the same order. A bucket holds the keys that agree but for their lowest
`shift` bits, and `shift` is the least that leaves at most `cap` buckets occupied. More rows can only raise
it, so partial histograms merge into exactly the histogram of all the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dnb.counting.arrays import numbers
from dnb.counting.hashing import home_slot
from dnb.counting.jit import Floats, Integers, kernel
from dnb.counting.labels import Outcomes

Keys = NDArray[np.uint64]

_SIGN = np.uint64(1 << 63)
_INFINITY = np.uint64(0x7FF << 52)


@dataclass(frozen=True, eq=False)
class Histogram:
    """Buckets in ascending order: the least and greatest value in each, and its counts (bucket, class)."""

    low: Floats
    high: Floats
    counts: Floats
    missing: Floats
    shift: int

    def crowded(self, share: float) -> NDArray[np.bool_]:
        """Which buckets mix several values and hold more than `share` of the weight."""
        weight = self.counts.sum(axis=1)
        return np.asarray((weight > share * weight.sum()) & (self.low < self.high))

    def refined(self, replaced: NDArray[np.bool_], finer: "Histogram") -> "Histogram":
        """Swap some buckets for a histogram of just their rows. The result is not for merging."""
        low = np.concatenate([self.low[~replaced], finer.low])
        order = np.argsort(low)
        high = np.concatenate([self.high[~replaced], finer.high])
        counts = np.concatenate([self.counts[~replaced], finer.counts])
        return Histogram(low[order], high[order], counts[order], self.missing, self.shift)


@dataclass(frozen=True, eq=False)
class HistogramCounter:
    """Counts a column's numbers, or only those `within` some ascending closed ranges (lows, highs)."""

    cap: int
    within: tuple[Floats, Floats] | None = None

    def count(self, column: pa.Array, outcomes: Outcomes) -> Histogram:
        """Summarise one batch of a column."""
        values = numbers(column)
        if self.within is not None:
            lows, highs = self.within
            inside = np.searchsorted(lows, values, "right") > np.searchsorted(highs, values, "left")
            values = numbers(pa.array(np.where(inside, values, np.nan)))

        room, shift = 2 * self.cap, 0
        while True:
            bounds = np.empty((min(room, len(values)) + 1, 2), np.uint64)
            counts = np.zeros((len(bounds), outcomes.class_count))
            slot_bits = (8 * len(bounds) - 9).bit_length()
            used = _count_buckets(
                values.view(np.uint64), outcomes.labels, outcomes.weights, shift, slot_bits, bounds, counts
            )
            if used > 0:
                low, high = _values(bounds[1:used]).T
                return self.merge([Histogram(low, high, counts[1:used], counts[0], shift)])
            shift = self._least_shift(np.sort(bounds[1:, 0]))

    def merge(self, parts: Sequence[Histogram]) -> Histogram:
        """Add histograms. They must share one class axis."""
        low = np.concatenate([part.low for part in parts])
        order = np.argsort(low)
        keys = _keys(low[order])
        shift = max(self._least_shift(keys), *(part.shift for part in parts))
        buckets = keys >> np.uint64(shift)
        starts = np.flatnonzero(np.diff(buckets, prepend=~buckets[:1]))
        return Histogram(
            low[order[starts]],
            np.maximum.reduceat(np.concatenate([part.high for part in parts])[order], starts),
            np.add.reduceat(np.concatenate([part.counts for part in parts]).take(order, axis=0), starts),
            np.sum([part.missing for part in parts], axis=0),
            shift,
        )

    def _least_shift(self, ascending: Keys) -> int:
        if len(ascending) <= self.cap:
            return 0
        # Neighbours part ways at their highest differing bit; all but the cap - 1 widest gaps must close.
        gaps = np.sort(ascending[1:] ^ ascending[:-1])
        return int(gaps[-self.cap]).bit_length()


def _keys(values: Floats) -> Keys:
    bits = values.view(np.uint64)
    return np.where(bits & _SIGN, ~bits, bits | _SIGN)


def _values(keys: Keys) -> Floats:
    return np.where(keys & _SIGN, keys ^ _SIGN, ~keys).view(np.float64)


@kernel
def _count_buckets(
    floats: Keys, labels: Integers, weights: Floats | None, shift: int, slot_bits: int, bounds: Keys, counts: Floats
) -> int:
    """Fill buckets 1 and up as they appear, and bucket 0 with NaN. Returns how many, or 0 if out of room."""
    slots = np.zeros(1 << slot_bits, np.uint32)
    last_slot, drop, used = np.uint64(len(slots) - 1), np.uint64(shift), 1
    for row in range(len(floats)):
        bits, bucket = floats[row], np.uint32(0)
        magnitude = bits & ~_SIGN
        if magnitude <= _INFINITY:
            key = bits ^ (np.uint64(np.int64(bits) >> 63) | _SIGN) if magnitude else _SIGN
            slot = home_slot(key >> drop, slot_bits)
            while slots[slot] and (bounds[slots[slot], 0] ^ key) >> drop:
                slot = (slot + np.uint64(1)) & last_slot
            bucket = slots[slot]
            if not bucket:
                if used == len(bounds):
                    return 0
                bucket = slots[slot] = np.uint32(used)
                bounds[bucket, 0] = bounds[bucket, 1] = key
                used += 1
            elif key < bounds[bucket, 0]:
                bounds[bucket, 0] = key
            elif key > bounds[bucket, 1]:
                bounds[bucket, 1] = key
        counts[bucket, labels[row]] += 1.0 if weights is None else weights[row]
    return used
