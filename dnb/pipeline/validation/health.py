"""What a run tells its operator about the data, and whether the data or the model has grown too old."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from math import inf

from dnb.dataset.periods import DAY, day_of
from dnb.errors import DnbError
from dnb.pipeline.ingest.ingester import Ingested
from dnb.pipeline.registry import Entry
from dnb.pipeline.validation.checks import Drift

_NEWEST_PARTITIONS = 3
_FULL_COVERAGE = 0.9


def data_notes(ingested: Ingested, drift: Sequence[Drift], now: datetime) -> Iterator[str]:
    """What was left out, and what is unusual in the newest partitions."""
    for why in ingested.set_aside.values():
        yield f"Set aside: {why}."
    if ingested.incomplete:
        yield f"Not read, for lack of _SUCCESS: {', '.join(name or '.' for name in ingested.incomplete[-5:])}."
    if (ahead := ingested.first_day_after(now.timestamp())) < inf:
        yield f"Not used until their day comes: the rows of {day_of(ahead)} and later."
    if ingested.new_columns:
        yield f"New since the first publish, and not used: {', '.join(map(repr, ingested.new_columns))}."
    newest = {partition.name: partition.profile.coverage for partition in ingested.partitions[-_NEWEST_PARTITIONS:]}
    if partly := [
        f"{name} {share:.0%}" for name, share in newest.items() if share is not None and share < _FULL_COVERAGE
    ]:
        yield f"Label coverage: {', '.join(partly)}."
    for one in {one.column: one for one in drift}.values():
        yield f"Column {one.column!r} drifted by {one.distance:.2f} in {one.partition}."


def check_data_age(ingested: Ingested, max_age: timedelta | None, now: datetime, until: float) -> None:
    """Raise if the newest day before `until`, or without dates the newest file, is older than `max_age`."""
    if max_age is None:
        return
    ahead = ingested.first_day_after(now.timestamp())
    days = [day for partition in ingested.partitions for day in partition.profile.days if day < ahead]
    if ingested.in_days and days:
        newest = min(max(days) + DAY, until)
    else:
        newest = max(file.modified for file in ingested.source.files)
    if now.timestamp() - newest > max_age.total_seconds():
        raise DnbError(f"The newest data is of {day_of(newest - 1)}, which is older than `max_age`. Check its feed.")


def check_model_age(head: Entry, max_age: timedelta | None, now: datetime, tonight: str) -> None:
    """Raise if the current model is older than `max_age`. `tonight` says why it was not replaced."""
    current = head.current_version
    if max_age is not None and current is not None and now.timestamp() - current.since > max_age.total_seconds():
        pinned = ", and pinned until `dnb resume`" * head.pinned
        raise DnbError(
            f"The current model, version {current.number}, is older than `max_age`{pinned}. Tonight: {tonight}"
        )
