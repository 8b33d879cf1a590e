"""Tables that wait on this machine's disk for a job's passes."""

import errno
import os
import tempfile
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from dnb.errors import DnbError
from dnb.io.parquet.reader import RowGroups
from dnb.io.storage.listing import PinnedFile


class _Place(NamedTuple):
    offset: int
    size: int
    rows: int


class Spill:
    """One temporary file that has no name, so that nothing is left of it however the job ends."""

    in_memory = True  # Only this process can read it.

    def __init__(self) -> None:
        self._file, self._places = tempfile.TemporaryFile(), dict[PinnedFile, list[_Place]]()  # noqa: SIM115
        weakref.finalize(self, self._file.raw.close)

    def start(self, file: PinnedFile) -> Callable[[pa.Table], None]:
        """A function that keeps the next table of a file, in place of any that it had."""
        self._places[file] = []
        return partial(self._add, self._places[file])

    def group_rows(self, file: PinnedFile) -> list[int]:
        """The rows in each of a file's tables."""
        return [place.rows for place in self._places[file]]

    def tables(self, span: RowGroups) -> Iterator[pa.Table]:
        """Some of a file's tables."""
        for offset, size, _ in (self._places[span.file][at] for at in span.groups):
            os.preadv(self._file.fileno(), [content := pa.allocate_buffer(size)], offset)
            yield pa.ipc.open_stream(content).read_all()

    def _add(self, places: list[_Place], table: pa.Table) -> None:
        offset = self._file.tell()
        try:
            with pa.ipc.new_stream(self._file, table.schema) as writer:
                writer.write_table(table)
            self._file.flush()
        except OSError as error:
            cause = (
                "is full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else f"cannot be written ({error.strerror})"
            )
            raise DnbError(
                f"The disk of {tempfile.gettempdir()} {cause}. Set TMPDIR to a folder with more room."
            ) from error
        places.append(_Place(offset, self._file.tell() - offset, len(table)))
