"""Calls into pyspark that a frame and the engine both make."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


@contextmanager
def persisted(frame: Any) -> Iterator[bool]:
    """Keep a frame's rows, once computed, until the block ends. Says whether it can: serverless Spark cannot."""
    from pyspark.errors import PySparkException

    try:
        is_kept = False
        with suppress(PySparkException):
            frame.persist()
            is_kept = True
        yield is_kept
    finally:
        with suppress(Exception):  # If Spark is gone, so are the rows.
            frame.unpersist()


@contextmanager
def without_pandas_warning() -> Iterator[None]:
    """Hide pyspark's warning about pandas, which dnb does not use there."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
        yield
