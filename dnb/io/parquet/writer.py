"""Writing each file of a source as Parquet."""

from collections.abc import Mapping
from itertools import chain, islice

import pyarrow as pa
import pyarrow.parquet as pq

from dnb.dataset.arrays import decoded
from dnb.dataset.inputs import FORMATS_KEY
from dnb.dataset.reduction import Engine, Scan
from dnb.dataset.strings import encoded
from dnb.errors import BadFileError
from dnb.io.parquet.footer import Footer
from dnb.io.parquet.source import FileSource
from dnb.io.storage.listing import PinnedFile
from dnb.io.storage.staging import Staging


def write_copies(source: FileSource, names: Mapping[PinnedFile, str], staging: Staging, engine: Engine) -> None:
    """Stage a copy of each of some files, under its name in `names`, on the workers if they can read it."""
    scans = {file: source.only([file.name]).scan(source.footers[file].schema.names) for file in names}
    tasks = [(file.name, scans[file], source.footers[file], staging, name) for file, name in names.items()]
    engine.each(tasks, _write, "Writing Parquet", in_memory=source.in_memory)


def _write(task: tuple[str, Scan, Footer, Staging, str]) -> None:
    file, scan, footer, staging, name = task
    texts = [field.name for field in footer.schema if field.type == pa.string()]
    coded = pa.dictionary(pa.int32(), pa.string())
    schema = pa.schema(field.with_type(coded) if field.name in texts else field for field in footer.schema)
    options = {"compression": "zstd", "use_dictionary": texts, "write_page_checksum": True, "store_schema": False}
    # Statistics of text take a quarter of the time, and serve only to show that a column is empty.
    batches = scan.batches(use_threads=False)
    first = list(islice(batches, 1))
    filled = {name for batch in first for name in texts if batch.columns[name].null_count < batch.rows}
    options["write_statistics"] = [name for name in schema.names if name not in filled]
    try:
        with (
            staging.writing(name) as sink,
            pq.ParquetWriter(sink, schema, write_batch_size=1 << 14, **options) as writer,
        ):
            for batch in chain(first, batches):
                columns = (batch.columns[field.name] for field in schema)
                writer.write_table(
                    pa.table([_as(one, type_) for one, type_ in zip(columns, schema.types, strict=True)], schema)
                )
            writer.add_key_value_metadata({FORMATS_KEY: footer.text_formats or ""})
    except pa.ArrowNotImplementedError as error:
        raise BadFileError(file, f"{file} holds what Parquet cannot ({error})") from error


def _as(column: pa.Array, type_: pa.DataType) -> pa.Array:
    return column if column.type == type_ else encoded(column) if pa.types.is_dictionary(type_) else decoded(column)
