"""Residual terms that complete the counted ones, which cannot hold the interactions of a monotone column."""

from collections.abc import Sequence
from math import inf

import numpy as np

from dnb.learn.auto.check import Check
from dnb.learn.auto.constraints import Constraints
from dnb.learn.auto.held_out import HeldOut
from dnb.learn.auto.residual.learner import ResidualLearner
from dnb.learn.auto.residual.ranks import Ranks
from dnb.learn.auto.residual.tables import cells_of_cuts
from dnb.learn.auto.residual.terms import as_terms
from dnb.learn.auto.search import Search
from dnb.model.residual import ResidualTerms

_LEAST_GAIN = 0.001  # the share of the loss that a batch must save for another to follow
_COUNTED_SHARE = 0.5  # tuned: of a monotone effect. Tables can add to it where it is stronger, but never take from it.


class StackedLearner(ResidualLearner):
    """Fits tables of two classes to what the counted terms leave, given their held-out probabilities as `start`."""

    def fit(self) -> np.ndarray:
        """Add tables while the check gains, and give the log-odds (class, row) that they add to the scored rows."""
        before = inf
        while not self.is_done and (loss := self._check.loss(self.probabilities)) < before * (1 - _LEAST_GAIN):
            before = loss
            self.grow()
        log_odds = np.zeros((1, self._rows.scored), np.float32)
        for cuts, scores in self._tables[: self._best]:
            log_odds += scores[1][cells_of_cuts(self._ranks, cuts)]
        return log_odds

    def terms(self, weight: float) -> ResidualTerms:
        """The tables, times the weight of the counted terms in the blend."""
        return as_terms(self._tables[: self._best], self._features, self._ranks, weight)


def stack_on(
    search: Search, held: HeldOut, features: Sequence[Ranks], check: Check, constraints: Constraints
) -> StackedLearner:
    """Fit tables on top of the counted terms so far, and have the search go on from the sum of both."""
    search.scale_columns(constraints.signs, _COUNTED_SHARE)
    learner = StackedLearner(held, features, check, constraints, search.model.probabilities)
    search.add_offset(learner.fit())
    return learner
