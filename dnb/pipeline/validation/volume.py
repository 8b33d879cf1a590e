"""Checks on how many rows came: too few, none, or some twice."""

from collections.abc import Iterator, Sequence
from math import sqrt
from statistics import median

import numpy as np

from dnb.dataset.periods import DAY, HOUR
from dnb.pipeline.validation.sketches import Sketch, is_sampled
from dnb.pipeline.validation.slices import Series

LEAST_ROWS = 30
_FEWEST_ROWS, MOST_ROWS = 0.45, 1.8  # times the usual
_LIKE_A_PAST_LEVEL = 0.75
_LIKES = 4
_MOST_MISSING = 1000  # periods that are looked at in one gap
_LEAST_REPEATS = 0.005
_EARLIER = 3  # the periods in which a row may have come before
_LEAST_DISTINCT = 20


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


def is_varied(sketch: Sketch) -> bool:
    """Whether rows differ enough for two periods not to be equal by chance."""
    return int(np.count_nonzero(sketch.sources == 0)) >= _LEAST_DISTINCT


def repeats(new: Sketch, history: Sequence[Sketch], keys: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Rows, or values of a column that never repeated, that came twice: in this period, or in one just before."""
    if is_varied(new) and (times := _common_factor(new)) > 1 and all(_common_factor(one) == 1 for one in history[-3:]):
        yield "repeats", f"holds every row {times} times"
        return
    sketches, width = [*history, new], len(keys) + 1
    found = np.array([_repeated(one, sketches[max(at - _EARLIER, 0) : at], width) for at, one in enumerate(sketches)])
    sampled = found[:, 0]
    growth = np.maximum(new.rows / np.array([one.rows for one in history]), 1)[:, None]  # Chance repeats grow with it.
    for kind, where in (1, ""), (2, " from the periods before"):
        shares = found[:, kind] / np.maximum(sampled, 1)
        usual = (shares[:-1] * growth).max(axis=0)
        tested = sampled[:-1] if kind == 1 else (sampled - found[:, 1])[1:-1]  # Copies of a value test it only once.
        is_known = (tested.sum(axis=0) >= 200) & ((np.arange(width) == 0) | (usual == 0))
        is_high = found[-1, kind] > 3 * usual * sampled[-1] + np.maximum(_LEAST_REPEATS * sampled[-1], 3)
        for source in np.flatnonzero(is_known & is_high)[:1]:
            what = "rows" if source == 0 else f"values of {keys[source - 1]!r}"
            yield (
                "repeats",
                f"repeats {shares[-1, source]:.0%} of its {what}{where}, where {usual[source]:.0%} is usual",
            )


def _common_factor(sketch: Sketch) -> int:
    return int(np.gcd.reduce(sketch.copies[sketch.sources == 0]))


def _repeated(sketch: Sketch, earlier: Sequence[Sketch], width: int) -> list[np.ndarray]:
    """By source: how many hashes were sampled, how many of them repeat another, and how many came earlier."""
    known = np.zeros(len(sketch.hashes))
    for one in (one for one in earlier if len(one.hashes)):
        is_there = one.hashes[np.searchsorted(one.hashes, sketch.hashes).clip(max=len(one.hashes) - 1)] == sketch.hashes
        compared = is_sampled(sketch.hashes, one.rows)  # A larger period sampled fewer of them.
        known = np.maximum(known, is_there / max(compared.mean() if len(compared) else 1, 0.1))
    return [np.bincount(sketch.sources, counts, width) for counts in (sketch.copies, sketch.copies - 1, known)]
