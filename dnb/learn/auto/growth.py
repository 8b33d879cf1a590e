"""Sharing the time between the two kinds of term.

Time is counted in rounds of the search, not in seconds, so that a faster machine gives the same model.
"""

from concurrent.futures import Executor
from math import inf

import numpy as np

from dnb.jit import Floats
from dnb.learn.auto.check import Check
from dnb.learn.auto.residual.learner import ResidualLearner
from dnb.learn.auto.search import Search

_LEAST_GAIN = 0.002  # tuned: the share of the loss that a round must save
_LEAST_LOSS = 0.01  # nats, added to the loss: near 0, a few rows would decide its shares
_MOST_ROUNDS = 60


def grow_both(
    search: Search, learner: ResidualLearner, check: Check, share: float, pool: Executor
) -> tuple[Floats, np.ndarray]:
    """Grow each kind of term while it lowers the blend's loss fast enough. Gives the last of `Check.blend`.

    If the scored rows are a small `share` of all, a round is a small share of the job, and so needs to save less.
    """

    def blended(residual: np.ndarray) -> tuple[Floats, np.ndarray]:
        return check.blend(check.of(search.model.probabilities), residual)

    blend, probabilities = blended(learner.probabilities)
    search_rate, learner_rate = blend[0] * search.gain, inf
    while True:
        loss, before = check.loss(probabilities), learner.probabilities
        least = _LEAST_GAIN * share * (loss + _LEAST_LOSS)
        round_ = pool.submit(search.grow) if search_rate > least and search.rounds < _MOST_ROUNDS else None
        # Where a batch takes a pass, it waits for as long as the search is ahead and still gains.
        is_wanted = blend[1] > max(learner.least_weight, blend[0] if round_ and learner.least_weight else 0)
        cost = learner.grow() if is_wanted and learner_rate > least and not learner.is_done else None
        if not (round_ or cost):
            break
        if round_:  # Rounds try at random, so it takes two in a row that find little to end the search.
            round_.result()
            blend, probabilities = blended(before)
            gain = loss - (loss := check.loss(probabilities))
            search_rate = (min(search_rate, 3 * least) + min(gain, blend[0] * search.gain)) / 2
        if cost:
            blend, probabilities = blended(learner.probabilities)
            own_gain = check.loss(before) - check.loss(learner.probabilities)
            learner_rate = max(loss - check.loss(probabilities), own_gain * blend[1] ** 2) / cost

    if blend[1] < learner.least_weight:
        return np.array([1.0, 0.0]), check.of(search.model.probabilities)
    return blend, probabilities
