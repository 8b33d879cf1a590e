"""A source's files, pinned so that every pass reads the same ones."""

import hashlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow as pa
from fsspec import AbstractFileSystem

from dnb.dataset.periods import Period
from dnb.errors import DnbError, SourceChangedError
from dnb.io.storage.folder import to_json
from dnb.io.storage.hive import partition_span
from dnb.io.storage.locations import (
    BYTES_AT_ONCE,
    accessing,
    is_local,
    is_s3,
    overlapped,
    stamp,
)
from dnb.io.tables.snapshot import Snapshot, TableFile

MARKER = "_SUCCESS"
AHEAD_BYTES = BYTES_AT_ONCE  # the largest file that is fetched whole


@dataclass(frozen=True)
class PinnedFile:
    """A file as it was when the job began."""

    path: str  # on its filesystem
    name: str  # relative to the source
    stamp: tuple[int, str]
    modified: float = field(default=0.0, compare=False)
    copy_of: tuple[int, str] | None = field(default=None, compare=False)  # the stamp of the text that it was made from
    in_table: TableFile | None = field(default=None, compare=False)

    @property
    def partition_path(self) -> str:
        """The path whose folders give the file's partition. A table keeps its files where it likes."""
        return self.name if self.in_table else self.path

    @property
    def size(self) -> int:
        """The file's size in bytes."""
        return self.stamp[0]

    @property
    def source_stamp(self) -> tuple[int, str]:
        """The stamp of the user's own file, which stays the same when a copy is made again."""
        return self.copy_of or self.stamp

    def copied(self, path: str, stamp: tuple[int, str]) -> "PinnedFile":
        """A copy of the file, which keeps the original's name and time."""
        return replace(self, path=path, stamp=stamp, copy_of=self.stamp)


@dataclass(frozen=True, eq=False)
class Listing:
    """The data files of a source, in name order."""

    name: str  # for messages
    url: str
    files: list[PinnedFile]
    complete: frozenset[str] = frozenset()  # the folders that hold a _SUCCESS file
    in_progress: frozenset[str] = frozenset()  # those that hold a writer's temporary files
    snapshot: Snapshot | None = None  # if the files are a table's

    def during(self, period: Period) -> "Listing":
        """The listing without the date partitions that lie outside a period. No file is opened to tell."""
        if not period:
            return self
        files = [file for file in self.files if (span := partition_span(file.name)) is None or period.overlaps(*span)]
        if not files:
            raise DnbError(f"No partition of {self.name} lies between the dates given.")
        return replace(self, files=files)


def digest(*parts: object) -> str:
    """A short hash of some plain values."""
    return hashlib.sha256(to_json(parts)).hexdigest()[:20]


def stamp_of(files: Iterable[PinnedFile]) -> str:
    """A hash that changes when any of the files does."""
    return digest([(file.path, file.stamp) for file in files])


@contextmanager
def opened(filesystem: AbstractFileSystem, file: PinnedFile) -> Iterator[Any]:
    """The file, for reading. Raises `SourceChangedError` if it has been replaced or removed."""
    with accessing(file.path if is_local(filesystem) else filesystem.unstrip_protocol(file.path)):
        try:
            with _handle(filesystem, file) as handle:
                yield handle
        except Exception:  # Not every library raises an OSError for a file that is gone.
            _check_unchanged(filesystem, file)
            raise


def fetched_ahead(filesystem: AbstractFileSystem, files: Iterable[PinnedFile]) -> Generator[bytes, None, None]:
    """Each file's content in turn, while the requests for the next are under way."""

    def fetch(file: PinnedFile) -> bytes:
        with opened(filesystem, file) as handle:
            return bytes(handle.read())

    return overlapped((partial(fetch, file), file.size) for file in files)


@contextmanager
def _handle(filesystem: AbstractFileSystem, file: PinnedFile) -> Iterator[Any]:
    if is_s3(filesystem):  # Each answer carries the ETag, which s3fs compares with this one: no need to ask first.
        with filesystem.open(file.path, cache_type="none", size=file.size) as handle:
            handle.details = {"name": file.path, "size": file.size} | ({} if file.in_table else {"ETag": file.stamp[1]})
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
    if now[0] != file.size if file.in_table else now != file.stamp:
        raise SourceChangedError(f"{file.name} changed while the job was reading it. Run again once it is complete.")
