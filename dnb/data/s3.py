"""Setting s3fs up, on the driver and on workers alike."""

from contextlib import suppress
from typing import Any

from botocore.exceptions import BotoCoreError, HTTPClientError

_SECONDS_BEFORE_RETRIES = (0.1, 0.3, 1, 2, 4, 8)
_PASSING_STATUSES = (500, 502, 503, 504)


def prepare(filesystem: Any, connections: int) -> None:
    """Allow enough connections, compare ETags as answers come, and sit out a spell of faults.

    The retries lie beneath s3fs, whose own leave out listings and most server errors.
    """
    filesystem.config_kwargs = {"max_pool_connections": connections, **filesystem.config_kwargs}
    filesystem.local_expiry_check = True
    with suppress(BotoCoreError, ValueError):  # A bad setting fails again at the first call, which words it.
        filesystem.s3.meta.events.register("needs-retry.s3", _pause, unique_id="dnb-patience")


def _pause(attempts: int, response: Any, caught_exception: Exception | None, **_: Any) -> float | None:
    """The seconds before the next attempt, if any. A refused connection gets none: mostly, the address is wrong."""
    dropped = isinstance(caught_exception, HTTPClientError)
    passing = dropped or (response is not None and response[0].status_code in _PASSING_STATUSES)
    return _SECONDS_BEFORE_RETRIES[attempts - 1] if passing and attempts <= len(_SECONDS_BEFORE_RETRIES) else None
