"""The fitted model, as data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from dnb.counting.counts import Counts
from dnb.counting.labels import Target, over_classes
from dnb.counting.views import View
from dnb.dataset.inputs import Input
from dnb.errors import DnbError, option
from dnb.jit import Floats
from dnb.model.counted.chains import WeightedChains
from dnb.model.counted.families import Families
from dnb.model.decision import Decision
from dnb.model.encoders import Encoder, RowEncoder, with_vocabularies
from dnb.model.giveaways import giveaways
from dnb.model.predictor import Predictor
from dnb.model.residual import ResidualTerms
from dnb.model.scorer import Scorer
from dnb.model.terms import Lookup, Term, numbers_in
from dnb.options import DecisionOptions

Smoothing = Families | WeightedChains
"""How a model's terms follow from its counts."""

_LEAST_ROWS, _SURPRISE = 50, 1e-6
_UNSEEN_SHARE, _USUAL_UNSEEN_RATE = 0.9, 0.3


@dataclass(frozen=True)
class TrainingFacts:
    """What training was asked to do, and what it met. No prediction depends on any of it."""

    structure: str
    target: Target
    time: str | None = None
    key: str | None = None
    inputs: Sequence[Input] = ()  # how the target, the weight, the time and the key were read
    options: Mapping[str, Any] = field(default_factory=dict)  # those that were given
    absent: Mapping[str, int] = field(default_factory=dict)  # by column: the rows in the files that lack it
    left_out: Mapping[str, str] = field(default_factory=dict)  # by column: why
    giveaways: Sequence[str] = ()  # the columns that alone give the label away
    stage: str | None = None  # how far the check let `auto` go
    data: str | None = None  # a hash of the files' names and sizes
    snapshot: str | None = None  # of the Delta or Iceberg table that the newest rows came from


@dataclass(frozen=True, eq=False)
class FittedModel:
    """A class's score is its intercept plus a sum of terms, which look up the encoders' codes through views.

    Encoders are in name order, and `views[i]` is what naive Bayes sees of `encoders[i]`. Prediction and
    SQL read nothing below `decision`.
    """

    encoders: Sequence[Encoder]
    views: Sequence[View]
    terms: Sequence[Term]
    intercept: Floats
    classes: pa.Array
    decision: Decision

    facts: TrainingFacts
    counts: Counts  # for updates, and for Zhang's analysis
    smoothing: Smoothing
    residual: ResidualTerms = ResidualTerms()  # noqa: RUF009 - the last of the views and of the terms
    saved_version: str | None = None  # the `model_version` of the file that it came from

    @classmethod
    def from_counts(
        cls,
        encoders: Sequence[Encoder],
        counts: Counts,
        smoothing: Smoothing,
        decision: Decision,
        facts: TrainingFacts,
        residual: ResidualTerms = ResidualTerms(),  # noqa: B008
    ) -> "FittedModel":
        """Derive the terms and the intercept. The encoders take the vocabularies of the counts."""
        classes = counts.classes

        def unseen_rate(column: int) -> float:
            weights = over_classes(counts.columns[column][:-1])
            return float(weights[weights <= classes.row_weight].sum() / classes.weights.sum())

        encoders = with_vocabularies(encoders, counts.vocabularies)
        encoders = [replace(encoder, unseen_rate=unseen_rate(at)) for at, encoder in enumerate(encoders)]
        intercept = decision.log_prior(classes.labels, classes.shares) + smoothing.offsets
        views, terms = [*counts.views, *residual.cuts], residual.added_to(smoothing.terms(counts), len(counts.views))
        units = smoothing.units if isinstance(smoothing, WeightedChains) else classes.row_weight
        facts = replace(facts, giveaways=giveaways(encoders, counts, units))
        counts = replace(counts, tables={axes: counts.table(axes) for axes in smoothing.tables})
        return cls(encoders, views, terms, intercept, classes.labels, decision, facts, counts, smoothing, residual)

    def __getstate__(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(self)}  # What is cached need not travel.

    @cached_property
    def predictor(self) -> Predictor:
        """The model, compiled for scoring."""
        scorer = self.scorer([[lookup for term in self.terms for lookup in term.lookups]])
        return Predictor(RowEncoder(self.encoders), scorer, self.intercept, self.classes, self.decision)

    @cached_property
    def column_types(self) -> dict[str, pa.DataType]:
        """The columns that the model reads, each with the type to read it in where a source has none."""
        return {encoder.input.column: encoder.column_type for encoder in self.encoders}

    @cached_property
    def texts(self) -> list[int]:
        """The encoders, and so the views, that are bags of words."""
        return [at for at, encoder in enumerate(self.encoders) if encoder.is_text]

    @property
    def size(self) -> int:
        """How many numbers the terms hold."""
        return sum(numbers_in(lookup.scores) for term in self.terms for lookup in term.lookups)

    @property
    def log_prior(self) -> Floats:
        """The part of the intercept that is the class shares: those of training, unless others were given."""
        return self.decision.log_prior(self.classes, self.counts.classes.shares)

    def deciding(self, options: DecisionOptions) -> "FittedModel":
        """A model with the same terms, and another decision rule or prior."""
        model = replace(self, decision=self.decision.changed(options, self.classes), saved_version=None)
        return replace(model, intercept=self.intercept + (model.log_prior - self.log_prior))

    def scorer(self, sums: Sequence[Sequence[Lookup]]) -> Scorer:
        """A scorer of some sums of lookups over the model's views."""
        return Scorer(sums, self.views, len(self.classes), self.texts)

    def is_counted(self, term: Term) -> bool:
        """Whether a term follows from the counts, and is not a residual one."""
        return term.views[0] < len(self.views) - len(self.residual.cuts)

    def weight_of(self, term: Term) -> float:
        """The factor that fitting gave a term."""
        return self.smoothing.weight_of(term) if self.is_counted(term) else self.residual.weight

    def encoder_of(self, view: int) -> Encoder:
        """The encoder whose codes a view merges."""
        return self.encoders[self.views[view].column]

    def encoders_in(self, term: Term) -> tuple[int, ...]:
        """The positions of the different encoders that a term reads: its node's parents, then the node."""
        *earlier, node = (self.views[view].column for view in term.views)
        return (*dict.fromkeys(column for column in earlier if column != node), node)

    def unseen_cells(self, found: Mapping[Any, int], rows: int) -> dict[str, int]:
        """By feature, the cells of `rows` that training never saw, from what `RowEncoder` found.

        That is all of them if all are missing, and so many missing in a row would have been a surprise in training.
        """
        cells = {name: count for name, count in found.items() if isinstance(name, str) and count}
        for at, encoder in enumerate(self.encoders):
            share = min(self.counts.columns[at][-1].sum() / self.counts.classes.weights.sum(), 1)
            if rows >= _LEAST_ROWS and found.get((encoder.name, None)) == rows and share**rows < _SURPRISE:
                cells[encoder.name] = rows
        return cells

    def recoded_column(self, unseen: Mapping[str, int], rows: int) -> str | None:
        """What to say if nearly all values of a feature in use are unseen, unless new values were usual in training."""
        used = {at for term in self.terms for at in self.encoders_in(term)}
        for encoder in (self.encoders[at] for at in sorted(used) if rows >= _LEAST_ROWS):
            share = unseen.get(encoder.name, 0) / rows
            if share > _UNSEEN_SHARE and encoder.unseen_rate < _USUAL_UNSEEN_RATE:
                return (
                    f"{share:.0%} of the values in column {encoder.name!r} were never seen in training, or all are "
                    "missing, so its coding has likely changed."
                )
        return None

    def check_unseen(self, unseen: Mapping[str, int], rows: int) -> None:
        """Raise if a column seems to have been recoded."""
        if problem := self.recoded_column(unseen, rows):
            raise DnbError(f"{problem} Retrain, or to go on without it, add {option('allow_unseen', True)}.")
