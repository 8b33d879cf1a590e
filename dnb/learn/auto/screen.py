"""How much the loss would fall if a chain grew by one view: the inner loop of the search for counted terms."""

from collections.abc import Sequence

import numpy as np

from dnb.jit import Floats, Integers, fast_kernel
from dnb.learn.auto.held_out import HeldOut, Table, naive_base
from dnb.learn.auto.softmax import log32
from dnb.model.counted.chains import Chain, Level, alone

STRENGTHS = (0.25, 2.0, 16.0)  # tuned: the choices for `Level.strength`
_LARGEST_INDEX = 1 << 21  # of the cells that a trial could have


class Screen:
    """Estimates the gain of every kind of level, on some rows that stand for `weights` of all."""

    def __init__(self, held: HeldOut, probabilities: np.ndarray, rows: Integers, weights: np.ndarray) -> None:
        self._held, self._rows, self._weights = held, rows, weights
        self._probabilities = probabilities.take(rows, axis=1)
        self._errors = (np.arange(len(probabilities))[:, None] == held.rows.outcomes.labels[rows]) - self._probabilities
        self._m, self._own = np.array(STRENGTHS, np.float32) * np.float32(held.pseudo_rows), dict[int, np.ndarray]()

    def levels(
        self, chain: Chain, views: Sequence[int], l2: float, at_weight: float | None = None
    ) -> list[tuple[float, Chain]]:
        """For each view, the gain in nats of the best level that it can add to a chain, and the longer chain.

        Levels are compared each at its own best weight, or all `at_weight`.
        """
        held, found = self._held, []
        table = held.table(chain)
        before = table.shares.take(self._rows, axis=1)
        for view in views:
            if chain and table.cell_count * held.views[view].size > _LARGEST_INDEX:
                continue
            counts = self._counts(table, view)
            bases = [before, naive_base(before, self._own_shares(view), held.prior)] if chain else [before]
            gains = []
            for naive, base in enumerate(bases):
                sums = derivatives(counts, base, self._m, self._probabilities, self._errors, self._weights)
                for strength, (gradient, hessian) in zip(STRENGTHS, sums.tolist(), strict=True):
                    gain = max(gradient, 0) ** 2 / (2 * (hessian + l2))
                    merit = gain if at_weight is None else gradient - at_weight * hessian / 2
                    gains.append((merit, gain, Level(view, bool(naive), strength)))
            _, gain, level = max(gains)
            found.append((gain, (*chain, level)))
        return found

    def _counts(self, table: Table, view: int) -> np.ndarray:
        return self._held.unrelated(table, self._held.codes(view), self._held.views[view].size, self._rows)[2]

    def _own_shares(self, view: int) -> np.ndarray:
        """Those of the chain `alone(view)`, but for a factor in each row."""
        if view not in self._own:
            pseudo = np.float32(alone(view)[0].strength * self._held.pseudo_rows) * self._held.prior[:, None]
            self._own[view] = self._counts(self._held.table(()), view) + pseudo
        return self._own[view]


@fast_kernel
def derivatives(
    counts: np.ndarray, base: np.ndarray, m: np.ndarray, chances: np.ndarray, errors: np.ndarray, weights: np.ndarray
) -> Floats:
    """For each strength `m`, the gradient and the Hessian of the log-likelihood along the level's term.

    The arguments are (class, row). The term is taken against the first class, which so needs no logarithm.
    """
    classes, rows = counts.shape
    sums, mean, first = np.zeros((len(m), 2)), np.empty(rows, np.float32), np.empty(rows, np.float32)
    for at, pseudo in enumerate(m):
        gradient = hessian = np.float32(0)
        for row in range(rows):
            mean[row], first[row] = 0, base[0, row] / (counts[0, row] + pseudo * base[0, row])
        for label in range(1, classes):
            for row in range(rows):
                term = log32((counts[label, row] / base[label, row] + pseudo) * first[row])
                gradient += weights[row] * errors[label, row] * term
                hessian += weights[row] * chances[label, row] * term * term
                mean[row] += chances[label, row] * term
        for row in range(rows):
            hessian -= weights[row] * mean[row] * mean[row]
        sums[at, 0], sums[at, 1] = gradient, np.maximum(hessian, 0)
    return sums
