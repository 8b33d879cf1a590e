"""What a model records of its training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dnb.counting.labels import Target
from dnb.dataset.inputs import Input


@dataclass(frozen=True)
class TrainingFacts:
    """What training was asked to do, and what it met. No prediction depends on any of it."""

    structure: str
    target: Target
    time: str | None = None
    key: str | None = None
    inputs: Sequence[Input] = ()  # how the target, the weight, the time and the key were read
    options: Mapping[str, Any] = field(default_factory=dict)  # those that were given
    absent: Mapping[str, int] = field(default_factory=dict)  # by column: the rows in the files that lack it
    left_out: Mapping[str, str] = field(default_factory=dict)  # by column: why
    data: str | None = None  # a hash of the files' names and sizes
