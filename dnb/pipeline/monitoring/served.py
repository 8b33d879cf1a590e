"""The record of which version served each period, and of how it did once the labels came."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from math import inf
from typing import Any, NamedTuple

import numpy as np

from dnb.counting.labels import Target
from dnb.dataset.batch import Batch
from dnb.dataset.periods import DAY, Period
from dnb.dataset.reduction import Engine, accumulating_each
from dnb.dataset.source import Selector
from dnb.evaluation.evaluator import Evaluator, figures_of
from dnb.evaluation.measuring import Measurements
from dnb.io.storage.folder import Folder, to_json
from dnb.model.fitted import FittedModel
from dnb.pipeline.ingest.ingested import Ingested, Partition
from dnb.pipeline.plan import Plan
from dnb.pipeline.promotion.current import CurrentModel
from dnb.pipeline.registry import Entry, Registry
from dnb.pipeline.store import SERVED
from dnb.pipeline.validation.schema import unreadable_columns

_MOST_JUDGED = 60  # periods in one run: the newest
_NOISE_PERIODS = 28
_FEWEST_BAD, _USELESS, _LEAST_EARLIER = 2, 14, 5  # periods
_LEAST_GAIN = 0.002  # of the prior's loss
_EVIDENCE = 3.0  # standard errors


@dataclass(frozen=True)
class Served:
    """A period, or in a source without a time a partition. The figures come with its labels."""

    period: str
    time: float | None
    version: int
    scored: bool = False  # whether batch scoring named the version, which is else the one that was current
    content: int | None = None  # a hash of the rows that were judged
    rows: int = 0
    log_loss: float | None = None
    prior_log_loss: float | None = None
    auc: float | None = None

    @property
    def gain(self) -> float:
        """The nats a row by which the model beat the prior."""
        return (self.prior_log_loss or 0) - (self.log_loss or 0)


class _Labelled(NamedTuple):
    partitions: list[Partition]
    content: int
    rows: Selector


class ServedRecord:
    """The record in a store. It is read afresh for each change, so that overlapping runs lose little of it."""

    def __init__(self, store: Folder) -> None:
        self._store = store
        self.periods = self._read()

    @property
    def judged(self) -> list[Served]:
        """The periods that have figures, oldest first."""
        return sorted((one for one in self.periods.values() if one.rows), key=lambda one: one.time or 0)

    @property
    def awaited(self) -> set[int]:
        """The versions that served a period whose labels have yet to come."""
        return {one.version for one in self.periods.values() if not one.rows}

    def note_arrivals(self, ingested: Ingested, plan: Plan, current: CurrentModel) -> None:
        """Give the current version the periods that have come since it was trained, unless another has them."""
        if plan.time is None:
            files = ingested.source.files  # Once files are rewritten, a new name may hold old rows.
            is_intact = sum(map(current.has_as_it_is, files)) == len(current.files)
            new = (one for one in ingested.partitions if is_intact and not any(map(current.has_as_it_is, one.files)))
            arrivals = [Served(one.name, None, current.number) for one in new]
        else:
            days = {at // DAY * DAY for at in ingested.times if at < ingested.finished_until} or plan.periods
            times = sorted(time for time in days if current.newest is not None and time > current.newest)
            arrivals = [Served(ingested.name_of(time), time, current.number) for time in times]
        self._update(one for one in arrivals if one.period not in self.periods)

    def note_scoring(self, days: Mapping[str, float], current: CurrentModel) -> None:
        """Give the current version the days that it is the first to score, if it was not trained on them."""
        settled = {name for name, one in self.periods.items() if one.scored or one.rows}
        later = {name: time for name, time in days.items() if current.newest is not None and time > current.newest}
        self._update(Served(name, later[name], current.number, scored=True) for name in later if name not in settled)

    def judge(self, ingested: Ingested, plan: Plan, registry: Registry, current: CurrentModel, engine: Engine) -> None:
        """Measure the periods whose labels are new or have changed, each with the version that served it."""
        labelled, stored = _labelled(ingested, plan, self.periods), {one.number: one for one in registry.head().stored}
        waiting = [
            one for name, one in self.periods.items() if name in labelled and labelled[name].content != one.content
        ]
        waiting = sorted(waiting, key=lambda one: one.time or 0)[-_MOST_JUDGED:]
        judged = []
        for number, group in groupby(sorted(waiting, key=lambda one: one.version), lambda one: one.version):
            some = {one.period: one for one in group}
            model = current.model if number == current.number else stored.get(number) and registry.model(stored[number])
            figures = {}
            if model and not unreadable_columns(model, ingested.source, ingested.options.target):
                figures = _measured(model, {name: labelled[name] for name in some}, ingested, engine)
            judged += [
                replace(one, content=labelled[name].content, **figures.get(name, {})) for name, one in some.items()
            ]
        self._update(judged)

    def worse_than_prior(self) -> list[Served]:
        """The newest periods, if their models did clearly worse than the prior, or long no better."""
        judged = self.judged[-_NOISE_PERIODS:]
        gains, rows = np.array([one.gain for one in judged]), np.array([one.rows for one in judged], float)
        if len(judged) <= _FEWEST_BAD:
            return []
        # Steps between neighbours show the noise, which a shift in level does not inflate.
        weights = np.minimum(rows / np.median(rows), 1)
        noise = np.median(np.abs(np.diff(gains)) / np.sqrt(1 / weights[1:] + 1 / weights[:-1])) / 0.6745
        for count in range(min(_USELESS, len(judged)), _FEWEST_BAD - 1, -1):
            mean, earlier = np.average(gains[-count:], weights=weights[-count:]), gains[:-count]
            spread = np.sqrt(np.cov(earlier, aweights=weights[:-count])) if len(earlier) >= _LEAST_EARLIER else 0
            at_most = mean + _EVIDENCE * max(noise, spread) / np.sqrt(weights[-count:].sum())
            least_gain = _LEAST_GAIN * (judged[-1].prior_log_loss or 0) if count == _USELESS else 0
            if at_most < least_gain and gains[-_FEWEST_BAD:].max() < least_gain:
                return judged[-count:]
        return []

    def decline(self) -> float | None:
        """When the newest periods began, if in each of them the served model lost most of a gain that was steady."""
        judged = [one for one in self.judged[-_NOISE_PERIODS:] if one.time is not None]
        gains = np.array([one.gain for one in judged])
        for count in range(min(_USELESS, len(judged) - _LEAST_EARLIER), 0, -1):
            low, usual = np.quantile(gains[:-count], [0.1, 0.5])
            if low > usual / 2 > max(gains[-count:].max(), 0):
                return judged[-count].time
        return None

    def _read(self) -> dict[str, Served]:
        return {one["period"]: Served(**one) for one in self._store.read_json(SERVED, [])}

    def _update(self, changed: Iterable[Served]) -> None:
        if found := {one.period: one for one in changed}:
            self.periods = self._read() | found
            self._store.write(SERVED, to_json(list(map(vars, self.periods.values()))))


def unmended(record: ServedRecord, head: Entry, current: CurrentModel) -> str | None:
    """What to say if the served model is worse than the prior, and the current one is not shown to be better."""
    if not (bad := record.worse_than_prior()):
        return None
    if current.number != bad[-1].version and (head.pinned or current.gain is None or current.gain > 0):
        return None
    weights = [one.rows for one in bad]
    loss, prior = np.average([(one.log_loss, one.prior_log_loss) for one in bad], axis=0, weights=weights)
    fix = "It is pinned until `dnb resume`." if head.pinned else "No candidate has mended it."
    return (
        f"The served model is no better than the class prior: from {bad[0].period} to {bad[-1].period} its log loss "
        f"was {loss:.4f}, against {prior:.4f}. {fix} See `dnb status`."
    )


def _labelled(ingested: Ingested, plan: Plan, wanted: Mapping[str, Served]) -> dict[str, _Labelled]:
    """The `wanted` periods that have labels which are ripe."""
    if plan.time is None:
        return {one.name: _of_partition(one) for one in plan.labelled if one.name in wanted}
    names = {one.time: name for name, one in wanted.items()}
    starts = sorted({at // DAY * DAY for at in plan.periods}) if ingested.step else plan.periods
    members: dict[int, list[tuple[Partition, int]]] = {}
    for partition in plan.labelled:
        for tally in partition.profile.tallies:
            for time in [tally.period] if ingested.step else partition.profile.periods:
                if time is not None and tally.classes and starts and starts[0] <= time < plan.usable.end:
                    members.setdefault(bisect_right(starts, time) - 1, []).append((partition, tally.content))
    ends = [*starts[1:], inf]
    return {
        names[starts[at]]: _Labelled(
            [partition for partition, _ in some],
            sum(content for _, content in some) % 2**53,
            Period(starts[at], min(ends[at], plan.usable.end)).rows(plan.time),
        )
        for at, some in members.items()
        if starts[at] in names
    }


def _of_partition(partition: Partition) -> _Labelled:
    names = {file.name for file in partition.files}
    rows = Selector([], lambda batch: batch.spread([one.file in names for one in batch.ranges]))
    return _Labelled([partition], sum(tally.content for tally in partition.profile.tallies) % 2**53, rows)


def _measured(
    model: FittedModel, periods: Mapping[str, _Labelled], ingested: Ingested, engine: Engine
) -> dict[str, dict[str, Any]]:
    """A model's figures in each of some periods, from one pass."""
    source = ingested.source.only(
        file.name for one in periods.values() for part in one.partitions for file in part.files
    )
    target, positive = Target(ingested.options.target, ingested.options.sample_weight), model.decision.positive
    evaluator = Evaluator(source, target, model.classes, positive)
    selectors = {name: one.rows for name, one in periods.items()}

    def select(batch: Batch) -> dict[str, Batch]:
        return {name: batch.selecting(rows.mask(batch)) for name, rows in selectors.items()}

    scan = source.scan([*evaluator.columns([model]), *(name for rows in selectors.values() for name in rows.columns)])
    reduction = accumulating_each(dict.fromkeys(periods, evaluator.starter(model)), Measurements.merged, select)
    found = engine.reduce(scan, reduction, "Judging the served model")
    figures = {name: figures_of(one, model.classes, positive, name) for name, one in found.items() if one.sums.rows}
    return {
        name: {key: one[key] for key in ("rows", "log_loss", "auc")} | {"prior_log_loss": one["baseline"]["log_loss"]}
        for name, one in figures.items()
    }
