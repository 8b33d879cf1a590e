"""Questions that S3 answers in one request, where s3fs would make two or three in turn."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_MOST_COPIED_BYTES = 1 << 27  # Copying more in one request could outlast its timeout.


def object_at(filesystem: Any, path: str) -> dict[str, Any] | None:
    """The details of the object with this very name, if there is one."""
    bucket, _, key = path.partition("/")
    if key:
        with suppress(FileNotFoundError):
            found = filesystem.call_s3("head_object", filesystem.kwargs, filesystem.req_kw, Bucket=bucket, Key=key)
            return _details(path, found["ContentLength"], found)
    return None


def objects_under(filesystem: Any, folder: str, **options: Any) -> Iterator[dict[str, Any]]:
    """The details of every object below a folder. Each page of them is requested when it is reached."""
    bucket = folder.partition("/")[0]
    for page in _pages(filesystem, folder, options):
        yield from (_details(f"{bucket}/{one['Key']}", one["Size"], one) for one in page.get("Contents", []))


def paths_in(filesystem: Any, folder: str) -> Iterator[str]:
    """The objects and folders directly in a folder."""
    bucket = folder.partition("/")[0]
    for page in _pages(filesystem, folder, {"Delimiter": "/"}):
        yield from (f"{bucket}/{one['Key']}" for one in page.get("Contents", []))
        yield from (f"{bucket}/{one['Prefix']}" for one in page.get("CommonPrefixes", []))


def copy_object(filesystem: Any, old: str, new: str, size: int) -> None:
    """Copy an object whose size is known."""
    if size > _MOST_COPIED_BYTES:
        filesystem.cp_file(old, new)
        return
    (old_bucket, _, old_key), (bucket, _, key) = old.partition("/"), new.partition("/")
    source = {"Bucket": old_bucket, "Key": old_key}
    filesystem.call_s3("copy_object", filesystem.req_kw, Bucket=bucket, Key=key, CopySource=source)


def _pages(filesystem: Any, folder: str, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    bucket, _, key = folder.partition("/")
    options = options | {"Bucket": bucket, "Prefix": key and f"{key.rstrip('/')}/"}
    while True:
        yield (page := filesystem.call_s3("list_objects_v2", filesystem.req_kw, **options))
        if not page.get("IsTruncated"):
            return
        options["ContinuationToken"] = page["NextContinuationToken"]


def _details(path: str, size: int, said: dict[str, Any]) -> dict[str, Any]:
    return {"name": path, "type": "file", "size": size} | {name: said.get(name) for name in ("ETag", "LastModified")}
