"""Ranks put a column's codes in order and fit them in a byte, so that every cut is a range of ranks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dnb.counting.labels import over_classes, translate
from dnb.counting.views import View
from dnb.jit import Floats, Integers
from dnb.learn.auto.views import halved

MOST_RANKED_VALUES = 1 << 10  # A cut lists every value of its column, and larger ones are better counted.
_VALUE_RANKS = 48  # the commonest values that get a rank of their own
_BINS = 32  # in which a table's cuts are chosen
_PSEUDO_ROWS = 10  # draws the evidence of a rare value toward none


class Ranks(NamedTuple):
    """The rank of each code of a column."""

    column: int
    of_code: Integers
    shift: int  # that takes a rank to its bin
    are_categories: bool  # Then any one may be cut from all others.
    sign: int = 0  # of a monotone column: which way the odds of the second class may go

    @property
    def lowest(self) -> int:
        """The least rank of a value. A cut at or below it only sets missing cells apart, which have no order."""
        return int(self.of_code[0])

    def cut(self, first: int, count: int) -> View:
        """The view that says whether a rank is one of `count` from `first` on."""
        ranks = self.of_code.astype(np.int64)
        return View(self.column, ((ranks >= first) & (ranks < first + count)).astype(np.int64), 2)


def rank_rows(features: Sequence[Ranks], codes: Integers) -> np.ndarray:
    """The ranks (feature, row) of some rows, from their codes (column, row)."""
    ranks = np.empty((len(features), codes.shape[1]), np.uint8)
    for feature, out in zip(features, ranks, strict=True):
        translate(codes[feature.column], feature.of_code, out)
    return ranks


def rank_numbers(naive: View, weights: Floats) -> Ranks:
    """Missing has a bin of its own below the numbers. If training has none, it stands for the median."""
    present, has_missing = weights[:-1], bool(weights[-1])
    ranks, shift = np.arange(len(present)), 0
    if len(present) > _BINS:
        # A cut that naive Bayes found may lie far out in a tail. More weight on each side of it makes sure of it.
        steps = np.diff(naive.codes[: len(present)])
        sides = (np.append(steps, 0) + np.append(0, steps)) / max(2 * steps.sum(), 64)
        ranks = halved(present / max(present.sum(), 1e-30) + sides / 2 + 1e-9) >> has_missing
        shift = 3 - has_missing
    ranks += has_missing << shift + 1
    missing = 0 if has_missing else ranks[np.searchsorted(np.cumsum(present), present.sum() / 2)]
    return Ranks(naive.column, np.append(ranks, [missing, missing]).astype(np.uint8), shift, False)


def rank_values(column: int, counts: Floats) -> Ranks:
    """With two classes, values go by their evidence; with more, in their own order. Rare and unseen ones are one."""
    weights = over_classes(counts)
    commonest = np.sort(np.argsort(-weights, kind="stable")[: min(_VALUE_RANKS, np.count_nonzero(weights))])
    ranks = np.full(len(counts) + 1, len(commonest))
    ranks[commonest] = np.arange(len(commonest))
    if counts.shape[1] == 2:
        excess = counts[:, 1] - weights * counts[:, 1].sum() / max(weights.sum(), 1e-9)
        sums = (np.bincount(ranks[:-1], amounts, len(commonest) + 1) for amounts in (excess, weights))
        ranks = np.argsort(np.argsort(next(sums) / (next(sums) + _PSEUDO_ROWS), kind="stable"))[ranks]
    return Ranks(column, ranks.astype(np.uint8), 0, True)


def signs_of(cuts: Integers, features: Sequence[Ranks]) -> Integers:
    """For each cut (feature, first rank, number of ranks), which way the scores may go across it; 0 for either."""
    cut = ((features[at], first) for at, first, _ in cuts.tolist())
    return np.array([one.sign if one.sign and first > one.lowest else 0 for one, first in cut], np.int64)
