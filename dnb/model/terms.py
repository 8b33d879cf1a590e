"""Terms: tables from the codes of a few views to a score for each class. Every structure is made of these."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from dnb.counting.views import Axes
from dnb.jit import Floats, Integers

_DENSE_SCORES = 1 << 18
_JOINED_SCORES = 1 << 13
_HOSTS_TRIED = 16


@dataclass(frozen=True, eq=False)
class Lookup:
    """Scores (cell, class) for the cells of `shape`, whose axes are `views` with their unknown codes.

    `cells` lists the cells that have a row, in ascending order, or is None if all do. Any other cell adds nothing, and
    neither does the lookup as a whole where one of the views in `gates` is unknown.
    """

    views: Axes
    shape: tuple[int, ...]
    cells: Integers | None
    scores: Floats
    gates: Axes = ()

    def scaled(self, factor: float) -> "Lookup":
        """The lookup times a number."""
        return replace(self, scores=self.scores * factor)

    def densified(self) -> "Lookup":
        """The same lookup with a row for every cell, which is faster, if that is few or not many more."""
        classes, size = self.scores.shape[1], prod(self.shape)
        if self.cells is None or size * classes > max(_JOINED_SCORES, min(3 * self.scores.size, _DENSE_SCORES)):
            return self
        scores = np.zeros((prod(self.shape), self.scores.shape[1]))
        scores[self.cells] = self.scores
        return replace(self, cells=None, scores=scores)


@dataclass(frozen=True, eq=False)
class Term:
    """A part of the score that depends on a few views. It is the sum of its lookups, of which most terms have one.

    The last view is the term's node, and the others are that node's parents.
    """

    views: Axes
    lookups: Sequence[Lookup]


def numbers_in(scores: Floats) -> int:
    """How many numbers some scores (cell, class) come to. Only odds matter, so the first class needs none."""
    return int(np.count_nonzero(scores[:, 1:] != scores[:, :1]))


def fits_dense(shape: Sequence[int], occupied: int, class_count: int) -> bool:
    """Whether to hold a table whole: if it is small, or if half of its cells are occupied anyway."""
    return prod(shape) <= max(_DENSE_SCORES // class_count, 2 * occupied)


def joined(lookups: Sequence[Lookup]) -> list[Lookup]:
    """Fewer lookups with the same sum.

    A dense one is added into another that has all of its views, or failing that, into one whose table
    over the views of both would still fit the fastest cache.
    """
    rest = [lookup for lookup in lookups if lookup.cells is not None or lookup.gates]
    dense = [lookup for lookup in lookups if lookup.cells is None and not lookup.gates]
    hosts: list[Lookup] = []
    hosts_with: dict[int, list[int]] = defaultdict(list)
    for lookup in sorted(dense, key=lambda lookup: (-len(lookup.views), -len(lookup.scores))):
        recent = range(max(len(hosts) - _HOSTS_TRIED, 0), len(hosts))
        near = sorted({*recent, *(host for view in lookup.views for host in hosts_with[view])})
        growth = {host: prod(_axes(hosts[host], lookup).values()) // len(hosts[host].scores) for host in near}
        fitting = [at for at in near if growth[at] == 1 or growth[at] * hosts[at].scores.size <= _JOINED_SCORES]
        host = min(fitting, key=growth.__getitem__, default=len(hosts))
        hosts[host : host + 1] = [_sum(hosts[host], lookup) if fitting else lookup]
        for view in lookup.views:
            hosts_with[view].append(host)
    return hosts + rest


def _axes(*lookups: Lookup) -> dict[int, int]:
    return {view: size for lookup in lookups for view, size in zip(lookup.views, lookup.shape, strict=True)}


def _sum(*lookups: Lookup) -> Lookup:
    axes = _axes(*lookups)
    table = np.zeros((*axes.values(), lookups[0].scores.shape[1]))
    for lookup in lookups:
        own = [list(axes).index(view) for view in lookup.views]
        np.moveaxis(table, own, range(-len(own) - 1, -1))[...] += lookup.scores.reshape(*lookup.shape, -1)
    return Lookup(tuple(axes), tuple(axes.values()), None, table.reshape(-1, table.shape[-1]))
