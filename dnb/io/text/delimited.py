"""Delimited text as columns of strings. Arrow parses the blocks, and the types are ours to give."""

import io
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from dnb.dataset.source import check_unique
from dnb.errors import BadFileError, listing
from dnb.io.text.layout import Row, find_layout
from dnb.io.text.quotes import mend_quotes
from dnb.io.text.settings import TextSettings
from dnb.io.text.streams import Text, blocks_of, lines_end
from dnb.io.text.totals import is_total, may_follow_total
from dnb.names import folded

_MOST_ROWS_SUMMED, _MOST_SUMMARIES, _TAIL_BYTES = 10_000, 6, 1 << 13


class Delimited:
    """Parses one text. `notes` say what it left out."""

    def __init__(self, text: Text, settings: TextSettings) -> None:
        self._text, self.layout, self.notes = text, find_layout(text, settings), list[str]()
        self._nulls = ["", "NA"] if self.layout.quotes_all_text and not settings.knows_na else [""]
        names = list(map(folded, self.layout.names))
        self._target = names.index(target) if (target := folded(settings.target or "")) in names else None
        check_unique(self.layout.names, text.name)

    def blocks(self) -> Iterator[pa.Buffer]:
        """The rows' bytes, without a first or last row of totals."""
        lines, before = io.StringIO(self._text.sample, newline=""), self.layout.lines_before
        head = list(islice(lines, before + _MOST_ROWS_SUMMED))
        are_all, rows = self._text.is_whole and not lines.read(1), self.layout.rows(head[before:])
        if (first := next(rows, None)) and may_follow_total(first[1]):
            before += first[0] * self._is_total(first[1], [row for _, row in rows], are_all)
        for block, is_last in blocks_of(self._text, len("".join(head[:before]).encode()), self._rows_end):
            yield block[: len(block) - self._bytes_of_totals(block, head[before:], are_all)] if is_last else block

    def _bytes_of_totals(self, block: pa.Buffer, head: list[str], are_all: bool) -> int:
        """How many of the last bytes hold a row of totals, and any summaries or footnotes below it."""
        summaries, size = list[tuple[Row, int]](), 0
        for line in reversed(block[max(len(block) - _TAIL_BYTES, 0) :].to_pybytes().splitlines(keepends=True)[1:]):
            rows, size = [row for _, row in self.layout.rows([line.decode(errors="replace")])], size + len(line)
            if line.count(b'"') % 2 or len(summaries) == _MOST_SUMMARIES or not all(map(may_follow_total, rows)):
                break
            summaries += [(row, size) for row in rows]
        others = [row for _, row in self.layout.rows(head)] if summaries else []
        for below, (row, size) in reversed(list(enumerate(summaries, 1))):
            if self._is_total(row, others[:-below], are_all):
                return size
        return 0

    def _is_total(self, row: Row, others: list[Row], are_all: bool) -> bool:
        if found := is_total(row, others, are_all, self._target):
            self.notes.append(f"A row of totals in {self._text.name} ({listing(row, 3)}) was left out.")
        return found

    def parse(self, block: pa.Buffer) -> dict[str, pa.Array]:
        """A block's cells, which may not be valid UTF-8."""
        layout, ragged = self.layout, list[Any]()

        def on_ragged(row: Any) -> str:
            ragged.extend([row] * bool(row.text.strip(f'{layout.separator} \t"\x1a')))
            return "error" if ragged else "skip"

        types, dialect = dict.fromkeys(layout.names, pa.string()), {"quote_char": layout.is_quoted and '"'}
        nulls = {"null_values": self._nulls, "strings_can_be_null": True, "quoted_strings_can_be_null": False}
        try:
            table = csv.read_csv(
                pa.BufferReader(block if len(block) else b"\n"),
                csv.ReadOptions(column_names=layout.names, use_threads=False, block_size=len(block) + 2),
                csv.ParseOptions(
                    delimiter=layout.separator, newlines_in_values=True, invalid_row_handler=on_ragged, **dialect
                ),
                csv.ConvertOptions(column_types=types, check_utf8=False, **nulls),
            )
        except pa.ArrowInvalid as error:
            problem = f" cannot be parsed ({error})"
            if ragged:
                cells = f"{ragged[0].actual_columns} cells where the others have {len(types)}: {ragged[0].text[:60]!r}"
                problem = f"{self._line_of(lambda row: len(row) != len(types))} has {cells}"
            raise BadFileError(self._text.name, self._text.name + problem) from error
        columns = [one.chunk(0) if one.num_chunks == 1 else one.combine_chunks() for one in table.columns]
        return dict(zip(layout.names, self._without_stray_rows(columns), strict=True))

    def place_of(self, name: str, value: str) -> str:
        """The line that first has a value in a column, for a message."""
        at = self.layout.names.index(name)
        return self._line_of(lambda row: row[at : at + 1] == [value])

    def _without_stray_rows(self, columns: list[pa.Array]) -> list[pa.Array]:
        """The columns without rows of empty cells, and without the header where files were joined end to end."""
        header = pc.ascii_lower(pa.array(self.layout.header or [], pa.string()))
        rows, cells = np.arange(count := len(columns[0])), list[pa.Array]()
        blank, repeated = np.bool_(len(columns) > 1), np.True_
        for column in columns:
            texts = pc.ascii_lower(pc.ascii_trim(column if len(rows) == count else column.take(rows), " \t\ufeff"))
            texts = texts.fill_null("")
            blank, repeated = blank & np.asarray(pc.equal(texts, "")), repeated & np.asarray(pc.is_in(texts, header))
            cells = [one.filter(blank | repeated) for one in (*cells, texts)]
            rows, blank, repeated = (flags[blank | repeated] for flags in (rows, blank, repeated))
            if not len(rows):
                return columns
        names, found = header.to_pylist(), list(map(list, zip(*(one.to_pylist() for one in cells), strict=True)))
        if any(row != names and sorted(row) == sorted(names) for row in found):
            raise BadFileError(
                self._text.name, f"{self._text.name} repeats its header in another order", "Split it there."
            )
        kept = np.delete(np.arange(count), rows[blank | np.array([row == names for row in found])])
        return [column.take(kept) for column in columns]

    def _rows_end(self, block: bytearray, is_last: bool) -> int:
        if not self.layout.is_quoted or b'"' not in block:
            return lines_end(block, is_last)
        separator, width = ord(self.layout.separator), len(self.layout.names)
        end, stray, _ = mend_quotes(np.frombuffer(block, np.uint8), separator, width, is_last)
        if stray >= 0:
            cell = block[stray : stray + 60].decode(errors="replace").splitlines()[0]
            problem = f"{self._text.name} has a quote that is never closed in its own row, at {cell!r}"
            raise BadFileError(self._text.name, problem, "Put that cell in quotes, and double each quote inside it.")
        return end

    def _line_of(self, is_it: Callable[[Row], bool]) -> str:
        rows = self.layout.rows(io.TextIOWrapper(self._text.open(), "utf-8", "replace", newline=""))
        return next((f", line {line:,}," for line, row in rows if line > self.layout.lines_before and is_it(row)), "")
