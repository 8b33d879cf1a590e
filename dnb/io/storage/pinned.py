"""Reading a file only as it was when the job began."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
from fsspec import AbstractFileSystem

from dnb.errors import SourceChangedError
from dnb.io.storage.listing import PinnedFile
from dnb.io.storage.locations import REQUESTS_AT_ONCE, accessing, is_local, is_s3, stamp

AHEAD_BYTES = 1 << 26


@contextmanager
def opened(filesystem: AbstractFileSystem, file: PinnedFile) -> Iterator[Any]:
    """The file, for reading. Raises `SourceChangedError` if it has been replaced or removed."""
    with accessing(file.path if is_local(filesystem) else filesystem.unstrip_protocol(file.path)):
        try:
            with _handle(filesystem, file) as handle:
                yield handle
        except OSError:
            _check_unchanged(filesystem, file)
            raise


def fetched_ahead(filesystem: AbstractFileSystem, files: Iterable[PinnedFile]) -> Generator[bytes, None, None]:
    """Each file's content in turn, while the requests for the next are under way."""

    def fetch(file: PinnedFile) -> bytes:
        with opened(filesystem, file) as handle:
            return bytes(handle.read())

    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        ahead: deque[tuple[Future[bytes], int]] = deque()
        for file in files:
            while len(ahead) == REQUESTS_AT_ONCE or sum(size for _, size in ahead) > AHEAD_BYTES:
                yield ahead.popleft()[0].result()
            ahead.append((pool.submit(fetch, file), file.size))
        while ahead:
            yield ahead.popleft()[0].result()


@contextmanager
def _handle(filesystem: AbstractFileSystem, file: PinnedFile) -> Iterator[Any]:
    if is_s3(filesystem):  # Each answer carries the ETag, which s3fs compares with this one: no need to ask first.
        with filesystem.open(file.path, cache_type="none", size=file.size) as handle:
            handle.details = {"name": file.path, "size": file.size, "ETag": file.stamp[1]}
            yield handle
    else:
        with pa.OSFile(file.path) if is_local(filesystem) else filesystem.open(file.path, cache_type="none") as handle:
            _check_unchanged(filesystem, file)
            yield handle


def _check_unchanged(filesystem: AbstractFileSystem, file: PinnedFile) -> None:
    try:
        now = stamp(filesystem.info(file.path))
    except FileNotFoundError as error:
        raise SourceChangedError(
            f"{file.path} is gone since the job began, or this worker cannot see it. Run again once the data is "
            "complete, from a place that all workers share."
        ) from error
    if now != file.stamp:
        raise SourceChangedError(f"{file.name} changed while the job was reading it. Run again once it is complete.")
