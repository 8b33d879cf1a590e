"""Adding up lookups: they are laid out flat, and a kernel runs through them a block of rows at a time."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dnb.counting.views import Codes, View
from dnb.jit import Floats, Integers, kernel
from dnb.model.terms import Lookup, joined

_DENSE, _MAPPED, _LISTED = range(3)
_BITS_A_CELL = 256  # A map of a sparse lookup may be this much larger than a list of its cells is long.
_BLOCK_SUMS = 1 << 16  # A block is long enough to reuse a table once it is in the cache, and its sums stay there too.
_BLOCK_CODES = 1 << 22

Uint64s = NDArray[np.uint64]


class Scorer:
    """Computes several sums of lookups. Only odds matter, so each is kept relative to the first class.

    With `shared_by`, `contrasts` gives a line for each column instead: its equal share of every sum that lists it.
    """

    def __init__(
        self,
        sums: Sequence[Sequence[Lookup]],
        views: Sequence[View],
        class_count: int,
        texts: Collection[int] = (),
        shared_by: Sequence[Sequence[int]] | None = None,
    ) -> None:
        self._lines = len(sums) if shared_by is None else 1 + max(view.column for view in views)
        self._of_words = [(index, one) for index, some in enumerate(sums) for one in some if one.views[0] in texts]
        steps = [
            (lookup if len(lines) == 1 else lookup.scaled(1 / len(lines)), lines)
            for some, lines in zip(sums, shared_by or [[index] for index in range(len(sums))], strict=True)
            for lookup in _fewest([lookup for lookup in some if lookup.views[0] not in texts], views)
        ]
        self._program = Program.of(steps, views, class_count)

    def log_odds(self, codes: Codes) -> Floats:
        """The sums (sum, row, class), for every class but the first, against it."""
        out = np.zeros((self._lines, codes.rows, self._program.scores.shape[1]))
        run_program(codes.matrix, tuple(self._program), None, out)
        for index, lookup in self._of_words:
            out[index] += _word_sums(*codes.bags[lookup.views[0]], lookup.scores)[:, 1:]
        return out

    def contrasts(self, codes: Codes, between: Integers) -> Floats:
        """The sums (sum, row), as log-odds of each row's class `between[0]` against its class `between[1]`."""
        out = np.zeros((self._lines, codes.rows, 1))
        run_program(codes.matrix, tuple(self._program), np.ascontiguousarray(between, np.int32), out)
        for index, lookup in self._of_words:
            sums = _word_sums(*codes.bags[lookup.views[0]], lookup.scores)
            out[index, :, 0] += np.subtract(*np.take_along_axis(sums.T, between, axis=0))
        return out[:, :, 0]


@kernel
def _word_sums(starts: Integers, codes: Integers, scores: Floats) -> Floats:
    """The sum (row, class) of each row's words, against the first class."""
    sums = np.zeros((len(starts) - 1, scores.shape[1]))
    for row in range(len(sums)):
        for code in codes[starts[row] : starts[row + 1]]:
            for label in range(1, scores.shape[1]):
                sums[row, label] += scores[code, label] - scores[code, 0]
    return sums


class Program(NamedTuple):
    """Each of `steps` is a lookup. By column, it gives how its cells are found; where its axes, then its gates,
    start and end in `axes`; and where it starts and ends in `finders`, in `targets` and in `scores`.
    """

    steps: Integers
    axes: Integers  # (place in `views`, size with the unknown)
    finders: Uint64s  # a sparse lookup's cells; or for every 64, a bit for each that it has and how many came before
    targets: Integers  # the sums that a lookup is added to
    scores: Floats  # against the first class; a lookup's row 0 is neutral
    views: Integers  # (column, unknown, start in `recodes` or -1 if the column's own codes will do)
    recodes: Integers

    @classmethod
    def of(cls, lookups: Sequence[tuple[Lookup, Sequence[int]]], views: Sequence[View], classes: int) -> "Program":
        """Lay out some lookups, each with the sums that it is added to."""
        used = sorted({view for lookup, _ in lookups for view in lookup.views + lookup.gates})
        place = {view: at for at, view in enumerate(used)}
        steps, axes, targets = list[tuple[int, ...]](), list[tuple[int, int]](), list[int]()
        scores = np.zeros((sum(len(lookup.scores) + 1 for lookup, _ in lookups), classes - 1))
        indices, words, rows = [np.zeros(0, np.uint64)], 0, 0
        for lookup, sums in lookups:
            kind, index = _index(lookup)
            first_axis, end = len(axes), rows + 1 + len(lookup.scores)
            axes += [(place[view], width) for view, width in zip(lookup.views, lookup.shape, strict=True)]
            axes += [(place[view], views[view].size + 1) for view in lookup.gates]
            np.subtract(lookup.scores[:, 1:], lookup.scores[:, :1], out=scores[rows + 1 : end])
            spans = words, words + len(index), len(targets), len(targets) + len(sums), rows, end
            steps.append((kind, first_axis, first_axis + len(lookup.views), len(axes), *spans))
            indices.append(index)
            targets += sums
            words, rows = words + len(index), end
        flat = np.array(steps, np.int64).reshape(-1, 10), np.array(axes, np.int64).reshape(-1, 2)
        recoding = _views([views[view] for view in used])
        return cls(*flat, np.concatenate(indices), np.array(targets, np.int64), scores, *recoding)


def _fewest(lookups: Sequence[Lookup], views: Sequence[View]) -> list[Lookup]:
    """Lookups with the same sum that are quicker to find."""
    used = {view for lookup in lookups for view in lookup.views}
    cuts = {view for view in used if views[view].codes.max() < views[view].size}
    of_cuts = dict.fromkeys(one for one in lookups if cuts.issuperset(one.views) and one.cells is not None)
    others = (lookup.densified() for lookup in lookups if lookup not in of_cuts)
    return joined(list(others)) + list(map(_compact, of_cuts))


def _compact(lookup: Lookup) -> Lookup:
    """The lookup without room for unknown codes, which makes a table of cuts small enough to hold whole."""
    assert lookup.cells is not None
    shape = tuple(size - 1 for size in lookup.shape)
    cells = np.ravel_multi_index(np.unravel_index(lookup.cells, lookup.shape), shape, mode="clip")
    return replace(lookup, shape=shape, cells=cells).densified()


def _index(lookup: Lookup) -> tuple[int, Uint64s]:
    if lookup.cells is None:
        return _DENSE, np.zeros(0, np.uint64)
    if (size := prod(lookup.shape)) > min(_BITS_A_CELL * (len(lookup.cells) + 256), 1 << 32):
        return _LISTED, lookup.cells.astype(np.uint64)
    cells, bits = lookup.cells.astype(np.uint64), np.zeros(-(-size // 64), np.uint64)
    np.add.at(bits, cells >> 6, np.uint64(1) << (cells & 63))
    counts = np.bincount((cells >> 6).astype(np.int64), minlength=len(bits)).astype(np.uint64)
    return _MAPPED, np.column_stack([bits, np.cumsum(counts, dtype=np.uint64) - counts]).ravel()


def _views(used: Sequence[View]) -> tuple[Integers, Integers]:
    views, recodes, start = [], [np.zeros(0, np.uint32)], 0
    for view in used:
        is_own = np.array_equal(view.codes, np.minimum(np.arange(len(view.codes)), view.size))
        views.append((view.column, view.size, -1 if is_own else start))
        if not is_own:
            recodes.append(view.codes.astype(np.uint32))
            start += len(view.codes)
    return np.array(views, np.int64).reshape(-1, 3), np.concatenate(recodes)


@kernel
def run_program(columns: Integers, program: Any, between: Integers | None, out: Floats) -> None:
    """Add a program's lookups to `out` (sum, row, class), given the columns' codes (column, row).

    With `between` (2, row), `out` is one class wide, and gets the log-odds between each row's two classes.
    """
    steps, axes, finders, targets, scores, views, recodes = program
    rows, width = columns.shape[1], scores.shape[1]
    block = max(min(rows, max(min(_BLOCK_SUMS // out.shape[2], _BLOCK_CODES // max(len(views), 1)), 1024)), 1)
    codes, found, term = np.empty((len(views), block), columns.dtype), np.empty(block, np.uint32), np.empty(block)
    for begin in range(0, rows, block):
        end = min(begin + block, rows)
        _recode(columns, begin, end, views, recodes, codes)
        for step in steps:
            places, own = found[: end - begin], scores[step[8] : step[9]].reshape(-1)
            _find_rows(step[0], codes, axes[step[1] : step[2]], finders[step[4] : step[5]], places)
            for axis in range(step[2], step[3]):
                gate, unknown = codes[axes[axis, 0]], axes[axis, 1] - 1
                for row in range(len(places)):
                    places[row] *= gate[row] != unknown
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
        own, out, unknown = columns[views[view, 0], begin:end], codes[view], np.uint32(views[view, 1])
        if views[view, 2] < 0:
            for row in range(len(own)):
                out[row] = min(np.uint32(own[row]), unknown)
        else:
            table = recodes[views[view, 2] :]
            for row in range(len(own)):
                out[row] = table[own[row]]


@kernel
def _find_rows(kind: int, codes: Integers, axes: Integers, index: Uint64s, places: Integers) -> None:
    """Each row's place among a lookup's scores, or 0 if the lookup lacks its cell."""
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
def _search(codes: Integers, axes: Integers, listed: Uint64s, places: Integers) -> None:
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
    """The number of bits that are set. The compiler knows this idiom, and makes it one instruction."""
    bits = bits - (bits >> np.uint64(1) & np.uint64(0x5555555555555555))
    bits = (bits & np.uint64(0x3333333333333333)) + (bits >> np.uint64(2) & np.uint64(0x3333333333333333))
    bits = bits + (bits >> np.uint64(4)) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return bits * np.uint64(0x0101010101010101) >> np.uint64(56)


@kernel
def _add_rows(scores: Floats, width: int, places: Integers, sums: Floats) -> None:
    step = np.uint64(width)
    if width > 7:
        for row in range(np.uint64(len(places))):
            for label in range(step):
                sums[row * step + label] += scores[places[row] * step + label]
    elif width == 1:
        for row in range(len(places)):
            sums[row] += scores[places[row]]
    else:  # Setting up a loop over so few classes would cost more than their sums.
        for label in range(0, width, 2):
            first, second = np.uint64(label), np.uint64(min(label + 1, width - 1))
            for row in range(np.uint64(len(places))):
                to, source = row * step, places[row] * step
                one, other = sums[to + first] + scores[source + first], sums[to + second] + scores[source + second]
                sums[to + first], sums[to + second] = one, other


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
