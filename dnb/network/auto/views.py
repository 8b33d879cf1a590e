"""The features that `auto` may use: each column at several resolutions, with missing as a value of its own."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from dnb.counting.histogram import Histogram
from dnb.counting.jit import Floats, Integers
from dnb.network.columns import Column, Feature, Words
from dnb.network.cuts import even_cuts, supervised_cuts

_EVEN_BINS = (2, 3, 4, 5, 7, 10, 16, 32, 256)
_ROWS_PER_BIN = 16
_MANY_VALUES = 32
_RARE_ROWS = 5
_COMMONEST = (1, 7)


def columns_and_features(
    seen: Mapping[str, Column | Histogram], row_weight: float
) -> tuple[tuple[Column, ...], tuple[Feature, ...]]:
    """Columns coded finely enough for every view; and as features, what `nb` sees of each, then the views."""
    columns, plain, views = [], [], []
    groupings: Sequence[Integers]
    for index, (name, summary) in enumerate(seen.items()):
        if isinstance(summary, Column):
            column, groupings = summary, list(_value_groupings(summary.counts[:-1].sum(axis=1) / row_weight))
            naive = np.arange(column.coding.size)
            groupings = [] if isinstance(column.coding, Words) else groupings
        else:
            supervised = supervised_cuts(summary)
            cut_sets = list(_cut_sets(summary, supervised, row_weight))
            every = sorted({*supervised, *(cut for cuts in cut_sets for cut in cuts)})
            column = Column.of_numbers(name, summary, every)
            naive, *groupings = (np.searchsorted(cuts, [0, *every], "right") for cuts in [supervised, *cut_sets])
        columns.append(column)
        plain.append(Feature.grouping(index, naive, missing_counts=False))
        for rank, grouping in enumerate({grouping.tobytes(): grouping for grouping in groupings}.values()):
            others = int(grouping.max()) if rank and not column.is_numeric else None
            view = Feature.grouping(index, grouping, missing_counts=bool(column.counts[-1].any()), others=others)
            if view.size > 1:
                views.append(view)
    return tuple(columns), (*plain, *views)


def _cut_sets(histogram: Histogram, supervised: list[int], row_weight: float) -> Iterator[list[int]]:
    yield supervised
    rows = histogram.counts.sum() / row_weight
    yield from (even_cuts(histogram, bins) for bins in _EVEN_BINS if bins <= max(3, rows / _ROWS_PER_BIN))


def _value_groupings(rows: Floats) -> Iterator[Integers]:
    """All values, then only the commonest. Where there are many, a value of a few rows is more an ID than a kind."""
    usable = rows >= _RARE_ROWS if len(rows) > _MANY_VALUES else rows > 0
    yield _keeping(usable)
    rank = np.argsort(np.argsort(-rows, kind="stable"))
    for count in _COMMONEST:
        if 2 * count < usable.sum():
            yield _keeping(usable & (rank < count))


def _keeping(kept: np.ndarray) -> Integers:
    return np.asarray(np.where(kept, np.cumsum(kept) - 1, kept.sum()))
