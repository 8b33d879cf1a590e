"""Which engine runs a job that was started from Python."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dnb.data.frames import DaskFrame, FrameSource, SparkFrame
from dnb.data.source import Source
from dnb.engines.dask import DaskEngine, active_client
from dnb.engines.engine import Engine
from dnb.engines.opening import open_engine
from dnb.engines.spark import SparkEngine
from dnb.errors import DnbError


@contextmanager
def engine_for(source: Source, engine: str | None, cluster: Any) -> Iterator[Engine]:
    """A client or session that was given, or is active, is used and left open."""
    frame, is_session = source.base, type(cluster).__module__.startswith("pyspark")
    natural = (
        "spark" if isinstance(frame, SparkFrame) or is_session else "dask" if isinstance(frame, FrameSource) else None
    )
    if engine not in (None, "dask", "spark") or (engine and natural and engine != natural):
        raise DnbError(f"The engine is {natural or 'dask or spark'} here, not {engine!r}.")
    is_client = not (cluster is None or is_session or isinstance(cluster, str))
    if (is_session and isinstance(frame, DaskFrame)) or (is_client and "spark" in (engine, natural)):
        raise DnbError("Dask and Spark do not mix. Give a `cluster` of the same kind as the DataFrame or `engine`.")
    if isinstance(frame, SparkFrame) and isinstance(cluster, str):
        raise DnbError("A Spark DataFrame is computed by its own session. Leave out `cluster`.")
    if isinstance(frame, SparkFrame) or is_session:
        yield SparkEngine(frame.frame.sparkSession if isinstance(frame, SparkFrame) else cluster)
    elif engine == "spark" or isinstance(cluster, str):
        with open_engine(engine or "dask", cluster) as opened:
            yield opened
    else:
        yield DaskEngine(cluster or active_client())
