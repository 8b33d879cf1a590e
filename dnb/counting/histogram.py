"""Class counts over a numeric column, in buckets that do not depend on how the rows were split.

Each float has an integer key of the same order. A bucket holds the keys that agree but for their lowest
`shift` bits, and `shift` is the least that leaves at most `cap` buckets occupied. More rows can only raise
it, so partial histograms merge into exactly the histogram of all the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dnb.counting.hashing import home_slot
from dnb.counting.labels import Outcomes, add_rows
from dnb.dataset.arrays import numbers
from dnb.jit import Floats, Integers, kernel

Keys = NDArray[np.uint64]

LEAST_BUCKETS = 64
_BLOCK = 1024
_SIGN = np.uint64(1 << 63)


@dataclass(frozen=True, eq=False)
class Histogram:
    """Buckets in ascending order: the least and greatest value in each, and its counts (bucket, class)."""

    low: Floats
    high: Floats
    counts: Floats
    missing: Floats
    shift: int

    @classmethod
    def empty(cls, class_count: int) -> "Histogram":
        """The histogram of no rows."""
        return cls(np.zeros(0), np.zeros(0), np.zeros((0, class_count)), np.zeros(class_count), 0)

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

    cap: int  # below 2**15, since buckets are numbered in 16 bits
    within: tuple[Floats, Floats] | None = None
    most_counts: int = 1 << 30  # With many classes there are fewer buckets, so as to stay within this.

    def cap_for(self, class_count: int) -> int:
        """The most buckets for some number of classes. More classes, like more rows, can only raise the shift."""
        return min(self.cap, max(self.most_counts // max(class_count, 1), LEAST_BUCKETS))

    def add(self, parts: Sequence[Histogram], column: pa.Array, outcomes: Outcomes) -> list[Histogram]:
        """Count one more batch into the last part, which is unsorted and may be over the cap until merged."""
        values = numbers(column)
        if self.within is not None:
            lows, highs = self.within
            inside = np.searchsorted(lows, values, "right") > np.searchsorted(highs, values, "left")
            values = numbers(pa.array(np.where(inside, values, np.nan)))

        so_far, row = parts[-1] if parts else Histogram.empty(outcomes.class_count), 0
        while True:
            used = len(so_far.low) + 1
            bounds = np.empty((min(2 * self.cap_for(outcomes.class_count), used + len(values)) + 1, 2))
            bounds[0], bounds[1:used, 0], bounds[1:used, 1] = np.nan, so_far.low, so_far.high
            buckets, now_used = _place(values[row:], so_far.shift, bounds, used)
            counts = outcomes[row : row + len(buckets)].count(buckets, now_used)
            counts[0] += so_far.missing
            counts[1:used] += so_far.counts
            so_far = Histogram(bounds[1:now_used, 0], bounds[1:now_used, 1], counts[1:], counts[0], so_far.shift)
            row += len(buckets)
            if row == len(values):
                return [*parts[:-1], so_far]
            so_far = self.merge([so_far])

    def merge(self, parts: Sequence[Histogram], class_count: int | None = None) -> Histogram:
        """Add histograms that share one class axis, leaving room for `class_count` classes."""
        low = np.concatenate([part.low for part in parts])
        order = np.argsort(low)
        keys = _keys(low[order])
        shift = max(
            _least_shift(keys, self.cap_for(class_count or len(parts[0].missing))), *(part.shift for part in parts)
        )
        buckets = keys >> np.uint64(shift)
        is_first, places = np.diff(buckets, prepend=~buckets[:1]) != 0, np.empty(len(low), np.int64)
        places[order] = np.cumsum(is_first) - 1
        low = low[order[is_first]]
        high, counts = low.copy(), np.zeros((len(low), len(parts[0].missing)))
        np.maximum.at(high, places, np.concatenate([part.high for part in parts]))
        add_rows(np.concatenate([part.counts for part in parts]), places, counts)
        return Histogram(low, high, counts, reduce(np.add, (part.missing for part in parts)), shift)


@kernel
def _key(value: float) -> np.uint64:
    bits = np.float64(value + 0.0).view(np.int64)  # -0.0 and 0.0 are one value
    return np.uint64(bits) ^ (np.uint64(bits >> 63) | _SIGN)


@kernel
def _keys(values: Floats) -> Keys:
    keys = np.empty(len(values), np.uint64)
    for row in range(len(values)):
        keys[row] = _key(values[row])
    return keys


@kernel
def _place(values: Floats, shift: int, bounds: Floats, used: int) -> tuple[Integers, int]:
    """Each value's bucket, until `bounds` has no room for another; and how many buckets are then in use.

    Buckets are numbered from 1 as they appear, and found through a hash table. Bucket 0 is for NaN.
    """
    slot_bits = int(np.log2(len(bounds))) + 3
    slots, last_slot, drop = np.zeros(1 << slot_bits, np.uint16), np.uint64((1 << slot_bits) - 1), np.uint64(shift)
    for known in range(1, used):
        slot = home_slot(_key(bounds[known, 0]) >> drop, slot_bits)
        while slots[slot]:
            slot = (slot + np.uint64(1)) & last_slot
        slots[slot] = known

    buckets, homes, misses = np.empty(len(values), np.uint16), np.empty(_BLOCK, np.uint32), np.empty(_BLOCK, np.uint32)
    for start in range(0, len(values), _BLOCK):
        block, out, missed = values[start : start + _BLOCK], buckets[start:], np.uint64(0)
        for row in range(len(block)):
            homes[row] = home_slot(_key(block[row]) >> drop, slot_bits)
        for row in range(len(block)):  # Most values lie within the bucket at their home slot. The rest are listed.
            out[row] = bucket = slots[homes[row]]
            misses[missed] = row
            missed += np.uint64(not ((bounds[bucket, 0] <= block[row]) & (block[row] <= bounds[bucket, 1])))
        for row in misses[:missed]:
            value, slot = block[row] + 0.0, np.uint64(homes[row])
            if np.isnan(value):
                out[row] = 0
                continue
            while slots[slot] and _key(bounds[slots[slot], 0]) >> drop != _key(value) >> drop:
                slot = (slot + np.uint64(1)) & last_slot
            if not slots[slot]:
                if used == len(bounds):
                    return buckets[: start + row], used
                slots[slot], bounds[used, 0], bounds[used, 1] = used, value, value
                used += 1
            out[row] = bucket = slots[slot]
            bounds[bucket, 0], bounds[bucket, 1] = min(bounds[bucket, 0], value), max(bounds[bucket, 1], value)
    return buckets, used


def _least_shift(ascending: Keys, cap: int) -> int:
    if len(ascending) <= cap:
        return 0
    # Neighbours part ways at their highest differing bit; all but the cap - 1 widest gaps must close.
    gaps = np.sort(ascending[1:] ^ ascending[:-1])
    return int(gaps[-cap]).bit_length()
