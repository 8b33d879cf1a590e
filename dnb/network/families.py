"""The terms of `nb`, `tan` and `kdb`: conditional probabilities under additive smoothing."""

from dataclasses import dataclass

import numpy as np

from dnb.counting.groups import GroupCounts
from dnb.counting.jit import Floats
from dnb.network.lookup import Lookup, fits_dense

_LEAST_ALPHA = 1e-30  # stands in for 0, and keeps every logarithm finite


def naive_factors(counts: Floats, alpha: float) -> Floats:
    """log P(x | c) as (code, class), from counts of the same shape. The last code is void, and gets 0."""
    smoothed = counts[:-1] + max(alpha, _LEAST_ALPHA)
    return np.vstack([np.log(smoothed / smoothed.sum(axis=0)), np.zeros(counts.shape[1])])


@dataclass(frozen=True, eq=False)
class Family:
    """A feature and its parents. `counts` has the parents' axes first, and `cmi` goes by parent."""

    parents: tuple[int, ...]
    child: int
    cmi: tuple[float, ...]
    counts: GroupCounts

    @property
    def features(self) -> tuple[int, ...]:
        """The parents, then the child."""
        return (*self.parents, self.child)

    def lookups(self, naive: Floats, alpha: float) -> list[Lookup]:
        """Lookups that sum to log dd = log P(x | parents, c) − log P(x | c), given the child's `naive` factors.

        With n and N the counts of the cell and of its parents, and K the child's size, that is
        log(1 + n/α) − log(1 + N/αK) − log(K · P(x | c)). The first two vanish where nothing was counted,
        so a large family needs rows only for the cells that occur.
        """
        alpha, shape, size = max(alpha, _LEAST_ALPHA), self.counts.shape, len(naive) - 1
        contexts = self.counts.margin(range(len(self.parents)))
        by_cell = np.log1p(self.counts.counts / alpha)
        by_context = -np.log1p(contexts.counts / (alpha * size))
        by_child = -naive - np.log(size)
        by_child[size] = 0
        if not fits_dense(shape, len(by_cell), naive.shape[1]):
            return [
                Lookup(self.features, shape, self.counts.cells, by_cell),
                Lookup(self.parents, contexts.shape, contexts.cells, by_context, (self.child,)).densified(),
                Lookup((self.child,), shape[-1:], None, by_child, self.parents),
            ]
        table = np.zeros((*shape, naive.shape[1]))
        table[(slice(-1),) * len(self.parents)] = by_child
        table[..., :size, :][contexts.codes()] += by_context[:, None]
        table[self.counts.codes()] += by_cell
        return [Lookup(self.features, shape, None, table.reshape(-1, naive.shape[1]))]
