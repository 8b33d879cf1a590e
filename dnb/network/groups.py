"""The trained terms of `auto`, and the lookups that they give. `shares` has the maths."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from dnb.counting.groups import GroupCounts
from dnb.counting.jit import Floats, Integers
from dnb.network.families import naive_factors
from dnb.network.lookup import Lookup, Term
from dnb.network.shares import Chain, alone, base_shares, pseudo_rows, shrunk_shares

Members = tuple[int, ...]


def members(chain: Chain) -> Members:
    """A chain's features."""
    return tuple(level.feature for level in chain)


def longest(chains: Iterable[Chain]) -> list[Members]:
    """The groups to count: those of two or more features that no other begins with."""
    groups = {members(chain) for chain in chains if len(chain) > 1}
    return sorted(groups - {group[:end] for group in groups for end in range(len(group))})


class ChainCounts:
    """The counts of any chain, summed out of the few groups that were counted."""

    def __init__(self, feature_counts: Callable[[int], Floats], counted: Mapping[Members, GroupCounts]) -> None:
        self._feature_counts = feature_counts
        self._known = dict(counted)
        self._longer = {group[:end]: group[: end + 1] for group in counted for end in range(2, len(group))}

    def __getitem__(self, group: Members) -> GroupCounts:
        if group not in self._known:
            self._known[group] = (
                GroupCounts.from_dense(self._feature_counts(group[0])[:-1])
                if len(group) == 1
                else self[self._longer[group]].margin(range(len(group)))
            )
        return self._known[group]


@dataclass(frozen=True, eq=False)
class Fitted:
    """What `auto` adds to the counts of the columns."""

    bias: Floats  # by class, on top of the log prior
    row_weight: float  # the mean in training: the unit in which strengths are given
    weights: Mapping[Chain, float]
    counts: Mapping[Members, GroupCounts]  # of the `longest` groups

    def terms(self, feature_counts: Callable[[int], Floats], prior: Floats, texts: Collection[int]) -> list[Term]:
        """A term for each group: the weighted sum of its chains'. A text's is multinomial."""
        counts, unit = ChainCounts(feature_counts, self.counts), pseudo_rows(prior) * self.row_weight

        def shares_at(chain: Chain, cells: Integers) -> Floats:
            return shares(chain)[1].take(np.searchsorted(counts[members(chain)].cells, cells), axis=0)

        @cache
        def shares(chain: Chain) -> tuple[Floats, Floats]:
            table, level = counts[members(chain)], chain[-1]
            earlier, code = np.divmod(table.cells, table.shape[-1])
            before = shares_at(chain[:-1], earlier) if len(chain) > 1 else np.tile(prior, (len(code), 1))
            base = base_shares(before, shares_at(alone(level.feature), code) / prior if level.naive else None)
            return base, shrunk_shares(table.counts, base, level.strength * unit)

        chains_of: dict[Members, list[Chain]] = {}
        for chain in self.weights:
            chains_of.setdefault(members(chain), []).append(chain)
        terms = []
        for group, chains in chains_of.items():
            table, weights = counts[group], [self.weights[chain] for chain in chains]
            if group[0] in texts:
                factors = sum(weights) * naive_factors(
                    feature_counts(group[0]), chains[0][0].strength * self.row_weight
                )
                terms.append(Term(group, sum(weights), table, [Lookup(group, table.shape, None, factors)]))
                continue
            factors = np.tensordot(weights, [np.log(shrunk / base) for base, shrunk in map(shares, chains)], 1)
            lookup = Lookup(group, table.shape, table.cells, factors).densified()
            terms.append(Term(group, sum(weights), table, [lookup]))
        return terms
