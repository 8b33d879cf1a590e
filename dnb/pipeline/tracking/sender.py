"""The program that empties a store's outbox into MLflow: sender STORE TRACKING_URI EXPERIMENT.

If it fails, its last line says why. That never quotes the server, whose answer may repeat a credential.
"""

import os
import sys

from dnb.errors import DnbError, TransientError
from dnb.export.mlflow import check_installed
from dnb.io.storage.folder import Folder
from dnb.pipeline.tracking.outbox import Outbox
from dnb.pipeline.tracking.tracker import FAILED
from dnb.retries import RetryPolicy

_RETRIES = RetryPolicy([1])  # A longer outage is left to the next night.
_CREDENTIALS = "Check MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."


def send(store: Folder, tracking_uri: str, experiment: str) -> None:
    """Log each waiting night. The newest goes first, so that an old one that cannot be logged holds up no later one."""
    check_installed()
    # MLflow would repeat a request whose answer was lost, and so make a second run. A new attempt looks first.
    os.environ["MLFLOW_HTTP_REQUEST_MAX_RETRIES"] = "0"
    os.environ["MLFLOW_TRACKING_URI"] = tracking_uri  # Nothing may go to another server that the environment names.
    from dnb.pipeline.tracking.runs import RunLogger

    def attempt() -> None:
        try:
            logger = RunLogger(store, tracking_uri, experiment)
            for note in outbox.waiting():
                logger.log(note)
                outbox.remove(note)
        except DnbError:
            raise
        except Exception as error:
            raise TransientError(_cause(error)) from error

    outbox = Outbox(store)
    _RETRIES.call(attempt)


def _cause(error: BaseException) -> str:
    for one in _chain(error):
        if status := _status(one):
            problem = f"MLflow gave the status {status} ({type(one).__name__})."
            return f"{problem} {_CREDENTIALS}" if status in (401, 403) else problem
        if isinstance(one, OSError) and one.strerror:
            return f"{one.strerror}."
    return f"MLflow raised {type(error).__name__}."


def _chain(error: BaseException) -> list[BaseException]:
    """The first fault, and each that it led to."""
    earlier = error.__cause__ or error.__context__
    return [*(_chain(earlier) if earlier else ()), error]


def _status(error: BaseException) -> int | None:
    """The HTTP status in an error of MLflow's, or of the requests that it makes."""
    if hasattr(error, "get_http_status_code"):
        return int(error.get_http_status_code())
    return getattr(getattr(error, "response", None), "status_code", None)


if __name__ == "__main__":
    location, *destination = sys.argv[1:]
    try:
        send(Folder(location), *destination)
    except DnbError as failure:
        print(failure)
        sys.exit(FAILED)
