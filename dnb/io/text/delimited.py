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
from dnb.errors import BadFileError
from dnb.io.text.layout import Row, find_layout, is_total
from dnb.io.text.quotes import mend_quotes
from dnb.io.text.settings import TextSettings
from dnb.io.text.streams import Text, blocks_of, lines_end


class Delimited:
    """Parses one text. `notes` say what it left out."""

    def __init__(self, text: Text, settings: TextSettings) -> None:
        self._text, self.layout, self.notes = text, find_layout(text, settings), list[str]()
        self._nulls = ["", "NA"] if self.layout.quotes_all_text and not settings.knows_na else [""]
        check_unique(self.layout.names, text.name)

    def blocks(self) -> Iterator[pa.Buffer]:
        """The rows' bytes, without a last row of totals."""
        lines = io.StringIO(self._text.sample, newline="")
        skip = len("".join(islice(lines, self.layout.lines_before)).encode())
        for block, is_last in blocks_of(self._text, skip, self._rows_end):
            tail = block[max(len(block) - 4096, 0) :].to_pybytes() if is_last else b""
            start = lines_end(bytearray(tail.rstrip(b"\r\n ,;\t")), is_last=False)
            last = [row for _, row in self.layout.rows(tail[start:].decode(errors="replace").splitlines())]
            others = (
                [row for _, row in islice(self.layout.rows(lines), None if self._text.is_whole else 200)][:-1]
                if last
                else []
            )
            if start and last and is_total(last[0], others, self._text.is_whole):
                self.notes.append(f"The last row of {self._text.name} holds totals, and was left out.")
                block = block[: len(block) - len(tail) + start]
            yield block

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
        return dict(zip(layout.names, _without_stray_rows(columns, layout.header), strict=True))

    def place_of(self, name: str, value: str) -> str:
        """The line that first has a value in a column, for a message."""
        at = self.layout.names.index(name)
        return self._line_of(lambda row: row[at : at + 1] == [value])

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


def _without_stray_rows(columns: list[pa.Array], header: Row | None) -> list[pa.Array]:
    """The columns without rows of empty cells, and without the header where files were joined end to end."""
    rows, blank, repeated = np.arange(count := len(columns[0])), np.True_, np.True_
    for cells, name in zip(columns, header or [""] * len(columns), strict=True):
        texts = pc.ascii_trim(cells if len(rows) == count else cells.take(rows), " \t\ufeff").fill_null("")
        blank, repeated = blank & np.asarray(pc.equal(texts, "")), repeated & np.asarray(pc.equal(texts, name))
        rows, blank, repeated = (flags[blank | repeated] for flags in (rows, blank, repeated))
        if not len(rows):
            return columns
    return [cells.take(np.delete(np.arange(count), rows)) for cells in columns]
