"""The engine for a command or a pipeline, opened for the job and closed after it."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

from dnb.counting.reduction import FrameScan, Partial, Reduction, Result, Scan
from dnb.engines.clusters import connect, from_factory, local_cluster
from dnb.engines.dask import DaskEngine
from dnb.engines.engine import Engine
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
    if factory is None and address is None:
        with ExitStack() as cleanup:
            yield _ThisMachine(cleanup, progress)
        return
    with connect(str(address)) if factory is None else from_factory(factory, arguments or {}) as client:
        yield DaskEngine(client, progress)


class _ThisMachine(Engine):
    """Starts a LocalCluster for the first pass of over a second's work. Smaller ones are done before it would be up."""

    def __init__(self, cleanup: ExitStack, progress: Progress) -> None:
        self._cleanup, self.progress = cleanup, progress

    def reduce(self, scan: Scan | FrameScan, reduction: Reduction[Partial, Result], title: str) -> Result:
        is_large = not (isinstance(scan, FrameScan) or scan.in_memory) and len(scan.split(1)) > 1
        return DaskEngine(self._client if is_large else None, self.progress).reduce(scan, reduction, title)

    @cached_property
    def _client(self) -> Any:
        return self._cleanup.enter_context(local_cluster())
