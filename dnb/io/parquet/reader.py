"""Reading Parquet files: their footers, and their row groups as pieces and as batches of an even size."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from json import JSONDecodeError
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from dnb.dataset.batch import Batch, Cells, FileRows, runs_of
from dnb.dataset.inputs import FORMATS_KEY
from dnb.dataset.source import batch_rows, check_unique, piece_count
from dnb.dataset.types import EMPTY_MARK, concatenated, conform, pandas_categoricals, plain
from dnb.errors import BadFileError, DnbError
from dnb.io.formats import HEAD_BYTES, PARQUET, format_of, wrong_format
from dnb.io.storage.faults import first_line
from dnb.io.storage.hive import folder_values
from dnb.io.storage.listing import AHEAD_BYTES, PinnedFile, fetched_ahead, opened
from dnb.io.storage.locations import is_local, locate

_PREFETCH_BYTES = 1 << 27
_DICTIONARY_BYTES = 1 << 21
_LEAST_DICTIONARY_ROWS = 2048  # In smaller row groups, joining dictionaries costs more than making the strings.
_SMALL_ROWS = 1 << 15  # Joining batches of fewer costs less than Python does for each of their columns.
_PROBED_ROWS, _LONG_CELL, _LONG_TEXT_BYTES = 256, 256, 1 << 26
_JOINED_BYTES = 1 << 25
_SPARE_BYTES = 1 << 20  # about what could have been sent in the time of one more request
_FAILS_ON_EMPTY_PAGES = pa.cpp_version_info.major < 20  # It decompresses the absent values of a version 2 page.


@dataclass(frozen=True, eq=False)
class Footer:
    """What a file says of itself."""

    schema: pa.Schema
    categoricals: set[str]
    group_rows: list[int]
    text_formats: str | None = None  # if dnb made the file from text: how that was read, as JSON

    @property
    def rows(self) -> int:
        """The number of rows in the file."""
        return sum(self.group_rows)

    @cached_property
    def layout(self) -> bytes:
        """The schema's names and types, as bytes."""
        return bytes(self.schema.remove_metadata().serialize())


@dataclass(frozen=True)
class RowGroups:
    """Consecutive row groups of a file."""

    file: PinnedFile
    groups: range
    rows: int
    first_row: int
    position: int
    share: float  # of the file's rows


class Decoder(Protocol):
    """Gives the rows of files that are not Parquet."""

    @property
    def in_memory(self) -> bool:
        """Whether only this process can."""

    def tables(self, span: RowGroups) -> Iterator[pa.Table]:
        """The rows of a span."""


def read_footer(filesystem: AbstractFileSystem, file: PinnedFile) -> Footer:
    """A file's schema and the sizes of its row groups."""
    with opened(filesystem, file) as handle, _parsing(file):
        try:
            reader = pq.ParquetFile(handle)
        except pa.ArrowInvalid:
            handle.seek(0)
            if (found := format_of(bytes(handle.read(HEAD_BYTES)))) not in (None, PARQUET):
                raise wrong_format(file.name, found) from None
            raise
        schema, metadata = reader.schema_arrow, reader.metadata
        categoricals = pandas_categoricals(schema)
    group_rows = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    if (in_table := file.in_table) is not None:  # Its table has the schema.
        groups = zip(accumulate(group_rows, initial=0), group_rows, strict=False)
        live = [int(in_table.is_live(*group).sum()) for group in groups] if in_table.deleted else group_rows
        return Footer(pa.schema([]), set(), live)
    check_unique(schema.names, file.name)
    formats = (metadata.metadata or {}).get(FORMATS_KEY, b"").decode() or None
    return Footer(_with_empty_marked(schema, metadata), categoricals, group_rows, formats)


def _with_empty_marked(schema: pa.Schema, metadata: pq.FileMetaData) -> pa.Schema:
    groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]

    def is_empty(leaf: int) -> bool:
        chunks = (group.column(leaf) for group in groups if group.num_rows)
        return all((found := chunk.statistics) is not None and found.null_count == chunk.num_values for chunk in chunks)

    empty = {metadata.schema.column(leaf).path for leaf in range(metadata.num_columns) if is_empty(leaf)}
    marked = (field.with_metadata({EMPTY_MARK: "1"}) if field.name in empty else field for field in schema)
    return pa.schema(marked) if empty else schema.remove_metadata()


def read_batches(
    stored: Iterable[tuple[Cells, int]],
    span: RowGroups,
    types: Mapping[str, pa.DataType],
    folders: Mapping[str, str | None],
) -> Iterator[Batch]:
    """The `stored` cells in the given types. A column that the file lacks comes from its `folders`, or is null."""
    done, values = 0, span.file.in_table.values if span.file.in_table else {}
    with _parsing(span.file):
        for cells, rows in stored:
            columns = {
                name: _conformed(cells[name], type_, name, span.file)
                if name in cells
                else _constant(values.get(name, folders.get(name)), type_, rows, name, span.file)
                for name, type_ in types.items()
            }
            batch = Batch(columns, [FileRows(span.file.name, span.first_row + done, rows)], span.position + done)
            yield from batch.in_parts(_rows_at_once(columns.values(), rows)) if rows else ()
            done += rows
        if done != span.rows:
            raise pa.ArrowInvalid(f"its footer promises {span.rows:,} rows where it holds {done:,}")


def _rows_at_once(columns: Iterable[pa.Array], most: int) -> int:
    """How many rows like these to hold at a time: `most`, unless they have long texts."""
    texts = (one.dictionary if isinstance(one, pa.DictionaryArray) else one for one in columns)
    sizes = (one.nbytes // len(one) for one in texts if len(one) and not pa.types.is_primitive(one.type))
    return max(min(_LONG_TEXT_BYTES // max(sum(size for size in sizes if size > _LONG_CELL), 1), most), 1)


def _stored_batches(
    file: Any, span: RowGroups, wanted: Collection[str], aliases: Mapping[str, str], size: int, use_threads: bool
) -> Iterator[tuple[Cells, int]]:
    """A span's cells and rows. `aliases` give the source's name for columns that some files spell in another way."""
    with file as handle, _parsing(span.file):
        stored = _row_groups(handle, span, wanted, aliases, size, use_threads)
        if (in_table := span.file.in_table) is None or not in_table.deleted:
            yield from stored
            return
        metadata = pq.read_metadata(handle)
        start = sum(metadata.row_group(group).num_rows for group in range(span.groups.start))
        for cells, rows in stored:
            live, start = pa.array(in_table.is_live(start, rows)), start + rows
            yield {name: conform(one, plain(one.type)).filter(live) for name, one in cells.items()}, live.true_count


def _row_groups(
    handle: Any, span: RowGroups, wanted: Collection[str], aliases: Mapping[str, str], size: int, use_threads: bool
) -> Iterator[tuple[Cells, int]]:
    plain_reader = pq.ParquetFile(handle, pre_buffer=_is_remote(handle), page_checksum_verification=True)
    in_table, metadata = span.file.in_table, plain_reader.metadata
    columns = {one.name: in_table.columns.column_of(one) if in_table else one.name for one in plain_reader.schema_arrow}
    names = {name: own for own, column in columns.items() if column and (name := aliases.get(column, column)) in wanted}
    if in_table and (name := min(in_table.columns.reshaped & names.keys(), default="")):
        raise DnbError(f"The fields within column {name!r} have other names in its files, which dnb cannot honour.")
    stored, sizes = list(names.values()), {group: metadata.row_group(group).num_rows for group in span.groups}
    for run in runs_of(filter(sizes.get, span.groups), sizes.__getitem__, size):
        rows = sum(sizes[group] for group in run)
        tiny = rows < _LEAST_DICTIONARY_ROWS * len(run)
        reader = plain_reader if tiny else _reader_for(handle, metadata, run, stored)
        # A footer does not tell how long the texts are that will be spelt out, so the first rows must.
        fields = map(reader.schema_arrow.field, stored)
        may_be_long = rows > _LEAST_DICTIONARY_ROWS and any(_is_spelt_out(field.type) for field in fields)
        if rows <= size and not may_be_long:
            table = reader.read_row_groups(run, stored, use_threads=use_threads)
            yield {name: _joined(table[own]) for name, own in names.items()}, rows
        else:
            even = -(-rows // -(-rows // size))
            for batch in reader.iter_batches(
                _PROBED_ROWS if may_be_long else even, run, stored, use_threads=use_threads
            ):
                reader.reader.set_batch_size(_rows_at_once(batch.columns, even))
                yield {name: batch[own] for name, own in names.items()}, batch.num_rows


def _is_spelt_out(type_: pa.DataType) -> bool:
    return not (pa.types.is_primitive(type_) or pa.types.is_dictionary(type_) or pa.types.is_decimal(type_))


def _reader_for(handle: Any, metadata: pq.FileMetaData, run: list[int], names: list[str]) -> pq.ParquetFile:
    """A reader that takes strings as dictionaries where it can, and holds little of a huge row group at a time."""
    leaves = {metadata.schema.column(leaf).path: leaf for leaf in range(metadata.num_columns)}
    groups = [metadata.row_group(group) for group in run]
    chunks = {name: [group.column(leaves[name]) for group in groups] for name in names if name in leaves}
    stored_bytes = sum(chunk.total_compressed_size for column in chunks.values() for chunk in column)
    return pq.ParquetFile(
        handle,
        metadata=metadata,
        read_dictionary=[name for name, column in chunks.items() if all(map(_has_few_values, column))],
        pre_buffer=_is_remote(handle) and stored_bytes <= _PREFETCH_BYTES,
        buffer_size=1 << 20 if stored_bytes > _PREFETCH_BYTES // 8 else 0,
        page_checksum_verification=True,
    )


def _is_remote(handle: Any) -> bool:
    return not isinstance(handle, pa.NativeFile)


def _joined(column: pa.ChunkedArray) -> pa.Array:
    if column.num_chunks == 1:
        return column.chunk(0)
    if pa.types.is_dictionary(column.type):
        column.validate(full=True)  # Joining dictionaries follows their indices.
    return column.combine_chunks()


def _has_few_values(chunk: pq.ColumnChunkMetaData) -> bool:
    """Whether to read a chunk as a dictionary, which never makes its strings, but must hold all of them.

    A value stored plain takes over 4 bytes, so a chunk that takes less is nearly all indices.
    """
    if chunk.physical_type != "BYTE_ARRAY" or any(name.startswith("DELTA") for name in chunk.encodings):
        return False
    return bool(chunk.total_uncompressed_size <= max(_DICTIONARY_BYTES, 3 * chunk.num_values))


def _conformed(column: pa.Array, wanted: pa.DataType, name: str, file: PinnedFile) -> pa.Array:
    try:
        return conform(column, wanted)
    except pa.ArrowInvalid as error:
        if plain(column.type) == wanted:
            raise
        raise DnbError(
            f"Column {name!r} is {plain(column.type)} in {file.name}, and other files need it to be {wanted}, "
            f"which would change a value ({error}). Store it in one type."
        ) from error


def _constant(given: pa.Scalar | str | None, type_: pa.DataType, rows: int, name: str, file: PinnedFile) -> pa.Array:
    if (value := pa.repeat(given, 1)).null_count:
        return pa.nulls(rows, type_)
    try:
        value = value.cast(type_)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise DnbError(
            f"The folder of {file.name} gives column {name!r} the value {given!r}, where {type_} is expected. "
            "Rename the folder, or leave it out with a glob."
        ) from error
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), value, safe=False)


@contextmanager
def _parsing(file: PinnedFile) -> Iterator[None]:
    """Name the file whose content Arrow cannot make sense of."""
    try:
        yield
    except pa.ArrowNotImplementedError as error:
        raise BadFileError(file.name, f"{file.name} uses what Arrow cannot read ({error})") from error
    except (pa.ArrowException, OSError, UnicodeDecodeError, JSONDecodeError) as error:
        if getattr(error, "errno", None) or isinstance(
            error, FileNotFoundError | PermissionError | TimeoutError | ConnectionError | MemoryError
        ):
            raise  # Arrow reports bad content as an OSError too, but without a number.
        cause = first_line(error)
        if _FAILS_ON_EMPTY_PAGES and re.search("compress|inflate", cause, re.IGNORECASE):
            problem = f"{file.name} is corrupt, or has a page of nulls that pyarrow 19 cannot read ({cause})"
            raise BadFileError(file.name, problem, "Install pyarrow 20 or later, or replace the file.") from error
        raise BadFileError(file.name, f"{file.name} is corrupt or not Parquet ({cause})") from error


@dataclass(frozen=True, eq=False)
class FileScan:
    """A scan, and each piece of it. It carries a URL, never a filesystem, which would hold the secret key."""

    url: str
    types: Mapping[str, pa.DataType]
    aliases: Mapping[str, str]
    date_column: str  # the name for a date that only the folders give
    spans: list[RowGroups]
    share: float  # of the source's columns
    in_memory: bool
    decoder: Decoder | None = None  # for files that are not Parquet

    @property
    def rows(self) -> int:
        """The number of rows."""
        return sum(span.rows for span in self.spans)

    def split(self, threads: int) -> list["FileScan"]:
        """Cut the rows, between row groups, into pieces that will keep `threads` threads busy."""
        total = self.rows
        count = piece_count(total, len(self.types), threads)
        pieces: dict[int, list[RowGroups]] = {}
        for span in self.spans:
            piece = pieces.setdefault((span.position + span.rows // 2) * count // total, [])
            if piece and (last := piece[-1]).file is span.file:
                groups = range(last.groups.start, span.groups.stop)
                piece[-1] = replace(last, groups=groups, rows=last.rows + span.rows, share=last.share + span.share)
            else:
                piece.append(span)
        return [replace(self, spans=spans) for spans in pieces.values()] or [self]

    def batches(self, *, use_threads: bool) -> Iterator[Batch]:
        """Read the rows in order, with each run of small batches as one."""
        fullness = partial(_fullness, batch_rows(len(self.types)))
        yield from map(_as_one, runs_of(self._file_batches(use_threads), fullness, 1))

    def _file_batches(self, use_threads: bool) -> Iterator[Batch]:
        for span, stored in self._decoded() if self.decoder else self._of_parquet(use_threads):
            yield from read_batches(stored, span, self.types, folder_values(span.file.partition_path, self.date_column))

    def _decoded(self) -> Iterator[tuple[RowGroups, Iterator[tuple[Cells, int]]]]:
        def cells(table: pa.Table) -> tuple[Cells, int]:
            named = ((self.aliases.get(name, name), name) for name in table.column_names)
            found = {name: _joined(table[own]) for name, own in named if name in self.types}
            floats = {name for name in found if pa.types.is_floating(self.types[name])}  # Digits of text may be lost.
            return found | {name: found[name].cast(self.types[name], safe=False) for name in floats}, len(table)

        assert self.decoder is not None
        return ((span, map(cells, filter(len, self.decoder.tables(span)))) for span in self.spans)

    def _of_parquet(self, use_threads: bool) -> Iterator[tuple[RowGroups, Iterator[tuple[Cells, int]]]]:
        filesystem, size = locate(self.url)[0], batch_rows(len(self.types))
        whole = [not is_local(filesystem) and self._is_worth_fetching_whole(span) for span in self.spans]
        files = (span.file for span, is_whole in zip(self.spans, whole, strict=True) if is_whole)
        with closing(fetched_ahead(filesystem, files)) as contents:
            for span, is_whole in zip(self.spans, whole, strict=True):
                file = nullcontext(pa.BufferReader(next(contents))) if is_whole else opened(filesystem, span.file)
                yield span, _stored_batches(file, span, self.types, self.aliases, size, use_threads)

    def _is_worth_fetching_whole(self, span: RowGroups) -> bool:
        """Whether to fetch the whole file: that takes one request, which can be made before the footer is known."""
        size = span.file.size
        return size <= min(AHEAD_BYTES, _SPARE_BYTES + 2 * size * self.share * span.share)


def _fullness(most_rows: int, batch: Batch) -> float:
    """The share of a joined batch that this one would take, by rows or by bytes."""
    if batch.rows >= _SMALL_ROWS:
        return 1
    size: int = sum(cells.get_total_buffer_size() for cells in batch.columns.values())
    return max(batch.rows / _rows_at_once(batch.columns.values(), most_rows), size / _JOINED_BYTES)


def _as_one(batches: list[Batch]) -> Batch:
    columns = {name: concatenated([batch.columns[name] for batch in batches]) for name in batches[0].columns}
    return Batch(columns, [rows for batch in batches for rows in batch.ranges], batches[0].position)
