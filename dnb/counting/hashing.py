"""Hashes that are the same on every machine and night, and open addressing for use inside kernels."""

import hashlib

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dnb.dataset.arrays import bytes_of, is_text
from dnb.dataset.batch import Batch
from dnb.dataset.spellings import indexed_values
from dnb.jit import Floats, Integers, kernel

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


Hashes = NDArray[np.uint64]


@kernel
def scrambled(value: np.uint64) -> np.uint64:
    """The SplitMix64 scramble, in which every bit of a value reaches every bit of its hash."""
    value += _GOLDEN_RATIO
    value = (value ^ value >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ value >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return value ^ value >> np.uint64(31)


@kernel
def mixed(values: Hashes) -> Hashes:
    """Each of some values, scrambled."""
    hashes = np.empty(len(values), np.uint64)
    for at in range(len(values)):
        hashes[at] = scrambled(values[at])
    return hashes


def uniform(hashes: Hashes, purpose: int) -> Floats:
    """For each hash a number in [0, 1) that looks random. Those for different purposes are independent."""
    return np.asarray((mixed(hashes + np.uint64(purpose)) >> np.uint64(11)).view(np.int64) * 2.0**-53)


def numbered(keys: Integers) -> tuple[Integers, int]:
    """A number for each of some 64-bit keys, from 0 in the order in which they first appear; and how many differ."""
    index = KeyIndex()
    return index.add(keys.view(np.int64)), len(index.keys)


def row_hashes(batch: Batch, purpose: str) -> Hashes:
    """Hashes of where a batch's rows stand in their files. Those for different purposes are independent."""
    seeds = [int.from_bytes(hashlib.sha256(f"{purpose}/{one.file}".encode()).digest()[:8]) for one in batch.ranges]
    return mixed(batch.file_rows().view(np.uint64) + batch.spread(seeds, np.uint64))


def value_hashes(column: pa.Array) -> Hashes:
    """Hashes of a column's cells, by their text, so that 7 in any type of number is one value. Null gets 0."""
    positions, table = hash_table(column)
    return table.take(positions)


def hash_table(column: pa.Array) -> tuple[Integers, Hashes]:
    """Positions and a table, such that `table[positions]` are the `value_hashes`."""
    positions, values = indexed_values(column)
    text = values if values.type == pa.string() else values.cast(pa.binary() if is_text(values.type) else pa.string())
    return positions, _hash_bytes(*bytes_of(text))


@kernel
def _hash_bytes(data: Integers, ends: Integers) -> Hashes:
    """A hash of each value, and then 0."""
    hashes = np.zeros(len(ends), np.uint64)
    for value in range(len(ends) - 1):
        running = np.uint64(0xCBF29CE484222325)
        for byte in data[ends[value] : ends[value + 1]]:
            running = (running ^ byte) * np.uint64(0x100000001B3)  # FNV-1a
        hashes[value] = scrambled(running)
    return hashes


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
    """Numbers int64 keys from 0, in the order in which they first appear. There are at most `possible` of them."""

    def __init__(self, possible: int = 1 << 62) -> None:
        self._possible, self.slot_bits = int(possible), 1
        self.slots = np.zeros(2, np.uint32)
        self._keys = np.empty(0, np.int64)
        self._used = 0

    @property
    def keys(self) -> Integers:
        """The keys so far, by number."""
        return self._keys[: self._used]

    def add(self, keys: Integers) -> Integers:
        """The number of each key, old or new."""
        if (needed := min(self._used + len(keys), self._possible)) > len(self._keys):
            known = self.keys
            self.slot_bits = (2 * needed).bit_length()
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
