"""Open addressing for integer keys, usable from inside kernels."""

import numpy as np

from dnb.counting.jit import Integers, kernel

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


@kernel
def home_slot(key: np.uint64, slot_bits: int) -> np.uint64:
    """Where to start looking for a key among `2**slot_bits` slots. Runs of keys spread out evenly."""
    return (key * _GOLDEN_RATIO) >> np.uint64(64 - slot_bits)


@kernel
def find_slot(key: np.int64, slots: Integers, slot_bits: int, keys: Integers) -> np.uint64:
    """The slot that holds `key`, or else the free one where it belongs.

    A slot holds a position in `keys` plus one, so that zero marks it as free.
    """
    slot = home_slot(np.uint64(key), slot_bits)
    while slots[slot] and keys[slots[slot] - 1] != key:
        slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
    return slot


class KeyIndex:
    """Numbers int64 keys from 0, in the order in which they first appear."""

    def __init__(self) -> None:
        self.slot_bits = 1
        self.slots = np.zeros(2, np.uint32)
        self._keys = np.empty(0, np.int64)
        self._used = 0

    @property
    def keys(self) -> Integers:
        """The keys so far, by number."""
        return self._keys[: self._used]

    def add(self, keys: Integers) -> Integers:
        """The number of each key, old or new."""
        if self._used + len(keys) > len(self._keys):
            known = self.keys
            self.slot_bits = (2 * (self._used + len(keys))).bit_length()
            self.slots = np.zeros(1 << self.slot_bits, np.uint32)
            self._keys, self._used = np.empty(len(self.slots) // 2, np.int64), 0
            self.add(known)
        numbers = np.empty(len(keys), np.uint32)
        self._used = _number(keys, self.slots, self.slot_bits, self._keys, self._used, numbers)
        return numbers


@kernel
def _number(new: Integers, slots: Integers, slot_bits: int, keys: Integers, used: int, out: Integers) -> int:
    for row in range(len(new)):
        slot = find_slot(new[row], slots, slot_bits, keys)
        if not slots[slot]:
            keys[used] = new[row]
            used += 1
            slots[slot] = used
        out[row] = slots[slot] - 1
    return used
