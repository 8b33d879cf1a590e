"""Opening text files, and what the readers of both kinds share."""

import codecs
import io
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import PurePosixPath
from typing import Any

import charset_normalizer
import pyarrow as pa
from fsspec import AbstractFileSystem

from dnb.dataset.inputs import TextFormat
from dnb.errors import BadFileError, DnbError, option
from dnb.io.storage.listing import PinnedFile
from dnb.io.storage.locations import is_local
from dnb.io.text import values
from dnb.io.text.settings import TextSettings
from dnb.io.text.values import Form
from dnb.names import folded

SAMPLE_BYTES = 1 << 20

_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv", ".txt", ".data", ".dat"), "delimited"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json"),
}
_ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_OTHER_CODECS = {".xz": "xz", ".zip": "zip"}


class StartAgainError(Exception):
    """A column needs a wider type than the rows before were given."""


class TextReader(ABC):
    """Reads files as one stream: what it learns of a column in one holds for the next."""

    def __init__(self, filesystem: AbstractFileSystem, settings: TextSettings) -> None:
        self._filesystem, self._settings = filesystem, settings
        self._forms: dict[str, Form] = {}
        self._format = TextFormat()  # of the file that is being read
        self._zoned: set[str] = set()
        self._ambiguous: dict[str, tuple[str, str, str]] = {}  # a column, a file, and a date that could be either

    @abstractmethod
    def tables(self, file: PinnedFile) -> Iterator[pa.Table]:
        """A file's rows. Raises `StartAgainError` if those that were given so far, of any file, must be read anew."""

    def formats(self) -> str:
        """How the last file was read, as JSON: what its columns share, and by folded name what is each one's own."""
        orders = ((folded(key), form.day_first) for key, form in self._forms.items())
        own = {key: {"day_first": day_first} for key, day_first in orders if day_first is not None}
        zoned = {key: {**own.get(key, {}), "time_zone": "UTC"} for key in sorted(self._zoned)}
        return json.dumps({"file": asdict(self._format), "columns": own | zoned})

    def finish(self) -> None:
        """Raise if, after every row, a column's dates could be either way round and its earlier order cannot say."""
        orders = [(form.day_first, self._settings.before(key).day_first) for key, form in self._forms.items()]
        has_changed = any({now, before} == {True, False} for now, before in orders)
        for key, (name, file, example) in self._ambiguous.items():
            is_as_before = self._settings.before(name).day_first is not None and not has_changed
            is_settled = is_as_before or self._forms[key].day_first is not None
            if not is_settled and self._settings.matters(name, as_dates=True):
                raise DnbError(
                    f"The dates in column {name!r} of {file}, such as {example!r}, could have the day or the month "
                    f"first. Add {option('day_first', True)} or {option('day_first', False)}."
                )

    def _sample(self, file: PinnedFile) -> tuple[str, str]:
        """A file's encoding and its first lines."""
        options = self._settings.options
        encoding, text = sample_text(self._filesystem, file, options.encoding, self._settings.before().encoding)
        self._format = replace(TextFormat(**asdict(options)), encoding=encoding)
        return encoding, text

    def _find_form(self, name: str, cells: pa.Array, decimal: str) -> Form:
        form = values.find_form(cells, decimal, self._settings.options.day_first)
        return replace(form, calendars=form.calendars[::-1]) if self._settings.before(name).day_first is False else form

    def _convert(self, key: str, name: str, cells: pa.Array, decimal: str, file: PinnedFile) -> pa.Array:
        """Some trimmed cells of a column in the type of its form, which they may narrow."""
        typed, self._forms[key] = values.convert(cells, self._forms[key], decimal)
        if example := values.either_way(cells, self._forms[key]):
            self._ambiguous.setdefault(key, (name, file.name, example))
        if pa.types.is_timestamp(typed.type) and values.has_zone(cells[:100]):
            self._zoned.add(folded(key))
        return typed


def kind_of_text(name: str) -> str | None:
    """`delimited` or `json`, by a file's suffix under any compression's; None for Parquet."""
    path = PurePosixPath(name.lower())
    return _FORMATS.get((path.with_suffix("") if path.suffix in _ARROW_CODECS | _OTHER_CODECS else path).suffix)


@contextmanager
def open_bytes(filesystem: AbstractFileSystem, path: str) -> Iterator[Any]:
    """A file's content, decompressed."""
    suffix = PurePosixPath(path.lower()).suffix
    native = is_local(filesystem) and suffix not in _OTHER_CODECS
    with (
        pa.OSFile(path) if native else filesystem.open(path, compression=_OTHER_CODECS.get(suffix)) as file,
        pa.input_stream(file, compression=_ARROW_CODECS.get(suffix)) as stream,
    ):
        yield stream


def sample_text(
    filesystem: AbstractFileSystem, file: PinnedFile, encoding: str | None, before: str | None
) -> tuple[str, str]:
    """A file's encoding, and its first whole lines. If it is not Unicode, it is as `before`, or else Windows text."""
    name, legacy = file.name, None if before in (None, "utf-8", "utf-16") else before
    with open_bytes(filesystem, file.path) as stream:
        sample = stream.read(SAMPLE_BYTES)
    if len(sample) == SAMPLE_BYTES:
        end = max(sample.rfind(b"\n"), sample.rfind(b"\r")) + 1
        sample = sample[: end - end % 2]  # on a character's edge, in UTF-16 too
    if encoding is None:
        match = charset_normalizer.from_bytes(sample, cp_isolation=["utf_8", "utf_16", legacy or "cp1252"]).best()
        if not (encoding := match.encoding if match else legacy):
            raise BadFileError(name, f"{name} is not UTF-8, UTF-16 or cp1252 text, or needs {option('encoding')}")
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(sample).removeprefix("\ufeff")
    except (LookupError, UnicodeError) as error:
        raise DnbError(f"Cannot read {name} as {encoding} ({error}). Give the right {option('encoding')}.") from error
    return codecs.lookup(encoding).name.removesuffix("-sig"), text


def as_lines(stream: Any, encoding: str) -> io.TextIOWrapper:
    """A stream as text, with its line ends as they are."""
    return io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding, newline="")
