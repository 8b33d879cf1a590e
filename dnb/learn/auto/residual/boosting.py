"""Fitting tables one after another, each to the errors that those before it left."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dnb.counting.hashing import scrambled
from dnb.jit import Floats, Integers, fast_kernel, kernel
from dnb.learn.auto.constraints import monotone_scores
from dnb.learn.auto.residual.cuts import choose_cuts
from dnb.learn.auto.residual.ranks import Ranks
from dnb.learn.auto.residual.tables import add_table, cell_weights, count_residuals, newton_step
from dnb.learn.auto.softmax import importance_sample

_LEAST_NOISE = 0.01
_MONOTONE_STEP = 0.5  # tuned: of the usual step, since no later table can take back a step that went too far
# Few rows with so much noise cannot prove fine detail. Their cuts keep to 16 fixed places, so an effect seldom turns.
_NOISY, _FEW_ROWS = 0.7, 1 << 16
_FEW_FEATURES, _MOST_FEATURES = 16, 160  # that a table is chosen from


class Settings(NamedTuple):
    """How tables are fitted. The penalties scale with the *noise*: the share of the prior's uncertainty left."""

    step: float  # the share of a Newton step that a table takes, at no noise
    noisy_step: float  # the same, at full noise
    l2: float  # the penalty on a cell's score
    min_gain: float  # the nats that a cell's whole step must save, or it gets no score
    rows: int  # the most that cuts are chosen on
    features: float  # the share of the features that a table is chosen from
    jitter: float  # the most of a feature's gain that is taken away at random, so that the tables differ


ON_THE_DRIVER = Settings(0.3, 0.11, 15.0, 0.05, 5_000, 0.6, 0.8)  # tuned
WITH_PASSES = Settings(0.25, 0.25, 100.0, 0.0, 100_000, 0.75, 0.0)  # tuned: here bias matters more than variance


class Booster:
    """Holds the probabilities (class, row) of some rows as tables are added. A row of weight 0 is only scored."""

    def __init__(
        self,
        labels: Integers,
        weights: Floats,
        prior: Floats,
        settings: Settings = ON_THE_DRIVER,
        start: np.ndarray | None = None,
    ) -> None:
        self.labels, self.weights, self.settings, self.noise = labels, weights, settings, 1.0
        self.probabilities = np.empty((len(prior), len(weights)), np.float32)
        self.probabilities[:] = prior[:, None] if start is None else start
        self._heaviest = max(float(weights.max(initial=0)), 1e-30)
        self._scaled = (weights / self._heaviest).astype(np.float32)
        self._first_hessian = max(weights.sum() * (prior * (1 - prior))[int(len(prior) == 2) :].sum(), 1e-30)

    def count(self, cells: Integers, size: int) -> Floats:
        """The sums (gradient or Hessian, class, cell) of a table."""
        return count_residuals(cells, size, self.probabilities, self.labels, self._scaled) * self._heaviest

    def fit(self, cells: Integers, signs: Integers, correction: Floats | None = None) -> np.ndarray:
        """Add a table whose cuts have some `signs`, and give its scores (class, cell).

        Any `correction` is added to the rows' own sums.
        """
        sums, settings = self.count(cells, 1 << len(signs)), self.settings
        self.noise = noise = min(max(float(sums[1].sum() / self._first_hessian), _LEAST_NOISE), 1.0)
        step = settings.step + noise * (settings.noisy_step - settings.step)
        if correction is not None:
            sums += correction
        scores = newton_step(sums, step, settings.l2 * noise, settings.min_gain * noise)
        if signs.any():
            scores[1] = _MONOTONE_STEP * monotone_scores(scores[1], cell_weights(sums, settings.l2 * noise), signs)
        add_table(cells, scores, self.probabilities)
        return scores


class CutChooser:
    """Chooses each table's cuts on a fresh sample of some rows, drawn where the errors in one class are."""

    def __init__(self, features: Sequence[Ranks], ranks: np.ndarray, depth: int, most_columns: int) -> None:
        self._by_row, self._limits = np.ascontiguousarray(ranks.T), (depth, most_columns)
        about = [(one.of_code.max(), one.shift, one.are_categories, one.sign, one.lowest) for one in features]
        self._features = np.array(about, np.int64)

    def choose(self, booster: Booster, seed: int) -> Integers:
        """The next table's cuts."""
        if not len(self._features):
            return np.zeros((0, 3), np.int64)
        settings = booster.settings
        features = min(max(int(len(self._features) * settings.features), _FEW_FEATURES), _MOST_FEATURES)
        rows = min(settings.rows, max(len(booster.weights) * 9 // 20, 32))  # about half of those that have a weight
        sample = _draw(booster.probabilities, booster.labels, booster.weights, rows, seed)
        is_noisy = booster.noise > _NOISY and len(booster.weights) < _FEW_ROWS
        layout, l2 = _layout(self._features, features, is_noisy, seed), settings.l2 * booster.noise
        return choose_cuts(self._by_row, layout, *sample, *self._limits, l2, settings.jitter, seed)


@kernel
def _layout(features: Integers, count: int, coarse: bool, seed: int) -> Integers:
    """A layout for `choose_cuts`, of up to `count` features at random. Their bins move at random, or are `coarse`."""
    layout, chosen = np.empty((7, min(count, len(features))), np.int64), 0
    for feature in range(len(features)):
        draw = np.int64(scrambled(np.uint64(seed * len(features) + feature)) >> np.uint64(1))
        if (draw >> 8) % (len(features) - feature) < layout.shape[1] - chosen:
            last, shift, are_categories, sign, lowest = features[feature]
            offset = draw % (1 << shift)
            if coarse and shift:
                shift, offset = shift + 1, 0
            size, lowest_bin = ((last + offset) >> shift) + 1, (lowest + offset) >> shift
            for field, value in enumerate((feature, size, offset, shift, are_categories, sign, lowest_bin)):
                layout[field, chosen] = value
            chosen += 1
    return layout


@fast_kernel
def _draw(
    probabilities: np.ndarray, labels: Integers, weights: Floats, count: int, seed: int
) -> tuple[Integers, np.ndarray, np.ndarray]:
    """Some rows, and the gradients and Hessians that they stand for in one class."""
    label = np.uint16(1 if len(probabilities) == 2 else _draw_class(probabilities, labels, weights, seed))
    chances, sizes, one = probabilities[label], np.empty(len(weights), np.float32), np.float32(1)
    for row in range(len(sizes)):
        error, hessian = np.float32(labels[row] == label) - chances[row], chances[row] * (one - chances[row])
        sizes[row] = np.float32(weights[row]) * np.sqrt(error * error + hessian * hessian)
    rows, stands_for = importance_sample(sizes, weights, count, seed)
    gradients, hessians = np.empty_like(stands_for), np.empty_like(stands_for)
    for at, row in enumerate(rows):
        gradients[at] = stands_for[at] * (np.float32(labels[row] == label) - chances[row])
        hessians[at] = stands_for[at] * chances[row] * abs(one - chances[row])
    return rows, gradients, hessians


@kernel
def _draw_class(probabilities: np.ndarray, labels: Integers, weights: Floats, seed: int) -> int:
    """A class, drawn in proportion to the error in its rows."""
    errors = np.zeros(len(probabilities))
    for row in range(seed % 4, len(weights), 4):
        errors[labels[row]] += weights[row] * abs(1 - probabilities[labels[row], row])
    left, label = errors.sum() * (seed * 0.6180339887 % 1), 0  # Multiples of the golden ratio spread out evenly.
    while label < len(errors) - 1 and left >= errors[label]:
        left, label = left - errors[label], label + 1
    return label
