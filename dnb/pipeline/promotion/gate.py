"""The gate: compare a candidate with the prior and the current model, on rows that neither was trained on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import stdtrit

from dnb.dataset.arrays import positions_in
from dnb.dataset.reduction import Engine
from dnb.dataset.source import Selector, Subset
from dnb.errors import DnbError
from dnb.evaluation.dependence import dependence_figures
from dnb.evaluation.evaluator import Evaluator, Measurements, figures_of
from dnb.evaluation.metrics import Figures
from dnb.io.parquet.source import FileSource
from dnb.io.storage.listing import PinnedFile
from dnb.jit import Floats
from dnb.model.fitted import FittedModel
from dnb.pipeline.config import Gate
from dnb.pipeline.ingest.ingester import Ingested
from dnb.pipeline.plan import Plan
from dnb.pipeline.promotion.current import CurrentModel

_CONFIDENCE = 0.975
_CLEAR_GAIN = 0.005  # of the prior's log loss: a gain that needs no test
_MOST_ROWS = 50_000_000  # read for a holdout by hash, from the last files back


@dataclass(frozen=True, eq=False)
class Verdict:
    """Whether the candidate may be published, why, and the evidence."""

    passed: bool
    reason: str
    candidate: Figures | None = None
    current: Figures | None = None

    @property
    def metrics(self) -> dict[str, Any]:
        """The candidate's headline figures."""
        if self.candidate is None:
            return {}
        figures = {name: self.candidate[name] for name in ("split", "rows", "log_loss", "auc", "accuracy")}
        current = self.current and self.current["log_loss"]
        return figures | {"prior_log_loss": self.candidate["baseline"]["log_loss"], "current_log_loss": current}


def verdict_on(measured: Sequence[tuple[Measurements, Figures]], floors: Gate, current: int | None) -> Verdict:
    """The verdict, from what was measured of the candidate and then, if there is one, of version `current`."""
    found, (new, *old) = zip(*measured, strict=True)
    objections = list(_objections(new, found, floors))
    against = f" and version {current}'s {old[0]['log_loss']:.4f}" if old else ""
    summary = f"Its log loss is {new['log_loss']:.4f}, against the prior's {new['baseline']['log_loss']:.4f}{against}."
    return Verdict(not objections, " ".join([*objections, summary]), new, *old)


def _objections(new: Figures, found: Sequence[Measurements], floors: Gate) -> Iterator[str]:
    weight, loss, prior_loss = found[0].by_part.T
    gain, noise = _difference(prior_loss, loss, weight)
    if gain <= min(noise, _CLEAR_GAIN * new["baseline"]["log_loss"]):
        yield "It does not beat the class prior."
    for name, floor, sign in (
        ("auc", floors.min_auc, 1),
        ("accuracy", floors.min_accuracy, 1),
        ("log_loss", floors.max_log_loss, -1),
    ):
        if floor is not None and (new[name] is None or sign * new[name] < sign * floor):
            figure = "undefined" if new[name] is None else f"{new[name]:.4f}"
            yield f"Its {name} is {figure}, which misses the config's {floor:g}."
    if len(found) > 1:
        worse, noise = _difference(loss, found[1].by_part[:, 1], weight)
        if worse > noise + 1e-12:
            yield f"It is worse than the current model by {worse:.4f}, beyond the noise of {noise:.4f}."


def _difference(first: Floats, second: Floats, weight: Floats) -> tuple[float, float]:
    """The difference in mean loss, and how large chance could make it, from how it varies between the parts."""
    gaps, weight = (first - second)[weight > 0], weight[weight > 0]
    mean, parts = gaps.sum() / weight.sum(), len(weight)
    if parts < 2:
        return float(mean), 0.0
    error = np.sqrt(parts / (parts - 1) * np.sum((gaps - mean * weight) ** 2)) / weight.sum()
    return float(mean), float(stdtrit(parts - 1, _CONFIDENCE) * error)


def run_gate(
    candidate: FittedModel, current: CurrentModel | None, ingested: Ingested, plan: Plan, floors: Gate, engine: Engine
) -> Verdict:
    """Pass a candidate that beats the prior, meets the floors, and is no worse than the current one beyond noise."""
    files = [file for partition in plan.held_out for file in partition.files]
    if current is None:
        measured = _measure([candidate], _held_out(ingested.source, files, plan, plan.holdout.rows), plan, engine)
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
    rows = _held_out(ingested.source, files, plan, plan.holdout.rows & selector)
    measured = _measure([candidate, current.model], rows, plan, engine)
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


def _held_out(source: FileSource, files: list[PinnedFile], plan: Plan, rows: Selector) -> Subset:
    if plan.holdout.time is None:
        totals = np.cumsum([source.footers[file].rows for file in reversed(files)])
        files = files[-1 - int(np.searchsorted(totals, _MOST_ROWS)) :]
    return Subset(source.only(file.name for file in files), plan.usable_of(rows), plan.description)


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
    measured = Evaluator(rows, target, classes, positive, plan.parts).run(models, engine, analyse)
    split = f"the holdout, {plan.description}"
    if not measured[0].sums.rows:
        return []
    blank = {"absent": {}, **dependence_figures(candidate, None)}
    figures = [figures_of(found, classes, positive, split) | blank for found in measured]
    figures[0] |= dependence_figures(candidate, measured[0].dependence)
    return list(zip(measured, figures, strict=True))
