"""The terms of `auto`: class shares in the cells of a table, shrunk toward what smaller tables predict.

A table's views form a chain. Each level adds one, and so splits the cells of the level before it:

    base(c)  ∝  Q(c | the views before) · (Q(c | the new view) / P(c)) ** naive
    Q(c)     =  (n(cell, c) + m · base(c)) / (n(cell) + m)

The level's term is log Q − log base. With `naive` that is log dd, up to an amount that is the same for every
class. In a thin or empty cell it vanishes.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from dnb.counting.counts import Counts
from dnb.counting.labels import over_classes
from dnb.counting.views import Axes
from dnb.jit import Floats, Integers
from dnb.model.counted.families import naive_lookup
from dnb.model.counted.pruning import pruned
from dnb.model.terms import Lookup, Term
from dnb.options import DEFAULT_ALPHA

_LEAST_SHARE = 1e-9


class Level(NamedTuple):
    """One step of a chain."""

    view: int
    naive: bool  # whether the base takes the view's evidence as independent, or as already told
    strength: float  # m, in rows of a class of typical rarity


Chain = tuple[Level, ...]


def alone(view: int) -> Chain:
    """The chain whose shares are a view's own evidence, for the bases of others."""
    return (Level(view, False, 2.0),)


def axes_of(chain: Chain) -> Axes:
    """The views of a chain."""
    return tuple(level.view for level in chain)


def longest(chains: Iterable[Chain]) -> list[Axes]:
    """The tables to count for some chains: those of two or more views that no other begins with."""
    tables = {axes_of(chain) for chain in chains if len(chain) > 1}
    return sorted(tables - {axes[:end] for axes in tables for end in range(len(axes))})


@dataclass(frozen=True, eq=False)
class WeightedChains:
    """A term for each table, which is the weighted sum of its chains.

    A chain on the view that naive Bayes has of a column is that model's own term, and its strength is alpha.
    """

    weights: Mapping[Chain, float]
    offsets: Floats  # by class: what fitting adds to the log prior
    units: Floats  # by class: the weight of one independent observation, in which counts are taken
    spare: float = 0.0  # the nats an observation that may be lost by dropping cells
    most_numbers: int | None = None  # in all the terms: only the cells that are worth most are kept
    signs: Mapping[int, int] = field(default_factory=dict)  # by column: which way the second class's odds may go
    alpha: ClassVar[float] = DEFAULT_ALPHA  # of the naive Bayes that the model is compared with

    @property
    def tables(self) -> list[Axes]:
        """The tables that must be counted."""
        return longest(self.weights)

    @cached_property
    def _by_term(self) -> dict[Axes, dict[Chain, float]]:
        """The chains of each term, with their weights."""
        found: dict[Axes, dict[Chain, float]] = {}
        for chain, weight in self.weights.items():
            found.setdefault(axes_of(chain), {})[chain] = weight
        return found

    def weight_of(self, term: Term) -> float:
        """A term's weight: the sum of those of its chains."""
        return sum(self._by_term.get(term.views, {}).values())

    def terms(self, counts: Counts) -> list[Term]:
        """The terms that some counts give."""
        prior = counts.classes.shares_in(self.units)
        unit = pseudo_rows(prior)

        def shares_at(chain: Chain, cells: Integers) -> Floats:
            return shares(chain)[1].take(np.searchsorted(counts.table(axes_of(chain)).cells, cells), axis=0)

        @cache
        def shares(chain: Chain) -> tuple[Floats, Floats]:
            table, level = counts.table(axes_of(chain)), chain[-1]
            earlier, code = np.divmod(table.cells, table.shape[-1])
            before = shares_at(chain[:-1], earlier) if len(chain) > 1 else np.tile(prior, (len(code), 1))
            base = base_shares(before, shares_at(alone(level.view), code) / prior if level.naive else None)
            return base, shrunk_shares(table.counts / self.units, base, level.strength * unit)

        def lookup(axes: Axes, chains: Mapping[Chain, float]) -> Lookup:
            if axes[0] in counts.columns:
                alpha = next(iter(chains))[0].strength * self.units
                return naive_lookup(counts, axes[0], alpha).scaled(sum(chains.values()))
            scores = sum(weight * np.log(shares(chain)[1] / shares(chain)[0]) for chain, weight in chains.items())
            return Lookup(axes, counts.table(axes).shape, counts.table(axes).cells, np.asarray(scores))

        lookups, whole, room = [], [], self.most_numbers
        for axes, chains in self._by_term.items():
            if (sign := self.signs.get(counts.views[axes[0]].column)) is None:
                lookups.append(lookup(axes, chains))
            elif room is None or room >= counts.sizes[axes[0]]:  # A dropped cell would break the order of the others.
                whole.append(self._monotone(lookup(axes, chains), sum(chains.values()), counts, sign))
                room = room and room - counts.sizes[axes[0]]
        if self.spare or room is not None:
            lookups = pruned(lookups, counts, self.units, self.spare, room)
        return [Term(one.views, [one]) for one in (*lookups, *whole)]

    def _monotone(self, lookup: Lookup, weight: float, counts: Counts, sign: int) -> Lookup:
        """The term of one ordered view, with the shares of neighbouring bins pooled where they go the wrong way."""
        from scipy.optimize import isotonic_regression  # SciPy is slow to import.

        (view,), prior = lookup.views, counts.classes.shares_in(self.units)
        scores, present = np.zeros((lookup.shape[0], 2)), slice(counts.views[view].codes[:-2].max() + 1)
        scores[slice(None) if lookup.cells is None else lookup.cells, 1] = lookup.scores[:, 1] - lookup.scores[:, 0]
        odds = np.exp(scores[present, 1] / weight) * prior[1] / prior[0]
        sizes = over_classes(counts.of_view(view)[present] / self.units) + 1e-9
        shares = isotonic_regression(odds / (1 + odds), weights=sizes, increasing=sign > 0).x
        scores[present, 1] = weight * np.log(shares / np.maximum(1 - shares, _LEAST_SHARE) * prior[0] / prior[1])
        return Lookup(lookup.views, lookup.shape, None, scores)


def pseudo_rows(prior: Floats) -> float:
    """How many rows hold one row of a typical class other than the commonest."""
    return float((len(prior) - 1) / np.sort(prior)[:-1].sum())


def base_shares(before: Floats, lift: Floats | None) -> Floats:
    """What a level expects of its cells (cell, class)."""
    base = np.maximum(before if lift is None else before * lift, _LEAST_SHARE)
    return np.asarray(base / over_classes(base)[:, None])


def shrunk_shares(counts: Floats, base: Floats, m: float) -> Floats:
    """The shares Q (cell, class): counts shrunk toward a base by `m` pseudo-rows."""
    shares = counts + m * base
    return np.asarray(shares / over_classes(shares)[:, None])
