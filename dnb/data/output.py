"""A folder of scores, which appears whole or not at all.

Workers write into a hidden staging folder. Only when all have finished does the driver move their files
into place, remove the previous run's, and write `_SUCCESS`.
"""

import base64
import json
import posixpath
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.utils import glob_translate

from dnb.counting.reduction import Batch
from dnb.data.files import FileSource
from dnb.data.hive import partition_folders
from dnb.data.listing import is_hidden
from dnb.data.source import Source
from dnb.data.storage import Location, accessing, check_bucket, is_local, locate, portable, shown, write_whole
from dnb.errors import DnbError

_MARKER = "_SUCCESS"
_STAGING = "_dnb-staging-"
_OPEN = "open"
_SCORE_FILE = re.compile(r"(.*/)?scores-\d{15}-[0-9a-f]{8}\.parquet")
_FILE_BYTES = 1 << 28
_MOVES_AT_ONCE = 16


class StagedFile(NamedTuple):
    """A finished file in the staging folder, and where in the output it belongs."""

    name: str
    destination: str


@dataclass(frozen=True, eq=False)
class Staging:
    """Where workers write. The tables that they give it have the types of `schema`, or dictionaries of them."""

    url: str
    folder: str
    schema: pa.Schema
    counters: Sequence[str]  # columns that count up

    def write(self, scored: Iterable[tuple[Batch, pa.Table]]) -> list[StagedFile]:
        """Write each batch's table. Files are named by position, so that reading them keeps the input's order."""
        files = []
        for (partition, position, _), run in groupby(_with_file(scored), key=lambda item: item[0]):
            name = f"scores-{position:015}-{uuid.uuid4().hex[:8]}.parquet"
            self._write_file(name, (table for _, table in run))
            files.append(StagedFile(name, posixpath.join(partition, name)))
        return files

    def _write_file(self, name: str, tables: Iterator[pa.Table]) -> None:
        filesystem, root = locate(self.url)
        path, table = f"{root}/{self.folder}/{name}", next(tables)
        with accessing(self.url):
            with (
                pa.OSFile(path, "wb") if is_local(filesystem) else filesystem.open(path, "wb") as sink,
                self._writer(sink, table.schema) as writer,
            ):
                writer.write_table(table)
                for table in tables:
                    writer.write_table(table)
                # Readers get back the plain types, whatever dictionaries sped the writing up.
                writer.add_key_value_metadata({"ARROW:schema": base64.b64encode(self.schema.serialize())})
            if not filesystem.exists(f"{root}/{self.folder}/{_OPEN}"):  # The job failed while this task ran on.
                filesystem.rm_file(path)
                raise DnbError(f"Another job replaced {shown(self.url)} meanwhile. Run one at a time.")

    def _writer(self, sink: Any, schema: pa.Schema) -> pq.ParquetWriter:
        """Writing costs as much as scoring, so no effort goes where it gains little."""
        floats = [field.name for field in schema if pa.types.is_floating(field.type)]
        return pq.ParquetWriter(
            sink,
            schema,
            use_dictionary=[name for name in schema.names if name not in (*floats, *self.counters)],
            column_encoding=dict.fromkeys(self.counters, "DELTA_BINARY_PACKED"),
            compression={name: "none" if name in floats else "snappy" for name in schema.names},
            write_statistics=[field.name for field in schema if not pa.types.is_dictionary(field.type)],
            write_batch_size=1 << 14,
            max_rows_per_page=1 << 16,
            write_page_checksum=True,
            store_schema=False,
        )


def _with_file(scored: Iterable[tuple[Batch, pa.Table]]) -> Iterator[tuple[tuple[str, int, pa.Schema], pa.Table]]:
    """Tag each table with its file: a new one after a gap in the rows, in a new partition, or when it is full."""
    file, end, size = ("", 0, pa.schema([])), -1, 0
    for batch, table in scored:
        partition = "/".join(partition_folders(batch.file))
        if (partition, table.schema) != (file[0], file[2]) or batch.position != end or size > _FILE_BYTES:
            file, size = (partition, batch.position, table.schema), 0
        end, size = batch.position + batch.rows, size + table.nbytes
        yield file, table


class ScoreFolder:
    """The destination of a score job. Making one checks that nothing but earlier scores would be lost."""

    def __init__(self, location: Location, source: Source, overwrite: bool) -> None:
        self._location = location
        self._filesystem, self._root = locate(location)
        self._folder = _STAGING + uuid.uuid4().hex
        if isinstance(source, FileSource):
            self._check_apart_from(source)
        with accessing(location):
            check_bucket(location)
            if self._earlier_scores() and not overwrite:
                raise DnbError(f"{shown(location)} already holds scores. Add --overwrite, or choose another folder.")

    @contextmanager
    def staging(self, schema: pa.Schema, counters: Sequence[str]) -> Iterator[Staging]:
        """Open a staging folder, and remove it at the end, with any folder that was made only for it."""
        made = []
        if is_local(self._filesystem):
            made = [folder for folder in (Path(self._root), *Path(self._root).parents) if not folder.exists()]
        try:
            with accessing(self._location):
                self._make_folder(self._folder)
                self._filesystem.pipe_file(self._path(self._folder, _OPEN), b"")
            yield Staging(portable(self._location), self._folder, schema, counters)
        finally:
            with suppress(DnbError), accessing(self._location):
                self._remove([name for name in self._contents() if name.startswith(self._folder)])
            for folder in made:
                with suppress(OSError):
                    folder.rmdir()

    def commit(self, files: Sequence[StagedFile], summary: Mapping[str, Any]) -> None:
        """Make the staged files the folder's content. Once begun, Ctrl-C waits for it to finish."""
        with ThreadPoolExecutor(1) as out_of_reach:
            out_of_reach.submit(self._commit, files, summary).result()

    def _commit(self, files: Sequence[StagedFile], summary: Mapping[str, Any]) -> None:
        with accessing(self._location):
            earlier = self._earlier_scores()
            self._remove([name for name in self._contents() if name == _MARKER])
            self._remove(earlier)
            for folder in {posixpath.dirname(file.destination) for file in files}:
                self._make_folder(folder)
            move = self._filesystem.mv if is_local(self._filesystem) else self._filesystem.cp_file
            with ThreadPoolExecutor(_MOVES_AT_ONCE) as pool:
                sources = [self._path(self._folder, file.name) for file in files]
                list(pool.map(move, sources, [self._path(file.destination) for file in files]))
            self._remove([name for name in self._contents() if name.startswith(_STAGING)])
        manifest = {**summary, "files": [file.destination for file in files]}
        write_whole(f"{portable(self._location).rstrip('/')}/{_MARKER}", json.dumps(manifest, indent=1).encode())

    def _check_apart_from(self, source: FileSource) -> None:
        filesystem, read = locate(source.url)
        if filesystem.protocol != self._filesystem.protocol:
            return
        resolve = (lambda path: str(Path(path).resolve())) if is_local(filesystem) else str
        out, read, root = (resolve(path) + "/" for path in (self._root, read, source.root))
        globbed = any(
            re.match(glob_translate(pattern), f"{out}scores-0.parquet") for pattern in (read[:-1], read + "**")
        )
        if read.startswith(out) or ((out.startswith(read) or globbed) and not is_hidden(out[len(root) :])):
            raise DnbError(f"{shown(self._location)} overlaps the input. Write the scores to a folder of their own.")

    def _earlier_scores(self) -> list[str]:
        if self._filesystem.isfile(self._root):
            raise DnbError(f"{shown(self._location)} is a file. Scores go into a folder: name one.")
        visible = [name for name in self._contents() if not is_hidden(name)]
        for name in visible:
            if not _SCORE_FILE.fullmatch(name):
                raise DnbError(
                    f"{shown(self._location)} holds {name}, which dnb did not write and will not remove. "
                    "Choose an empty folder."
                )
        return visible

    def _contents(self) -> list[str]:
        names = (path.removeprefix(self._root).lstrip("/") for path in self._filesystem.find(self._root))
        return [name for name in names if name and not name.endswith("/")]

    def _remove(self, names: Sequence[str]) -> None:
        """Delete files, and the folders that this leaves empty."""
        with ThreadPoolExecutor(_MOVES_AT_ONCE) as pool:  # `rm` would take brackets in a name for a glob.
            list(pool.map(self._filesystem.rm_file, map(self._path, names)))
        if is_local(self._filesystem):
            for folder in sorted({folder for name in names for folder in Path(name).parents[:-1]}, reverse=True):
                with suppress(OSError):
                    (self._root / folder).rmdir()

    def _make_folder(self, name: str) -> None:
        if is_local(self._filesystem):
            self._filesystem.makedirs(self._path(name), exist_ok=True)

    def _path(self, *names: str) -> str:
        return posixpath.join(self._root, *names)
