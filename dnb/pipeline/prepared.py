"""A run's data, made ready: ingested, checked, and planned."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import numpy as np

from dnb.dataset.periods import DAY, Period
from dnb.dataset.reduction import Engine
from dnb.errors import DnbError
from dnb.io.storage.folder import Folder, to_json
from dnb.io.storage.listing import digest
from dnb.pipeline.config import Config
from dnb.pipeline.ingest.ingested import Ingested
from dnb.pipeline.ingest.ingester import Ingester
from dnb.pipeline.monitoring.freshness import check_data_age, stalled
from dnb.pipeline.monitoring.notes import data_warnings
from dnb.pipeline.outcome import Finding
from dnb.pipeline.plan import Plan, plan_night, usable_period
from dnb.pipeline.promotion.current import CurrentModel
from dnb.pipeline.store import MANIFEST
from dnb.pipeline.validation.accepted import Accepted
from dnb.pipeline.validation.checks import Checked, Checker
from dnb.pipeline.validation.labels import short_of_a_class
from dnb.pipeline.validation.schema import check_schema
from dnb.pipeline.validation.slices import Slice, whole_series

_RIPENING_PERIODS = 120


@dataclass(frozen=True, eq=False)
class Prepared:
    """What the later steps start from."""

    config: Config
    ingested: Ingested
    plan: Plan  # for the whole window
    slices: list[Slice]  # the labelled ones of that window, if they have times
    checked: Checked
    stalls: list[Finding]
    advice: str | None  # on `label_delay`, if young periods look short of a class

    @cached_property
    def name(self) -> str:
        """A hash of all that the candidate and its verdict depend on, but for the current model."""
        config, rows = self.config, list(self.plan.everything.partitions)
        return digest(
            rows, self.plan.description, config.train_options().recorded(), dict(config.gate), config.train.forget
        )

    @property
    def gap(self) -> float:
        """The usual seconds from one labelled period to the next."""
        periods = self.plan.periods[-30:]
        return float(np.median(np.diff(periods))) if self.ingested.step and len(periods) > 1 else DAY

    def plan_from(self, start: float | None) -> Plan:
        """The plan for the rows from some time on."""
        if start is None:
            return self.plan
        return plan_night(self.ingested, self.config, Period(start, self.plan.usable.end))


def prepare(
    config: Config,
    cache: Folder,
    columns: Iterable[str] | None,
    current: CurrentModel | None,
    replayed: Period,
    now: datetime,
    engine: Engine,
    warn: Callable[[Iterable[Finding]], None],
) -> Prepared:
    """Raise if the data is not fit to train on. `columns` are those of the first publish."""
    store, ingested = Folder(config.store), Ingester(config, cache, columns, replayed, now).ingest(engine)
    if replayed and ingested.options.time is None:
        raise DnbError("A replay needs dates. Set `time` to a column of them, or partition the source by date.")
    warn(data_warnings(ingested, now))
    if current is not None:
        check_schema(current.held_out_model, ingested, config)
    plan = plan_night(ingested, config, usable_period(ingested, config, now.timestamp(), replayed.end))
    stalls = [] if replayed or config.max_age else _stalls(store, ingested, plan, now)

    whole = whole_series(ingested)
    assert whole is not None  # The plan found labelled rows.
    is_timed = plan.time is not None and all(one.step or one.members[0][0].profile.span for one in whole.slices)
    slices = [
        one for one in whole.slices if is_timed and one.labelled and plan.usable.start <= one.time < plan.usable.end
    ]
    label = short_of_a_class([one.classes for one in slices[-_RIPENING_PERIODS:]])
    advice = "If its labels take time to arrive, set `label_delay` to that time, or raise it."
    if label is not None:
        advice = f"The newest periods look short of class {label!r}. {advice}"
        warn([Finding("late labels", advice)])

    accepted = Accepted(store, "source", config.ingest.accept)
    try:
        checked = Checker(ingested, plan.usable, config, cache, accepted).check(whole, advice if is_timed else None)
    finally:
        if not replayed:
            accepted.save()
    warn(checked.warnings)
    warn(
        Finding("drift", f"Column {one.column!r} drifted by {one.distance:.2f} in {one.partition}.")
        for one in checked.drift
    )
    cache.write(MANIFEST, to_json(ingested.manifest))
    check_data_age(ingested, config.max_age, now, replayed.end)
    return Prepared(config, ingested, plan, slices, checked, stalls, None if label is None else advice)


def _stalls(store: Folder, ingested: Ingested, plan: Plan, now: datetime) -> list[Finding]:
    """Whether the rows, or else their labels, have stopped coming. Without dates, any change is an advance."""
    times = [time for time in ingested.times if time <= now.timestamp() + DAY]
    labelled = sorted({time for one in ingested.partitions for time in one.profile.periods}.intersection(times))
    content = sum(tally.content for one in ingested.partitions for tally in one.profile.tallies) % 2**53
    found = [
        stalled(store, "source", times[-1] if times else content, times, now),
        stalled(store, "labelling of the source", labelled[-1] if labelled else content, labelled, now),
    ]
    return [stall for stall in found if stall][:1]
