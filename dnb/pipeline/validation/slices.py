"""What the checks compare: the rows of one hour or day, however they lie in files, and their calendar."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import pairwise

from dnb.dataset.periods import DAY, HOUR, WEEK, name_of_time
from dnb.io.storage.hive import partition_date, series_of
from dnb.pipeline.ingest.ingested import Ingested, Partition
from dnb.pipeline.validation.profiles import Tally
from dnb.pipeline.validation.sketches import Sketch

_MOST_SERIES = 24  # The smaller ones are checked only as part of the whole day.
_WEEKS = 8
_DAY_SPELLINGS = "%Y-%m-%d", "%Y%m%d", "year=%Y/month=%m/day=%d", "year=%Y/month=%-m/day=%-d"
_HOUR_SPELLINGS = "-%H", "T%H", "_%H", "%H", "/hour=%H", "/hour=%-H"
_LIKES_WITHOUT_A_CALENDAR = 6


@dataclass(eq=False)
class Slice:
    """The rows of one series in one period. Without dates, those of one partition."""

    key: str
    time: float  # without dates, whatever puts partitions in order
    step: int | None
    members: list[tuple[Partition, Tally]]

    @cached_property
    def rows(self) -> int:
        """The number of rows."""
        return sum(tally.rows for _, tally in self.members)

    @cached_property
    def classes(self) -> dict[str, int]:
        """The rows of each class."""
        (_, first), *others = self.members
        return dict(sum((Counter(tally.classes) for _, tally in others), Counter(first.classes)))

    @cached_property
    def labelled(self) -> int:
        """The number of rows that have a label."""
        return sum(self.classes.values())

    @cached_property
    def content(self) -> int:
        """A hash of the rows, in any order and in any files."""
        return sum(tally.content for _, tally in self.members) % 2**64

    @property
    def names(self) -> list[str]:
        """What the config may call it: any of its partitions, or its date."""
        dates = [name_of_time(self.time)] if self.step else []
        return [*dict.fromkeys(partition.name for partition, _ in self.members), *dates]

    @property
    def name(self) -> str:
        """Its name in a message."""
        first, *others = self.names
        is_partition = len(self.members) == 1 and len(self.members[0][0].profile.tallies) == 1
        if is_partition or not others:
            return first
        return f"{others[-1]} (in {first} and others)" if len(others) > 1 else f"{others[-1]} (in {first})"

    @property
    def sketch(self) -> Sketch | None:
        """Its sketch, unless it lies too far back in a partition of many periods."""
        parts = [partition.sketches().get(tally.period) for partition, tally in self.members]
        found = [part for part in parts if part is not None]
        if len(found) < len(parts):
            return None
        return found[0] if len(found) == 1 else Sketch.merged(found)


class Series:
    """Slices in order of time: those of one region, say, or of the whole source."""

    def __init__(self, slices: Sequence[Slice]) -> None:
        self.slices = sorted(slices, key=lambda one: one.time)
        self.step, self._times = self.slices[0].step, [one.time for one in self.slices]
        self.at = {one.time: one for one in self.slices}
        gaps = sorted(later - time for time, later in pairwise(self._times[-30:]))
        self.has_calendar = bool(self.step) and (not gaps or gaps[len(gaps) // 2] <= WEEK)

    def before(self, time: float, most: int) -> list[Slice]:
        """The latest slices before a time, oldest first."""
        end = bisect_left(self._times, time)
        return self.slices[max(end - most, 0) : end]

    def weeks_before(self, time: float) -> list[float]:
        """The same weekday and hour of the weeks before, newest first, as far back as the series goes."""
        return [at for weeks in range(1, _WEEKS + 1) if (at := time - weeks * WEEK) >= self._times[0]]

    def days_before(self, time: float) -> list[float]:
        """The same hour of the six days before: of the weekdays for a weekday, and else of the weekend."""
        days = (time - days * DAY for days in range(1, 7))
        return [at for at in days if at >= self._times[0] and is_weekend(at) == is_weekend(time)]

    def likes(self, time: float) -> list[Slice]:
        """The slices that the one of some time should be like, newest first."""
        if not self.has_calendar:
            return self.before(time, _LIKES_WITHOUT_A_CALENDAR)[::-1]
        return [self.at[at] for at in self.weeks_before(time) or self.days_before(time) if at in self.at]


def is_weekend(time: float) -> bool:
    """Whether a time is on a Saturday or a Sunday."""
    return (time // DAY + 3) % 7 >= 5


def whole_series(ingested: Ingested) -> Series | None:
    """The whole source: day by day, or else partition by partition. None if it has no rows."""
    if ingested.times:
        return Series(_by_period(ingested.partitions, "", DAY))
    filled = [one for one in ingested.partitions if one.profile.rows]
    is_timed = all(one.profile.span for one in filled)
    times = (one.profile.span[0] if is_timed else max(file.modified for file in one.files) for one in filled)
    in_order = sorted(zip(times, filled, strict=True), key=lambda item: item[0])
    slices = [
        Slice(one.name, time if is_timed else place, None, [(one, tally) for tally in one.profile.tallies])
        for place, (time, one) in enumerate(in_order)
    ]
    return Series(slices) if slices else None


def finer_series(ingested: Ingested) -> Iterator[tuple[str, Series]]:
    """The series that partitions divide the source into, by the hour or by other columns."""
    if not (ingested.times and ingested.step):
        return
    partitions: dict[str, list[Partition]] = {}
    for one in ingested.partitions:
        partitions.setdefault(series_of(one.files[0].name), []).append(one)
    if len(partitions) > 1 or ingested.step == HOUR:
        largest = sorted(partitions, key=lambda name: -sum(one.profile.rows for one in partitions[name]))
        found = {name: _by_period(partitions[name], f"{name}/", ingested.step) for name in largest[:_MOST_SERIES]}
        yield from ((name, Series(slices)) for name, slices in found.items() if slices)


def may_grow(one: Slice, series: Series) -> bool:
    """Whether a slice is the newest, and may lack rows that are yet to come, though its period is over."""
    if one is not series.slices[-1]:
        return False
    (partition, tally), found = one.members[-1], partition_date(one.members[-1][0].files[0].name)
    if found and found.length == HOUR and one.step == DAY:
        return tally.period != one.time + DAY - HOUR
    if found and found.length <= DAY:  # A partition of a local day ends within a day of UTC.
        return len(partition.profile.tallies) > 1
    earlier = (other for before in series.before(one.time, 7) for other, _ in before.members)
    return bool(found) or any(len(other.profile.tallies) > 1 for other in (partition, *earlier))


def _by_period(partitions: Sequence[Partition], series: str, step: int) -> list[Slice]:
    members: dict[float, list[tuple[Partition, Tally]]] = {}
    for partition in partitions:
        for tally in partition.profile.tallies:
            if tally.period is not None:
                members.setdefault(tally.period // step * step, []).append((partition, tally))
    return [Slice(f"{series}{time:.0f}", time, step, some) for time, some in members.items()]


def names_for(time: float, other: Slice) -> list[str]:
    """What the config may call a period that has no rows: a partition named as that of an `other` is, or its date."""
    name, moments = other.names[0], [datetime.fromtimestamp(one, UTC) for one in (other.time, time)]
    for day in _DAY_SPELLINGS:
        for spelling in (day + hour for hour in (_HOUR_SPELLINGS if other.step == HOUR else [""])):
            old, new = (moment.strftime(spelling) for moment in moments)
            if old in name:
                return [name.replace(old, new), name_of_time(time)]
    return [name_of_time(time)]
