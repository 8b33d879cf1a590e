"""Ranking the pairs of columns by their counts, so that the search tries the most promising first."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, islice

import numpy as np

from dnb.counting.information import gain_over_naive
from dnb.counting.pairs import MAX_EDGE_VALUES, PairCounter, plan_tiles
from dnb.counting.views import CodedRows
from dnb.learn.auto.held_out import HeldOut

_MOST_PAIRS = 500  # about as many as the search gets through
_FEW_PAIRS = 80  # are as quickly tried as ranked
_MOST_VISITS = 1 << 31  # rows × pairs
_MOST_COUNTS = 1 << 25


def ranked_pairs(held: HeldOut, views: Sequence[int]) -> list[tuple[int, int]]:
    """Pairs of some views: those whose tables beat naive Bayes, from the best; those too large to count; the rest."""
    if len(views) * (len(views) - 1) <= 2 * _FEW_PAIRS:
        return list(combinations(views, 2))
    rows, sizes, classes = held.rows, [view.size for view in held.views], len(held.prior)
    views = sorted(views, key=sizes.__getitem__)
    totals = np.cumsum([sizes[view] for view in views])
    count = sum(
        sizes[view] <= MAX_EDGE_VALUES and total**2 * classes < 2 * _MOST_COUNTS
        for view, total in zip(views, totals, strict=True)
    )
    end = 2 * _MOST_VISITS // max(count, 1) ** 2
    outcomes = replace(rows.outcomes, weights=rows.counted)[:end]
    large = ((first, second) for at, second in enumerate(views[count:], count) for first in views[:at])
    found = [(0.0, pair) for pair in islice(large, _MOST_PAIRS)]
    for tile in plan_tiles(views[:count], sizes, classes):
        counter = PairCounter(tile, classes)
        counter.add(CodedRows(np.array([held.codes(view)[:end] for view in tile.views]), outcomes))
        gains = gain_over_naive(tile, counter.result())
        best = np.argsort(-gains, kind="stable")[:_MOST_PAIRS]
        found += zip(gains[best].tolist(), map(tuple, tile.views[tile.pairs[best]].tolist()), strict=True)
    return [pair for _, pair in sorted(found, key=lambda one: -one[0])[:_MOST_PAIRS]]
