"""How far a group's columns are from those of the groups before it: the share of rows that would have to change."""

from collections.abc import Iterator, Sequence
from math import sqrt

import numpy as np

from dnb.pipeline.profiles import DECILES, ColumnProfile, Profile, figure

_HISTORY = 14  # groups
_LEAST_DRIFT = 0.15


def drift_of(new: Profile, history: Sequence[Profile]) -> dict[str, float]:
    """The distance, from 0 to 1, of each column that is further than chance would take it."""
    recent = [one for one in history if one.labelled][-_HISTORY:]
    drift = {}
    for name, column in new.columns.items():
        distance = max(_distances(column, [one.columns[name] for one in recent if name in one.columns]), default=0)
        if distance > _LEAST_DRIFT + sqrt(10 / new.labelled):
            drift[name] = round(float(distance), 3)
    return drift


def _distances(new: ColumnProfile, history: Sequence[ColumnProfile]) -> Iterator[float]:
    """A column with one value in a group, such as the weekday, is meant to change, so only its nulls count."""
    if history:
        yield abs(new["null"] - np.mean(figure(history, "null")))
    if len(new.get("top", ())) > 1 and (tops := figure(history, "top")):
        yield _total_variation(new["top"], tops)
    if len(set(new.get("deciles", ()))) > 1 and (deciles := figure(history, "deciles")):
        yield _kolmogorov(new["deciles"], deciles)


def _total_variation(new: dict[str, float], history: Sequence[dict[str, float]]) -> float:
    usual = {value: sum(one.get(value, 0) for one in history) / len(history) for value in {*new, *history[-1]}}
    return sum(abs(new.get(value, 0) - share) for value, share in usual.items()) / 2


def _kolmogorov(new: list[float], history: Sequence[list[float]]) -> float:
    points = [*new, *history[-1]]
    shares, *usual = (np.searchsorted(one[1:], points, "right") * DECILES[1] for one in [new, *history])
    return float(np.abs(shares - np.mean(usual, axis=0)).max())
