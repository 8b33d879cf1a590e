"""Whether the feeds still advance, and the model with them."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from math import inf

import numpy as np

from dnb.dataset.periods import DAY, HOUR, WEEK, day_of
from dnb.errors import counted
from dnb.io.storage.folder import Folder, to_json
from dnb.pipeline.ingest.ingested import Ingested
from dnb.pipeline.outcome import FaultError, Finding
from dnb.pipeline.registry import Entry
from dnb.pipeline.store import FEEDS

_REMEMBERED = 30  # advances
_LEAST_ADVANCES = 2
_GAPS = 2.9  # the usual gaps that may pass. It is under 3, since runs do not start on the second.
_LONG_GAPS = 1.6  # the same for the longer gaps that recur, such as weekends
_PINNED, _REFUSED = WEEK, 30 * DAY  # of new data, for which candidates may be held back


def stalled(store: Folder, feed: str, newest: float, times: Sequence[float], now: datetime) -> Finding | None:
    """Record how far a feed has come, and say if it has stopped. `times` are its periods, if it has dates;
    without, `newest` is a hash of its rows.

    The wait counts from when a run last saw it advance, so a feed may lag, or be replayed, and a static table is
    never stale.
    """
    feeds = store.read_json(FEEDS, {})
    seen = feeds.get(feed, [])
    if not seen or newest != seen[-1][0]:
        earlier = [one for one in seen if one[0] < newest or not times]
        store.write(FEEDS, to_json(feeds | {feed: [*earlier, [newest, now.timestamp()]][-_REMEMBERED:]}))
        return None
    waits = np.diff([when for _, when in seen])
    if (len(waits) if times else np.count_nonzero(waits > DAY / 2)) < _LEAST_ADVANCES:
        return None
    gaps = [waits, np.diff(times[-_REMEMBERED:]) if len(times) > 1 else [DAY]]
    usual, long = np.max([np.quantile(some, [0.5, 0.9], method="lower") for some in gaps], axis=0)
    if (waited := now.timestamp() - seen[-1][1]) <= max(_GAPS * usual, _LONG_GAPS * long):
        return None
    until = f", and ends with {day_of(newest)}" if times else ""
    return Finding(
        "stalled feed",
        f"The {feed} has not advanced for {_length(waited)}, where {_length(usual)} is usual{until}. Check the job "
        "that writes it, or set `max_age` to allow more.",
    )


def clock_of(ingested: Ingested, periods: Sequence[float], now: datetime) -> float:
    """The time of a candidate: that of its newest period, so that a model of a static table does not age."""
    return periods[-1] if ingested.step and periods else now.timestamp()


def model_faults(head: Entry, max_age: timedelta | None, now: datetime, gap: float) -> Iterator[Finding]:
    """Whether the current model is older than `max_age`, or without that has been kept over new data for too long."""
    if (current := head.current_version) is None:
        return
    pinned = ", and pinned until `dnb resume`" if head.pinned else ""
    if max_age is not None:
        if now.timestamp() - current.since > max_age.total_seconds():
            yield Finding(
                "stale model", f"The current model, version {current.number}, is older than `max_age`{pinned}."
            )
    elif head.held_back:
        first, last = head.held_back
        waited, allowed = last - first + gap, _PINNED if head.pinned else _REFUSED
        if waited > max(allowed, _GAPS * gap):
            kept = f"Version {current.number} has been kept over {_length(waited)} of newer data{pinned}."
            yield Finding("forgotten pin" if head.pinned else "stale model", kept)


def check_data_age(ingested: Ingested, max_age: timedelta | None, now: datetime, until: float) -> None:
    """Raise if the newest day before `until`, or without dates the newest file, is older than `max_age`."""
    if max_age is None:
        return
    days = [time for time in ingested.times if time <= now.timestamp() + DAY] or ingested.times
    newest = min(days[-1] + DAY, until) if days else max((file.modified for file in ingested.source.files), default=inf)
    if now.timestamp() - newest > max_age.total_seconds():
        message = f"The newest data is of {day_of(newest - 1)}, which is older than `max_age`. Check its feed."
        raise FaultError("stalled feed", message)


def _length(seconds: float) -> str:
    if seconds >= 0.9 * DAY:
        return counted(round(seconds / DAY), "day")
    return counted(max(round(seconds / HOUR), 1), "hour")
