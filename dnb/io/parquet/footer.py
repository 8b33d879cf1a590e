"""What a Parquet file says of itself, and what to say of one that cannot be parsed."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from json import JSONDecodeError

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from dnb.dataset.inputs import FORMATS_KEY
from dnb.dataset.source import check_unique
from dnb.dataset.types import EMPTY_MARK, pandas_categoricals
from dnb.errors import BadFileError
from dnb.io.formats import HEAD_BYTES, PARQUET, format_of, wrong_format
from dnb.io.storage.faults import first_line
from dnb.io.storage.listing import PinnedFile, opened

_FAILS_ON_EMPTY_PAGES = pa.cpp_version_info.major < 20  # It decompresses the absent values of a version 2 page.


@dataclass(frozen=True, eq=False)
class Footer:
    """What a file says of itself."""

    schema: pa.Schema
    categoricals: set[str]
    group_rows: list[int]
    text_formats: str | None = None  # if dnb made the file from text: how that was read, as JSON

    @property
    def rows(self) -> int:
        """The number of rows in the file."""
        return sum(self.group_rows)

    @cached_property
    def layout(self) -> bytes:
        """The schema's names and types, as bytes."""
        return bytes(self.schema.remove_metadata().serialize())


def read_footer(filesystem: AbstractFileSystem, file: PinnedFile) -> Footer:
    """A file's schema and the sizes of its row groups."""
    with opened(filesystem, file) as handle, naming_faults(file):
        try:
            reader = pq.ParquetFile(handle)
        except pa.ArrowInvalid:
            handle.seek(0)
            if (found := format_of(bytes(handle.read(HEAD_BYTES)))) not in (None, PARQUET):
                raise wrong_format(file.name, found) from None
            raise
        schema, metadata = reader.schema_arrow, reader.metadata
        categoricals = pandas_categoricals(schema)
    group_rows = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    if (in_table := file.in_table) is not None:  # Its table has the schema.
        groups = zip(accumulate(group_rows, initial=0), group_rows, strict=False)
        live = [int(in_table.is_live(*group).sum()) for group in groups] if in_table.deleted else group_rows
        return Footer(pa.schema([]), set(), live)
    check_unique(schema.names, file.name)
    formats = (metadata.metadata or {}).get(FORMATS_KEY, b"").decode() or None
    return Footer(_with_empty_marked(schema, metadata), categoricals, group_rows, formats)


def _with_empty_marked(schema: pa.Schema, metadata: pq.FileMetaData) -> pa.Schema:
    groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]

    def is_empty(leaf: int) -> bool:
        chunks = (group.column(leaf) for group in groups if group.num_rows)
        return all((found := chunk.statistics) is not None and found.null_count == chunk.num_values for chunk in chunks)

    empty = {metadata.schema.column(leaf).path for leaf in range(metadata.num_columns) if is_empty(leaf)}
    marked = (field.with_metadata({EMPTY_MARK: "1"}) if field.name in empty else field for field in schema)
    return pa.schema(marked) if empty else schema.remove_metadata()


@contextmanager
def naming_faults(file: PinnedFile) -> Iterator[None]:
    """Name the file whose content Arrow cannot make sense of."""
    try:
        yield
    except pa.ArrowNotImplementedError as error:
        raise BadFileError(file.name, f"{file.name} uses what Arrow cannot read ({error})") from error
    except (pa.ArrowException, OSError, UnicodeDecodeError, JSONDecodeError) as error:
        if getattr(error, "errno", None) or isinstance(
            error, FileNotFoundError | PermissionError | TimeoutError | ConnectionError | MemoryError
        ):
            raise  # Arrow reports bad content as an OSError too, but without a number.
        cause = first_line(error)
        if _FAILS_ON_EMPTY_PAGES and re.search("compress|inflate", cause, re.IGNORECASE):
            problem = f"{file.name} is corrupt, or has a page of nulls that pyarrow 19 cannot read ({cause})"
            raise BadFileError(file.name, problem, "Install pyarrow 20 or later, or replace the file.") from error
        raise BadFileError(file.name, f"{file.name} is corrupt or not Parquet ({cause})") from error
