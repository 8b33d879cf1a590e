"""Which rows a night trains on, and which it holds out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from math import inf
from operator import and_, invert

import numpy as np

from dnb.counting.content import Content
from dnb.dataset.inputs import Input
from dnb.dataset.periods import DAY, HOUR, Period
from dnb.dataset.source import Selector
from dnb.errors import DnbError
from dnb.evaluation.splits import Split
from dnb.io.storage.listing import digest
from dnb.pipeline.config import Config
from dnb.pipeline.ingest.grouping import Grouping
from dnb.pipeline.ingest.ingested import Ingested, Partition
from dnb.pipeline.outcome import FaultError

_HASH_PARTS = 1000
_NOISE_PARTS = 23  # coprime with those, so that a holdout has rows in each
_LEAST_PERIODS = 3
_EVERY_ROW = Selector([], lambda batch: np.ones(batch.rows, np.bool_))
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
        return reduce(and_, map(invert, self._sides), _EVERY_ROW)

    def split(self, count: int) -> Split:
        """A split by what it hashes."""
        content = Content([Input(*one) for one in self.content]) if self.content else None  # type: ignore[arg-type]
        return Split.by_hash(count, None if self.key is None else Input(self.key, self.key), content)

    @property
    def _sides(self) -> Iterator[Selector]:
        if self.time is not None:
            yield Period(self.start).rows(self.time)
        if self.share:
            held = self.split(_HASH_PARTS).rows_in(range(round(self.share * _HASH_PARTS)))
            yield held if self.key is None else held & _with_value(self.key)


@dataclass(frozen=True, eq=False)
class Selection:
    """Some labelled rows to count: those of a period, and those with no time, that are unrelated to a holdout."""

    candidates: Sequence[Partition]
    time: str | None
    period: Period
    holdout: Holdout = Holdout()

    @property
    def rows(self) -> Selector:
        """Selects the rows."""
        in_period = [self.period.rows(self.time, untimed=True)] if self.time and self.period else []
        return reduce(and_, in_period, self.holdout.unrelated)

    @property
    def end(self) -> float:
        """When the rows end."""
        return min(self.period.end, self.holdout.start)

    @cached_property
    def partitions(self) -> dict[str, Partition]:
        """The partitions that have any of the rows, by a name that stays the same while those rows do."""
        holdout = self.holdout
        by_hash = (holdout.key, holdout.share, holdout.content) if holdout.share else ()
        rule = digest(self.time, *by_hash)[:8]
        found = _within(self.candidates, Period(self.period.start, self.end), untimed=True)
        return {f"{partition.stamp}{rule}{self._cuts(partition)}": partition for partition in found}

    def _cuts(self, partition: Partition) -> str:
        """Where a partition's rows start and end, if within it."""
        if not partition.profile.span:
            return ""
        (first, last), start, end = partition.profile.span, self.period.start, self.end
        if end <= first or start >= last + DAY:  # `last` may stand for a whole day.
            return "-untimed"
        cuts = [start if start > first else -inf, end if end <= last else inf]
        return "" if cuts == [-inf, inf] else f"-{digest(cuts)[:8]}"


@dataclass(frozen=True, eq=False)
class Plan:
    """The rows that a candidate is judged on, those that it is trained on for that, and those that it ends with."""

    labelled: list[Partition]
    held_out: list[Partition]
    holdout: Holdout
    usable: Period  # the window, up to where rows are unfinished or labels are not yet ripe
    time: str | None
    periods: list[float]  # when each labelled period of the window begins
    parts: Split  # of the holdout, between which to measure noise
    description: str

    @cached_property
    def training(self) -> Selection:
        """The rows that are unrelated to the holdout."""
        return Selection(self.labelled, self.time, self.usable, self.holdout)

    @cached_property
    def everything(self) -> Selection:
        """All the rows of the window."""
        return Selection(self.labelled, self.time, self.usable)

    @property
    def judged(self) -> Selector:
        """Selects the holdout's rows within the window."""
        return self.holdout.rows & self.everything.rows


def plan_night(ingested: Ingested, config: Config, usable: Period) -> Plan:
    """Hold out the newest labelled periods if there are enough of them, or else a share of the unrelated rows."""
    time = ingested.options.time
    partitions = _within([one for one in ingested.partitions if one.profile.labelled], usable, untimed=True)
    if not partitions:
        waiting = " that is older than `label_delay`" if config.label_delay else ""
        raise FaultError("no model", f"No row of {ingested.source.name}{waiting} has a label in {config.target!r}.")
    periods = labelled_periods(ingested, usable)
    if time is None or len(periods) < _LEAST_PERIODS:
        holdout, what = _by_hash(ingested.grouping, config.gate.holdout)
        return Plan(partitions, partitions, holdout, usable, time, periods, holdout.split(_NOISE_PARTS), what)

    held = periods[-min(config.gate.periods, max(2, len(periods) // 3)) :]
    newest, holdout = _within(partitions, Period(held[0], usable.end), untimed=False), Holdout()
    what = f"the newest {len(held)} labelled periods, {ingested.name_of(held[0])} to {ingested.name_of(held[-1])}"
    if ingested.grouping.recurring:
        holdout, share = _by_hash(ingested.grouping, config.gate.holdout)
        what = f"{share} in {what}"
    holdout, parts = replace(holdout, time=time, start=held[0]), Split.by_time(time, np.array(held[1:]))
    return Plan(partitions, newest, holdout, usable, time, periods, parts, what)


def usable_period(ingested: Ingested, config: Config, now: float, until: float) -> Period:
    """The time that `window` and `label_delay` leave, of that which is finished and before `until`."""
    window, delay = config.train.window, config.label_delay
    for setting, value in (("window", window), ("label_delay", delay)):
        if value is not None and ingested.step is None:
            raise DnbError(f"`{setting}` needs dates. Set `time` to a column of them, or partition the source by date.")
    end = min(until, ingested.finished_until, inf if delay is None else (now - delay.total_seconds()) // DAY * DAY)
    periods = labelled_periods(ingested, Period(end=end)) if window else []
    return Period(periods[-1] // DAY * DAY + DAY - window.total_seconds() if periods and window else -inf, end)


def labelled_periods(ingested: Ingested, usable: Period) -> list[float]:
    """When each labelled period begins. Hours count as periods only until there are enough days."""
    periods = sorted(
        {at for one in ingested.partitions for at in one.profile.periods if usable.start <= at < usable.end}
    )
    if ingested.step == HOUR and len(days := sorted({at // DAY * DAY for at in periods})) >= _LEAST_PERIODS:
        return days
    return periods[:: len(periods) // 100] if len(periods) > _MOST_PERIODS and not ingested.step else periods


def _by_hash(grouping: Grouping, share: float) -> tuple[Holdout, str]:
    """A share of the rows that is unrelated to the rest, and its description."""
    key, content, _ = grouping
    of = f"values of {key!r}" if key else f"rows, by {'content' if content else 'position'}"
    return Holdout(key=key, share=share, content=content), f"{share * 100:g}% of the {of}"


def _with_value(column: str) -> Selector:
    return Selector([column], lambda batch: ~np.asarray(batch.columns[column].is_null(nan_is_null=True)))


def _within(partitions: Sequence[Partition], period: Period, *, untimed: bool) -> list[Partition]:
    def has_rows(partition: Partition) -> bool:
        span = partition.profile.span
        return (untimed and (partition.profile.untimed or not span)) or (bool(span) and period.overlaps(*span))

    return list(filter(has_rows, partitions))
