"""The pass that compares models' predictions with the labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from dnb.counting.labels import LabelledRows, Outcomes, Target
from dnb.dataset.arrays import positions_in
from dnb.dataset.batch import Batch
from dnb.dataset.engine import Engine
from dnb.dataset.reduction import accumulating
from dnb.dataset.source import Source
from dnb.evaluation.dependence import MOST_ROWS, DependenceAnalysis, DependenceSums
from dnb.evaluation.splits import Split
from dnb.evaluation.sums import MetricSums, row_losses
from dnb.jit import Floats, Integers
from dnb.learn.target import check_target
from dnb.model.fitted import FittedModel
from dnb.model.prediction.predictor import Predictor


@dataclass(frozen=True, eq=False)
class Measurements:
    """What evaluation found of one model in some rows."""

    sums: MetricSums
    baseline: MetricSums
    unlabelled: int
    weightless: int
    unknown_labels: int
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
            sum(part.unlabelled for part in parts),
            sum(part.weightless for part in parts),
            sum(part.unknown_labels for part in parts),
            sum((part.unseen for part in parts), Counter[str]()),
            DependenceSums.merged(analysed) if analysed else None,
            np.sum([part.by_part for part in parts], axis=0),
        )


class Evaluator:
    """Measures several models on the same rows, over `classes`, which include those of each.

    With `analyse`, the first model's dependence is analysed too. With `parts`, the loss is also summed in each of those.
    """

    def __init__(
        self,
        models: Sequence[FittedModel],
        source: Source,
        target: Target,
        classes: pa.Array,
        positive: int | None,
        *,
        analyse: bool = False,
        parts: Split | None = None,
    ) -> None:
        features = [column for model in models for column in model.column_types]
        source.require(features, "the model")
        check_target(source, target)
        self._source, self.columns = source, [*features, *(parts.columns if parts else ()), *target.columns]
        analysis, share = DependenceAnalysis(models[0]) if analyse else None, min(MOST_ROWS / source.rows, 1)
        specs = [
            _Spec(
                one.predictor,
                one.counts.classes.shares,
                positions_in(classes, one.classes, 0),
                positive,
                parts,
                None,
                share,
            )
            for one in models
        ]
        self.start = partial(_Accumulator, [replace(specs[0], analysis=analysis), *specs[1:]], target, classes)

    def run(self, engine: Engine) -> list[Measurements]:
        """Make the pass over the whole source."""
        return engine.reduce(self._source.scan(self.columns), accumulating(self.start, merged_each), "Evaluating")


def merged_each(parts: Sequence[list[Measurements]]) -> list[Measurements]:
    """Each model's measurements of all the parts' rows."""
    return [Measurements.merged(same) for same in zip(*parts, strict=True)]


@dataclass(frozen=True, eq=False)
class _Spec:
    """What a worker needs in order to measure one model."""

    predictor: Predictor
    prior: Floats
    places: Integers  # of its classes among all
    positive: int | None
    parts: Split | None
    analysis: DependenceAnalysis | None
    analysed_share: float


class _Accumulator:
    def __init__(self, specs: Sequence[_Spec], target: Target, classes: pa.Array) -> None:
        self._target, self._classes = target, classes
        self._models = [_ModelAccumulator(spec, len(classes)) for spec in specs]
        self._most_rows = min(spec.predictor.most_rows for spec in specs)
        self._unlabelled = self._weightless = self._unknown = 0

    def add(self, batch: Batch) -> None:
        for part in batch.in_parts(self._most_rows):
            rows = self._target.label(part, self._classes)
            self._unlabelled += rows.unlabelled
            self._weightless += rows.weightless
            self._unknown += int(np.count_nonzero(rows.outcomes.labels == len(self._classes)))
            for model in self._models:
                model.add(part, rows)

    def result(self) -> list[Measurements]:
        return [model.result(self._unlabelled, self._weightless, self._unknown) for model in self._models]


class _ModelAccumulator:
    def __init__(self, spec: _Spec, class_count: int) -> None:
        self._spec, self._class_count = spec, class_count
        self._sums, self._unseen = MetricSums.empty(class_count), Counter[str]()
        self._by_part = np.zeros((spec.parts.count if spec.parts else 0, 3))
        self._dependence: DependenceSums | None = None

    def add(self, batch: Batch, rows: LabelledRows) -> None:
        spec, outcomes = self._spec, rows.outcomes
        codes = spec.predictor.encode(rows.columns, len(outcomes.labels), self._unseen)
        log_odds = spec.predictor.log_odds(codes)
        probabilities, decided = spec.predictor.decide(log_odds)
        self._sums = self._added(self._sums, probabilities, decided, outcomes)
        if spec.parts is not None:
            part = spec.parts.part_of(batch)[slice(None) if rows.kept is None else rows.kept]
            self._by_part += self._losses(probabilities, outcomes, part)
        if spec.analysis is not None:
            draws = rows.draws(batch, purpose="analysis")
            drawn = np.flatnonzero(draws < spec.analysed_share)
            more = spec.analysis.sums(codes.take(drawn), log_odds[drawn], outcomes[drawn], draws[drawn])
            self._dependence = DependenceSums.merged([*filter(None, [self._dependence]), more])

    def result(self, unlabelled: int, weightless: int, unknown: int) -> Measurements:
        all_sums = MetricSums.merged([self._sums]), MetricSums.merged([self._baseline()])
        return Measurements(*all_sums, unlabelled, weightless, unknown, self._unseen, self._dependence, self._by_part)

    def _added(self, sums: MetricSums, probabilities: Floats, decided: Integers, outcomes: Outcomes) -> MetricSums:
        if len(places := self._spec.places) < self._class_count:
            wide = np.zeros((self._class_count, len(decided)))
            wide[places] = probabilities
            probabilities, decided = wide, places[decided].astype(np.int32)
        return sums.add(probabilities, decided, outcomes, self._spec.positive)

    def _losses(self, probabilities: Floats, outcomes: Outcomes, part: Integers) -> Floats:
        places, prior = self._spec.places, self._spec.prior
        own = np.full(self._class_count + 1, len(places))
        own[places] = np.arange(len(places))
        labels, weights = own[outcomes.labels], np.ones(len(part)) if outcomes.weights is None else outcomes.weights
        losses = [np.ones(len(part)), row_losses(probabilities, labels), row_losses(prior[:, None], labels)]
        return np.column_stack([np.bincount(part, loss * weights, len(self._by_part)) for loss in losses])

    def _baseline(self) -> MetricSums:
        """The sums from giving every row the prior: one row for each class, weighing as much as all of its rows."""
        prior, actual = self._spec.prior, self._sums.confusion.sum(axis=1)
        present = np.flatnonzero(actual)
        outcomes = Outcomes(present.astype(np.uint16), actual[present], self._class_count)
        probabilities = np.repeat(prior[:, None], len(present), axis=1)
        majority = np.full(len(present), prior.argmax(), np.int32)
        return self._added(MetricSums.empty(self._class_count), probabilities, majority, outcomes)
