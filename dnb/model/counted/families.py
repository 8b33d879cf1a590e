"""The terms of `nb`, `tan` and `kdb`: conditional probabilities under additive smoothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from dnb.counting.counts import Counts
from dnb.counting.tables import ContingencyTable
from dnb.counting.views import Axes
from dnb.jit import Floats
from dnb.model.terms import Lookup, Term, fits_dense

_LEAST_ALPHA = 1e-30  # stands in for 0, and keeps every logarithm finite


@dataclass(frozen=True, eq=False)
class Families:
    """A term for each feature's own evidence, and one for each family: a node given its parents."""

    alpha: float
    cmi: Mapping[Axes, Sequence[float]] = field(default_factory=dict)  # by (parents..., node): that with each parent
    offsets: ClassVar[float] = 0.0  # The intercept is the log prior alone.

    @property
    def tables(self) -> list[Axes]:
        """The tables that must be counted."""
        return list(self.cmi)

    def weight_of(self, term: Term) -> float:
        """A term's weight, which here is always 1."""
        return 1.0

    def terms(self, counts: Counts) -> list[Term]:
        """The terms that some counts give."""
        naive = [naive_lookup(counts, column, self.alpha) for column in counts.columns]
        return [Term(lookup.views, [lookup]) for lookup in naive] + [
            Term(family, self._dependence(family, counts.tables[family], naive[family[-1]].scores))
            for family in self.cmi
        ]

    def _dependence(self, family: Axes, table: ContingencyTable, naive: Floats) -> list[Lookup]:
        """Lookups that sum to log dd = log P(x | parents, c) − log P(x | c), given the node's `naive` scores.

        With n and N the counts of the cell and of its parents, and K the node's size, that is
        log(1 + n/α) − log(1 + N/αK) − log(K · P(x | c)). The first two vanish where nothing was counted,
        so a large family needs rows only for the cells that occur.
        """
        alpha, shape, size, parents = max(self.alpha, _LEAST_ALPHA), table.shape, len(naive) - 1, family[:-1]
        contexts = table.margin(range(len(parents)))
        by_cell = np.log1p(table.counts / alpha)
        by_context = -np.log1p(contexts.counts / (alpha * size))
        by_node = -naive - np.log(size)
        by_node[size] = 0
        if not fits_dense(shape, len(by_cell), naive.shape[1]):
            return [
                Lookup(family, shape, table.cells, by_cell),
                Lookup(parents, contexts.shape, contexts.cells, by_context, family[-1:]).densified(),
                Lookup(family[-1:], shape[-1:], None, by_node, parents),
            ]
        scores = np.zeros((*shape, naive.shape[1]))
        scores[(slice(-1),) * len(parents)] = by_node
        scores[..., :size, :][contexts.codes()] += by_context[:, None]
        scores[table.codes()] += by_cell
        return [Lookup(family, shape, None, scores.reshape(-1, naive.shape[1]))]


def naive_lookup(counts: Counts, view: int, alpha: float | Floats) -> Lookup:
    """A view's evidence in plain naive Bayes: log P(x | c), and 0 where x is unknown."""
    smoothed = counts.of_view(view)[:-1] + np.where(alpha, alpha, _LEAST_ALPHA)
    scores = np.vstack([np.log(smoothed / smoothed.sum(axis=0)), np.zeros(smoothed.shape[1])])
    return Lookup((view,), (len(scores),), None, scores)
