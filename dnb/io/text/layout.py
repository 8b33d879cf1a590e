"""The shape of a delimited file: its dialect, which DuckDB finds, and its header, which we do."""

import io
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.util import find_spec, module_from_spec
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dnb.dataset.inputs import TextFormat
from dnb.errors import BadFileError, DnbError, listing, option
from dnb.io.text.settings import TextSettings
from dnb.names import folded

if TYPE_CHECKING:
    import duckdb

_SAMPLE_ROWS = 2000
_TITLE_LINES = 20
_NUMBER = re.compile(r"[-+]?[\d.,]*\d")


@dataclass(frozen=True)
class Layout:
    """How to parse a file."""

    separator: str
    quote: str | None
    escape: str | None
    names: list[str]
    header: list[str] | None  # as written
    lines_before: int  # the first row
    spaced: bool  # whether a space follows each separator
    spaced_quotes: bool = False  # whether quotes follow such spaces

    def key(self, name: str) -> str:
        """What a column is known by from file to file: its name in any case, unless that is two columns here."""
        return name if folded(name) in self._clashing else folded(name)

    @cached_property
    def _clashing(self) -> set[str]:
        return {key for key, count in Counter(map(folded, self.names)).items() if count > 1}

    def rows(self, lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
        """Each row with the number of the line that it ends on. Slow: for samples, and for finding a fault."""
        quoting = _csv().QUOTE_NONE if self.quote is None else _csv().QUOTE_MINIMAL
        quotes = {"quotechar": self.quote, "escapechar": self.escape, "quoting": quoting}
        reader = _csv().reader(lines, delimiter=self.separator, skipinitialspace=self.separator != " ", **quotes)
        return ((reader.line_num, [cell.strip() for cell in row]) for row in reader)


def find_layout(sample: str, name: str, settings: TextSettings) -> Layout:
    """The layout of a file that begins with `sample`. Where the file leaves it open, it is as it was before."""
    header, before = settings.options.header, settings.before()
    wanted = set(map(folded, [*filter(None, [settings.target]), *settings.types]))  # These mark a row as the header.
    lines = io.StringIO(sample, newline="").readlines()
    if not sample.strip():
        raise BadFileError(name, f"{name} is empty")
    given = settings.options.separator or _usual_separator(lines, before, wanted)
    separator, quote, escape = _dialect(lines, name, given)
    dialect = Layout(separator, quote, escape, [], None, 0, False)
    rows = [(line, row) for line, row in islice(dialect.rows(lines), _SAMPLE_ROWS) if any(row)]
    width = Counter(len(row) for _, row in reversed(rows)).most_common(1)[0][0]
    used = sum(any(row[at] for _, row in rows if len(row) == width) for at in range(width))

    # A title is a row with too few cells, or as a spreadsheet pads it, with most of them empty.
    wide = [(at, row) for at, (_, row) in enumerate(rows) if len(row) >= used]
    named = [at for at, row in wide if at < _TITLE_LINES and wanted & set(map(folded, row))]
    full = [at for at, row in wide if sum(map(bool, row)) > used / 2 + 0.4 * (used > 1)]
    start = (named if header is not False and named else full or [0])[0]
    (line, first), body = rows[start], [row for _, row in rows[start + 1 :] if row != rows[start][1]]

    if header is None and not named and before.header is False:
        header, cells = False, [row for _, row in rows[start : start + 200]]
        is_data = [_looks_like_data(row, cells[:at] + cells[at + 1 :]) for at, row in enumerate(cells[:6])]
        if not is_data[0] and len(cells) > 1 and all(is_data[1:]):
            raise DnbError(
                f"Line {line} of {name} looks like a header ({listing(first, 4)}), and there was none in training. "
                f"Remove it, or if it is a row, add {option('header', False)}."
            )
        _check_width(len(first), before.width, settings.target, name)
    if header is None and not named and _looks_like_data(first, body):
        raise DnbError(
            f"{name} seems to have no header: line {line} holds values ({listing(first, 4)}). If they are names, add "
            f"{option('header', True)}; or else {option('header', False)}, which names them column1, column2 and so on."
        )
    spaced = f"{separator} " in lines[line - 1]
    spacing = spaced, spaced and quote is not None and f"{separator} {quote}" in sample
    if header is False:
        names = [f"column{number}" for number in range(1, len(first) + 1)]
        return Layout(separator, quote, escape, names, None, rows[start - 1][0] if start else 0, *spacing)
    first += [""] * (width - len(first))
    names = [cell or f"__index_level_{at}__" for at, cell in enumerate(first)]  # Unnamed, like pandas's row numbers.
    return Layout(separator, quote, escape, names, first, line, *spacing)


def _usual_separator(lines: list[str], before: TextFormat, wanted: set[str]) -> str | None:
    """The earlier separator, if it splits the first rows into the names, or the number of cells, that it did then."""
    if before.separator is None:
        return None
    rows = [row for _, row in islice(Layout(before.separator, '"', None, [], None, 0, False).rows(lines), _TITLE_LINES)]
    fits = any(len(row) > 1 and wanted & set(map(folded, row)) for row in rows)
    widths = {len(row) for row in rows if row}  # The labels may be absent.
    fits |= before.width is not None and widths in ({before.width}, {before.width - 1})
    return before.separator if fits else None


def _check_width(width: int, before: int | None, target: str | None, name: str) -> None:
    """Without a header a column is known by its place, which only a missing last column of labels leaves as it was."""
    if before not in (None, width) and (width + 1, target) != (before, f"column{before}"):
        raise DnbError(
            f"{name} has no header and {width} columns, where there were {before} in training. Give it the same "
            f"columns; or if those that it has are in their old places, add {option('header', False)}."
        )


@cache
def _csv() -> Any:
    """A copy of Python's CSV parser with no limit on a cell's size. That of the `csv` module is the host's to set."""
    spec: Any = find_spec("_csv")
    spec.loader.exec_module(parser := module_from_spec(spec))
    parser.field_size_limit(1 << 30)
    return parser


def _dialect(lines: list[str], name: str, separator: str | None) -> tuple[str, str | None, str | None]:
    """The separator, the quote and the escape."""
    filled = [line.rstrip("\r\n") + "\n" for line in lines[:_SAMPLE_ROWS] if line.strip()]
    # One ragged row makes a strict sniff see a single column, while a lenient one can see columns that are not there.
    sniffed = (_sniff("".join(filled), separator, lenient) for lenient in (False, True))
    found = next((one for one in sniffed if one and one[3] > 1), None)
    if found is None and separator is None and any(mark in filled[-1] for mark in ",;\t|"):
        raise DnbError(f"Cannot tell what separates the columns of {name}. Give it with {option('separator')}.")
    delimiter, quote, escape, _ = found or (separator or ",", "", "", 1)
    # A file may first quote a cell long after the sample; but in tab files a quote is often just a character.
    return delimiter[0], None if delimiter == "\t" and quote != '"' else '"', escape if escape == "\\" else None


def _sniff(sample: str, separator: str | None, lenient: bool) -> tuple[str, str, str, int] | None:
    import duckdb

    options = "comment = '', all_varchar = true, ignore_errors = ?" + (", delim = ?" if separator else "")
    with tempfile.TemporaryDirectory() as folder, _database().cursor() as cursor, suppress(duckdb.Error):
        (path := Path(folder, "sample.csv")).write_text(sample, encoding="utf-8")
        query = f"SELECT Delimiter, Quote, Escape, len(Columns) FROM sniff_csv(?, {options})"
        return cursor.execute(query, [str(path), lenient, *filter(None, [separator])]).fetchone()
    return None


@cache
def _database() -> "duckdb.DuckDBPyConnection":
    """One connection for all files, since opening one takes as long as a sniff."""
    import duckdb

    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    return duckdb.connect(config={**offline, "threads": 1})


def _looks_like_data(first: list[str], body: list[list[str]]) -> bool:
    def is_value(at: int, cell: str) -> bool:
        return bool(_NUMBER.fullmatch(cell)) or any(row[at : at + 1] == [cell] for row in body)

    cells = [(at, cell) for at, cell in enumerate(first) if cell]
    return sum(is_value(*cell) for cell in cells) > 0.3 * len(cells)
