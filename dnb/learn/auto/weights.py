"""One weight per term, and an intercept per class, by Newton's method on the log loss.

Weights may not be negative: a left-out term is slightly lower for the row's own class, and a negative weight
would read the label from that.
"""

from collections.abc import Hashable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.linalg.blas import saxpy
from scipy.optimize import nnls

from dnb.counting.labels import Outcomes
from dnb.jit import Floats, Integers

Name = TypeVar("Name", bound=Hashable)

_CHUNK_VALUES = 1 << 21
_HESSIAN_ROWS = 128  # a term
_INTERCEPT_L2 = 0.3


@dataclass(eq=False)
class Regressor:
    """A term's log-odds (class, row), and how it is to be weighed."""

    values: np.ndarray
    l2: float  # the penalty on the square of the weight's distance from `centre`
    l1: float = 0.0  # the standard errors by which the weight is drawn toward 0, as in the lasso
    min_gain: float = 0.0  # the nats that it must save to be kept
    centre: float = 0.0
    weight: float = 0.0
    gain: float = 0.0  # the nats that it saves, as of the last step


class Regression(Generic[Name]):
    """Terms may come and go between steps. Rows are summed in fixed chunks, so threads do not change the result."""

    def __init__(self, outcomes: Outcomes, offset: Floats, pool: Executor) -> None:
        self.terms: dict[Name, Regressor] = {}
        self.intercept = np.zeros(outcomes.class_count - 1)
        self._pool, self._labels = pool, outcomes.labels
        self._hits = np.arange(1, outcomes.class_count)[:, None] == outcomes.labels
        self._weights = np.ones(len(outcomes.labels)) if outcomes.weights is None else outcomes.weights
        self._offset = offset[1:] - offset[0]
        self._scores = np.repeat(self._offset[:, None], len(outcomes.labels), axis=1)
        self.probabilities, self.loss = self._evaluate(self._scores)

    @property
    def uncertain_rows(self) -> Integers:
        """The rows that can still move a weight: all but the surest, which together hold 1% of the error."""
        error = self._weights * (1 - self.probabilities[self._labels, np.arange(len(self._labels))] + 1e-9)
        ascending = np.sort(error)
        return np.flatnonzero(error >= ascending[np.searchsorted(np.cumsum(ascending), ascending.sum() / 100)])

    def scores_of_terms(self) -> np.ndarray:
        """The weighted sum of the terms (class, row), without the intercepts."""
        return np.asarray(self._scores - (self._offset + self.intercept)[:, None], np.float32)

    def step(self) -> float:
        """Move every weight, and drop the terms that save less than their minimum gain. Returns the nats saved."""
        terms = list(self.terms.values())
        weights, l2, centre = (np.array([getattr(t, name) for t in terms]) for name in ("weight", "l2", "centre"))
        rows = self.uncertain_rows
        gradient, hessian = self._gradient(terms, rows), self._hessian(terms, rows)
        start = np.concatenate([self.intercept, weights])
        l2 = np.concatenate([np.full(len(self.intercept), _INTERCEPT_L2), l2])
        centre = np.concatenate([np.zeros(len(self.intercept)), centre])
        l1 = np.concatenate([np.zeros(len(self.intercept)), [t.l1 for t in terms]]) * np.sqrt(hessian.diagonal())
        gradient -= l2 * (start - centre) + l1
        hessian[np.diag_indices_from(hessian)] *= 1 + 1e-5  # The sums were in single precision.
        hessian += np.diag(l2)

        min_gains = np.array([term.min_gain for term in terms])
        goal, gain = _best_subset(hessian, gradient + hessian @ start, len(self.intercept), min_gains)
        change = self._combine(terms, goal - start)

        def cost(loss: float, point: Floats) -> float:
            penalties = l1 @ point + l2 @ (point - centre) ** 2 / 2 + min_gains @ (point[len(self.intercept) :] > 0)
            return float(loss + penalties)

        before, stride = cost(self.loss, start) + min_gains @ ((weights == 0) & (goal[len(self.intercept) :] > 0)), 1.0
        while True:
            point, scores = start + stride * (goal - start), self._scores + stride * change
            probabilities, loss = self._evaluate(scores)
            if cost(loss, point) <= before + 1e-6 or stride < 1e-3:
                break
            stride /= 2
        saved = before - cost(loss, point)
        self._scores, self.probabilities, self.loss = scores, probabilities, loss
        self.intercept = point[: len(self.intercept)]
        for term, weight, saves in zip(terms, point[len(self.intercept) :], gain, strict=True):
            term.weight, term.gain = float(weight), float(saves)
        self.terms = {name: term for name, term in self.terms.items() if term.weight > 0}
        return float(saved)

    def fit_weights(self, tolerance: float, most_steps: int) -> None:
        """Step until one saves less than `tolerance` nats."""
        for _ in range(most_steps):
            if self.step() < tolerance:
                break

    def _evaluate(self, scores: Floats) -> tuple[np.ndarray, float]:
        top = np.maximum(scores.max(axis=0), 0)
        odds = np.exp(np.vstack([-top, scores - top]), dtype=np.float32)
        total = odds.sum(axis=0)
        return odds / total, float(self._weights @ (top + np.log(total) - (scores * self._hits).sum(axis=0)))

    def _combine(self, terms: list[Regressor], point: Floats) -> Floats:
        """The scores that these intercepts and weights give."""
        total = np.repeat(point[: len(self.intercept)].astype(np.float32), len(self._labels))
        for term, weight in zip(terms, point[len(self.intercept) :], strict=True):
            total = saxpy(term.values.ravel(), total, a=weight)
        return total.reshape(self._scores.shape).astype(np.float64)

    def _gradient(self, terms: list[Regressor], rows: Integers) -> Floats:
        """The gradient of some rows' log-likelihood, over the intercepts and then the weights."""
        weights = np.zeros(len(self._labels), np.float32)
        weights[rows] = self._weights[rows]
        residuals = (self._hits - self.probabilities[1:]) * weights
        along_terms = self._pool.map(lambda term: np.vdot(term.values, residuals), terms)
        return np.array([*residuals.sum(axis=1, dtype=np.float64), *along_terms])

    def _hessian(self, terms: list[Regressor], rows: Integers) -> Floats:
        """The Hessian. It costs the square of the terms, and only steers the step, so a sample of rows will do."""
        rows, row_weights = self._importance_sample(rows, _HESSIAN_ROWS * (len(terms) + 32))

        def work(some: Integers) -> np.ndarray:
            values = np.empty((len(terms), len(self.intercept), len(some)), np.float32)
            places = rows[some]
            for term, out in zip(terms, values, strict=True):
                term.values.take(places, axis=1, out=out, mode="wrap")
            probabilities = self.probabilities.take(places, axis=1).astype(np.float64)
            probabilities /= probabilities.sum(axis=0)  # The sums below cancel where a row is all but sure.
            first, chance = probabilities[0], probabilities[1:]
            mass, flat = chance * row_weights[some], values.reshape(len(values), chance.size)
            mean = np.einsum("tcr,cr->tr", values, chance)
            across = np.einsum("tcr,cr->tc", values, mass) - mean @ mass.T
            # These rows times their transpose are each row's covariance over the classes, with no cancellation.
            values -= (mean / (1 + np.sqrt(first))).astype(np.float32)[:, None]
            values *= np.sqrt(mass, dtype=np.float32)
            return np.block([[np.diag(mass.sum(axis=1)) - mass @ chance.T, across.T], [across, flat @ flat.T]])

        values = len(rows) * len(self.intercept) * len(terms)
        chunks = np.array_split(np.arange(len(rows)), max(2, values // _CHUNK_VALUES))
        return sum(self._pool.map(work, chunks), np.zeros((len(self.intercept) + len(terms),) * 2))

    def _importance_sample(self, rows: Integers, most: int) -> tuple[Integers, Floats]:
        """Rows at even steps through the running total of their Gini impurity, and the weight that each stands for."""
        weights = self._weights[rows]
        if len(rows) <= most:
            return rows, weights
        impurity = weights * (1.000001 - np.square(self.probabilities).sum(axis=0, dtype=np.float64)[rows])
        chances = np.minimum(impurity * (most / impurity.sum()), 1)
        drawn = np.flatnonzero(np.diff(np.floor(np.cumsum(chances) + 0.5), prepend=0))
        return rows[drawn], weights[drawn] / chances[drawn]


def _best_subset(hessian: Floats, target: Floats, free: int, min_gains: Floats) -> tuple[Floats, Floats]:
    """Minimise x·H·x / 2 − target·x, with all but the first `free` of x 0, or positive with enough gain.

    Also gives how much the minimum would rise without each of those.
    """
    through_free = cho_solve(cho_factor(hessian[:free, :free]), np.column_stack([hessian[:free, free:], target[:free]]))
    reduced = hessian[free:, free:] - hessian[free:, :free] @ through_free[:, :-1]
    reduced_target = target[free:] - hessian[free:, :free] @ through_free[:, -1]

    weights, gain, kept = np.zeros(len(min_gains)), np.zeros(len(min_gains)), np.arange(len(min_gains))
    if len(kept):
        root = np.linalg.cholesky(reduced)
        weights = nnls(root.T, solve_triangular(root, reduced_target, lower=True), maxiter=50 * len(kept))[0]
        kept = np.flatnonzero(weights)
        inverse, some = np.linalg.inv(reduced[np.ix_(kept, kept)]), weights[kept]
        alive = np.ones(len(kept), bool)
        while alive.any():
            gain[kept] = np.where(alive, some * np.abs(some) / (2 * np.maximum(inverse.diagonal(), 1e-300)), 0)
            spare = np.where(alive, gain[kept] - min_gains[kept], np.inf)
            if spare[worst := spare.argmin()] >= 0:
                break
            column = inverse[:, worst] / inverse[worst, worst]
            some, inverse = some - some[worst] * column, inverse - np.outer(column, inverse[worst])
            alive[worst] = False
        weights[kept] = some * alive
    return np.concatenate([through_free[:, -1] - through_free[:, :-1] @ weights, weights]), gain
