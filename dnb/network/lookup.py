"""The one form that every term of every structure takes: a table from codes to a log-factor per class."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from dnb.counting.groups import GroupCounts
from dnb.counting.jit import Floats, Integers

_DENSE_FACTORS = 1 << 18
_JOINED = 1 << 13
_HOSTS_TRIED = 16


@dataclass(frozen=True, eq=False)
class Lookup:
    """Log-factors (cell, class) for the cells of `shape`, whose axes are `features` with their voids.

    `cells` lists the cells that have a row, in ascending order, or is None if all do. Any other cell adds nothing, and
    neither does the lookup as a whole where one of the features in `gates` is void.
    """

    features: tuple[int, ...]
    shape: tuple[int, ...]
    cells: Integers | None
    factors: Floats
    gates: tuple[int, ...] = ()

    def scaled(self, factor: float) -> "Lookup":
        """The lookup times a number."""
        return replace(self, factors=self.factors * factor)

    def densified(self) -> "Lookup":
        """The same lookup with a row for every cell, which is faster, if that is few or not many more."""
        classes, size = self.factors.shape[1], prod(self.shape)
        if self.cells is None or size * classes > max(_JOINED, min(3 * self.factors.size, _DENSE_FACTORS)):
            return self
        factors = np.zeros((prod(self.shape), self.factors.shape[1]))
        factors[self.cells] = self.factors
        return replace(self, cells=None, factors=factors)


@dataclass(frozen=True, eq=False)
class Term:
    """A part of the score that depends on a few features, the last of which is its node."""

    features: tuple[int, ...]
    weight: float
    counts: GroupCounts
    lookups: Sequence[Lookup]  # whose sum it is, the weight included


def fits_dense(shape: Sequence[int], occupied: int, class_count: int) -> bool:
    """Whether to hold a table whole: if it is small, or if half of its cells are occupied anyway."""
    return prod(shape) <= max(_DENSE_FACTORS // class_count, 2 * occupied)


def joined(lookups: Sequence[Lookup]) -> list[Lookup]:
    """Fewer lookups with the same sum.

    A dense one is added into another that has all of its features, or failing that, into one whose table
    over the features of both would still fit the fastest cache.
    """
    rest = [lookup for lookup in lookups if lookup.cells is not None or lookup.gates]
    dense = [lookup for lookup in lookups if lookup.cells is None and not lookup.gates]
    hosts: list[Lookup] = []
    hosts_with: dict[int, list[int]] = defaultdict(list)
    for lookup in sorted(dense, key=lambda lookup: (-len(lookup.features), -len(lookup.factors))):
        recent = range(max(len(hosts) - _HOSTS_TRIED, 0), len(hosts))
        near = sorted({*recent, *(host for feature in lookup.features for host in hosts_with[feature])})
        growth = {host: prod(_axes(hosts[host], lookup).values()) // len(hosts[host].factors) for host in near}
        fitting = [host for host in near if growth[host] == 1 or growth[host] * hosts[host].factors.size <= _JOINED]
        host = min(fitting, key=growth.__getitem__, default=len(hosts))
        hosts[host : host + 1] = [_sum(hosts[host], lookup) if fitting else lookup]
        for feature in lookup.features:
            hosts_with[feature].append(host)
    return hosts + rest


def _axes(*lookups: Lookup) -> dict[int, int]:
    return {feature: size for lookup in lookups for feature, size in zip(lookup.features, lookup.shape, strict=True)}


def _sum(*lookups: Lookup) -> Lookup:
    axes = _axes(*lookups)
    table = np.zeros((*axes.values(), lookups[0].factors.shape[1]))
    for lookup in lookups:
        own = [list(axes).index(feature) for feature in lookup.features]
        np.moveaxis(table, own, range(-len(own) - 1, -1))[...] += lookup.factors.reshape(*lookup.shape, -1)
    return Lookup(tuple(axes), tuple(axes.values()), None, table.reshape(-1, table.shape[-1]))
