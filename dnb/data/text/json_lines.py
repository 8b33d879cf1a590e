"""JSON Lines as typed tables."""

import io
import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.json
from fsspec import AbstractFileSystem

from dnb.data.listing import PinnedFile
from dnb.data.text.delimited import StartAgainError
from dnb.data.text.reading import Wanted
from dnb.data.text.streams import as_lines, open_bytes, sample_text
from dnb.data.types import Kind, common_type, kind_of
from dnb.errors import BadFileError

_BLOCK_CHARACTERS = 1 << 23


class JsonReader:
    """Reads a block at a time, since a later one may bring a new field or need a wider type."""

    def __init__(self, filesystem: AbstractFileSystem, wanted: Wanted) -> None:
        self._filesystem, self._wanted = filesystem, wanted
        self._types: dict[str, dict[str, pa.DataType]] = {}

    def tables(self, file: PinnedFile) -> Iterator[pa.Table]:
        """A file's rows. Raises `StartAgainError` if those that were given so far must be read anew."""
        encoding, sample = sample_text(self._filesystem, file.path, file.name, self._wanted.reading.encoding)
        if not sample.lstrip().startswith("{"):
            raise BadFileError(file.name, f"{file.name} is not JSON Lines, which has one object on each line")
        # Arrow would take text that looks like a date for one.
        texts = {name for name, type_ in self._wanted.types.items() if kind_of(type_) is Kind.TEXT}
        options = pa.json.ParseOptions(pa.schema((name, pa.string()) for name in texts if f'"{name}"' in sample))
        types, done = self._types.setdefault(file.name, {}), 0
        with open_bytes(self._filesystem, file.path) as stream:
            text = as_lines(stream, encoding)
            while lines := text.readlines(_BLOCK_CHARACTERS):
                table, before = _parsed(lines, done, file.name, options), dict(types)
                for field in table.schema:
                    if (common := common_type(types.get(field.name, pa.null()), field.type)) is None:
                        found = f"{field.type} after line {done:,} of {file.name}, and {types[field.name]} before"
                        raise BadFileError(file.name, f"Field {field.name!r} is {found}")
                    types[field.name] = common
                if done and types != before:
                    raise StartAgainError
                done += len(lines)
                yield pa.concat_tables([pa.schema(types).empty_table(), table], promote_options="permissive")

    def finish(self) -> None:
        """Nothing in JSON stays undecided."""


def _parsed(lines: list[str], before: int, name: str, options: pa.json.ParseOptions) -> pa.Table:
    block = "".join(lines).encode()
    if not block.strip():
        return pa.table({})
    try:
        return pa.json.read_json(io.BytesIO(block), pa.json.ReadOptions(block_size=len(block) + 1), options)
    except pa.ArrowInvalid as error:
        cause, _, row = str(error).removeprefix("JSON parse error: ").partition(" in row ")
        filled = [at for at, line in enumerate(lines, start=before + 1) if line.strip()]
        where = f", line {filled[min(int(row), len(filled) - 1)]:,}," if re.fullmatch(r"\d+", row) else ""
        raise BadFileError(name, f"{name}{where} cannot be read ({cause.rstrip('.')})") from error
