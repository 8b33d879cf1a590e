"""Evaluation: from a model and labelled rows to figures."""

import pyarrow as pa

from dnb.counting.labels import Target
from dnb.dataset.engine import Engine
from dnb.dataset.source import Source
from dnb.errors import DnbError, listing
from dnb.evaluation.dependence import dependence_figures
from dnb.evaluation.evaluator import Evaluator, Measurements
from dnb.evaluation.metrics import Figures, metrics
from dnb.model.fitted import FittedModel


def evaluate_model(
    model: FittedModel, source: Source, sample_weight: str | None, engine: Engine, allow_unseen: bool
) -> Figures:
    """Compare a model's predictions with a source's labels, and with always giving the prior."""
    target, positive = Target(model.facts.target.name, sample_weight), model.decision.positive
    (found,) = Evaluator([model], source, target, model.classes, positive, analyse=True).run(engine)
    if not found.sums.confusion[:-1].any():
        raise DnbError(
            f"No row of {source.name} has one of the model's classes ({listing(model.classes.to_pylist())}) in "
            f"{target.name!r}. Evaluate on labelled rows; to predict for others, use `dnb score`."
        )
    if not allow_unseen:
        model.check_unseen(found.unseen, found.sums.rows)
    trained_on = source.fingerprint is not None and source.fingerprint == model.facts.data
    split = f"all of {source.name}" + ", the model's own training data" * trained_on
    extra = {"absent": source.absent(model.column_types), **dependence_figures(model, found.dependence)}
    return figures_of(found, model.classes, positive, split) | extra


def figures_of(found: Measurements, classes: pa.Array, positive: int | None, split: str) -> Figures:
    """The figures of some measurements. `split` says what the rows were."""
    labels = classes.to_pylist()
    return {
        "split": split,
        "rows": found.sums.rows,
        "unlabelled_rows": found.unlabelled,
        "zero_weight_rows": found.weightless,
        "unknown_label_rows": found.unknown_labels,
        "classes": labels,
        "positive": None if positive is None else labels[positive],
        **metrics(found.sums, labels, positive),
        "baseline": metrics(found.baseline.unranked(), labels, positive),
        "unseen": dict(found.unseen),
    }
