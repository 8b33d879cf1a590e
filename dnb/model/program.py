"""Lookups laid out flat, and the kernel that adds them up a block of rows at a time."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dnb.counting.views import View
from dnb.jit import Floats, Integers, kernel, vector_adder
from dnb.model.terms import Lookup

_DENSE, _MAPPED, _LISTED = range(3)
_BITS_A_CELL = 256  # A map of a sparse lookup may be this much larger than a list of its cells is long.
_BLOCK_SUMS = 1 << 16  # A block is long enough to reuse a table once it is in the cache, and its sums stay there too.
_BLOCK_CODES = 1 << 22
_WORD_BITS = 16

Uint64s = NDArray[np.uint64]


class Program(NamedTuple):
    """Each of `steps` is a lookup. By column, it gives how its cells are found; where its axes, then its gates,
    start and end in `axes`; and where it starts and ends in `finders`, in `targets` and in `scores`.
    """

    steps: Integers
    axes: Integers  # (word, shift, mask, size with the unknown): where a view's code lies, as a field of bits
    finders: Uint64s  # a sparse lookup's cells; or for every 64, a bit for each that it has and how many came before
    targets: Integers  # the sums that a lookup is added to
    scores: Floats  # against the first class; a lookup's row 0 is neutral
    words: Integers  # (column, unknown, start in `recodes` or -1 if the column's own codes will do)
    recodes: Integers

    @classmethod
    def of(cls, lookups: Sequence[tuple[Lookup, Sequence[int]]], views: Sequence[View], classes: int) -> "Program":
        """Lay out some lookups, each with the sums that it is added to."""
        used = {at: views[at] for lookup, _ in lookups for at in lookup.views + lookup.gates}
        fields, words, recodes = _packed(used)
        steps, axes, targets = list[tuple[int, ...]](), list[tuple[int, ...]](), list[int]()
        scores = np.zeros((sum(len(lookup.scores) + 1 for lookup, _ in lookups), classes - 1))
        indices, indexed, rows = [np.zeros(0, np.uint64)], 0, 0
        for lookup, sums in lookups:
            kind, index = _index(lookup)
            first_axis, end = len(axes), rows + 1 + len(lookup.scores)
            axes += [(*fields[view], width) for view, width in zip(lookup.views, lookup.shape, strict=True)]
            axes += [(*fields[view], views[view].size + 1) for view in lookup.gates]
            np.subtract(lookup.scores[:, 1:], lookup.scores[:, :1], out=scores[rows + 1 : end])
            spans = indexed, indexed + len(index), len(targets), len(targets) + len(sums), rows, end
            steps.append((kind, first_axis, first_axis + len(lookup.views), len(axes), *spans))
            indices.append(index)
            targets += sums
            indexed, rows = indexed + len(index), end
        flat = np.array(steps, np.int64).reshape(-1, 10), np.array(axes, np.int64).reshape(-1, 4)
        return cls(*flat, np.concatenate(indices), np.array(targets, np.int64), scores, words, recodes)


def _index(lookup: Lookup) -> tuple[int, Uint64s]:
    if lookup.cells is None:
        return _DENSE, np.zeros(0, np.uint64)
    if (size := prod(lookup.shape)) > min(_BITS_A_CELL * (len(lookup.cells) + 256), 1 << 32):
        return _LISTED, lookup.cells.astype(np.uint64)
    cells, bits = lookup.cells.astype(np.uint64), np.zeros(-(-size // 64), np.uint64)
    np.add.at(bits, cells >> 6, np.uint64(1) << (cells & 63))
    counts = np.bincount((cells >> 6).astype(np.int64), minlength=len(bits)).astype(np.uint64)
    return _MAPPED, np.column_stack([bits, np.cumsum(counts, dtype=np.uint64) - counts]).ravel()


def _packed(views: Mapping[int, View]) -> tuple[dict[int, tuple[int, int, int]], Integers, Integers]:
    """Each view's (word, shift, mask), and a program's `words` and `recodes`.

    A column may have hundreds of cuts. Its views share words, so that one look at a table gives the codes of many.
    """
    fields, words, tables = {}, list[tuple[int, int, int]](), [np.zeros(0, np.uint32)]
    start, column, shift = 0, -1, 0
    for at, view in sorted(views.items(), key=lambda item: item[1].column):
        bits = int(view.codes.max()).bit_length()
        if np.array_equal(view.codes, np.minimum(np.arange(len(view.codes)), view.size)):
            words.append((view.column, view.size, -1))
            column, shift = -1, 0
        else:
            if view.column != column or shift + bits > _WORD_BITS:
                words.append((view.column, 0, start))
                tables.append(np.zeros(len(view.codes), np.uint32))
                start, column, shift = start + len(view.codes), view.column, 0
            tables[-1] |= view.codes.astype(np.uint32) << shift
        fields[at], shift = (len(words) - 1, shift, (1 << bits) - 1), shift + bits
    return fields, np.array(words, np.int64).reshape(-1, 3), np.concatenate(tables)


@kernel
def run_program(columns: Integers, program: Any, between: Integers | None, out: Floats) -> None:
    """Add a program's lookups to `out` (sum, row, class), given the columns' codes (column, row).

    With `between` (2, row), `out` is one class wide, and gets the log-odds between each row's two classes.
    """
    steps, axes, finders, targets, scores, words, recodes = program
    rows, width = columns.shape[1], scores.shape[1]
    block = max(min(rows, max(min(_BLOCK_SUMS // out.shape[2], _BLOCK_CODES // max(len(words), 1)), 1024)), 1)
    codes, found, term = np.empty((len(words), block), columns.dtype), np.empty(block, np.uint32), np.empty(block)
    for begin in range(0, rows, block):
        end = min(begin + block, rows)
        _recode(columns, begin, end, words, recodes, codes)
        for step in steps:
            places, own = found[: end - begin], scores[step[8] : step[9]].reshape(-1)
            _find_rows(step[0], codes, axes[step[1] : step[2]], finders[step[4] : step[5]], places)
            for gate in range(step[2], step[3]):
                word, shift, mask, size = _axis(codes, axes, gate)
                for row in range(len(places)):
                    places[row] *= _field(word[row], shift, mask) != size - 1
            if between is None:
                _add_rows(own, width, places, out[targets[step[6]], begin:end].reshape(-1))
            else:
                _contrast(own, width, places, between[0, begin:end], between[1, begin:end], term)
                for target in targets[step[6] : step[7]]:
                    sums = out[target, begin:end].reshape(-1)
                    for row in range(len(sums)):
                        sums[row] += term[row]


@kernel
def _recode(columns: Integers, begin: int, end: int, words: Integers, recodes: Integers, codes: Integers) -> None:
    for word in range(len(words)):
        own, out, unknown = columns[words[word, 0], begin:end], codes[word], np.uint32(words[word, 1])
        if words[word, 2] < 0:
            for row in range(len(own)):
                out[row] = min(np.uint32(own[row]), unknown)
        else:
            table = recodes[words[word, 2] :]
            for row in range(len(own)):
                out[row] = table[own[row]]


@kernel
def _axis(codes: Integers, axes: Integers, at: int) -> tuple[Integers, np.uint32, np.uint32, np.uint32]:
    """An axis's words, shift, mask and size. One past the last has a single code, and so changes no cell."""
    if at >= len(axes):
        return codes[0], np.uint32(0), np.uint32(0), np.uint32(1)
    return codes[axes[at, 0]], np.uint32(axes[at, 1]), np.uint32(axes[at, 2]), np.uint32(axes[at, 3])


@kernel
def _field(word: int, shift: np.uint32, mask: np.uint32) -> np.uint32:
    return np.uint32(word >> (shift & np.uint32(31)) & mask)  # Knowing the shift's range, the compiler keeps 32 bits.


@kernel
def _find_rows(kind: int, codes: Integers, axes: Integers, index: Uint64s, places: Integers) -> None:
    """Each row's place among a lookup's scores, or 0 if the lookup lacks its cell."""
    if kind == _LISTED:
        _search(codes, axes, index, places)
        return
    for row in range(len(places)):
        places[row] = 0
    for axis in range(0, len(axes), 3):  # Three at a time, since moving the places costs more than the sums.
        a, a_shift, a_mask, a_size = _axis(codes, axes, axis)
        b, b_shift, b_mask, b_size = _axis(codes, axes, axis + 1)
        c, c_shift, c_mask, c_size = _axis(codes, axes, axis + 2)
        past_neutral = np.uint32(kind == _DENSE and axis + 3 >= len(axes))
        for row in range(len(places)):
            place = places[row] * a_size + _field(a[row], a_shift, a_mask)
            place = place * b_size + _field(b[row], b_shift, b_mask)
            places[row] = place * c_size + _field(c[row], c_shift, c_mask) + past_neutral
    if kind == _DENSE:
        return
    for row in range(len(places)):
        word = np.uint64(places[row] >> 6) << np.uint64(1)
        up_to = index[word] << np.uint64(63 - (places[row] & 63))
        places[row] = (index[word + np.uint64(1)] + _ones(up_to)) * (up_to >> np.uint64(63))


@kernel
def _search(codes: Integers, axes: Integers, listed: Uint64s, places: Integers) -> None:
    """A binary search for all rows together, so that no step waits for another's memory, or branches."""
    cells = np.empty(len(places), np.uint64)
    for row in range(len(places)):
        cells[row] = places[row] = 0
    for axis in range(len(axes)):
        word, shift, mask, size = _axis(codes, axes, axis)
        for row in range(len(places)):
            cells[row] = cells[row] * size + _field(word[row], shift, mask)
    left = len(listed)
    while left > 1:
        half = np.uint32(left // 2)
        for row in range(len(places)):
            places[row] += half * (listed[places[row] + half] <= cells[row])
        left -= left // 2
    if not len(listed):
        return
    for row in range(len(places)):
        places[row] = (places[row] + 1) * (listed[places[row]] == cells[row])


@kernel
def _ones(bits: np.uint64) -> np.uint64:
    """The number of bits that are set. The compiler knows this idiom, and makes it one instruction."""
    bits = bits - (bits >> np.uint64(1) & np.uint64(0x5555555555555555))
    bits = (bits & np.uint64(0x3333333333333333)) + (bits >> np.uint64(2) & np.uint64(0x3333333333333333))
    bits = bits + (bits >> np.uint64(4)) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return bits * np.uint64(0x0101010101010101) >> np.uint64(56)


# The compiler does not vectorise a loop as short as one over the classes.
_add_eight, _add_four, _add_two = map(vector_adder, (8, 4, 2))


@kernel
def _add_rows(scores: Floats, width: int, places: Integers, sums: Floats) -> None:
    if width == 1:
        for row in range(len(places)):
            sums[row] += scores[places[row]]
        return
    for row in range(len(places)):
        to, source = row * width, places[row] * width
        for _ in range(width // 8):
            _add_eight(sums, to, scores, source)
            to, source = to + 8, source + 8
        if width & 4:
            _add_four(sums, to, scores, source)
            to, source = to + 4, source + 4
        if width & 2:
            _add_two(sums, to, scores, source)
            to, source = to + 2, source + 2
        if width & 1:
            sums[np.uint64(to)] += scores[np.uint64(source)]


@kernel
def _contrast(scores: Floats, width: int, places: Integers, plus: Integers, minus: Integers, out: Floats) -> None:
    if width == 1:
        for row in range(len(places)):
            out[row] = scores[places[row]] * (plus[row] - minus[row])
        return
    for row in range(len(places)):  # The first class has no score, and is sent to the neutral row's.
        before = np.int64(places[row]) * width - 1
        for_plus, for_minus = (before + plus[row]) * (plus[row] > 0), (before + minus[row]) * (minus[row] > 0)
        out[row] = scores[np.uint64(for_plus)] - scores[np.uint64(for_minus)]
