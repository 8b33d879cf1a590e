"""A Polars lazy frame, an Arrow dataset or a stream of batches as a source."""

from collections.abc import Iterator
from typing import Any

import narwhals.dependencies as nw
import pyarrow as pa

from dnb.dataset.batch import runs_of
from dnb.dataset.source import batch_rows, check_unique
from dnb.dataset.strings import encoded
from dnb.dataset.types import concatenated, conform, pandas_categoricals, plain
from dnb.io.frames.memory import as_arrow
from dnb.io.parquet.footer import Footer
from dnb.io.parquet.source import FileSource
from dnb.io.spill import Spill
from dnb.io.storage.listing import Listing, PinnedFile

_NAME = "the table"
_TABLE_BYTES = 1 << 26


def stream_source(data: Any) -> FileSource | None:
    """The source for such data; None for anything else.

    The rows are computed once and wait on disk, since a query need not give the same rows in the same order twice.
    """
    if nw.is_polars_lazyframe(data):
        schema = as_arrow(data.clear().collect()).schema
        tables: Iterator[pa.Table] = map(pa.table, data.collect_batches(chunk_size=batch_rows(len(schema))))
    elif (reader := _reader_of(data)) is not None:
        schema, most = reader.schema, batch_rows(len(reader.schema))
        runs = runs_of(reader, lambda batch: max(len(batch) / most, batch.nbytes / _TABLE_BYTES), 1)
        tables = map(pa.Table.from_batches, runs)
    else:
        return None
    check_unique(schema.names, _NAME)
    keep = (spill := Spill()).start(file := PinnedFile("", "", (0, "")))
    for table in tables:
        keep(pa.table(list(map(_compact, table.columns)), table.column_names))
    footer = Footer(schema, pandas_categoricals(schema), spill.group_rows(file))
    source = FileSource(Listing(_NAME, "", [file]), {file: footer}, None, spill)
    source.fingerprint = None
    return source


def collected(data: Any) -> Any:
    """Such data as a table in memory, and anything else as it is."""
    if nw.is_polars_lazyframe(data):
        return data.collect()
    return data if (reader := _reader_of(data)) is None else reader.read_all()


def _compact(column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Text as a dictionary, which takes less room, and which every pass would make again."""
    if plain(column.type) != pa.string() or not len(column):
        return column
    return encoded(concatenated([conform(chunk, pa.string()) for chunk in column.chunks]))


def _reader_of(data: Any) -> pa.RecordBatchReader | None:
    if type(data).__module__.startswith("pyarrow._dataset"):  # Importing it would slow every other job.
        is_dataset = hasattr(data, "scanner")
        return (data.scanner(batch_readahead=2, fragment_readahead=1) if is_dataset else data).to_reader()
    return data if isinstance(data, pa.RecordBatchReader) else None
