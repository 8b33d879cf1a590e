"""The gate: compare a candidate with the prior and the current model, on rows that neither was trained on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from dnb.dataset.arrays import positions_in
from dnb.dataset.engine import Engine
from dnb.dataset.subset import AllOf, Selector, Subset
from dnb.errors import DnbError
from dnb.evaluation.dependence import dependence_figures
from dnb.evaluation.evaluate import figures_of
from dnb.evaluation.evaluator import Evaluator, Measurements
from dnb.evaluation.metrics import Figures
from dnb.io.parquet.source import FileSource
from dnb.io.storage.listing import PinnedFile
from dnb.model.fitted import FittedModel
from dnb.pipeline.config import Gate
from dnb.pipeline.ingest.ingester import Ingested
from dnb.pipeline.plan import Plan
from dnb.pipeline.promotion.current import CurrentModel
from dnb.pipeline.promotion.verdict import Verdict, verdict_on

_MOST_ROWS = 50_000_000  # read for a holdout by hash, from the last files back


def run_gate(
    candidate: FittedModel, current: CurrentModel | None, ingested: Ingested, plan: Plan, floors: Gate, engine: Engine
) -> Verdict:
    """Pass a candidate that beats the prior, meets the floors, and is no worse than the current one beyond noise."""
    files = [file for partition in plan.judged for file in partition.files]
    if current is None:
        measured = _measure([candidate], _held_out(ingested.source, files, plan), plan, engine)
        if not measured:
            raise DnbError(f"There are too few labelled rows to hold out {plan.description}. Wait for more.")
        return verdict_on(measured, floors, None)

    _check_same_target(candidate, current.model)
    if (untrained := current.untrained_rows(files, ingested.source, plan.holdout)) is None:
        # On rows that it had seen, the current model could win every night.
        alone = run_gate(candidate, None, ingested, plan, floors, engine)
        why = f"It was not compared with version {current.number}, whose training rows can no longer be told."
        return replace(alone, reason=f"{alone.reason} {why}")
    files, selector = untrained
    measured = _measure([candidate, current.model], _held_out(ingested.source, files, plan, selector), plan, engine)
    if not measured:
        return Verdict(False, "There are no labelled rows that neither it nor the current model was trained on.")
    return verdict_on(measured, floors, current.number)


def _check_same_target(candidate: FittedModel, current: FittedModel) -> None:
    if current.facts.target.name != candidate.facts.target.name:
        raise DnbError(f"The store's model predicts {current.facts.target.name!r}. Use a new store for a new target.")
    try:
        current.classes.cast(candidate.classes.type)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise DnbError(
            f"The labels are now {candidate.classes.type}, but the current model's are {current.classes.type}. "
            "Use a new store for new labels."
        ) from error


def _held_out(source: FileSource, files: list[PinnedFile], plan: Plan, *also: Selector) -> Subset:
    if plan.holdout.time is None:
        rows = np.cumsum([source.footers[file].rows for file in reversed(files)])
        files = files[-1 - int(np.searchsorted(rows, _MOST_ROWS)) :]
    selectors: list[Selector] = [plan.holdout, *([plan.during] if plan.during else []), *also]
    return Subset(source.only(file.name for file in files), AllOf(selectors), plan.description)


def _measure(
    models: Sequence[FittedModel], rows: Subset, plan: Plan, engine: Engine
) -> list[tuple[Measurements, Figures]]:
    """Each model's measurements and figures, the candidate's first; nothing if no row has a label."""
    if not rows.rows:
        return []
    candidate, target = models[0], models[0].facts.target
    classes = target.joined([one.classes.cast(candidate.classes.type) for one in models])
    places, own = positions_in(classes, candidate.classes, 0), candidate.decision.positive
    positive, analyse = None if own is None else int(places[own]), len(classes) == len(candidate.classes)
    measured = Evaluator(models, rows, target, classes, positive, analyse=analyse, parts=plan.parts).run(engine)
    split = f"the holdout, {plan.description}"
    return [
        (
            found,
            figures_of(found, classes, positive, split) | {"absent": {}} | dependence_figures(model, found.dependence),
        )
        for model, found in zip(models, measured, strict=True)
        if found.sums.rows
    ]
