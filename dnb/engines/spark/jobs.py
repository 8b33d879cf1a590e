"""Sending work to Spark and waiting for it: the check of each executor's dnb, cancelling, and errors."""

import json
import logging
import re
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import narwhals.dependencies as nw

from dnb import errors
from dnb.builds import MISMATCH_PATTERN, guarded
from dnb.engines.spark import tasks as spark_tasks
from dnb.engines.timeout import WorkerTimeout
from dnb.spark_calls import without_pandas_warning

_OUR_ERROR = re.compile(r"dnb-error:([0-9a-f]+);")
_CANCEL_ATTEMPTS = 5


def mapped(frame: Any, task: spark_tasks.Task) -> Any:
    """A lazy frame of what `task` makes of each partition."""
    return frame.mapInArrow(guarded(partial(spark_tasks.run, task), "Spark executor"), spark_tasks.PARTIALS)


@contextmanager
def running(session: Any) -> Iterator[None]:
    """Wrap calls that start jobs, so that Ctrl-C cancels those jobs, as does a long lack of executors."""
    context = None if nw.is_pyspark_connect_dataframe(session.range(0)) else session.sparkContext
    with quietly(), _tagged(session, context) as cancel, _watched(context, cancel), _translated():
        yield


@contextmanager
def quietly() -> Iterator[None]:
    """Hide pyspark's warning about pandas, and py4j's traceback for a Ctrl-C."""

    def is_news(_: logging.LogRecord) -> bool:
        return not _follows_interrupt(sys.exception())

    loggers = logging.root, logging.getLogger("py4j.clientserver")
    for logger in loggers:
        logger.addFilter(is_news)
    try:
        with without_pandas_warning():
            yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_news)


def cause(error: Exception) -> str:
    """The line of a long Spark error that says what went wrong."""
    lines = [line.strip(" :.") for line in str(error).splitlines() if line.strip()]
    return next((line for line in reversed(lines) if re.match(r"\w+Error: ", line)), " ".join(lines[:2]))[:300]


@contextmanager
def _tagged(session: Any, context: Any) -> Iterator[Callable[[], object]]:
    """A context's tags, unlike its session's, can be cancelled from another thread."""
    tag = f"dnb-{uuid.uuid4().hex}"
    add, cancel, remove = (
        (session.addTag, session.interruptTag, session.removeTag)
        if context is None
        else (context.addJobTag, context.cancelJobsWithTag, context.removeJobTag)
    )
    add(tag)
    try:
        yield partial(cancel, tag)
    except KeyboardInterrupt:
        # py4j answers Ctrl-C by having the JVM close every connection, which it may do after we open the next.
        for _ in range(_CANCEL_ATTEMPTS):
            time.sleep(0.1)
            with suppress(Exception):  # The same Ctrl-C may also have ended a local JVM.
                cancel(tag)
                break
        raise
    finally:
        with suppress(Exception):
            remove(tag)


@contextmanager
def _watched(context: Any, cancel: Callable[[], object]) -> Iterator[None]:
    """Spark would wait for executors for ever. Connect does not tell of them, and a local master needs none."""
    if context is None or re.fullmatch(r"local(\[.*)?", context.master):
        yield
        return
    timeout = WorkerTimeout("Spark", "Start some, or ask for less memory and fewer cores")
    ended, gave_up = threading.Event(), threading.Event()

    def watch() -> None:
        while not ended.wait(1):
            with suppress(Exception):  # If Spark is gone, the job itself says so.
                executors = context._jsc.sc().statusTracker().getExecutorInfos()  # Python's tracker lacks it in 3.5.
                if timeout.has_passed(len(executors) - 1):  # One is the driver.
                    gave_up.set()
                    cancel()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except errors.TransientError:
        if gave_up.is_set():
            raise timeout.error() from None
        raise
    finally:
        ended.set()


@contextmanager
def _translated() -> Iterator[None]:
    """Bring dnb's own errors back out of Spark's, and shorten the rest to their cause."""
    try:
        yield
    except Exception as error:
        if not type(error).__module__.startswith(("pyspark", "py4j")):
            raise
        if _follows_interrupt(error):
            raise KeyboardInterrupt from None
        if ours := _OUR_ERROR.search(str(error)):
            kind, *arguments = json.loads(bytes.fromhex(ours[1]))
            raise getattr(errors, kind)(*arguments) from None
        if mismatch := re.search(MISMATCH_PATTERN, str(error)):
            raise errors.DnbError(mismatch[1]) from None
        raise errors.TransientError(f"The Spark job failed: {cause(error)}. See the executors' logs.") from error


def _follows_interrupt(error: BaseException | None) -> bool:
    """Whether an error is a Ctrl-C, or arose while one was being handled."""
    return error is not None and (isinstance(error, KeyboardInterrupt) or _follows_interrupt(error.__context__))
