"""Which rows a night trains on, and which it holds out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from math import inf
from operator import and_, invert

import numpy as np

from dnb.counting.content import Content
from dnb.dataset.inputs import Input
from dnb.dataset.periods import DAY, Period, day_of
from dnb.dataset.source import Selector
from dnb.errors import DnbError
from dnb.evaluation.splits import Split
from dnb.io.storage.listing import digest
from dnb.pipeline.config import Config
from dnb.pipeline.ingest.grouping import Grouping
from dnb.pipeline.ingest.ingester import Ingested, Partition

_HASH_PARTS = 1000
_NOISE_PARTS = 23  # coprime with those, so that a holdout has rows in each
_LEAST_PERIODS = 3
_MOST_PERIODS = 5000  # A numeric time with more values is a clock, and is cut into a hundred periods.


@dataclass(frozen=True)
class Holdout:
    """The rows that a model was not trained on: those from `start` on, or a `share` by hash.

    With both, it is the rows that are in both, and the model was trained on those in neither.
    """

    time: str | None = None
    start: float = inf
    key: str | None = None
    share: float = 0.0
    content: Sequence[Sequence[str | None]] = ()  # what is hashed if there is no key: inputs, as (name, column, part)

    @property
    def by_position(self) -> bool:
        """Whether it goes by where rows stand in their files, and so means nothing once those are rewritten."""
        return self.time is None and self.key is None and not self.content

    @property
    def rows(self) -> Selector:
        """Selects the holdout. A row with no time, or no key, is never in it."""
        return reduce(and_, self._sides)

    @property
    def unrelated(self) -> Selector:
        """Selects the rows that may be trained on."""
        return reduce(and_, map(invert, self._sides))

    def split(self, count: int) -> Split:
        """A split by what it hashes."""
        content = Content([Input(*one) for one in self.content]) if self.content else None  # type: ignore[arg-type]
        return Split.by_hash(count, None if self.key is None else Input(self.key, self.key), content)

    @property
    def _sides(self) -> Iterator[Selector]:
        if self.time is not None:
            yield Period(self.start).rows(self.time)
        if self.share:
            held, key = self.split(_HASH_PARTS).rows_in(range(round(self.share * _HASH_PARTS))), self.key
            yield (
                held
                if key is None
                else held & Selector([key], lambda batch: ~np.asarray(batch.columns[key].is_null(nan_is_null=True)))
            )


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
        rule = self.holdout.time, self.holdout.key, self.holdout.share, self.holdout.content
        return {partition: digest(partition.stamp, rule, self._cuts(partition)) for partition in self.trained}

    def _cuts(self, partition: Partition) -> list[float] | None:
        """Where a partition's training rows start and end, if within it; None if only those with no time are left."""
        start, end = self.usable.start, min(self.usable.end, self.holdout.start)
        first, last = partition.profile.span or (start, start)
        if partition.profile.span and (end <= first or start >= last + DAY):  # `last` may stand for a whole day.
            return None
        return [start if start > first else -inf, end if end <= last else inf]


def plan_night(ingested: Ingested, config: Config, now: float, until: float = inf) -> Plan:
    """Hold out the newest labelled periods if there are enough of them, or else a share of the unrelated rows."""
    time = ingested.options.time
    partitions = [partition for partition in ingested.partitions if partition.profile.labelled]
    usable, periods = _usable_periods(ingested, config, now, until)
    partitions = _within(partitions, usable, untimed=True)
    if not partitions:
        waiting = " that is older than `label_delay`" if config.label_delay else ""
        raise DnbError(f"No row of {ingested.source.name}{waiting} has a label in {config.target!r}.")

    if time is None or len(periods) < _LEAST_PERIODS:
        holdout, what = _by_hash(ingested.grouping, config.gate.holdout)
        return Plan(partitions, partitions, holdout, usable, time, holdout.split(_NOISE_PARTS), what)
    held = periods[-min(config.gate.periods, max(2, len(periods) // 3)) :]
    name = day_of if ingested.in_days else "{:.15g}".format
    newest, holdout = _within(partitions, Period(held[0], usable.end), untimed=False), Holdout()
    what = f"the newest {len(held)} labelled periods, {name(held[0])} to {name(held[-1])}"
    if ingested.grouping.recurring:
        holdout, share = _by_hash(ingested.grouping, config.gate.holdout)
        what = f"{share} in {what}"
    older, parts = (
        _within(partitions, Period(usable.start, held[0]), untimed=True),
        Split.by_time(time, np.array(held[1:])),
    )
    return Plan(older, newest, replace(holdout, time=time, start=held[0]), usable, time, parts, what)


def _by_hash(grouping: Grouping, share: float) -> tuple[Holdout, str]:
    """A share of the rows that is unrelated to the rest, and its description."""
    key, content, _ = grouping
    of = f"values of {key!r}" if key else f"rows, by {'content' if content else 'position'}"
    return Holdout(key=key, share=share, content=content), f"{share * 100:g}% of the {of}"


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
