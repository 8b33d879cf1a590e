"""From probabilities to a prediction, where the likeliest class is not the wisest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from dnb.errors import DnbError, listing, option
from dnb.jit import Floats, Integers
from dnb.options import DecisionOptions


@dataclass(frozen=True)
class Decision:
    """The rule that picks a prediction, and any prior that replaces the class shares of training.

    Costs and shares name classes by their text, so that they outlast an update that brings new ones.
    """

    positive: int | None = None  # the position of the class of interest
    threshold: float | None = None  # the least probability at which to predict it
    costs: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # by actual, then predicted; else 0 or 1
    prior: Mapping[str, float] = field(default_factory=dict)

    def changed(self, options: DecisionOptions, classes: pa.Array) -> "Decision":
        """This decision with a user's options, checked against the classes. A new rule replaces the old."""
        names, decision = _names(classes), self

        def by_name(values: Any, name: str) -> dict[str, Any]:
            if isinstance(values, Mapping):
                return {names[class_index(classes, label, name)]: value for label, value in values.items()}
            if np.ndim(values) == 0 or len(values) != len(names):
                raise DnbError(f"{option(name)} needs an entry for each of {listing(names)}, in that order or by name.")
            return dict(zip(names, values, strict=True))

        def amounts(values: Any, name: str) -> dict[str, float]:
            named = by_name(values, name)
            if not all(isinstance(value, Real) and isfinite(value) for value in named.values()):
                raise DnbError(f"{option(name)} takes finite numbers, not {listing(named.values())}.")
            return {label: float(value) for label, value in named.items()}

        if options.threshold is not None:
            if options.costs is not None or self.positive is None:
                raise DnbError(
                    f"{option('threshold')} is for the class named by {option('positive')}, and cannot go with "
                    f"{option('costs')}."
                )
            decision = replace(decision, threshold=float(options.threshold), costs={})
        elif options.costs is not None:
            costs = {actual: amounts(row, "costs") for actual, row in by_name(options.costs, "costs").items()}
            decision = replace(decision, threshold=None, costs=costs)
        if options.prior is None:
            return decision
        shares = amounts(options.prior, "prior")
        if len(shares) < len(names) or min(shares.values()) <= 0 or abs(sum(shares.values()) - 1) > 1e-6:
            raise DnbError(f"{option('prior')} needs a share above 0 for each of {listing(names)}, adding up to 1.")
        return replace(decision, prior=shares)

    def log_prior(self, classes: pa.Array, counted: Floats) -> Floats:
        """The logarithm of each class's share: as it was given or, for a class that is not named, as `counted`."""
        shares = np.array([self.prior.get(name, share) for name, share in zip(_names(classes), counted, strict=True)])
        return np.asarray(np.log(shares / shares.sum() if self.prior else counted))


class Decider:
    """Applies a decision, for one list of classes."""

    def __init__(self, decision: Decision, classes: pa.Array) -> None:
        names, given = _names(classes), decision.costs
        self.positive, self.threshold = decision.positive, decision.threshold
        self.costs: Floats | None = None  # (actual, predicted)
        if given:
            self.costs = np.array([[given.get(a, {}).get(p, float(a != p)) for p in names] for a in names])

    def __call__(self, probabilities: Floats, likeliest: Integers) -> Integers:
        """Each row's prediction, from its probabilities (class, row) and likeliest class."""
        if self.costs is not None:
            return np.asarray((self.costs.T @ probabilities).argmin(axis=0), np.int32)
        if self.threshold is None or self.positive is None:
            return likeliest
        merit = probabilities.copy()
        merit[self.positive] = np.where(merit[self.positive] >= self.threshold, 2, -1)
        return np.asarray(merit.argmax(axis=0), np.int32)


def class_index(classes: pa.Array, wanted: object, name: str) -> int:
    """The position of the class that the option `name` means. It may be given as text, whatever its type."""
    labels = classes.to_pylist()
    for index, label in enumerate(labels):
        spellings = {str(label), str(label).lower(), str(label).removesuffix(".0")}
        if label == wanted or (not isinstance(label, str) and str(wanted) in spellings):
            return index
    raise DnbError(f"{option(name)} names {wanted!r}, which is not a class. Choose from {listing(labels)}.")


def _names(classes: pa.Array) -> Sequence[str]:
    return [str(label) for label in classes.to_pylist()]
