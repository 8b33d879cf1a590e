"""One pass for residual terms: score every row, count the residuals, and draw the next sample."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from dnb.counting.content import hash_rows
from dnb.counting.hashing import uniform
from dnb.counting.labels import Outcomes
from dnb.counting.sample import Sample
from dnb.counting.views import Codes
from dnb.dataset.batch import Batch
from dnb.dataset.reduction import Reduction, chained
from dnb.jit import Floats
from dnb.learn.auto.groups import CheckRule
from dnb.learn.auto.residual.ranks import Ranks, rank_rows
from dnb.learn.auto.residual.tables import CutTable, cells_of_cuts, count_residuals, probabilities_under
from dnb.learn.auto.rows import CodeSampler
from dnb.learn.auto.softmax import importance

_FIRST_PURPOSE = 16  # of the random numbers by which rows are drawn
_SCORES_AT_ONCE = 1 << 17  # rows × classes, to stay in the cache from table to table


@dataclass(frozen=True, eq=False)
class ResidualPass:
    """Counts the residuals of the tables from `first` on, and draws rows at `rate` times their importance.

    It leaves out the check, and any row related to it.
    """

    sampler: CodeSampler
    rule: CheckRule
    features: Sequence[Ranks]
    prior: Floats
    factors: Floats  # by class: what takes a row's weight to at most 1, and the classes to their shares in `prior`
    tables: Sequence[CutTable]
    first: int
    rate: float

    def reduction(self) -> Reduction[Any, tuple[list[Floats], Sample]]:
        """The pass, for an engine. It gives each table's sums, as `count_residuals` does, and the sample."""
        return Reduction(self._fold, _combined, lambda found: (found[0], Sample.merged(found[1])))

    def _fold(self, batches: Iterable[Batch]) -> tuple[list[Floats], list[Sample]]:
        sums, samples = [np.zeros((2, *table.scores.shape)) for table in self.tables[self.first :]], []
        for batch in (part for whole in batches for part in whole.in_parts(_SCORES_AT_ONCE // len(self.prior))):
            cells, outcomes = (rows := self.sampler.label(batch)).columns, rows.outcomes
            hashes, labels = self.sampler.hashes(cells, len(outcomes.labels)), outcomes.labels
            codes, extras = self.sampler.read(cells, hashes)
            weights = np.minimum(self.factors.take(labels) * (1 if outcomes.weights is None else outcomes.weights), 1)
            weights *= self.rule.split(hashes, extras["entity"], extras["period"])[1]
            ranks, single = rank_rows(self.features, codes.matrix), weights.astype(np.float32)
            probabilities = probabilities_under(self.tables, ranks, self.prior)
            for (cuts, scores), own in zip(self.tables[self.first :], sums, strict=True):
                own += count_residuals(cells_of_cuts(ranks, cuts), scores.shape[1], probabilities, labels, single)

            identities = hash_rows([hashes, labels.astype(np.uint64)], len(hashes))
            chances = np.minimum(importance(probabilities, labels, weights) * self.rate, 1)
            drawn = np.flatnonzero(uniform(identities, _FIRST_PURPOSE + len(self.tables)) < chances)
            own_outcomes = Outcomes(labels[drawn], weights[drawn] / chances[drawn], len(self.prior))
            drawn_ranks = Codes(ranks.take(drawn, axis=1), {})
            samples.append(Sample(identities[drawn], hashes[drawn], np.ones(len(drawn)), own_outcomes, drawn_ranks, {}))
        return sums, samples


def _combined(parts: Sequence[tuple[list[Floats], list[Sample]]]) -> tuple[list[Floats], list[Sample]]:
    sums, samples = zip(*parts, strict=True)
    return [reduce(np.add, own) for own in zip(*sums, strict=True)], chained(samples)
