"""Choosing the counted terms: rounds that grow the chains in use by a view, admit the best, and weigh all again.

Among thousands of candidates some look good by chance, the more so the noisier the labels are. So the penalties on a
new term scale with the *noise*: the share of the first loss that is still there.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from functools import reduce
from typing import NamedTuple

import numpy as np

from dnb.dataset.reduction import chained
from dnb.jit import Floats
from dnb.learn.auto.constraints import Constraints
from dnb.learn.auto.held_out import WORD_ALPHA, HeldOut
from dnb.learn.auto.screen import Screen
from dnb.learn.auto.softmax import importance, importance_sample
from dnb.learn.auto.trials import Trial, Trials
from dnb.learn.auto.views import MANY_VALUES
from dnb.learn.auto.weights import Regression, Regressor
from dnb.model.counted.chains import Chain, Level, axes_of
from dnb.model.encoders import Encoder

_MOST_VALUES = 1 << 27  # of all terms in the scored rows: 512 MiB
_MOST_TERMS = 600
_MOST_COLUMN_WEIGHTS = 400  # Past this, columns share weights.
_VIEWS_A_TASK = 12

_FIRST_BINS = 0.5  # tuned: times the cube root of the observations, the bins of a column's first term
_COLUMN_L2 = 16.0  # tuned: draws the weight of a column toward the common one
_COMMON_L2 = 4.0  # draws that toward 1, with a standard deviation of a half
_SCREENED_SCORES = 1 << 14  # tuned: the rows × classes that candidates are scored on, in all but large samples
_ADMITTED = 20  # tuned: the most terms that join in a round
_ADMISSION_GAIN = 3.0  # tuned: the nats that a candidate must promise
_L1, _L2 = 1.4, 12.0  # tuned: the penalties on its weight
_CHOICE_NATS = 5.0  # what the best of some hundreds of useless candidates seems to save
_MIN_GAIN = 0.3  # tuned: the nats that it must then save to stay
_GAIN_A_FINE_BIN = 0.15  # nats more for each bin of a fine view, which keeps effects from turning at every bin

Tied = tuple[Chain, ...]
"""Chains that share one weight. Most are alone."""


class Weighted(NamedTuple):
    """A model of weighted chains, and its held-out probabilities (class, row)."""

    weights: dict[Chain, float]
    intercept: Floats
    probabilities: np.ndarray
    parameters: float  # the effective number


class Search:
    """Starts with a weighted term for each column, which it keeps as `of_columns`, and runs the first round."""

    def __init__(
        self,
        held: HeldOut,
        views_of: Mapping[int, Sequence[int]],
        encoders: Sequence[Encoder],
        constraints: Constraints,
        pool: Executor,
    ) -> None:
        self._held, self._encoders, self._pool = held, encoders, pool
        self._trials = Trials(held, views_of, encoders, constraints)
        self._noise, self.rounds = 1.0, 0
        self.gain = 0.0  # the mean loss that the last round saved
        room = min(_MOST_TERMS, _MOST_VALUES // (len(held.prior) * max(held.rows.scored, 1)))
        self._fit = Regression[Tied](held.rows, room + min(len(encoders), _MOST_COLUMN_WEIGHTS), pool)
        self._weigh_columns()
        self.of_columns, self._first_loss = self.model, max(self._fit.loss, 1e-9)
        self._round(self._trials.first())

    @property
    def model(self) -> Weighted:
        """The model so far."""
        fit, weights = self._fit, defaultdict[Chain, float](float)
        for tied, term in fit.terms.items():
            for chain in tied:
                weights[chain] += term.weight
        return Weighted(dict(sorted(weights.items())), fit.intercept, fit.probabilities, fit.parameters)

    @property
    def optimism(self) -> float:
        """About how many nats the held-out losses gain from the fitting of weights, and the choosing of terms."""
        return self._fit.parameters + _CHOICE_NATS * sum(term.min_gain > 0 for term in self._fit.terms.values())

    def grow(self) -> None:
        """Run another round."""
        gains = {chain: term.gain / len(tied) for tied, term in self._fit.terms.items() for chain in tied}
        self._round(self._trials.next(gains))

    def scale_columns(self, columns: Collection[int], factor: float) -> None:
        """Scale the weights of the terms that start with one of some columns, and those that they are drawn toward."""
        for tied, term in self._fit.terms.items():
            if all(self._held.views[chain[0].view].column in columns for chain in tied):
                term.weight, term.centre = term.weight * factor, term.centre * factor
        self._fit.start(self._fit.intercept)

    def add_offset(self, log_odds: np.ndarray) -> None:
        """Make some log-odds (class, row) a fixed part of the model, and weigh the terms again."""
        self._fit.add_offset(log_odds)
        self._fit.fit_weights(tolerance=max(2, self._fit.loss / 500), most_steps=3)

    def refit(self) -> Weighted:
        """Fit the weights to all the scored rows, once the check has had its say."""
        self._fit.row_weights = self._held.rows.weights_up_to(self._held.rows.scored)
        self._fit.fit_weights(tolerance=max(2, self._fit.loss / 500), most_steps=3)
        return self.model

    def _weigh_columns(self) -> None:
        held, fit = self._held, self._fit
        views = self._trials.views_near(_FIRST_BINS * held.rows.counted.sum() ** (1 / 3))
        chains = [chain for _, chain in self._screen([((), view) for view in views], at_weight=0.5)]
        chains += [(Level(at, False, WORD_ALPHA),) for at, encoder in enumerate(self._encoders) if encoder.is_text]
        tied = [tuple(chains[at::_MOST_COLUMN_WEIGHTS]) for at in range(min(len(chains), _MOST_COLUMN_WEIGHTS))]
        terms = self._pool.map(lambda some: reduce(np.add, map(held.term, some)), tied)
        total = np.zeros_like(fit.log_odds)
        for some, values in zip(tied, terms, strict=True):
            # A column that only remembers a period or an entity says nothing when held out, and must get no weight.
            tested = np.count_nonzero(np.abs(values[0]) > 1e-4) / max(values.shape[1], 1)
            fit.add(some, values, Regressor(_COLUMN_L2, centre=tested))
            total += values
        common = Regression[None](held.rows, 1, self._pool)
        common.add(None, total, together := Regressor(_COMMON_L2, centre=1.0))
        common.fit_weights(tolerance=max(0.5, common.loss / 50), most_steps=10)
        for term in fit.terms.values():
            term.centre = term.weight = term.centre * together.weight
        fit.start(common.intercept)
        fit.fit_weights(tolerance=max(2, common.loss / 100), most_steps=10)

    def _round(self, trials: Iterable[Trial]) -> None:
        fit, before, chains = self._fit, self._fit.loss, self._best(self._screen(trials))
        for chain, values in zip(chains, self._pool.map(self._held.term, chains), strict=True):
            min_gain = _MIN_GAIN + _GAIN_A_FINE_BIN * self._noise * max(map(self._fine_bins, axes_of(chain)))
            fit.add((chain,), values, Regressor(_L2 * self._noise, _L1 * self._noise**0.5, min_gain))
        if chains:
            fit.fit_weights(tolerance=max(5, fit.loss / 20), most_steps=3)
        noise = float(np.clip(fit.loss / self._first_loss, 1e-3, 1))
        for term in fit.terms.values():
            term.l2, term.l1 = term.l2 * noise / self._noise, term.l1 * (noise / self._noise) ** 0.5
        self.gain = (before - fit.loss) / max(self._held.rows.observations, 1e-9)
        self._noise, self.rounds = noise, self.rounds + 1

    def _fine_bins(self, view: int) -> int:
        one = self._held.views[view]
        return one.size if one.size > MANY_VALUES + 1 and self._encoders[one.column].is_numeric else 0

    def _screen(self, trials: Iterable[Trial], at_weight: float | None = None) -> list[tuple[float, Chain]]:
        fit, rows, views_to_try = self._fit, self._held.rows, defaultdict(list)
        count = min(
            max(max(_SCREENED_SCORES, len(rows.counted) // 3) // len(rows.prior), 1000), rows.learning * 7 // 10
        )
        sizes = importance(fit.probabilities, fit.labels, fit.row_weights)
        screen = Screen(self._held, fit.probabilities, *importance_sample(sizes, fit.row_weights, count, self.rounds))
        for chain, view in trials:
            views_to_try[chain].append(view)
        tasks = [
            (chain, views[at : at + _VIEWS_A_TASK])
            for chain, views in views_to_try.items()
            for at in range(0, len(views), _VIEWS_A_TASK)
        ]
        return chained(
            list(self._pool.map(lambda task: screen.levels(task[0], task[1], _L2 * self._noise, at_weight), tasks))
        )

    def _best(self, found: list[tuple[float, Chain]]) -> list[Chain]:
        """The best candidates, but only one on any set of columns: the rest would say much the same."""
        chosen: dict[frozenset[int], Chain] = {}
        for gain, chain in sorted(found, reverse=True):
            columns = frozenset(self._held.views[view].column for view in axes_of(chain))
            is_wanted = gain > max(_MIN_GAIN, _ADMISSION_GAIN * self._noise) and (chain,) not in self._fit.terms
            if is_wanted and columns not in chosen and len(chosen) < min(self._fit.room, _ADMITTED):
                chosen[columns] = chain
            self._trials.gains[chain[:-1], chain[-1].view] = gain * (chosen.get(columns) != chain) * is_wanted
        return list(chosen.values())
