"""Checks on the labels. A gate cannot make these: a model spoilt by bad labels wins on bad labels."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile

import numpy as np
from scipy.special import betainc

from dnb.jit import Floats

Classes = Mapping[str, int]
"""The rows of each class in a period."""

_LEAST_KNOWN = 1000  # labelled rows, before a new label is a surprise
_LOST = 0.45  # A class is lost if less than this is left of its usual share.
_CHANCE = 1e-4
_LEAST_GONE = 15  # the rows that a class would have had at its lowest share so far
_HISTORY = 28  # periods
_LEAST_PERIODS = 6


def stray_labels(new: Classes, known: Classes) -> Iterator[tuple[str, str]]:
    """The labels that no earlier row had, unless classes are so many that new ones keep coming."""
    total, rare = sum(known.values()), sum(rows for rows in known.values() if rows <= 2)
    for label, rows in new.items():
        expected = sum(new.values()) * rare / max(total, 1)  # Good and Turing's estimate
        if total >= _LEAST_KNOWN and label not in known and rows > 5 * expected + 3 * bool(rare):
            yield label, f"has the label {label!r} in {rows:,} rows, which no earlier row had"


def lost_classes(
    new: Classes, history: Sequence[Classes], likes: Sequence[Classes], usual_rows: float | None
) -> Iterator[tuple[str, float, str]]:
    """The classes that fall short, each with what is left of its usual odds.

    One that is too rare to be missed in a single period is looked for in all the periods since it was last seen.
    """
    labels = sorted({label for one in history for label in one})
    for label in labels:
        without = [] if new.get(label) else list(takewhile(lambda one: not one.get(label), reversed(history)))  # noqa: B023
        counts, sizes = _counts(history[: len(history) - len(without)][-_HISTORY:], label)
        usual, count = counts.sum() / sizes.sum(), new.get(label, 0)
        if len(likes) >= 2:
            usual = min(usual, sum(one.get(label, 0) + 1 for one in likes) / sum(sum(one.values()) for one in likes))
        rows = sum(sum(one.values()) for one in (new, *without))
        # The share of a common class swings as widely as that of the others, in the odds.
        sides = [counts, sizes - counts] if (sizes - counts).sum() >= _LEAST_KNOWN / 5 else [counts]
        share, dispersion = count / rows, max(_dispersion(one, sizes) for one in sides) / (1 + len(without)) ** 0.5
        # If a common class loses rows, its share falls less than its odds do, and the period shrinks.
        has_shrunk = count < _LOST * usual * (usual_rows or 0) and share * (1 - usual) < _LOST * usual * (1 - share)
        is_low = share < _LOST * usual or has_shrunk
        is_gone = not count and rows * (counts / sizes).min() > _LEAST_GONE
        if is_gone or (is_low and _chance_of_at_most(count, rows * usual, dispersion) < 2 * _CHANCE / len(labels)):
            since = f" in {len(without) + 1} periods" if without else ""
            left = share * (1 - usual) / (usual * (1 - share))
            yield label, left, f"has {share:.1%} of class {label!r}{since}, where {usual:.1%} is usual"


def short_of_a_class(periods: Sequence[Classes]) -> str | None:
    """A class whose share keeps falling toward the newest period, as it does where labels take time to arrive."""
    if len(periods) < _LEAST_PERIODS:
        return None
    for label in sorted({label for one in periods for label in one}):
        counts, sizes = _counts(periods, label)
        for length in 2, 4, 8, 16:
            if 3 * length > len(periods):
                break
            older, middle, newest = (
                (counts[part].sum(), sizes[part].sum())
                for part in (slice(-2 * length), slice(-2 * length, -length), slice(-length, None))
            )
            dispersion = _dispersion(counts[: -2 * length], sizes[: -2 * length]) / length**0.5
            if _is_lower(newest, middle, dispersion) and _is_lower(middle, older, dispersion):
                return label
    return None


def _is_lower(one: tuple[float, float], other: tuple[float, float], dispersion: float) -> bool:
    expected = one[1] * other[0] / other[1]
    return one[0] < 0.85 * expected and _chance_of_at_most(one[0], expected, dispersion + 1 / other[0]) < 0.01


def _counts(periods: Sequence[Classes], label: str) -> tuple[Floats, Floats]:
    """The rows of one class in each period, and those of all classes."""
    counts, sizes = [one.get(label, 0) for one in periods], [sum(one.values()) for one in periods]
    return np.array(counts, float), np.array(sizes, float)


def _dispersion(counts: Floats, sizes: Floats) -> float:
    """How much a share varies between periods beyond chance, as a squared coefficient of variation.

    Few periods may have missed some of it, and get more room.
    """
    usual = max(counts.sum() / sizes.sum(), 1e-12)
    excess = sizes @ (counts / sizes - usual) ** 2 - (len(sizes) - 1) * usual * (1 - usual)
    return float(max(excess, 0) / sizes.sum() / usual**2 * (1 + 8 / len(sizes)) + 1 / max(counts.sum(), 1))


def _chance_of_at_most(count: float, expected: float, dispersion: float) -> float:
    """By the negative binomial distribution."""
    return float(betainc(1 / dispersion, count + 1, 1 / (1 + dispersion * expected)))
