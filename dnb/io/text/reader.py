"""What the readers of both kinds of text file share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import asdict, replace

import pyarrow as pa
from fsspec import AbstractFileSystem

from dnb.dataset.inputs import TextFormat, formats_to_json
from dnb.dataset.names import folded
from dnb.errors import DnbError, option
from dnb.io.storage.listing import PinnedFile
from dnb.io.text import values
from dnb.io.text.settings import TextSettings
from dnb.io.text.streams import sample_text
from dnb.io.text.values import Form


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
        """The record of how the last file was read."""
        own = {
            folded(key): {"day_first": form.day_first}
            for key, form in self._forms.items()
            if form.day_first is not None
        }
        return formats_to_json(
            self._format, own | {key: {**own.get(key, {}), "time_zone": "UTC"} for key in sorted(self._zoned)}
        )

    def finish(self) -> None:
        """Raise if, after every row, a column's dates could be either way round and its earlier order cannot say."""
        orders = [(form.day_first, self._settings.before(key).day_first) for key, form in self._forms.items()]
        has_changed = any({now, before} == {True, False} for now, before in orders)
        for key, (name, file, example) in self._ambiguous.items():
            is_settled = self._forms[key].day_first is not None or (
                self._settings.before(name).day_first is not None and not has_changed
            )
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
