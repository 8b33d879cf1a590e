"""Arrow columns as rows of bytes, which Spark stores and hands back without converting a cell."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter

import pyarrow as pa

PACKED = "table long, slice binary"
_SLICE_BYTES = 1 << 14  # Spark 3.5 sends 10,000 rows at a time, however long they are.


def packed(tables: Iterable[pa.Table]) -> Iterator[pa.RecordBatch]:
    """Rows of `PACKED`: each table's number, beside each slice of its bytes."""
    for number, table in enumerate(tables):
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
            writer.write_table(table)
        content = memoryview(sink.getvalue())
        slices = [content[start : start + _SLICE_BYTES] for start in range(0, len(content), _SLICE_BYTES)]
        yield pa.record_batch({"table": [number] * len(slices), "slice": pa.array(slices, pa.binary())})


def unpacked(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """The tables that `packed` was given, however its rows have been batched since."""
    rows = (row for batch in batches for row in zip(batch["table"].to_pylist(), batch["slice"], strict=True))
    for _, slices in groupby(rows, itemgetter(0)):
        yield pa.ipc.open_stream(b"".join(one.as_buffer() for _, one in slices)).read_all()
