"""A table's scores are one Newton step: the same count as any other, with gradients and Hessians in place of ones.

A row's gradient and Hessian are rounded to whole numbers and share one integer, the first in its upper half. So a
row costs one addition, and sums do not depend on the order of the rows.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from dnb.jit import Floats, Integers, kernel
from dnb.learn.auto.softmax import LEAST_CHANCE

_BLOCK = 1 << 11
_SCALE = 2.0**30 / _BLOCK  # for a weight of 1: a block's sums fit in 31 bits
_LARGEST_STEP = 4.0  # in log-odds: further than this, a Newton step is no guide


class CutTable(NamedTuple):
    """Cuts (feature, first rank, number of ranks), and scores (class, cell). The first cut is a cell's highest bit."""

    cuts: Integers
    scores: np.ndarray

    @property
    def size(self) -> int:
        """How many numbers the table comes to in a model."""
        return int(np.count_nonzero(self.scores[-1])) * (len(self.scores) - 1)


@kernel
def cells_of_cuts(ranks: np.ndarray, cuts: Integers) -> Integers:
    """Each row's cell in the table of some cuts, from the ranks (feature, row)."""
    cells = np.zeros(ranks.shape[1], np.uint16)
    for level in range(len(cuts)):
        own, first, last = ranks[cuts[level, 0]], np.uint8(cuts[level, 1]), np.uint8(cuts[level, 2] - 1)
        for row in range(len(cells)):
            cells[row] = np.uint16(cells[row] + cells[row]) | np.uint16(np.uint8(own[row] - first) <= last)
    return cells


@kernel
def count_residuals(
    cells: Integers, size: int, probabilities: np.ndarray, labels: Integers, weights: np.ndarray
) -> Floats:
    """The sums (gradient or Hessian, class, cell) of rows that weigh at most 1. Of two classes, the first gets none."""
    classes, one = len(probabilities), np.float32(1)
    totals, packed, sums = np.zeros((2, classes, size)), np.empty(_BLOCK, np.int64), np.zeros((2, size), np.int64)
    even, odd = sums[0], sums[1]  # Two sets of sums wait less for each other.
    for label in range(classes == 2, classes):
        wanted, gradients, hessians = np.uint16(label), totals[0, label], totals[1, label]
        for start in range(0, len(cells), _BLOCK):
            block, chances = cells[start : start + _BLOCK], probabilities[label, start:]
            own, amounts = labels[start:], weights[start:]
            for row in range(len(block)):
                chance, amount = chances[row], amounts[row] * np.float32(_SCALE)
                gradient = np.int32(np.rint(amount * (np.float32(own[row] == wanted) - chance)))
                packed[row] = (np.int64(gradient) << 32) + np.int32(np.rint(amount * chance * abs(one - chance)))
            for pair in range(np.uint64(len(block) // 2)):
                row = pair + pair
                even[block[row]] += packed[row]
                odd[block[row + np.uint64(1)]] += packed[row + np.uint64(1)]
            even[block[-1]] += packed[len(block) - 1] * (len(block) % 2)
            for cell in range(size):
                total, even[cell], odd[cell] = even[cell] + odd[cell], 0, 0
                gradients[cell] += np.int32(total >> 32) / _SCALE
                hessians[cell] += np.int32(total) / _SCALE
    return totals


@kernel
def newton_step(sums: Floats, step: float, l2: float, min_gain: float) -> np.ndarray:
    """The scores (class, cell) of a table. A cell whose whole step would save under `min_gain` nats gets none."""
    scores = np.empty((sums.shape[1], sums.shape[2]), np.float32)
    for cell in range(scores.shape[1]):
        gain = 0.0
        for label in range(len(scores)):
            best = min(max(sums[0, label, cell] / (abs(sums[1, label, cell]) + l2), -_LARGEST_STEP), _LARGEST_STEP)
            scores[label, cell], gain = step * best, gain + sums[0, label, cell] * best / 2
        if gain <= min_gain:
            for label in range(len(scores)):
                scores[label, cell] = 0
    return scores


def cell_weights(sums: Floats, l2: float) -> Floats:
    """How firmly some sums of two classes hold each cell's score. An empty cell just follows its neighbours."""
    hessians = np.abs(sums[1, 1])
    return np.asarray(hessians + l2 * np.where(hessians > 0, 1, 1e-3))


@kernel
def add_table(cells: Integers, scores: np.ndarray, probabilities: np.ndarray) -> None:
    """Bring the probabilities (class, row) up to date with one more table. That takes no exponential for each row."""
    classes, factors, total = len(scores), np.exp(scores), np.empty(_BLOCK, np.float32)
    for start in range(0, len(cells), _BLOCK):
        block, first = cells[start : start + _BLOCK], probabilities[0, start:]
        for row in range(len(block)):
            total[row] = first[row] * np.float32(classes == 2)
        for label in range(classes == 2, classes):
            chances, own = probabilities[label, start:], factors[label]
            for row in range(len(block)):
                chances[row] *= own[block[row]]
            for row in range(len(block)):
                total[row] += chances[row]
        for row in range(len(block)):
            total[row] = np.float32(1) / total[row]
        for label in range(classes):
            chances = probabilities[label, start:]
            for row in range(len(block)):
                chances[row] = chances[row] * total[row] + LEAST_CHANCE


def probabilities_under(tables: Sequence[CutTable], ranks: np.ndarray, prior: Floats) -> np.ndarray:
    """The probabilities (class, row) that the prior and some tables give rows with some ranks (feature, row)."""
    scores = np.repeat(np.log(prior, dtype=np.float32)[:, None], ranks.shape[1], axis=1)
    for table in tables:
        _add_scores(cells_of_cuts(ranks, table.cuts), table.scores, scores)
    odds = np.exp(scores - scores.max(axis=0)) + LEAST_CHANCE
    return np.asarray(odds / reduce(np.add, odds))


@kernel
def _add_scores(cells: Integers, table: np.ndarray, scores: np.ndarray) -> None:
    for label in range(len(table) == 2, len(table)):
        own, out = table[label], scores[label]
        for row in range(len(cells)):
            out[row] += own[cells[row]]
