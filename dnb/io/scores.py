"""Parquet files of scores."""

import base64
import posixpath
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dnb.dataset.batch import Batch
from dnb.io.storage.hive import partition_of
from dnb.io.storage.staging import Staging

SCORE_FILE = re.compile(r"(.*/)?scores-\d{15,}-[0-9a-f]{8}\.parquet")
_FILE_BYTES = 1 << 28


@dataclass(frozen=True, eq=False)
class ScoreFiles:
    """Writes scores on a worker. The tables that it is given have the types of `schema`, or dictionaries of them."""

    staging: Staging
    schema: pa.Schema

    def write(self, batches: Iterable[Batch], table_of: Callable[[Batch], pa.Table]) -> dict[str, str]:
        """Write each batch's table, and say where each file belongs. Names keep the input's order."""
        places = {}
        parts = (part for batch in batches for part in batch.split_by(partition_of))

        def files() -> Iterator[tuple[str, Callable[[Any], None]]]:
            for (partition, position, _), run in groupby(_with_file(parts, table_of), key=lambda item: item[0]):
                name = f"scores-{position:015}-{uuid.uuid4().hex[:8]}.parquet"
                places[name] = posixpath.join(partition, name)
                yield name, partial(self._fill, (table for _, table in run))

        self.staging.write_each(files())
        return places

    def _fill(self, tables: Iterator[pa.Table], sink: Any) -> None:
        first = next(tables)
        with self._writer(sink, first.schema) as writer:
            for table in chain([first], tables):
                writer.write_table(table)
            # Readers get back the plain types, whatever dictionaries sped the writing up.
            writer.add_key_value_metadata({"ARROW:schema": base64.b64encode(self.schema.serialize())})

    def _writer(self, sink: Any, schema: pa.Schema) -> pq.ParquetWriter:
        """Writing costs as much as scoring, so no effort goes where it gains little."""
        floats = [field.name for field in schema if pa.types.is_floating(field.type)]
        return pq.ParquetWriter(
            sink,
            schema,
            use_dictionary=[name for name in schema.names if name not in (*floats, "source_row")],
            column_encoding={"source_row": "DELTA_BINARY_PACKED"},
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
