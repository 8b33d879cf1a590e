"""The metrics: sums over predictions, which merge, and the figures that people read from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from dnb.counting.histogram import Histogram
from dnb.counting.labels import Outcomes
from dnb.evaluation.ranking import (
    LIFT_AT,
    RECALLS,
    Ranking,
    WeightedHits,
    by_recall,
    by_threshold,
    ranker,
    ranking_of,
    share,
)
from dnb.jit import Floats, Integers, kernel

CALIBRATION_BINS = 10
LEAST_PROBABILITY = 1e-15
Figures = dict[str, Any]
"""Metrics by name, as JSON holds them."""

_Item = TypeVar("_Item")


@dataclass(frozen=True, eq=False)
class MetricSums:
    """Weighted sums over some rows. A label that the model does not know is one more class, never predicted."""

    rows: int
    confusion: Floats  # (actual, predicted)
    log_loss: float
    squared_error: float  # over all classes
    calibration: Floats  # (bin; weight, predicted, observed)
    rankings: Sequence[Histogram]  # per class: the odds given to it, as `dnb.evaluation.ranking` reads them
    squares: Floats  # of the weights (actual; wrong, right). Only intervals need this and the next.
    moments: Floats  # (log loss, squared error; its sum, and that of its square), by the squares of the weights

    @classmethod
    def empty(cls, classes: int, weighted: bool) -> "MetricSums":
        """The sums of no rows."""
        confusion, calibration = np.zeros((classes + 1, classes)), np.zeros((CALIBRATION_BINS, 3))
        rankings = [Histogram.empty(4 if weighted else 2)] * classes
        return cls(0, confusion, 0.0, 0.0, calibration, rankings, np.zeros((classes + 1, 2)), np.zeros((2, 2)))

    def add(self, probabilities: Floats, likeliest: Integers, outcomes: Outcomes, positive: int | None) -> "MetricSums":
        """These sums with more rows added, from their probabilities (class, row). Merge the result before use.

        Calibration is that of the `positive` class or, without one, of each row's likeliest.
        """
        labels, weights = outcomes.labels, outcomes.weights
        confusion, calibration, squares = self.confusion.copy(), self.calibration.copy(), self.squares.copy()
        watched = likeliest if positive is None else np.full_like(likeliest, positive)
        log_loss, error, moments = _add_up(
            probabilities, likeliest, watched, labels, weights, confusion, calibration, squares
        )
        rankings = []
        for label, chance in enumerate(probabilities):
            with np.errstate(divide="ignore"):
                odds = pa.array(chance / (1 - chance))  # A float's top bits are its logarithm: even in log-odds.
            is_hit = (labels == label).astype(np.uint16)
            hits = Outcomes(is_hit, None, 2) if weights is None else WeightedHits(is_hit, weights, 4)
            rankings += ranker(len(probabilities)).add([self.rankings[label]], odds, hits)
        rows, log_loss, error = self.rows + len(labels), self.log_loss + log_loss, self.squared_error + error
        return MetricSums(rows, confusion, log_loss, error, calibration, rankings, squares, self.moments + moments)

    def unranked(self) -> "MetricSums":
        """These sums with all rows tied, as they are under a prior, though each fold's differs a little."""
        tied = [replace(one, low=np.ones(1), high=np.ones(1), counts=one.counts.sum(0)[None]) for one in self.rankings]
        return replace(self, rankings=tied)

    @classmethod
    def merged(cls, parts: Sequence["MetricSums"]) -> "MetricSums":
        """The sums of all the parts' rows."""
        counter = ranker(len(parts[0].rankings))
        return cls(
            sum(part.rows for part in parts),
            np.sum([part.confusion for part in parts], axis=0),
            sum(part.log_loss for part in parts),
            sum(part.squared_error for part in parts),
            np.sum([part.calibration for part in parts], axis=0),
            [counter.merge(same) for same in zip(*(part.rankings for part in parts), strict=True)],
            np.sum([part.squares for part in parts], axis=0),
            np.sum([part.moments for part in parts], axis=0),
        )


def row_losses(probabilities: Floats, labels: Integers) -> Floats:
    """Each row's log loss, from probabilities (class, row or 1). A label past the last class was given none."""
    padded = np.vstack([probabilities, np.zeros(probabilities.shape[1])])
    return np.asarray(-np.log(np.maximum(np.take_along_axis(padded, labels[None], axis=0)[0], LEAST_PROBABILITY)))


@kernel
def _add_up(
    probabilities: Floats,
    likeliest: Integers,
    watched: Integers,
    labels: Integers,
    weights: Floats | None,
    confusion: Floats,
    calibration: Floats,
    squares: Floats,
) -> tuple[float, float, Floats]:
    log_loss = squared_error = losses = squared_losses = errors = squared_errors = 0.0
    for row in range(len(labels)):
        label, weight = labels[row], 1.0 if weights is None else weights[row]
        confusion[label, likeliest[row]] += weight
        given = probabilities[label, row] if label < len(probabilities) else 0.0
        loss, error = -np.log(max(given, LEAST_PROBABILITY)), (1 - given) ** 2
        for other in range(len(probabilities)):
            error += probabilities[other, row] ** 2 * (other != label)
        log_loss += weight * loss
        squared_error += weight * error
        squares[label, int(label == likeliest[row])] += weight**2
        losses, squared_losses = losses + weight**2 * loss, squared_losses + (weight * loss) ** 2
        errors, squared_errors = errors + weight**2 * error, squared_errors + (weight * error) ** 2
        claimed = probabilities[watched[row], row]
        place = min(int(claimed * len(calibration)), len(calibration) - 1)
        calibration[place, 0] += weight
        calibration[place, 1] += weight * claimed
        calibration[place, 2] += weight * (watched[row] == label)
    return log_loss, squared_error, np.array([[losses, squared_losses], [errors, squared_errors]])


def headline_rankings(by_class: Sequence[_Item], positive: int | None) -> Sequence[_Item]:
    """Of two classes, the rankings that count are the positive one's. Of more, they are all of them."""
    return [by_class[positive]] if positive is not None and len(by_class) == 2 else by_class


def metrics(sums: MetricSums, labels: Sequence[Any], positive: int | None) -> Figures:
    """Every metric, by name. One that these rows leave undefined is None.

    Of two classes, rankings are those of the positive one. Of more, they are means of one against the rest.
    """
    actual, predicted = sums.confusion.sum(axis=1), sums.confusion.sum(axis=0)
    right, total = np.diagonal(sums.confusion), actual.sum()
    rankings = [ranking_of(histogram) for histogram in sums.rankings]
    defined = [ranking for ranking in headline_rankings(rankings, positive) if ranking is not None]
    charted = [one for at, one in enumerate(rankings) if one is not None and positive in (None, at)]
    _, claimed, observed = sums.calibration.T
    return {
        "accuracy": float(right.sum() / total),
        "balanced_accuracy": float(np.mean(np.append(right, 0)[actual > 0] / actual[actual > 0])),
        "log_loss": float(sums.log_loss / total),
        "brier": float(sums.squared_error / total / (2 if len(labels) == 2 else 1)),
        **{
            name: float(np.mean([getattr(ranking, name) for ranking in defined])) if defined else None
            for name in ("auc", "auc_error", "average_precision", "average_precision_error")
        },
        "ks": defined[0].ks if defined and len(labels) == 2 else None,
        "calibration_error": float(np.abs(claimed - observed).sum() / total),
        "confusion": sums.confusion[:-1].tolist(),
        "per_class": [
            {
                "class": label,
                "weight": float(actual[index]),
                "precision": share(right[index], predicted[index]),
                "recall": share(right[index], actual[index]),
                "auc": ranking and ranking.auc,
                "average_precision": ranking and ranking.average_precision,
            }
            for index, (label, ranking) in enumerate(zip(labels, rankings, strict=True))
        ],
        "calibration": _calibration(sums.calibration),
        "by_threshold": [] if positive is None else by_threshold(sums.rankings[positive]),
        "by_recall": [] if positive is None else by_recall(sums.rankings[positive]),
        "curve": _mean_curve(charted) if charted else [],
        "lift": _mean_lift(charted) if charted else [],
    }


def _calibration(sums: Floats) -> list[Figures]:
    return [
        {
            "from": place / CALIBRATION_BINS,
            "to": (place + 1) / CALIBRATION_BINS,
            "weight": weight,
            "predicted": share(claimed, weight),
            "observed": share(observed, weight),
        }
        for place, (weight, claimed, observed) in enumerate(sums.tolist())
    ]


def _mean_curve(rankings: Sequence[Ranking]) -> list[Figures]:
    rates, precisions = np.mean([one.curve for one in rankings], axis=0).tolist()
    return [
        {"recall": round(recall, 2), "false_positive_rate": rate, "precision": precision}
        for recall, rate, precision in zip(RECALLS.tolist(), rates, precisions, strict=True)
    ]


def _mean_lift(rankings: Sequence[Ranking]) -> list[Figures]:
    lifts = np.mean([one.lift for one in rankings], axis=0).tolist()
    return [{"top": top, "lift": lift} for top, lift in zip(LIFT_AT, lifts, strict=True)]
