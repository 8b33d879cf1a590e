"""The order of the steps, and a way to run them without Prefect."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import Any

from dnb.errors import DnbError, TransientError, spelling_options
from dnb.pipeline.config import as_key
from dnb.pipeline.night import Night
from dnb.pipeline.outcome import FaultError, Finding, Outcome

Step = Callable[[Night], Any]


class _OutOfTime(KeyboardInterrupt):
    """Cleans up as Ctrl-C does, and no library takes it for a fault to retry."""


def run_steps(night: Night, call: Callable[[Step], Any]) -> Outcome:
    """Take each step through `call`, and record how the run ended."""
    with suppress(DnbError):  # The first step fails in the same way, and is retried.
        night.start()
    return finished(night, partial(_outcome, night, call))


def finished(night: Night, work: Callable[[], Outcome]) -> Outcome:
    """Do a run's work, and record how it ended. The caller tracks what this returns, outside the time limit."""
    try:
        return night.finish(work())
    except BaseException as error:
        outcome = night.finish(Outcome.of_error(error))
        if isinstance(error, Exception):  # Whoever interrupts a run does not want to wait for a server.
            night.track(outcome)
        raise


def _outcome(night: Night, call: Callable[[Step], Any]) -> Outcome:
    """Scoring goes ahead even if the other steps broke."""
    try:
        for step in (Night.ingest, Night.train, Night.evaluate):
            call(step)
        outcome: Outcome = call(Night.publish)
    except DnbError as error:
        outcome = Outcome.of_error(error)
    except Exception:
        with suppress(DnbError):  # The first failure is the one to show.
            call(Night.score)
        raise
    try:
        call(Night.score)
    except DnbError as error:
        kind = error.kind if isinstance(error, FaultError) else "scoring"
        return outcome.broken_by(Finding(kind, f"Scoring failed: {error}"))
    return outcome


def run_alone(night: Night) -> Outcome:
    """Run a night in the main thread, with the config's retries and time limit."""
    try:
        with _time_limit(night.config.run.time_limit):
            outcome = run_steps(night, lambda step: night.config.run.retry_policy.call(partial(attempt, night, step)))
    except _OutOfTime:
        outcome = out_of_time(night)
    return night.track(outcome)


def out_of_time(night: Night) -> Outcome:
    """How a run ends that is stopped at its time limit."""
    message = f"The run passed its `time_limit` of {night.config.run.time_limit}."
    return night.finish(Outcome.of_error(FaultError("time limit", message)))


def attempt(night: Night, step: Step) -> Any:
    """Take a step once, naming options by their keys. After a transient fault, the next attempt starts afresh."""
    try:
        with spelling_options(as_key):
            return step(night)
    except TransientError:
        night.reset()
        raise


@contextmanager
def _time_limit(limit: timedelta) -> Iterator[None]:
    """Stop the block with an alarm. Unlike a simulated Ctrl-C, it wakes a blocked call, even in a background job."""

    def stop(*_: object) -> None:
        raise _OutOfTime

    usual = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, limit.total_seconds())
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, usual)
