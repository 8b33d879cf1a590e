"""What the user asks of the model's shape: its size, the columns in a term, and the direction of some effects.

Every term is monotone in a constrained column on its own, and no weight is negative, so their sum is monotone too.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dnb.counting.labels import over_classes
from dnb.counting.views import View
from dnb.jit import Floats, Integers, kernel

_POOLING_ROUNDS = 24


class Constraints(NamedTuple):
    """The limits on a model."""

    signs: Mapping[int, int]  # by column: 1 if the odds of the second class may only rise with it, or -1
    most_columns: int  # in a term
    most_numbers: int | None  # in all the terms

    def allows(self, views: Sequence[View]) -> bool:
        """Whether a counted term may have these axes. Each further axis corrects the others, up as well as down."""
        columns = {view.column for view in views}
        return len(columns) <= self.most_columns and (len(views) == 1 or columns.isdisjoint(self.signs))


def monotone_view(view: View, counts: Floats, sign: int) -> View:
    """A view of ordered values, with its bins merged until the shares of the column's `counts` go only one way."""
    from scipy.optimize import isotonic_regression  # SciPy is slow to import.

    codes = view.codes[:-2]
    positives, totals = (np.bincount(codes, own[:-1]) for own in (counts[:, 1], over_classes(counts) + 1e-9))
    starts = isotonic_regression(positives / totals, weights=totals, increasing=sign > 0).blocks
    merged = np.searchsorted(starts, codes, "right") - 1
    return View.merging(view.column, merged, knows_missing=bool(view.codes[-2] < view.size))


@kernel
def monotone_scores(scores: np.ndarray, weights: Floats, signs: Integers) -> np.ndarray:
    """The nearest scores for a table's cells that never go against the sign of a cut, whatever the other cuts say.

    The first cut is a cell's highest bit, and a sign of 0 leaves a cut free.
    """
    lower, upper = _ordered_pairs(signs)
    fitted, pushed = scores.astype(np.float64), np.zeros(len(lower))
    for _ in range(_POOLING_ROUNDS):  # Hildreth's method: pool each pair, and take back what is no longer needed.
        for pair in range(len(lower)):
            low, high = lower[pair], upper[pair]
            push = max((fitted[low] - fitted[high]) / (1 / weights[low] + 1 / weights[high]), -pushed[pair])
            fitted[low] -= push / weights[low]
            fitted[high] += push / weights[high]
            pushed[pair] += push

    # That only comes near. The envelopes from below and from above are exactly monotone, and so is their mean.
    raised, lowered = fitted.copy(), fitted.copy()
    for pair in range(len(lower)):
        raised[upper[pair]] = max(raised[upper[pair]], raised[lower[pair]])
        lowered[lower[pair]] = min(lowered[lower[pair]], lowered[upper[pair]])
    return ((raised + lowered) / 2).astype(scores.dtype)


@kernel
def _ordered_pairs(signs: Integers) -> Integers:
    """The cells (lower or upper, pair) that differ in just one cut with a sign, cut by cut."""
    cells = 1 << len(signs)
    pairs, count = np.empty((2, np.count_nonzero(signs) * cells // 2), np.int64), 0
    for level in np.flatnonzero(signs):
        bit = cells >> (level + 1)
        for cell in range(cells):
            if (cell & bit == 0) == (signs[level] > 0):
                pairs[0, count], pairs[1, count] = cell, cell ^ bit
                count += 1
    return pairs
