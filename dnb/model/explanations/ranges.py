"""Ranges of a number as a person would give them: few, cut where the effect changes, and with round bounds."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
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
_COUNTABLE = 10_000  # Below this, "30 to 39" reads better than "30 to under 40".


class Range(NamedTuple):
    """The numbers from `low` up to but not including `high`. With `whole`, it is worded for whole numbers."""

    low: float
    high: float
    whole: bool = False

    def label(self) -> str:
        """The range alone, such as `≥ 0.85`, `2`, `30 to 39` or `0.5 to < 0.85`."""
        low, relation, high = self._words()
        if low and high:
            return low if low == high else f"{low} to {'< ' * (relation == '<')}{high}"
        return f"≥ {low}" if low else f"{relation} {high}" if high else "any number"

    def statement(self, name: str) -> str:
        """The range of a feature, such as `use ≥ 0.85`, `late = 2` or `30 ≤ age ≤ 39`."""
        low, relation, high = self._words()
        if low and high:
            return f"{name} = {low}" if low == high else f"{low} ≤ {name} {relation} {high}"
        return f"{name} {self.label()}" if low or high else f"{name} is not missing"

    def _words(self) -> tuple[str, str, str]:
        low, high = (ceil(one) if self.whole and isfinite(one) else one for one in (self.low, self.high))
        if self.whole and (abs(high) < _COUNTABLE or high - low == 1) and (high % 100 or high - low == 1 or not high):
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


def broad_ranges(encoder: Encoder, at: int, attribution: Attribution) -> tuple[Integers, list[Range]]:
    """For the numeric feature at a position, the broad range of each of its bins, and those ranges.

    Bounds are rounded outward, so a range is true of every value in it, and neighbours may overlap a little.
    """
    assert isinstance(encoder.coding, Bins)
    shares, effects = attribution.shares[at][:-2], attribution.balanced(attribution.effects[at][:-2])
    # A feature that acts only with others has no effect to follow, and is then cut into ranges of equal shares.
    ranks = (np.cumsum(shares) - shares / 2) * np.sqrt(attribution.interaction_variances[at])
    starts = _steps(np.column_stack([effects, ranks]), shares)
    exact, cuts = exact_ranges(encoder, starts), encoder.coding.cuts.tolist()
    span = cuts[-1] - cuts[0] if len(cuts) > 1 else 0 if exact[0].whole else inf
    lows, highs = [-inf], []
    for below, above in pairwise(exact):
        cut = ceil(above.low) if above.whole else above.low
        down, up = _rounded(cut, min(below.high - below.low, above.high - above.low, span))
        lows.append(min(down, above.low) if down != cut else above.low)
        highs.append(max(up, above.low) if up != cut else above.low)
    ranges = [Range(low, high, exact[0].whole) for low, high in zip(lows, [*highs, inf], strict=True)]
    return np.searchsorted(starts, np.arange(len(shares)), "right") - 1, ranges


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


def _rounded(cut: float, room: float) -> tuple[float, float]:
    """A cut rounded down and up to two digits, or to as many more as keep it well within the room on each side."""
    exact = Decimal(repr(cut)).normalize()
    if len(exact.as_tuple().digits) <= 3 or not room:
        return cut, cut
    unit = Decimal(10) ** floor(log10(min(abs(cut) / 10, room / 5)))
    down, up = (float((exact / unit).to_integral_value(way) * unit) for way in (ROUND_FLOOR, ROUND_CEILING))
    return down, up


def _number(value: float) -> str:
    """A bound in full, or nothing for no bound."""
    return repr(float(value) + 0.0).removesuffix(".0") if isfinite(value) else ""
