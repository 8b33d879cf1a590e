"""A folder of scores, which appears whole or not at all.

Workers write into a hidden staging folder. Only when all have finished does the driver move their files
into place, remove the previous run's, and write `_SUCCESS`.
"""

import base64
import json
import posixpath
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from dnb.counting.batch import Batch
from dnb.data.files import FileSource
from dnb.data.folder import Folder, to_json
from dnb.data.hive import partition_of
from dnb.data.listing import MARKER
from dnb.data.source import Source
from dnb.data.storage import (
    Location,
    accessing,
    check_outside,
    is_hidden,
    is_local,
    locate,
    shown,
)
from dnb.errors import DnbError

_STAGING = "_dnb-staging-"
_OPEN = "open"
_SCORE_FILE = re.compile(r"(.*/)?scores-\d{15,}-[0-9a-f]{8}\.parquet")
_FILE_BYTES = 1 << 28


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
    partitioned: bool

    def write(self, batches: Iterable[Batch], table_of: Callable[[Batch], pa.Table]) -> list[StagedFile]:
        """Write each batch's table. Files are named by position, so that reading them keeps the input's order."""
        files = []
        parts = (
            part for batch in batches for part in batch.split_by(partition_of if self.partitioned else lambda _: "")
        )
        for (partition, position, _), run in groupby(_with_file(parts, table_of), key=lambda item: item[0]):
            name = f"scores-{position:015}-{uuid.uuid4().hex[:8]}.parquet"
            self._write_file(name, (table for _, table in run))
            files.append(StagedFile(name, posixpath.join(partition, name)))
        return files

    def _write_file(self, name: str, tables: Iterator[pa.Table]) -> None:
        filesystem, root = locate(self.url)
        path, table = f"{root}/{self.folder}/{name}", next(tables)
        with accessing(self.url):
            if is_local(filesystem) and not filesystem.exists(f"{root}/{self.folder}"):
                raise DnbError(f"A worker cannot see {shown(self.url)}. Write to a place that all workers share.")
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
            write_page_checksum=True,
            store_schema=False,
        )


def _with_file(
    parts: Iterable[tuple[str, Batch]], table_of: Callable[[Batch], pa.Table]
) -> Iterator[tuple[tuple[str, int, pa.Schema], pa.Table]]:
    """Tag each table with its file: a new one after a gap in the rows, in a new partition, or when it is full."""
    file, end, size = ("", 0, pa.schema([])), -1, 0
    for partition, batch in parts:
        table = table_of(batch)
        if (partition, table.schema) != (file[0], file[2]) or batch.position != end or size > _FILE_BYTES:
            file, size = (partition, batch.position, table.schema), 0
        end, size = batch.position + batch.rows, size + table.nbytes
        yield file, table


class ScoreFolder:
    """The destination of a score job. Making one checks that nothing but earlier scores would be lost."""

    def __init__(self, location: Location, source: Source, overwrite: bool) -> None:
        self._folder, self._name, self._staging = Folder(location), shown(location), _STAGING + uuid.uuid4().hex
        if isinstance(source.base, FileSource):
            check_outside(location, source.base.url, "The folder of scores")
        if self._scores_among(self._folder.files_before_writing()) and not overwrite:
            raise DnbError(f"{self._name} already holds scores. Add --overwrite, or choose another folder.")

    @contextmanager
    def staging(self, schema: pa.Schema, counters: Sequence[str], partitioned: bool) -> Iterator[Staging]:
        """Open a staging folder, to be committed. A failure removes it, and any folder that was made only for it."""
        filesystem, root = locate(url := self._folder.url(""))
        made = [folder for folder in (Path(root), *Path(root).parents) if is_local(filesystem) and not folder.exists()]
        try:
            self._folder.write(f"{self._staging}/{_OPEN}", b"")
            yield Staging(url, self._staging, schema, counters, partitioned)
        except BaseException:
            with suppress(DnbError):
                self._folder.remove(self._folder.files(self._staging), under=self._staging)
            for folder in made:
                with suppress(OSError):
                    folder.rmdir()
            raise

    def commit(self, files: Sequence[StagedFile], summary: Mapping[str, Any]) -> None:
        """Make the staged files the folder's content. Once begun, Ctrl-C waits for it to finish."""
        with ThreadPoolExecutor(1) as out_of_reach:
            out_of_reach.submit(self._commit, files, summary).result()

    def _commit(self, files: Sequence[StagedFile], summary: Mapping[str, Any]) -> None:
        folder = self._folder
        present = folder.files()
        earlier = self._scores_among(present)
        if f"{self._staging}/{_OPEN}" not in present:
            raise DnbError(f"Another job replaced {self._name} meanwhile. Run one at a time.")
        folder.remove({MARKER}.intersection(present))
        folder.remove(earlier)
        folder.move([(f"{self._staging}/{file.name}", file.destination) for file in files])
        folder.remove(name for name in folder.files() if name.startswith(_STAGING))
        folder.write(MARKER, to_json({**summary, "files": [file.destination for file in files]}))

    def _scores_among(self, files: Iterable[str]) -> list[str]:
        visible = [name for name in files if not is_hidden(name)]
        for name in visible:
            if not _SCORE_FILE.fullmatch(name):
                raise DnbError(
                    f"{self._name} holds {name}, which dnb did not write and will not remove. Choose an empty folder."
                )
        return visible


def inputs_of(out: Folder, parts: Iterable[str]) -> dict[str, Any]:
    """For the folders among `parts` that hold whole scores, the name of what those were made from."""
    existing, inputs = set(out.files()), {}
    marked = [part for part in parts if f"{part}/{MARKER}" in existing]
    for part, content in zip(marked, out.read_all([f"{part}/{MARKER}" for part in marked]), strict=True):
        with suppress(ValueError, LookupError, TypeError):  # Some other program wrote it.
            inputs[part] = json.loads(content)["input"]
    return inputs


def withdraw(out: Folder, part: str) -> None:
    """Remove the scores in a folder, and nothing else."""
    out.remove([MARKER], under=part)
    out.remove(filter(_SCORE_FILE.fullmatch, out.files(part)), under=part)
