"""The terms of `auto`: class shares in the cells of a group, shrunk toward what smaller groups predict.

A group is a chain of features. Each level adds one, and so splits the cells of the level before it:

    base(c)  ∝  Q(c | the features before) · (Q(c | the new feature) / P(c)) ** naive
    Q(c)     =  (n(cell, c) + m · base(c)) / (n(cell) + m)

The level's term is log Q − log base. With `naive` that is log dd, up to an amount that is the same for every
class. In a thin or empty cell it vanishes.
"""

from typing import NamedTuple

import numpy as np

from dnb.counting.jit import Floats
from dnb.counting.labels import over_classes

_LEAST_SHARE = 1e-9


class Level(NamedTuple):
    """One step of a chain."""

    feature: int
    naive: bool  # whether the base takes the feature's evidence as independent, or as already told
    strength: float  # m, in rows of a class of typical rarity


Chain = tuple[Level, ...]


def alone(feature: int) -> Chain:
    """The chain whose shares are a feature's own evidence, for the bases of others."""
    return (Level(feature, False, 2.0),)


def pseudo_rows(prior: Floats) -> float:
    """How many rows hold one row of a typical class other than the commonest."""
    return float((len(prior) - 1) / np.sort(prior)[:-1].sum())


def base_shares(before: Floats, lift: Floats | None) -> Floats:
    """What a level expects of its cells (cell, class)."""
    base = np.maximum(before if lift is None else before * lift, _LEAST_SHARE)
    return np.asarray(base / over_classes(base)[:, None])


def shrunk_shares(counts: Floats, base: Floats, m: float) -> Floats:
    """Q (cell, class)."""
    shares = counts + m * base
    return np.asarray(shares / over_classes(shares)[:, None])
