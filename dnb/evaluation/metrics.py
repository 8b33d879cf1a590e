"""The metrics: sums over predictions, which merge, and the figures that people read from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dnb.counting.histogram import Histogram, HistogramCounter
from dnb.counting.labels import Outcomes
from dnb.jit import Floats, Integers, kernel

CALIBRATION_BINS = 10
LEAST_PROBABILITY = 1e-15
Figures = dict[str, Any]
"""Metrics by name, as JSON holds them."""


_RECALLS = np.linspace(0, 1, 101)
_THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_LIFT_AT = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)


@dataclass(frozen=True, eq=False)
class MetricSums:
    """Weighted sums over some rows. A label that the model does not know is one more class, never predicted."""

    rows: int
    confusion: Floats  # (actual, predicted)
    log_loss: float
    squared_error: float  # over all classes
    calibration: Floats  # (bin; weight, predicted, observed)
    rankings: Sequence[Histogram]  # per class: the odds given to it, counted by (other class, this class)

    @classmethod
    def empty(cls, classes: int) -> "MetricSums":
        """The sums of no rows."""
        confusion, calibration = np.zeros((classes + 1, classes)), np.zeros((CALIBRATION_BINS, 3))
        return cls(0, confusion, 0.0, 0.0, calibration, [Histogram.empty(2)] * classes)

    def add(self, probabilities: Floats, likeliest: Integers, outcomes: Outcomes, positive: int | None) -> "MetricSums":
        """These sums with more rows added, from their probabilities (class, row). Merge the result before use.

        Calibration is that of the `positive` class or, without one, of each row's likeliest.
        """
        labels, confusion, calibration = outcomes.labels, self.confusion.copy(), self.calibration.copy()
        watched = likeliest if positive is None else np.full_like(likeliest, positive)
        log_loss, error = _add_up(probabilities, likeliest, watched, labels, outcomes.weights, confusion, calibration)
        rankings = []
        for label, chance in enumerate(probabilities):
            with np.errstate(divide="ignore"):
                odds = pa.array(chance / (1 - chance))  # A float's top bits are its logarithm: even in log-odds.
            hits = Outcomes((labels == label).astype(np.uint16), outcomes.weights, 2)
            rankings += _ranker(len(probabilities)).add([self.rankings[label]], odds, hits)
        rows = self.rows + len(labels)
        return MetricSums(rows, confusion, self.log_loss + log_loss, self.squared_error + error, calibration, rankings)

    def unranked(self) -> "MetricSums":
        """These sums with all rows tied, as they are under a prior, though each fold's differs a little."""
        tied = [replace(one, low=np.ones(1), high=np.ones(1), counts=one.counts.sum(0)[None]) for one in self.rankings]
        return replace(self, rankings=tied)

    @classmethod
    def merged(cls, parts: Sequence["MetricSums"]) -> "MetricSums":
        """The sums of all the parts' rows."""
        ranker = _ranker(len(parts[0].rankings))
        return cls(
            sum(part.rows for part in parts),
            np.sum([part.confusion for part in parts], axis=0),
            sum(part.log_loss for part in parts),
            sum(part.squared_error for part in parts),
            np.sum([part.calibration for part in parts], axis=0),
            [ranker.merge(same) for same in zip(*(part.rankings for part in parts), strict=True)],
        )


def row_losses(probabilities: Floats, labels: Integers) -> Floats:
    """Each row's log loss, from probabilities (class, row or 1). A label past the last class was given none."""
    padded = np.vstack([probabilities, np.zeros(probabilities.shape[1])])
    return np.asarray(-np.log(np.maximum(np.take_along_axis(padded, labels[None], axis=0)[0], LEAST_PROBABILITY)))


def _ranker(classes: int) -> HistogramCounter:
    return HistogramCounter(max(1 << 12, (1 << 15) // classes))


@kernel
def _add_up(
    probabilities: Floats,
    likeliest: Integers,
    watched: Integers,
    labels: Integers,
    weights: Floats | None,
    confusion: Floats,
    calibration: Floats,
) -> tuple[float, float]:
    log_loss = squared_error = 0.0
    for row in range(len(labels)):
        label, weight = labels[row], 1.0 if weights is None else weights[row]
        confusion[label, likeliest[row]] += weight
        given = probabilities[label, row] if label < len(probabilities) else 0.0
        log_loss -= weight * np.log(max(given, LEAST_PROBABILITY))
        error = (1 - given) ** 2
        for other in range(len(probabilities)):
            error += probabilities[other, row] ** 2 * (other != label)
        squared_error += weight * error
        claimed = probabilities[watched[row], row]
        place = min(int(claimed * len(calibration)), len(calibration) - 1)
        calibration[place, 0] += weight
        calibration[place, 1] += weight * claimed
        calibration[place, 2] += weight * (watched[row] == label)
    return log_loss, squared_error


class _Ranking(NamedTuple):
    """How well one class is ranked above the rest."""

    auc: float
    auc_error: float
    average_precision: float
    average_precision_error: float
    lift: Floats
    curve: Floats  # (false positive rate, precision; recall)


def metrics(sums: MetricSums, labels: Sequence[Any], positive: int | None) -> Figures:
    """Every metric, by name. One that these rows leave undefined is None.

    Of two classes, rankings are those of the positive one. Of more, they are means of one against the rest.
    """
    actual, predicted = sums.confusion.sum(axis=1), sums.confusion.sum(axis=0)
    right, total = np.diagonal(sums.confusion), actual.sum()
    rankings = [_ranking(histogram) for histogram in sums.rankings]
    chosen = [rankings[positive]] if positive is not None and len(labels) == 2 else rankings
    defined = [ranking for ranking in chosen if ranking is not None]
    lifted = defined if positive is None else [ranking for ranking in [rankings[positive]] if ranking is not None]
    weight, claimed, observed = sums.calibration.T
    return {
        "accuracy": float(right.sum() / total),
        "balanced_accuracy": float(np.mean(np.append(right, 0)[actual > 0] / actual[actual > 0])),
        "log_loss": float(sums.log_loss / total),
        "brier": float(sums.squared_error / total / (2 if len(labels) == 2 else 1)),
        **{
            name: float(np.mean([getattr(ranking, name) for ranking in defined])) if defined else None
            for name in ("auc", "auc_error", "average_precision", "average_precision_error")
        },
        "calibration_error": float(np.abs(claimed - observed).sum() / total),
        "confusion": sums.confusion[:-1].tolist(),
        "per_class": [
            {
                "class": label,
                "weight": float(actual[index]),
                "precision": _share(right[index], predicted[index]),
                "recall": _share(right[index], actual[index]),
                "auc": ranking and ranking.auc,
                "average_precision": ranking and ranking.average_precision,
            }
            for index, (label, ranking) in enumerate(zip(labels, rankings, strict=True))
        ],
        "calibration": [
            {
                "from": place / CALIBRATION_BINS,
                "to": (place + 1) / CALIBRATION_BINS,
                "weight": float(weight[place]),
                "predicted": _share(claimed[place], weight[place]),
                "observed": _share(observed[place], weight[place]),
            }
            for place in range(CALIBRATION_BINS)
        ],
        "by_threshold": [] if positive is None else [_at_threshold(sums.rankings[positive], at) for at in _THRESHOLDS],
        "curve": [
            {"recall": round(recall, 2), "false_positive_rate": rate, "precision": precision}
            for recall, rate, precision in zip(
                _RECALLS.tolist(), *np.mean([one.curve for one in lifted], axis=0).tolist(), strict=True
            )
        ]
        if lifted
        else [],
        "lift": [
            {"top": top, "lift": float(np.mean([ranking.lift[index] for ranking in lifted]))}
            for index, top in enumerate(_LIFT_AT if lifted else ())
        ],
    }


def _ranking(histogram: Histogram) -> _Ranking | None:
    """Rows in one bucket count as tied. The errors are the most that their true order could change."""
    misses, hits = histogram.counts[::-1].T
    if not (hits.any() and misses.any()):
        return None
    mixed = (histogram.low < histogram.high)[::-1]
    found, passed = np.cumsum(hits), np.cumsum(misses)
    pairs, precision = found[-1] * passed[-1], found / (found + passed)

    best = found / np.maximum(found + passed - misses, np.finfo(float).tiny)
    worst = (found - hits) / np.maximum(found - hits + passed, np.finfo(float).tiny)
    error = np.maximum(best - precision, precision - worst)

    depth = np.array(_LIFT_AT)
    caught = np.interp(depth * (found + passed)[-1], np.append(0, found + passed), np.append(0, found))
    recalled = np.maximum(_RECALLS, 1e-9) * found[-1]
    at = np.searchsorted(found, recalled).clip(max=len(found) - 1)
    let_in = passed[at] - misses[at] * (found[at] - recalled) / np.maximum(hits[at], np.finfo(float).tiny)
    return _Ranking(
        curve=np.array([let_in / passed[-1], recalled / (recalled + let_in)]),
        auc=float(misses @ (found - hits / 2) / pairs),
        auc_error=float(misses[mixed] @ hits[mixed] / 2 / pairs),
        average_precision=float(hits @ precision / found[-1]),
        average_precision_error=float(hits[mixed] @ error[mixed] / found[-1]),
        lift=caught / found[-1] / depth,
    )


def _at_threshold(odds: Histogram, threshold: float) -> dict[str, float | None]:
    misses, hits = odds.counts[odds.high >= threshold / (1 - threshold)].sum(axis=0)
    flagged, precision = _share(hits + misses, odds.counts.sum()), _share(hits, hits + misses)
    recall = _share(hits, odds.counts[:, 1].sum())
    return {"threshold": threshold, "flagged": flagged, "precision": precision, "recall": recall}


def _share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole > 0 else None
