"""Growing residual terms on more rows than the driver holds.

Each pass counts the residuals in the cells of the last batch of tables, and draws the sample on which the next
batch's cuts are chosen. The driver then fits the last batch again, with its sample's sums corrected to
those of all the rows. So the scores come from every row, and no table has to wait for a pass of its own.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from dnb.counting.sample import Sample
from dnb.jit import Floats
from dnb.learn.auto.check import Check
from dnb.learn.auto.constraints import Constraints
from dnb.learn.auto.held_out import HeldOut
from dnb.learn.auto.residual.boosting import WITH_PASSES, Booster
from dnb.learn.auto.residual.learner import ResidualLearner
from dnb.learn.auto.residual.passes import ResidualPass
from dnb.learn.auto.residual.ranks import Ranks, signs_of
from dnb.learn.auto.residual.tables import CutTable, cells_of_cuts, probabilities_under
from dnb.learn.auto.residual.terms import as_terms
from dnb.learn.auto.softmax import importance
from dnb.learn.passes import Passes
from dnb.model.residual import ResidualTerms


class _Batch(NamedTuple):
    """The sample that the tables from `first` on were fitted to."""

    first: int
    ranks: np.ndarray
    booster: Booster  # as those tables left it
    start: np.ndarray  # its probabilities before them


_TRIAL_BATCHES, _KEPT_TABLES = 4, 48
_BATCH = 128  # tuned: the fewest tables between passes
_TABLES_A_ROUND = 200  # tuned: on as many rows as are scored, the tables of a pass that cost as much as a round
_SAMPLE_CELLS = 1 << 26
_MOST_CLASSES = 32  # A pass costs as much again for each.


class DistributedLearner(ResidualLearner):
    """Fits its first tables to the scored rows, and any later batch with a pass over all."""

    least_weight = 0.25  # With less, they would slow training and scoring severalfold for a small gain.

    def __init__(
        self, held: HeldOut, features: Sequence[Ranks], check: Check, constraints: Constraints, passes: Passes
    ) -> None:
        super().__init__(held, features, check, constraints)
        rows, self._passes = held.rows, passes
        self._batch = _Batch(0, self._ranks, self._booster, self._booster.probabilities.copy())
        factors = rows.prior / passes.counts.classes.weights
        self._factors = factors / (factors[rows.raw.labels] * cast(Floats, rows.raw.weights)).max()

    def grow(self) -> float:
        """Add a batch of tables, and give its cost in rounds of the search."""
        if not self._tables:  # Whether passes will pay shows only after some tables.
            cost, self.is_done = sum(ResidualLearner.grow(self) for _ in range(_TRIAL_BATCHES)), False
            return cost
        if self._batch.booster is self._booster:  # Only the first were so plain that few rows could choose them well.
            self._tables = self._tables[:_KEPT_TABLES]
            self._booster.probabilities = probabilities_under(self._tables, self._ranks, self._rows.prior)
        sample, prior = self._pass(min(2 * self._rows.scored, _SAMPLE_CELLS // len(self._features))), self._rows.prior
        ranks, first, count = sample.codes.matrix, len(self._tables), max(_BATCH, len(self._tables) // 3)
        start = probabilities_under(self._tables, ranks, prior)
        booster = Booster(
            sample.outcomes.labels, sample.weights * len(sample) / sample.weights.sum(), prior, WITH_PASSES, start
        )
        self._batch, chooser = _Batch(first, ranks, booster, start), self._chooser_on(ranks)
        tables = [self._fit(booster, ranks, chooser.choose(booster, seed), {}) for seed in range(first, first + count)]
        self._tables = self._that_fit(self._tables + tables)
        self.probabilities = probabilities_under(self._tables, self._check.of(self._ranks), prior)
        self.is_done = len(self._tables) < first + count
        return count / _TABLES_A_ROUND / self._rows.share

    def result(self, weight: float) -> tuple[ResidualTerms, np.ndarray]:
        """The terms times their weight in the blend, and the probabilities of the scored rows without it."""
        if self._batch.booster is self._booster:
            return super().result(weight)
        self._pass(0)
        tables = self._that_fit(self._tables)
        return as_terms(tables, self._features, self._ranks, weight), probabilities_under(
            tables, self._ranks, self._rows.prior
        )

    def _pass(self, wanted: int) -> Sample:
        """Run a pass, fit the last batch again to its sums, and give its sample of about `wanted` rows."""
        (first, ranks, fitted, start), rows, passes = self._batch, self._rows, self._passes
        mean_importance = importance(fitted.probabilities, fitted.labels, fitted.weights).sum() / fitted.weights.sum()
        rate = float(wanted / mean_importance / (self._factors @ passes.counts.classes.weights))
        counting = ResidualPass(
            rows.sampler, rows.rule, self._features, rows.prior, self._factors, self._tables, first, rate
        )
        sums, sample = passes.engine.reduce(
            passes.source.scan(rows.sampler.columns), counting.reduction(), "Counting residuals"
        )

        again, tables = Booster(fitted.labels, fitted.weights, rows.prior, fitted.settings, start), self._tables[:first]
        for (cuts, scores), of_all in zip(self._tables[first:], sums, strict=True):
            own = fitted.count(cells := cells_of_cuts(ranks, cuts), scores.shape[1])
            correction = of_all * own[1].sum() / max(of_all[1].sum(), 1e-30) - own
            tables.append(CutTable(cuts, again.fit(cells, signs_of(cuts, self._features), correction)))
        self._tables = tables
        return sample


def residual_learner(
    held: HeldOut, features: Sequence[Ranks], check: Check, constraints: Constraints, passes: Passes
) -> ResidualLearner:
    """The learner for some rows. Passes need many more rows than the driver scores, and rows that hashes can part."""
    rows = held.rows
    is_large = rows.share < 0.5 and len(rows.prior) <= _MOST_CLASSES
    if is_large and features and not (rows.codes.bags or rows.sampler.relations.equal_by_chance):
        return DistributedLearner(held, features, check, constraints, passes)
    return ResidualLearner(held, features, check, constraints)
