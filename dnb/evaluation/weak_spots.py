"""Where a model is weak: the broad values of its most telling columns at which its loss is highest."""

from collections.abc import Mapping
from heapq import nlargest
from typing import NamedTuple

import numpy as np

from dnb.counting.information import mutual_information
from dnb.counting.labels import Outcomes, add_rows, over_classes
from dnb.counting.views import Codes
from dnb.evaluation.drift import even_groups
from dnb.evaluation.metrics import Figures, row_losses
from dnb.jit import Floats, Integers
from dnb.model.encoders import Bins
from dnb.model.explanations.naming import MISSING, UNSEEN, category_name
from dnb.model.explanations.ranges import MOST_RANGES, exact_ranges
from dnb.model.fitted import FittedModel

_FEATURES, _MOST_SPOTS = 12, 8
_LEAST_SHARE, _LEAST_ROWS = 0.02, 50  # A smaller spot's loss is mostly chance.


class _Parts(NamedTuple):
    """A feature in a few parts. The part after the last label is for rare values, and is never shown."""

    labels: list[str]
    of_code: Integers


class WeakSpots:
    """Sums the losses by the broad values of a few features."""

    def __init__(self, model: FittedModel) -> None:
        others = (at for at in range(len(model.encoders)) if at not in model.texts)
        telling = nlargest(_FEATURES, others, key=lambda at: mutual_information(model.counts.of_view(at)[:-1]))
        self._parts, self._prior = {at: _parts(model, at) for at in telling}, model.counts.classes.shares

    def sums(self, codes: Codes, outcomes: Outcomes, probabilities: Floats, decided: Integers) -> dict[int, Floats]:
        """For each feature and part: the rows, their weight, that of the right ones, the loss, and the prior's."""
        labels, ones = outcomes.labels, np.ones(codes.rows)
        losses = row_losses(probabilities, labels), row_losses(self._prior[:, None], labels)
        by_row = np.column_stack([ones, ones, decided == labels, *losses])
        if outcomes.weights is not None:
            by_row[:, 1:] *= outcomes.weights[:, None]
        sums = {at: np.zeros((len(parts.labels) + 1, by_row.shape[1])) for at, parts in self._parts.items()}
        for at, parts in self._parts.items():
            add_rows(by_row, parts.of_code.take(codes.matrix[at]), sums[at])
        return sums


def weak_spot_figures(model: FittedModel, sums: Mapping[int, Floats]) -> list[Figures]:
    """The worst part of each feature, if it is worse than the rows as a whole; the very worst first."""
    spots = []
    for at, own in sums.items():
        labels, (_, total, _, total_loss, _) = _parts(model, at).labels, own.sum(axis=0).tolist()
        worse = [
            {"column": model.encoders[at].name, "value": label, "share": weight / total}
            | {"accuracy": right / weight, "log_loss": loss / weight, "baseline_log_loss": prior_loss / weight}
            for label, (rows, weight, right, loss, prior_loss) in zip(labels, own[:-1].tolist(), strict=True)
            if rows >= _LEAST_ROWS and _LEAST_SHARE <= weight / total < 1 and loss / weight > total_loss / total
        ]
        spots += nlargest(1, worse, key=lambda spot: spot["log_loss"])
    return nlargest(_MOST_SPOTS, spots, key=lambda spot: spot["log_loss"])


def _parts(model: FittedModel, feature: int) -> _Parts:
    encoder, weights = model.encoders[feature], over_classes(model.counts.columns[feature])[:-1]
    if isinstance(encoder.coding, Bins):
        of_code = even_groups(weights, MOST_RANGES)
        labels = [one.label() for one in exact_ranges(encoder, np.unique(of_code, return_index=True)[1])]
    else:
        common = np.flatnonzero(weights[: len(encoder.coding.values)] >= _LEAST_SHARE / 2 * weights.sum())
        labels = [category_name(value) for value in encoder.coding.values.take(common).to_pylist()]
        of_code = np.full(len(weights), len(labels) + 2)
        of_code[common] = np.arange(len(common))
    return _Parts([*labels, MISSING, UNSEEN], np.append(of_code, [len(labels), len(labels) + 1]))
