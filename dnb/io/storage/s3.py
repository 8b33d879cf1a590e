"""Setting s3fs up, on the driver and on workers alike."""

from contextlib import suppress
from typing import Any

from botocore.exceptions import BotoCoreError, HTTPClientError

from dnb.retries import REQUEST_RETRIES

_TRANSIENT_STATUSES = (500, 502, 503, 504)


def prepare(filesystem: Any, connections: int) -> None:
    """Allow enough connections, compare ETags as answers come, and retry transient faults.

    The retries lie beneath s3fs, whose own leave out listings and most server errors.
    """
    filesystem.config_kwargs = {"max_pool_connections": connections, **filesystem.config_kwargs}
    filesystem.local_expiry_check = True
    with suppress(BotoCoreError, ValueError):  # A bad setting fails again at the first call, which words it.
        filesystem.s3.meta.events.register("needs-retry.s3", _pause, unique_id="dnb-retries")


def _pause(attempts: int, response: Any, caught_exception: Exception | None, **_: Any) -> float | None:
    """The seconds before the next attempt, if any. A refused connection gets none: mostly, the address is wrong."""
    dropped = isinstance(caught_exception, HTTPClientError)
    transient = dropped or (response is not None and response[0].status_code in _TRANSIENT_STATUSES)
    return REQUEST_RETRIES.delay_after(attempts) if transient else None
