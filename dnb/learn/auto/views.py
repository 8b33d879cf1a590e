"""The views that `auto` may use: each column at several resolutions, with missing as a value of its own."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from dnb.counting.histogram import Histogram
from dnb.counting.views import View
from dnb.dataset.inputs import Input
from dnb.jit import Floats, Integers
from dnb.learn.columns import CodedColumn
from dnb.learn.cuts import even_cuts, supervised_cuts
from dnb.model.encoders import Bins, WordVocabulary

_EVEN_BINS = (2, 3, 4, 5, 7, 10, 16, 32, 256)
_ROWS_PER_BIN = 16
_MANY_VALUES = 32
_RARE_ROWS = 5
_COMMONEST = (1, 7)


def columns_and_views(
    summaries: Mapping[Input, CodedColumn | Histogram], row_weight: float
) -> tuple[dict[Input, CodedColumn], list[View]]:
    """Columns coded finely enough for every view; and the views: first those that `nb` has, then the others."""
    columns, plain, views = {}, [], []
    merges: Sequence[Integers]
    for index, (input_, summary) in enumerate(summaries.items()):
        if isinstance(summary, CodedColumn):
            column, naive = summary, np.arange(summary.coding.size)
            rows = summary.counts[:-1].sum(axis=1) / row_weight
            merges = [] if isinstance(column.coding, WordVocabulary) else list(_value_merges(rows))
        else:
            supervised = supervised_cuts(summary)
            cut_sets = list(_cut_sets(summary, supervised, row_weight))
            every = sorted({*supervised, *(cut for cuts in cut_sets for cut in cuts)})
            column = CodedColumn.of_numbers(summary, every)
            naive, *merges = (np.searchsorted(cuts, [0, *every], "right") for cuts in [supervised, *cut_sets])
        columns[input_] = column
        plain.append(View.merging(index, naive, knows_missing=False))
        for rank, codes in enumerate({codes.tobytes(): codes for codes in merges}.values()):
            others = int(codes.max()) if rank and not isinstance(column.coding, Bins) else None
            view = View.merging(index, codes, knows_missing=bool(column.counts[-1].any()), others=others)
            if view.size > 1:
                views.append(view)
    return columns, [*plain, *views]


def _cut_sets(histogram: Histogram, supervised: list[int], row_weight: float) -> Iterator[list[int]]:
    yield supervised
    rows = histogram.counts.sum() / row_weight
    yield from (even_cuts(histogram, bins) for bins in _EVEN_BINS if bins <= max(3, rows / _ROWS_PER_BIN))


def _value_merges(rows: Floats) -> Iterator[Integers]:
    """All values, then only the commonest. Where there are many, a value of a few rows is more an ID than a kind."""
    usable = rows >= _RARE_ROWS if len(rows) > _MANY_VALUES else rows > 0
    yield _keeping(usable)
    rank = np.argsort(np.argsort(-rows, kind="stable"))
    for count in _COMMONEST:
        if 2 * count < usable.sum():
            yield _keeping(usable & (rank < count))


def _keeping(kept: np.ndarray) -> Integers:
    return np.asarray(np.where(kept, np.cumsum(kept) - 1, kept.sum()))
