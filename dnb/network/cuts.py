"""Where to cut a numeric column. A cut at position i falls between buckets i - 1 and i of its histogram."""

import heapq
import sys
from math import floor, isinf, log, log10

import numpy as np

from dnb.counting.histogram import Histogram
from dnb.counting.jit import Floats, kernel

MAX_BINS = 64
FEW_VALUES = 10


def supervised_cuts(histogram: Histogram) -> list[int]:
    """Fayyad and Irani's MDL cuts, the most informative first, up to `MAX_BINS` bins.

    A column of few values keeps them all apart: one that says nothing alone may still matter as a parent.
    """
    if len(histogram.counts) <= FEW_VALUES:
        return list(range(1, len(histogram.counts)))
    cuts: list[int] = []
    queue: list[tuple[float, int, int, int]] = []
    spans = [(0, len(histogram.counts))]
    while len(cuts) < MAX_BINS - 1:
        for start, end in spans:
            gain, cut = _best_cut(histogram.counts[start:end])
            if cut and _repays_its_description(histogram.counts[start:end], cut, gain):
                heapq.heappush(queue, (-gain, start + cut, start, end))
        if not queue:
            break
        _, cut, start, end = heapq.heappop(queue)
        cuts.append(cut)
        spans = [(start, cut), (cut, end)]
    return sorted(cuts)


def even_cuts(histogram: Histogram, bins: int) -> list[int]:
    """Cuts into about `bins` bins of equal weight. A value heavier than a bin counts as just one."""
    weight = histogram.counts.sum(axis=1)
    if len(weight) <= bins:
        return list(range(1, len(weight)))
    for _ in range(4):
        weight = np.minimum(weight, weight.sum() / bins)
    middles = (np.cumsum(weight) - weight / 2) * (bins / weight.sum())
    return (np.flatnonzero(np.diff(middles.astype(np.int64))) + 1).tolist()


def thresholds(histogram: Histogram, cuts: list[int]) -> Floats:
    """For each cut, a short number above every value on its left and no greater than any on its right."""
    gaps = [(float(histogram.high[cut - 1]), float(histogram.low[cut])) for cut in cuts]
    return np.array([_between(below, above) for below, above in gaps], np.float64)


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


def _repays_its_description(counts: Floats, cut: int, gain: float) -> bool:
    whole, left, right = counts.sum(axis=0), counts[:cut].sum(axis=0), counts[cut:].sum(axis=0)
    kinds = [int(np.count_nonzero(part)) for part in (whole, left, right)]
    entropy = [_code_length(part) / part.sum() for part in (whole, left, right)]
    cost = log(max(whole.sum() - 1, 1)) + log(3 ** kinds[0] - 2)
    return bool(gain > cost - kinds[0] * entropy[0] + kinds[1] * entropy[1] + kinds[2] * entropy[2])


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
    """The most nats that one cut saves, and its position; position 0 if none saves any."""
    buckets, classes = counts.shape
    after, running = np.empty(buckets), np.zeros(classes)
    for bucket in range(buckets - 1, -1, -1):
        for label in range(classes):
            running[label] += counts[bucket, label]
        after[bucket] = _code_length(running)
    best, position, running = 0.0, 0, np.zeros(classes)
    for cut in range(1, buckets):
        for label in range(classes):
            running[label] += counts[cut - 1, label]
        gain = after[0] - after[cut] - _code_length(running)
        if gain > best * (1 + 1e-9):  # Rounding must not decide between equal cuts.
            best, position = gain, cut
    return best, position
