"""A folder of output that appears whole or not at all.

Files are written into a hidden staging folder. Only when all are there are the earlier ones removed and the new ones
moved into place. A marker file goes first and comes back last, so a folder that has it holds one whole run.
"""

import re
import signal
import threading
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from dnb.errors import DnbError
from dnb.io.storage.folder import Folder, to_json
from dnb.io.storage.locations import accessing, is_hidden, is_local, locate, shown
from dnb.options import Location

STAGING_PREFIX = "_dnb-staging-"
_OPEN = "open"


@dataclass(frozen=True)
class Staging:
    """Where the files of one run wait. It can be sent to workers."""

    url: str
    name: str

    @contextmanager
    def opened(self) -> Iterator["Staging"]:
        """Make the staging folder. A failure removes it, and any folder that was made only for it."""
        filesystem, root = locate(self.url)
        made = [folder for folder in (Path(root), *Path(root).parents) if is_local(filesystem) and not folder.exists()]
        try:
            Folder(self.url).write(f"{self.name}/{_OPEN}", b"")
            yield self
        except BaseException:
            with suppress(DnbError):
                self.remove()
            for folder in made:
                with suppress(OSError):
                    folder.rmdir()
            raise

    def remove(self) -> None:
        """Remove the staging folder."""
        folder = Folder(self.url)
        folder.remove(folder.files(self.name), under=self.name)

    @contextmanager
    def writing(self, file: str) -> Iterator[Any]:
        """Open a new file for writing, from any process."""
        filesystem, root = locate(self.url)
        path = f"{root}/{self.name}/{file}"
        with accessing(self.url):
            if is_local(filesystem) and not filesystem.exists(f"{root}/{self.name}"):
                raise DnbError(f"A worker cannot see {shown(self.url)}. Write to a place that all workers share.")
            with pa.OSFile(path, "wb") if is_local(filesystem) else filesystem.open(path, "wb") as sink:
                yield sink
            if not filesystem.exists(f"{root}/{self.name}/{_OPEN}"):  # The job failed while this task ran on.
                filesystem.rm_file(path)
                raise _replaced(self.url)


class StagedFolder:
    """A destination whose files match `ours`. If they must be `alone`, any other file there is refused."""

    def __init__(self, location: Location, ours: re.Pattern[str], marker: str, *, alone: bool = True) -> None:
        self.folder, self._name = Folder(location), shown(location)
        self._ours, self._marker, self._alone = ours, marker, alone
        self._staging = Staging(self.folder.url(""), STAGING_PREFIX + uuid.uuid4().hex)
        self._present = list[str]()

    def earlier_files(self) -> list[str]:
        """The files that a commit would replace. Raises if the destination cannot be used."""
        self._present = self.folder.files_before_writing()
        return self._ours_among(self._present)

    def staging(self) -> AbstractContextManager[Staging]:
        """Open the staging folder, and remove those of jobs that were killed. A failure removes it."""
        self.folder.remove(name for name in self._present if name.startswith(STAGING_PREFIX))
        return self._staging.opened()

    def commit(self, files: Mapping[str, str], marker: Mapping[str, Any]) -> None:
        """Move each staged file to its place, and write the marker. Once begun, Ctrl-C waits for it to finish."""
        folder, staging = self.folder, self._staging.name
        present = folder.files()
        earlier = self._ours_among(present)
        if f"{staging}/{_OPEN}" not in present:
            raise _replaced(self._name)
        with _uninterrupted():
            folder.remove({self._marker}.intersection(present))
            folder.remove(earlier)
            folder.move([(f"{staging}/{name}", place) for name, place in files.items()])
            folder.remove(name for name in folder.files() if name.startswith(STAGING_PREFIX))
            folder.write(self._marker, to_json(marker))

    def _ours_among(self, files: Iterable[str]) -> list[str]:
        visible = [name for name in files if not is_hidden(name)]
        for name in visible if self._alone else ():
            if not self._ours.fullmatch(name):
                raise self.foreign(name)
        return list(filter(self._ours.fullmatch, visible))

    def foreign(self, name: str) -> DnbError:
        """The error for a file here that is someone else's."""
        return DnbError(f"{self._name} holds {name}, which dnb did not write and will keep. Choose an empty folder.")


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold back the signals that would raise an exception until the block has ended.

    Doing the work in another thread is not enough, since each signal cuts short one of the waits for that thread.
    """
    held: dict[int, None] = {}
    is_main = threading.current_thread() is threading.main_thread()  # No other thread gets signals.
    try:
        with ExitStack() as restore:
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM):
                if is_main and callable(usual := signal.getsignal(number)):
                    restore.callback(signal.signal, number, usual)
                    signal.signal(number, lambda caught, _: held.setdefault(caught))
            yield
    finally:
        for caught in held:
            signal.raise_signal(caught)


def _replaced(url: str) -> DnbError:
    return DnbError(f"Another job replaced {shown(url)} meanwhile. Run one at a time.")
