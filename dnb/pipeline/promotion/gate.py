"""The gate: compare a candidate with the prior and the current model, on rows that neither was trained on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import stdtrit

from dnb.dataset.arrays import positions_in
from dnb.dataset.reduction import Engine
from dnb.dataset.source import Selector, Subset
from dnb.errors import DnbError, listing
from dnb.evaluation.diagnosis import diagnosis_figures
from dnb.evaluation.evaluator import Evaluator, figures_of
from dnb.evaluation.measuring import Measurements
from dnb.evaluation.metrics import Figures
from dnb.io.parquet.source import FileSource
from dnb.io.storage.listing import PinnedFile
from dnb.jit import Floats
from dnb.model.fitted import FittedModel
from dnb.pipeline.config import Gate
from dnb.pipeline.plan import Plan
from dnb.pipeline.promotion.current import CurrentModel
from dnb.pipeline.validation.schema import unreadable_columns

_CONFIDENCE = 0.975
_CLEAR_GAIN = 0.005  # of the prior's log loss: a gain that needs no test
_TOLERANCE, _LEAST_TOLERANCE = 0.01, 1e-4  # of the loss, and in nats: so small a loss is worth the newer rows
_NEWEST_PERIODS = 2
_MOST_ROWS = 50_000_000  # read for a holdout by hash, from the last files back


@dataclass(frozen=True, eq=False)
class Verdict:
    """Whether the candidate may be published, why, and the evidence."""

    passed: bool
    reason: str
    candidate: Figures | None = None
    current: Figures | None = None
    newest_gain: float | None = None  # the candidate's over the prior, in the newest periods of the holdout

    @property
    def metrics(self) -> dict[str, Any]:
        """The candidate's headline figures."""
        if self.candidate is None:
            return {}
        figures = {name: self.candidate[name] for name in ("split", "rows", "log_loss", "auc", "accuracy")}
        current = self.current and self.current["log_loss"]
        return figures | {"prior_log_loss": self.candidate["baseline"]["log_loss"], "current_log_loss": current}


def verdict_on(
    measured: Sequence[tuple[Measurements, Figures]], floors: Gate, current: int | None, by_time: bool
) -> Verdict:
    """The verdict, from what was measured of the candidate and then, if there is one, of version `current`."""
    found, (new, *old) = zip(*measured, strict=True)
    objections = list(_objections(new, found, floors))
    against = f" and version {current}'s {old[0]['log_loss']:.4f}" if old else ""
    summary = f"Its log loss is {new['log_loss']:.4f}, against the prior's {new['baseline']['log_loss']:.4f}{against}."
    parts = found[0].by_part[found[0].by_part[:, 0] > 0]
    weight, loss, prior_loss = (parts[-_NEWEST_PERIODS:] if by_time else parts).sum(axis=0)
    reason = " ".join([*objections, summary])
    return Verdict(not objections, reason, new, old[0] if old else None, float((prior_loss - loss) / weight))


def _objections(new: Figures, found: Sequence[Measurements], floors: Gate) -> Iterator[str]:
    weight, loss, prior_loss = found[0].by_part.T
    gain, _, noise = difference(prior_loss, loss, weight)
    worse, _, between = difference(loss, found[-1].by_part[:, 1], weight)
    if gain <= min(noise, _CLEAR_GAIN * new["baseline"]["log_loss"]) and worse >= 0:
        yield "It does not beat the class prior."
    for name, floor, sign in (
        ("auc", floors.min_auc, 1),
        ("accuracy", floors.min_accuracy, 1),
        ("log_loss", floors.max_log_loss, -1),
    ):
        if floor is not None and (new[name] is None or sign * new[name] < sign * floor):
            figure = "undefined" if new[name] is None else f"{new[name]:.4f}"
            yield f"Its {name} is {figure}, which misses the config's {floor:g}."
    if worse > max(between, _TOLERANCE * new["log_loss"], _LEAST_TOLERANCE):
        yield f"It is worse than the current model by {worse:.4f}, which is beyond the noise."


def difference(first: Floats, second: Floats, weight: Floats) -> tuple[float, float, float]:
    """The difference in mean loss, its standard error between the parts, and how large chance could make it."""
    gaps, weight = (first - second)[weight > 0], weight[weight > 0]
    mean, parts = gaps.sum() / weight.sum(), len(weight)
    if parts < 2:
        return float(mean), 0.0, 0.0
    error = np.sqrt(parts / (parts - 1) * np.sum((gaps - mean * weight) ** 2)) / weight.sum()
    return float(mean), float(error), float(stdtrit(parts - 1, _CONFIDENCE) * error)


def run_gate(
    candidate: FittedModel, current: CurrentModel | None, source: FileSource, plan: Plan, floors: Gate, engine: Engine
) -> Verdict:
    """Pass a candidate that beats the prior or the current model, meets the floors, and is not clearly the worse."""
    by_time = plan.holdout.time is not None
    if current is None:
        if not (measured := measure([candidate], source, plan, engine, analyse=True)):
            raise DnbError(f"There are too few labelled rows to hold out {plan.description}. Wait for more.")
        return verdict_on(measured, floors, None, by_time)

    files = [file for partition in plan.held_out for file in partition.files]
    why = "whose training rows can no longer be told"  # On rows that it had seen, it could win every night.
    if unreadable := unreadable_columns(current.held_out_model, source, candidate.facts.target.name):
        why = f"which can no longer read {listing(unreadable)}"
    if unreadable or (untrained := current.untrained_rows(files, source, plan.holdout)) is None:
        alone = run_gate(candidate, None, source, plan, floors, engine)
        return replace(alone, reason=f"{alone.reason} It was not compared with version {current.number}, {why}.")
    if not (measured := measure([candidate, current.held_out_model], source, plan, engine, untrained, analyse=True)):
        return Verdict(False, "There are no labelled rows that neither it nor the current model was trained on.")
    return verdict_on(measured, floors, current.number, by_time)


def measure(
    models: Sequence[FittedModel],
    source: FileSource,
    plan: Plan,
    engine: Engine,
    only: tuple[list[PinnedFile], Selector] | None = None,
    *,
    analyse: bool = False,
) -> list[tuple[Measurements, Figures]]:
    """Each model's measurements and figures on the holdout, or `only` on some of it; nothing if no row has a label."""
    files = only[0] if only else [file for partition in plan.held_out for file in partition.files]
    if plan.holdout.time is None:
        totals = np.cumsum([source.footers[file].rows for file in reversed(files)])
        files = files[-1 - int(np.searchsorted(totals, _MOST_ROWS)) :]
    selector = plan.judged & only[1] if only else plan.judged
    if not (rows := Subset(source.only(file.name for file in files), selector, plan.description)).rows:
        return []
    candidate, target = models[0], models[0].facts.target
    classes = target.joined([one.classes.cast(candidate.classes.type) for one in models])
    places, own = positions_in(classes, candidate.classes, 0), candidate.decision.positive
    positive, analyse = None if own is None else int(places[own]), analyse and len(classes) == len(candidate.classes)
    measured = Evaluator(rows, target, classes, positive, plan.parts).run(models, engine, analyse)
    if not measured[0].sums.rows:
        return []
    split, blank = f"the holdout, {plan.description}", {"absent": {}, **diagnosis_figures(candidate, None)}
    figures = [figures_of(found, classes, positive, split) | blank for found in measured]
    figures[0] |= diagnosis_figures(candidate, measured[0].diagnosis)
    return list(zip(measured, figures, strict=True))
