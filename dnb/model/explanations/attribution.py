"""The one account of a model's log-odds by feature, from which effects, contributions and reasons all come.

    log-odds = intercept + the sum of the features' contributions

Terms are centred on the training rows, so the intercept is a typical row's log-odds, and a contribution is how far a
feature moves a row from there. A feature's effect is its mean contribution among the rows with some value. Words are
the exception: a text without any contributes nothing, and each word adds its own score.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from dnb.counting.views import Codes, code_type
from dnb.jit import Floats
from dnb.model.encoders import whole_views
from dnb.model.explanations.splits import Side, Split, code_shares, splits, term_scores
from dnb.model.fitted import FittedModel
from dnb.model.scorer import Scorer
from dnb.model.terms import Lookup, Term

_SAMPLED_ROWS, _SAMPLED_SCORES = 4096, 1 << 22


class Attribution:
    """Get one from `attribution_of`. Scores have a last axis of classes, and are log-odds against the first.

    Attributes:
        intercept: The scores of a typical row.
        shares: By feature, the share of the training rows with each of its encoder's codes.
        effects: By feature, the scores of each code.
        joint_terms: The terms that read several features.
    """

    def __init__(self, model: FittedModel) -> None:
        self.intercept, self.shares = model.intercept - model.intercept[0], code_shares(model)
        self.effects = [np.zeros((len(shares), len(model.classes))) for shares in self.shares]
        self.joint_terms = [term for term in model.terms if len(model.encoders_in(term)) > 1]
        self._class_shares, self._texts = model.counts.classes.shares, model.texts
        self._whole = whole_views(model.encoders)
        self._views = [*model.views, *self._whole]
        for term in model.terms:
            if len(model.encoders_in(term)) == 1:
                self._add_alone(model, term)

        # What scoring looks up: by (feature credited, feature read), by the features that share equally, and by cell.
        self._by_code = {(at, at): effects.copy() for at, effects in enumerate(self.effects)}
        self._equally: dict[frozenset[int], list[Lookup]] = defaultdict(list)
        self._by_cell: list[tuple[int, Lookup]] = []
        self._counted_variances = np.zeros(len(self.effects))
        self._residual_effects = [np.zeros_like(effects) for effects in self.effects]
        for split in splits(model, self.joint_terms):
            self.intercept += split.mean
            (self._add_residual if split.parts else self._add_counted)(split)
        for effects, more in zip(self.effects, self._residual_effects, strict=True):
            effects += more

    @cached_property
    def scorer(self) -> Scorer:
        """A scorer with a sum for each feature: its contribution. Those of texts are 0, since words have effects."""
        first_whole = len(self._views) - len(self._whole)
        sums = [(sorted(features), lookups) for features, lookups in self._equally.items()]
        for (credited, read), scores in sorted(self._by_code.items(), key=lambda item: item[0][::-1]):
            if read not in self._texts and scores.any():
                sums.append(([credited], [Lookup((first_whole + read,), (len(scores),), None, scores)]))
        return self._scorer_of([*sums, *self._residual_sums])

    @cached_property
    def interaction_variances(self) -> Floats:
        """By feature, an estimate of how much its contribution varies among rows with the same value.

        Residual terms repeat each other, so they are measured together, on rows drawn from the columns' shares.
        """
        if not self._by_cell:
            return self._counted_variances
        rows = int(np.clip(_SAMPLED_SCORES // (len(self.shares) * len(self.intercept)), 64, _SAMPLED_ROWS))
        generator, evenly = np.random.default_rng(0), (np.arange(rows) + 0.5) / rows
        drawn = [generator.permutation(np.searchsorted(np.cumsum(one), evenly * one.sum())) for one in self.shares]
        parts = self._scorer_of(self._residual_sums).log_odds(Codes(np.array(drawn, code_type(self._whole)), {}))
        variances = [
            self.mean_square(np.pad(part, ((0, 0), (1, 0))) - effects[codes], np.full(rows, 1 / rows))
            for part, effects, codes in zip(parts, self._residual_effects, drawn, strict=True)
        ]
        return np.asarray(self._counted_variances + variances)

    def balanced(self, scores: Floats) -> Floats:
        """Scores whose squares add up to the mean square of the log-odds between the classes of two training rows."""
        shares = self._class_shares
        return np.asarray((scores - (scores @ shares)[..., None]) * np.sqrt(2 * shares / (1 - shares @ shares)))

    def mean_square(self, scores: Floats, shares: Floats) -> float:
        """The mean square of the log-odds in some scores (cell, class), given each cell's share of the rows."""
        return float((shares @ self.balanced(scores) ** 2).sum())

    def _add_alone(self, model: FittedModel, term: Term) -> None:
        (at,), codes = model.encoders_in(term), {view: model.views[view].codes for view in term.views}
        scores = term_scores(term, codes, lambda view: model.views[view].size)
        mean = 0.0 if at in self._texts else self.shares[at] @ scores
        self.intercept += mean
        self.effects[at] += scores - mean

    def _add_counted(self, split: Split) -> None:
        count = len(split.sides)
        self._equally[frozenset(side.column for side in split.sides)] += split.term.lookups
        rest = split.scores - sum(own.take(groups, axis=0) for own, groups in zip(split.own, split.groups, strict=True))
        variance = self.mean_square(rest, split.shares) / count**2
        for side, own, effects in zip(split.sides, split.own, split.effects, strict=True):
            self.effects[side.column] += effects[side.groups]
            self._counted_variances[side.column] += max(variance - self.mean_square(effects - own, side.shares), 0)
            self._credit(side, side, own - split.mean / count)
            for other in split.sides:
                self._credit(other, side, -own / count)

    def _credit(self, credited: Side, read: Side, scores: Floats) -> None:
        key = credited.column, read.column
        self._by_code[key] = self._by_code.get(key, 0.0) + scores.take(read.groups, axis=0)

    def _add_residual(self, split: Split) -> None:
        views = split.term.views
        for side, effects, part in zip(split.sides, split.effects, split.parts, strict=True):
            self._residual_effects[side.column] += effects.take(side.groups, axis=0)
            self._by_cell.append((side.column, Lookup(views, (2,) * len(views), None, part)))

    @property
    def _residual_sums(self) -> list[tuple[list[int], list[Lookup]]]:
        return [([feature], [lookup]) for feature, lookup in self._by_cell]

    def _scorer_of(self, sums: Sequence[tuple[list[int], list[Lookup]]]) -> Scorer:
        lookups, features = [some for _, some in sums], [features for features, _ in sums]
        return Scorer(lookups, self._views, len(self.intercept), shared_by=features)


_attributions = WeakKeyDictionary[FittedModel, Attribution]()


def attribution_of(model: FittedModel) -> Attribution:
    """A model's attribution, which is worked out once."""
    if model not in _attributions:
        _attributions[model] = Attribution(model)
    return _attributions[model]
