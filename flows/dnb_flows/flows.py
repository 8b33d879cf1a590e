"""A flow for each step, and the pipeline that chains them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.events import emit_event
from prefect.utilities.timeout import timeout

from dnb.errors import TransientError
from dnb.io.storage.listing import digest
from dnb.pipeline.config import load_config
from dnb.pipeline.night import Night
from dnb.pipeline.outcome import BrokenRunError, Outcome, Status
from dnb.pipeline.run import Step, attempt, finished, out_of_time, run_steps
from dnb_flows import artifacts

RUN_ENDED = "dnb.run.ended"

_tonight: ContextVar[Night | None] = ContextVar("tonight", default=None)


class _TimeLimitError(TimeoutError):
    """Tells the run's limit from a timeout inside a step."""


@flow(name="dnb-ingest", persist_result=False)
def ingest(config: str) -> None:
    """Pin and check the source's files, and record their manifest."""
    with _night(config) as night:
        artifacts.data(night, _take(night, Night.ingest))


@flow(name="dnb-train", persist_result=False)
def train(config: str) -> None:
    """Train a candidate, and leave it in the store."""
    with _night(config) as night:
        _take(night, Night.train)


@flow(name="dnb-evaluate", persist_result=False)
def evaluate(config: str) -> None:
    """Compare the candidate with the prior and the current model, and change nothing."""
    with _night(config) as night:
        if verdict := _take(night, Night.evaluate):
            artifacts.metrics(verdict)


@flow(name="dnb-publish", persist_result=False)
def publish(config: str) -> Outcome:
    """Add the candidate to the registry, as the current model if it passes the gate."""
    is_alone = _is_alone()
    with _night(config) as night:
        work = partial(_take, night, Night.publish)
        outcome: Outcome = finished(night, work) if is_alone else work()
    if is_alone:
        outcome = _tracked(night, outcome)
    artifacts.decision(outcome)
    return outcome


@flow(name="dnb-batch-score", persist_result=False)
def batch_score(config: str) -> None:
    """Score new rows with the current model."""
    with _night(config) as night:
        _take(night, Night.score)


@flow(name="dnb-pipeline", persist_result=False)
def pipeline(config: str, as_of: str | None = None) -> Outcome:
    """Ingest, train, evaluate, publish and score. The run fails only if its outcome is broken."""
    subflows: dict[Step, Any] = {
        Night.ingest: ingest,
        Night.train: train,
        Night.evaluate: evaluate,
        Night.publish: publish,
        Night.score: batch_score,
    }
    with _night(config, as_of) as night:
        outcome = run_steps(night, lambda step: subflows[step](config))
    outcome = _tracked(night, outcome)
    _announce(night)
    for line in (*outcome.notes, f"{outcome.status}: {outcome.reason}"):
        get_run_logger().info("%s", line)
    if outcome.status is Status.BROKEN:
        artifacts.decision(outcome)
        raise BrokenRunError(outcome)
    return outcome


def _is_alone() -> bool:
    """Whether no pipeline called this flow. Prefect pickles a flow with the globals that it names, so it cannot ask."""
    return _tonight.get() is None


def _tracked(night: Night, outcome: Outcome) -> Outcome:
    """Log the run to MLflow. A failure leaves the flow run completed, so it gets a warning in the log."""
    tracked = night.track(outcome)
    for warning in tracked.warnings[len(outcome.warnings) :]:
        get_run_logger().warning("%s", warning.message)
    return tracked


def _announce(night: Night) -> None:
    """An event that names the pipeline by its store, so that an automation can miss the runs of each."""
    store = night.config.store
    emit_event(RUN_ENDED, {"prefect.resource.id": f"dnb.store.{digest(store)}", "prefect.resource.name": store})


@contextmanager
def _night(config: str, as_of: str | None = None) -> Iterator[Night]:
    """The pipeline's night, so that its steps share their pinned files and cluster; or one for a flow run alone."""
    if (shared := _tonight.get()) is not None:
        yield shared
        return
    with Night(load_config(config), as_of) as night:
        token, limit = _tonight.set(night), night.config.run.time_limit
        try:
            with timeout(limit.total_seconds(), _TimeLimitError):
                yield night
        except _TimeLimitError as error:
            outcome = _tracked(night, out_of_time(night))
            artifacts.decision(outcome)
            _announce(night)
            raise BrokenRunError(outcome) from error
        finally:
            _tonight.reset(token)


def _take(night: Night, step: Step) -> Any:
    """A step as a task. Its result is no parameter and is not stored, so it need not be small or serialisable."""
    results = []

    @task(
        name=step.__name__,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=night.config.run.retries,
        retry_delay_seconds=night.config.run.retry_delay.total_seconds(),
        retry_condition_fn=lambda task, task_run, state: isinstance(state.data, TransientError),
    )
    def work() -> None:
        results.append(attempt(night, step))

    work()
    return results[-1]
