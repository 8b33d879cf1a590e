"""Adding a candidate that has been through the gate to the registry."""

from collections.abc import Collection
from datetime import datetime

from dnb.model.file.document import version_of
from dnb.pipeline.monitoring.freshness import clock_of
from dnb.pipeline.prepared import Prepared
from dnb.pipeline.promotion.candidate import Candidate
from dnb.pipeline.promotion.gate import Verdict
from dnb.pipeline.promotion.version_files import version_files
from dnb.pipeline.registry import Entry, Registry, Retention
from dnb.pipeline.tracking.tracker import Tracker


def is_new(candidate: Candidate, data: Prepared, head: Entry) -> bool:
    """Whether the registry has yet to judge this data, and the candidate is not the current model again."""
    current = head.current_version
    is_current = current is not None and current.model_version == version_of(candidate.model)
    return not is_current and head.judged != data.name


def add_version(
    registry: Registry,
    head: Entry,
    candidate: Candidate,
    verdict: Verdict,
    data: Prepared,
    *,
    awaited: Collection[int],
    tracker: Tracker | None,
    now: datetime,
) -> Entry | None:
    """Log the candidate after `head`, as current if it passed and nothing is pinned.

    None if another entry got there first. `awaited` are the versions that served a period which has no labels yet.
    """
    publish, run = verdict.passed and not head.pinned, data.config.run
    staged = registry.stage(version_of(candidate.model), version_files(candidate, verdict, data, publish))
    if tracker is not None:
        tracker.note_candidate(staged, verdict)

    reason, columns, held_back = verdict.reason, head.columns, None
    if head.pinned:
        reason = f"Version {head.current} is pinned until `dnb resume`. {reason}"
    if publish:
        columns = columns or tuple(data.ingested.source.columns)
    else:
        time = clock_of(data.ingested, data.plan.periods, now)
        held_back = head.held_back[0] if head.held_back else time, time
    entry = registry.add(
        head,
        staged,
        publish=publish,
        keep=Retention(run.keep_versions, run.keep_served, awaited),
        now=now,
        reason=reason,
        metrics=verdict.metrics,
        judged=data.name,
        columns=columns,
        held_back=held_back,
    )
    if entry is None:
        registry.unstage(staged)
    return entry
