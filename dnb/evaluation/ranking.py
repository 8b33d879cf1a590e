"""How well one class is ranked above the rest, from a histogram of the odds that rows were given for it.

Its first two counts are the weight of the misses, which are of other classes, and of the hits. Its last two are the
sums of their squared weights. Where every row weighs 1, those are the same two.
"""

from decimal import ROUND_FLOOR, Context
from typing import NamedTuple

import numpy as np

from dnb.counting.histogram import Histogram, HistogramCounter
from dnb.counting.labels import Outcomes
from dnb.jit import Floats, Integers

RECALLS = np.linspace(0, 1, 101)
LIFT_AT = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
_THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_WANTED_RECALLS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_SLACK = 0.01  # how many more rows a threshold may flag than it must, in order to be short
_TINY = np.finfo(float).tiny


class WeightedHits(Outcomes):
    """Misses (0) and hits (1) that are counted twice: by their weights, and by the squares of those."""

    def __getitem__(self, rows: slice | Integers) -> "WeightedHits":
        return WeightedHits(**vars(super().__getitem__(rows)))

    def count(self, codes: Integers, size: int) -> Floats:
        """The four counts for each code below `size`."""
        assert self.weights is not None
        return np.hstack([Outcomes(self.labels, one, 2).count(codes, size) for one in (self.weights, self.weights**2)])


def ranker(classes: int) -> HistogramCounter:
    """The counter of each class's odds, where there are so many classes."""
    return HistogramCounter(max(1 << 12, (1 << 15) // classes))


class Ranking(NamedTuple):
    """The figures of one class against the rest."""

    auc: float
    auc_error: float
    average_precision: float
    average_precision_error: float
    ks: float
    lift: Floats
    curve: Floats  # (false positive rate, precision; recall)


def ranking_of(odds: Histogram) -> Ranking | None:
    """Rows in one bucket count as tied. The errors are the most that their true order could change."""
    misses, hits = odds.counts[::-1, :2].T
    if not (hits.any() and misses.any()):
        return None
    mixed = (odds.low < odds.high)[::-1]
    found, passed = np.cumsum(hits), np.cumsum(misses)
    precision, recall = found / (found + passed), found / found[-1]
    miss_shares, hit_shares = misses / passed[-1], hits / found[-1]  # A product of tiny weights would be 0.

    best = found / np.maximum(found + passed - misses, _TINY)
    worst = (found - hits) / np.maximum(found - hits + passed, _TINY)
    error = np.maximum(best - precision, precision - worst)

    depth = np.array(LIFT_AT)
    caught = np.interp(depth * (found + passed)[-1], np.append(0, found + passed), np.append(0, found))
    recalled = np.maximum(RECALLS, 1e-9) * found[-1]
    at = np.searchsorted(found, recalled).clip(max=len(found) - 1)
    let_in = (passed - misses)[at] + misses[at] * ((recalled - (found - hits)[at]) / hits[at])
    return Ranking(
        curve=np.array([let_in / passed[-1], recalled / (recalled + let_in)]),
        auc=dot(miss_shares, recall - hit_shares / 2),
        auc_error=dot(miss_shares[mixed], hit_shares[mixed]) / 2,
        average_precision=float(dot(hits, precision) / found[-1]),
        average_precision_error=float(dot(hits[mixed], error[mixed]) / found[-1]),
        ks=float(np.abs(recall - passed / passed[-1]).max()),
        lift=caught / found[-1] / depth,
    )


def by_threshold(odds: Histogram) -> list[dict[str, float | None]]:
    """What comes of flagging the rows at or above each of some round probabilities."""
    return [_flagging(odds, int(np.searchsorted(odds.high, at / (1 - at))), at) for at in _THRESHOLDS]


def by_recall(odds: Histogram) -> list[dict[str, float | None]]:
    """For each of some recalls, a short threshold that just reaches it, and what comes of that."""
    found, flagged = np.cumsum(odds.counts[::-1, 1]), np.cumsum(odds.counts[::-1, :2].sum(axis=1))
    if not found[-1]:
        return []
    with np.errstate(divide="ignore", over="ignore"):
        lows, highs = 1 / (1 + 1 / odds.low), 1 / (1 + 1 / odds.high)
    lines = []
    for wanted in _WANTED_RECALLS:
        needed = int(np.searchsorted(found, wanted * found[-1] * (1 - 1e-12)))
        too_many = int(np.searchsorted(flagged, flagged[needed] * (1 + _SLACK), "right"))
        threshold = _shortest(highs[-1 - too_many] if too_many < len(highs) else -1.0, lows[-1 - needed])
        lines.append({"wanted": wanted} | _flagging(odds, int(np.searchsorted(highs, threshold)), threshold))
    return lines


def _shortest(above: float, up_to: float) -> float:
    """The number of the fewest digits between two others."""
    rounded_down = (float(Context(digits, ROUND_FLOOR).create_decimal_from_float(up_to)) for digits in range(1, 17))
    return next((number for number in rounded_down if number > above), float(up_to))


def _flagging(odds: Histogram, first_bucket: int, threshold: float) -> dict[str, float | None]:
    misses, hits = odds.counts[first_bucket:, 0].sum(), odds.counts[first_bucket:, 1].sum()
    flagged, precision = share(hits + misses, odds.counts[:, :2].sum()), share(hits, hits + misses)
    recall = share(hits, odds.counts[:, 1].sum())
    return {"threshold": threshold, "flagged": flagged, "precision": precision, "recall": recall}


def dot(first: Floats, second: Floats) -> float:
    """The dot product. For so many buckets `@` would wake BLAS's threads, which takes far longer than the sum."""
    return float((first * second).sum())


def share(part: float, whole: float) -> float | None:
    """A part over its whole, or None if that is nothing."""
    return float(part / whole) if whole > 0 else None
