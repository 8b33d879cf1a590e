"""One weight per term, and an intercept per class, by Newton's method on the log loss.

Weights may not be negative: a held-out term is slightly lower for the row's own class, and a negative weight
would read the label from that.
"""

from collections.abc import Hashable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

from dnb.jit import Floats, Integers, fast_kernel
from dnb.learn.auto.rows import Rows
from dnb.learn.auto.softmax import importance_sample, log_losses, softmax

Name = TypeVar("Name", bound=Hashable)

_CHUNK_VALUES = 1 << 20
_HESSIAN_ROWS = 64  # for each term: enough to know the Hessian to about an eighth
_INTERCEPT_L2 = 0.3  # for each class: the more there are, the fewer rows each has to move its intercept


@dataclass(eq=False)
class Regressor:
    """How a term is to be weighed, and its weight."""

    l2: float  # the penalty on the square of the weight's distance from `centre`
    l1: float = 0.0  # the standard errors by which the weight is drawn toward 0, as in the lasso
    min_gain: float = 0.0  # the nats that it must save to be kept
    centre: float = 0.0
    weight: float = 0.0
    gain: float = 0.0  # the nats that it saves, as of the last step


class Regression(Generic[Name]):
    """Up to `room` terms, which may come and go between steps. A row of weight 0 is scored, but not fitted."""

    def __init__(self, rows: Rows, room: int, pool: Executor) -> None:
        self.terms: dict[Name, Regressor] = {}
        self.labels, self.row_weights, self._pool = rows.outcomes.labels, rows.weights_up_to(rows.learning), pool
        self._offset, self.intercept = rows.prior_odds, np.zeros(len(rows.prior) - 1)
        self._values = np.empty((room, len(self.intercept), rows.scored), np.float32)
        self._hits = np.arange(1, len(rows.prior))[:, None] == self.labels[: rows.scored]
        self.parameters = 0.0  # the effective number, as of the last step
        self._move_to(self.intercept)

    @property
    def room(self) -> int:
        """How many more terms fit."""
        return len(self._values) - len(self.terms)

    @property
    def loss(self) -> float:
        """The weighted sum of the rows' losses."""
        return float(self.row_weights @ self.losses)

    def add(self, name: Name, values: np.ndarray, term: Regressor) -> None:
        """Add a term whose log-odds are `values` (class, row). If it has a weight, call `start` before a step."""
        self._values[len(self.terms)], self.terms[name] = values, term

    def start(self, intercept: Floats) -> None:
        """Take up an intercept, and the weights that the terms were given."""
        self.intercept = intercept
        self._move_to(np.append(intercept, [term.weight for term in self.terms.values()]))

    def add_offset(self, log_odds: np.ndarray) -> None:
        """Add some log-odds (class, row) whose weight is fixed at 1."""
        self._offset = self._offset + log_odds
        self.start(self.intercept)

    def fit_weights(self, tolerance: float, most_steps: int) -> None:
        """Step until one saves less than `tolerance` nats."""
        for _ in range(most_steps):
            if self._step() < tolerance:
                break

    def gradient(self) -> Floats:
        """The gradient of the log-likelihood, over the intercepts and then the weights."""
        errors = (self._hits - self.probabilities[1:]) * self.row_weights.astype(np.float32)
        return np.concatenate([errors.sum(axis=1, dtype=np.float64), self._flat @ errors.ravel()])

    def hessian(self, most_rows: int) -> Floats:
        """The Hessian of the loss. It costs the square of the terms and only steers the step, so a sample will do."""
        doubts = 1.0001 - np.einsum("cr,cr->r", self.probabilities, self.probabilities)
        sizes = (self.row_weights * doubts).astype(np.float32)
        count = most_rows if most_rows < len(sizes) else 1 << 60
        rows, weights = importance_sample(sizes, self.row_weights, count, len(self.terms))

        def part(some: slice) -> Floats:
            chances = self.probabilities.take(rows[some], axis=1)
            roots, across = _covariance_roots(self._values[: len(self.terms)], rows[some], chances, weights[some])
            mass = chances.astype(np.float64) * weights[some]
            shared = mass @ chances.T
            np.fill_diagonal(shared, 0)  # The diagonal is summed from the rest, since p - p² would cancel.
            own = np.diag(shared.sum(axis=1)) - shared
            return np.concatenate([np.hstack([own[1:, 1:], across.T]), np.hstack([across, roots @ roots.T])])

        step = max(_CHUNK_VALUES // (len(self.intercept) * max(len(self.terms), 1)), 256)
        chunks = [slice(start, start + step) for start in range(0, max(len(rows), 1), step)]
        return np.asarray(sum((self._pool.map if len(chunks) > 1 else map)(part, chunks)))

    @property
    def _flat(self) -> np.ndarray:
        return self._values[: len(self.terms)].reshape(len(self.terms), self._hits.size)

    def _move_to(self, point: Floats) -> None:
        free = len(self.intercept)
        log_odds = (point[free:].astype(np.float32) @ self._flat).reshape(self._hits.shape)
        log_odds += (self._offset + point[:free, None]).astype(np.float32)
        self.log_odds, self.probabilities = log_odds, softmax(log_odds)
        self.losses = log_losses(self.probabilities, self.labels)

    def _step(self) -> float:
        """Move every weight, and drop the terms that save less than their minimum gain. Returns the nats saved."""
        free, terms = len(self.intercept), list(self.terms.values())
        intercepts = [(value, _INTERCEPT_L2 * free, 0, 0, 0) for value in self.intercept]
        weights = [(term.weight, term.l2, term.l1, term.centre, term.min_gain) for term in terms]
        start, l2, l1, centre, min_gains = np.array(intercepts + weights).T
        hessian = self.hessian(_HESSIAN_ROWS * (len(terms) + 32))
        diagonal = hessian.diagonal().copy()
        l1 = l1 * np.sqrt(diagonal)
        np.fill_diagonal(hessian, diagonal * (1 + 1e-4) + l2)  # The sums were in single precision.
        target = self.gradient() - l2 * (start - centre) - l1 + hessian @ start
        goal, gains = _best_subset(hessian, target, free, min_gains[free:])
        self.parameters = float((diagonal / (diagonal + l2)) @ (goal != 0))

        def cost(point: Floats) -> float:
            return float(self.loss + l1 @ point + l2 @ (point - centre) ** 2 / 2 + min_gains @ (point > 0))

        before = cost(start) + min_gains @ ((start == 0) & (goal > 0))
        for stride in 0.5 ** np.arange(10):
            self._move_to(point := start + stride * (goal - start))
            if (saved := before - cost(point)) > -1e-5 * before:
                break
        self.intercept = point[:free]
        for term, weight, gain in zip(terms, point[free:].tolist(), gains.tolist(), strict=True):
            term.weight, term.gain = weight, gain
        named = list(self.terms.items())
        for at in np.flatnonzero(point[free:] <= 0)[::-1]:  # The last term takes the place of one that is dropped.
            self._values[at], named[at] = self._values[len(named) - 1], named[-1]
            named.pop()
        self.terms = dict(named)
        return float(saved)


@fast_kernel
def _covariance_roots(
    values: np.ndarray, rows: Integers, chances: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, Floats]:
    """A matrix (term, class × row) whose product with its transpose is the Hessian of the weights, with no
    cancellation; and the Hessian (term, class) between the weights and the intercepts.
    """
    terms, others, count = len(values), values.shape[1], len(rows)
    roots, across = np.empty((terms, others, count), np.float32), np.zeros((terms, others))
    mass, mean = chances[1:] * weights, np.empty(count, np.float32)
    scale, shift = np.sqrt(mass), np.float32(1) / (np.float32(1) + np.sqrt(chances[0]))
    for term in range(terms):
        mean[:] = 0
        for label in range(others):
            source, out = values[term, label], roots[term, label]
            for at in range(count):
                out[at] = source[rows[at]]
            for at in range(count):
                mean[at] += out[at] * chances[label + 1, at]
        for label in range(others):
            out, total = roots[term, label], np.float32(0)
            for at in range(count):
                total += mass[label, at] * (out[at] - mean[at])
                out[at] = (out[at] - mean[at] * shift[at]) * scale[label, at]
            across[term, label] = total
    return roots.reshape(terms, others * count), across


def _best_subset(hessian: Floats, target: Floats, free: int, min_gains: Floats) -> tuple[Floats, Floats]:
    """Minimise x·H·x / 2 − target·x, with all but the first `free` of x 0, or positive with enough gain.

    Also gives how much the minimum would rise without each of those.
    """
    through_free = np.linalg.solve(hessian[:free, :free], np.column_stack([hessian[:free, free:], target[:free]]))
    reduced = hessian[free:, free:] - hessian[free:, :free] @ through_free[:, :-1]
    reduced_target = target[free:] - hessian[free:, :free] @ through_free[:, -1]

    weights, gain, kept = np.zeros(len(min_gains)), np.zeros(len(min_gains)), np.arange(len(min_gains))
    if len(kept):
        root = np.linalg.cholesky(reduced)
        whitened = solve_triangular(root, reduced_target, lower=True, check_finite=False)
        weights = nnls(root.T, whitened, maxiter=50 * len(kept))[0]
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
