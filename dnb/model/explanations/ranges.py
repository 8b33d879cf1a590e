"""Ranges of a number as a person would give them: few, cut where the effect changes, and with round bounds."""

from collections.abc import Iterator
from decimal import Decimal
from itertools import pairwise
from math import ceil, floor, inf, isfinite, log10
from typing import NamedTuple

import numpy as np

from dnb.jit import Floats, Integers
from dnb.model.encoders import Bins, Encoder
from dnb.model.explanations.attribution import Attribution

MOST_RANGES = 6
_MOST_CANDIDATES = 512  # places to cut, whose square is the work
_LEAST_GAIN = 0.002  # of the effect's variance, for one more range
_ROUNDING_LOSS = 0.01  # of that variance, for a rounder bound
_HUGE = 1e307  # Twice this is still finite.
_COUNTABLE = 100  # Below this, "30 to 39" reads better than "30 to under 40".


class Range(NamedTuple):
    """The numbers from `low` up to but not including `high`. With `whole`, it is worded for whole numbers."""

    low: float
    high: float
    whole: bool = False

    def label(self) -> str:
        """The range alone, such as `≥ 0.85`, `2`, `30 to 39` or `0.5 to < 0.85`."""
        low, relation, high = self._words()
        if not high:
            return f"≥ {low}" if low else "any number"
        if not low:
            return f"{relation} {high}"
        if low == high:
            return low
        return f"{low} to < {high}" if relation == "<" else f"{low} to {high}"

    def statement(self, name: str) -> str:
        """The range of a feature, such as `use ≥ 0.85`, `late = 2` or `30 ≤ age ≤ 39`."""
        low, relation, high = self._words()
        if low and high:
            return f"{name} = {low}" if low == high else f"{low} ≤ {name} {relation} {high}"
        return f"{name} {self.label()}" if low or high else f"{name} is not missing"

    def _words(self) -> tuple[str, str, str]:
        low, high = (ceil(one) if self.whole and isfinite(one) else one for one in (self.low, self.high))
        if self.whole and (abs(high) < _COUNTABLE or high - low == 1):
            return _number(low), "≤", _number(high - 1)
        return _number(low), "<", _number(high)


def holds_whole_numbers(encoder: Encoder) -> bool:
    """Whether a numeric feature held whole numbers in training, by its type or else by where it was cut."""
    assert isinstance(encoder.coding, Bins)
    if encoder.input.part == "hour" or (encoder.input.type or "").startswith(("int", "uint")):
        return True
    cuts = encoder.coding.cuts
    return bool((cuts % 0.5 == 0).all() and ((cuts[:-1] % 1 == 0.5) & (cuts[:-1] + 1 == cuts[1:])).any())


def exact_ranges(encoder: Encoder, starts: Integers) -> list[Range]:
    """The ranges of the runs of bins that begin at `starts`, the first of which is 0."""
    assert isinstance(encoder.coding, Bins)
    bounds, whole = [-inf, *encoder.coding.cuts[starts[1:] - 1].tolist(), inf], holds_whole_numbers(encoder)
    return [Range(low, high, whole) for low, high in pairwise(bounds)]


class BroadRanges(NamedTuple):
    """A few ranges that hold all numbers between them."""

    ranges: list[Range]
    overlaps: Floats  # (bin, range): about how the rows of each of the encoder's bins fall into the ranges


def broad_ranges(encoder: Encoder, at: int, attribution: Attribution) -> BroadRanges:
    """The broad ranges of the numeric feature at a position. Their bounds need not be cuts of its encoder."""
    assert isinstance(encoder.coding, Bins)
    shares, effects = attribution.shares[at][:-2], attribution.balanced(attribution.effects[at][:-2])
    # A feature that acts only with others has no effect to follow, and is then cut into ranges of equal shares.
    ranks = (np.cumsum(shares) - shares / 2) * np.sqrt(attribution.interaction_variances[at])
    values, whole = np.column_stack([effects, ranks]), holds_whole_numbers(encoder)
    cuts = np.ceil(encoder.coding.cuts) if whole else encoder.coding.cuts
    edges, starts = _edges(cuts, whole), _steps(values, shares)
    means = np.add.reduceat(values * shares[:, None], starts) / np.add.reduceat(shares + 1e-300, starts)[:, None]
    errors = shares[:, None] * ((values[:, None] - means) ** 2).sum(axis=2)  # (bin, range that it is put in)
    spare = _ROUNDING_LOSS * (shares @ (values - shares @ values) ** 2).sum()

    bounds = [-inf, *cuts[starts[1:] - 1].tolist(), inf]
    for step in range(1, len(starts)):
        cut, is_below = bounds[step], np.arange(len(shares)) < starts[step]
        for bound in _roundings(cut):
            loss = (_shares_below(edges, bound) - is_below) @ (errors[:, step - 1] - errors[:, step])
            if bounds[step - 1] < bound < bounds[step + 1] and loss <= spare:
                bounds[step] = bound
                break
    bounds = sorted(set(bounds))
    overlaps = np.diff([_shares_below(edges, bound) for bound in bounds], axis=0).T
    return BroadRanges([Range(low, high, whole) for low, high in pairwise(bounds)], overlaps)


def _edges(cuts: Floats, whole: bool) -> Floats:
    """The edges of all bins. How far the outer two reach is not known, so they are taken to be narrow."""
    if not len(cuts):
        return np.array([0.0, 1.0])
    cuts = cuts.clip(-_HUGE, _HUGE)
    narrow = np.abs(cuts) / (100 if whole else 10)  # Whole numbers, such as years, may all lie close to a cut.
    first, last = (np.diff(cuts) if len(cuts) > 1 else narrow)[[0, -1]]
    return np.array([cuts[0] - first, *cuts, cuts[-1] + last])


def _shares_below(edges: Floats, bound: float) -> Floats:
    """The share of each bin that lies below a bound, if its rows are spread evenly."""
    lows, widths = edges[:-1], np.diff(edges)
    below = np.clip(bound, lows, edges[1:]) - lows
    return np.asarray(np.divide(below, widths, out=(lows < bound) * 1.0, where=widths > 0))


def _roundings(cut: float) -> Iterator[float]:
    """Numbers near a cut, from the roundest: of one digit, then of two that end in 5, then of any two, and so on."""
    if not 1 / _HUGE < abs(cut) < _HUGE:
        return
    for digits in range(6):
        for multiple in 10, 5:
            unit = multiple * Decimal(10) ** (floor(log10(abs(cut))) - digits - 1)
            yield float(round(Decimal(cut) / unit) * unit)


def _steps(values: Floats, shares: Floats) -> Integers:
    """Where the steps begin, of the few that fit some values (bin, dimension) with the least squared error."""
    jumps = np.abs(np.diff(values, axis=0)).sum(axis=1)
    largest = np.argsort(-jumps, kind="stable")[: min(_MOST_CANDIDATES, np.count_nonzero(jumps > 1e-12))]
    places = np.array([0, *np.sort(largest) + 1, len(values)])
    mass = np.append(0, np.cumsum(shares))[places]
    sums = np.pad(np.cumsum(values * shares[:, None], axis=0), ((1, 0), (0, 0)))[places]
    widths, squares = mass - mass[:, None], (sums**2).sum(axis=1)
    explained = (squares + squares[:, None] - 2 * sums @ sums.T) / np.maximum(widths, 1e-9)
    explained[widths < 1e-9] = -inf  # by (start, end) of a step, which must hold some rows

    best, paths = explained[0], [[0]] * len(places)
    least_gain = _LEAST_GAIN * ((shares @ values**2).sum() - best[-1]) + 1e-15
    for _ in range(MOST_RANGES - 1):
        totals = best[:, None] + explained
        if not totals[:, -1].max() > best[-1] + least_gain:
            break
        best, paths = totals.max(axis=0), [[*paths[start], start] for start in totals.argmax(axis=0).tolist()]
    return np.asarray(places[paths[-1]])


def _number(value: float) -> str:
    """A bound in full, or nothing for no bound."""
    return repr(float(value) + 0.0).removesuffix(".0") if isfinite(value) else ""
