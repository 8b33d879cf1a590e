"""Decoding row groups of a Parquet file into batches."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dnb.dataset.batch import Batch, Cells, FileRows, runs_of
from dnb.dataset.types import conform, plain
from dnb.errors import DnbError
from dnb.io.parquet.footer import naming_faults
from dnb.io.storage.listing import PinnedFile

_PREFETCH_BYTES = 1 << 27
_DICTIONARY_BYTES = 1 << 21
_LEAST_DICTIONARY_ROWS = 2048  # In smaller row groups, joining dictionaries costs more than making the strings.
_PROBED_ROWS, _LONG_CELL, _LONG_TEXT_BYTES = 256, 256, 1 << 26


@dataclass(frozen=True)
class RowGroups:
    """Consecutive row groups of a file."""

    file: PinnedFile
    groups: range
    rows: int
    first_row: int
    position: int
    share: float  # of the file's rows


def read_batches(
    stored: Iterable[tuple[Cells, int]],
    span: RowGroups,
    types: Mapping[str, pa.DataType],
    folders: Mapping[str, str | None],
) -> Iterator[Batch]:
    """The `stored` cells in the given types. A column that the file lacks comes from its `folders`, or is null."""
    done, values = 0, span.file.in_table.values if span.file.in_table else {}
    with naming_faults(span.file):
        for cells, rows in stored:
            columns = {
                name: _conformed(cells[name], type_, name, span.file)
                if name in cells
                else _constant(values.get(name, folders.get(name)), type_, rows, name, span.file)
                for name, type_ in types.items()
            }
            batch = Batch(columns, [FileRows(span.file.name, span.first_row + done, rows)], span.position + done)
            yield from batch.in_parts(rows_at_once(columns.values(), rows)) if rows else ()
            done += rows
        if done != span.rows:
            raise pa.ArrowInvalid(f"its footer promises {span.rows:,} rows where it holds {done:,}")


def rows_at_once(columns: Iterable[pa.Array], most: int) -> int:
    """How many rows like these to hold at a time: `most`, unless they have long texts."""
    texts = (one.dictionary if isinstance(one, pa.DictionaryArray) else one for one in columns)
    sizes = (one.nbytes // len(one) for one in texts if len(one) and not pa.types.is_primitive(one.type))
    return max(min(_LONG_TEXT_BYTES // max(sum(size for size in sizes if size > _LONG_CELL), 1), most), 1)


def stored_batches(
    file: Any, span: RowGroups, wanted: Collection[str], aliases: Mapping[str, str], size: int, use_threads: bool
) -> Iterator[tuple[Cells, int]]:
    """A span's cells and rows. `aliases` give the source's name for columns that some files spell in another way."""
    with file as handle, naming_faults(span.file):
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
            yield {name: joined(table[own]) for name, own in names.items()}, rows
        else:
            even = -(-rows // -(-rows // size))
            for batch in reader.iter_batches(
                _PROBED_ROWS if may_be_long else even, run, stored, use_threads=use_threads
            ):
                reader.reader.set_batch_size(rows_at_once(batch.columns, even))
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


def joined(column: pa.ChunkedArray) -> pa.Array:
    """A column's chunks as one array."""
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
