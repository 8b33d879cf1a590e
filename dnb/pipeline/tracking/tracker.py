"""A night's side of tracking. It takes notes as the night goes, and has them sent once the work is done."""

import subprocess
import sys
import time
import uuid
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from math import isfinite
from typing import Any

from dnb.io.storage.folder import Folder
from dnb.pipeline.config import Mlflow
from dnb.pipeline.outcome import Finding, Outcome
from dnb.pipeline.promotion.gate import Verdict
from dnb.pipeline.registry import Version
from dnb.pipeline.tracking.outbox import NightNote, Outbox

FAILED = 3  # the sender's exit code when it has said why
# With -P, a folder named mlflow in the working folder is not taken for the package.
_SENDER = [sys.executable, "-P", "-m", "dnb.pipeline.tracking.sender"]


class Tracker:
    """Logs one night, and any earlier ones that are still waiting."""

    def __init__(self, settings: Mlflow, store: Folder, now: datetime) -> None:
        self._settings, self._store, self._outbox = settings, store, Outbox(store)
        self._note = NightNote(f"{now.astimezone(UTC):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:12]}", now.timestamp())
        self._began = time.monotonic()

    def note_candidate(self, staged: Version, verdict: Verdict) -> None:
        """Call this before the registry takes a version, so that it is logged even if the run dies right after."""
        figures = verdict.candidate or {}
        metrics = _numbers(figures) | _numbers(figures.get("baseline", {}), "prior_")
        metrics |= _numbers(verdict.current or {}, "current_")
        self._note = replace(self._note, version_folder=staged.folder, metrics=metrics)
        self._outbox.put(self._note)

    def note_outcome(self, outcome: Outcome) -> None:
        """Say how the night ended."""
        ended = self._note.started + time.monotonic() - self._began
        self._note = replace(self._note, ended=ended, outcome=outcome.as_json())
        self._outbox.put(self._note)
        self._outbox.trim()

    def send(self) -> Finding | None:
        """Log all that waits, and give a warning if some of it could not be."""
        if (problem := self._run_sender()) is None:
            return None
        where = self._settings.tracking_uri
        return Finding("tracking", f"Logging to MLflow at {where} failed. {problem} The next run tries again.")

    def _run_sender(self) -> str | None:
        """A process of its own can be stopped wherever it hangs, and keeps what MLflow prints out of our logs."""
        settings = self._settings
        command = [*_SENDER, self._store.url(""), settings.tracking_uri, settings.experiment]
        try:
            ended = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=settings.timeout.total_seconds()
            )
        except subprocess.TimeoutExpired:
            return f"It took longer than `mlflow.timeout`, which is {settings.timeout}."
        except OSError as error:
            return f"No process could be started for it ({error.strerror})."
        if ended.returncode == 0:
            return None
        said = ended.stdout.decode(errors="replace").splitlines()
        return said[-1] if ended.returncode == FAILED and said else f"Its process ended with code {ended.returncode}."


def _numbers(figures: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    """The figures that are single numbers. A label may be one too, and is no metric."""
    numbers = {name: one for name, one in figures.items() if isinstance(one, int | float) and name != "positive"}
    return {prefix + name: float(one) for name, one in numbers.items() if isfinite(one)}
