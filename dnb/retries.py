"""Trying again after a transient fault, whether of one request, one task or one step of the pipeline."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from dnb.errors import SourceChangedError, TransientError
from dnb.progress import logger

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class RetryPolicy:
    """The seconds to wait before each further attempt, and the transient faults that another attempt cannot cure."""

    delays: Sequence[float]
    hopeless: tuple[type[TransientError], ...] = ()

    def delay_after(self, attempts: int) -> float | None:
        """How long to wait once this many attempts have failed, or None to give up."""
        return self.delays[attempts - 1] if attempts <= len(self.delays) else None

    def call(self, function: Callable[[], _Result]) -> _Result:
        """Call a function until it raises no `TransientError`, or the attempts run out."""
        attempts = 0
        while True:
            try:
                return function()
            except TransientError as error:
                attempts += 1
                if isinstance(error, self.hopeless) or (delay := self.delay_after(attempts)) is None:
                    raise
                logger.warning("Trying again in %g s: %s", delay, error)
                time.sleep(delay)


REQUEST_RETRIES = RetryPolicy((0.1, 0.3, 1, 2, 4, 8))
TASK_RETRIES = RetryPolicy((1, 3, 9, 27), hopeless=(SourceChangedError,))
