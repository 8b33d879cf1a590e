"""Choosing the terms: rounds that grow the chains in use by a view, admit the best, and weigh all again.

Among thousands of candidates some look good by chance, the more so the noisier the labels are. So a candidate is
scored on a random half of the rows, and every guard scales with the share of the naive loss that is still there.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor

import numpy as np

from dnb.jit import Floats
from dnb.learn.auto.held_out import HeldOut
from dnb.learn.auto.screen import Residuals, screen
from dnb.learn.auto.weights import Regression, Regressor
from dnb.model.counted.chains import Chain, alone

TRIALS = 500  # a round

_CHEAP_CLASSES = 20  # A trial costs more with each class, so past this many there are fewer.
_ROUNDS = 16
_IDLE_ROUNDS = 2
_ADMITTED = 32  # a round
_ADMISSION_GAIN = 3.0  # nats, to be admitted
_VIEWS_A_CHAIN = 24
_LONGEST_CHAIN = 8
_MOST_CELLS = 1 << 62
_MOST_VALUES = 1 << 28  # of all terms on the sample: 1 GiB

_MIN_GAIN = 0.3
_L1 = 1.8
_L2 = 25.0
_COLUMN_L2 = 8.0
_SCALE_L2 = 30.0  # a term

Average = tuple[Chain, ...]
"""Chains that share one weight equally."""

Trial = tuple[Chain, int]


class Search:
    """The search for terms. `views_of` gives the views of each column that may join chains, and `others` the rest."""

    def __init__(
        self,
        held: HeldOut,
        views_of: Mapping[int, Sequence[int]],
        others: Sequence[int],
        offset: Floats,
        pool: Executor,
    ) -> None:
        self._held, self._offset, self._pool = held, offset, pool
        self._column_of = {view: column for column, views in views_of.items() for view in views}
        self._random = np.random.default_rng(0)
        self._gains: dict[Trial, float] = {}
        self._noise = 1.0
        self._trials = max(TRIALS * min(_CHEAP_CLASSES, len(offset)) // len(offset), 2 * _VIEWS_A_CHAIN)
        self.fit: Regression[Average] = Regression(held.outcomes, offset, pool)
        self._start_naive([views for views in (*views_of.values(), others) if views])

    def grow(self, pairs: Iterable[tuple[int, int]]) -> None:
        """Run the rounds, starting from some pairs of views."""
        trials: list[Trial] = [(alone(first), second) for first, second in pairs]
        trials += [((), view) for view in self._column_of]
        naive_loss, idle = max(self.fit.loss, 1e-9), 0
        for _ in range(_ROUNDS):
            before = self.fit.loss
            self._admit(self._best(self._screen(trials, half=True)))
            self.fit.fit_weights(tolerance=max(5, before / 20), most_steps=3)
            self._set_noise(min(self.fit.loss / naive_loss, 1))
            idle = idle + 1 if before - self.fit.loss < max(_MIN_GAIN, before / 1_500) else 0
            if idle == _IDLE_ROUNDS:
                break
            trials = self._propose()
        self.fit.fit_weights(tolerance=0.5, most_steps=6)

    def reweigh(self, held: HeldOut, more: Iterable[Chain], pool: Executor) -> None:
        """Weigh the terms again, and some more, as other counts give them."""
        earlier, self._held, self._pool = self.fit.terms, held, pool
        self.fit = Regression(held.outcomes, self._offset, self._pool)
        for term, values in zip(earlier.values(), self._pool.map(self._values, earlier), strict=True):
            term.values, term.weight = values, 0.0
        self.fit.terms = earlier
        self._admit(chain for chain in more if (chain,) not in earlier)
        self.fit.fit_weights(tolerance=0.5, most_steps=12)

    @property
    def chains(self) -> list[Chain]:
        """The chains in use."""
        return [chain for average in self.fit.terms for chain in average]

    def result(self, pool: Executor) -> tuple[Floats, dict[Chain, float]]:
        """Each class's intercept, and each chain's weight.

        The penalties leave the model underconfident, which one factor on all the weights undoes. But the terms were
        chosen on these very rows, so it is trusted only as far as there are many rows for each.
        """
        values = self.fit.scores_of_terms()
        scaled = Regression[None](self._held.outcomes, self._offset + np.append(0, self.fit.intercept), pool)
        scaled.terms[None] = scale = Regressor(values, l2=_SCALE_L2 * max(len(self.fit.terms), 1), centre=1.0)
        scaled.fit_weights(tolerance=0.1, most_steps=12)
        weights: dict[Chain, float] = defaultdict(float)
        for average, term in self.fit.terms.items():
            for chain in average:
                weights[chain] += scale.weight * term.weight / len(average)
        return np.append(0, self.fit.intercept + scaled.intercept), dict(sorted(weights.items()))

    def _start_naive(self, columns: Sequence[Sequence[int]]) -> None:
        """A term for each column, the mean of its views. Their weights are drawn toward the best common one."""
        trials: list[Trial] = [((), view) for views in columns for view in views]
        best = {chain[0].view: chain for _, chain in self._screen(trials, half=False, at_weight=0.5)}
        averages = [tuple(best[view] for view in views) for views in columns]
        averages += [(chain,) for chain in self._held.texts]
        values = list(self._pool.map(self._values, averages))
        common: Regression[None] = Regression(self._held.outcomes, self._offset, self._pool)
        total = sum(values, np.zeros_like(self.fit.probabilities[1:]))
        common.terms[None] = together = Regressor(total, l2=4.0, centre=1.0)
        common.fit_weights(tolerance=0.5, most_steps=10)
        for average, some in zip(averages, values, strict=True):
            # A column that only remembers a period or an entity gives nothing when held out, and must get no weight.
            tested = np.count_nonzero(np.abs(some).max(axis=0) > 1e-4) / some.shape[1]
            helps = any(self._gains.get(((), chain[0].view), 1) > 0 for chain in average)
            centre = together.weight * tested * (helps or self._held.by_label)
            self.fit.terms[average] = Regressor(some, _COLUMN_L2, centre=centre)
        self.fit.fit_weights(tolerance=2, most_steps=10)
        self._gains.clear()

    def _values(self, average: Average) -> np.ndarray:
        return np.asarray(sum(self._held.values(chain) for chain in average) / np.float32(len(average)))

    def _admit(self, chains: Iterable[Chain]) -> None:
        averages = [(chain,) for chain in chains]
        for average, values in zip(averages, self._pool.map(self._values, averages), strict=True):
            self.fit.terms[average] = Regressor(values, _L2 * self._noise, _L1 * self._noise**0.5, _MIN_GAIN)

    def _set_noise(self, noise: float) -> None:
        change, self._noise = max(noise, 1e-3) / self._noise, max(noise, 1e-3)
        for term in self.fit.terms.values():
            term.l2, term.l1 = term.l2 * change, term.l1 * change**0.5

    def _screen(
        self, trials: Iterable[Trial], *, half: bool, at_weight: float | None = None
    ) -> list[tuple[float, Chain]]:
        rows = self.fit.uncertain_rows
        sampled = rows[self._random.random(len(rows)) < 0.5] if half else rows
        residuals, l2 = Residuals.of(self._held.outcomes, self.fit.probabilities, sampled), _L2 * self._noise
        views_to_try = defaultdict(list)
        for chain, view in trials:
            views_to_try[chain].append(view)
        tasks = [
            (chain, views[at : at + _VIEWS_A_CHAIN])
            for chain, views in views_to_try.items()
            for at in range(0, len(views), _VIEWS_A_CHAIN)
        ]
        parts = self._pool.map(lambda task: screen(self._held, residuals, *task, l2=l2, at_weight=at_weight), tasks)
        found = [candidate for part in parts for candidate in part]
        self._gains |= {(chain[:-1], chain[-1].view): gain for gain, chain in found}
        return found

    def _best(self, found: list[tuple[float, Chain]]) -> list[Chain]:
        """The best candidates, but only one on any set of columns: the rest would say much the same."""
        room = _MOST_VALUES // self.fit.probabilities[1:].size - len(self.fit.terms)
        chosen: dict[frozenset[int], Chain] = {}
        for gain, chain in sorted(found, reverse=True):
            if gain < max(_MIN_GAIN, _ADMISSION_GAIN * self._noise) or len(chosen) >= min(room, _ADMITTED):
                break
            if (chain,) not in self.fit.terms:
                chosen.setdefault(frozenset(self._column_of[level.view] for level in chain), chain)
        for chain in chosen.values():
            del self._gains[chain[:-1], chain[-1].view]
        return list(chosen.values())

    def _propose(self) -> list[Trial]:
        """The best of the earlier trials, and at random, useful views on useful chains or on most of one."""
        priority: dict[Chain, float] = defaultdict(float)
        use = dict.fromkeys(self._column_of, 0.0)
        for average, term in self.fit.terms.items():
            value = (max(term.gain, 0) + 1e-9) ** 0.5 / len(average)
            for chain in (chain for chain in average if chain[0].view in use):
                priority[chain if len(chain) > 1 else alone(chain[0].view)] += value
                for at, level in enumerate(chain):
                    use[level.view] += value
                    if rest := chain[:at] + chain[at + 1 :]:
                        priority[alone(rest[0].view) + rest[1:]] += value / len(chain)

        trials = dict.fromkeys(sorted(self._gains, key=self._gains.__getitem__, reverse=True)[: self._trials // 4])
        chains = [chain for chain in priority if len(chain) < _LONGEST_CHAIN]
        views, wanted = list(use), np.sqrt(list(use.values()))
        each = min(len(views), _VIEWS_A_CHAIN)
        for at in self._draw(np.array([priority[chain] for chain in chains]), (self._trials - len(trials)) // each):
            taken = [level.view for level in chains[at]]
            cells = np.prod([self._held.sizes[view] + 1.0 for view in taken])
            for view in (views[place] for place in self._draw(wanted + wanted.mean() / 2 + 1e-9, each)):
                if view not in taken and cells * (self._held.sizes[view] + 1) < _MOST_CELLS:
                    trials[chains[at], view] = None
        return list(trials)

    def _draw(self, priority: Floats, count: int) -> list[int]:
        """Up to `count` different positions, each with a chance in proportion to its priority."""
        return list(np.argsort(self._random.exponential(size=len(priority)) / priority)[:count].tolist())
