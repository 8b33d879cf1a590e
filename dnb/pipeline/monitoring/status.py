"""What `dnb status` says of a store."""

from dataclasses import asdict
from datetime import datetime
from typing import Any

import numpy as np

from dnb.dataset.periods import DAY, seconds
from dnb.errors import DnbError
from dnb.io.storage.folder import Folder
from dnb.io.storage.locations import portable, shown
from dnb.options import Location
from dnb.pipeline.monitoring.runs import UNFINISHED, last_runs
from dnb.pipeline.monitoring.served import ServedRecord
from dnb.pipeline.outcome import Finding
from dnb.pipeline.registry import Registry, Version
from dnb.pipeline.store import MODELS, is_store

_RUNS = 30
_FIGURES = "period", "version", "rows", "log_loss", "prior_log_loss", "auc"


def status_of(location: Location, now: datetime) -> dict[str, Any]:
    """The current version, the served history and the last runs. Faults and warnings are the last finished run's."""
    places = [Folder(place) for place in (location, portable(location).rstrip("/").removesuffix(f"/{MODELS}"))]
    if (store := next(filter(is_store, places), None)) is None:
        raise DnbError(f"{shown(location)} is not a store. Give the folder that a config names as `store`.")
    head, runs = Registry.in_store(store.url("")).head(), last_runs(store, _RUNS)
    last = next((run for run in reversed(runs) if run["status"] != UNFINISHED), dict[str, Any]())
    faults = list(last.get("faults", ()))
    warnings = [*last.get("warnings", ()), *map(asdict, _of_the_schedule(runs, now))]
    if (current := head.current_version) is None and not faults:
        faults.append(asdict(Finding("no model", "No version has been published.")))
    return {
        "healthy": not faults,
        "current": None if current is None else _of_version(current, head.pinned, now),
        "faults": faults,
        "warnings": warnings,
        "served": [{name: getattr(one, name) for name in _FIGURES} for one in ServedRecord(store).judged],
        "runs": runs,
    }


def _of_version(version: Version, pinned: bool, now: datetime) -> dict[str, Any]:
    return {
        "version": version.number,
        "model_version": version.model_version,
        "published": version.published,
        "age_days": round(max(now.timestamp() - version.since, 0) / DAY, 2),
        "pinned": pinned,
    }


def _of_the_schedule(runs: list[dict[str, Any]], now: datetime) -> list[Finding]:
    times, found = [seconds(run["time"]) for run in runs], []
    if runs and runs[-1]["status"] == UNFINISHED:
        found.append(Finding("unfinished run", f"The run of {runs[-1]['time']} is still going, or it was killed."))
    if len(times) > 2 and now.timestamp() - times[-1] > 3 * max(float(np.median(np.diff(times))), DAY / 2):
        found.append(Finding("no run", f"No run has started since {runs[-1]['time']}. Check the schedule."))
    return found
