"""The shape of a delimited file: its separator, its header, and any rows around the table that are no part of it."""

import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec, module_from_spec
from itertools import islice, zip_longest
from typing import Any

import numpy as np

from dnb.dataset.inputs import TextFormat
from dnb.errors import BadFileError, DnbError, listing, option
from dnb.io.text.quotes import mend_quotes
from dnb.io.text.settings import TextSettings
from dnb.io.text.streams import Text
from dnb.io.text.values import MISSING
from dnb.names import folded

_SAMPLE_LINES, _TITLE_LINES = 200, 80
_LEAST_SHARE = 0.5  # of the rows, which a separator must give one width
_NUMBER, _DIGIT = re.compile(r"[-+]?[\d.,]*\d"), re.compile(r"\d")
_QUOTED, _BARE_WORD = re.compile(r'"[^"]*"'), re.compile(r"\b(?!(NA|NaN|Inf|TRUE|FALSE)\b)[A-Za-z]+")

Row = list[str]


@dataclass(frozen=True)
class Layout:
    """How to parse a file."""

    separator: str
    is_quoted: bool = True
    names: Sequence[str] = ()
    header: Row | None = None  # as written
    lines_before: int = 0  # the first row
    quotes_all_text: bool = False  # as R does, so that a bare NA is no text

    def rows(self, lines: Iterable[str]) -> Iterator[tuple[int, Row]]:
        """The rows that are not blank, each with the line that it ends on. Slow: for samples, and to find a fault."""
        quoting = _csv().QUOTE_MINIMAL if self.is_quoted else _csv().QUOTE_NONE
        reader = _csv().reader(lines, delimiter=self.separator, quoting=quoting, skipinitialspace=self.separator != " ")
        return ((reader.line_num, cells) for row in reader if any(cells := [cell.strip() for cell in row]))


def find_layout(text: Text, settings: TextSettings) -> Layout:
    """The layout of a text. Where that leaves it open, it is as it was before."""
    header, before, name = settings.options.header, settings.before(), text.name
    known = {folded(one) for one in (settings.target, *settings.types) if one}  # These mark a row as the header.
    sample = text.sample.replace("\ufeff", "")  # Files that were joined keep their byte order marks.
    lines = list(islice(io.StringIO(sample, newline=""), _SAMPLE_LINES))
    separators = settings.options.separator or dict.fromkeys(f"{before.separator or ''}\t;|, ")
    layout, rows = max(
        (_split(lines, one, sample) for one in separators),
        key=lambda found: _fit(found[0].separator, [row for _, row in found[1]], known, before, sample),
    )
    if not rows:
        raise BadFileError(name, f"{name} is empty" if text.is_whole else f"{name} has no line break in its first MiB")
    width = Counter(len(row) for _, row in reversed(rows)).most_common(1)[0][0]

    # A title has too few cells or, as a spreadsheet pads it, hardly any that are filled.
    used = sum(any(row[at] for _, row in rows if len(row) == width) for at in range(width))
    wide = [(at, row) for at, (_, row) in enumerate(rows[:_TITLE_LINES]) if len(row) >= min(used, max(width - 1, 2))]
    named = [at for at, row in wide if known & set(map(folded, row)) and header is not False]
    is_bare = header is False or (header is None and not named and before.header is False)
    filled = [at for at, row in wide if is_bare or len(row) - row.count("") >= min(used // 2 + 1, 3)]
    start = (named or filled or [0])[0]
    (line, first), body = rows[start], [row for _, row in rows[start + 1 :] if row != rows[start][1]]
    if is_bare:
        if header is None:
            _check_as_before([first, *body], line, before.width, settings.target, name)
        names = [f"column{number}" for number in range(1, len(first) + 1)]
        return replace(layout, names=names, lines_before=rows[start - 1][0] if start else 0)
    if header is None and not named and _looks_like_data(first, body):
        raise DnbError(
            f"{name} seems to have no header: line {line} holds values ({listing(first, 4)}). If they are names, add "
            f"{option('header', True)}; or else {option('header', False)}, which names them column1, column2 and so on."
        )
    if header is None and _is_second_header(body):
        raise DnbError(
            f"The row after the header of {name} looks like a second header ({listing(body[0], 4)}). Remove it, or if "
            f"it is a row, add {option('header', True)}."
        )
    has_row_names = len({row[0] for row in body}) == len(body)
    if has_row_names and len(first) == width - 1 and any(row[-1] for row in body):
        first = ["", *first]  # R's header leaves them out.
    first += [""] * (width - len(first))
    blanks = (f"Unnamed: {at}" if at or has_row_names else "column1" for at in range(len(first)))
    names = [cell or _unused(blank, first) for cell, blank in zip(first, blanks, strict=True)]
    table = "".join(lines[line - 1 :])
    quotes_all_text = table.startswith('"') and not _BARE_WORD.search(_QUOTED.sub("", table).partition('"')[0])
    return replace(layout, names=names, header=first, lines_before=line, quotes_all_text=quotes_all_text)


def _split(lines: list[str], separator: str, sample: str) -> tuple[Layout, list[tuple[int, Row]]]:
    """The rows of a sample's first lines. In a file of tabs, a quote is often just a character."""
    text, is_quoted = sample if separator == "\t" else "".join(lines), separator != "\t"
    if '"' in text:
        data = np.frombuffer(bytearray(text.encode()), np.uint8)
        *_, is_loose = mend_quotes(data, ord(separator), 0, False)
        is_quoted = is_quoted or not is_loose
        if is_quoted:
            lines = list(islice(io.StringIO(data.tobytes().decode(), newline=""), len(lines)))
    layout = Layout(separator, is_quoted)
    return layout, list(layout.rows(lines))


def _fit(separator: str, rows: list[Row], known: set[str], before: TextFormat, sample: str) -> tuple[float, ...]:
    """How well a separator does: whether it finds the names or the width that are known, and rows of one width."""
    widths = Counter(map(len, rows))
    width, count = widths.most_common(1)[0] if rows else (0, 0)
    has_names = any(known & set(map(folded, row)) and len(row) >= width - 1 for row in rows[:_TITLE_LINES])
    is_as_before = separator == before.separator and before.width in (width, width + 1)  # Labels may be absent.
    share = round(count / len(rows), 1) if width > 1 else 0
    if separator == " ":  # Spaces are in prose too, so they must do well, and then lose to any other that will do.
        is_table = share > 0.7 and len(rows[0]) >= width - 1 and (width > 2 or sample.startswith('"'))
        return has_names, is_as_before and len(widths) == 1, _LEAST_SHARE / 2 if is_table else 0
    return has_names, is_as_before and len(widths) == 1, share if share >= _LEAST_SHARE else 0


def _unused(name: str, taken: Row) -> str:
    """As pandas tells names apart."""
    return next(one for one in (name, *(f"{name}.{n}" for n in range(1, len(taken) + 1))) if one not in taken)


def _check_as_before(rows: list[Row], line: int, before: int | None, target: str | None, name: str) -> None:
    """Without a header a column is known by its place, which only a missing last column of labels leaves as it was."""
    is_data = [_looks_like_data(row, rows[:at] + rows[at + 1 :]) for at, row in enumerate(rows[:6])]
    if not is_data[0] and len(rows) > 1 and all(is_data[1:]):
        raise DnbError(
            f"Line {line} of {name} looks like a header ({listing(rows[0], 4)}), and there was none in training. "
            f"Remove it, or if it is a row, add {option('header', False)}."
        )
    if before not in (None, width := len(rows[0])) and (width + 1, target) != (before, f"column{before}"):
        raise DnbError(
            f"{name} has no header and {width} columns, where there were {before} in training. Give it the same "
            f"columns; or if those that it has are in their old places, add {option('header', False)}."
        )


def _looks_like_data(first: Row, body: list[Row]) -> bool:
    """Whether about a third of a row's cells are numbers, or recur below."""
    cells = [(at, cell) for at, cell in enumerate(first) if cell]
    values = [at for at, cell in cells if _NUMBER.fullmatch(cell) or any(row[at : at + 1] == [cell] for row in body)]
    return len(values) > 0.3 * len(cells)


def _is_second_header(rows: list[Row]) -> bool:
    """Whether the first row mostly has words where the others have digits, or values that recur and are not its own."""
    if len(rows) <= 10:  # too few to tell
        return False
    are_odd = []
    for cell, *below in islice(zip_longest(*rows, fillvalue=""), len(rows[0])):
        others = Counter(filter(None, below))
        has_digits = all(map(_DIGIT.search, others))
        if cell.lower() not in MISSING and cell[0] != "#" and others and (min(others.values()) > 2 or has_digits):
            is_like = _NUMBER.fullmatch if all(map(_NUMBER.fullmatch, others)) or not has_digits else _DIGIT.search
            are_odd.append(cell not in others and not is_like(cell))
    return len(are_odd) > 1 and are_odd.count(True) > 0.7 * len(are_odd)


@cache
def _csv() -> Any:
    """A copy of Python's CSV parser with no limit on a cell's size. That of the `csv` module is the host's to set."""
    spec: Any = find_spec("_csv")
    spec.loader.exec_module(parser := module_from_spec(spec))
    parser.field_size_limit(1 << 30)
    return parser
