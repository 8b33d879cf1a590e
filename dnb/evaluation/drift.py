"""Drift: how far some rows are from others."""

from collections.abc import Sequence
from math import pi, sqrt

import numpy as np
from numpy.typing import ArrayLike

from dnb.counting.labels import Outcomes, over_classes
from dnb.counting.views import Codes
from dnb.evaluation.metrics import Figures
from dnb.jit import Floats, Integers
from dnb.learn.cuts import even_cuts
from dnb.model.fitted import FittedModel

_GROUPS = 32  # With more, chance alone would look like drift.


def total_variation(first: ArrayLike, second: ArrayLike) -> Floats:
    """The share of rows that would have to change for one distribution to become another, along the last axis."""
    return np.asarray(np.abs(np.subtract(first, second)).sum(axis=-1) / 2)


def shares_of(counts: Floats) -> Floats:
    """Counts of any shape as one flat distribution."""
    return np.asarray(counts.ravel() / counts.sum())


def chance_drift(shares: Floats, observations: float, other_observations: float) -> float:
    """A drift that two samples of some `shares` seldom pass: about three standard deviations above its mean."""
    variances = shares * (1 - shares) * (1 / observations + 1 / other_observations)
    mean, spread = np.sqrt(variances / (2 * pi)).sum(), sqrt(variances.sum() * (1 / 2 - 1 / pi))
    return min(float(mean + 3 * spread), 1.0)


def even_groups(weights: Floats, count: int) -> Integers:
    """A group for each of some ordered codes, so that there are about `count` groups of equal weight."""
    return np.searchsorted(even_cuts(weights, count), np.arange(len(weights)), "right")


class DriftCounter:
    """Counts each feature but texts in groups of its codes, which owe nothing to how the model uses it."""

    def __init__(self, model: FittedModel) -> None:
        self._groups = {at: _groups(model, at) for at in range(len(model.encoders)) if at not in model.texts}

    def sums(self, codes: Codes, outcomes: Outcomes) -> list[Floats]:
        """For each feature, the weight of some rows in each group."""
        classless = outcomes.without_classes()
        return [
            _by_group(groups, classless.count(codes.matrix[at], len(groups))[:, 0])
            for at, groups in self._groups.items()
        ]

    def figures(self, model: FittedModel, sums: Sequence[Floats], rows: int, worth: float) -> Figures:
        """By name, each feature's `drift` and `chance_drift`; None if the model keeps nothing to compare it with.

        Uneven weights make each of the `rows` count for only its `worth`. Those of training are taken to be as uneven.
        """
        trained_rows = model.counts.classes.rows * (1 if model.facts.target.weight is None else worth)
        drift, chance = dict[str, float | None](), dict[str, float | None]()
        for (at, groups), found in zip(self._groups.items(), sums, strict=True):
            encoder, trained = model.encoders[at], _by_group(groups, _trained(model, at))
            if encoder.is_numeric and encoder.coding.size == 1 and not (trained[1:].any() or found[1:].any()):
                drift[encoder.name] = chance[encoder.name] = None
                continue
            now, before = shares_of(found), shares_of(trained)
            drift[encoder.name] = float(total_variation(now, before))
            chance[encoder.name] = chance_drift((now + before) / 2, rows * worth, trained_rows)
        return {"drift": drift, "chance_drift": chance}


def _by_group(groups: Integers, weights: Floats) -> Floats:
    return np.asarray(np.bincount(groups, weights), np.float64)


def _trained(model: FittedModel, feature: int) -> Floats:
    """The weight in training of each of a feature's codes, of which the last is for unseen values."""
    return np.append(over_classes(model.counts.columns[feature]), 0)


def _groups(model: FittedModel, feature: int) -> Integers:
    """The group of each code. Missing cells have their own, and so have unseen values."""
    weights, is_numeric = _trained(model, feature)[:-2], model.encoders[feature].is_numeric
    groups = even_groups(weights, _GROUPS)
    missing = int(groups.max(initial=0)) + 1
    if not is_numeric and len(weights) > _GROUPS:  # As many rows as had a value of their own will bring a new one.
        groups[weights < 1.5 * model.counts.classes.row_weight] = missing + 1
    return np.append(groups, [missing, missing + 1])
