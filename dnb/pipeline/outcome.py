"""How a run ended, and what it has to say."""

from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from typing import Any

from dnb.errors import DnbError


class Status(StrEnum):
    """How a run ended. Only the last is a failure."""

    PUBLISHED = "published"
    NOTHING_NEW = "nothing new"
    KEPT = "kept the current model"
    BROKEN = "broken"


@dataclass(frozen=True)
class Finding:
    """A fault or a warning. `kind` is for programs, and docs/monitoring.md lists them."""

    kind: str
    message: str


class FaultError(DnbError):
    """A fault of a kind that the pipeline looks for."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


@dataclass(frozen=True)
class Outcome:
    """How a run ended, and why."""

    status: Status
    reason: str
    version: int | None = None  # the candidate's
    metrics: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # all that the run reports, its warnings included
    warnings: list[Finding] = field(default_factory=list)
    faults: list[Finding] = field(default_factory=list)

    @classmethod
    def of_error(cls, error: BaseException) -> "Outcome":
        """How a run ends that an error stopped."""
        if isinstance(error, BrokenRunError):
            return error.outcome
        message = str(error) if isinstance(error, DnbError) else f"The run was stopped by {type(error).__name__}."
        fault = Finding(error.kind if isinstance(error, FaultError) else "error", message)
        return cls(Status.BROKEN, message, faults=[fault])

    def broken_by(self, *faults: Finding) -> "Outcome":
        """The outcome with further faults, if there are any."""
        if not faults:
            return self
        earlier = self.reason if self.faults else f"Training ended as {self.status}: {self.reason}"
        reason = " ".join([*(fault.message for fault in faults), earlier])
        return replace(self, status=Status.BROKEN, reason=reason, faults=[*self.faults, *faults])

    def as_json(self) -> dict[str, Any]:
        """The outcome for programs, with the warnings apart from the other notes."""
        warned = {warning.message for warning in self.warnings}
        return asdict(self) | {"notes": [note for note in self.notes if note not in warned]}


class BrokenRunError(DnbError):
    """Ends a step or a flow run whose outcome is broken."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.reason)
        self.outcome = outcome
