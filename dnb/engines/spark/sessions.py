"""Borrowing a Spark session, or opening one."""

import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import Any

from dnb.engines.spark.jobs import cause, quietly
from dnb.errors import DnbError, TransientError, option

_CONNECT_MODE = "SPARK_CONNECT_MODE_ENABLED"
_CONNECT_PORT = "15002"
_QUIET = {"spark.log.level": "OFF", "spark.ui.showConsoleProgress": "false"}


@contextmanager
def spark_session(address: str | None) -> Iterator[Any]:
    """This process's session, unless `address` is a Connect URL; else one that is stopped afterwards."""
    if find_spec("pyspark") is None:
        raise DnbError(f"{option('engine', 'spark')} needs pyspark. In dnb's folder, run: pip install '.[spark]'")
    is_connect = address is not None and address.startswith("sc://")
    if not is_connect and (existing := _existing()) is not None:
        if address not in (None, existing.conf.get("spark.master", None)):
            raise DnbError(f"This process already has a Spark session, so it cannot open {address}. Give none.")
        yield existing
        return
    session = _opened(address or "local[*]", is_connect)
    try:
        yield session
    finally:
        with suppress(Exception):
            session.stop()


def _existing() -> Any:
    """The session of any thread, or one on a bare context: `getOrCreate` would pass either off as new."""
    from pyspark import SparkContext
    from pyspark.errors import PySparkRuntimeError
    from pyspark.sql import SparkSession

    with suppress(PySparkRuntimeError):
        return SparkSession.active()
    context = SparkContext._active_spark_context
    return None if context is None else SparkSession(context)


def _opened(address: str, is_connect: bool) -> Any:
    try:
        with quietly():
            return _connected(address) if is_connect else _started(address)
    except DnbError:
        raise
    except Exception as error:
        raise DnbError(
            f"Cannot start Spark at {address.partition(';')[0]} ({cause(error)}). Check the address, and that "
            "Java 17 or later is installed."
        ) from error


def _started(master: str) -> Any:
    from pyspark.sql import SparkSession

    builder = SparkSession.Builder().appName("dnb").master(master).config(map=_QUIET)
    if master.startswith("local"):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        builder = builder.config(map={"spark.driver.host": "127.0.0.1", "spark.ui.enabled": "false"})
    usual = signal.getsignal(signal.SIGINT)
    try:
        return builder.getOrCreate()
    finally:
        # pyspark's handler calls into a connection that is in use, and outlives its session.
        if usual is not None and signal.getsignal(signal.SIGINT) is not usual:
            signal.signal(signal.SIGINT, usual)


def _connected(url: str) -> Any:
    from pyspark.sql import SparkSession

    _check_reachable(url)
    was_on = _CONNECT_MODE in os.environ
    try:
        return SparkSession.Builder().appName("dnb").remote(url).create()
    finally:
        if not was_on:  # pyspark leaves it set, which breaks every classic session in the process.
            os.environ.pop(_CONNECT_MODE, None)


def _check_reachable(url: str) -> None:
    """Connect would retry a dead address for ten minutes."""
    host, _, port = url.removeprefix("sc://").partition("/")[0].partition(":")
    try:
        socket.create_connection((host, int(port or _CONNECT_PORT)), timeout=10).close()
    except OSError as error:
        raise TransientError(
            f"Cannot reach Spark Connect at {host}:{port or _CONNECT_PORT} ({error}). Check that it is running."
        ) from error
