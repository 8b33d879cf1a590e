"""A file, folder or glob of Parquet as one table."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from dnb.counting.reduction import Batch
from dnb.data.hive import partition_type, partition_values
from dnb.data.listing import list_files
from dnb.data.parquet import RowGroups, read_batches, read_footer
from dnb.data.source import Source, piece_count
from dnb.data.storage import Location, is_local, locate, portable, shown
from dnb.data.types import common_type, plain
from dnb.errors import DnbError

_FOOTERS_AT_ONCE = 32
_PANDAS_ROW_NUMBER = re.compile(r"__(index_level_\d+|null_dask_index)__")


class FileSource(Source):
    """Lists the files and reads their footers, once."""

    def __init__(self, location: Location) -> None:
        self.name = shown(location)
        self.root, self.files = list_files(location)
        self.url = portable(location)
        filesystem, _ = locate(location)
        read = partial(read_footer, filesystem)
        if is_local(filesystem):
            footers = list(map(read, self.files))
        else:
            with ThreadPoolExecutor(_FOOTERS_AT_ONCE) as pool:
                footers = list(pool.map(read, self.files))

        self._groups: list[RowGroups] = []
        self._stored: dict[str, dict[pa.DataType, str]] = {}  # column: type: the first file to have it
        self._partitions: dict[str, set[str | None]] = {}
        self._rows_with: Counter[str] = Counter()
        self._expected: Mapping[str, pa.DataType] = {}
        self.rows, self.categoricals, previous = 0, set(), pa.schema([])
        for file, footer in zip(self.files, footers, strict=True):
            self.categoricals |= footer.categoricals
            if footer.schema != previous:
                previous = footer.schema
                for field in footer.schema:
                    self._stored.setdefault(field.name, {}).setdefault(field.type, file.name)
            folders = partition_values(file.path)
            self._rows_with.update(dict.fromkeys({*footer.schema.names, *folders}, sum(footer.group_rows)))
            for name, text in folders.items():
                self._partitions.setdefault(name, set()).add(text)
            start = self.rows
            for group, rows in enumerate(footer.group_rows):
                self._groups.append(RowGroups(file, range(group, group + 1), rows, self.rows - start, self.rows))
                self.rows += rows

        listed = [
            (file.name, file.stamp[0], footer.group_rows) for file, footer in zip(self.files, footers, strict=True)
        ]
        self.fingerprint = hashlib.sha256(repr(listed).encode()).hexdigest()[:16]

        # Folders above the source can be asked for, to score one partition, but are not columns unasked.
        self.partition_columns = list({name: None for file in self.files for name in partition_values(file.name)})
        stored = [name for name in self._stored if not _PANDAS_ROW_NUMBER.fullmatch(name)]
        self.columns = list(dict.fromkeys([*stored, *self.partition_columns]))

    def has(self, column: str) -> bool:
        """Whether the column can be read."""
        return column in self._stored or column in self._partitions

    def expect(self, types: Mapping[str, pa.DataType]) -> None:
        """Read the names of partition folders in these types."""
        self._expected = types

    def type_of(self, column: str) -> pa.DataType:
        """The type that holds the column's values in every file."""
        if column not in self._stored:
            return self._expected.get(column) or partition_type(self._partitions[column])
        agreed, origin = pa.null(), ""
        for type_, file in self._stored[column].items():
            common = common_type(agreed, plain(type_))
            if common is None:
                raise DnbError(
                    f"Column {column!r} is {agreed} in {origin} but {plain(type_)} in {file}. "
                    "Store it in one type, or --ignore it."
                )
            agreed, origin = common, origin if common == agreed else file
        return agreed

    def own_type_of(self, column: str) -> pa.DataType:
        """The extension type, such as UUID, that every file gives a column; else its plain type."""
        first, *others = self._stored.get(column, [None])
        return first if isinstance(first, pa.BaseExtensionType) and not others else self.type_of(column)

    def absent(self, columns: Iterable[str]) -> dict[str, int]:
        """For each column that some files lack, how many rows those hold."""
        return {name: rows for name in columns if (rows := self.rows - self._rows_with[name])}

    def row(self, position: int, columns: Iterable[str]) -> pa.Table:
        """One row, counted from 0 through the files in name order."""
        scan = self.scan(columns)
        spans = [span for span in scan.spans if span.position <= position < span.position + span.rows]
        for batch in replace(scan, spans=spans).batches(use_threads=True):
            if position < batch.position + batch.rows:
                return pa.table(batch.columns).slice(position - batch.position, 1)
        raise DnbError(f"There is no row {position:,} in {self.name}, whose {self.rows:,} rows count from 0.")

    def scan(self, columns: Iterable[str]) -> "_FileRows":
        """Some of the columns, ready for an engine."""
        return _FileRows(self.url, {name: self.type_of(name) for name in columns}, self._groups)


@dataclass(frozen=True, eq=False)
class _FileRows:
    """A scan, and each piece of it. It carries a URL, never a filesystem, which would hold the secret key."""

    url: str
    types: Mapping[str, pa.DataType]
    spans: list[RowGroups]
    in_memory = False

    @property
    def rows(self) -> int:
        return sum(span.rows for span in self.spans)

    def split(self, threads: int) -> list["_FileRows"]:
        total = self.rows
        count = piece_count(total, len(self.types), threads)
        pieces: dict[int, list[RowGroups]] = {}
        for span in self.spans:
            if not span.rows:
                continue
            piece = pieces.setdefault((span.position + span.rows // 2) * count // total, [])
            if piece and (last := piece[-1]).file is span.file:
                piece[-1] = replace(last, groups=range(last.groups.start, span.groups.stop), rows=last.rows + span.rows)
            else:
                piece.append(span)
        return [replace(self, spans=spans) for spans in pieces.values()] or [self]

    def batches(self, *, use_threads: bool) -> Iterator[Batch]:
        filesystem, _ = locate(self.url)
        for span in self.spans:
            yield from read_batches(filesystem, span, self.types, use_threads)
