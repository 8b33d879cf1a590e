"""`dnb ingest`: a source, checked, as a folder with its manifest and, for text files, their rows as typed Parquet."""

import posixpath
import re
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from dnb.counting.batch import Batch
from dnb.data.files import FileSource
from dnb.data.folder import Folder, to_json
from dnb.data.hive import partition_of
from dnb.data.listing import PinnedFile, list_files
from dnb.data.storage import check_outside, is_hidden, shown
from dnb.data.text.convert import is_text, text_source
from dnb.data.text.reading import Wanted
from dnb.engines.engine import Engine
from dnb.errors import DnbError
from dnb.pipeline.digests import digest
from dnb.pipeline.ingest import manifest

_MANIFEST = "_manifest.json"
_OUR_FILE = re.compile(r"(.*/)?ingested-\d{6,}-[0-9a-f]{8}\.parquet")


def ingest_into(location: str, destination: str, wanted: Wanted, engine: Engine) -> dict[str, Any]:
    """Read all of a source, and only then write into the folder. Parquet is not copied."""
    check_outside(destination, location, "The destination")
    listing, folder = list_files(location), Folder(destination)
    earlier = _earlier_files(folder, destination, alone=is_text(listing))
    if is_text(listing):
        source = text_source(listing, wanted, compression="zstd")
        files = {_name_of(file, number): Path(file.path) for number, file in enumerate(source.files)}
    else:
        source, files = FileSource(listing), {}
        engine.map(source.scan(source.columns), _drain, "Checking")
    _replace(folder, earlier, files, found := manifest(source))
    return found


def _earlier_files(folder: Folder, destination: str, alone: bool) -> list[str]:
    """Those of an earlier ingest. Rows must be `alone` in their folder, since a reader takes all that is there."""
    names = [name for name in folder.files_before_writing() if not is_hidden(name)]
    foreign = [name for name in names if alone and not _OUR_FILE.fullmatch(name)]
    if folder.exists(_MANIFEST) and not re.match(rb'\{"format_version": \d+, "source": ', folder.read(_MANIFEST)):
        foreign.append(_MANIFEST)
    if foreign:
        raise DnbError(f"{shown(destination)} holds {foreign[0]}, which dnb did not write. Choose an empty folder.")
    return list(filter(_OUR_FILE.fullmatch, names))


def _name_of(file: PinnedFile, number: int) -> str:
    """Names keep the source's order and its partitions."""
    name = f"ingested-{number:06}-{digest(file.name, file.source_stamp)[:8]}.parquet"
    return posixpath.join(partition_of(file.name), name)


def _replace(folder: Folder, earlier: list[str], files: Mapping[str, Path], found: Mapping[str, Any]) -> None:
    """Stage the files where readers do not look. The manifest comes last, and so marks the folder as whole."""
    staging = f"_dnb-staging-{uuid.uuid4().hex}"
    try:
        for name, path in files.items():
            folder.put(f"{staging}/{name}", path)
        folder.remove([_MANIFEST])
        folder.remove(earlier)
        folder.move([(f"{staging}/{name}", name) for name in files])
        folder.write(_MANIFEST, to_json(found))
    finally:
        folder.remove(files, under=staging)


def _drain(batches: Iterable[Batch]) -> None:
    for _ in batches:
        pass
