"""The views that `auto` may use: each column at several resolutions, with missing as a value of its own.

None of them is made from the labels of scored rows, so a row that is held out has had no say in its own cell. The
exception is the view of a monotone column, which merges bins by the labels of all rows but the check's.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from dnb.counting.counts import Counts
from dnb.counting.histogram import Histogram
from dnb.counting.labels import over_classes
from dnb.counting.views import View
from dnb.jit import Floats, Integers, kernel
from dnb.learn.auto.constraints import monotone_view
from dnb.learn.auto.rows import Rows
from dnb.learn.columns import CodedColumn
from dnb.learn.cuts import FEW_VALUES, even_cuts, supervised_cuts
from dnb.model.encoders import Encoder

FINEST_BINS = 256
_BIN_COUNTS = (2, 4, 8, 16, 32, 64)
_ROWS_PER_BIN = 16  # tuned: the least, on average
MANY_VALUES = 32  # A column with no more may be seen whole. It covers the days of a month.
_RARE_ROWS = 5  # tuned: in a column of many values, those with fewer are pooled
_INFORMED_BINS = 6  # With so many, bins that follow the evidence replace those of equal weight.
_COMMONEST = (1, 7)  # the values that coarse views keep apart, for 2 and 8 codes


def finely_coded(seen: Histogram | CodedColumn) -> tuple[CodedColumn, Integers | None]:
    """A column coded finely enough for all of its views. For numbers, also each code's bin of equal weight."""
    if isinstance(seen, CodedColumn):
        return seen, None
    even = even_cuts(over_classes(seen.counts), FINEST_BINS)
    cuts = even if len(even) + 1 == len(seen.counts) else sorted({*supervised_cuts(seen.counts), *even})
    return CodedColumn.of_numbers(seen, cuts), np.searchsorted(even, [0, *cuts], "right")


def halved(weights: Floats) -> Integers:
    """Ranks below 256 for some ordered codes, from halving their weight eight times, the highest bit first.

    Dropping the last bits gives coarser bins. Those all share their cuts, so that an effect has few steps.
    """
    return _halved(np.append(0.0, np.cumsum(weights)))


@kernel
def _halved(running: Floats) -> Integers:
    ranks = np.zeros(len(running) - 1, np.int64)
    for bit in range(7, -1, -1):
        start = 0
        for end in range(1, len(ranks) + 1):
            if end == len(ranks) or ranks[end] != ranks[start]:
                middle, nearest = (running[start] + running[end]) / 2, start + 1
                for cut in range(start + 2, end):
                    if abs(running[cut] - middle) < abs(running[nearest] - middle):
                        nearest = cut
                for code in range(nearest, end):
                    ranks[code] += 1 << bit
                start = end
    return ranks


def naive_view(column: int, encoder: Encoder, counts: Floats) -> View:
    """The view that naive Bayes has of a column with some counts (code, class)."""
    codes = np.arange(encoder.coding.size)
    if encoder.is_numeric:
        codes = np.searchsorted(supervised_cuts(counts[:-1]), codes, "right")
    return View.merging(column, codes, knows_missing=False)


def _views_of(column: int, observations: Floats, bins: Integers | None) -> list[View]:
    """The views of a column with some observations of each code, from the coarsest. `bins` is from `finely_coded`."""
    present, knows_missing = observations[:-1], bool(observations[-1])
    if bins is None:
        merges = list(_value_merges(present))
    else:
        merges = [(codes[bins], None) for codes in _bin_merges(np.bincount(bins, present).astype(float))]
    views = (View.merging(column, codes, knows_missing=knows_missing, others=others) for codes, others in merges)
    return [view for size, view in sorted({view.size: view for view in views}.items()) if size > 1]


def _bin_merges(observations: Floats) -> Iterator[Integers]:
    """Bins of about equal weight. The finest are kept whole if there are rows enough, and need none nearly as fine."""
    ranks, most = halved(observations), max(4, observations.sum() / _ROWS_PER_BIN)
    if len(ranks) <= max(most, FEW_VALUES):
        yield np.arange(len(ranks))
        most = len(ranks) / 3
    for bins in _BIN_COUNTS:
        if bins <= most:
            yield np.cumsum(np.diff(ranks * bins // FINEST_BINS, prepend=0) > 0)


def _value_merges(observations: Floats) -> Iterator[tuple[Integers, int | None]]:
    """Only the commonest values, and all. Where there are many, a value of a few rows is more an ID than a kind."""
    usable = observations >= _RARE_ROWS if len(observations) > MANY_VALUES else observations > 0
    rank = np.argsort(np.argsort(-observations, kind="stable"))
    for count in _COMMONEST:
        if 2 * count < usable.sum():
            yield _keeping(usable & (rank < count)), count
    yield _keeping(usable), None


def _keeping(kept: np.ndarray) -> Integers:
    return np.asarray(np.where(kept, np.cumsum(kept) - 1, kept.sum()))


def all_views(
    encoders: Sequence[Encoder], counts: Counts, rows: Rows, bins: Sequence[Integers | None], signs: Mapping[int, int]
) -> tuple[list[View], dict[int, Sequence[int]]]:
    """Naive Bayes's view of each column, and then the others; and by column, the positions of those others."""
    views = [naive_view(at, encoder, counts.columns[at] / rows.units) for at, encoder in enumerate(encoders)]
    positions = dict[int, Sequence[int]]()
    for at, encoder in enumerate(encoders):
        if not encoder.is_text and (own := _views_of(at, over_classes(counts.columns[at] / rows.units), bins[at])):
            if at in signs:
                learning = replace(rows.outcomes, weights=rows.counted)
                seen = learning.count(rows.codes.matrix[at], encoder.coding.size + 1)
                own = [monotone_view(own[-1], seen, signs[at])]
            elif informed := _informed_view(at, encoder, counts.columns[at], rows):
                own = [*(view for view in own[:-1] if view.size < _INFORMED_BINS), informed, own[-1]]
            positions[at] = range(len(views), len(views) + len(own))
            views += own
    return views, positions


def _informed_view(column: int, encoder: Encoder, counts: Floats, rows: Rows) -> View | None:
    """The view that cuts numbers where their evidence jumps, if the unscored rows show several such places."""
    if not encoder.is_numeric or len(rows.groups.signs) or rows.share > 0.25:
        return None
    unscored = np.maximum(
        counts - rows.raw[: rows.scored].count(rows.codes.matrix[column, : rows.scored], len(counts)), 0
    )
    codes = naive_view(column, encoder, unscored / rows.units).codes[:-2]
    return (
        View.merging(column, codes, knows_missing=bool(counts[-1].any())) if codes[-1] + 1 >= _INFORMED_BINS else None
    )
