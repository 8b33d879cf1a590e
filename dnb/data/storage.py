"""Local and remote paths, and what to say when one fails."""

import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import fsspec
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from dnb.errors import DnbError

Location = str | os.PathLike[str]


def locate(location: Location) -> tuple[AbstractFileSystem, str]:
    """The filesystem and the path on it. Credentials come from this process's own environment."""
    try:
        return fsspec.core.url_to_fs(os.fspath(location), use_listings_cache=False)  # type: ignore[no-any-return]
    except (ImportError, ValueError) as error:
        raise DnbError(f"Cannot open {shown(location)}: {error}. Use a path or a URL such as s3://.") from error


def is_local(filesystem: AbstractFileSystem) -> bool:
    """Whether paths on this filesystem can be opened directly."""
    return isinstance(filesystem, LocalFileSystem)


def portable(location: Location) -> str:
    """A form of the location that means the same on a worker with another working folder."""
    filesystem, path = locate(location)
    return path if is_local(filesystem) else os.fspath(location)


def shown(location: Location) -> str:
    """The location for a message, without any password or signed query."""
    return re.sub(r"(?<=://)[^/@]*@|(?<=[?&])[^&=/]+=[^&]*", "***", os.fspath(location))


def stamp(info: Mapping[str, Any]) -> tuple[int, str]:
    """What changes when a file is replaced: its size, and its ETag or else its time."""
    return info["size"], str(info.get("ETag") or info.get("etag") or info.get("mtime") or "")


@contextmanager
def accessing(location: Location) -> Iterator[None]:
    """Turn a failure to reach `location` into a message that names it."""
    name = shown(location)
    try:
        yield
    except FileNotFoundError as error:
        what = "its bucket does not exist" if "bucket" in str(error).lower() else "it does not exist"
        raise DnbError(f"Cannot open {name}: {what}. Check the path.") from error
    except PermissionError as error:
        raise DnbError(
            f"Access to {error.filename or name} was denied. Check its permissions and your credentials."
        ) from error
    except OSError as error:
        raise DnbError(f"Cannot use {name}: {error.strerror or error}. Check the path and the storage.") from error
    except Exception as error:
        bad_setting = type(error) is ValueError and "://" in name
        if not (bad_setting or type(error).__module__.startswith(("botocore", "aiobotocore", "aiohttp"))):
            raise
        raise DnbError(
            f"Cannot reach {name}: {shown(str(error)).splitlines()[0].rstrip('.')}. Check the bucket's name, "
            "AWS_ENDPOINT_URL, and your keys (AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE)."
        ) from error


def check_bucket(location: Location) -> None:
    """Fail now, not after the work, if a remote destination has no bucket."""
    filesystem, path = locate(location)
    if "s3" in filesystem.protocol and not filesystem.exists(bucket := path.partition("/")[0]):
        raise DnbError(f"Cannot write {shown(location)}: there is no bucket {bucket!r}. Create it first.")


def write_whole(location: Location, content: bytes) -> None:
    """Write a file so that a reader sees all of it, or what was there before."""
    filesystem, path = locate(location)
    with accessing(location):
        if not is_local(filesystem):
            filesystem.pipe_file(path, content)
            return
        target = Path(path).resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
