"""Reading one text file as typed tables, a block on each thread, and checking that nothing in it was ambiguous."""

import re
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from lzma import LZMAError
from typing import Any
from zipfile import BadZipFile

import pyarrow as pa
import pyarrow.compute as pc

from dnb.dataset.inputs import TextFormat
from dnb.dataset.types import common_type
from dnb.errors import BadFileError, DnbError, listing, option
from dnb.io.storage.listing import PinnedFile, opened
from dnb.io.storage.locations import locate
from dnb.io.text import values
from dnb.io.text.columns import ROWS_FOR_FORMS, Typed, Typer
from dnb.io.text.delimited import Delimited
from dnb.io.text.json_lines import JsonLines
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
    used: set[tuple[str, Form, bool]] = field(default_factory=set)  # in any block, and whether there was doubt
    rows: int = 0
    labels: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)

    def is_stale(self, final: Mapping[str, Form]) -> bool:
        """Whether the file must be read again, since its columns have turned out to need other forms."""
        return not all(form.serves_for(final[key]) for key, form, _ in self.used)


def read_tables(
    url: str, file: PinnedFile, settings: TextSettings, reading: Reading, threads: int
) -> Iterator[pa.Table]:
    """A file's rows. `reading` is complete once they all have been taken."""
    filesystem, encodings = locate(url)[0], (settings.options.encoding, settings.before().encoding)
    with ExitStack() as files:
        try:
            for text in texts_in(lambda: files.enter_context(opened(filesystem, file)), file.name, *encodings):
                yield from _tables(text, settings, reading, threads)
        except BadFileError as error:
            raise BadFileError(file.name, *error.args[1:]) from error
        except (UnicodeError, pa.ArrowInvalid, EOFError, OSError, LZMAError, BadZipFile) as error:
            if getattr(error, "errno", None) or isinstance(error, FileNotFoundError | PermissionError):
                raise
            is_encoding = isinstance(error, UnicodeError) or "UTF8" in str(error)
            why = (
                f"is not all in one encoding, or needs {option('encoding')}"
                if is_encoding
                else f"is corrupt or cut short ({error})"
            )
            raise BadFileError(file.name, f"{file.name} {why}") from error


def _tables(text: Text, settings: TextSettings, reading: Reading, threads: int) -> Iterator[pa.Table]:
    start, before, layout = dict(reading.forms), reading.format, None

    def is_text(name: str, type_: pa.DataType) -> bool:
        is_code = settings.is_verbatim(name) and type_ != pa.int64()
        return is_code or start.get(folded(name)) == TEXT or settings.type_of(name) == pa.string()

    is_json = bool(re.match(r'\s*\{\s*["\'}]', text.sample)) or text.name.lower().endswith(
        (".json", ".jsonl", ".ndjson")
    )
    if is_json and text.sample.lstrip()[:1] not in "{":
        raise BadFileError(text.name, f"{text.name} is not JSON Lines, which has one object on each line")
    parser = JsonLines(text, is_text) if is_json else Delimited(text, settings)
    blocks = parser.blocks()
    first, reading.format = (
        parser.parse(next(blocks)),
        replace(TextFormat(**asdict(settings.options)), encoding=text.encoding),
    )
    if isinstance(parser, Delimited):
        layout = parser.layout
        if reading.names and reading.names.keys() != set(keys_of(layout.names)):
            raise BadFileError(text.name, f"{text.name} has other columns than those before it", "Save it apart.")
        decimal = settings.options.decimal or _decimal_mark(first, layout.separator, before, settings, text.name)
        shape = {
            "width": None if layout.header else len(first),
            "separator": layout.separator if len(first) > 1 else None,
        }
        reading.format = replace(reading.format, header=layout.header is not None, decimal=decimal, **shape)  # type: ignore[arg-type]
    typed = (typer := Typer(settings, start, reading.format, text.name, is_json))(first)
    typer = replace(typer, forms=start | typed.forms)

    strays, marks = dict[str, str](), Counter[tuple[str, str]]()
    for found in _in_order(typed, lambda block: typer(parser.parse(block)), blocks, threads):
        strays, marks = strays | found.strays | strays, marks + found.marks
        for (name, cells), (key, form) in zip(found.columns.items(), found.forms.items(), strict=True):
            earlier = reading.forms.get(key, EMPTY)
            if is_json and TEXT not in (earlier, form) and common_type(earlier.type, form.type) is None:
                raise BadFileError(text.name, f"Field {name!r} of {text.name} is both {earlier.type} and {form.type}")
            reading.names.setdefault(key, name)
            reading.used.add((key, form, bool(form.doubt)))
            reading.forms[key] = earlier | form
            if form == TEXT and folded(name) == folded(settings.target or ""):
                reading.labels.update(cells.dictionary[:10_000].to_pylist())
        reading.rows += len(table := pa.table(found.columns))
        yield table
    if strays:
        named = [f"{parser.place_of(name, value)} has {value!r} in column {name!r}" for name, value in strays.items()]
        loose = [name for name in strays if settings.type_of(name) is None]
        fix = "Correct that" + (
            f", or if they are all labels, add {option('categorical', loose[0])}." if loose else "."
        )
        raise BadFileError(text.name, f"{text.name}{f'; and {text.name}'.join(named)}, among numbers or dates", fix)
    reading.notes += parser.notes
    reading.notes += [
        f"In column {name!r} of {text.name}, {count:,} cells such as {mark!r} are missing."
        for (name, mark), count in marks.items()
    ]


def _in_order(first: Typed, work: Callable[[Any], Typed], blocks: Iterator[Any], threads: int) -> Iterator[Typed]:
    with ThreadPoolExecutor(threads) as pool:
        ahead = deque[Future[Typed]]()
        yield first
        for block in blocks:
            ahead.append(pool.submit(work, block))
            yield from [ahead.popleft().result()] if len(ahead) > threads else ()
        yield from (one.result() for one in ahead)


def _decimal_mark(
    columns: Mapping[str, pa.Array], separator: str, before: TextFormat, settings: TextSettings, name: str
) -> str | None:
    """The file's decimal mark, from all of its numeric columns, since most cells do not show it."""
    points_may_group = separator == ";" or before.decimal == ","  # as is the custom with semicolons
    numeric = {one: cells for one, cells in columns.items() if not settings.is_verbatim(one)}
    samples = {
        one: pc.utf8_trim_whitespace(cells.drop_null()[:ROWS_FOR_FORMS].unique()) for one, cells in numeric.items()
    }
    found = {one: values.decimal_mark(cells, points_may_group) for one, cells in samples.items()}
    shown = {mark for one, (mark, _) in found.items() if mark and settings.matters(one)}
    earlier = before.decimal if before.separator in (None, separator) or len(columns) == 1 else None
    if earlier and (earlier in shown or not shown):
        return earlier
    marks = [mark for mark, _ in found.values() if mark]
    for one, (own, doubtful) in found.items():
        if doubtful and (not marks or (earlier and not own)) and settings.matters(one):
            raise values.unclear_mark(doubtful, one, name)
    return max(".,", key=marks.count) if marks else None


def check_readings(readings: Mapping[PinnedFile, Reading], forms: Mapping[str, Form], settings: TextSettings) -> None:
    """Raise if, after every row, dates could be either way round, or labels differ only in case."""
    has_changed = any({form.day_first, settings.before(key).day_first} == {True, False} for key, form in forms.items())
    labels: dict[str, str] = {}
    for file, reading in readings.items():
        for key, name in reading.names.items():
            is_open = len(forms[key].calendars) > 1 and (settings.before(name).day_first is None or has_changed)
            if is_open and (doubt := reading.forms[key].doubt) and settings.matters(name, as_dates=True):
                raise DnbError(
                    f"The dates in column {name!r} of {file.name}, such as {doubt!r}, could have the day or the month "
                    f"first. Add {option('day_first', True)} or {option('day_first', False)}."
                )
        for label in sorted(reading.labels) if settings.options.label_case is None else ():
            if (other := labels.setdefault(label.lower(), label)) != label:
                raise DnbError(
                    f"The labels {listing([other, label])} in column {settings.target!r} of {file.name} differ only in "
                    f"case. Add {option('label_case', 'lower')} for one class, or {option('label_case', 'keep')}."
                )
