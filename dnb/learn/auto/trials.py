"""Which chains the search tries to lengthen next, and by which views."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from math import log, prod

import numpy as np

from dnb.jit import Floats
from dnb.learn.auto.constraints import Constraints
from dnb.learn.auto.held_out import HeldOut
from dnb.learn.auto.pairs import ranked_pairs
from dnb.learn.auto.views import MANY_VALUES
from dnb.model.counted.chains import Chain, alone, axes_of
from dnb.model.encoders import Encoder

_LONGEST_CHAIN = 8
_MOST_CELLS = 1 << 62  # so that a cell's number fits in 64 bits
_FIRST_TRIALS = 100  # tuned: the trials of the first round, which are of pairs
_TRIALS = 150  # tuned: those of each later round
_PAIR_TRIALS = 40  # tuned: how many of those go to pairs that have not been tried
_REFINEMENTS = 20  # and how many to the best chains, in finer bins
_VIEWS_A_CHAIN = 20  # tuned: the views that are tried on one chain, whose table they share
_PAIR_BINS = 8  # tuned: the fewest bins in which numbers are first paired

Trial = tuple[Chain, int]


class Trials:
    """Proposes trials, and remembers the gains of those that were run. `views_of` has each column's views."""

    def __init__(
        self,
        held: HeldOut,
        views_of: Mapping[int, Sequence[int]],
        encoders: Sequence[Encoder],
        constraints: Constraints,
    ) -> None:
        self._held, self._views_of, self._encoders, self._constraints = held, views_of, encoders, constraints
        self._random, self._untried = np.random.default_rng(0), list[Trial]()
        self.gains: dict[Trial, float] = {}

    def views_near(self, bins: float) -> list[int]:
        """A view of each column: of numbers, that nearest to some bins; of categories, the finest."""
        return [self._nearest(column, bins) for column in self._views_of]

    def first(self) -> list[Trial]:
        """Each column of numbers in finer detail, and the most promising pairs of columns."""
        # Numbers of few values are often codes, such as the days of a month, and are paired whole if rows allow.
        side = float(self._held.rows.counted.sum()) ** 0.5  # of a square table with a row in each cell
        whole, bins = max(side / _PAIR_BINS, _PAIR_BINS), max(side / _PAIR_BINS / 4, _PAIR_BINS)
        are_few = {column: self._encoders[column].coding.size <= MANY_VALUES for column in self._views_of}
        views = [self._nearest(column, whole if is_few else bins) for column, is_few in are_few.items()]
        finest = (own[-1] for own in self._views_of.values())
        pairs = [(view, finer) for view, finer in zip(views, finest, strict=True) if view != finer]
        del pairs[_FIRST_TRIALS // 2 :]
        if self._constraints.most_columns > 1:
            pairs += ranked_pairs(self._held, [view for view in views if self._allows(alone(view), view)])
        self._untried = [(alone(first), second) for first, second in pairs]
        return self._take(_FIRST_TRIALS)

    def next(self, gains: Mapping[Chain, float]) -> list[Trial]:
        """More pairs; the best earlier trials; and at random, useful views on useful chains or on most of one.

        `gains` are those of the chains in use.
        """
        priority, use = defaultdict[Chain, float](float), {view: 0.0 for own in self._views_of.values() for view in own}
        for chain, gain in gains.items():
            if chain[0].view in use:
                value = (max(gain, 0) + 1e-9) ** 0.5
                priority[chain if len(chain) > 1 else alone(chain[0].view)] += value
                for at, level in enumerate(chain):
                    use[level.view] += value
                    if rest := chain[:at] + chain[at + 1 :]:
                        priority[alone(rest[0].view) + rest[1:]] += value / len(chain)

        best = sorted(self.gains, key=self.gains.__getitem__, reverse=True)[: _TRIALS // 5]
        best += islice(self._refinements(sorted(gains, key=gains.__getitem__, reverse=True)), _REFINEMENTS)
        trials = dict.fromkeys(self._take(_PAIR_TRIALS) + best)
        chains = [one for one in priority if len(one) < _LONGEST_CHAIN and self._allows(one, one[0].view)]
        views, wanted, sizes = list(use), np.sqrt(list(use.values())), [view.size + 1 for view in self._held.views]
        each = max(min(len(views), _VIEWS_A_CHAIN), 1)
        for at in self._draw(np.array([priority[chain] for chain in chains]), (_TRIALS - len(trials)) // each):
            chain, cells = chains[at], prod(sizes[view] for view in axes_of(chains[at]))
            allowed = [place for place, view in enumerate(views) if self._allows(chain, view)]
            for view in (views[allowed[at]] for at in self._draw(wanted[allowed] + wanted.mean() / 2 + 1e-9, each)):
                if view not in axes_of(chain) and (chain, view) not in self.gains and cells * sizes[view] < _MOST_CELLS:
                    trials[chain, view] = None
        return list(trials)

    def _refinements(self, chains: Iterable[Chain]) -> Iterator[Trial]:
        """Some chains, each with a finer view of one of its columns of numbers in the last place."""
        for chain in (chain for chain in chains if len(chain) > 1):
            for at, level in enumerate(chain):
                own, rest = self._held.views[level.view], chain[:at] + chain[at + 1 :]
                start = alone(rest[0].view) + rest[1:]
                if not self._encoders[own.column].is_numeric:
                    continue
                for view in self._views_of[own.column]:
                    is_finer = own.size - 2 <= self._held.views[view].size <= 4 * own.size
                    if is_finer and view not in axes_of(chain) and (start, view) not in self.gains:
                        yield start, view

    def _allows(self, chain: Chain, view: int) -> bool:
        return self._constraints.allows([self._held.views[at] for at in (*axes_of(chain), view)])

    def _take(self, count: int) -> list[Trial]:
        taken, self._untried = self._untried[:count], self._untried[count:]
        return taken

    def _nearest(self, column: int, bins: float) -> int:
        views = self._views_of[column]
        if not self._encoders[column].is_numeric:
            return views[-1]
        return min(views, key=lambda view: abs(log(self._held.views[view].size / max(bins, 1))))

    def _draw(self, priority: Floats, count: int) -> list[int]:
        """Up to `count` different positions, each with a chance in proportion to its priority."""
        return list(np.argsort(self._random.exponential(size=len(priority)) / priority)[:count].tolist())
