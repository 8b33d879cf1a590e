"""Adding up lookups, row by row."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from dnb.counting.coded import Codes
from dnb.counting.hashing import KeyIndex, find_slot
from dnb.counting.jit import Floats, Integers, kernel
from dnb.network.lookup import Lookup, joined

_BLOCK_ROWS = 2048


class _Program(NamedTuple):
    """Lookups laid out flat for the kernel. Each of `steps` gives, by column:

    the sum that it adds to; where its axes, then its gates, start and end in `axes`; its first row in
    `factors`; and for a sparse lookup, where its hash table starts in `slots`, and that table's bits.
    """

    steps: Integers
    axes: Integers  # (feature, size with the void)
    factors: Floats  # row 0 is neutral
    slots: Integers
    cells: Integers  # beside `factors`


class Scorer:
    """Computes several sums of lookups. Only odds matter, so each is kept relative to the first class."""

    def __init__(
        self, sums: Sequence[Sequence[Lookup]], sizes: Sequence[int], class_count: int, texts: Collection[int] = ()
    ) -> None:
        self._sums = len(sums)
        self._of_words = [(index, one) for index, some in enumerate(sums) for one in some if one.features[0] in texts]
        sums = [[lookup for lookup in lookups if lookup.features[0] not in texts] for lookups in sums]
        steps: list[tuple[int, ...]] = []
        axes: list[tuple[int, int]] = []
        factors, cells, slots = [np.zeros((0, class_count - 1))], [np.zeros(0, np.int64)], [np.zeros(0, np.uint32)]
        rows = slot_count = 0
        for index, lookups in enumerate(sums):
            for lookup in joined(lookups):
                start, slot_start, bits = len(axes), slot_count, 0
                axes += [(feature, sizes[feature] + 1) for feature in lookup.features + lookup.gates]
                factors += [np.zeros((1, class_count - 1)), lookup.factors[:, 1:] - lookup.factors[:, :1]]
                cells.append(np.zeros(len(lookup.factors) + 1, np.int64))
                if lookup.cells is not None:
                    cells[-1][1:] = lookup.cells
                    table = KeyIndex()
                    table.add(cells[-1][1:])
                    slots.append(table.slots)
                    slot_count, bits = slot_count + len(table.slots), table.slot_bits
                steps.append((index, start, start + len(lookup.features), len(axes), rows + 1, slot_start, bits))
                rows += len(cells[-1])
        self._program = _Program(
            np.array(steps, np.int64).reshape(-1, 7),
            np.array(axes, np.int64).reshape(-1, 2),
            np.concatenate(factors),
            np.concatenate(slots),
            np.concatenate(cells),
        )

    def log_odds(self, codes: Codes) -> Floats:
        """The sums (sum, row, class), for every class but the first, against it."""
        out = np.zeros((self._sums, codes.rows, self._program.factors.shape[1]))
        _add_lookups(codes.matrix, *self._program, None, out)
        for index, lookup in self._of_words:
            out[index] += _word_sums(*codes.bags[lookup.features[0]], lookup.factors)[:, 1:]
        return out

    def contrasts(self, codes: Codes, between: Integers) -> Floats:
        """The sums (sum, row), as log-odds of each row's class `between[0]` against its class `between[1]`."""
        if self._program.factors.shape[1] == 1:
            return np.asarray(self.log_odds(codes)[:, :, 0] * (between[0] - between[1]))
        out = np.zeros((self._sums, codes.rows, 1))
        _add_lookups(codes.matrix, *self._program, between, out)
        for index, lookup in self._of_words:
            sums = _word_sums(*codes.bags[lookup.features[0]], lookup.factors)
            out[index, :, 0] += np.subtract(*np.take_along_axis(sums.T, between, axis=0))
        return out[:, :, 0]


@kernel
def _word_sums(starts: Integers, codes: Integers, factors: Floats) -> Floats:
    """The sum (row, class) of each row's words, against the first class."""
    sums = np.zeros((len(starts) - 1, factors.shape[1]))
    for row in range(len(sums)):
        for code in codes[starts[row] : starts[row + 1]]:
            for label in range(1, factors.shape[1]):
                sums[row, label] += factors[code, label] - factors[code, 0]
    return sums


@kernel
def _add_lookups(
    codes: Integers,
    steps: Integers,
    axes: Integers,
    factors: Floats,
    slots: Integers,
    cells: Integers,
    between: Integers | None,
    out: Floats,
) -> None:
    narrow, wide = np.empty(_BLOCK_ROWS, np.uint32), np.empty(_BLOCK_ROWS, np.int64)
    for begin in range(0, codes.shape[1], _BLOCK_ROWS):
        end = min(begin + _BLOCK_ROWS, codes.shape[1])
        places, width = narrow[: end - begin], factors.shape[1]
        for step in range(len(steps)):
            which, first_axis, first_gate, last_gate, first_row, first_slot, slot_bits = steps[step]
            if slot_bits:
                _find_cells(codes, begin, axes[first_axis:first_gate], wide[: end - begin])
                table, keys = slots[first_slot : first_slot + (1 << slot_bits)], cells[first_row:]
                for row in range(len(places)):
                    places[row] = table[find_slot(wide[row], table, slot_bits, keys)]
            else:
                _find_cells(codes, begin, axes[first_axis:first_gate], places)
                places += np.uint32(1)
            for axis in range(first_gate, last_gate):
                column, void = codes[axes[axis, 0], begin:end], axes[axis, 1] - 1
                for row in range(len(places)):
                    places[row] = places[row] if column[row] != void else 0

            sums, own = out[which, begin:end].reshape(-1), factors[first_row - 1 :].reshape(-1)
            if between is not None:
                for row in range(len(places)):
                    first, plus, minus = places[row] * width - 1, between[0, begin + row], between[1, begin + row]
                    sums[row] += (own[first + plus] if plus else 0.0) - (own[first + minus] if minus else 0.0)
            elif width == 1:
                for row in range(len(places)):
                    sums[row] += own[places[row]]
            else:
                for row in range(len(places)):
                    to, source = np.uint64(row * width), places[row] * np.uint64(width)
                    for label in range(np.uint64(width)):
                        sums[to + label] += own[source + label]


@kernel
def _find_cells(codes: Integers, begin: int, axes: Integers, out: Integers) -> None:
    out[:] = 0
    for feature, size in axes:
        column = codes[feature, begin:]
        for row in range(len(out)):
            out[row] = out[row] * size + column[row]


@kernel
def posteriors(log_odds: Floats, bias: Floats) -> tuple[Floats, Integers]:
    """Probabilities (class, row) and the likeliest class, from log-odds (row, class) against the first class."""
    rows, others = log_odds.shape
    probabilities, likeliest = np.empty((others + 1, rows)), np.zeros(rows, np.int32)
    if others == 1:  # One exponential a row, not two.
        for row in range(rows):
            score = log_odds[row, 0] + bias[1] - bias[0]
            odds, best = np.exp(-abs(score)), int(score > 0)
            probabilities[best, row], probabilities[1 - best, row] = 1 / (1 + odds), odds / (1 + odds)
            likeliest[row] = best
        return probabilities, likeliest

    shares = np.empty(others + 1)
    for row in range(rows):
        top, best = 0.0, 0
        shares[0] = 0.0
        for label in range(1, others + 1):
            score = shares[label] = log_odds[row, label - 1] + bias[label] - bias[0]
            best = label if score > top else best
            top = max(score, top)
        total = 0.0
        for label in range(others + 1):
            shares[label] = np.exp(shares[label] - top)
            total += shares[label]
        for label in range(others + 1):
            probabilities[label, row] = shares[label] / total
        likeliest[row] = best
    return probabilities, likeliest


@kernel
def contenders(log_odds: Floats, bias: Floats) -> Integers:
    """The likeliest class and the runner-up (2, row), from the arguments of `posteriors`."""
    between = np.zeros((2, len(log_odds)), np.int32)
    for row in range(len(log_odds)):
        first, second = 0.0, -np.inf
        for label in range(1, len(bias)):
            score = log_odds[row, label - 1] + bias[label] - bias[0]
            if score > first:
                first, second, between[0, row], between[1, row] = score, first, label, between[0, row]
            elif score > second:
                second, between[1, row] = score, label
    return between
