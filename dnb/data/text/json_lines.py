"""JSON Lines as typed tables."""

import io
import json
import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.json
from fsspec import AbstractFileSystem

from dnb.data.listing import PinnedFile
from dnb.data.names import folded
from dnb.data.text import values
from dnb.data.text.reading import StartAgainError, Wanted, undecided_dates
from dnb.data.text.streams import as_lines, open_bytes, sample_text
from dnb.data.text.values import TEXT, Form, MisfitError
from dnb.data.types import Kind, common_type, kind_of
from dnb.errors import BadFileError

_BLOCK_CHARACTERS = 1 << 23


class JsonReader:
    """Reads a block at a time, since a later one may bring a new field or need a wider type."""

    def __init__(self, filesystem: AbstractFileSystem, wanted: Wanted) -> None:
        self._filesystem, self._wanted = filesystem, wanted
        self._texts = {folded(name) for name, type_ in wanted.types.items() if kind_of(type_) is Kind.TEXT}
        self._forms: dict[str, Form] = {}  # of the fields that hold strings
        self._undecided: dict[str, tuple[str, str]] = {}
        self._types: dict[str, dict[str, pa.DataType]] = {}

    def tables(self, file: PinnedFile) -> Iterator[pa.Table]:
        """A file's rows. Raises `StartAgainError` if those that were given so far must be read anew."""
        encoding, sample = sample_text(self._filesystem, file.path, file.name, self._wanted.reading.encoding)
        if not sample.lstrip().startswith("{"):
            raise BadFileError(file.name, f"{file.name} is not JSON Lines, which has one object on each line")
        types, done = self._types.setdefault(file.name, {}), 0
        with open_bytes(self._filesystem, file.path) as stream:
            text = as_lines(stream, encoding)
            while lines := text.readlines(_BLOCK_CHARACTERS):
                table, before = self._storable(_as_written(lines, done, file.name), file.name), dict(types)
                _widen(types, table.schema, done, file.name)
                if done and types != before:
                    raise StartAgainError
                done += len(lines)
                yield pa.concat_tables([pa.schema(types).empty_table(), table], promote_options="permissive")

    def finish(self) -> None:
        """Raise if, after every row, a field's dates could still be either way round."""
        for name, (file, example) in self._undecided.items():
            if len(self._forms[name].calendars) > 1 and self._wanted.matters(name):
                raise undecided_dates(name, file, example)

    def _storable(self, table: pa.Table, file: str) -> pa.Table:
        """With dates, for which JSON has no type, and without empty objects."""
        for at, field in enumerate(table.schema):
            if field.type == pa.struct([]):  # Parquet cannot hold an object without fields.
                table = table.set_column(at, field.name, pa.nulls(len(table)))
            elif field.type == pa.string() and folded(field.name) not in self._texts:
                table = table.set_column(at, field.name, self._typed(field.name, table[at].combine_chunks(), file))
        return table

    def _typed(self, name: str, cells: pa.Array, file: str) -> pa.Array:
        if name not in self._forms:
            found = values.find_form(cells.drop_null()[:10_000], ".", self._wanted.reading.day_first)
            self._forms[name] = found if pa.types.is_temporal(found.type) else TEXT
        if self._forms[name] == TEXT:
            return cells
        try:
            dates, self._forms[name] = values.convert(cells, self._forms[name], ".")
        except MisfitError as misfit:
            if not (misfit.wider or self._wanted.may_be_text(name)):
                problem = f"{file} has {misfit.value!r} in field {name!r}, which is not a date like the rest"
                raise BadFileError(file, problem, f"Correct it, or add --categorical {name}.") from None
            self._forms[name] = misfit.wider or TEXT
            self._types.clear()
            raise StartAgainError from None
        if example := values.either_way(cells, self._forms[name]):
            self._undecided.setdefault(name, (file, example))
        return dates


def _widen(types: dict[str, pa.DataType], schema: pa.Schema, before: int, name: str) -> None:
    for field in schema:
        if (common := common_type(types.get(field.name, pa.null()), field.type)) is None:
            found = f"{field.type} after line {before:,} of {name}, and {types[field.name]} before"
            raise BadFileError(name, f"Field {field.name!r} is {found}")
        types[field.name] = common


def _as_written(lines: list[str], before: int, name: str) -> pa.Table:
    """With strings as strings. Left to itself, Arrow takes some spellings of a time for one, and not others."""
    table = _parsed(lines, before, name, pa.json.ParseOptions())
    times = pa.schema((field.name, pa.string()) for field in table.schema if pa.types.is_timestamp(field.type))
    return _parsed(lines, before, name, pa.json.ParseOptions(times)).select(table.column_names) if times else table


def _is_json(line: str) -> bool:
    try:
        json.loads(line, parse_constant=int)  # That refuses NaN and Infinity, which Python writes and JSON lacks.
    except ValueError:
        return False
    return True


def _parsed(lines: list[str], before: int, name: str, options: pa.json.ParseOptions) -> pa.Table:
    block = "".join(lines).encode()
    if not block.strip():
        return pa.table({})
    try:
        return pa.json.read_json(io.BytesIO(block), pa.json.ReadOptions(block_size=len(block) + 1), options)
    except pa.ArrowInvalid as error:
        cause, _, row = str(error).removeprefix("JSON parse error: ").partition(" in row ")
        filled = [(at, line) for at, line in enumerate(lines, start=before + 1) if line.strip()]
        # Arrow gives the row of a type that changes, but not that of bad syntax.
        suspects = filled[int(row) :] if re.fullmatch(r"\d+", row) else (one for one in filled if not _is_json(one[1]))
        where = next((f", line {at:,}," for at, _ in suspects), "")
        raise BadFileError(name, f"{name}{where} cannot be read ({cause.rstrip('.')})") from error
