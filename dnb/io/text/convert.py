"""Text files as a source. This machine converts them once; a cluster's workers convert them in each pass."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from os import cpu_count

import pyarrow as pa

from dnb.dataset.inputs import TextFormat
from dnb.dataset.reduction import Engine
from dnb.errors import BadFileError, SourceChangedError
from dnb.io.parquet.reader import Footer, RowGroups
from dnb.io.parquet.source import FileSource
from dnb.io.spill import Spill
from dnb.io.storage.listing import Listing, PinnedFile
from dnb.io.text.reader import Reading, check_readings, read_tables
from dnb.io.text.settings import TextSettings
from dnb.io.text.values import EMPTY, Form
from dnb.names import folded
from dnb.progress import logger

_THREADS = min(cpu_count() or 1, 8)


@dataclass(frozen=True, eq=False)
class _Parsing:
    """Reads files from the `forms` and the `format` that those before them showed."""

    url: str
    settings: TextSettings
    forms: Mapping[str, Form]
    format: TextFormat
    in_memory: bool = False

    def read(self, file: PinnedFile, keep: Callable[[pa.Table], None] = lambda _: None, threads: int = 1) -> Reading:
        for table in read_tables(
            self.url, file, self.settings, reading := Reading(dict(self.forms), self.format), threads
        ):
            keep(table)
        return reading

    def tables(self, span: RowGroups) -> Iterator[pa.Table]:
        return read_tables(self.url, span.file, self.settings, Reading(dict(self.forms), self.format), 1)

    def after(self, reading: Reading) -> "_Parsing":
        forms = {**self.forms, **{key: self.forms.get(key, EMPTY) | form for key, form in reading.forms.items()}}
        return replace(self, forms=forms, format=reading.format if reading.format.decimal == "," else self.format)


def text_source(listing: Listing, settings: TextSettings, engine: Engine | None = None) -> FileSource:
    """The files as a source. One is read again only if a later value shows that a column is text, say."""
    parsing, readings = _Parsing(listing.url, settings, {}, settings.before()), dict[PinnedFile, Reading]()
    cluster, spill = engine if engine and engine.is_cluster and len(listing.files) > 1 else None, Spill()
    waiting = listing.files
    while waiting:
        before = parsing.forms
        for files in [waiting[:1], waiting[1:]] if cluster else [[one] for one in waiting]:
            try:
                found = cluster.each(files, parsing.read, "Converting text") if cluster else None
            except SourceChangedError:
                return text_source(listing, settings)  # The files may be on this machine alone.
            for at, file in enumerate(files):
                readings[file] = found[at] if found else parsing.read(file, spill.start(file), _THREADS)
                parsing = parsing.after(readings[file])
        waiting = [file for file in listing.files if readings[file].is_stale(parsing.forms)]
        if waiting and parsing.forms == before:
            raise BadFileError(
                waiting[0].name, f"A column of {waiting[0].name} holds text, and also other kinds of value"
            )
    check_readings(readings, parsing.forms, settings)
    for note in [note for reading in readings.values() for note in reading.notes][:20]:
        logger.warning("%s", note)

    def footer(file: PinnedFile, reading: Reading) -> Footer:
        forms = {key: parsing.forms[key] for key in reading.names}
        orders = {
            folded(key): {"day_first": form.day_first} for key, form in forms.items() if form.day_first is not None
        }
        schema = pa.schema({reading.names[key]: form.type for key, form in forms.items()})
        record = json.dumps({"file": asdict(reading.format), "columns": orders})
        return Footer(schema, set(), [reading.rows] if cluster else spill.group_rows(file), record)

    footers = {file: footer(file, readings[file]) for file in listing.files}
    return FileSource(listing, footers, settings.types, parsing if cluster else spill)
