"""The gate: compare a candidate with the prior and the current model, on rows that neither was trained on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from dnb.counting.arrays import positions_in
from dnb.counting.jit import Floats
from dnb.counting.reduction import Batch, Engine
from dnb.data.listing import PinnedFile
from dnb.data.subset import Selector, Subset
from dnb.errors import DnbError
from dnb.jobs.analysis import Analyst
from dnb.jobs.evaluate import Evaluation, Seen, evaluation, judge
from dnb.network.network import Network
from dnb.pipeline.config import Gate
from dnb.pipeline.ingest import Ingested
from dnb.pipeline.plan import Holdout, Plan

_CONFIDENCE = 0.975
_CLEAR_GAIN = 0.005  # of the prior's log loss: a gain that needs no test
_MOST_ROWS = 50_000_000  # read for a holdout by hash, from the last files back


@dataclass(frozen=True, eq=False)
class Incumbent:
    """The current model, and what it was trained on."""

    number: int
    network: Network
    holdout: Holdout
    files: Mapping[str, Mapping[str, Any]]  # its manifest's


@dataclass(frozen=True, eq=False)
class Verdict:
    """Whether the candidate may be published, why, and the evidence."""

    passed: bool
    reason: str
    candidate: Evaluation | None = None
    current: Evaluation | None = None

    @property
    def metrics(self) -> dict[str, Any]:
        """The headline figures."""
        if self.candidate is None:
            return {}
        figures = {name: self.candidate[name] for name in ("split", "rows", "log_loss", "auc", "accuracy")}
        current = self.current and self.current["log_loss"]
        return figures | {"prior_log_loss": self.candidate["baseline"]["log_loss"], "current_log_loss": current}


def run_gate(
    candidate: Network, current: Incumbent | None, ingested: Ingested, plan: Plan, floors: Gate, engine: Engine
) -> Verdict:
    """Pass a candidate that beats the prior, meets the floors, and is no worse than the current one beyond noise."""
    files = [file for group in plan.judged for file in group.files]
    selectors: list[Selector] = [plan.holdout, *([plan.during] if plan.during else [])]
    networks = [candidate]
    if current is not None:
        if current.network.target.name != candidate.target.name:
            raise DnbError(
                f"The store's model predicts {current.network.target.name!r}. Use a new store for a new target."
            )
        files, unseen = _unseen_by(current, files, ingested.source.files, plan.holdout)
        selectors.append(unseen)
        networks.append(current.network)
    if plan.holdout.time is None:
        rows = np.cumsum([sum(ingested.source.footers[file].group_rows) for file in reversed(files)])
        files = files[-1 - int(np.searchsorted(rows, _MOST_ROWS)) :]

    rows_held = Subset(ingested.source.only(file.name for file in files), _AllOf(selectors), plan.description)
    classes = candidate.target.joined([one.classes.cast(candidate.classes.type) for one in networks])
    positive = (
        None if candidate.positive is None else int(positions_in(classes, candidate.classes, 0)[candidate.positive])
    )
    analyst = Analyst(candidate) if candidate.structure != "nb" and len(classes) == len(candidate.classes) else None
    seen = judge(networks, rows_held, candidate.target, engine, classes, positive, analyst, plan.parts) if files else []
    if not seen or not seen[0].tally.rows:
        if current is None:
            raise DnbError(f"There are too few labelled rows to hold out {plan.description}. Wait for more.")
        return Verdict(False, "There are no labelled rows that neither it nor the current model was trained on.")

    analysis = analyst and seen[0].dependence and analyst.figures(seen[0].dependence)
    new, *old = (
        evaluation(one, classes, positive, f"the holdout, {plan.description}", {"absent": {}, "dependence": extra})
        for one, extra in zip(seen, [analysis, None], strict=False)
    )
    objections = list(_objections(new, seen, floors))
    against = f" and version {current.number}'s {old[0]['log_loss']:.4f}" if current else ""
    summary = f"Its log loss is {new['log_loss']:.4f}, against the prior's {new['baseline']['log_loss']:.4f}{against}."
    return Verdict(not objections, " ".join([*objections, summary]), new, *old)


def _objections(new: Evaluation, seen: Sequence[Seen], floors: Gate) -> Iterator[str]:
    weight, loss, prior_loss = seen[0].by_part.T
    gain, noise = _difference(prior_loss, loss, weight)
    if gain <= min(noise, _CLEAR_GAIN * new["baseline"]["log_loss"]):
        yield "It does not beat the class prior."
    for name, floor, sign in (
        ("auc", floors.min_auc, 1),
        ("accuracy", floors.min_accuracy, 1),
        ("log_loss", floors.max_log_loss, -1),
    ):
        if floor is not None and (new[name] is None or sign * new[name] < sign * floor):
            found = "undefined" if new[name] is None else f"{new[name]:.4f}"
            yield f"Its {name} is {found}, which misses the config's {floor:g}."
    if len(seen) > 1:
        worse, noise = _difference(loss, seen[1].by_part[:, 1], weight)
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


def _unseen_by(
    current: Incumbent, files: list[PinnedFile], all_files: Sequence[PinnedFile], holdout: Holdout
) -> tuple[list[PinnedFile], Selector]:
    """Of some files, those in which the current model's training rows can be told, and a selector of the others."""
    if not current.holdout.by_position:
        return files, current.holdout
    unchanged = {
        file.name
        for file in all_files
        if (then := current.files.get(file.name)) and (then["size"], then["stamp"]) == file.stamp
    }
    if len(unchanged) == len(current.files):  # No file went or changed, so a new one holds none of their rows.
        return files, _NewOrHeldOut(frozenset(unchanged), current.holdout)
    if holdout.by_position and not any(file.name in unchanged for file in files):
        raise DnbError(
            "Every file has been rewritten since the current model was trained, so the rows that it saw cannot be "
            "told from the others. Set `key` or `time` in the config."
        )
    if not any(file.name in unchanged for file in files):
        return files, holdout  # The first night with a key or a time. What leaks can only favour the current model.
    return [file for file in files if file.name in unchanged], current.holdout


@dataclass(frozen=True)
class _NewOrHeldOut:
    old_files: frozenset[str]
    holdout: Holdout
    columns = ()

    def __call__(self, batch: Batch) -> NDArray[np.bool_]:
        return self.holdout(batch) if batch.file in self.old_files else np.ones(batch.rows, np.bool_)


@dataclass(frozen=True)
class _AllOf:
    selectors: Sequence[Selector]

    @property
    def columns(self) -> list[str]:
        return [name for selector in self.selectors for name in selector.columns]

    def __call__(self, batch: Batch) -> NDArray[np.bool_]:
        return np.asarray(np.all([selector(batch) for selector in self.selectors], axis=0))
