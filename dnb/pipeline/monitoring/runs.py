"""The record of runs. Each is written when it starts, so that one that was killed shows too."""

import json
import re
import uuid
from datetime import UTC, datetime
from typing import Any

from dnb.io.storage.folder import Folder, to_json
from dnb.pipeline.outcome import Outcome
from dnb.pipeline.store import RUNS

UNFINISHED = "unfinished"
_KEPT = 400
_RUN = re.compile(r"\d{8}T\d{6}-\d{6}-[0-9a-f]{6}\.json")


class RunRecord:
    """The record of one run."""

    def __init__(self, store: Folder, started: datetime) -> None:
        self._store, self._started, names = store, started.astimezone(UTC), _names(store)
        number = int(names[-1].split("-")[1]) + 1 if names else 1
        self._name = f"{RUNS}/{self._started:%Y%m%dT%H%M%S}-{number % 10**6:06}-{uuid.uuid4().hex[:6]}.json"
        self._write(
            {"status": UNFINISHED, "reason": "It is still going, or it was killed.", "faults": [], "warnings": []}
        )
        store.remove(names[:-_KEPT], under=RUNS)

    def finish(self, outcome: Outcome) -> None:
        """Say how the run ended."""
        self._write(outcome.as_json())

    def _write(self, content: dict[str, Any]) -> None:
        self._store.write(self._name, to_json({"time": self._started.isoformat(timespec="seconds"), **content}))


def last_runs(store: Folder, count: int) -> list[dict[str, Any]]:
    """The newest runs, oldest first."""
    return list(map(json.loads, store.read_all([f"{RUNS}/{name}" for name in _names(store)[-count:]])))


def _names(store: Folder) -> list[str]:
    return sorted(filter(_RUN.fullmatch, store.names(RUNS)))
