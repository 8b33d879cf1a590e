"""Tasks wait for workers, which is what makes an adaptive cluster start some; but not for ever."""

import logging
import time

import dask.config
from dask.utils import parse_timedelta

from dnb.errors import DnbError, TransientError

WAIT_SETTING = "DASK_DNB__WAIT_FOR_WORKERS"
_QUIET_SECONDS = 30


def seconds_to_wait() -> float:
    """How long a cluster may have no workers. By default, enough to add a machine and pull an image."""
    value = dask.config.get("dnb.wait-for-workers", 600)
    try:
        return float(parse_timedelta(str(value)))
    except (ValueError, KeyError, IndexError):
        raise DnbError(f"{WAIT_SETTING} is {value!r}. Set it to a number of seconds.") from None


class WorkerTimeout:
    """Keeps the time since a cluster of this `kind` last had a worker. `fix` says how to get some."""

    def __init__(self, kind: str, fix: str) -> None:
        self._kind, self._fix, self._warned = kind, fix, False
        self._seconds, self._last_worker = seconds_to_wait(), time.monotonic()

    def has_passed(self, workers: int) -> bool:
        """Whether to give up, given how many workers there are now. A long wait is logged, once."""
        if workers > 0:
            self._last_worker = time.monotonic()
            return False
        waited = time.monotonic() - self._last_worker
        if _QUIET_SECONDS < waited <= self._seconds and not self._warned:
            self._warned = True
            logging.getLogger("dnb").warning(
                "Waiting up to %g s for the %s cluster's workers. %s.", self._seconds, self._kind, self._fix
            )
        return waited > self._seconds

    def error(self) -> TransientError:
        """What to raise on giving up."""
        return TransientError(
            f"The {self._kind} cluster has had no workers for {self._seconds:g} s. {self._fix}, or to wait longer, "
            f"set {WAIT_SETTING} to a number of seconds."
        )
