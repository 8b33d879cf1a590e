"""Measuring models on labelled rows: the pass, and the figures that come of it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from dnb.counting.labels import Target
from dnb.dataset.arrays import decoded
from dnb.dataset.batch import Batch
from dnb.dataset.reduction import Accumulator, Engine, accumulating_each
from dnb.dataset.source import Source
from dnb.errors import DnbError, listing
from dnb.evaluation.diagnosis import Diagnosis, diagnosis_figures
from dnb.evaluation.intervals import intervals
from dnb.evaluation.measuring import Measurements, Measuring
from dnb.evaluation.metrics import Figures, metrics
from dnb.evaluation.segments import Segmenter, Segments, segmenter_for
from dnb.evaluation.splits import Split
from dnb.learn.target import check_target
from dnb.model.encoders import Vocabulary
from dnb.model.fitted import FittedModel
from dnb.names import text_of


@dataclass(frozen=True, eq=False)
class Evaluator:
    """What models are measured against. `classes` include those of each.

    The loss is also summed by `parts`, and every metric `by` segment.
    """

    source: Source
    target: Target
    classes: pa.Array
    positive: int | None
    parts: Split | None = None
    by: Segmenter | None = None

    def columns(self, models: Sequence[FittedModel]) -> list[str]:
        """The columns to read for some models, which the source must have."""
        features = [column for model in models for column in model.column_types]
        self.source.require(features, "the model")
        check_target(self.source, self.target)
        grouping = list(self.parts.columns) if self.parts else []
        if self.by:
            grouping.append(self.by.input.column)
        return [*features, *grouping, *self.target.columns]

    def starter(self, model: FittedModel, analyse: bool = False) -> Callable[[], Accumulator[Measurements]]:
        """A function that starts measuring a model on a worker. With `analyse`, it is diagnosed too."""
        diagnosis = Diagnosis(model, self.source.rows) if analyse else None
        unseen_codes = {encoder.name: encoder.coding.size + 1 for encoder in model.encoders}
        against = self.target, self.classes, self.positive, self.parts, self.by
        return partial(Measuring, model.predictor, model.counts.classes.shares, unseen_codes, diagnosis, *against)

    def run(self, models: Sequence[FittedModel], engine: Engine, analyse: bool) -> list[Measurements]:
        """Measure some models in one pass. With `analyse`, the first one is diagnosed too."""
        scan = self.source.scan(self.columns(models))
        starts = {at: self.starter(model, analyse and at == 0) for at, model in enumerate(models)}
        return list(engine.reduce(scan, accumulating_each(starts, Measurements.merged), "Evaluating").values())


def evaluate_model(
    model: FittedModel, source: Source, sample_weight: str | None, by: str | None, engine: Engine, allow_unseen: bool
) -> Figures:
    """Compare a model's predictions with a source's labels, and with always giving the prior."""
    target, positive = Target(model.facts.target.name, sample_weight), model.decision.positive
    codes = [encoder.name for encoder in model.encoders if isinstance(encoder.coding, Vocabulary)]
    segmenter = None if by is None else segmenter_for(source, by, model.facts.time, codes, len(model.classes))
    (found,) = Evaluator(source, target, model.classes, positive, by=segmenter).run([model], engine, analyse=True)
    if not found.sums.confusion[:-1].any():
        raise DnbError(
            f"No row of {source.name} has one of the model's classes ({listing(model.classes.to_pylist())}) in "
            f"{target.name!r}, which holds {_some_labels(source, target, engine)}. Evaluate on labelled rows; "
            "to predict for others, use `dnb score`."
        )
    unseen = model.unseen_cells(found.unseen, found.sums.rows)
    if not allow_unseen:
        model.check_unseen(unseen, found.sums.rows)
    split = f"all of {source.name}"
    if source.fingerprint is not None and source.fingerprint == model.facts.data:
        split += ", the model's own training data"
    extra = {
        "unseen": unseen,
        "absent": source.absent(model.column_types),
        **diagnosis_figures(model, found.diagnosis),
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
    figures = metrics(found.sums, labels, positive)
    return {
        "split": split,
        "rows": found.sums.rows,
        "unlabelled_rows": found.rows["unlabelled"],
        "zero_weight_rows": found.rows["weightless"],
        "unknown_label_rows": found.rows["unknown"],
        "classes": labels,
        "positive": None if positive is None else labels[positive],
        **figures,
        "intervals": intervals(found.sums, figures, positive),
        "baseline": metrics(found.baseline.unranked(), labels, positive),
        "unseen": {name: cells for name, cells in found.unseen.items() if isinstance(name, str)},
        **({} if found.segments is None else _segment_figures(found.segments, classes, positive, split)),
    }


def _segment_figures(segments: Segments[Measurements], classes: pa.Array, positive: int | None, split: str) -> Figures:
    shown = segments.shown(lambda found: found.sums.rows)
    each = [name | figures_of(found, classes, positive, f"a segment of {split}") for name, found in shown]
    return {"by": segments.by.input.name, "segments": each}
