"""Some columns of some files, as pieces and as batches of an even size."""

from collections.abc import Iterator, Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import pyarrow as pa

from dnb.dataset.batch import Batch, Cells, runs_of
from dnb.dataset.source import batch_rows, piece_count
from dnb.dataset.types import concatenated
from dnb.io.parquet.reader import RowGroups, joined, read_batches, rows_at_once, stored_batches
from dnb.io.storage.hive import folder_values
from dnb.io.storage.listing import AHEAD_BYTES, fetched_ahead, opened
from dnb.io.storage.locations import is_local, locate

_SMALL_ROWS = 1 << 15  # Joining batches of fewer costs less than Python does for each of their columns.
_JOINED_BYTES = 1 << 25
_SPARE_BYTES = 1 << 20  # about what could have been sent in the time of one more request


class Decoder(Protocol):
    """Gives the rows of files that are not Parquet."""

    @property
    def in_memory(self) -> bool:
        """Whether only this process can."""

    def tables(self, span: RowGroups) -> Iterator[pa.Table]:
        """The rows of a span."""


@dataclass(frozen=True, eq=False)
class FileScan:
    """A scan, and each piece of it. It carries a URL, never a filesystem, which would hold the secret key."""

    url: str
    types: Mapping[str, pa.DataType]
    aliases: Mapping[str, str]
    date_column: str  # the name for a date that only the folders give
    spans: list[RowGroups]
    share: float  # of the source's columns
    in_memory: bool
    decoder: Decoder | None = None  # for files that are not Parquet

    @property
    def rows(self) -> int:
        """The number of rows."""
        return sum(span.rows for span in self.spans)

    def split(self, threads: int) -> list["FileScan"]:
        """Cut the rows, between row groups, into pieces that will keep `threads` threads busy."""
        total = self.rows
        count = piece_count(total, len(self.types), threads)
        pieces: dict[int, list[RowGroups]] = {}
        for span in self.spans:
            piece = pieces.setdefault((span.position + span.rows // 2) * count // total, [])
            if piece and (last := piece[-1]).file is span.file:
                groups = range(last.groups.start, span.groups.stop)
                piece[-1] = replace(last, groups=groups, rows=last.rows + span.rows, share=last.share + span.share)
            else:
                piece.append(span)
        return [replace(self, spans=spans) for spans in pieces.values()] or [self]

    def batches(self, *, use_threads: bool) -> Iterator[Batch]:
        """Read the rows in order, with each run of small batches as one."""
        fullness = partial(_fullness, batch_rows(len(self.types)))
        yield from map(_as_one, runs_of(self._file_batches(use_threads), fullness, 1))

    def _file_batches(self, use_threads: bool) -> Iterator[Batch]:
        for span, stored in self._decoded() if self.decoder else self._of_parquet(use_threads):
            yield from read_batches(stored, span, self.types, folder_values(span.file.partition_path, self.date_column))

    def _decoded(self) -> Iterator[tuple[RowGroups, Iterator[tuple[Cells, int]]]]:
        def cells(table: pa.Table) -> tuple[Cells, int]:
            named = ((self.aliases.get(name, name), name) for name in table.column_names)
            found = {name: joined(table[own]) for name, own in named if name in self.types}
            floats = {name for name in found if pa.types.is_floating(self.types[name])}  # Digits of text may be lost.
            return found | {name: found[name].cast(self.types[name], safe=False) for name in floats}, len(table)

        assert self.decoder is not None
        return ((span, map(cells, filter(len, self.decoder.tables(span)))) for span in self.spans)

    def _of_parquet(self, use_threads: bool) -> Iterator[tuple[RowGroups, Iterator[tuple[Cells, int]]]]:
        filesystem, size = locate(self.url)[0], batch_rows(len(self.types))
        whole = [not is_local(filesystem) and self._is_worth_fetching_whole(span) for span in self.spans]
        files = (span.file for span, is_whole in zip(self.spans, whole, strict=True) if is_whole)
        with closing(fetched_ahead(filesystem, files)) as contents:
            for span, is_whole in zip(self.spans, whole, strict=True):
                file = nullcontext(pa.BufferReader(next(contents))) if is_whole else opened(filesystem, span.file)
                yield span, stored_batches(file, span, self.types, self.aliases, size, use_threads)

    def _is_worth_fetching_whole(self, span: RowGroups) -> bool:
        """Whether to fetch the whole file: that takes one request, which can be made before the footer is known."""
        size = span.file.size
        return size <= min(AHEAD_BYTES, _SPARE_BYTES + 2 * size * self.share * span.share)


def _fullness(most_rows: int, batch: Batch) -> float:
    """The share of a joined batch that this one would take, by rows or by bytes."""
    if batch.rows >= _SMALL_ROWS:
        return 1
    size: int = sum(cells.get_total_buffer_size() for cells in batch.columns.values())
    return max(batch.rows / rows_at_once(batch.columns.values(), most_rows), size / _JOINED_BYTES)


def _as_one(batches: list[Batch]) -> Batch:
    columns = {name: concatenated([batch.columns[name] for batch in batches]) for name in batches[0].columns}
    return Batch(columns, [rows for batch in batches for rows in batch.ranges], batches[0].position)
