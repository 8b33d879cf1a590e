"""Reading text files as typed tables, a block on each thread."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from itertools import chain
from lzma import LZMAError
from zipfile import BadZipFile

import pyarrow as pa

from dnb.dataset.inputs import TextFormat
from dnb.dataset.types import Kind, common_type
from dnb.errors import BadFileError, option
from dnb.io.parquet.reader import RowGroups
from dnb.io.storage.listing import PinnedFile, opened
from dnb.io.storage.locations import BYTES_AT_ONCE, locate, overlapped
from dnb.io.text import values
from dnb.io.text.columns import ROWS_FOR_FORMS, Column, Typed
from dnb.io.text.delimited import Delimited
from dnb.io.text.json_lines import JsonLines, is_json
from dnb.io.text.settings import TextSettings
from dnb.io.text.streams import Text, texts_in
from dnb.io.text.values import EMPTY, TEXT, Form
from dnb.names import folded, keys_of


@dataclass
class Reading:
    """How a file was read, and what it showed. It starts from the `forms` and the `format` of the files before."""

    forms: dict[str, Form]  # by the column's key
    format: TextFormat
    names: dict[str, str] = field(default_factory=dict)  # by key: the file's own columns
    used: set[tuple[str, Form]] = field(default_factory=set)  # in any block
    rows: int = 0
    labels: dict[str, str | float] = field(default_factory=dict)  # by spelling: its lower case, or its number
    notes: list[str] = field(default_factory=list)

    def add(self, key: str, column: Column, typed: Typed) -> None:
        """Note what a block's cells showed."""
        if typed.labels and len(self.labels) < ROWS_FOR_FORMS:
            self.labels.update(zip(*(some[:ROWS_FOR_FORMS].to_pylist() for some in typed.labels), strict=True))
        if (key, typed.form) in self.used:
            return
        earlier, form = self.forms.get(key, EMPTY), typed.form
        if column.is_json and TEXT not in (earlier, form) and common_type(earlier.type, form.type) is None:
            problem = f"Field {column.name!r} of {column.file} is both {earlier.type} and {form.type}"
            raise BadFileError(column.file, problem)
        self.names.setdefault(key, column.name)
        self.used.add((key, form))
        self.forms[key] = earlier | form


@dataclass(frozen=True, eq=False)
class TextReader:
    """Reads files from the `forms` and the `format` that those before them showed. Workers get a copy."""

    url: str
    settings: TextSettings
    forms: Mapping[str, Form]
    format: TextFormat
    in_memory: bool = False

    def read(self, file: PinnedFile, keep: Callable[[pa.Table], None] = lambda _: None, threads: int = 1) -> Reading:
        """Give each of a file's tables to `keep`."""
        reading = Reading(dict(self.forms), self.format)
        for table in self._tables(file, reading, threads):
            keep(table)
        return reading

    def tables(self, span: RowGroups) -> Iterator[pa.Table]:
        """A file's tables, parsed anew."""
        return self._tables(span.file, Reading(dict(self.forms), self.format), 1)

    def after(self, reading: Reading) -> "TextReader":
        """The reader for the next file."""
        forms = {**self.forms, **{key: self.forms.get(key, EMPTY) | form for key, form in reading.forms.items()}}
        return replace(self, forms=forms, format=reading.format if reading.format.decimal == "," else self.format)

    def _tables(self, file: PinnedFile, reading: Reading, threads: int) -> Iterator[pa.Table]:
        filesystem, settings = locate(self.url)[0], self.settings
        encodings = settings.options.encoding, settings.before().encoding
        with ExitStack() as files:
            try:
                for text in texts_in(lambda: files.enter_context(opened(filesystem, file)), file.name, *encodings):
                    yield from _tables_of(text, settings, reading, threads)
            except BadFileError as error:
                raise BadFileError(file.name, *error.args[1:]) from error
            except (UnicodeError, pa.ArrowInvalid, EOFError, OSError, LZMAError, BadZipFile) as error:
                if getattr(error, "errno", None) or isinstance(error, FileNotFoundError | PermissionError):
                    raise
                cause = f"is corrupt or cut short ({error})"
                if isinstance(error, UnicodeError) or "UTF8" in str(error):
                    cause = f"is not all in one encoding, or needs {option('encoding')}"
                raise BadFileError(file.name, f"{file.name} {cause}") from error


def _tables_of(text: Text, settings: TextSettings, reading: Reading, threads: int) -> Iterator[pa.Table]:
    """The first block settles the text's format and its columns' forms, so that the others can be typed apart."""
    forms, format_ = dict(reading.forms), replace(TextFormat(**asdict(settings.options)), encoding=text.encoding)
    column_of = cache(partial(Column, file=text.name, settings=settings, format_=format_, is_json=is_json(text)))

    def is_text(name: str, type_: pa.DataType) -> bool:
        is_code = column_of(name).is_verbatim and type_ != pa.int64()
        return is_code or column_of(name).kind is Kind.TEXT or forms.get(folded(name)) == TEXT

    def typed(cells: dict[str, pa.Array]) -> list[tuple[str, Column, Typed]]:
        columns = zip(keys_of(cells), map(column_of, cells), strict=True)
        return [(key, column, column.typed(cells[column.name], forms.get(key, EMPTY))) for key, column in columns]

    parser = JsonLines(text, is_text) if is_json(text) else Delimited(text, settings, reading.notes)
    blocks = parser.blocks()
    cells = parser.parse(next(blocks))
    if isinstance(parser, Delimited):
        if reading.names and reading.names.keys() != set(keys_of(cells)):
            raise BadFileError(text.name, f"{text.name} has other columns than those before it", "Save it apart.")
        separator, format_.header = parser.layout.separator, parser.layout.header is not None
        format_.width = None if format_.header else len(cells)
        format_.separator = separator if len(cells) > 1 else None
        samples = {column_of(name): column for name, column in cells.items()}
        format_.decimal = format_.decimal or _decimal_mark(samples, separator, reading.format)
    reading.format, first = format_, typed(cells)
    forms |= {key: forms.get(key, EMPTY) | found.form for key, _, found in first}
    calls = (partial(lambda block: typed(parser.parse(block)), block) for block in blocks)
    later = overlapped((call, BYTES_AT_ONCE // threads) for call in calls)  # A block takes a thread's share.

    strays, examples, missing = dict[str, str](), dict[str, str](), Counter[str]()
    for block in chain([first], later):
        for key, column, found in block:
            reading.add(key, column, found)
            if found.stray:
                strays.setdefault(column.name, found.stray)
            if found.marks:
                examples.setdefault(column.name, found.marks[0].as_py())
                missing[column.name] += len(found.marks)
        table = pa.table({column.name: found.cells for _, column, found in block})
        reading.rows += len(table)
        yield table
    if strays:
        places = [f"{parser.place_of(name, stray)} has {stray!r} in column {name!r}" for name, stray in strays.items()]
        problem = "; and ".join(text.name + place for place in places)
        loose = [name for name in strays if not column_of(name).kind]
        fix = f", or if they are all labels, add {option('categorical', loose[0])}" if loose else ""
        raise BadFileError(text.name, f"{problem}, among numbers or dates", f"Correct that{fix}.")
    for name, count in missing.items():
        note = f"In column {name!r} of {text.name}, {count:,} cells such as {examples[name]!r} are missing."
        reading.notes.append(note)


def _decimal_mark(columns: Mapping[Column, pa.Array], separator: str, before: TextFormat) -> str | None:
    """The file's decimal mark, from all of its numeric columns, since most cells do not show it."""
    points_may_group = separator == ";" or before.decimal == ","  # as is the custom with semicolons
    samples = {one: cells.drop_null()[:ROWS_FOR_FORMS] for one, cells in columns.items() if not one.is_verbatim}
    found = {column: values.decimal_mark(cells, points_may_group) for column, cells in samples.items()}
    shown = {mark for column, (mark, _) in found.items() if mark and column.matters}
    earlier = before.decimal if before.separator in (None, separator) or len(columns) == 1 else None
    if earlier and (earlier in shown or not shown):
        return earlier
    marks = [mark for mark, _ in found.values() if mark]
    for column, (own, doubtful) in found.items():
        if doubtful and (not marks or (earlier and not own)) and column.matters:
            raise values.unclear_mark(doubtful, column.name, column.file)
    return max(".,", key=marks.count) if marks else None
