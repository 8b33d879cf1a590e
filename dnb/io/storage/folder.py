"""A local or remote folder of small files that dnb owns."""

import json
import os
import posixpath
import threading
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from dnb.errors import DnbError
from dnb.io.storage.locations import (
    accessing,
    at_once,
    check_bucket,
    content_of,
    copy_file,
    create_whole,
    file_at,
    files_in,
    is_folder,
    is_local,
    locate,
    names_in,
    not_atomic,
    portable,
    server,
    shown,
    stamp,
    write_whole,
)
from dnb.options import Location

PROOF = "_dnb-atomic"
# Many small races, since SeaweedFS makes the losers of one race wait in turn, for seconds each.
_RACERS, _RACES = 2, 8
_SECONDS_TO_START = 60  # Without a limit, Ctrl-C could leave racers waiting for one that never starts.


class CorruptFileError(DnbError):
    """One of dnb's own files cannot be parsed."""


class Folder:
    """Names are relative to it. A file is written whole or not at all."""

    def __init__(self, location: Location) -> None:
        self._filesystem, self._root = locate(location)
        self._url = portable(location).rstrip("/")
        # A hard link is made atomically or not at all, and no other run can reach this one's memory.
        self._is_proved = is_local(self._filesystem) or self._filesystem.protocol == "memory"

    def url(self, name: str) -> str:
        """Where a file or folder in it is."""
        return f"{self._url}/{name}" if name else self._url

    def exists(self, name: str = "") -> bool:
        """Whether there is such a file or folder."""
        with accessing(self.url(name)):
            return bool(self._filesystem.exists(self._path(name)))

    def is_folder(self) -> bool:
        """Whether it exists, and is not a file."""
        with accessing(self._url), suppress(FileNotFoundError, NotADirectoryError):
            return is_folder(self._filesystem, self._filesystem.info(self._root))  # `isdir` hides every failure.
        return False

    def files(self, under: str = "") -> list[str]:
        """All files below a folder in it, relative to that folder."""
        return list(self.sizes(under))

    def sizes(self, under: str = "") -> dict[str, int | None]:
        """The same files as `files` gives, each with its size if listing them tells it."""
        root = self._path(under)
        found: dict[str, int | None]
        with accessing(self.url(under)):
            if is_local(self._filesystem):  # `find` would ask for the status of each.
                found = {f"{folder}/{name}": None for folder, _, names in os.walk(root) for name in names}
            else:
                found = {path: info["size"] for path, info in files_in(self._filesystem, root).items()}
        by_name = ((path.removeprefix(root).lstrip("/"), found[path]) for path in sorted(found))
        return {name: size for name, size in by_name if name and not name.endswith("/")}

    def names(self, under: str) -> list[str]:
        """The files and folders directly in a folder in it."""
        with accessing(self.url(under)), suppress(FileNotFoundError):
            return names_in(self._filesystem, self._path(under))
        return []

    def files_before_writing(self) -> list[str]:
        """All its files, if any. Raises unless it is a folder, or can be made one."""
        bucket, itself = partial(check_bucket, self._url), partial(file_at, self._filesystem, self._root)
        _, file, files = self.at_once([bucket, itself, self.files])
        if file:
            raise DnbError(f"{shown(self._url)} is a file. Name a folder.")
        return list(files)

    def stamps(self) -> dict[str, tuple[str, tuple[int, str]]]:
        """Every file's path on its filesystem, and its stamp."""
        with accessing(self._url):
            found = files_in(self._filesystem, self._root)
        return {path.removeprefix(self._root).lstrip("/"): (path, stamp(info)) for path, info in found.items()}

    def read(self, name: str) -> bytes:
        """A file's content."""
        with accessing(self.url(name)):
            return content_of(self._filesystem, self._path(name))

    def read_if_any(self, name: str) -> bytes | None:
        """A file's content, or None if there is no such file."""
        with accessing(self.url(name)), suppress(FileNotFoundError):
            return content_of(self._filesystem, self._path(name))
        return None

    def read_json(self, name: str, default: Any) -> Any:
        """What a JSON file holds, or `default` if there is no such file."""
        if (content := self.read_if_any(name)) is None:
            return default
        try:
            return json.loads(content)
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise CorruptFileError(f"{shown(self.url(name))} is corrupt. Restore it, or delete it.") from error

    def read_all(self, names: Sequence[str]) -> list[bytes]:
        """The content of each of some files."""
        return self.at_once(partial(self.read, name) for name in names)

    def write(self, name: str, content: bytes) -> None:
        """Make or replace a file."""
        write_whole(self.url(name), content)

    def write_all(self, files: Mapping[str, bytes], under: str = "") -> None:
        """Make or replace some files, in no particular order."""
        self.at_once(partial(self.write, posixpath.join(under, name), content) for name, content in files.items())

    def create(self, name: str, content: bytes) -> bool:
        """Make a file unless there is one. Of several who try at once, just one gets True."""
        self.prove_atomic()
        return create_whole(self.url(name), content)

    def prove_atomic(self) -> None:
        """Raise unless the store keeps the promise of `create`. A file in the folder records that it did."""
        if self._is_proved:
            return
        place = to_json([shown(self._url), server(self._filesystem)])  # A copy of the folder elsewhere proves nothing.
        if self.read_if_any(PROOF) != place:
            self.at_once(partial(self._race, f"{PROOF}-{uuid.uuid4().hex}") for _ in range(_RACES))
            self.write(PROOF, place)
        self._is_proved = True

    def share_proof(self, other: "Folder") -> None:
        """Let another folder's proof serve this one too, if both lie in one bucket of one server."""
        if self._bucket is not None and self._bucket == other._bucket:
            other.prove_atomic()
            self._is_proved = True

    @property
    def _bucket(self) -> tuple[str, str] | None:
        address = server(self._filesystem)
        return (address, self._root.partition("/")[0]) if address else None

    def _race(self, name: str) -> None:
        """Let writers create one file together, as a store that checks and then writes stops only a late one."""
        start = threading.Barrier(_RACERS)

        def create(content: bytes) -> bool:
            start.wait(_SECONDS_TO_START)
            return create_whole(self.url(name), content)

        contents = [b"%d" % racer for racer in range(_RACERS)]
        try:
            won = [*self.at_once(partial(create, one) for one in contents), create_whole(self.url(name), b"late")]
            if sum(won) != 1:
                raise not_atomic(self._url, f"{sum(won)} of {len(won)} writers created the same file")
            if self.read(name) != [*contents, b"late"][won.index(True)]:
                raise not_atomic(self._url, "a writer that was refused still changed the file")
        finally:
            with suppress(DnbError):
                self.remove([name])

    def remove(self, names: Iterable[str], under: str = "") -> None:
        """Delete files, and the folders inside this one that are left empty."""
        names = [posixpath.join(under, name) for name in names]

        def remove(name: str) -> None:
            with accessing(self.url(name)), suppress(FileNotFoundError):
                self._filesystem.rm_file(self._path(name))  # `rm` would take brackets in a name for a glob.

        self.at_once(partial(remove, name) for name in names)
        if is_local(self._filesystem):
            for folder in sorted({folder for name in names for folder in Path(name).parents[:-1]}, reverse=True):
                with suppress(OSError):
                    (self._root / folder).rmdir()

    def move(self, moves: Sequence[tuple[str, str]], sizes: Mapping[str, int | None] | None = None) -> None:
        """Give files new names, unless someone else just has.

        On an object store that is a copy, and the old names stay until removed. Known `sizes` save requests.
        """

        def move(old: str, new: str) -> None:
            with accessing(self.url(new)):
                try:
                    if is_local(self._filesystem):
                        Path(self._path(new)).parent.mkdir(parents=True, exist_ok=True)
                        Path(self._path(old)).rename(self._path(new))
                    else:
                        copy_file(self._filesystem, self._path(old), self._path(new), (sizes or {}).get(old))
                except OSError:
                    if self.exists(old) or not self.exists(new):
                        raise

        self.at_once(partial(move, old, new) for old, new in moves)

    def at_once(self, calls: Iterable[Callable[[], Any]]) -> list[Any]:
        """What each call returns. If the folder is remote, they wait for their answers together."""
        with accessing(self._url):
            return at_once(self._filesystem, calls)

    def _path(self, name: str) -> str:
        return posixpath.join(self._root, name) if name else self._root


def to_json(value: Any) -> bytes:
    """JSON, with text for any value of a type that it lacks."""
    return json.dumps(value, default=str).encode()
