"""The texts in a file, as UTF-8, and in blocks of whole rows that can be parsed apart."""

import codecs
import csv
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator
from datetime import datetime, time
from functools import partial
from typing import Any, NamedTuple

import charset_normalizer
import numpy as np
import pyarrow as pa

from dnb.errors import BadFileError, DnbError, option
from dnb.io.formats import ZIP, codec_of, format_of, wrong_format

SAMPLE_BYTES = 1 << 20
BLOCK_BYTES = 1 << 24
_COLUMN_BYTES = 1 << 19  # of a block: enough to repay what Python spends on each column
MOST_ROW_BYTES = 1 << 26
_MOST_WORKBOOK_BYTES = 1 << 29  # unpacked, since a sheet is read whole
_NO_TABLE = re.compile(r"/$|(^|/)(__MACOSX/|\.[^./]|_SUCCESS$|(?i:readme|license)(\.\w+)?$)")
# These decode, but are UTF-16 without its mark, or a run of letters that no Western word has.
_MISFITS = {"utf_8": re.compile(rb"\0.\0.\0"), "cp1252": re.compile(rb"\0.\0.\0|[\xa4-\xbe\xc0-\xff]{5}")}

Opener = Callable[[], Any]
RowsEnd = Callable[[np.ndarray, bool], int]


class Text(NamedTuple):
    """A file, a member of a zip, or a sheet."""

    name: str
    encoding: str
    sample: str  # its first whole lines
    is_whole: bool  # whether those are all
    open: Opener  # gives its bytes in UTF-8, without a byte order mark

    def lines(self) -> Iterator[str]:
        """All of its lines. Slow: to find a fault."""
        return io.TextIOWrapper(self.open(), "utf-8", "replace", newline="")

    def blocks(self, rows_end: RowsEnd, skip: int = 0, columns: int = 0) -> Iterator[tuple[np.ndarray, bool]]:
        """Its bytes after the first `skip`, each block with whether it is the last. `rows_end` says where to cut."""
        most = min(max(columns * _COLUMN_BYTES, 4 * SAMPLE_BYTES), BLOCK_BYTES)
        stream, rest, size, is_last = self.open(), np.empty(0, np.uint8), SAMPLE_BYTES, False
        stream.read(skip)
        while not is_last:
            if len(rest) > MOST_ROW_BYTES:
                problem = f"{self.name} has a row of over {MOST_ROW_BYTES >> 20} MiB, or a quote that is never closed"
                raise BadFileError(self.name, problem)
            size = min(2 * size, most)  # The first block is typed alone, and so is small.
            block = np.frombuffer(pa.allocate_buffer(len(rest) + size), np.uint8)  # Arrow's pool reuses its pages.
            block[: len(rest)] = rest
            filled = len(rest) + stream.readinto(block[len(rest) :])
            is_last = filled < len(block)
            # A little is held back, so that the last block has all of any totals and footnotes.
            end = rows_end(block[: filled if is_last else filled - size // 256], is_last)
            rest = block[end:filled]
            yield block[:end], is_last


def texts_in(reopen: Opener, name: str, encoding: str | None, before: str | None) -> Iterator[Text]:
    """The texts in a file. One that is not Unicode is in the encoding `before`, or else Windows text."""
    legacy = None if before in (None, "utf-8", "utf-16") else before
    for own, opener, codec in _members(reopen, name, encoding):
        head = bytes(opener().read(SAMPLE_BYTES))
        if found := format_of(head):
            raise wrong_format(name, found)
        is_whole = len(head) < SAMPLE_BYTES
        if not is_whole:  # Cut after a line, at an even size, as UTF-16 needs.
            head = head[: (max(head.rfind(b"\n"), head.rfind(b"\r")) + 1) // 2 * 2]
        if not codec:
            # No chunk is judged as prose, since cells such as ≤18 would read better in the wrong encoding.
            usual = ["utf_8", "utf_16", legacy or "cp1252"]
            match = charset_normalizer.from_bytes(head, steps=1, chunk_size=0, cp_isolation=usual).best()
            codec = match.encoding if match else legacy
        if not codec or (not (encoding or legacy) and codec in _MISFITS and _MISFITS[codec].search(head)):
            raise BadFileError(name, f"{own} is not UTF-8, UTF-16 or cp1252 text, or needs {option('encoding')}")
        try:
            codec = codecs.lookup(codec).name.removesuffix("-sig")
            sample = codecs.getincrementaldecoder(codec)().decode(head)
        except (LookupError, UnicodeError) as error:
            raise DnbError(f"Cannot read {own} as {codec} ({error}). Give the right {option('encoding')}.") from error
        skip = len(codecs.BOM_UTF8) if sample.startswith("\ufeff") else 0
        yield Text(own, codec, sample.removeprefix("\ufeff"), is_whole, partial(_as_utf8, opener, codec, skip))


def _as_utf8(opener: Opener, codec: str, skip: int) -> pa.NativeFile:
    stream = pa.transcoding_input_stream(opener(), codec, "utf-8")
    stream.read(skip)
    return stream


def _members(reopen: Opener, name: str, encoding: str | None) -> Iterator[tuple[str, Opener, str | None]]:
    """Each text's name, what opens it from the start, and its encoding if that is known."""
    head = bytes(reopen().read(SAMPLE_BYTES))
    codec, raw = codec_of(head), reopen if len(head) == SAMPLE_BYTES else partial(io.BytesIO, head)
    if codec == "xz":
        yield name, lambda: pa.input_stream(lzma.open(raw())), encoding  # noqa: SIM115
    elif format_of(head) != ZIP:
        yield name, lambda: pa.input_stream(raw(), codec), encoding
    elif "xl/workbook.xml" not in (archive := zipfile.ZipFile(raw())).namelist():
        for one in sorted(one for one in archive.namelist() if not _NO_TABLE.search(one)):
            yield f"{name}/{one}", partial(lambda member: pa.input_stream(archive.open(member)), one), encoding
    elif sum(one.file_size for one in archive.infolist()) > _MOST_WORKBOOK_BYTES:
        raise BadFileError(name, f"{name} holds over {_MOST_WORKBOOK_BYTES >> 20} MiB", "Save it as CSV.")
    else:
        from python_calamine import CalamineWorkbook

        book = CalamineWorkbook.from_filelike(raw())
        for sheet in book.sheet_names:
            rows, written = book.get_sheet_by_name(sheet, load_merged_cells=False).to_python(), io.StringIO()
            csv.writer(written).writerows(map(_as_shown, row) for row in rows)
            if content := written.getvalue().encode():
                yield f"{name}/{sheet}", partial(pa.BufferReader, content), "utf-8"


def _as_shown(cell: object) -> object:
    """A workbook stores a date as a time, and an integer as a float of 15 digits."""
    if isinstance(cell, datetime) and cell.time() == time():
        return cell.date()
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else cell
