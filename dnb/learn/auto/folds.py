"""Fold groups: the rows of the sample that are left out together, so that none is predicted from a related row."""

import numpy as np

from dnb.counting.hashing import mixed
from dnb.jit import Integers

_FOLDS = 16
_PERIODS = 10
_MOST_COPIES = 5


def by_period(seconds: np.ndarray) -> Integers:
    """Folds that are consecutive periods, with about as many rows each. Rows with no time join the last."""
    _, period, rows = np.unique(seconds, return_inverse=True, return_counts=True)
    middles = (np.cumsum(rows) - rows / 2) / len(seconds)
    return np.asarray((middles * _PERIODS).astype(np.uint32)[period])


def by_hash(hashes: Integers) -> Integers:
    """Folds that keep the rows of equal hash together."""
    return (mixed(hashes.astype(np.uint64)) % np.uint64(_FOLDS)).astype(np.uint32)


def were_copied(contents: Integers) -> bool:
    """Whether rows repeat as independent draws never would, such as after a join or a double delivery.

    If N_r rows occur r times, then r! · N_r is log-convex in r for draws from any distribution. Copying breaks that.
    """
    times = np.bincount(np.unique(contents, return_counts=True)[1], minlength=_MOST_COPIES + 2).astype(float)
    for r in range(2, _MOST_COPIES + 1):
        most = np.sqrt((r + 1) / r * (times[r - 1] + 4) * (times[r + 1] + 4))
        if times[r] > 2 * most + 20:
            return True
    return False


def is_a_clock(codes: Integers, seconds: np.ndarray) -> bool:
    """Whether most rows have a value that fills one stretch of time and never comes back, like this year's months.

    Such a column can only remember the past, but its stretches straddle the periods, so holding those out misses it.
    """
    times, rows = np.sort(seconds), np.bincount(codes)
    first, last = np.full(len(rows), np.inf), np.full(len(rows), -np.inf)
    np.fmin.at(first, codes, seconds)
    np.fmax.at(last, codes, seconds)
    spanned = np.searchsorted(times, last, "right") - np.searchsorted(times, first, "left")
    fills = (rows >= 0.8 * spanned) & (spanned < 0.9 * len(codes))
    return bool(rows[fills].sum() > len(codes) / 2)
