"""Local and remote paths, and what to say when one fails."""

import errno
import operator
import os
import posixpath
import re
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import fsspec
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import glob_translate

from dnb.errors import DnbError
from dnb.io.storage.faults import answer, explained, without_secrets
from dnb.io.storage.s3_requests import copy_object, object_at, objects_under, paths_in
from dnb.options import Location

_Result = TypeVar("_Result")

CATALOG = "iceberg://"  # Such a location is no path, but a name in a catalog.
REQUESTS_AT_ONCE = 32
BYTES_AT_ONCE = 1 << 26
_SIGNATURE_BYTES = 256
_HIDDEN = re.compile(r"(?:^|/)(?:\.|_[^=/]*(?:/|$))")
_EXTENSION = re.compile(r"\.[A-Za-z]\w*$")
_PARTITION = re.compile(r"=[^/.]*(\.\d+)?$")
_UNSUPPORTED = (errno.EPERM, errno.ENOSYS, errno.ENOTSUP)


def locate(location: Location) -> tuple[AbstractFileSystem, str]:
    """The filesystem and the path on it. Credentials come from this process's own environment."""
    try:
        filesystem, path = fsspec.core.url_to_fs(os.fspath(location), use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise DnbError(f"Cannot open {shown(location)}: {error}. Use a path or a URL such as s3://.") from error
    if is_s3(filesystem):
        from dnb.io.storage.s3 import prepare  # botocore is slow to import.

        prepare(filesystem, REQUESTS_AT_ONCE)
    return filesystem, path


def is_local(filesystem: AbstractFileSystem) -> bool:
    """Whether paths on this filesystem can be opened directly."""
    return isinstance(filesystem, LocalFileSystem)


def is_s3(filesystem: AbstractFileSystem) -> bool:
    """Whether this is s3fs."""
    return "s3" in filesystem.protocol


def server(filesystem: AbstractFileSystem) -> str:
    """The address that serves a filesystem's URLs, where settings choose it."""
    if is_s3(filesystem):
        return shown(filesystem.s3.meta.endpoint_url)
    return str(filesystem.service_client.primary_hostname) if "abfs" in filesystem.protocol else ""


def portable(location: Location) -> str:
    """A form of the location that means the same on a worker with another working folder."""
    filesystem, path = locate(location)
    return path if is_local(filesystem) else os.fspath(location)


def shown(location: Location) -> str:
    """The location for a message, without any password or signed query."""
    return without_secrets(os.fspath(location))


def stamp(info: Mapping[str, Any]) -> tuple[int, str]:
    """What changes when a file is replaced: its size, and its ETag or else its time."""
    return info["size"], str(info.get("ETag") or info.get("etag") or info.get("mtime") or "")


def modified(info: Mapping[str, Any]) -> float:
    """When a file was last written, in seconds since 1970. Each store has its own name for it."""
    time = info.get("mtime") or info.get("LastModified") or info.get("last_modified") or 0.0
    return time.timestamp() if isinstance(time, datetime) else time


def is_folder(filesystem: AbstractFileSystem, info: Mapping[str, Any]) -> bool:
    """Whether this is a folder, or the empty object that some tools write to stand for one."""
    if info["type"] == "directory" or info["size"] or is_local(filesystem):
        return bool(info["type"] == "directory")
    path = info["name"]
    return not _EXTENSION.search(path) or any(one != path for one in files_in(filesystem, path))


def file_at(filesystem: AbstractFileSystem, path: str) -> dict[str, Any] | None:
    """The details of the file at a path. None if there is a folder, or nothing."""
    with suppress(FileNotFoundError, NotADirectoryError):
        info = object_at(filesystem, path) if is_s3(filesystem) else filesystem.info(path)
        return None if info is None or is_folder(filesystem, info) else info
    return None


def has_folder(filesystem: AbstractFileSystem, folder: str) -> bool:
    """Whether a folder exists. On S3, only its own prefix is asked about, since a policy may allow no other."""
    if is_s3(filesystem):
        return any(objects_under(filesystem, folder, MaxKeys=1))
    return bool(filesystem.exists(folder))


def files_in(filesystem: AbstractFileSystem, folder: str) -> dict[str, dict[str, Any]]:
    """The details of every file below a remote folder, less the empty objects that stand for its folders."""
    if is_s3(filesystem):
        found = {info["name"]: info for info in objects_under(filesystem, folder)}
    elif isinstance(found := filesystem.find(folder, detail=True), list):
        # adlfs looks no further than a file with the folder's name.
        container, _, key = folder.partition("/")
        near = filesystem.find(container, prefix=key, detail=True)
        found = {path: info for path, info in near.items() if f"{path}/".startswith(f"{folder}/")}
    folders = {str(one) for path in set(map(posixpath.dirname, found)) for one in (path, *PurePosixPath(path).parents)}
    return {
        path: info for path, info in found.items() if info["size"] or not (path in folders or _PARTITION.search(path))
    }


def names_in(filesystem: AbstractFileSystem, folder: str) -> list[str]:
    """The names of the files and folders directly in a folder."""
    if is_local(filesystem):
        return os.listdir(folder)  # noqa: PTH208
    paths = paths_in(filesystem, folder) if is_s3(filesystem) else filesystem.ls(folder, detail=False)
    return [posixpath.basename(path.rstrip("/")) for path in paths if path.rstrip("/") != folder]


def content_of(filesystem: AbstractFileSystem, path: str) -> bytes:
    """A small file's content."""
    if is_s3(filesystem):  # s3fs would first ask for its size, so as to fetch a large one in parts.
        return bytes(filesystem.cat_file(path, max_concurrency=1))
    return bytes(filesystem.cat_file(path))


def copy_file(filesystem: AbstractFileSystem, old: str, new: str, size: int | None) -> None:
    """Copy a file within a remote store. Knowing its size may save a request."""
    if is_s3(filesystem) and size is not None:
        copy_object(filesystem, old, new, size)
    else:
        filesystem.cp_file(old, new)


@contextmanager
def accessing(location: Location) -> Iterator[None]:
    """Turn a failure to reach `location` into a message that names it and the cause."""
    try:
        yield
    except Exception as error:
        if (fault := explained(error, shown(location))) is None:
            raise
        raise fault from error


def at_once(filesystem: AbstractFileSystem, calls: Iterable[Callable[[], _Result]]) -> list[_Result]:
    """What each call returns. On a remote filesystem they wait for their answers together."""
    if is_local(filesystem):
        return [call() for call in calls]
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return list(pool.map(operator.call, calls))


def overlapped(transfers: Iterable[tuple[Callable[[], _Result], int]]) -> Generator[_Result, None, None]:
    """What each call returns, in turn, while the next are under way. Each comes with the bytes that it holds.

    No more are taken while too many bytes are held, and all that were taken have ended when this does.
    """
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        under_way: deque[tuple[Future[_Result], int]] = deque()
        for call, size in transfers:
            under_way.append((pool.submit(call), size))
            while len(under_way) == REQUESTS_AT_ONCE or sum(held for _, held in under_way) > BYTES_AT_ONCE:
                yield under_way.popleft()[0].result()
        while under_way:
            yield under_way.popleft()[0].result()


def check_replaceable(location: Location, kind: str, starts_one: Callable[[bytes], bool]) -> None:
    """Raise unless a file of this kind, such as a model, may be written here: over nothing, or over another."""
    filesystem, path = locate(location)
    with accessing(location):
        if not at_once(filesystem, [partial(check_bucket, location), partial(filesystem.exists, path)])[1]:
            return
        info = filesystem.info(path)
        if info["type"] == "directory":
            raise DnbError(f"{shown(location)} is a folder. A {kind} is one file: name one.")
        if info["size"] and not starts_one(filesystem.cat_file(path, start=0, end=_SIGNATURE_BYTES)):
            raise DnbError(f"{shown(location)} exists and is not a dnb {kind}, so it is kept. Choose another name.")


def check_bucket(location: Location) -> None:
    """Fail now, not after the work, if a remote destination has no bucket."""
    filesystem, path = locate(location)
    bucket = path.partition("/")[0]
    with accessing(location):
        try:
            if is_s3(filesystem):  # A policy may allow no question about the bucket itself.
                has_folder(filesystem, path)
            elif "abfs" in filesystem.protocol:
                filesystem.info(bucket)
        except FileNotFoundError as error:
            message = f"Cannot write {shown(location)}: there is no bucket {bucket!r}. Create it first."
            raise DnbError(message) from error
        except Exception as error:
            if answer(error)[0] != 403:  # Whoever may not ask may still be allowed to write.
                raise


def check_outside(destination: Location, source: Location, what: str) -> None:
    """Raise if a destination holds the source, or if reading the source would find the destination's files."""
    if os.fspath(source).startswith(CATALOG):
        return
    (filesystem, out), (other, read) = locate(destination), locate(source)
    if filesystem.protocol != other.protocol:
        return
    out, read = (f"{Path(path).resolve() if is_local(filesystem) else path}/" for path in (out, read))
    globs = (glob_translate(pattern) for pattern in (read[:-1], f"{read}**"))
    found = out.startswith(read) or any(re.match(glob, f"{out}file.parquet") for glob in globs)
    if read.startswith(out) or (found and not is_hidden(out.removeprefix(f"{posixpath.commonpath([out, read])}/"))):
        raise DnbError(f"{what} {shown(destination)} overlaps the input. Give it a folder of its own.")


def is_hidden(name: str) -> bool:
    """Whether readers of a folder pass over this relative path, as Spark and Arrow do."""
    return bool(_HIDDEN.search(name))


def write_whole(location: Location, content: bytes) -> None:
    """Write a file so that a reader sees all of it, or what was there before."""
    filesystem, path = locate(location)
    with accessing(location):
        if is_local(filesystem):
            _write_through_draft(Path(path).resolve(), content, os.replace)
        else:
            filesystem.pipe_file(path, content)


def create_whole(location: Location, content: bytes) -> bool:
    """Write a file, whole, unless there is one. Of several who try at once, just one gets True."""
    filesystem, path = locate(location)
    with accessing(location):
        try:
            if is_local(filesystem):
                _write_through_draft(Path(path), content, os.link)
            else:
                filesystem.pipe_file(path, content, mode="create")
        except OSError as error:
            # Stores refuse in different ways, and a request that was sent twice can be refused for its own success.
            if filesystem.exists(path):
                return not is_local(filesystem) and content_of(filesystem, path) == content
            if answer(error)[0] == 409:  # Another write is under way.
                return False
            if error.errno in _UNSUPPORTED:
                raise not_atomic(location, error.strerror or "") from error
            raise
    return True


def not_atomic(location: Location, evidence: str) -> DnbError:
    """The error for a store on which two writers could overwrite each other."""
    return DnbError(
        f"The store of {shown(location)} cannot create a file atomically ({evidence}), so runs could overwrite each "
        "other's records. Use a disk with hard links, or an object store with conditional writes."
    )


def _write_through_draft(target: Path, content: bytes, publish: Callable[[Path, Path], None]) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        publish(draft, target)
    finally:
        draft.unlink(missing_ok=True)
