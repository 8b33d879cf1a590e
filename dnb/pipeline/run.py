"""The order of the steps, and a way to run them without Prefect."""

import _thread
import logging
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from dnb.errors import DnbError, PassingError
from dnb.pipeline.night import Night, Outcome, Status

Step = Callable[[Night], Any]

logger = logging.getLogger("dnb")


def run_steps(night: Night, call: Callable[[Step], Any]) -> Outcome:
    """Take each step through `call`. Scoring goes ahead even if the others broke."""
    try:
        for step in (Night.ingest, Night.train, Night.evaluate):
            call(step)
        outcome: Outcome = call(Night.publish)
    except DnbError as error:
        outcome = Outcome(Status.BROKEN, str(error), notes=night.notes)
    except Exception:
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
    limit = night.config.run.time_limit
    alarm = threading.Timer(limit.total_seconds(), _thread.interrupt_main)
    started = time.monotonic()
    alarm.start()
    try:
        return run_steps(night, partial(_retried, night))
    except KeyboardInterrupt:
        if time.monotonic() - started < limit.total_seconds():
            raise
        return Outcome(Status.BROKEN, f"The run passed its `time_limit` of {limit}.", notes=night.notes)
    finally:
        alarm.cancel()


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
            deadline = time.monotonic() + night.config.run.retry_delay.total_seconds()
            while (left := deadline - time.monotonic()) > 0:
                time.sleep(min(left, 0.1))  # The time limit cannot interrupt a sleep.
    return attempt(night, step)
