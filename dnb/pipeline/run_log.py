"""What a run has to say, and the places that are told how it ended: the store's record of runs, and MLflow."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from dnb.errors import DnbError
from dnb.pipeline.monitoring.runs import RunRecord
from dnb.pipeline.outcome import Finding, Outcome
from dnb.pipeline.tracking.tracker import Tracker


class RunLog:
    """A run's notes and warnings. It is given a `record` and a `tracker` once the store is known to be dnb's."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.record: RunRecord | None = None
        self.tracker: Tracker | None = None
        self._warnings: list[Finding] = []

    def note(self, note: str) -> None:
        """Say something, but only once, though a step that is retried says it again."""
        if note not in self.notes:
            self.notes.append(note)

    def warn(self, warnings: Iterable[Finding]) -> None:
        """Add warnings, each of which is also a note."""
        for warning in warnings:
            if warning not in self._warnings:
                self._warnings.append(warning)
            self.note(warning.message)

    def added_to(self, outcome: Outcome) -> Outcome:
        """The outcome, with the notes and warnings so far."""
        return replace(outcome, notes=list(self.notes), warnings=list(self._warnings))

    def finish(self, outcome: Outcome) -> Outcome:
        """Record how the run ended, and give the outcome with all that the run has to say."""
        outcome = self.added_to(outcome)
        try:
            if self.record is not None:
                self.record.finish(outcome)
            if self.tracker is not None:
                self.tracker.note_outcome(outcome)
        except DnbError as error:
            return outcome.broken_by(Finding("error", f"The run could not be recorded. {error}"))
        return outcome

    def track(self, outcome: Outcome) -> Outcome:
        """Log a finished run to MLflow, if there is a tracker. A failure adds a warning to the outcome."""
        if self.tracker is None or (warning := self.tracker.send()) is None:
            return outcome
        self.warn([warning])
        outcome = self.added_to(outcome)
        if self.record is not None:
            with suppress(DnbError):  # It is recorded already, but for this warning.
                self.record.finish(outcome)
        return outcome
