"""Which rows a night trains on, and which it holds out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf

import numpy as np

from dnb.dataset.periods import DAY, Period, day_of
from dnb.dataset.source import Selector
from dnb.errors import DnbError
from dnb.evaluation.splits import Split
from dnb.io.storage.listing import digest
from dnb.pipeline.config import Config
from dnb.pipeline.ingest.ingester import Ingested, Partition

_HASH_PARTS = 1000
_NOISE_PARTS = 23  # coprime with those, so that a holdout has rows in each
_LEAST_PERIODS = 3
_MOST_PERIODS = 5000  # A numeric time with more values is a clock, and is cut into a hundred periods.


@dataclass(frozen=True)
class Holdout:
    """The rows that a model was not trained on: those from `start` on, or a `share` by hash."""

    time: str | None = None
    start: float = inf
    key: str | None = None
    share: float = 0.0

    @property
    def by_position(self) -> bool:
        """Whether it goes by where rows stand in their files, and so means nothing once those are rewritten."""
        return self.time is None and self.key is None

    @property
    def rows(self) -> Selector:
        """Selects the holdout. A row with no time, or no key, is never in it."""
        if self.time is not None:
            return Period(self.start).rows(self.time)
        held = Split.by_hash(_HASH_PARTS, key := self.key).rows_in(range(round(self.share * _HASH_PARTS)))
        if key is None:
            return held
        return held & Selector([key], lambda batch: ~np.asarray(batch.columns[key].is_null(nan_is_null=True)))


@dataclass(frozen=True, eq=False)
class Plan:
    """The partitions with rows to train on and with rows to evaluate on, and how to tell those rows."""

    trained: list[Partition]
    held_out: list[Partition]
    holdout: Holdout
    usable: Period  # the window, up to where labels are not yet ripe
    time: str | None
    parts: Split  # of the holdout, between which to measure noise
    description: str

    def usable_of(self, rows: Selector) -> Selector:
        """Narrow a choice of rows to those of the usable period, and those with no time."""
        return rows & self.usable.rows(self.time, untimed=True) if self.time and self.usable else rows

    def name_of(self, partition: Partition) -> str:
        """A hash of a partition's training rows. It stays the same while no boundary moves through the partition."""
        return self._names[partition]

    @cached_property
    def _names(self) -> dict[Partition, str]:
        rule = self.holdout.time, self.holdout.key, self.holdout.share
        return {partition: digest(partition.stamp, rule, self._cuts(partition)) for partition in self.trained}

    def _cuts(self, partition: Partition) -> list[float] | None:
        """Where a partition's training rows start and end, if within it; None if only those with no time are left."""
        start, end = self.usable.start, min(self.usable.end, self.holdout.start)
        first, last = partition.profile.span or (start, start)
        if partition.profile.span and (end <= first or start >= last + DAY):  # `last` may stand for a whole day.
            return None
        return [start if start > first else -inf, end if end <= last else inf]


def plan_night(ingested: Ingested, config: Config, now: float, until: float = inf) -> Plan:
    """Hold out the newest labelled periods if there are enough of them, else a share by key or by position."""
    time = ingested.options.time
    partitions = [partition for partition in ingested.partitions if partition.profile.labelled]
    usable, periods = _usable_periods(ingested, config, now, until)
    partitions = _within(partitions, usable, untimed=True)
    if not partitions:
        waiting = " that is older than `label_delay`" if config.label_delay else ""
        raise DnbError(f"No row of {ingested.source.name}{waiting} has a label in {config.target!r}.")

    if time is None or len(periods) < _LEAST_PERIODS:
        holdout = Holdout(key=config.key, share=config.gate.holdout)
        of = f"values of {config.key!r}" if config.key else "rows, by position"
        what = f"{holdout.share * 100:g}% of the {of}"
        return Plan(partitions, partitions, holdout, usable, time, Split.by_hash(_NOISE_PARTS, config.key), what)
    held = periods[-min(config.gate.periods, max(2, len(periods) // 3)) :]
    name = day_of if ingested.in_days else "{:.15g}".format
    return Plan(
        _within(partitions, Period(usable.start, held[0]), untimed=True),
        _within(partitions, Period(held[0], usable.end), untimed=False),
        Holdout(time, held[0]),
        usable,
        time,
        Split.by_time(time, np.array(held[1:])),
        f"the newest {len(held)} labelled periods, {name(held[0])} to {name(held[-1])}",
    )


def _usable_periods(ingested: Ingested, config: Config, now: float, until: float) -> tuple[Period, list[float]]:
    """The time that `window` and `label_delay` leave, and when each labelled period in it begins."""
    window, delay = config.train.window, config.label_delay
    for setting, value in (("window", window), ("label_delay", delay)):
        if value is not None and not ingested.in_days:
            raise DnbError(f"`{setting}` needs dates. Set `time` to a column of them, or partition the source by date.")
    ripe = min(until, ingested.first_day_after(now) if delay is None else (now - delay.total_seconds()) // DAY * DAY)
    periods = sorted({period for one in ingested.partitions for period in one.profile.periods if period < ripe})
    start = periods[-1] + DAY - window.total_seconds() if periods and window else -inf
    periods = [period for period in periods if period >= start]
    if len(periods) > _MOST_PERIODS and not ingested.in_days:
        periods = periods[:: len(periods) // 100]
    return Period(start, ripe), periods


def _within(partitions: Sequence[Partition], period: Period, *, untimed: bool) -> list[Partition]:
    def has_rows(partition: Partition) -> bool:
        span = partition.profile.span
        return (untimed and (partition.profile.untimed or not span)) or (bool(span) and period.overlaps(*span))

    return list(filter(has_rows, partitions))
