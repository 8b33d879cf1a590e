"""Reading text files as typed tables, a block on each thread."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from itertools import chain
from lzma import LZMAError
from typing import Any
from zipfile import BadZipFile

import pyarrow as pa
import pyarrow.compute as pc

from dnb.dataset.inputs import TextFormat
from dnb.dataset.types import common_type
from dnb.errors import BadFileError, option
from dnb.io.parquet.reader import RowGroups
from dnb.io.storage.listing import PinnedFile, opened
from dnb.io.storage.locations import locate
from dnb.io.text import values
from dnb.io.text.columns import ROWS_FOR_FORMS, Column, Typed
from dnb.io.text.delimited import Delimited
from dnb.io.text.json_lines import JsonLines, is_json
from dnb.io.text.settings import Role, TextSettings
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
    labels: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)

    def add(self, key: str, column: Column, typed: Typed) -> None:
        """Note what a block's cells showed."""
        if column.role.is_label and typed.form == TEXT:
            self.labels.update(typed.cells.dictionary[:ROWS_FOR_FORMS].to_pylist())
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
        filesystem, encodings = locate(self.url)[0], (self.settings.options.encoding, self.settings.before.encoding)
        with ExitStack() as files:
            try:
                for text in texts_in(lambda: files.enter_context(opened(filesystem, file)), file.name, *encodings):
                    yield from _tables_of(text, self.settings, reading, threads)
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
    forms, role_of = dict(reading.forms), cache(settings.role_of)

    def is_text(name: str, type_: pa.DataType) -> bool:
        role = role_of(name)
        return (role.is_verbatim and type_ != pa.int64()) or role.type == pa.string() or forms.get(folded(name)) == TEXT

    parser = JsonLines(text, is_text) if is_json(text) else Delimited(text, settings, reading.notes)
    blocks, format_ = parser.blocks(), TextFormat(**asdict(settings.options) | {"encoding": text.encoding})
    cells = parser.parse(next(blocks))
    if isinstance(parser, Delimited):
        if reading.names and reading.names.keys() != set(keys_of(cells)):
            raise BadFileError(text.name, f"{text.name} has other columns than those before it", "Save it apart.")
        separator, format_.header = parser.layout.separator, parser.layout.header is not None
        format_.width = None if format_.header else len(cells)
        format_.separator = separator if len(cells) > 1 else None
        format_.decimal = format_.decimal or _decimal_mark(cells, separator, reading.format, role_of, text.name)
    reading.format = format_
    column_of = cache(lambda name: Column(name, text.name, role_of(name), format_, isinstance(parser, JsonLines)))

    def typed(cells: dict[str, pa.Array], forms: Mapping[str, Form]) -> list[tuple[str, Column, Typed]]:
        columns = zip(keys_of(cells), map(column_of, cells), strict=True)
        return [(key, column, column.typed(cells[column.name], forms.get(key, EMPTY))) for key, column in columns]

    first = typed(cells, forms)
    settled = forms | {key: found.form for key, _, found in first}
    later = _in_order(lambda block: typed(parser.parse(block), settled), blocks, threads)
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
        places = (f"{text.name}{parser.place_of(*one)} has {one[1]!r} in column {one[0]!r}" for one in strays.items())
        loose = [name for name in strays if not role_of(name).type]
        fix = f", or if they are all labels, add {option('categorical', loose[0])}" if loose else ""
        raise BadFileError(text.name, f"{'; and '.join(places)}, among numbers or dates", f"Correct that{fix}.")
    for name, count in missing.items():
        note = f"In column {name!r} of {text.name}, {count:,} cells such as {examples[name]!r} are missing."
        reading.notes.append(note)


def _in_order(work: Callable[[Any], Any], blocks: Iterator[Any], threads: int) -> Iterator[Any]:
    """As a pool's `map`, which would read all the blocks ahead."""
    with ThreadPoolExecutor(threads) as pool:
        ahead = deque[Future[Any]]()
        for block in blocks:
            ahead.append(pool.submit(work, block))
            if len(ahead) > threads:
                yield ahead.popleft().result()
        yield from (one.result() for one in ahead)


def _decimal_mark(
    columns: Mapping[str, pa.Array], separator: str, before: TextFormat, role_of: Callable[[str], Role], file: str
) -> str | None:
    """The file's decimal mark, from all of its numeric columns, since most cells do not show it."""
    points_may_group = separator == ";" or before.decimal == ","  # as is the custom with semicolons
    samples = {name: cells.drop_null()[:ROWS_FOR_FORMS].unique() for name, cells in columns.items()}
    found = {
        name: values.decimal_mark(pc.utf8_trim_whitespace(cells), points_may_group)
        for name, cells in samples.items()
        if not role_of(name).is_verbatim
    }
    shown = {mark for name, (mark, _) in found.items() if mark and role_of(name).matters}
    earlier = before.decimal if before.separator in (None, separator) or len(columns) == 1 else None
    if earlier and (earlier in shown or not shown):
        return earlier
    marks = [mark for mark, _ in found.values() if mark]
    for name, (own, doubtful) in found.items():
        if doubtful and (not marks or (earlier and not own)) and role_of(name).matters:
            raise values.unclear_mark(doubtful, name, file)
    return max(".,", key=marks.count) if marks else None
