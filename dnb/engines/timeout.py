"""Tasks wait for workers, which is what makes an adaptive cluster start some; but not for ever."""

import time

import dask.config

from dnb.errors import TransientError


class WorkerTimeout:
    """Keeps the time since a cluster last had a worker."""

    def __init__(self) -> None:
        self._seconds, self._last_worker = float(dask.config.get("dnb.wait-for-workers", 30)), time.monotonic()

    def has_passed(self, workers: int) -> bool:
        """Whether to give up, given how many workers there are now."""
        if workers > 0:
            self._last_worker = time.monotonic()
        return workers <= 0 and time.monotonic() - self._last_worker > self._seconds

    def error(self, kind: str, fix: str) -> TransientError:
        """What to raise on giving up."""
        return TransientError(
            f"The {kind} cluster has had no workers for {self._seconds:g} s. {fix}, or to wait longer, set "
            "DASK_DNB__WAIT_FOR_WORKERS to a number of seconds."
        )
