"""Class counts for every pair of views.

The work is rows × pairs, so it pays to shrink the number of pairs. Small views are *packed* into one
joint code; each pair of packs is counted in a table that fits the CPU's cache, one class at a time; and the
tables of the views' own pairs are summed out of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from math import isqrt
from typing import Any

import numpy as np

from dnb.counting.views import CodedRows
from dnb.jit import Floats, Integers, kernel

MAX_EDGE_VALUES = 256  # CMI grows with the number of values, so an ID would become the hub of every tree.
TILE_COUNTS = 1 << 23  # in one partial: 64 MiB
_BUFFER_CODES = 1 << 25
_BUFFER_ROWS = 1 << 20
_LARGEST_PACK = 256


@dataclass(frozen=True, eq=False)
class Tile:
    """The pairs that one pass counts: of the first `left` views with the rest, or if there are no more,
    among themselves. Each pair has a table (code, code) per class, and the tables lie end to end.
    """

    views: Integers
    sizes: Integers
    left: int

    @cached_property
    def pairs(self) -> Integers:
        """The pairs (pair, 2), as positions in `views`."""
        if self.left == len(self.views):
            return np.column_stack(np.triu_indices(self.left, 1))
        left, right = np.indices((self.left, len(self.views) - self.left)).reshape(2, -1)
        return np.column_stack([left, self.left + right])

    @cached_property
    def offsets(self) -> Integers:
        """Where each pair's table starts, and then where the last one ends."""
        return np.concatenate([[0], np.cumsum(self.sizes[self.pairs].prod(axis=1))])

    def table(self, counts: Floats, pair: int) -> Floats:
        """One pair's counts (code, code, class), out of the whole tile's counts (class, cell)."""
        cells = counts[:, self.offsets[pair] : self.offsets[pair + 1]]
        return np.moveaxis(cells.reshape(-1, *self.sizes[self.pairs[pair]]), 0, -1)


def plan_tiles(views: Sequence[int], sizes: Sequence[int], class_count: int) -> list[Tile]:
    """Cover every pair of `views` once, with tiles of at most `TILE_COUNTS` counts where one pair fits."""
    width = isqrt(TILE_COUNTS // class_count)
    if sum(sizes[view] for view in views) ** 2 <= 2 * width**2:
        width *= 2  # A lone block has only half of the square to count.
    blocks: list[list[int]] = []
    room = 0
    for view in views:
        if sizes[view] > room:
            blocks.append([])
            room = width
        blocks[-1].append(view)
        room -= sizes[view]
    tiles = []
    for left, right in combinations_with_replacement(blocks, 2):
        members = left if left is right else left + right
        if len(members) > 1:
            tiles.append(Tile(np.array(members), np.array([sizes[member] for member in members]), len(left)))
    return tiles


class PairCounter:
    """A running count of a tile. Rows wait until there are enough of them to repay packing.

    A view's unknown code needs room only if it occurs. `has_unknown` says where it does, which saves looking.
    """

    def __init__(self, tile: Tile, class_count: int, has_unknown: Sequence[bool] | None = None) -> None:
        self.tile, self.class_count, self._has_unknown = tile, class_count, has_unknown
        self._counts, self._waiting = np.zeros((class_count, tile.offsets[-1])), list[CodedRows]()

    def add(self, rows: CodedRows) -> None:
        """Count more rows, whose codes are those of the tile's views."""
        self._waiting.append(rows)
        if sum(one.codes.shape[1] for one in self._waiting) >= min(_BUFFER_ROWS, _BUFFER_CODES // len(rows.codes)):
            self.result()

    def result(self) -> Floats:
        """The counts (class, cell) of the rows so far."""
        if self._waiting:
            self._count(self._waiting, self._counts)
            self._waiting = []
        return self._counts

    def _count(self, waiting: list[CodedRows], counts: Floats) -> None:
        found = (rows.codes.max(axis=1, initial=0) >= self.tile.sizes for rows in waiting)
        radices = self.tile.sizes + (self._has_unknown or np.any(list(found), axis=0))
        labels = np.concatenate([rows.outcomes.labels for rows in waiting])
        places, class_starts = _places_by_class(labels, self.class_count)
        # Summing out costs the square of a pack's size, which only enough rows can repay.
        members, starts = self._packs(radices, min(_LARGEST_PACK, isqrt(len(labels) // (2 * self.class_count))))

        packed = np.empty((len(starts) - 1, len(labels)), np.uint16)
        weights = None if waiting[0].outcomes.weights is None else np.empty(len(labels))
        start = 0
        for codes, outcomes in waiting:
            here = places[start : start + codes.shape[1]]
            _pack(codes, members, starts, radices, here, packed)
            if weights is not None:
                weights[here] = outcomes.weights
            start += len(here)

        offsets = np.full((len(members), len(members)), -1)
        offsets[tuple(self.tile.pairs.T)] = self.tile.offsets[:-1]
        wanted = np.maximum(offsets, offsets.T)[np.ix_(members, members)] >= 0
        wanted = np.logical_or.reduceat(np.logical_or.reduceat(wanted, starts[:-1]), starts[:-1], axis=1)
        packs = np.split(members, starts[1:-1])
        pack_sizes = np.array([radices[pack].prod() for pack in packs])
        digits = np.zeros((len(members), pack_sizes.max()), np.int64)
        for pack, size in zip(packs, pack_sizes, strict=True):
            own = radices[pack, None]
            digits[pack, :size] = np.arange(size) // (size // own.cumprod(axis=0)) % own

        joint = np.empty(pack_sizes.max() ** 2, np.uint32 if weights is None else np.float64)
        layout = (members, starts, pack_sizes, digits, self.tile.sizes, offsets)
        _count_packs(packed, weights, class_starts, np.argwhere(np.triu(wanted)), layout, joint, counts)

    def _packs(self, radices: Integers, limit: int) -> tuple[Integers, Integers]:
        """First fit, largest first, each side of the tile apart: the members, and where each pack starts."""
        packs: list[list[int]] = []
        for side in np.split(np.arange(len(radices)), [self.tile.left]):
            first, sizes = len(packs), list[int]()
            for view in side[np.argsort(-radices[side], kind="stable")].tolist():
                radix = int(radices[view])
                fit = next((pack for pack, size in enumerate(sizes) if size * radix <= limit), len(sizes))
                if fit == len(sizes):
                    sizes.append(1)
                    packs.append([])
                sizes[fit] *= radix
                packs[first + fit].append(view)
        return np.concatenate(packs), np.cumsum([0, *map(len, packs)])


@kernel
def _places_by_class(labels: Integers, class_count: int) -> tuple[Integers, Integers]:
    """Where each row goes when the rows are sorted by class, and where each class starts."""
    starts = np.zeros(class_count + 2, np.int64)
    for label in labels:
        starts[label + 2] += 1
    for label in range(class_count):
        starts[label + 2] += starts[label + 1]
    places = np.empty(len(labels), np.uint32)
    for row in range(len(labels)):
        places[row] = starts[labels[row] + 1]
        starts[labels[row] + 1] += 1
    return places, starts[:-1]


@kernel
def _pack(
    codes: Integers, members: Integers, starts: Integers, radices: Integers, places: Integers, packed: Integers
) -> None:
    joint = np.zeros(len(places), np.uint16)
    for pack in range(len(packed)):
        for member in members[starts[pack] : starts[pack + 1]]:
            column, radix, top = codes[member], np.uint16(radices[member]), np.uint16(radices[member] - 1)
            for row in range(len(joint)):
                joint[row] = joint[row] * radix + min(column[row], top)
        out = packed[pack]
        for row in range(len(joint)):
            out[places[row]] = joint[row]
            joint[row] = 0


@kernel
def _count_packs(
    packed: Integers,
    weights: Floats | None,
    class_starts: Integers,
    pack_pairs: Integers,
    layout: tuple[Integers, Integers, Integers, Integers, Integers, Integers],
    joint: np.ndarray,
    counts: Floats,
) -> None:
    members, starts, pack_sizes, digits, sizes, offsets = layout
    margin = np.empty((sizes.max(), digits.shape[1]), joint.dtype)
    for label in range(len(counts)):
        begin, end, out = class_starts[label], class_starts[label + 1], counts[label]
        if end == begin:
            continue
        for pair in range(len(pack_pairs)):
            left, right = pack_pairs[pair, 0], pack_pairs[pair, 1]
            height, width = pack_sizes[left], pack_sizes[right]
            joint[: height * width] = 0
            first, second, stride = packed[left, begin:end], packed[right, begin:end], np.uint32(width)
            for row in range(end - begin):
                joint[first[row] * stride + second[row]] += 1 if weights is None else weights[begin + row]

            for a in members[starts[left] : starts[left + 1]]:
                margin[: sizes[a], :width] = 0
                for i in range(height):
                    if digits[a, i] < sizes[a]:
                        source, sums = joint[i * width : (i + 1) * width], margin[digits[a, i]]
                        for j in range(width):
                            sums[j] += source[j]
                for b in members[starts[right] : starts[right + 1]]:
                    if offsets[a, b] >= 0:
                        _sum_out(margin, sizes[a], digits[b, :width], sizes[b], out[offsets[a, b] :], sizes[b], 1)
                    elif offsets[b, a] >= 0 and left != right:
                        _sum_out(margin, sizes[a], digits[b, :width], sizes[b], out[offsets[b, a] :], 1, sizes[a])


@kernel
def _sum_out(margin: Any, size_a: int, digits_b: Integers, size_b: int, out: Floats, step_a: int, step_b: int) -> None:
    """Add a table (code of a, pack of b) to the table of a and b, whichever way round that lies."""
    for a in range(size_a):
        for j in range(len(digits_b)):
            if digits_b[j] < size_b:
                out[np.uint64(a * step_a + digits_b[j] * step_b)] += margin[a, j]
