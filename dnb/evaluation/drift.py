"""Drift: how far some rows are from others."""

import numpy as np
from numpy.typing import ArrayLike

from dnb.jit import Floats


def total_variation(first: ArrayLike, second: ArrayLike) -> Floats:
    """The share of rows that would have to change for one distribution to become another, along the last axis."""
    return np.asarray(np.abs(np.subtract(first, second)).sum(axis=-1) / 2)


def shares_of(counts: Floats) -> Floats:
    """Counts of any shape as one flat distribution."""
    return np.asarray(counts.ravel() / counts.sum())
