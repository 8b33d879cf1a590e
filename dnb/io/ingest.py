"""`dnb ingest`: a source, checked, as a folder with its manifest and, for text files, their rows as typed Parquet."""

import posixpath
import re
from collections.abc import Iterable
from typing import Any

from dnb.dataset.batch import Batch
from dnb.dataset.reduction import Engine
from dnb.io.formats import are_text_files
from dnb.io.parquet.source import FileSource
from dnb.io.parquet.writer import write_copies
from dnb.io.storage.hive import partition_of
from dnb.io.storage.listing import PinnedFile, digest
from dnb.io.storage.locations import check_outside
from dnb.io.storage.staging import StagedFolder
from dnb.io.tables.detection import source_files
from dnb.io.text.convert import text_source
from dnb.io.text.settings import TextSettings
from dnb.options import Location

_MANIFEST = "_manifest.json"
_OUR_FILE = re.compile(r"(.*/)?ingested-\d{6,}-[0-9a-f]{8}\.parquet")


def ingest_into(location: Location, destination: Location, settings: TextSettings, engine: Engine) -> dict[str, Any]:
    """Read all of a source, and only then write into the folder. Parquet is not copied."""
    check_outside(destination, location, "The destination")
    listed = source_files(location)
    out = StagedFolder(destination, _OUR_FILE, _MANIFEST, alone=(is_text := are_text_files(listed)))
    out.earlier_files()
    if out.folder.exists(_MANIFEST) and not re.match(
        rb'\{"format_version": \d+, "source": ', out.folder.read(_MANIFEST)
    ):
        raise out.foreign(_MANIFEST)
    if is_text:
        source = text_source(listed, settings, engine)
        copies = {file: _name_of(file, number) for number, file in enumerate(source.files)}
    else:
        source, copies = FileSource(listed), {}
        engine.map(source.scan(source.columns), _drain, "Checking")
    if not source.rows:
        raise source.no_rows()
    with out.staging() as staging:
        write_copies(source, {file: posixpath.basename(name) for file, name in copies.items()}, staging, engine)
        out.commit({posixpath.basename(name): name for name in copies.values()}, manifest := source.manifest())
    return manifest


def _name_of(file: PinnedFile, number: int) -> str:
    """Names keep the source's order and its partitions."""
    name = f"ingested-{number:06}-{digest(file.name, file.source_stamp)[:8]}.parquet"
    return posixpath.join(partition_of(file.name), name)


def _drain(batches: Iterable[Batch]) -> None:
    for _ in batches:
        pass
