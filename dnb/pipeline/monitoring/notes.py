"""What a run tells its operator about the files that it left out, and about the newest labels."""

from collections.abc import Iterator
from datetime import datetime

from dnb.dataset.periods import DAY, day_of
from dnb.pipeline.ingest.ingested import Ingested
from dnb.pipeline.outcome import Finding

_NEWEST_PARTITIONS = 3
_FULL_COVERAGE = 0.9


def data_warnings(ingested: Ingested, now: datetime) -> Iterator[Finding]:
    """What was left out, and which of the newest partitions lack labels."""
    for why in ingested.set_aside.values():
        yield Finding("set aside", f"Set aside: {why}.")
    if ingested.incomplete:
        names = ", ".join(name or "." for name in ingested.incomplete[-5:])
        yield Finding("waiting", f"Not read, for lack of _SUCCESS: {names}.")
    waiting = [time for time in ingested.times if time >= ingested.finished_until]
    if waiting and waiting[0] <= now.timestamp() + DAY:
        yield Finding("waiting", f"Not used until they are all there: the rows of {ingested.name_of(waiting[0])}.")
    if ahead := [time for time in waiting if time > now.timestamp() + DAY]:
        yield Finding("waiting", f"Not used until their day comes: the rows of {day_of(ahead[0])} and later.")
    if ingested.new_columns:
        names = ", ".join(map(repr, ingested.new_columns))
        yield Finding("new column", f"New since the first publish, and not used: {names}.")
    newest = {partition.name: partition.profile.coverage for partition in ingested.partitions[-_NEWEST_PARTITIONS:]}
    partly = [f"{name} {share:.0%}" for name, share in newest.items() if share is not None and share < _FULL_COVERAGE]
    if partly:
        yield Finding("label coverage", f"Label coverage: {', '.join(partly)}.")
