"""The order of the steps, and a way to run them without Prefect."""

import logging
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

from dnb.errors import DnbError, PassingError
from dnb.pipeline.night import Night
from dnb.pipeline.outcome import Outcome, Status

Step = Callable[[Night], Any]

logger = logging.getLogger("dnb")


class _OutOfTime(KeyboardInterrupt):
    """Cleans up as Ctrl-C does, and no library takes it for a fault to retry."""


def run_steps(night: Night, call: Callable[[Step], Any]) -> Outcome:
    """Take each step through `call`. Scoring goes ahead even if the others broke."""
    try:
        for step in (Night.ingest, Night.train, Night.evaluate):
            call(step)
        outcome: Outcome = call(Night.publish)
    except DnbError as error:
        outcome = Outcome(Status.BROKEN, str(error), notes=night.notes)
    except Exception:
        with suppress(DnbError):  # The first failure is the one to show.
            call(Night.score)
        raise
    try:
        call(Night.score)
    except DnbError as error:
        outcome = replace(
            outcome,
            status=Status.BROKEN,
            reason=f"Scoring failed: {error} Training ended as {outcome.status}: {outcome.reason}",
        )
    return outcome


def run_alone(night: Night) -> Outcome:
    """Run a night in the main thread, with the config's retries and time limit."""
    try:
        with _time_limit(night.config.run.time_limit):
            return run_steps(night, partial(_retried, night))
    except _OutOfTime:
        return out_of_time(night)


def out_of_time(night: Night) -> Outcome:
    """How a run ends that is stopped at its time limit."""
    return Outcome(
        Status.BROKEN, f"The run passed its `time_limit` of {night.config.run.time_limit}.", notes=night.notes
    )


def attempt(night: Night, step: Step) -> Any:
    """Take a step once. After a passing fault, the next attempt starts afresh."""
    try:
        return step(night)
    except PassingError:
        night.forget()
        raise


def _retried(night: Night, step: Step) -> Any:
    for _ in range(night.config.run.retries):
        try:
            return attempt(night, step)
        except PassingError as error:
            logger.warning("Trying again in %s: %s", night.config.run.retry_delay, error)
            time.sleep(night.config.run.retry_delay.total_seconds())
    return attempt(night, step)


@contextmanager
def _time_limit(limit: timedelta) -> Iterator[None]:
    """By an alarm, which unlike a simulated Ctrl-C wakes a blocked call, and reaches a job in the background."""

    def stop(*_: object) -> None:
        raise _OutOfTime

    usual = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, limit.total_seconds())
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, usual)
