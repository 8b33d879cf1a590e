"""Where to cut a numeric column. A cut at position i falls between buckets i - 1 and i of its histogram."""

import heapq
import sys
from math import floor, isinf, log10

import numpy as np
import pyarrow as pa

from dnb.counting.histogram import Histogram
from dnb.dataset.arrays import as_written
from dnb.jit import Floats, kernel

MAX_BINS = 64
FEW_VALUES = 10


def supervised_cuts(counts: Floats) -> list[int]:
    """Fayyad and Irani's MDL cuts of counts (bucket, class), the most informative first, up to `MAX_BINS` bins.

    A column of few values keeps them all apart: one that says nothing alone may still matter as a parent.
    """
    if len(counts) <= FEW_VALUES:
        return list(range(1, len(counts)))
    cuts: list[int] = []
    queue: list[tuple[float, int, int, int]] = []
    spans = [(0, len(counts))]
    while len(cuts) < MAX_BINS - 1:
        for start, end in spans:
            gain, cut = _best_cut(counts[start:end])
            if cut:
                heapq.heappush(queue, (-gain, start + cut, start, end))
        if not queue:
            break
        _, cut, start, end = heapq.heappop(queue)
        cuts.append(cut)
        spans = [(start, cut), (cut, end)]
    return sorted(cuts)


def even_cuts(weight: Floats, bins: int) -> list[int]:
    """Cuts of buckets of some `weight` into about `bins` equal bins. A value heavier than a bin counts as just one."""
    if len(weight) <= bins:
        return list(range(1, len(weight)))
    for _ in range(4):
        weight = np.minimum(weight, weight.sum() / bins)
    middles = (np.cumsum(weight) - weight / 2) * (bins / weight.sum())
    return (np.flatnonzero(np.diff(middles.astype(np.int64))) + 1).tolist()


def thresholds(histogram: Histogram, cuts: list[int]) -> Floats:
    """For each cut, a short number above every value on its left and no greater than any on its right."""
    right = np.array(cuts, np.int64)
    below, above = histogram.high[right - 1], histogram.low[right]
    # A float of single precision must fall on the same side as the number that its digits spell.
    low, high = np.maximum(below, _spelt(below)), np.minimum(above, _spelt(above))
    below, above = np.where(low < high, low, below), np.where(low < high, high, above)
    return np.array(list(map(_between, below.tolist(), above.tolist())), np.float64)


def _spelt(values: Floats) -> Floats:
    """The values, with each that a float of single precision holds exactly as the number that its digits spell."""
    with np.errstate(over="ignore"):
        singles = values.astype(np.float32)
    return np.where(singles == values, as_written(pa.array(singles)), values)


def _between(below: float, above: float) -> float:
    if isinf(above):
        return sys.float_info.max if below < sys.float_info.max else above
    if isinf(below):
        return -sys.float_info.max
    middle, margin = below / 2 + above / 2, above / 8 - below / 8
    if margin > 0:
        coarsest = -floor(log10(margin)) - 1
        for digits in range(max(coarsest, -307), coarsest + 3):
            short = round(middle, digits)
            if abs(short - middle) <= margin and below < short <= above:
                return short + 0.0
    return above


@kernel
def _code_length(counts: Floats) -> float:
    """Weight × entropy, in nats."""
    total, length = 0.0, 0.0
    for count in counts:
        if count > 0:
            total += count
            length -= count * np.log(count)
    return length + total * np.log(total) if total > 0 else 0.0


@kernel
def _best_cut(counts: Floats) -> tuple[float, int]:
    """The most nats that one cut saves, and its position; position 0 if that does not repay describing the cut."""
    buckets, classes = counts.shape
    after, whole, left, right = np.empty(buckets), np.zeros(classes), np.zeros(classes), np.zeros(classes)
    for bucket in range(buckets - 1, -1, -1):
        for label in range(classes):
            whole[label] += counts[bucket, label]
        after[bucket] = _code_length(whole)
    best, position = 0.0, 0
    for cut in range(1, buckets):
        for label in range(classes):
            left[label] += counts[cut - 1, label]
        gain = after[0] - after[cut] - _code_length(left)
        if gain > best * (1 + 1e-9):  # Rounding must not decide between equal cuts.
            best, position = gain, cut
    for label in range(classes):
        left[label] = 0
        for bucket in range(buckets):
            (left if bucket < position else right)[label] += counts[bucket, label]
    kinds, rows, spread = _described(whole)
    cost = np.log(max(rows - 1, 1.0)) + kinds * np.log(3.0) + np.log1p(-2 * 3.0**-kinds)
    return best, position if position and best > cost - spread + _described(left)[2] + _described(right)[2] else 0


@kernel
def _described(counts: Floats) -> tuple[float, float, float]:
    """How many classes occur, their weight, and that many times their entropy."""
    kinds = total = 0.0
    for count in counts:
        kinds, total = kinds + (count > 0), total + count
    return kinds, total, kinds * _code_length(counts) / total
