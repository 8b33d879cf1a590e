"""JSON Lines as columns of JSON's own types."""

import json
import re
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from dnb.errors import BadFileError
from dnb.io.text.quotes import lines_end
from dnb.io.text.streams import Text

_STRING = rb'"[^"\\]*(?:\\.[^"\\]*)*"'
_NOT_JSON = re.compile(rb'((?:%s|[^"NI\n]+)*)(NaN|Infinity|)' % _STRING)  # Python writes these.
_AS_JSON = {b"NaN": b"null", b"Infinity": b"1e308", b"": b""}
_STRING_OR_LONG = re.compile(rb"(%s)\s*:\s*(?:%s|-?(\d{20,})\s*[,}])" % (_STRING, _STRING))


def is_json(text: Text) -> bool:
    """Whether a text is JSON Lines, by its start or its name."""
    is_named = text.name.lower().endswith((".json", ".jsonl", ".ndjson"))
    if is_named and not re.match(r"\s*(\{|$)", text.sample):
        raise BadFileError(text.name, f"{text.name} is not JSON Lines, which has one object on each line")
    return is_named or re.match(r"""\s*\{\s*["'}]""", text.sample) is not None


class JsonLines:
    """Parses one text. A field's numbers are given as they are written if `is_text` holds for its name and type."""

    def __init__(self, text: Text, is_text: Callable[[str, pa.DataType], bool]) -> None:
        self._text, self._is_text = text, is_text

    def blocks(self) -> Iterator[np.ndarray]:
        """The lines' bytes."""
        return (block for block, _ in self._text.blocks(lines_end))

    def parse(self, block: np.ndarray) -> dict[str, pa.Array]:
        """A block's fields. Strings stay strings, though Arrow would take some spellings of a time for one."""
        lines = block.tobytes()
        if not lines.strip():
            return {}
        if b"NaN" in lines or b"Infinity" in lines:
            lines = _NOT_JSON.sub(lambda found: found[1] + _AS_JSON[found[2]], lines)
        try:
            table = _read(lines, [])
        except pa.ArrowInvalid:  # Arrow refuses very long integers, and codes of which only some are strings.
            fields = {(key, bool(digits)) for key, digits in _STRING_OR_LONG.findall(lines)}
            names = {json.loads(key) for key, long in fields if long or self._is_text(json.loads(key), pa.string())}
            lines = _quoted(lines, names)
            table = self._checked(lines, [])
        if texts := [name for name in table.column_names if self._needs_text(name, table[name], lines)]:
            table = self._checked(_quoted(lines, texts), texts).select(table.column_names)
        columns = {name: table[name].combine_chunks() for name in table.column_names}
        # Parquet cannot hold an object without fields.
        return {name: pa.nulls(len(one)) if one.type == pa.struct([]) else one for name, one in columns.items()}

    def place_of(self, name: str, value: str) -> str:
        """The line that first has a value, for a message."""
        return self._line_of(lambda line: json.dumps(value) in line)

    def _needs_text(self, name: str, column: pa.ChunkedArray, lines: bytes) -> bool:
        if column.type not in (pa.int64(), pa.float64()):
            return bool(pa.types.is_timestamp(column.type))
        is_huge = column.type == pa.float64() and (pc.max(pc.abs(column)).as_py() or 0) >= 2**63
        has_lost_digits = is_huge and re.search(_key(name) + rb"-?\d{19,}\s*[,}]", lines) is not None
        return has_lost_digits or self._is_text(name, column.type)

    def _checked(self, lines: bytes, texts: list[str]) -> pa.Table:
        try:
            return _read(lines, texts)
        except pa.ArrowInvalid as error:
            cause, _, row = str(error).removeprefix("JSON parse error: ").partition(" in row ")
            rows = [line.strip().decode(errors="replace") for line in lines.splitlines() if line.strip()]
            blamed = rows[int(row) : int(row) + 1] if row.isdigit() else []
            name, place = self._text.name, self._line_of(_is_broken) or self._line_of(blamed.__contains__)
            raise BadFileError(name, f"{name}{place} cannot be read ({cause.rstrip('.')})") from error

    def _line_of(self, is_it: Callable[[str], bool]) -> str:
        lines = enumerate(map(str.strip, self._text.lines()), 1)
        return next((f", line {number:,}," for number, line in lines if line and is_it(line)), "")


def _read(lines: bytes, texts: list[str]) -> pa.Table:
    reading = pa.json.ReadOptions(use_threads=False, block_size=len(lines) + 1)
    parsing = pa.json.ParseOptions(explicit_schema=pa.schema(dict.fromkeys(texts, pa.string())))
    return pa.json.read_json(pa.BufferReader(lines), reading, parsing)


def _quoted(lines: bytes, names: Iterable[str]) -> bytes:
    """The lines with the numbers of some fields as strings."""
    for name in names:
        lines = re.sub(_key(name) + rb"(-?\d[-+.\deE]*)", rb'\1"\2"', lines)
    return lines


def _key(name: str) -> bytes:
    spellings = {re.escape(json.dumps(name, ensure_ascii=escaped).encode()) for escaped in (True, False)}
    return rb"((?:%s)\s*:\s*)" % b"|".join(spellings)


def _is_broken(line: str) -> bool:
    try:
        return not isinstance(json.loads(line), dict)
    except ValueError:
        return True
