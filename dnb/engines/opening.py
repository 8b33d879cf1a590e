"""The engine for a command or a pipeline, opened for the job and closed after it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from dnb.counting.reduction import Engine
from dnb.engines.clusters import connect, from_factory, local_cluster
from dnb.engines.dask import DaskEngine
from dnb.engines.progress import Progress, log_progress
from dnb.engines.spark import SparkEngine
from dnb.engines.spark_sessions import spark_session


@contextmanager
def open_engine(
    engine: str = "dask",
    address: str | None = None,
    factory: str | None = None,
    arguments: Mapping[str, Any] | None = None,
    progress: Progress = log_progress,
) -> Iterator[Engine]:
    """On the cluster at `address`, on one that `factory(**arguments)` makes, or on this machine."""
    if engine == "spark":
        with spark_session(address) as session:
            yield SparkEngine(session, progress)
        return
    if factory is not None:
        cluster = from_factory(factory, arguments or {})
    else:
        cluster = local_cluster() if address is None else connect(address)
    with cluster as client:
        yield DaskEngine(client, progress)
