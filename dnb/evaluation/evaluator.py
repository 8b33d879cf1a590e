"""Measuring models on labelled rows: the pass, and the figures that come of it."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from dnb.counting.labels import Outcomes, Target
from dnb.dataset.arrays import decoded, positions_in
from dnb.dataset.batch import Batch
from dnb.dataset.reduction import Accumulator, Engine, accumulating_each
from dnb.dataset.source import Source
from dnb.errors import DnbError, listing
from dnb.evaluation.dependence import DependenceAnalysis, DependenceSums, dependence_figures
from dnb.evaluation.metrics import Figures, MetricSums, metrics, row_losses
from dnb.evaluation.splits import Split
from dnb.jit import Floats, Integers
from dnb.learn.inputs import check_target
from dnb.model.fitted import FittedModel
from dnb.model.predictor import Predictor
from dnb.names import text_of


@dataclass(frozen=True, eq=False)
class Measurements:
    """What evaluation found of one model in some rows."""

    sums: MetricSums
    baseline: MetricSums
    rows: Counter[str]  # that are unlabelled, weightless, or of an unknown class
    unseen: Counter[str]
    dependence: DependenceSums | None
    by_part: Floats  # (part; weight, log loss, the prior's log loss)

    @classmethod
    def merged(cls, parts: Sequence["Measurements"]) -> "Measurements":
        """The measurements of all the parts' rows."""
        analysed = [part.dependence for part in parts if part.dependence is not None]
        return cls(
            MetricSums.merged([part.sums for part in parts]),
            MetricSums.merged([part.baseline for part in parts]),
            sum((part.rows for part in parts), Counter[str]()),
            sum((part.unseen for part in parts), Counter[str]()),
            DependenceSums.merged(analysed) if analysed else None,
            np.sum([part.by_part for part in parts], axis=0),
        )


@dataclass(frozen=True, eq=False)
class Evaluator:
    """What models are measured against. `classes` include those of each, and the loss is also summed by `parts`."""

    source: Source
    target: Target
    classes: pa.Array
    positive: int | None
    parts: Split | None = None

    def columns(self, models: Sequence[FittedModel]) -> list[str]:
        """The columns to read for some models, which the source must have."""
        features = [column for model in models for column in model.column_types]
        self.source.require(features, "the model")
        check_target(self.source, self.target)
        return [*features, *(self.parts.columns if self.parts else ()), *self.target.columns]

    def starter(self, model: FittedModel, analyse: bool = False) -> Callable[[], Accumulator[Measurements]]:
        """A function that starts measuring a model on a worker. With `analyse`, its dependence is analysed too."""
        analysis = DependenceAnalysis(model, self.source.rows) if analyse else None
        against = self.target, self.classes, self.positive, self.parts
        return partial(_Measuring, model.predictor, model.counts.classes.shares, analysis, *against)

    def run(self, models: Sequence[FittedModel], engine: Engine, analyse: bool) -> list[Measurements]:
        """Measure some models in one pass. With `analyse`, the first one's dependence is analysed too."""
        scan = self.source.scan(self.columns(models))
        starts = {at: self.starter(model, analyse and not at) for at, model in enumerate(models)}
        return list(engine.reduce(scan, accumulating_each(starts, Measurements.merged), "Evaluating").values())


@dataclass(eq=False)
class _Measuring:
    predictor: Predictor
    prior: Floats
    analysis: DependenceAnalysis | None
    target: Target
    classes: pa.Array
    positive: int | None
    parts: Split | None

    def __post_init__(self) -> None:
        self._places = positions_in(self.classes, self.predictor.classes, 0)
        self._sums, self._rows, self._unseen = MetricSums.empty(len(self.classes)), Counter[str](), Counter[str]()
        self._by_part = np.zeros((self.parts.count if self.parts else 0, 3))
        self._dependence: DependenceSums | None = None

    def add(self, whole: Batch) -> None:
        for batch in whole.in_parts(self.predictor.most_rows):
            rows = self.target.label(batch, self.classes)
            outcomes, unknown = rows.outcomes, int(np.count_nonzero(rows.outcomes.labels == len(self.classes)))
            self._rows.update(unlabelled=rows.unlabelled, weightless=rows.weightless, unknown=unknown)
            codes = self.predictor.encode(rows.columns, len(outcomes.labels), self._unseen)
            probabilities, decided = self.predictor.decide(log_odds := self.predictor.log_odds(codes))
            self._sums = self._added(self._sums, probabilities, decided, outcomes)
            if self.parts is not None:
                part = self.parts.part_of(batch)[slice(None) if rows.kept is None else rows.kept]
                self._by_part += self._losses(probabilities, outcomes, part)
            if self.analysis is not None:
                more = self.analysis.sums(codes, log_odds, outcomes, rows.draws(batch, purpose="analysis"))
                self._dependence = DependenceSums.merged([*filter(None, [self._dependence]), more])

    def result(self) -> Measurements:
        sums, baseline = MetricSums.merged([self._sums]), MetricSums.merged([self._baseline()])
        return Measurements(sums, baseline, self._rows, self._unseen, self._dependence, self._by_part)

    def _added(self, sums: MetricSums, probabilities: Floats, decided: Integers, outcomes: Outcomes) -> MetricSums:
        if len(self._places) < len(self.classes):
            wide = np.zeros((len(self.classes), len(decided)))
            wide[self._places] = probabilities
            probabilities, decided = wide, self._places[decided].astype(np.int32)
        return sums.add(probabilities, decided, outcomes, self.positive)

    def _losses(self, probabilities: Floats, outcomes: Outcomes, part: Integers) -> Floats:
        own = np.full(len(self.classes) + 1, len(self._places))
        own[self._places] = np.arange(len(self._places))
        labels, weights = own[outcomes.labels], np.ones(len(part)) if outcomes.weights is None else outcomes.weights
        losses = [np.ones(len(part)), row_losses(probabilities, labels), row_losses(self.prior[:, None], labels)]
        return np.column_stack([np.bincount(part, loss * weights, len(self._by_part)) for loss in losses])

    def _baseline(self) -> MetricSums:
        """The sums from giving every row the prior: one row for each class, weighing as much as all of its rows."""
        present = np.flatnonzero(actual := self._sums.confusion.sum(axis=1))
        outcomes = Outcomes(present.astype(np.uint16), actual[present], len(self.classes))
        probabilities = np.repeat(self.prior[:, None], len(present), axis=1)
        majority = np.full(len(present), self.prior.argmax(), np.int32)
        return self._added(MetricSums.empty(len(self.classes)), probabilities, majority, outcomes)


def evaluate_model(
    model: FittedModel, source: Source, sample_weight: str | None, engine: Engine, allow_unseen: bool
) -> Figures:
    """Compare a model's predictions with a source's labels, and with always giving the prior."""
    target, positive = Target(model.facts.target.name, sample_weight), model.decision.positive
    (found,) = Evaluator(source, target, model.classes, positive).run([model], engine, analyse=True)
    if not found.sums.confusion[:-1].any():
        raise DnbError(
            f"No row of {source.name} has one of the model's classes ({listing(model.classes.to_pylist())}) in "
            f"{target.name!r}, which holds {_some_labels(source, target, engine)}. Evaluate on labelled rows; "
            "to predict for others, use `dnb score`."
        )
    unseen = model.unseen_cells(found.unseen, found.sums.rows)
    if not allow_unseen:
        model.check_unseen(unseen, found.sums.rows)
    trained_on = source.fingerprint is not None and source.fingerprint == model.facts.data
    split = f"all of {source.name}" + ", the model's own training data" * trained_on
    extra = {
        "unseen": unseen,
        "absent": source.absent(model.column_types),
        **dependence_figures(model, found.dependence),
    }
    return figures_of(found, model.classes, positive, split) | extra


def _some_labels(source: Source, target: Target, engine: Engine) -> str:
    """A few of a source's labels, for a message."""

    def first(batches: Iterable[Batch]) -> set[str]:
        return {
            text_of(one)
            for batch in batches
            for one in decoded(batch.columns[target.name]).unique().drop_null()[:9].to_pylist()
        }

    return listing(sorted(set().union(*engine.map(source.scan([target.name]), first, "Reading labels")))) or "none"


def figures_of(found: Measurements, classes: pa.Array, positive: int | None, split: str) -> Figures:
    """The figures of some measurements. `split` says what the rows were."""
    labels = classes.to_pylist()
    return {
        "split": split,
        "rows": found.sums.rows,
        "unlabelled_rows": found.rows["unlabelled"],
        "zero_weight_rows": found.rows["weightless"],
        "unknown_label_rows": found.rows["unknown"],
        "classes": labels,
        "positive": None if positive is None else labels[positive],
        **metrics(found.sums, labels, positive),
        "baseline": metrics(found.baseline.unranked(), labels, positive),
        "unseen": {name: cells for name, cells in found.unseen.items() if isinstance(name, str)},
    }
