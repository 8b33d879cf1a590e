"""Delimited text as columns of strings. Arrow parses the blocks, and the types are ours to give."""

import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from dnb.dataset.arrays import indexed
from dnb.dataset.source import check_unique
from dnb.errors import BadFileError
from dnb.io.text.layout import Row, find_layout
from dnb.io.text.quotes import has_quotes, lines_end, mend_quotes
from dnb.io.text.settings import TextSettings
from dnb.io.text.streams import Text
from dnb.io.text.totals import Totals

_PIECE_BYTES = 1 << 15  # for each column: enough to repay starting it, while a piece stays in cache


class Delimited:
    """Parses one text, and adds to `notes` what it leaves out."""

    def __init__(self, text: Text, settings: TextSettings, notes: list[str]) -> None:
        self._text, self.layout = text, find_layout(text, settings)
        self._nulls = ["", "NA"] if self.layout.quotes_all_text and not settings.knows_na else [""]
        self._totals = Totals(text, self.layout, settings.target, notes)
        check_unique(self.layout.names, text.name)

    def blocks(self) -> Iterator[np.ndarray]:
        """The rows' bytes, without a first or last row of totals."""
        above = islice(io.StringIO(self._text.sample, newline=""), self.layout.lines_before + self._totals.lines_above)
        for block, is_last in self._text.blocks(self._rows_end, len("".join(above).encode()), len(self.layout.names)):
            yield block[: len(block) - self._totals.bytes_below(block)] if is_last else block

    def parse(self, block: np.ndarray) -> dict[str, pa.Array]:
        """A block's cells, which may not be valid UTF-8."""
        names, ragged = self.layout.names, list[csv.InvalidRow]()
        try:
            table = self._table(block, ragged)
        except pa.ArrowInvalid as error:
            problem = f" cannot be parsed ({error})"
            if ragged:
                cells = f"{ragged[0].actual_columns} cells where the others have {len(names)}: {ragged[0].text[:60]!r}"
                problem = f"{self._line_of(lambda row: len(row) != len(names))} has {cells}"
            raise BadFileError(self._text.name, self._text.name + problem) from error
        table = self._totals.without_subtotals(table)
        columns = [one.chunk(0) if one.num_chunks == 1 else one.combine_chunks() for one in table.columns]
        return dict(zip(names, self._without_stray_rows(columns), strict=True))

    def place_of(self, name: str, value: str) -> str:
        """The line that first has a value in a column, for a message."""
        at = self.layout.names.index(name)
        return self._line_of(lambda row: row[at : at + 1] == [value])

    def _table(self, block: np.ndarray, ragged: list[csv.InvalidRow]) -> pa.Table:
        def on_ragged(row: csv.InvalidRow) -> str:
            if not row.text.strip(f'{self.layout.separator} \t"\x1a'):  # The last is how DOS ends a file.
                return "skip"
            ragged.append(row)
            return "error"

        names, is_quoted = self.layout.names, self.layout.is_quoted and has_quotes(block)
        quotes = {"quote_char": '"' if is_quoted else False, "newlines_in_values": is_quoted}
        nulls = {"null_values": self._nulls, "strings_can_be_null": True, "quoted_strings_can_be_null": False}
        parsing = csv.ParseOptions(delimiter=self.layout.separator, invalid_row_handler=on_ragged, **quotes)
        converting = csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False, **nulls)

        def in_pieces(size: int) -> pa.Table:
            reading = csv.ReadOptions(column_names=names, use_threads=False, block_size=size)
            return csv.read_csv(pa.BufferReader(block if len(block) else b"\n"), reading, parsing, converting)

        # Arrow refuses a row that is longer than a piece, and drops the LF of a quoted CR LF that is cut in two.
        size = _PIECE_BYTES * len(names)
        if not (is_quoted and ord("\r") in block[size - 1 :: size]):
            with suppress(pa.ArrowInvalid):
                return in_pieces(size)
        return in_pieces(len(block) + 2)

    def _without_stray_rows(self, columns: list[pa.Array]) -> list[pa.Array]:
        """The columns without rows of empty cells, and without the header where files were joined end to end."""
        header, name = _bare(pa.array(self.layout.header or [], pa.string())).to_pylist(), self._text.name
        everyone = suspects = np.arange(len(columns[0]))
        for column in reversed(columns):  # The last tends to have few values, and to clear every row.
            positions, texts = indexed(column if suspects is everyone else column.take(suspects))
            is_suspect = np.append(pc.is_in(_bare(texts), pa.array(["", *header])), True)  # The last is for nulls.
            suspects = suspects[is_suspect[positions]]
            if not len(suspects):
                return columns
        rows = list(map(list, zip(*(_bare(column.take(suspects)).to_pylist() for column in columns), strict=True)))
        if any(row != header and sorted(row) == sorted(header) for row in rows):
            raise BadFileError(name, f"{name} repeats its header in another order", "Split it there.")
        kept = np.delete(everyone, suspects[[row == header or (len(row) > 1 and not any(row)) for row in rows]])
        return [column.take(kept) for column in columns]

    def _rows_end(self, block: np.ndarray, is_last: bool) -> int:
        if not (self.layout.is_quoted and has_quotes(block)):
            return lines_end(block, is_last)
        end, stray, _ = mend_quotes(block, ord(self.layout.separator), len(self.layout.names), is_last)
        if stray >= 0:
            cell = block[stray : stray + 60].tobytes().decode(errors="replace").splitlines()[0]
            problem = f"{self._text.name} has a quote that is never closed in its own row, at {cell!r}"
            fix = "Put that cell in quotes, and double each quote inside it; or if it does span rows, use Parquet."
            raise BadFileError(self._text.name, problem, fix)
        return end

    def _line_of(self, is_it: Callable[[Row], bool]) -> str:
        rows = self.layout.rows(self._text.lines())
        return next((f", line {line:,}," for line, row in rows if line > self.layout.lines_before and is_it(row)), "")


def _bare(cells: pa.Array) -> pa.Array:
    return pc.ascii_lower(pc.ascii_trim(cells, ' \t"\ufeff')).fill_null("")
