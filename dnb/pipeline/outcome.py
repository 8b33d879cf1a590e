"""How a run ended."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from dnb.pipeline import registry


class Status(StrEnum):
    """How a run ended. Only the last is a failure."""

    PUBLISHED = registry.PUBLISHED
    NOTHING_NEW = "nothing new"
    KEPT = registry.KEPT
    BROKEN = "broken"


@dataclass(frozen=True)
class Outcome:
    """How a run ended, and why."""

    status: Status
    reason: str
    version: int | None = None  # the candidate's
    metrics: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
