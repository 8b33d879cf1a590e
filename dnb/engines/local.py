"""The engine of a command or a pipeline that names no cluster."""

from contextlib import ExitStack
from functools import cached_property
from typing import Any

from dnb.dataset.reduction import Engine, FrameScan, Partial, Reduction, Result, Scan
from dnb.engines.dask.clusters import local_cluster
from dnb.engines.dask.engine import DaskEngine
from dnb.progress import Progress


class LocalEngine(Engine):
    """Starts a LocalCluster for the first pass of over a second's work. Smaller ones are done before it would be up."""

    def __init__(self, cleanup: ExitStack, progress: Progress) -> None:
        self._cleanup, self.progress = cleanup, progress

    def reduce(self, scan: Scan | FrameScan, reduction: Reduction[Partial, Result], title: str) -> Result:
        """Fold every piece, and merge the partials in a tree."""
        is_large = not (isinstance(scan, FrameScan) or scan.in_memory) and scan.rows and len(scan.split(1)) > 1
        return DaskEngine(self._client if is_large else None, self.progress).reduce(scan, reduction, title)

    @cached_property
    def _client(self) -> Any:
        return self._cleanup.enter_context(local_cluster())
