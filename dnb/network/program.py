"""Lookups laid out flat, and the kernel that runs through them a block of rows at a time."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dnb.counting.jit import Floats, Integers, kernel
from dnb.network.columns import Feature
from dnb.network.lookup import Lookup

_DENSE, _MAPPED, _LISTED = range(3)
_BITS_A_CELL = 256  # A map of a sparse lookup may be this much larger than a list of its cells is long.
_BLOCK_SUMS = 1 << 16  # A block is long enough to reuse a table once it is in the cache, and its sums stay there too.
_BLOCK_CODES = 1 << 22

Words = NDArray[np.uint64]


class Program(NamedTuple):
    """Each of `steps` is a lookup. By column, it gives how its cells are found; where its axes, then its gates,
    start and end in `axes`; and where it starts and ends in `finders`, in `targets` and in `factors`.
    """

    steps: Integers
    axes: Integers  # (place in `views`, size with the void)
    finders: (
        Words  # of a sparse lookup: its cells; or for every 64, a bit for each that it has and how many came before
    )
    targets: Integers  # the sums that a lookup is added to
    factors: Floats  # against the first class; a lookup's row 0 is neutral
    views: Integers  # (column, void, start in `recodes` or -1 if the column's own codes will do)
    recodes: Integers

    @classmethod
    def of(
        cls, lookups: Sequence[tuple[Lookup, Sequence[int]]], features: Sequence[Feature], classes: int
    ) -> "Program":
        """From lookups, each with its targets."""
        used = sorted({feature for lookup, _ in lookups for feature in lookup.features + lookup.gates})
        place = {feature: at for at, feature in enumerate(used)}
        steps, axes, targets = list[tuple[int, ...]](), list[tuple[int, int]](), list[int]()
        factors = np.zeros((sum(len(lookup.factors) + 1 for lookup, _ in lookups), classes - 1))
        indices, words, rows = [np.zeros(0, np.uint64)], 0, 0
        for lookup, sums in lookups:
            kind, index = _index(lookup)
            first_axis, end = len(axes), rows + 1 + len(lookup.factors)
            axes += [(place[feature], features[feature].size + 1) for feature in lookup.features + lookup.gates]
            np.subtract(lookup.factors[:, 1:], lookup.factors[:, :1], out=factors[rows + 1 : end])
            spans = words, words + len(index), len(targets), len(targets) + len(sums), rows, end
            steps.append((kind, first_axis, first_axis + len(lookup.features), len(axes), *spans))
            indices.append(index)
            targets += sums
            words, rows = words + len(index), end
        flat = np.array(steps, np.int64).reshape(-1, 10), np.array(axes, np.int64).reshape(-1, 2)
        views = _views([features[feature] for feature in used])
        return cls(*flat, np.concatenate(indices), np.array(targets, np.int64), factors, *views)


def _index(lookup: Lookup) -> tuple[int, Words]:
    if lookup.cells is None:
        return _DENSE, np.zeros(0, np.uint64)
    if (size := prod(lookup.shape)) > min(_BITS_A_CELL * (len(lookup.cells) + 256), 1 << 32):
        return _LISTED, lookup.cells.astype(np.uint64)
    cells, bits = lookup.cells.astype(np.uint64), np.zeros(-(-size // 64), np.uint64)
    np.add.at(bits, cells >> 6, np.uint64(1) << (cells & 63))
    counts = np.bitwise_count(bits)
    return _MAPPED, np.column_stack([bits, np.cumsum(counts, dtype=np.uint64) - counts]).ravel()


def _views(features: Sequence[Feature]) -> tuple[Integers, Integers]:
    views, recodes, start = [], [np.zeros(0, np.uint32)], 0
    for feature in features:
        is_own = np.array_equal(feature.codes, np.minimum(np.arange(len(feature.codes)), feature.size))
        views.append((feature.column, feature.size, -1 if is_own else start))
        if not is_own:
            recodes.append(feature.codes.astype(np.uint32))
            start += len(feature.codes)
    return np.array(views, np.int64).reshape(-1, 3), np.concatenate(recodes)


@kernel
def run(
    columns: Integers,
    steps: Integers,
    axes: Integers,
    finders: Words,
    targets: Integers,
    factors: Floats,
    views: Integers,
    recodes: Integers,
    between: Integers | None,
    out: Floats,
) -> None:
    """Add a program's lookups to `out` (sum, row, class), given the columns' codes (column, row).

    With `between` (2, row), `out` is one class wide, and gets the log-odds between each row's two classes.
    """
    rows, width = columns.shape[1], factors.shape[1]
    block = max(min(rows, max(min(_BLOCK_SUMS // out.shape[2], _BLOCK_CODES // max(len(views), 1)), 1024)), 1)
    codes, found, term = np.empty((len(views), block), columns.dtype), np.empty(block, np.uint32), np.empty(block)
    for begin in range(0, rows, block):
        end = min(begin + block, rows)
        _recode(columns, begin, end, views, recodes, codes)
        for step in steps:
            places, own = found[: end - begin], factors[step[8] : step[9]].reshape(-1)
            _find_rows(step[0], codes, axes[step[1] : step[2]], finders[step[4] : step[5]], places)
            for axis in range(step[2], step[3]):
                gate, void = codes[axes[axis, 0]], axes[axis, 1] - 1
                for row in range(len(places)):
                    places[row] *= gate[row] != void
            if between is None:
                _add_rows(own, width, places, out[targets[step[6]], begin:end].reshape(-1))
            else:
                _contrast(own, width, places, between[0, begin:end], between[1, begin:end], term)
                for target in targets[step[6] : step[7]]:
                    sums = out[target, begin:end].reshape(-1)
                    for row in range(len(sums)):
                        sums[row] += term[row]


@kernel
def _recode(columns: Integers, begin: int, end: int, views: Integers, recodes: Integers, codes: Integers) -> None:
    for view in range(len(views)):
        own, out, void = columns[views[view, 0], begin:end], codes[view], np.uint32(views[view, 1])
        if views[view, 2] < 0:
            for row in range(len(own)):
                out[row] = min(np.uint32(own[row]), void)
        else:
            table = recodes[views[view, 2] :]
            for row in range(len(own)):
                out[row] = table[own[row]]


@kernel
def _find_rows(kind: int, codes: Integers, axes: Integers, index: Words, places: Integers) -> None:
    """Each row's place among a lookup's factors, or 0 if the lookup lacks its cell."""
    if kind == _LISTED:
        _search(codes, axes, index, places)
        return
    for row in range(len(places)):
        places[row] = 0
    for axis in range(len(axes)):
        column, size = codes[axes[axis, 0]], np.uint32(axes[axis, 1])
        last = np.uint32(kind == _DENSE and axis == len(axes) - 1)
        for row in range(len(places)):
            places[row] = places[row] * size + column[row] + last
    for row in range(len(places) if kind == _MAPPED else 0):
        word = np.uint64(places[row] >> 6) << np.uint64(1)
        up_to = index[word] << np.uint64(63 - (places[row] & 63))
        places[row] = (index[word + np.uint64(1)] + _ones(up_to)) * (up_to >> np.uint64(63))


@kernel
def _search(codes: Integers, axes: Integers, listed: Words, places: Integers) -> None:
    """A binary search for all rows together, so that no step waits for another's memory, or branches."""
    cells = np.empty(len(places), np.uint64)
    for row in range(len(places)):
        cells[row] = places[row] = 0
    for axis in range(len(axes)):
        column, size = codes[axes[axis, 0]], np.uint64(axes[axis, 1])
        for row in range(len(places)):
            cells[row] = cells[row] * size + column[row]
    left = len(listed)
    while left > 1:
        half = np.uint32(left // 2)
        for row in range(len(places)):
            places[row] += half * (listed[places[row] + half] <= cells[row])
        left -= left // 2
    for row in range(len(places) if left else 0):
        places[row] = (places[row] + 1) * (listed[places[row]] == cells[row])


@kernel
def _ones(bits: np.uint64) -> np.uint64:
    """How many are set. The compiler knows this idiom, and makes it one instruction."""
    bits = bits - (bits >> np.uint64(1) & np.uint64(0x5555555555555555))
    bits = (bits & np.uint64(0x3333333333333333)) + (bits >> np.uint64(2) & np.uint64(0x3333333333333333))
    bits = bits + (bits >> np.uint64(4)) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return bits * np.uint64(0x0101010101010101) >> np.uint64(56)


@kernel
def _add_rows(factors: Floats, width: int, places: Integers, sums: Floats) -> None:
    step = np.uint64(width)
    if width > 7:
        for row in range(np.uint64(len(places))):
            for label in range(step):
                sums[row * step + label] += factors[places[row] * step + label]
    elif width == 1:
        for row in range(len(places)):
            sums[row] += factors[places[row]]
    else:  # Setting up a loop over so few classes would cost more than their sums.
        for label in range(0, width, 2):
            first, second = np.uint64(label), np.uint64(min(label + 1, width - 1))
            for row in range(np.uint64(len(places))):
                to, source = row * step, places[row] * step
                one, other = sums[to + first] + factors[source + first], sums[to + second] + factors[source + second]
                sums[to + first], sums[to + second] = one, other


@kernel
def _contrast(factors: Floats, width: int, places: Integers, plus: Integers, minus: Integers, out: Floats) -> None:
    if width == 1:
        for row in range(len(places)):
            out[row] = factors[places[row]] * (plus[row] - minus[row])
        return
    for row in range(len(places)):  # The first class has no factor, and is sent to the neutral row's.
        before = np.int64(places[row]) * width - 1
        for_plus, for_minus = (before + plus[row]) * (plus[row] > 0), (before + minus[row]) * (minus[row] > 0)
        out[row] = factors[np.uint64(for_plus)] - factors[np.uint64(for_minus)]
