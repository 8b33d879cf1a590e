"""From probabilities to a prediction, where the likeliest class is not the wisest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from dnb.counting.jit import Floats, Integers
from dnb.errors import DnbError, listing


@dataclass(frozen=True)
class Decision:
    """Classes are named by their text, so that it outlasts an update that brings new ones."""

    threshold: float | None = None  # the least probability at which to predict the positive class
    costs: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # by actual, then predicted; else 0 or 1
    prior: Mapping[str, float] = field(default_factory=dict)  # in place of the class shares in training

    @classmethod
    def of(
        cls, classes: pa.Array, positive: int | None, threshold: Any = None, costs: Any = None, prior: Any = None
    ) -> "Decision":
        """From a user's settings, checked against the classes."""
        names = _names(classes)

        def by_name(given: Any, option: str) -> dict[str, Any]:
            if isinstance(given, Mapping):
                return {names[class_index(classes, label, option)]: value for label, value in given.items()}
            if np.ndim(given) == 0 or len(given) != len(names):
                raise DnbError(f"{option} needs an entry for each of {listing(names)}, in that order or by name.")
            return dict(zip(names, given, strict=True))

        def amounts(given: Any, option: str) -> dict[str, float]:
            named = by_name(given, option)
            if not all(isinstance(value, Real) and isfinite(value) for value in named.values()):
                raise DnbError(f"{option} takes finite numbers, not {listing(named.values())}.")
            return {name: float(value) for name, value in named.items()}

        if threshold is not None:
            if not (isinstance(threshold, Real) and 0 <= float(threshold) <= 1):
                raise DnbError(f"--threshold is a probability from 0 to 1, not {threshold!r}.")
            if costs is not None or positive is None:
                raise DnbError("--threshold is for the class named by --positive, and goes with no --cost.")
        shares = {} if prior is None else amounts(prior, "prior")
        if prior is not None and (
            len(shares) < len(names) or min(shares.values()) <= 0 or abs(sum(shares.values()) - 1) > 1e-6
        ):
            raise DnbError(f"prior needs a share above 0 for each of {listing(names)}, and they must add up to 1.")
        matrix = (
            {}
            if costs is None
            else {actual: amounts(row, "--cost") for actual, row in by_name(costs, "--cost").items()}
        )
        return cls(None if threshold is None else float(threshold), matrix, shares)

    def cost_matrix(self, classes: pa.Array) -> Floats | None:
        """The costs (actual, predicted), if any were given."""
        names = _names(classes)
        if not self.costs:
            return None
        return np.array([[self.costs.get(a, {}).get(p, float(a != p)) for p in names] for a in names])

    def starting_shares(self, classes: pa.Array, counted: Floats) -> Floats:
        """The prior to use: as given, or for a class that it does not name, as counted."""
        shares = np.array([self.prior.get(name, share) for name, share in zip(_names(classes), counted, strict=True)])
        return np.asarray(shares / shares.sum()) if self.prior else counted


class Decider:
    """A decision for one list of classes."""

    def __init__(self, decision: Decision, classes: pa.Array, positive: int | None) -> None:
        self.positive, self.costs = positive, decision.cost_matrix(classes)
        self.threshold = None if positive is None else decision.threshold

    def __call__(self, probabilities: Floats, likeliest: Integers) -> Integers:
        """Each row's prediction, from its probabilities (class, row) and likeliest class."""
        if self.costs is not None:
            return np.asarray((self.costs.T @ probabilities).argmin(axis=0), np.int32)
        if self.threshold is None or self.positive is None:
            return likeliest
        merit = probabilities.copy()
        merit[self.positive] = np.where(merit[self.positive] >= self.threshold, 2, -1)
        return np.asarray(merit.argmax(axis=0), np.int32)


def class_index(classes: pa.Array, wanted: object, option: str) -> int:
    """Which class an option means. The command line gives text, whatever the labels' type."""
    labels = classes.to_pylist()
    for index, label in enumerate(labels):
        spellings = {str(label), str(label).lower(), str(label).removesuffix(".0")}
        if label == wanted or (not isinstance(label, str) and str(wanted) in spellings):
            return index
    raise DnbError(f"{option} names {wanted!r}, which is not a class. Choose from {listing(labels)}.")


def _names(classes: pa.Array) -> Sequence[str]:
    return [str(label) for label in classes.to_pylist()]
