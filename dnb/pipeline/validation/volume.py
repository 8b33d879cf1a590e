"""Checks on how many rows came: too few, or none."""

from collections.abc import Iterator, Sequence
from math import sqrt
from statistics import median

import numpy as np

from dnb.dataset.periods import DAY, HOUR
from dnb.pipeline.validation.slices import Series

LEAST_ROWS = 30
_FEWEST_ROWS, MOST_ROWS = 0.45, 1.8  # times the usual
_LIKE_A_PAST_LEVEL = 0.75
_LIKES = 4
_MOST_MISSING = 1000  # periods that are looked at in one gap


def usual_rows(likes: Sequence[int]) -> float:
    """How many rows to expect, from those of the like periods, newest first."""
    return median(likes[:_LIKES])


def is_too_few(rows: int, likes: Sequence[int]) -> bool:
    """Whether a period is far smaller than its likes. A return to the level before a sale is not."""
    usual = usual_rows(likes)
    is_low = rows < _FEWEST_ROWS * usual and usual - rows > 5 * sqrt(usual)
    return is_low and rows < _LIKE_A_PAST_LEVEL * min(likes)


def missing_before(time: float, series: Series) -> Iterator[float]:
    """The periods in the gap before a slice whose likes all had rows."""
    if not (series.has_calendar and series.step and (earlier := series.before(time, 1))):
        return
    start = earlier[0].time + series.step
    for at in np.arange(start, min(time, start + _MOST_MISSING * series.step), series.step).tolist():
        likes = series.weeks_before(at)[:_LIKES]
        likes += series.days_before(at) if len(likes) < 2 else []
        known = [like for like in likes if like < start]  # The others lie in this very gap.
        is_regular = len(known) >= (2 if series.step == HOUR else 3) or (len(known) == 2 and at - known[1] > 7 * DAY)
        if is_regular and all(like in series.at and series.at[like].rows >= LEAST_ROWS for like in known):
            yield at
