"""Groups of related rows: those to leave out of a row's counts, and those to keep apart as the check."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dnb.counting.hashing import Hashes, numbered, uniform
from dnb.counting.sample import Sample
from dnb.counting.words import Bag
from dnb.jit import Floats, Integers

CHECK_SHARE = 0.1
CHECK_OBSERVATIONS = 300  # A small sample gives the check up to twice its share, to have so many.
_LEAST_GROUPS = 5  # With fewer entities or periods, holding one out would leave too little to learn from.
_UNUSUAL = 0.25  # the most by which the log of a class's share in the check may differ from the usual
_CHECK = 1  # the purpose of its random numbers


class Groups(NamedTuple):
    """Partitions of the rows. The counts of a row's groups, each times its sign, add up to those related to it."""

    orders: Integers  # (partition, place): the rows, group by group
    ends: np.ndarray  # (partition, place): whether a group ends here
    signs: Integers

    @classmethod
    def of_each_row(cls, rows: int) -> "Groups":
        """The partition in which every row is alone."""
        return cls(np.arange(rows, dtype=np.uint32)[None], np.ones((1, rows), np.bool_), np.ones(1, np.int64))

    def of(self, bag: Bag) -> "Groups":
        """The same partitions of the rows' words."""
        numbers = Bag(bag.starts, np.arange(len(bag.codes), dtype=np.uint32))
        orders = [numbers.take(order) for order in self.orders]
        ends = np.zeros((len(self.ends), len(bag.codes) + 1), bool)
        for words, of_rows, of_words in zip(orders, self.ends, ends, strict=True):
            of_words[words.starts[1:][of_rows]] = True
        return Groups(np.array([words.codes for words in orders]), np.ascontiguousarray(ends[:, 1:]), self.signs)


def groups_of(entities: Integers, periods: Integers, *, recurring: bool) -> Groups:
    """Without any partition, a row is related to itself alone."""
    partitions = [(entities, 1)] if entities.max() + 1 < len(entities) and (recurring or not periods.any()) else []
    if periods.any():
        partitions += [(periods, 1), *((entities * np.int64(256) + periods, -1) for _ in partitions)]
    orders = [np.argsort(groups, kind="stable") for groups, _ in partitions]
    ends = [
        np.diff(groups[order].astype(np.int64), append=-1) != 0
        for (groups, _), order in zip(partitions, orders, strict=True)
    ]
    shape = len(partitions), len(entities)
    signs = np.array([sign for _, sign in partitions], np.int64)
    return Groups(np.array(orders, np.uint32).reshape(shape), np.array(ends, np.bool_).reshape(shape), signs)


@dataclass(frozen=True)
class CheckRule:
    """The check is the rows of some `periods` whose entity's random number is under `share`. None stands for any."""

    periods: range | None
    share: float | None
    by_key: bool  # or else by the row's content
    correlation: float = 0.0  # between the labels of two rows of one period

    def split(self, hashes: Hashes, entities: Hashes, periods: Integers) -> tuple[np.ndarray, np.ndarray]:
        """Which rows are in the check, and which are related to no row of it."""
        sides = [] if self.periods is None else [(periods >= self.periods.start) & (periods < self.periods.stop)]
        sides += [] if self.share is None else [uniform(entities if self.by_key else hashes, _CHECK) < self.share]
        return np.all(sides, axis=0), ~np.any(sides, axis=0)


def check_rule(sample: Sample, share: float, *, recurring: bool) -> CheckRule:
    """The rule that gives the check about a `share` of a sample: its latest periods, or some entities, or both."""
    entity_count, period_count = numbered(sample.extras["entity"])[1], int(sample.extras["period"].max()) + 1
    periods, by_key, correlation = None, entity_count >= _LEAST_GROUPS, 0.0
    if period_count >= _LEAST_GROUPS:
        share = 2.5 * CHECK_SHARE if recurring else share  # The check is then just where the two shares meet.
        counts = replace(sample.outcomes, weights=None).count(sample.extras["period"], period_count)
        periods, correlation = _latest_usual(counts, max(round(share * period_count), 1)), _correlation(counts)
        if not recurring:
            return CheckRule(periods, None, by_key, correlation)
    share = max(share, min(CHECK_SHARE, CHECK_OBSERVATIONS / entity_count))
    chances = np.sort(uniform(sample.extras["entity"] if by_key else sample.hashes, _CHECK))
    least = np.searchsorted(chances, chances[0], "right")  # The first entity is in, unless it is the only one.
    share = float(np.append(chances, 0)[max(round(share * len(chances)), least)])
    return CheckRule(periods, share, by_key, correlation)


def _correlation(counts: Floats) -> float:
    """The intraclass correlation of the labels, from their counts (period, class): Pearson's χ² beyond chance."""
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    chi_squared = (np.square(counts - expected) / np.maximum(expected, 1e-9)).sum() / (counts.shape[1] - 1)
    return float(max(chi_squared - 2 * len(counts), 0) / counts.sum())


def _latest_usual(counts: Floats, length: int) -> range:
    """The latest run of periods whose class shares are like the others'. The very latest may still lack some labels."""
    runs = [range(start, start + length) for start in range(len(counts) - length, -1, -1)]
    found = np.array([counts[run].sum(axis=0) for run in runs])
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    expected = found.sum(axis=1, keepdims=True) * np.median(shares, axis=0)
    excess = np.abs(np.log((found + 1) / (expected + 1))) - 3 / np.sqrt(expected + 1)  # beyond three standard errors
    return runs[int(np.maximum(excess.max(axis=1), _UNUSUAL).argmin())]
