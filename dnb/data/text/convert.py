"""From text files to Parquet."""

import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from lzma import LZMAError
from pathlib import Path
from zipfile import BadZipFile

import pyarrow as pa
import pyarrow.parquet as pq

from dnb.data.files import FileSource
from dnb.data.hive import partition_of
from dnb.data.listing import Listing, PinnedFile
from dnb.data.storage import accessing, locate, stamp
from dnb.data.text.delimited import DelimitedReader
from dnb.data.text.json_lines import JsonReader
from dnb.data.text.reading import StartAgainError, Wanted
from dnb.data.text.streams import text_format
from dnb.errors import BadFileError, DnbError

_GROUP_BYTES = 1 << 25


def is_text(listing: Listing) -> bool:
    """Whether the files are text rather than Parquet. A mix is refused: one kind is likely there by accident."""
    kinds = {text_format(file.name) or "Parquet": file.name for file in reversed(listing.files)}
    if len(kinds) > 1:
        raise DnbError(
            f"{listing.name} mixes kinds of file, such as {' and '.join(kinds.values())}. Choose one with a glob "
            "such as '*.parquet'."
        )
    return "Parquet" not in kinds


def text_source(listing: Listing, wanted: Wanted, compression: str = "none") -> FileSource:
    """The files as a source. Its Parquet lies in this machine's temporary folder until the source is dropped."""
    folder = Path(tempfile.mkdtemp(prefix="dnb-"))
    try:
        paths = {
            file: folder / str(number) / partition_of(file.path) / "rows" for number, file in enumerate(listing.files)
        }
        write_parquet(listing, wanted, paths, compression)
        local, _ = locate(folder)
        files = [file.copied(str(path), stamp(local.info(str(path)))) for file, path in paths.items()]
        source = FileSource(replace(listing, files=files, copies_in=str(folder)))
    except BaseException:
        shutil.rmtree(folder)
        raise
    weakref.finalize(source, shutil.rmtree, folder, ignore_errors=True)
    return source


def write_parquet(listing: Listing, wanted: Wanted, paths: Mapping[PinnedFile, Path], compression: str) -> None:
    """Write each of some files as Parquet, at a local path."""
    filesystem, _ = locate(listing.url)
    reader = (JsonReader if text_format(listing.files[0].name) == "json" else DelimitedReader)(filesystem, wanted)
    while True:
        with suppress(StartAgainError), accessing(listing.url):
            for file, path in paths.items():
                try:
                    _write(reader.tables(file), path, compression)
                except (EOFError, UnicodeError, OSError, LZMAError, BadZipFile) as error:
                    if getattr(error, "errno", None) or isinstance(error, FileNotFoundError | PermissionError):
                        raise
                    raise BadFileError(file.name, f"{file.name} is corrupt or cut short ({error})") from error
                except pa.ArrowNotImplementedError as error:
                    raise BadFileError(file.name, f"{file.name} holds what Parquet cannot ({error})") from error
            return reader.finish()


def _write(tables: Iterator[pa.Table], path: Path, compression: str) -> None:
    first = next(tables)
    path.parent.mkdir(parents=True, exist_ok=True)
    texts = [field.name for field in first.schema if pa.types.is_dictionary(field.type) or field.type == pa.string()]
    options = {"use_dictionary": texts, "write_statistics": compression != "none", "write_page_checksum": True}
    with (
        pq.ParquetWriter(path, first.schema, compression=compression, store_schema=False, **options) as writer,
        ThreadPoolExecutor(1) as behind,  # One group is written while the next is parsed.
    ):
        writing = behind.submit(lambda: None)
        for group in _groups(first, tables):
            writing.result()
            writing = behind.submit(lambda rows: writer.write_table(rows.unify_dictionaries()), group)
        writing.result()


def _groups(first: pa.Table, rest: Iterable[pa.Table]) -> Iterator[pa.Table]:
    waiting = [first]
    for table in rest:
        if sum(one.get_total_buffer_size() for one in waiting) > _GROUP_BYTES:
            yield pa.concat_tables(waiting)
            waiting = []
        waiting.append(table)
    yield pa.concat_tables(waiting)
