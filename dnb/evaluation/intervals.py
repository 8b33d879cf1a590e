"""95% intervals: how far the metrics could move on another sample of as many rows.

Each variance is the sum over the rows of (weight × influence)², so a heavy row is one observation and not many.
"""

from collections.abc import Sequence
from math import exp, sqrt

import numpy as np

from dnb.counting.histogram import Histogram
from dnb.evaluation.metrics import Figures, MetricSums, headline_rankings
from dnb.evaluation.ranking import dot
from dnb.jit import Floats

Interval = list[float]

_Z = 1.959964
_LEAST_ROWS = 2
_LEAST_SQUARES = 1e-290  # Below this, the squares of a class's weights have lost their digits.


def intervals(sums: MetricSums, figures: Figures, positive: int | None) -> dict[str, Interval]:
    """The interval of each of the `figures` that has one, by its name."""
    actual, right = sums.confusion.sum(axis=1), np.append(np.diagonal(sums.confusion), 0)
    if sums.rows < _LEAST_ROWS or sums.squares[actual > 0].sum(axis=1).min() < _LEAST_SQUARES:
        return {}
    total, halved = float(actual.sum()), 2 if len(sums.rankings) == 2 else 1
    brier = _of_mean(figures["brier"] * halved, total, sums.squares.sum(), sums.moments[1])
    found = {
        "accuracy": _of_share(right.sum(), total, sums.squares.sum(axis=0)),
        "balanced_accuracy": _of_mean_recall(right[actual > 0], actual[actual > 0], sums.squares[actual > 0]),
        "log_loss": _of_mean(figures["log_loss"], total, sums.squares.sum(), sums.moments[0]),
        "brier": [min(end, 2) / halved for end in brier],
    }
    ranked = [one for one in headline_rankings(sums.rankings, positive) if one.counts.any(axis=0).all()]
    return found | (_of_rankings(ranked, figures) if ranked else {})


def _wilson(share: float, variance: float, observations: float) -> Interval:
    """Wilson's interval, for as many rows as would give this variance. Without any, it is for `observations`."""
    if variance > 1e-24 and 1e-12 < share < 1 - 1e-12:
        observations = share * (1 - share) / variance
    pull = _Z**2 / observations
    middle, reach = share + pull / 2, sqrt(max(pull * share * (1 - share), 0) + pull**2 / 4)
    return [float(np.clip((middle - reach) / (1 + pull), 0, share)), float(min((middle + reach) / (1 + pull), 1))]


def _of_share(right: float, total: float, squares: Floats) -> Interval:
    """The interval of the share that is right, given the squared weights of the wrong rows and of the right."""
    share = float(right / total)
    return _wilson(share, float(squares @ [share**2, (1 - share) ** 2]) / total**2, total**2 / squares.sum())


def _of_mean_recall(right: Floats, actual: Floats, squares: Floats) -> Interval:
    """Each class's own interval is combined, so a rare class with a recall of 0 still adds its doubt."""
    recalls = right / actual
    ends = np.array([_of_share(*one) for one in zip(right, actual, squares, strict=True)])
    below, above = np.linalg.norm(ends - recalls[:, None], axis=0) / len(recalls)
    return [float(recalls.mean() - below), float(recalls.mean() + above)]


def _of_mean(mean: float, total: float, squares: float, moments: Floats) -> Interval:
    """Losses have a long tail, so the interval is even round the logarithm of their mean."""
    error = sqrt(max(moments[1] - 2 * mean * moments[0] + mean**2 * squares, 0)) / total
    factor = exp(_Z * error / mean) if mean > 0 else 1.0
    return [mean / factor, mean * factor]


def _of_rankings(ranked: Sequence[Histogram], figures: Figures) -> dict[str, Interval]:
    variances = [_variances(one) for one in ranked]
    totals = np.array([one.counts.sum(axis=0) for one in ranked])
    observations = float((totals[:, :2] ** 2 / totals[:, -2:]).min(axis=1).sum())
    found = {}
    for name in (name for name in variances[0] if figures[name] is not None):
        of_misses, of_hits = np.sum([one[name] for one in variances], axis=0) / len(ranked) ** 2
        # One class's hit is another's miss, so in a mean over classes the two errors may go together. Assume they do.
        variance = of_misses + of_hits + (2 * sqrt(of_misses * of_hits) if len(ranked) > 1 else 0)
        # Near 1 a few badly ranked rows decide, and a sample may hold none. So allow for one more, ranked at random.
        found[name] = _wilson(figures[name], variance + (0.5 / observations) ** 2, observations)
    return found


def _variances(odds: Histogram) -> dict[str, Floats]:
    """For each figure of one class's ranking, the variance due to its misses and to its hits. AUC's is DeLong's."""
    weights, squares = odds.counts[::-1, :2].T, odds.counts[::-1, -2:].T
    (misses, hits), (passed, found) = weights, np.cumsum(weights, axis=1)
    totals, flagged = np.array([[passed[-1]], [found[-1]]]), passed + found

    def from_here_down(values: Floats) -> Floats:
        return np.cumsum(values[::-1])[::-1]

    def of_means(scores: Floats) -> Floats:
        """The variance of the misses' mean score, and of the hits'."""
        means = (weights * scores).sum(axis=1, keepdims=True) / totals
        return np.asarray((squares / totals**2 * (scores - means) ** 2).sum(axis=1))

    precision = found / flagged
    # A row also moves the precision at every hit that is ranked below it.
    lowered, raised = (from_here_down(hits / flagged * one) for one in (precision, 1 - precision))
    influences = np.array([lowered, precision + raised - dot(hits, precision) / found[-1]])
    widest = np.abs(found / found[-1] - passed / passed[-1]).argmax()
    return {
        "auc": of_means(np.array([(found - hits / 2) / found[-1], (passed - misses / 2) / passed[-1]])),
        "average_precision": (squares / found[-1] ** 2 * influences**2).sum(axis=1),
        "ks": of_means(1.0 * (np.arange(len(hits)) <= widest)),
    }
