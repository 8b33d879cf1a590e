"""What to call a cell's value, in the terms in which a feature sees it."""

import numpy as np
import pyarrow as pa

from dnb.network.columns import Bins, Column, Feature, Words


def value_names(column: Column, feature: Feature) -> pa.Array:
    """For each of the column's codes, the value's name or the range of the feature's bin that holds it."""
    coding, groups = column.coding, feature.codes[: column.coding.size]
    if isinstance(coding, Bins):
        edges = [None, *coding.cuts.tolist(), None]
        starts, ends = np.searchsorted(groups, groups, "left"), np.searchsorted(groups, groups, "right")
        names = [_interval(edges[start], edges[end]) for start, end in zip(starts, ends, strict=True)]
    elif isinstance(coding, Words):
        names = coding.values.to_pylist()
    else:
        shared = np.bincount(groups)[groups] > 1
        names = [
            text_of(value) + " (with others)" * bool(shared[at]) for at, value in enumerate(coding.values.to_pylist())
        ]
        names += ["(rare)"] * coding.pooled
    return pa.array([*names, "(missing)", "(unseen)"], pa.string())


def statements(column: Column, feature: Feature) -> pa.Array:
    """The same as phrases, such as `city = Oslo`, `age in [30, 40)` and `age >= 40`."""
    names = value_names(column, feature).to_pylist()
    relations = {"[": " in ", "<": " ", ">": " "} if column.is_numeric else {}
    usual = " has " if isinstance(column.coding, Words) else " = "
    return pa.array([column.name + relations.get(name[:1], usual) + name for name in names], pa.string())


def text_of(value: object) -> str:
    """A label or a category as text."""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _interval(low: float | None, high: float | None) -> str:
    if low is None:
        return "any number" if high is None else f"< {high:.15g}"
    return f">= {low:.15g}" if high is None else f"[{low:.15g}, {high:.15g})"
