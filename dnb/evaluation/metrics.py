"""From sums to the figures that people read."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dnb.counting.histogram import Histogram
from dnb.evaluation.sums import CALIBRATION_BINS, MetricSums
from dnb.jit import Floats

Figures = dict[str, Any]
"""Metrics by name, as JSON holds them."""


_RECALLS = np.linspace(0, 1, 101)
_THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_LIFT_AT = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)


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
    return {
        "threshold": threshold,
        "flagged": flagged,
        "precision": precision,
        "recall": _share(hits, odds.counts[:, 1].sum()),
    }


def _share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole > 0 else None
