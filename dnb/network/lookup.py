"""The one form that every term of every structure takes: a table from codes to a log-factor per class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from dnb.counting.jit import Floats, Integers

_DENSE_FACTORS = 1 << 18


@dataclass(frozen=True, eq=False)
class Lookup:
    """Log-factors (cell, class) for the cells of `shape`, whose axes are `features` with their voids.

    `cells` lists the cells that have a row, or is None if all do. Any other cell adds nothing, and
    neither does the lookup as a whole where one of the features in `gates` is void.
    """

    features: tuple[int, ...]
    shape: tuple[int, ...]
    cells: Integers | None
    factors: Floats
    gates: tuple[int, ...] = ()

    def densified(self) -> "Lookup":
        """The same lookup with a row for every cell, which is faster, if that is not too many."""
        if self.cells is None or not fits_dense(self.shape, self.factors.shape[1]):
            return self
        factors = np.zeros((prod(self.shape), self.factors.shape[1]))
        factors[self.cells] = self.factors
        return replace(self, cells=None, factors=factors)


def fits_dense(shape: Sequence[int], class_count: int) -> bool:
    """Whether a table of this shape is small enough to hold whole."""
    return prod(shape) * class_count <= _DENSE_FACTORS


def absorbed(lookups: Sequence[Lookup]) -> list[Lookup]:
    """Fewer lookups with the same sum: a dense one is added into any other that has all of its features."""
    rest = [lookup for lookup in lookups if lookup.cells is not None or lookup.gates]
    dense = [lookup for lookup in lookups if lookup.cells is None and not lookup.gates]
    hosts: list[Lookup] = []
    hosts_with: dict[int, list[Lookup]] = {}
    for lookup in sorted(dense, key=lambda lookup: -len(lookup.features)):
        wanted = set(lookup.features)
        host = next((host for host in hosts_with.get(lookup.features[0], []) if wanted <= set(host.features)), None)
        if host is None:
            hosts.append(replace(lookup, factors=lookup.factors.copy()))
            for feature in lookup.features:
                hosts_with.setdefault(feature, []).append(hosts[-1])
        else:
            table = host.factors.reshape(*host.shape, -1)
            axes = [host.features.index(feature) for feature in lookup.features]
            np.moveaxis(table, axes, range(-len(axes) - 1, -1))[...] += lookup.factors.reshape(*lookup.shape, -1)
    return hosts + rest
