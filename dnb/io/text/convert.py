"""From text files to Parquet."""

import shutil
import tempfile
import weakref
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from lzma import LZMAError
from pathlib import Path
from zipfile import BadZipFile

import pyarrow as pa
import pyarrow.parquet as pq

from dnb.dataset.batch import runs_of
from dnb.dataset.inputs import FORMATS_KEY
from dnb.errors import BadFileError, DnbError
from dnb.io.parquet.source import FileSource
from dnb.io.storage.hive import partition_of
from dnb.io.storage.listing import Listing, PinnedFile
from dnb.io.storage.locations import accessing, locate, stamp
from dnb.io.text.delimited import DelimitedReader
from dnb.io.text.json_lines import JsonReader
from dnb.io.text.reader import StartAgainError, TextReader, kind_of_text
from dnb.io.text.settings import TextSettings

_GROUP_BYTES = 1 << 25


def are_text_files(listing: Listing) -> bool:
    """Whether the files are text rather than Parquet. A mix is refused: one kind is likely there by accident."""
    kinds = {kind_of_text(file.name) or "Parquet": file.name for file in reversed(listing.files)}
    if len(kinds) > 1:
        raise DnbError(
            f"{listing.name} mixes kinds of file, such as {' and '.join(kinds.values())}. Choose one with a glob "
            "such as '*.parquet'."
        )
    return "Parquet" not in kinds


def text_source(listing: Listing, settings: TextSettings, compression: str = "none") -> FileSource:
    """The files as a source. Its Parquet lies in this machine's temporary folder until the source is dropped."""
    folder = Path(tempfile.mkdtemp(prefix="dnb-"))
    try:
        paths = {file: folder / str(at) / partition_of(file.path) / "rows" for at, file in enumerate(listing.files)}
        write_parquet(listing, settings, paths, compression)
        local, _ = locate(folder)
        files = [file.copied(str(path), stamp(local.info(str(path)))) for file, path in paths.items()]
        source = FileSource(replace(listing, files=files, copies_in=str(folder)), None, settings.types)
    except BaseException:
        shutil.rmtree(folder)
        raise
    weakref.finalize(source, shutil.rmtree, folder, ignore_errors=True)
    return source


def write_parquet(listing: Listing, settings: TextSettings, paths: Mapping[PinnedFile, Path], compression: str) -> None:
    """Write each of some files as Parquet, at a local path."""
    filesystem, _ = locate(listing.url)
    reader = (JsonReader if kind_of_text(listing.files[0].name) == "json" else DelimitedReader)(filesystem, settings)
    while True:
        with suppress(StartAgainError), accessing(listing.url):
            for file, path in paths.items():
                try:
                    _write(reader, file, path, compression)
                except (EOFError, UnicodeError, OSError, LZMAError, BadZipFile) as error:
                    if getattr(error, "errno", None) or isinstance(error, FileNotFoundError | PermissionError):
                        raise
                    raise BadFileError(file.name, f"{file.name} is corrupt or cut short ({error})") from error
                except pa.ArrowNotImplementedError as error:
                    raise BadFileError(file.name, f"{file.name} holds what Parquet cannot ({error})") from error
            return reader.finish()


def _write(reader: TextReader, file: PinnedFile, path: Path, compression: str) -> None:
    first = next(tables := reader.tables(file))
    path.parent.mkdir(parents=True, exist_ok=True)
    texts = [field.name for field in first.schema if pa.types.is_dictionary(field.type) or field.type == pa.string()]
    options = {"use_dictionary": texts, "write_statistics": compression != "none", "write_page_checksum": True}
    with (
        pq.ParquetWriter(path, first.schema, compression=compression, store_schema=False, **options) as writer,
        ThreadPoolExecutor(1) as behind,  # One group is written while the next is parsed.
    ):
        writing = behind.submit(lambda: None)
        for run in runs_of(chain([first], tables), pa.Table.get_total_buffer_size, _GROUP_BYTES):
            writing.result()
            writing = behind.submit(lambda rows: writer.write_table(rows.unify_dictionaries()), pa.concat_tables(run))
        writing.result()
        writer.add_key_value_metadata({FORMATS_KEY: reader.formats()})
