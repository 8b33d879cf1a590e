"""Text files as a source. This machine converts them once; a cluster's workers convert them in each pass."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from os import cpu_count

import pyarrow as pa

from dnb.dataset.reduction import Engine
from dnb.errors import BadFileError, DnbError, SourceChangedError, listing, option
from dnb.io.parquet.footer import Footer
from dnb.io.parquet.source import FileSource
from dnb.io.spill import Spill
from dnb.io.storage.listing import Listing, PinnedFile
from dnb.io.text.reader import Reading, TextReader
from dnb.io.text.settings import TextSettings
from dnb.io.text.values import Form
from dnb.names import folded
from dnb.progress import logger

_THREADS, _MOST_NOTES = min(cpu_count() or 1, 8), 20


def text_source(listed: Listing, settings: TextSettings, engine: Engine | None = None) -> FileSource:
    """The files as a source. One is read again only if a later value shows that a column is text, say."""
    reader, readings = TextReader(listed.url, settings, {}, settings.before()), dict[PinnedFile, Reading]()
    cluster = engine if engine and engine.is_cluster and len(listed.files) > 1 else None
    spill, waiting = Spill(), listed.files
    while waiting:
        before = reader.forms
        for files in [waiting[:1], waiting[1:]] if cluster else [[one] for one in waiting]:
            try:
                found = cluster.each(files, reader.read, "Converting text") if cluster else None
            except SourceChangedError:
                return text_source(listed, settings)  # The files may be on this machine alone.
            for at, file in enumerate(files):
                readings[file] = found[at] if found else reader.read(file, spill.start(file), _THREADS)
                reader = reader.after(readings[file])
        waiting = [file for file in listed.files if _is_stale(readings[file], reader.forms)]
        if waiting and reader.forms == before:
            name = waiting[0].name
            raise BadFileError(name, f"A column of {name} holds text, and also other kinds of value")
    _check_dates(readings, reader.forms, settings)
    _check_labels(readings, settings.target)
    for note in [note for reading in readings.values() for note in reading.notes][:_MOST_NOTES]:
        logger.warning("%s", note)
    footers = {
        file: _footer(reading, reader.forms, [reading.rows] if cluster else spill.group_rows(file))
        for file, reading in readings.items()
    }
    return FileSource(listed, footers, settings.types, reader if cluster else spill)


def _is_stale(reading: Reading, final: Mapping[str, Form]) -> bool:
    return not all(form.serves_for(final[key]) for key, form in reading.used)


def _footer(reading: Reading, final: Mapping[str, Form], group_rows: list[int]) -> Footer:
    forms = {name: final[key] for key, name in reading.names.items()}
    orders = {folded(name): {"day_first": form.day_first} for name, form in forms.items() if form.day_first is not None}
    record = json.dumps({"file": asdict(reading.format), "columns": orders})
    return Footer(pa.schema({name: form.type for name, form in forms.items()}), set(), group_rows, record)


def _check_dates(readings: Mapping[PinnedFile, Reading], final: Mapping[str, Form], settings: TextSettings) -> None:
    """Raise if, after every row, dates could be either way round. Training settles it, unless some have changed."""
    has_changed = any({form.day_first, settings.before(key).day_first} == {True, False} for key, form in final.items())
    for file, reading in readings.items():
        for key, name in reading.names.items():
            is_open = len(final[key].calendars) > 1 and (settings.before(name).day_first is None or has_changed)
            if is_open and reading.forms[key].doubt and settings.matters(name, as_dates=True):
                raise DnbError(
                    f"The dates in column {name!r} of {file.name}, such as {reading.forms[key].doubt!r}, could have "
                    f"the day or the month first. Add {option('day_first', True)} or {option('day_first', False)}."
                )


def _check_labels(readings: Mapping[PinnedFile, Reading], target: str | None) -> None:
    """Raise if two spellings of a label could be one class or two."""
    spellings = dict[str | float, str]()
    for file, reading in readings.items():
        for label, key in sorted(reading.labels.items()):
            if (other := spellings.setdefault(key, label)) == label:
                continue
            doubt = f"are one number. Spell them alike, or for two classes, add {option('categorical', target)}"
            if isinstance(key, str):
                lower, keep = option("label_case", "lower"), option("label_case", "keep")
                doubt = f"differ only in case. Add {lower} for one class, or {keep}"
            raise DnbError(f"The labels {listing([other, label])} in column {target!r} of {file.name} {doubt}.")
