"""JSON Lines as typed tables."""

import io
import json
import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.json
from fsspec import AbstractFileSystem

from dnb.dataset.types import AgreedSchema, Kind, kind_of
from dnb.errors import BadFileError, option
from dnb.io.storage.listing import PinnedFile
from dnb.io.text.reader import StartAgainError, TextReader, as_lines, open_bytes
from dnb.io.text.settings import TextSettings
from dnb.io.text.values import TEXT, MisfitError
from dnb.names import folded

_BLOCK_CHARACTERS = 1 << 23


class JsonReader(TextReader):
    """Reads JSON Lines a block at a time, since a later one may bring a new field or need a wider type."""

    def __init__(self, filesystem: AbstractFileSystem, settings: TextSettings) -> None:
        super().__init__(filesystem, settings)
        self._texts = {folded(name) for name, type_ in settings.types.items() if kind_of(type_) is Kind.TEXT}
        self._schemas: dict[str, AgreedSchema] = {}  # by file

    def tables(self, file: PinnedFile) -> Iterator[pa.Table]:
        """A file's rows. Raises `StartAgainError` if those that were given so far must be read anew."""
        encoding, sample = self._sample(file)
        if not sample.lstrip().startswith("{"):
            raise BadFileError(file.name, f"{file.name} is not JSON Lines, which has one object on each line")
        agreed, done = self._schemas.setdefault(file.name, AgreedSchema()), 0
        with open_bytes(self._filesystem, file.path) as stream:
            text = as_lines(stream, encoding)
            while lines := text.readlines(_BLOCK_CHARACTERS):
                table, before = self._storable(_as_written(lines, done, file.name), file), dict(agreed.types)
                agreed.add(table.schema, file.name, f"{file.name} after line {done:,}" if done else None)
                if done and agreed.types != before:
                    raise StartAgainError
                done += len(lines)
                yield pa.concat_tables([pa.schema(agreed.types).empty_table(), table], promote_options="permissive")

    def _storable(self, table: pa.Table, file: PinnedFile) -> pa.Table:
        """The table with dates, for which JSON has no type, and without empty objects."""
        for at, field in enumerate(table.schema):
            if field.type == pa.struct([]):  # Parquet cannot hold an object without fields.
                table = table.set_column(at, field.name, pa.nulls(len(table)))
            elif field.type == pa.string() and folded(field.name) not in self._texts:
                table = table.set_column(at, field.name, self._typed(field.name, table[at].combine_chunks(), file))
        return table

    def _typed(self, name: str, cells: pa.Array, file: PinnedFile) -> pa.Array:
        if name not in self._forms:
            found = self._find_form(name, cells.drop_null()[:10_000], ".")
            self._forms[name] = found if pa.types.is_temporal(found.type) else TEXT
        if self._forms[name] == TEXT:
            return cells
        try:
            return self._convert(name, name, cells, ".", file)
        except MisfitError as misfit:
            if not (misfit.wider or self._settings.may_be_text(name, as_dates=True)):
                problem = f"{file.name} has {misfit.value!r} in field {name!r}, which is not a date like the rest"
                raise BadFileError(file.name, problem, f"Correct it, or add {option('categorical', name)}.") from None
            self._forms[name] = misfit.wider or TEXT
            self._schemas.clear()
            raise StartAgainError from None


def _as_written(lines: list[str], before: int, name: str) -> pa.Table:
    """Parse lines, with strings as strings. Arrow would take some spellings of a time for one, and not others."""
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
