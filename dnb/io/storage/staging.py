"""A folder of output that appears whole or not at all.

Files are written into a hidden staging folder. Only when all are there are the earlier ones removed and the new ones
moved into place. A marker file goes first and comes back last, so a folder that has it holds one whole run.
"""

import re
import signal
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Any

import pyarrow as pa

from dnb.errors import DnbError
from dnb.io.storage.folder import Folder, to_json
from dnb.io.storage.locations import accessing, is_hidden, is_local, locate, overlapped, shown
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
            self.sweep()
            for folder in made:
                with suppress(OSError):
                    folder.rmdir()
            raise

    def remove(self) -> None:
        """Remove the staging folder."""
        folder = Folder(self.url)
        folder.remove(folder.files(self.name), under=self.name)

    def sweep(self) -> None:
        """Remove the staging folder if possible. If not, the next job does."""
        with suppress(DnbError):
            self.remove()

    @contextmanager
    def writing(self, file: str) -> Iterator[Any]:
        """Open a new file for writing, from any process."""
        with accessing(self.url):
            with self._new(file) as sink:
                yield sink
            self._check_wanted(file)

    def write_each(self, files: Iterable[tuple[str, Callable[[Any], None]]]) -> None:
        """Write new files in turn, each by its function of the open file. One uploads while the next is written."""

        def upload(file: str, sink: Any) -> None:
            sink.close()
            self._check_wanted(file)

        def written(file: str, fill: Callable[[Any], None]) -> tuple[Callable[[], None], int]:
            with ExitStack() as on_failure:
                fill(sink := on_failure.enter_context(self._new(file)))
                on_failure.pop_all()
            return partial(upload, file, sink), sink.tell()

        with accessing(self.url):
            list(overlapped(starmap(written, files)))

    def _new(self, file: str) -> Any:
        filesystem, root = locate(self.url)
        if not is_local(filesystem):
            return filesystem.open(f"{root}/{self.name}/{file}", "wb")
        if not filesystem.exists(f"{root}/{self.name}"):
            raise DnbError(f"A worker cannot see {shown(self.url)}. Write to a place that all workers share.")
        return pa.OSFile(f"{root}/{self.name}/{file}", "wb")

    def _check_wanted(self, file: str) -> None:
        """Take a file back if the job ended while this task ran on."""
        folder = Folder(self.url)
        if not folder.exists(f"{self.name}/{_OPEN}"):
            folder.remove([file], under=self.name)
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
        present = folder.sizes()
        earlier = self._ours_among(present)
        if f"{staging}/{_OPEN}" not in present:
            raise _replaced(self._name)
        with _uninterrupted():
            folder.remove({self._marker}.intersection(present))
            folder.remove(earlier)
            folder.move([(f"{staging}/{name}", place) for name, place in files.items()], present)
            folder.remove(name for name in present if name.startswith(STAGING_PREFIX))
            # A task that ran twice may have staged a file since the listing. From now on it takes its own back.
            folder.at_once([self._staging.sweep, partial(folder.write, self._marker, to_json(marker))])

    def _ours_among(self, files: Iterable[str]) -> list[str]:
        visible = [name for name in files if not is_hidden(name)]
        for name in visible:
            if self._alone and not self._ours.fullmatch(name):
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
