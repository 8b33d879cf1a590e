"""Checks on each feature: the figures of a column in one period, and whether they are like those of others."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from math import sqrt
from typing import Any

import numpy as np

from dnb.evaluation.drift import total_variation
from dnb.jit import Floats
from dnb.pipeline.validation.sketches import Features, Sketch

Figures = dict[str, Any]
"""Of a column: `rows`, `null`, `varied`, `in_runs`; and `top` for its commonest values, or `deciles` and `scale`."""

_DECILES = np.linspace(0, 1, 11)
_TOP_VALUES = 24
_NULL_SHARE = 0.5
_LEAST_VARIED = 20  # the rows that should differ from the commonest value, before their absence is a fault
_SCALE = 20
_UNSEEN_SHARE = 0.8
_LEAST_DRIFT = 0.15


def figures_by_column(sketch: Sketch, features: Features) -> dict[str, Figures]:
    """The figures of each feature, as JSON holds them."""
    weights, ways = sketch.weights, features.items()
    return {name: _figures(cells, weights, way) for (name, way), cells in zip(ways, sketch.cells, strict=True)}


def column_faults(new: Figures, history: Sequence[Figures], *, is_partial: bool = False) -> Iterator[tuple[str, str]]:
    """Each way in which a column is unlike all its `history`, and its words.

    Part of a period may have few of its values.
    """
    rows, high = new["rows"], max(_each(history, "null"))
    if (new["null"] == 1 and rows * (1 - high) >= 10) or new["null"] > high + max(_NULL_SHARE, 2 / sqrt(rows)):
        yield "null", f"{new['null']:.0%} null, where up to {high:.0%} is usual"
    if "varied" not in new or not (varied := _each(history, "varied")):
        return
    present = rows * (1 - new["null"])
    if present * min(varied) >= _LEAST_VARIED and new["varied"] < min(varied) / 10:
        if not (is_partial and any(_each(history, "in_runs"))):
            yield "stuck", f"stuck at {new['deciles'][5]:.4g}" if "deciles" in new else "stuck at one value"
    elif present >= _LEAST_VARIED and "scale" in new and (scales := _each(history, "scale")):
        steady = max(scales) < _SCALE * min(scales) or min(varied) > 0
        if steady and not min(scales) / _SCALE <= new["scale"] <= max(scales) * _SCALE:
            yield "scale", f"around {new['scale']:.4g}, where {min(scales):.4g} to {max(scales):.4g} is usual"
        elif min(varied) > 0 and _is_negated(new["deciles"], _each(history, "deciles"), present):
            yield "negated", "negated"


def new_values(new: Figures, history: Sequence[Figures]) -> float:
    """The share of rows whose values were never among the commonest, if that is nearly all; and else 0."""
    tops = _each(history, "top")
    share = sum(share for value, share in new.get("top", {}).items() if not any(value in top for top in tops))
    return float(share) if tops and share > _UNSEEN_SHARE else 0.0


def drift(new: Figures, history: Sequence[Figures]) -> float:
    """A column's distance, from 0 to 1, from the mean of its history, if chance would not take it so far; or else 0."""
    distance = max(map(float, _distances(new, history)))
    return round(distance, 3) if distance > _LEAST_DRIFT + sqrt(10 / new["rows"]) else 0.0


def _figures(cells: np.ndarray, weights: Floats, way: str) -> Figures:
    is_there = ~np.isnan(cells)
    figures: Figures = {"rows": len(cells), "null": float(weights @ ~is_there / max(weights.sum(), 1e-9))}
    if not is_there.any():
        return figures | {"rows": max(len(cells), 1), "null": 1.0}
    values, places = np.unique(np.nan_to_num(cells[is_there]), return_inverse=True)
    shares = np.bincount(places, weights[is_there]) / weights[is_there].sum()
    alike = np.mean(places[1:] == places[:-1]) if len(places) > 1 else 1
    figures |= {"varied": round(1 - float(shares.max()), 9), "in_runs": bool(alike > (1 + shares @ shares) / 2)}
    if way in ("category", "hour"):
        top = np.argsort(-shares, kind="stable")[:_TOP_VALUES]
        return figures | {"top": {f"{values[at]:.0f}": round(float(shares[at]), 4) for at in top}}
    figures["deciles"] = _quantiles(values, shares, _DECILES)
    if (order := np.argsort(np.abs(values))[np.sort(np.abs(values)) > 0]).size:
        (figures["scale"],) = _quantiles(np.abs(values[order]), shares[order], np.array([0.5]))
    return figures


def _quantiles(ascending: np.ndarray, weight: np.ndarray, shares: np.ndarray) -> list[float]:
    running = np.cumsum(weight)
    return list(ascending[np.searchsorted(running, shares * running[-1]).clip(max=len(running) - 1)].tolist())


def _each(history: Iterable[Figures], name: str) -> list[Any]:
    return [figures[name] for figures in history if name in figures]


def _is_negated(deciles: Sequence[float], history: Sequence[Sequence[float]], rows: float) -> bool:
    """Whether a column has a sign that it never had, or is unlike its past but like that past's mirror image."""
    lows, highs = [one[0] for one in history], [one[-1] for one in history]
    if (min(lows) >= 0 and deciles[-1] <= 0) or (max(highs) <= 0 and deciles[0] >= 0):
        return True
    mirrored, chance = [-value for value in reversed(deciles)], 1.5 / sqrt(rows)
    distances = [_kolmogorov(one, [other]) for one in (deciles, mirrored) for other in history]
    own, of_mirror = distances[: len(history)], distances[len(history) :]
    return min(own) > 0.25 + chance and float(np.median(of_mirror)) < 0.15 + chance


def _distances(new: Figures, history: Sequence[Figures]) -> Iterator[float | Floats]:
    """A column with one value in a period, such as the weekday, is meant to change, as is a serial number."""
    yield abs(new["null"] - np.mean(_each(history, "null")))
    if len(new.get("top", ())) > 1 and (tops := _each(history, "top")):
        shares, *usual = ([one.get(value, 0) for value in {**new["top"], **tops[-1]}] for one in [new["top"], *tops])
        yield total_variation(shares, np.mean(usual, axis=0))
    deciles = _each(history, "deciles")
    is_serial = len(deciles) > 1 and all(one[-1] <= later[0] for one, later in pairwise(deciles))
    if len(set(new.get("deciles", ()))) > 1 and deciles and not is_serial:
        yield _kolmogorov(new["deciles"], deciles)


def _kolmogorov(deciles: Sequence[float], others: Sequence[Sequence[float]]) -> float:
    """Kolmogorov's distance between one distribution and the mean of others, by their deciles."""
    cuts = [*deciles, *others[-1]]
    below, *before = (np.searchsorted(one[1:], cuts, "right") * _DECILES[1] for one in [deciles, *others])
    return float(np.abs(below - np.mean(before, axis=0)).max())
