"""JSON Lines as columns of JSON's own types."""

import json
import re
from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from dnb.errors import BadFileError
from dnb.io.text.streams import Text, blocks_of, lines_end

_STRING = rb'"[^"\\]*(?:\\.[^"\\]*)*"'
_NOT_JSON = re.compile(rb'((?:%s|[^"NI\n]+)*)(NaN|Infinity|)' % _STRING)
_AS_JSON = {b"NaN": b"null", b"Infinity": b"1e308", b"": b""}
_INTEGER = re.compile(rb"(%s)\s*:\s*-?(\d+)\s*[,}]" % _STRING)
_BEFORE_STRING = re.compile(rb'(%s)\s*:\s*"' % _STRING)
_LONG = 20  # digits, which Arrow refuses


class JsonLines:
    """Parses one text. A field's numbers are given as they are written if `is_text` holds for its name and type."""

    def __init__(self, text: Text, is_text: Callable[[str, pa.DataType], bool]) -> None:
        self._text, self._is_text, self.notes = text, is_text, list[str]()

    def blocks(self) -> Iterator[pa.Buffer]:
        """The lines' bytes."""
        return (block for block, _ in blocks_of(self._text, 0, lines_end))

    def parse(self, block: pa.Buffer) -> dict[str, pa.Array]:
        """A block's fields. Strings stay strings, though Arrow would take some spellings of a time for one."""
        if not (lines := block.to_pybytes()).strip():
            return {}
        if (table := self._if_strict(lines)) is None:  # Python writes NaN, Infinity and integers of any length.
            lines = _NOT_JSON.sub(lambda found: found[1] + _AS_JSON[found[2]], lines)
            are_strings = set(map(json.loads, _BEFORE_STRING.findall(lines)))
            fields = {(json.loads(key), len(digits) >= _LONG) for key, digits in _INTEGER.findall(lines)}
            lines = _quoted(
                lines,
                {name for name, long in fields if long or (name in are_strings and self._is_text(name, pa.string()))},
            )
            table = self._checked(lines, [])
        numbers = [(one.name, one.type) for one in table.schema if one.type in (pa.int64(), pa.float64())]
        texts = [one[0] for one in numbers if self._is_text(*one) or _has_long_integers(table, one[0], lines)]
        texts += [field.name for field in table.schema if pa.types.is_timestamp(field.type)]
        if texts:
            table = self._checked(_quoted(lines, texts), texts).select(table.column_names)
        columns = {name: table[name].combine_chunks() for name in table.column_names}
        # Parquet cannot hold an object without fields.
        return {name: pa.nulls(len(one)) if one.type == pa.struct([]) else one for name, one in columns.items()}

    def place_of(self, name: str, value: str) -> str:
        """The line that first has a value, for a message."""
        return self._line_of(lambda line: json.dumps(value).encode() in line)

    def _read(self, lines: bytes, texts: list[str]) -> pa.Table:
        schema = pa.schema(dict.fromkeys(texts, pa.string()))
        options = pa.json.ReadOptions(False, len(lines) + 1), pa.json.ParseOptions(schema)
        return pa.json.read_json(pa.BufferReader(lines), *options)

    def _if_strict(self, lines: bytes) -> pa.Table | None:
        """Older versions of Arrow take NaN and Infinity, which must not give a model other values or types there."""
        try:
            table = self._read(lines, [])
        except pa.ArrowInvalid:
            return None
        return table if all(map(_is_finite, table.columns)) else None

    def _checked(self, lines: bytes, texts: list[str]) -> pa.Table:
        try:
            return self._read(lines, texts)
        except pa.ArrowInvalid as error:
            cause, _, row = str(error).removeprefix("JSON parse error: ").partition(" in row ")
            named = [line for line in lines.splitlines() if line.strip()][int(row) :][:1] if row.isdigit() else []
            name, place = self._text.name, self._line_of(_is_broken) or self._line_of(named.__contains__)
            raise BadFileError(name, f"{name}{place} cannot be read ({cause.rstrip('.')})") from error

    def _line_of(self, is_it: Callable[[bytes], bool]) -> str:
        lines = (line for block in self.blocks() for line in block.to_pybytes().splitlines())
        return next((f", line {number:,}," for number, line in enumerate(lines, 1) if line.strip() and is_it(line)), "")


def _is_finite(column: pa.ChunkedArray) -> bool:
    if pa.types.is_struct(column.type):
        return all(map(_is_finite, column.flatten()))
    if pa.types.is_list(column.type):
        return _is_finite(pc.list_flatten(column))
    return column.type != pa.float64() or bool(pc.all(pc.is_finite(column), min_count=0).as_py())


def _quoted(lines: bytes, names: Iterable[str]) -> bytes:
    """The lines with the numbers of some fields as strings."""
    for name in names:
        lines = re.sub(_key(name) + rb"(-?\d[-+.\deE]*)", rb'\1"\2"', lines)
    return lines


def _key(name: str) -> bytes:
    spellings = {re.escape(json.dumps(name, ensure_ascii=escaped).encode()) for escaped in (True, False)}
    return rb"((?:%s)\s*:\s*)" % b"|".join(spellings)


def _has_long_integers(table: pa.Table, name: str, lines: bytes) -> bool:
    is_large = table[name].type == pa.float64() and (pc.max(pc.abs(table[name])).as_py() or 0) >= 2**63
    return is_large and re.search(_key(name) + rb"-?\d{19,}\s*[,}]", lines) is not None


def _is_broken(line: bytes) -> bool:
    try:
        return not isinstance(json.loads(line), dict)
    except ValueError:
        return True
