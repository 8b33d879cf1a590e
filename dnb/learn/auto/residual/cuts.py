"""Choosing a table's cuts, one after another, each for all of its cells at once.

Histograms hold a gradient and a Hessian in one integer, the first in its upper half, so that a row costs one
addition for each column.
"""

import numpy as np

from dnb.counting.hashing import scrambled
from dnb.jit import Integers, fast_kernel, kernel

_SCALE = 2.0**30


@kernel
def choose_cuts(
    ranks: np.ndarray,
    layout: Integers,
    rows: Integers,
    gradients: np.ndarray,
    hessians: np.ndarray,
    depth: int,
    most_features: int,
    l2: float,
    jitter: float,
    seed: int,
) -> Integers:
    """Up to `depth` cuts (feature, first rank, number of ranks) that best fit the gradients of some rows.

    `ranks` are (row, feature). `layout` (7, feature) lists those to try, each with its number of bins; the offset and
    the shift that take a rank to its bin; whether any bin may be cut from all others; and its sign, with the lowest
    bin that this holds for.
    """
    features, sizes, offsets, shifts, are_categories, signs, lowest = layout
    starts, has_categories = np.zeros(len(sizes) + 1, np.int64), np.bool_(False)
    for feature in range(len(sizes)):
        starts[feature + 1] = starts[feature] + sizes[feature]
        has_categories |= are_categories[feature] != 0
    bins = _bins(ranks, rows, features, offsets, shifts)
    scale = _SCALE / (_total(gradients) + _total(hessians) + 1e-30)
    packed = np.empty(len(rows), np.int64)
    for at in range(len(rows)):
        packed[at] = (np.int64(gradients[at] * scale) << 32) + np.int64(hessians[at] * scale)

    below = np.empty((1 << (depth - 1), starts[-1] + 1), np.int64)  # the sums of the bins before each one
    totals, cells = np.zeros(1 << depth, np.int64), np.zeros(len(rows), np.uint16)
    cuts, members = np.empty((depth, 3), np.int64), np.arange(len(rows) + 1).astype(np.uint32)
    count, penalty = len(rows), np.float32(l2 * scale + 1)
    is_used, used = np.zeros(len(sizes), np.bool_), 0
    for level in range(depth):
        first, end = (1 << level) >> 1, 1 << level  # the cells whose rows are counted
        below[first:end] = 0
        _count(bins, starts[:-1].astype(np.uint32), packed, cells, members[:count], below)
        for cell in range(first, end):
            totals[cell] = _accumulate(below[cell], starts)
        for cell in range(first):
            totals[cell] -= totals[first + cell]
            for place in range(below.shape[1]):
                below[cell, place] -= below[first + cell, place]
        gains = _gains(below[:end], totals, penalty, has_categories)
        for at in range(len(signs)):
            if signs[at]:
                ordered = slice(starts[at] + lowest[at] + 1, starts[at + 1])
                _take_back_wrong_way(below[:end, ordered], totals, penalty, signs[at], gains[0, ordered])
        allowed = is_used if used >= most_features else np.ones(len(sizes), np.bool_)
        feature, start, stop = _best_cut(gains, starts, allowed, are_categories, jitter, seed * 16 + level)
        if feature < 0:
            return cuts[:level]
        used, is_used[feature] = used + (not is_used[feature]), True
        low = max((start << shifts[feature]) - offsets[feature], 0)
        high = min((stop << shifts[feature]) - offsets[feature], 256)
        cuts[level, 0], cuts[level, 1], cuts[level, 2] = features[feature], low, high - low
        count = _split(bins[:, feature], start, stop, end, cells, members)
    return cuts


@kernel
def _total(values: np.ndarray) -> np.float32:
    total = np.float32(0)
    for value in values:
        total += abs(value)
    return total


@kernel
def _best_cut(
    gains: np.ndarray, starts: Integers, allowed: np.ndarray, are_categories: Integers, jitter: float, seed: int
) -> tuple[int, int, int]:
    """The feature and the range of bins of the best cut among the features `allowed`, or -1 if none gains.

    Each feature's gain is cut by a random share of up to `jitter`, so that the tables differ and their errors cancel.
    """
    found, best, uncut = (-1, 0, 0), 0.0, gains[0, 0] * np.float32(1 + 1e-5)
    for feature in range(len(allowed)):
        if not allowed[feature]:
            continue
        size = starts[feature + 1] - starts[feature]
        share = 1 - jitter * (scrambled(scrambled(np.uint64(seed)) + np.uint64(feature)) >> np.uint64(40)) / 2.0**24
        for kind in range(1 + are_categories[feature]):
            own = gains[kind, starts[feature] : starts[feature + 1] - kind]  # The last bin alone is a cut before it.
            at, top = 0, own[0]
            for place in range(len(own)):
                if own[place] > top:
                    at, top = place, own[place]
            gain = top - uncut
            if gain * share > best:
                found, best = (feature, at, at + 1 if kind else size), gain * share
    return found


@kernel
def _bins(ranks: np.ndarray, rows: Integers, features: Integers, offsets: Integers, shifts: Integers) -> np.ndarray:
    bins, width = np.empty((len(rows), len(features)), np.uint8), np.uint64(len(features))
    flat, source = bins.reshape(-1), ranks.reshape(-1)
    for at in range(len(rows)):
        to, row = np.uint64(at) * width, np.uint64(rows[at]) * np.uint64(ranks.shape[1])
        for feature in range(width):
            flat[to + feature] = source[row + np.uint64(features[feature])]
    block = max(4096 // len(offsets), 1)  # Repeating the settings makes one long loop, which vectorises.
    added, dropped = np.empty((block, len(offsets)), np.uint16), np.empty((block, len(offsets)), np.uint16)
    for repeat in range(block):
        for at in range(len(offsets)):
            added[repeat, at], dropped[repeat, at] = offsets[at], shifts[at]
    for begin in range(0, len(flat), added.size):
        part, plus, over = flat[begin : begin + added.size], added.reshape(-1), dropped.reshape(-1)
        for at in range(len(part)):
            part[at] = np.uint16(part[at] + plus[at]) >> (over[at] & np.uint16(7))
    return bins


@kernel
def _count(
    bins: np.ndarray, starts: Integers, packed: Integers, cells: Integers, members: Integers, histograms: Integers
) -> None:
    flat, codes = histograms.reshape(-1), bins.reshape(-1)
    width, stride = np.uint64(bins.shape[1]), np.uint64(histograms.shape[1])
    for member in members:
        value, row, cell = packed[member], member * width, cells[member] * stride
        for feature in range(width):
            flat[cell + starts[feature] + codes[row + feature]] += value


@kernel
def _accumulate(histogram: Integers, starts: Integers) -> np.int64:
    """Replace each bin by the sum of its feature's bins before it. Gives the sum of them all."""
    total = np.int64(0)
    for feature in range(len(starts) - 1):
        total = np.int64(0)
        for place in range(np.uint64(starts[feature]), np.uint64(starts[feature + 1])):
            histogram[place], total = total, total + histogram[place]
    return total


@fast_kernel
def _gains(below: Integers, totals: Integers, l2: np.float32, has_categories: np.bool_) -> np.ndarray:
    """Twice the gain (kind, bin) of cutting before each bin, and of cutting it from all others, over all cells."""
    gains = np.zeros((2, below.shape[1] - 1), np.float32)
    for cell in range(len(below)):
        sums, total = below[cell], totals[cell]
        if not total:
            continue
        for place in range(gains.shape[1]):
            gains[0, place] += _gain(sums[place], total, l2)
        if has_categories:
            for place in range(gains.shape[1]):
                gains[1, place] += _gain(sums[place + 1] - sums[place], total, l2)
    return gains


@fast_kernel
def _gain(part: np.int64, total: np.int64, l2: np.float32) -> np.float32:
    one, other = np.float32(np.int32(part >> 32)), np.float32(np.int32((total - part) >> 32))
    one_size, other_size = abs(np.float32(np.int32(part))) + l2, abs(np.float32(np.int32(total - part))) + l2
    return np.float32((one * one * other_size + other * other * one_size) / (one_size * other_size))


@fast_kernel
def _take_back_wrong_way(below: Integers, totals: Integers, l2: np.float32, sign: int, gains: np.ndarray) -> None:
    """Take from some cuts' gains those in the cells where the scores would go against a sign, and so be pooled."""
    for cell in range(len(below)):
        total = totals[cell]
        if not total:
            continue
        for place in range(len(gains)):
            part = below[cell, place]
            if sign * (_score(total - part, l2) - _score(part, l2)) < 0:
                gains[place] -= _gain(part, total, l2) - _gain(np.int64(0), total, l2)


@fast_kernel
def _score(sums: np.int64, l2: np.float32) -> np.float32:
    return np.float32(np.float32(np.int32(sums >> 32)) / (abs(np.float32(np.int32(sums))) + l2))


@kernel
def _split(bins: np.ndarray, start: int, stop: int, new: int, cells: Integers, members: Integers) -> int:
    """Move the rows on the smaller side of a cut to the cells from `new` on, and list them. The rest are subtracted."""
    inside, total, count = np.empty(len(cells), np.uint8), 0, np.uint64(0)
    for at in range(len(cells)):
        inside[at] = np.uint8(bins[at] - start) < stop - start
        total += inside[at]
    flip = np.uint8(2 * total > len(cells))
    for at in range(len(cells)):
        cells[at] += np.uint16(new) * (inside[at] ^ flip)
    for at in range(len(cells)):
        members[count] = at
        count += inside[at] ^ flip
    return int(np.int64(count))
