"""How far a partition's columns are from those of the partitions before it: the share of rows that would have to change."""

from collections.abc import Iterator, Sequence
from math import sqrt
from typing import Any

import numpy as np

from dnb.evaluation.drift import total_variation
from dnb.jit import Floats
from dnb.pipeline.validation.profiles import DECILES, ColumnProfile, Profile, figure

_HISTORY = 14  # partitions
_LEAST_DRIFT = 0.15


def drift_of(new: Profile, history: Sequence[Profile]) -> dict[str, float]:
    """The distance, from 0 to 1, of each column that is further than chance would take it."""
    recent = [one for one in history if one.labelled][-_HISTORY:]
    drift = {}
    for name, column in new.columns.items():
        distance = max(
            map(float, _distances(column, [one.columns[name] for one in recent if name in one.columns])), default=0
        )
        if distance > _LEAST_DRIFT + sqrt(10 / new.labelled):
            drift[name] = round(distance, 3)
    return drift


def _distances(new: ColumnProfile, history: Sequence[ColumnProfile]) -> Iterator[Floats]:
    """A column with one value in a partition, such as the weekday, is meant to change, so only its nulls count."""
    if history:
        yield _split_distance(new["null"], np.mean(figure(history, "null")))
    if len(new.get("top", ())) > 1 and (tops := figure(history, "top")):
        shares, *usual = ([one.get(value, 0) for value in {**new["top"], **tops[-1]}] for one in [new["top"], *tops])
        yield total_variation(shares, np.mean(usual, axis=0))
    if len(set(new.get("deciles", ()))) > 1 and (deciles := figure(history, "deciles")):
        cuts = [*new["deciles"], *deciles[-1]]
        below, *before = (np.searchsorted(one[1:], cuts, "right") * DECILES[1] for one in [new["deciles"], *deciles])
        yield _split_distance(below, np.mean(before, axis=0)).max()


def _split_distance(share: Any, usual: Any) -> Floats:
    """The distance between two ways of splitting the rows in two, from the shares on one side."""
    return total_variation(np.stack([share, 1 - share], -1), np.stack([usual, 1 - usual], -1))
