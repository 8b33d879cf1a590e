"""The driver's threads. Work is cut up the same way however many there are, so they do not change the model."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


class _Inline(Executor):
    """Runs each task at once."""

    def submit(self, function: Callable[..., Any], /, *values: Any, **named: Any) -> Future[Any]:
        (future := Future[Any]()).set_result(function(*values, **named))
        return future


@contextmanager
def threads(count: int) -> Iterator[Executor]:
    """Our own threads in place of BLAS's, whose number would change the rounding, and so the model.

    One more than `count` is started, for a task that waits for tasks of its own.
    """
    with _libraries().limit(limits=1), _Inline() if count == 1 else ThreadPoolExecutor(count + 1) as pool:
        yield pool


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()
