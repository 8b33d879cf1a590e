"""The check: rows that no cut, term or weight has seen, and that are related to none that has.

They only say how far the model may go: when to stop, how to blend the two kinds of term, and which stage to keep.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dnb.jit import Floats
from dnb.learn.auto.rows import Rows
from dnb.learn.auto.softmax import log_losses, softmax

_DIFFERENCE_L2 = 10.0  # tuned: draws the weights of the blend toward each other
_SUM_L2 = 100.0  # tuned: draws their sum toward 1
_LEAST_WEIGHT = 0.05  # A model with less is not worth its size.
_PROOF = 1.0  # the standard errors by which a stage must beat naive Bayes
_SMALL_CHECK = 12  # tuned: on so many observations, interactions must save a nat and a standard error, or twice that
_VETO = 2.0  # the standard errors by which the check alone may find a stage worse, before it is refused


class Stage(NamedTuple):
    """A model that `auto` may keep, by its losses in the scored rows from `first` up to the end of the check."""

    name: str
    losses: np.ndarray
    first: int = 0  # The rows before the check count only for a model that each of them was held out from.
    optimism: float = 0.0  # the nats by which fitting has flattered those losses


class Check:
    """Measures models on the check's rows."""

    def __init__(self, rows: Rows) -> None:
        self._rows, self._own = rows, slice(rows.learning, rows.checked)
        self._labels, self._weights = rows.outcomes.labels[self._own], rows.weights_up_to(rows.checked)[self._own]
        self.observations = max(float(self._weights.sum()), 1e-9)
        self._weights = (self._weights / self.observations).astype(np.float32)

    def of(self, values: np.ndarray) -> np.ndarray:
        """The check's part of some values (..., scored row)."""
        return values[..., self._own].copy()

    def loss(self, probabilities: np.ndarray) -> float:
        """The mean log loss of the check's probabilities (class, row)."""
        return float(self._weights @ log_losses(probabilities, self._labels))

    def blend(self, counted: np.ndarray, residual: np.ndarray) -> tuple[Floats, np.ndarray]:
        """The best weights for two models' evidence, and the probabilities of that blend, from those of each.

        Two models that err in different ways are better averaged, so the weights are drawn toward a half each.
        Where periods differ, the rows of one share its luck, and count for fewer against that pull.
        """
        evidence = evidence_of([counted, residual], self._rows)
        hits = np.arange(1, len(counted))[:, None] == self._labels
        variance = 1 / self.observations + self._rows.rule.correlation
        penalty = (_DIFFERENCE_L2 * np.array([[1, -1], [-1, 1]]) + _SUM_L2) * variance
        weights, flat, step = np.full(2, 0.5), evidence.reshape(2, -1), np.ones(2)
        for _ in range(8):
            probabilities = softmax(weighted_sum(weights, evidence) + self._rows.prior_odds)
            if np.abs(step).max() < _LEAST_WEIGHT / 2 and not (weights * (weights < _LEAST_WEIGHT)).any():
                break
            chances, means = probabilities[1:], np.einsum("mcr,cr->mr", evidence, probabilities[1:])
            hessian = flat * (chances * self._weights).ravel() @ flat.T - means * self._weights @ means.T + penalty
            target = flat @ ((hits - chances) * self._weights).ravel() - penalty @ (weights - 0.5) + hessian @ weights
            if (goal := np.linalg.solve(hessian, target)).min() < _LEAST_WEIGHT:
                goal = np.maximum(target / hessian.diagonal(), 0) * (goal == goal.max())
            weights = weights + (step := np.clip(goal - weights, -0.5, 0.5))
        return weights, probabilities

    def stage(self, name: str, probabilities: np.ndarray, optimism: float = 0.0) -> Stage:
        """The stage that gives these probabilities (class, row) to all the scored rows, or just to the check's."""
        rows = self._rows
        first = 0 if probabilities.shape[1] == rows.scored else rows.learning
        losses = log_losses(probabilities, rows.outcomes.labels[first:])[: rows.checked - first]
        return Stage(name, losses, first, optimism)

    def furthest(self, naive: Stage, prior: Stage, *others: Stage) -> str:
        """The name of the stage to keep. Naive Bayes stands unless another is clearly better, and so does the prior."""
        kept = naive
        # The commonest class tells little alone.
        telling = self.observations * min(2 * (1 - self._rows.prior.max()), 1)
        for stage in (prior, *others):
            first = max(stage.first, kept.first)
            gain, error = self._gain(stage, kept, first)
            gain -= stage.optimism - (0 if first else kept.optimism)
            on_check, check_error = self._gain(stage, kept, self._rows.learning)
            if first:  # The check has helped to shape this stage, which flatters it the more the smaller it is.
                margin = (_SMALL_CHECK / telling) ** 0.5 * (1 + error) * (1 + (kept is naive or kept is prior))
            else:
                margin = _PROOF * error if kept is naive else 0
            if gain > margin and on_check >= -_VETO * check_error:
                kept = stage
        return kept.name

    def _gain(self, one: Stage, other: Stage, first: int) -> tuple[float, float]:
        """The nats that `one` saves from row `first` on, and their standard error, for which an entity counts once."""
        rows = self._rows
        gains = other.losses[first - other.first :] - one.losses[first - one.first :]
        weights = rows.weights_up_to(rows.checked)[first : rows.checked]
        total = float(weights @ gains)
        by_entity = np.bincount(
            rows.entities[first : rows.checked], weights * (gains - total / max(weights.sum(), 1e-30))
        )
        return total, float(np.sqrt(by_entity @ by_entity))


def evidence_of(models: Sequence[np.ndarray], rows: Rows) -> np.ndarray:
    """What some models add to the prior's log-odds (model, class, row), from the probabilities of each."""
    return np.array([np.log(one[1:] / one[0]) - rows.prior_odds for one in models])


def weighted_sum(weights: Floats, evidence: np.ndarray) -> np.ndarray:
    """The blend (class, row) of two models' evidence."""
    return np.asarray(evidence[0] * np.float32(weights[0]) + evidence[1] * np.float32(weights[1]))


def calibrating_intercept(evidence: np.ndarray, rows: Rows) -> Floats:
    """What to add to some evidence (class, row), so that each class is predicted as often as it occurs.

    Two calibrated models do not make a calibrated blend, least of all where a class is rare.
    """
    weights, log_odds = rows.weights_up_to(rows.scored), evidence + rows.prior_odds
    pseudo = len(evidence)  # The more classes, the fewer rows each has to go by.
    occurring = np.bincount(rows.outcomes.labels[: rows.scored], weights, len(rows.prior)) + pseudo
    shift = np.zeros(len(evidence))
    for _ in range(3):
        steps = np.log(occurring / (softmax(log_odds + shift.astype(np.float32)[:, None]) @ weights + pseudo))
        shift += steps[1:] - steps[0]
    return shift
