"""The choice of engine, for the library, the command line and the pipeline alike.

An engine is imported when it is opened, since that takes longer than a small job does.
"""

import sys
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, Self

import narwhals.dependencies as nw

from dnb.dataset.reduction import Engine, FrameScan, Partial, Reduction, Result, Scan
from dnb.engines import tasks
from dnb.errors import DnbError, option
from dnb.progress import Progress, log_progress


class ChosenEngine(Engine):
    """Opens the engine that its options and the data call for, at the first pass. Use it in `with`.

    `cluster` is an address, a Dask client, a Spark session or an open engine; `factory(**arguments)` makes a Dask
    cluster, which is scaled to `workers`. With neither, passes run on the active Dask client or this process's
    threads, or with `own_cluster` on a `LocalEngine`. It closes only what it opened.
    """

    def __init__(
        self,
        engine: str | None = None,
        cluster: Any = None,
        factory: str | None = None,
        arguments: Mapping[str, Any] | None = None,
        *,
        workers: int | None = None,
        own_cluster: bool = False,
        progress: Progress = log_progress,
    ) -> None:
        self._name, self._cluster, self._factory, self._arguments = engine, cluster, factory, arguments or {}
        self.progress = cluster.progress if isinstance(cluster, Engine) else progress
        self._workers, self._own_cluster, self._cleanup = workers, own_cluster, ExitStack()
        self._opened: Engine | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def driver_threads(self) -> int:
        """This machine's cores."""
        from dask.system import CPU_COUNT

        return int(CPU_COUNT)

    @property
    def is_cluster(self) -> bool:
        """Whether the user gave it workers of their own."""
        if isinstance(self._cluster, Engine):
            return self._cluster.is_cluster
        return bool(self._cluster is not None or self._factory or self._name == "spark" or active_client())

    def close(self) -> None:
        """Close any cluster that was opened. A further pass opens another."""
        self._opened = None
        self._cleanup.close()

    def reduce(self, scan: Scan | FrameScan, reduction: Reduction[Partial, Result], title: str) -> Result:
        """Fold every piece, and merge the partials in a tree."""
        is_ours = not (self._name or self.is_cluster or isinstance(self._cluster, Engine))
        if is_ours and not isinstance(scan, FrameScan) and (piece := tasks.small_piece(scan)):
            return tasks.reduce_here(reduction, piece, 1, self.progress, title)
        self._opened = self._opened or self._open(scan.frame if isinstance(scan, FrameScan) else None)
        return self._opened.reduce(scan, reduction, title)

    def _open(self, frame: Any) -> Engine:
        cluster, keep = self._cluster, self._cleanup.enter_context
        if isinstance(cluster, Engine):
            return cluster
        from dnb.engines.dask.clusters import connect, from_factory
        from dnb.engines.dask.engine import DaskEngine
        from dnb.engines.local import LocalEngine
        from dnb.engines.spark.engine import SparkEngine
        from dnb.engines.spark.sessions import spark_session

        address = cluster if isinstance(cluster, str) else None
        of_frame = None if frame is None else "dask" if nw.is_dask_dataframe(frame) else "spark"
        of_cluster = None if cluster is None or address else "spark" if hasattr(cluster, "createDataFrame") else "dask"
        if len(names := {self._name, of_frame, of_cluster} - {None}) > 1:
            raise DnbError(f"Dask and Spark do not mix. Match {option('engine')}, {option('cluster')} and the data.")
        if of_frame == "spark":
            if address:
                raise DnbError(f"A Spark DataFrame is computed by its own session. Leave out {option('cluster')}.")
            return SparkEngine(frame.sparkSession, self.progress)
        if "spark" in names:
            return SparkEngine(cluster if of_cluster else keep(spark_session(address)), self.progress)
        if self._factory or address:
            client = from_factory(self._factory, self._arguments, self._workers) if self._factory else connect(cluster)
            return DaskEngine(keep(client), self.progress)
        if self._own_cluster:
            return LocalEngine(self._cleanup, self.progress)
        return DaskEngine(cluster or active_client(), self.progress)


def active_client() -> Any:
    """The Dask client that this process has made its default, if any."""
    if "distributed" not in sys.modules:
        return None
    from distributed import default_client

    try:
        return default_client()
    except ValueError:
        return None
