"""Choosing the terms: rounds that grow the chains in use by a feature, admit the best, and weigh all again.

Among thousands of candidates some look good by chance, the more so the noisier the labels are. So a candidate is
judged on a random half of the rows, and every guard scales with the share of the naive loss that is still there.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor

import numpy as np

from dnb.counting.jit import Floats
from dnb.network.auto.held_out import HeldOut
from dnb.network.auto.screen import Residuals, screen
from dnb.network.auto.weights import Regression, Regressor
from dnb.network.shares import Chain, alone

TRIALS = 500  # a round

_CHEAP_CLASSES = 20  # A trial costs more with each class, so past this many there are fewer.
_ROUNDS = 16
_IDLE_ROUNDS = 2
_ADMITTED = 32  # a round
_LEAST_GAIN = 3.0  # nats, to be admitted
_FEATURES_A_CHAIN = 24
_LONGEST_CHAIN = 8
_MOST_CELLS = 1 << 62
_MOST_VALUES = 1 << 28  # of all terms on the sample: 1 GiB

_RENT = 0.3
_DOUBT = 1.8
_PENALTY = 25.0
_COLUMN_PENALTY = 8.0
_SCALE_PENALTY = 30.0  # a term

Blend = tuple[Chain, ...]
"""Chains that share one weight equally."""

Trial = tuple[Chain, int]


class Search:
    """`views` gives the features of each column that may join groups, and `others` those of the rest."""

    def __init__(
        self,
        held: HeldOut,
        views: Mapping[int, Sequence[int]],
        others: Sequence[int],
        offset: Floats,
        pool: Executor,
    ) -> None:
        self._held, self._offset, self._pool = held, offset, pool
        self._column_of = {feature: column for column, features in views.items() for feature in features}
        self._random = np.random.default_rng(0)
        self._gains: dict[Trial, float] = {}
        self._noise = 1.0
        self._trials = max(TRIALS * min(_CHEAP_CLASSES, len(offset)) // len(offset), 2 * _FEATURES_A_CHAIN)
        self.fit: Regression[Blend] = Regression(held.outcomes, offset, pool)
        self._start_naive([features for features in (*views.values(), others) if features])

    def grow(self, pairs: Iterable[tuple[int, int]]) -> None:
        """Run the rounds, starting from some pairs of features."""
        trials: list[Trial] = [(alone(first), second) for first, second in pairs]
        trials += [((), feature) for feature in self._column_of]
        naive_loss, idle = max(self.fit.loss, 1e-9), 0
        for _ in range(_ROUNDS):
            before = self.fit.loss
            self._admit(self._best(self._screen(trials, half=True)))
            self.fit.settle(tolerance=max(5, before / 20), most_steps=3)
            self._set_noise(min(self.fit.loss / naive_loss, 1))
            idle = idle + 1 if before - self.fit.loss < max(_RENT, before / 1_500) else 0
            if idle == _IDLE_ROUNDS:
                break
            trials = self._propose()
        self.fit.settle(tolerance=0.5, most_steps=6)

    def reweigh(self, held: HeldOut, more: Iterable[Chain], pool: Executor) -> None:
        """Weigh the terms again, and some more, as other counts give them."""
        earlier, self._held, self._pool = self.fit.terms, held, pool
        self.fit = Regression(held.outcomes, self._offset, self._pool)
        for term, values in zip(earlier.values(), self._pool.map(self._values, earlier), strict=True):
            term.values, term.weight = values, 0.0
        self.fit.terms = earlier
        self._admit(chain for chain in more if (chain,) not in earlier)
        self.fit.settle(tolerance=0.5, most_steps=12)

    @property
    def chains(self) -> list[Chain]:
        """Those in use."""
        return [chain for blend in self.fit.terms for chain in blend]

    def result(self, pool: Executor) -> tuple[Floats, dict[Chain, float]]:
        """Each class's bias, and each chain's weight.

        The penalties leave the model underconfident, which one factor on all the weights undoes. But the terms were
        chosen on these very rows, so it is trusted only as far as there are many rows for each.
        """
        values = self.fit.scores_of_terms()
        scaled: Regression[None] = Regression(self._held.outcomes, self._offset + np.append(0, self.fit.bias), pool)
        scaled.terms[None] = scale = Regressor(values, penalty=_SCALE_PENALTY * max(len(self.fit.terms), 1), centre=1.0)
        scaled.settle(tolerance=0.1, most_steps=12)
        weights: dict[Chain, float] = defaultdict(float)
        for blend, term in self.fit.terms.items():
            for chain in blend:
                weights[chain] += scale.weight * term.weight / len(blend)
        return np.append(0, self.fit.bias + scaled.bias), dict(sorted(weights.items()))

    def _start_naive(self, columns: Sequence[Sequence[int]]) -> None:
        """A term for each column, the mean of its views. Their weights are drawn toward the best common one."""
        trials: list[Trial] = [((), feature) for features in columns for feature in features]
        best = {chain[0].feature: chain for _, chain in self._screen(trials, half=False, at_weight=0.5)}
        blends = [tuple(best[feature] for feature in features) for features in columns]
        blends += [(chain,) for chain in self._held.texts]
        values = list(self._pool.map(self._values, blends))
        common: Regression[None] = Regression(self._held.outcomes, self._offset, self._pool)
        common.terms[None] = together = Regressor(
            sum(values, np.zeros_like(self.fit.probabilities[1:])), penalty=4.0, centre=1.0
        )
        common.settle(tolerance=0.5, most_steps=10)
        for blend, some in zip(blends, values, strict=True):
            # A column that only remembers a period or an entity gives nothing when held out, and must get no weight.
            tested = np.count_nonzero(np.abs(some).max(axis=0) > 1e-4) / some.shape[1]
            helps = any(self._gains.get(((), chain[0].feature), 1) > 0 for chain in blend)
            self.fit.terms[blend] = Regressor(
                some, _COLUMN_PENALTY, centre=together.weight * tested * (helps or self._held.by_label)
            )
        self.fit.settle(tolerance=2, most_steps=10)
        self._gains.clear()

    def _values(self, blend: Blend) -> np.ndarray:
        return np.asarray(sum(self._held.values(chain) for chain in blend) / np.float32(len(blend)))

    def _admit(self, chains: Iterable[Chain]) -> None:
        blends = [(chain,) for chain in chains]
        for blend, values in zip(blends, self._pool.map(self._values, blends), strict=True):
            self.fit.terms[blend] = Regressor(values, _PENALTY * self._noise, _DOUBT * self._noise**0.5, _RENT)

    def _set_noise(self, noise: float) -> None:
        change, self._noise = max(noise, 1e-3) / self._noise, max(noise, 1e-3)
        for term in self.fit.terms.values():
            term.penalty, term.doubt = term.penalty * change, term.doubt * change**0.5

    def _screen(
        self, trials: Iterable[Trial], *, half: bool, at_weight: float | None = None
    ) -> list[tuple[float, Chain]]:
        rows = self.fit.unsettled
        judges = rows[self._random.random(len(rows)) < 0.5] if half else rows
        residuals, penalty = Residuals.of(self._held.outcomes, self.fit.probabilities, judges), _PENALTY * self._noise
        features_of = defaultdict(list)
        for chain, feature in trials:
            features_of[chain].append(feature)
        tasks = [
            (chain, features[at : at + _FEATURES_A_CHAIN])
            for chain, features in features_of.items()
            for at in range(0, len(features), _FEATURES_A_CHAIN)
        ]
        parts = self._pool.map(
            lambda task: screen(self._held, residuals, *task, penalty=penalty, at_weight=at_weight), tasks
        )
        found = [candidate for part in parts for candidate in part]
        self._gains |= {(chain[:-1], chain[-1].feature): gain for gain, chain in found}
        return found

    def _best(self, found: list[tuple[float, Chain]]) -> list[Chain]:
        """The best candidates, but only one on any set of columns: the rest would say much the same."""
        room = _MOST_VALUES // self.fit.probabilities[1:].size - len(self.fit.terms)
        chosen: dict[frozenset[int], Chain] = {}
        for gain, chain in sorted(found, reverse=True):
            if gain < max(_RENT, _LEAST_GAIN * self._noise) or len(chosen) >= min(room, _ADMITTED):
                break
            if (chain,) not in self.fit.terms:
                chosen.setdefault(frozenset(self._column_of[level.feature] for level in chain), chain)
        for chain in chosen.values():
            del self._gains[chain[:-1], chain[-1].feature]
        return list(chosen.values())

    def _propose(self) -> list[Trial]:
        """The best of the earlier trials, and at random, useful features on useful chains or on most of one."""
        appeal: dict[Chain, float] = defaultdict(float)
        use = dict.fromkeys(self._column_of, 0.0)
        for blend, term in self.fit.terms.items():
            value = (max(term.worth, 0) + 1e-9) ** 0.5 / len(blend)
            for chain in (chain for chain in blend if chain[0].feature in use):
                appeal[chain if len(chain) > 1 else alone(chain[0].feature)] += value
                for at, level in enumerate(chain):
                    use[level.feature] += value
                    if rest := chain[:at] + chain[at + 1 :]:
                        appeal[alone(rest[0].feature) + rest[1:]] += value / len(chain)

        trials = dict.fromkeys(sorted(self._gains, key=self._gains.__getitem__, reverse=True)[: self._trials // 4])
        chains = [chain for chain in appeal if len(chain) < _LONGEST_CHAIN]
        features, wanted = list(use), np.sqrt(list(use.values()))
        each = min(len(features), _FEATURES_A_CHAIN)
        for at in self._draw(np.array([appeal[chain] for chain in chains]), (self._trials - len(trials)) // each):
            taken = [level.feature for level in chains[at]]
            cells = np.prod([self._held.sizes[feature] + 1.0 for feature in taken])
            for feature in (features[place] for place in self._draw(wanted + wanted.mean() / 2 + 1e-9, each)):
                if feature not in taken and cells * (self._held.sizes[feature] + 1) < _MOST_CELLS:
                    trials[chains[at], feature] = None
        return list(trials)

    def _draw(self, appeal: Floats, count: int) -> list[int]:
        """Up to `count` different positions, each as likely as its appeal."""
        return list(np.argsort(self._random.exponential(size=len(appeal)) / appeal)[:count].tolist())
