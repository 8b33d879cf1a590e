"""A file, folder or glob of Parquet as one table."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from dnb.dataset.inputs import TextFormat, TextFormats
from dnb.dataset.source import Source
from dnb.dataset.types import AgreedSchema, plain
from dnb.errors import BadFileError
from dnb.io.parquet.footer import Footer, read_footer
from dnb.io.parquet.reader import RowGroups
from dnb.io.parquet.scan import Decoder, FileScan
from dnb.io.storage.hive import folder_values, partition_date, partition_type, partition_values
from dnb.io.storage.listing import Listing, PinnedFile
from dnb.io.storage.locations import at_once, locate
from dnb.names import folded, unused_name

_PANDAS_ROW_NUMBER = re.compile(r"__(index_level_\d+|null_dask_index)__")


def read_footers(
    listing: Listing, on_bad: Callable[[PinnedFile, BadFileError], None] | None = None
) -> dict[PinnedFile, Footer]:
    """Each file's footer. A bad file raises, unless `on_bad` is there to be told."""
    filesystem, _ = locate(listing.url)

    def read(file: PinnedFile) -> Footer | BadFileError:
        try:
            return read_footer(filesystem, file)
        except BadFileError as error:
            if on_bad is None:
                raise
            return error

    footers = at_once(filesystem, (partial(read, file) for file in listing.files))
    found = dict(zip(listing.files, footers, strict=True))
    for file, footer in found.items():
        if isinstance(footer, BadFileError) and on_bad is not None:
            on_bad(file, footer)
    return {file: footer for file, footer in found.items() if isinstance(footer, Footer)}


class FileSource(Source):
    """Files as one table: Parquet, unless they have a `decoder`. Their footers are read once, unless they are given.

    A column that only folders name is read in its type in `partition_types`, or else in one that fits them.
    """

    def __init__(
        self,
        listing: Listing,
        footers: Mapping[PinnedFile, Footer] | None = None,
        partition_types: Mapping[str, pa.DataType] | None = None,
        decoder: Decoder | None = None,
    ) -> None:
        self.name, self.url, self._decoder = listing.name, listing.url, decoder
        self.in_memory = bool(decoder and decoder.in_memory)
        self._hold(read_footers(listing) if footers is None else footers)
        self.snapshot = listing.snapshot and listing.snapshot.name
        schemas = [(listing.snapshot.schema, listing.name)] if listing.snapshot else _schemas_of(self.footers)

        self._aliases = aliases_of([schema.names for schema, _ in schemas])
        self._stored: dict[str, list[tuple[pa.Field, str]]] = {}  # by column: each way it is stored, and a file
        for schema, name in schemas:
            for one in schema:
                self._stored.setdefault(self._aliases.get(one.name, one.name), []).append((one, name))
        marked = {name for footer in self.footers.values() for name in footer.categoricals}
        self.categoricals = {self._aliases.get(name, name) for name in marked}
        self._formats = TextFormats(footer.text_formats for footer in self.footers.values())

        # Folders above the source can be asked for, to score one partition, but are not columns unasked.
        self.partition_columns = list({name: None for file in self.files for name in partition_values(file.name)})
        stored = [name for name in self._stored if not _PANDAS_ROW_NUMBER.fullmatch(name)]
        # Nor are a table's hidden partitions, such as the day of a time.
        self.columns = stored if self.snapshot else list(dict.fromkeys([*stored, *self.partition_columns]))
        self._folder_date, self._partition_types = unused_name("_date", self.columns), partition_types or {}
        self._partitions: dict[str, set[str | None]] = {}
        for file in self.files:
            for name, text in folder_values(file.partition_path, self._folder_date).items():
                self._partitions.setdefault(name, set()).add(text)

    def _hold(self, footers: Mapping[PinnedFile, Footer]) -> None:
        self.footers, self.files, self.rows = footers, list(footers), 0
        self._row_groups: list[RowGroups] = []
        for file, footer in footers.items():
            start, total = self.rows, footer.rows
            for at, rows in enumerate(footer.group_rows):
                if rows:
                    span = RowGroups(file, range(at, at + 1), rows, self.rows - start, self.rows, rows / total)
                    self._row_groups.append(span)
                    self.rows += rows
        listed = [(file.name, file.size, footer.group_rows) for file, footer in footers.items()]
        self.fingerprint = hashlib.sha256(repr(listed).encode()).hexdigest()[:16]

    def only(self, names: Iterable[str]) -> "FileSource":
        """Some of the files, with the columns and types of them all."""
        some, wanted = copy(self), set(names)
        some._hold({file: footer for file, footer in self.footers.items() if file.name in wanted})
        return some

    @property
    def date_column(self) -> str | None:
        """The column that holds the date of every file's partition, if there is one."""
        dates = (partition_date(file.name) for file in self.files)
        first, *others = {found.column or self._folder_date if found else None for found in dates}
        return None if others else first

    @cached_property
    def _readable(self) -> Collection[str]:
        return self._stored.keys() | self._partitions.keys()

    def text_format(self, column: str) -> TextFormat | None:
        """How a column was read, if dnb made these files from text."""
        return self._formats.of(column)

    def manifest(self, matters: Callable[[str], bool] = lambda _: True) -> dict[str, Any]:
        """Which files these are, exactly, and the types of the columns that matter."""
        files = {
            file.name: {"size": file.source_stamp[0], "stamp": file.source_stamp[1], "rows": footer.rows}
            for file, footer in self.footers.items()
        }
        schema = {name: str(self.type_of(name)) for name in self.columns if matters(name)}
        pinned = {"snapshot": self.snapshot} if self.snapshot else {}
        return {"format_version": 1, "source": self.name, **pinned, "rows": self.rows, "schema": schema, "files": files}

    def _type_of(self, column: str) -> pa.DataType:
        if column not in self._stored:
            return self._partition_types.get(column) or partition_type(self._partitions[column])
        agreed = AgreedSchema()
        for one, file in self._stored[column]:
            agreed.add([one.with_name(column)], file)
        type_ = agreed.types[column]
        return plain(self._stored[column][0][0].type) if pa.types.is_null(type_) else type_

    def own_type_of(self, column: str) -> pa.DataType:
        """The extension type, such as UUID, that every file gives a column; else its plain type."""
        first, *others = {field.type for field, _ in self._stored.get(column, ())} or [None]
        return first if isinstance(first, pa.BaseExtensionType) and not others else self.type_of(column)

    def absent(self, columns: Iterable[str]) -> dict[str, int]:
        """For each column that some files lack, how many rows those hold."""
        if self.snapshot:
            return {}
        absent, wanted = Counter[str](), set(map(self.spelling, columns))
        for file, footer in self.footers.items():
            lacking = wanted - {
                *(self._aliases.get(name, name) for name in footer.schema.names),
                *folder_values(file.partition_path, self._folder_date),
            }
            absent.update(dict.fromkeys(sorted(lacking), footer.rows))
        return dict(+absent)

    def _scan(self, columns: Iterable[str]) -> FileScan:
        types = {name: self._type_of(name) for name in columns}
        share = len(types) / max(len(self.columns), 1)
        return FileScan(
            self.url, types, self._aliases, self._folder_date, self._row_groups, share, self.in_memory, self._decoder
        )


def _schemas_of(footers: Mapping[PinnedFile, Footer]) -> list[tuple[pa.Schema, str]]:
    """The files' schemas, each with a file that has it, and without most repeats."""
    schemas: list[tuple[pa.Schema, str]] = []
    for file, footer in footers.items():
        if not any(footer.schema.equals(schema, check_metadata=True) for schema, _ in schemas[-8:]):
            schemas.append((footer.schema, file.name))
    return schemas


def aliases_of(schemas: Sequence[Sequence[str]]) -> dict[str, str]:
    """For names that differ only in case or outer spaces, the first spelling, trimmed; unless one file has both."""
    clashing = {key for names in schemas for key, count in Counter(map(folded, names)).items() if count > 1}
    spellings = [name for names in schemas for name in names if folded(name) not in clashing]
    first = {folded(name): name.strip() for name in reversed(spellings)}
    return {name: first[folded(name)] for name in spellings if first[folded(name)] != name}
