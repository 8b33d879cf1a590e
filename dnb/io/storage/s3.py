"""Setting s3fs up, on the driver and on workers alike."""

from contextlib import suppress
from functools import partial
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError

from dnb.io.storage.faults import TRANSIENT_STATUSES, answer
from dnb.retries import REQUEST_RETRIES

_REQUEST = "dnb-request"


def prepare(filesystem: Any, connections: int) -> None:
    """Allow enough connections, compare ETags as answers come, retry transient faults, and look into refusals.

    The retries lie beneath s3fs, whose own leave out listings and most server errors.
    """
    filesystem.config_kwargs = {"max_pool_connections": connections, **filesystem.config_kwargs}
    filesystem.local_expiry_check = True
    with suppress(BotoCoreError, ValueError):  # A bad setting fails again at the first call, which words it.
        client = filesystem.s3
        hooks: dict[str, Any] = {"needs-retry.s3": _pause}
        for operation in ("HeadObject", "GetObject"):
            hooks[f"before-parameter-build.s3.{operation}"] = _remember
            hooks[f"after-call.s3.{operation}"] = partial(_look_into_refusal, client)
        for event, hook in hooks.items():
            client.meta.events.register(event, hook, unique_id=f"dnb-{event}")


def _pause(attempts: int, response: Any, caught_exception: Exception | None, **_: Any) -> float | None:
    """The seconds before the next attempt, if any. A refused connection gets none: mostly, the address is wrong."""
    dropped = isinstance(caught_exception, HTTPClientError)
    transient = dropped or (response is not None and response[0].status_code in TRANSIENT_STATUSES)
    return REQUEST_RETRIES.delay_after(attempts) if transient else None


def _remember(params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    context[_REQUEST] = dict(params)


async def _look_into_refusal(client: Any, parsed: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    """Ask a listing why a key was refused.

    S3 denies a missing key to anyone who may not list the whole bucket, and an answer to HEAD gives no reason at all.
    """
    if parsed.get("Error", {}).get("Code") not in ("400", "403", "AccessDenied"):
        return
    key = context[_REQUEST]["Key"]
    where = {name: value for name, value in context[_REQUEST].items() if name in ("Bucket", "RequestPayer")}
    for prefix in (key, f"{key}/"):  # A policy on `team/*` allows only the second for `team`.
        try:
            listed = await client.list_objects_v2(**where, Prefix=prefix, MaxKeys=1)
        except ClientError as error:
            if answer(error)[1] != "AccessDenied":
                raise
        else:
            if all(one["Key"] != key for one in listed.get("Contents", [])):
                parsed["Error"] = {"Code": "NoSuchKey", "Message": key}
                parsed["ResponseMetadata"]["HTTPStatusCode"] = 404
            return
