"""Periods of time, and which files and rows fall in them. Times are seconds since 1970, in UTC."""

from dataclasses import dataclass
from datetime import UTC, datetime
from math import inf

import numpy as np
from numpy.typing import NDArray

from dnb.dataset.arrays import epoch_seconds
from dnb.dataset.batch import Batch
from dnb.dataset.source import Selector
from dnb.errors import DnbError, option
from dnb.options import Moment

HOUR, DAY, WEEK = 3600, 86_400, 604_800


@dataclass(frozen=True)
class Period:
    """The time from `start` up to, but not including, `end`."""

    start: float = -inf
    end: float = inf

    @classmethod
    def of(cls, since: Moment | None, until: Moment | None) -> "Period":
        """The period that a user names. Both ends are included, and a date is all of that day."""
        period = cls(-inf if since is None else seconds(since), inf if until is None else _just_after(until))
        if period.start >= period.end:
            raise DnbError(f"{option('since')} is {since}, which is after {option('until')}, {until}. Swap them.")
        return period

    def __bool__(self) -> bool:
        """Whether the period leaves anything out."""
        return self != Period()

    def overlaps(self, first: float, last: float) -> bool:
        """Whether the period has any of the times from `first` to `last`."""
        return first < self.end and last >= self.start

    def rows(self, time: str, *, untimed: bool = False) -> Selector:
        """Selects the period's rows by the column `time`, and with `untimed` also those that have no time."""

        def mask(batch: Batch) -> NDArray[np.bool_]:
            times = epoch_seconds(batch.columns[time], time)
            return np.asarray((times >= self.start) & (times < self.end) | (np.isnan(times) & untimed))

        return Selector([time], mask)


def seconds(moment: Moment) -> float:
    """The start of a date, or a time; in UTC unless it names a zone."""
    try:
        parsed = datetime.fromisoformat(str(moment))
    except ValueError as error:
        raise DnbError(f"{moment!r} is not a date. Write it as 2013-01-31, or 2013-01-31T12:00.") from error
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()


def day_of(time: float) -> str:
    """A time's date, for a message."""
    return datetime.fromtimestamp(time, UTC).date().isoformat()


def name_of_time(time: float) -> str:
    """The start of a day or an hour, as short as it can be written."""
    return datetime.fromtimestamp(time, UTC).isoformat()[: 16 if time % DAY else 10]


def _just_after(moment: Moment) -> float:
    has_time = len(str(moment)) > len("2013-01-31")
    return seconds(moment) + (1e-6 if has_time else DAY)
