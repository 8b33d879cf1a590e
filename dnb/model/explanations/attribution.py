"""The one account of a model's log-odds by feature, from which effects, contributions and reasons all come.

    log-odds = intercept + the sum of the features' contributions

Terms are centred on the training rows, so the intercept is a typical row's log-odds, and a contribution is how far a
feature moves a row from there. A feature's effect is its mean contribution among the rows with some value. Words are
the exception: a text without any contributes nothing, and each word adds its own score.
"""

from collections import defaultdict
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from dnb.counting.views import Codes, code_type
from dnb.jit import Floats, Integers, kernel
from dnb.model.encoders import whole_views
from dnb.model.explanations.caching import once_per_model
from dnb.model.explanations.shapley import CutCredits
from dnb.model.explanations.splits import Side, Split, code_shares, splits, term_scores
from dnb.model.fitted import FittedModel
from dnb.model.scorer import Scorer
from dnb.model.terms import Lookup, Term

_SAMPLED_ROWS = 4096


class Credits(NamedTuple):
    """All that a worker needs in order to give each feature its contribution, unless it is a text."""

    counted: Scorer
    residual: CutCredits

    def contrasts(self, codes: Codes, between: Integers) -> Floats:
        """The contributions (feature, row) to the log-odds of each row's class `between[0]` against `between[1]`."""
        credits = self.counted.contrasts(codes, between)
        if self.residual:
            self.residual.add_to(credits, codes, between)
        return credits


class Attribution:
    """Get one from `attribution_of`. Scores have a last axis of classes, and are log-odds against the first.

    Attributes:
        intercept: The scores of a typical row.
        shares: By feature, the share of the training rows with each of its encoder's codes.
        effects: By feature, the scores of each code.
        joint_terms: The terms that read several features.
        pair_strengths: By pair of features, a rough measure of how much they interact.
    """

    def __init__(self, model: FittedModel) -> None:
        self.intercept, self.shares = model.intercept - model.intercept[0], code_shares(model)
        self.effects = [np.zeros((len(shares), len(model.classes))) for shares in self.shares]
        self.joint_terms = [term for term in model.terms if len(model.encoders_in(term)) > 1]
        self.pair_strengths = defaultdict[tuple[int, int], float](float)
        self._class_shares, self._texts = model.counts.classes.shares, model.texts
        # Two rows differ by twice the variance over the classes, and only rows of different classes count.
        self._pair_factor = 2 / (1 - self._class_shares @ self._class_shares)
        self._whole = whole_views(model.encoders)
        self._views = [*model.views, *self._whole]
        for term in model.terms:
            if len(model.encoders_in(term)) == 1:
                self._add_alone(model, term)

        # What scoring looks up: by (feature credited, feature read), by the features that share equally, and by cut.
        self._by_code = {(at, at): effects.copy() for at, effects in enumerate(self.effects)}
        self._equally: dict[frozenset[int], list[Lookup]] = defaultdict(list)
        self._by_cuts = CutCredits(model.views, len(model.classes))
        self._counted_variances = np.zeros(len(self.effects))
        self._residual_effects = [np.zeros_like(effects) for effects in self.effects]
        for split in splits(model, self.joint_terms):
            self.intercept += split.mean
            self._add_pair_strengths(split)
            if split.game is None:
                self._add_counted(split)
            else:
                self._by_cuts.include(split.game)
                for side, effects in zip(split.sides, split.effects, strict=True):
                    self._residual_effects[side.column] += effects.take(side.groups, axis=0)
        for effects, more in zip(self.effects, self._residual_effects, strict=True):
            effects += more

    @cached_property
    def credits(self) -> Credits:
        """The attribution, compiled for scoring."""
        first_whole = len(self._views) - len(self._whole)
        sums, features = list(self._equally.values()), list(map(sorted, self._equally))
        for (credited, read), scores in self._by_code.items():
            if read not in self._texts and scores.any():
                sums.append([Lookup((first_whole + read,), (len(scores),), None, scores)])
                features.append([credited])
        return Credits(Scorer(sums, self._views, len(self.intercept), shared_by=features), self._by_cuts)

    @cached_property
    def interaction_variances(self) -> Floats:
        """By feature, an estimate of how much its contribution varies among rows with the same value.

        Residual terms repeat each other, so they are measured together, on rows drawn from the columns' shares.
        """
        if not self._by_cuts:
            return self._counted_variances
        generator, evenly = np.random.default_rng(0), (np.arange(_SAMPLED_ROWS) + 0.5) / _SAMPLED_ROWS

        def drawn(shares: Floats) -> Integers:
            return generator.permutation(np.searchsorted(np.cumsum(shares), evenly * shares.sum()))

        pairs = np.outer(self._class_shares, self._class_shares) * (1 - np.eye(len(self.intercept)))
        plus, minus = between = np.array(np.unravel_index(drawn(pairs.ravel()), pairs.shape))
        codes = np.array(list(map(drawn, self.shares)), code_type(self._whole))
        beyond = np.array(
            [one[own, minus] - one[own, plus] for one, own in zip(self._residual_effects, codes, strict=True)]
        )
        self._by_cuts.add_to(beyond, Codes(codes, {}), between)
        return np.asarray(self._counted_variances + (beyond**2).mean(axis=1))

    def balanced(self, scores: Floats) -> Floats:
        """Scores whose squares add up to the mean square of the log-odds between the classes of two training rows."""
        shares = self._class_shares
        return np.asarray((scores - (scores @ shares)[:, None]) * np.sqrt(self._pair_factor * shares))

    def mean_square(self, scores: Floats, shares: Floats) -> float:
        """The mean square of the log-odds in some scores (cell, class), given each cell's share of the rows."""
        return float(self._pair_factor * _mean_variance(scores, shares, self._class_shares))

    def _add_alone(self, model: FittedModel, term: Term) -> None:
        (at,) = model.encoders_in(term)
        scores = term_scores(model, term, [model.views[view].codes for view in term.views])
        mean = 0.0 if at in self._texts else self.shares[at] @ scores
        self.intercept += mean
        self.effects[at] += scores - mean

    def _add_pair_strengths(self, split: Split) -> None:
        strength = self.mean_square(split.interaction, split.shares) ** 0.5 / (len(split.sides) - 1)
        for pair in combinations(sorted(side.column for side in split.sides), 2):
            self.pair_strengths[pair] += strength

    def _add_counted(self, split: Split) -> None:
        assert split.rest is not None
        count = len(split.sides)
        self._equally[frozenset(side.column for side in split.sides)] += split.term.lookups
        variance = self.mean_square(split.rest, split.shares) / count**2
        for side, own, effects in zip(split.sides, split.own, split.effects, strict=True):
            self.effects[side.column] += effects[side.groups]
            self._counted_variances[side.column] += max(variance - self.mean_square(effects - own, side.shares), 0)
            self._credit(side, side, own - split.mean / count)
            for other in split.sides:
                self._credit(other, side, -own / count)

    def _credit(self, credited: Side, read: Side, scores: Floats) -> None:
        key = credited.column, read.column
        self._by_code[key] = self._by_code.get(key, 0.0) + scores.take(read.groups, axis=0)


@kernel
def _mean_variance(scores: Floats, shares: Floats, class_shares: Floats) -> float:
    total = 0.0
    for cell in range(len(scores)):
        mean = variance = 0.0
        for label in range(len(class_shares)):
            mean += class_shares[label] * scores[cell, label]
        for label in range(len(class_shares)):
            variance += class_shares[label] * (scores[cell, label] - mean) ** 2
        total += shares[cell] * variance
    return total


@once_per_model
def attribution_of(model: FittedModel) -> Attribution:
    """A model's attribution, which is worked out once."""
    return Attribution(model)
