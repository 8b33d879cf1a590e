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
import pyarrow as pa

from dnb.errors import BadFileError, DnbError, option
from dnb.io.formats import HEAD_BYTES, ZIP, codec_of, format_of, wrong_format

SAMPLE_BYTES = 1 << 20
BLOCK_BYTES = 1 << 23
MOST_ROW_BYTES = 1 << 26
_MOST_WORKBOOK_BYTES = 1 << 29  # unpacked, since a sheet is read whole

_NO_TABLE = re.compile(r"/$|(^|/)(__MACOSX/|\.[^./]|_SUCCESS$|(?i:readme|license)(\.\w+)?$)")

Opener = Callable[[], Any]


class Text(NamedTuple):
    """A file, a member of a zip, or a sheet."""

    name: str
    encoding: str
    sample: str  # its first whole lines
    is_whole: bool  # whether those are all
    open: Opener  # gives its bytes in UTF-8, without a byte order mark


def texts_in(reopen: Opener, name: str, encoding: str | None, before: str | None) -> Iterator[Text]:
    """The texts in a file. One that is not Unicode is in the encoding `before`, or else Windows text."""
    legacy = None if before in (None, "utf-8", "utf-16") else before
    for own, opener, is_ours in _members(reopen, name):
        if found := format_of((head := bytes(opener().read(SAMPLE_BYTES)))[:HEAD_BYTES]):
            raise wrong_format(name, found)
        end = len(head) if len(head) < SAMPLE_BYTES else (max(head.rfind(b"\n"), head.rfind(b"\r")) + 1) // 2 * 2
        if not (codec := "utf-8" if is_ours else encoding):
            match = charset_normalizer.from_bytes(
                head[:end], cp_isolation=["utf_8", "utf_16", legacy or "cp1252"]
            ).best()
            if not (codec := match.encoding if match else legacy):
                raise BadFileError(name, f"{own} is not UTF-8, UTF-16 or cp1252 text, or needs {option('encoding')}")
        try:
            sample = codecs.getincrementaldecoder(codec)().decode(head[:end])
        except (LookupError, UnicodeError) as error:
            raise DnbError(f"Cannot read {own} as {codec} ({error}). Give the right {option('encoding')}.") from error
        codec, mark = codecs.lookup(codec).name.removesuffix("-sig"), head.startswith(codecs.BOM_UTF8)

        def as_utf8(opener: Opener = opener, codec: str = codec, mark: bool = mark or sample[:1] == "\ufeff") -> Any:
            (stream := pa.transcoding_input_stream(opener(), codec, "utf-8")).read(3 * mark)
            return stream

        yield Text(own, codec, sample.removeprefix("\ufeff"), len(head) < SAMPLE_BYTES, as_utf8)


def blocks_of(text: Text, skip: int, rows_end: Callable[[bytearray, bool], int]) -> Iterator[tuple[Any, bool]]:
    """A text's bytes after the first `skip`, each block with whether it is the last. `rows_end` says where to cut."""
    (stream := text.open()).read(skip)
    rest, is_last, size = bytearray(), False, SAMPLE_BYTES  # The first block is typed alone, and so is small.
    while not is_last:
        if len(rest) > MOST_ROW_BYTES:
            problem = f"{text.name} has a row of over {MOST_ROW_BYTES >> 20} MiB, or a quote that is never closed"
            raise BadFileError(text.name, problem)
        block = bytearray(len(rest) + (size := min(2 * size, BLOCK_BYTES)))
        block[: len(rest)] = rest
        if is_last := (filled := len(rest) + stream.readinto(memoryview(block)[len(rest) :])) < len(block):
            del block[filled:]
        rest = block[(end := rows_end(block, is_last)) :]
        yield pa.py_buffer(block)[:end], is_last


def lines_end(block: bytearray, is_last: bool) -> int:
    """Where a block's last whole line ends."""
    return len(block) if is_last else (block.rfind(b"\n") + 1 or block.rfind(b"\r") + 1)


def _members(reopen: Opener, name: str) -> Iterator[tuple[str, Opener, bool]]:
    """Each text's name, what opens it from the start, and whether we wrote it."""
    codec = codec_of(head := bytes(reopen().read(SAMPLE_BYTES)))
    raw = reopen if len(head) == SAMPLE_BYTES else partial(io.BytesIO, head)
    if codec == "xz":
        yield name, lambda: pa.input_stream(lzma.open(raw())), False  # noqa: SIM115
    elif format_of(head) != ZIP:
        yield name, lambda: pa.input_stream(raw(), codec), False
    elif "xl/workbook.xml" not in (archive := zipfile.ZipFile(raw())).namelist():
        for one in sorted(one for one in archive.namelist() if not _NO_TABLE.search(one)):
            yield f"{name}/{one}", partial(lambda member: pa.input_stream(archive.open(member)), one), False
    elif sum(one.file_size for one in archive.infolist()) > _MOST_WORKBOOK_BYTES:
        raise BadFileError(name, f"{name} holds over {_MOST_WORKBOOK_BYTES >> 20} MiB", "Save it as CSV.")
    else:
        from python_calamine import CalamineWorkbook

        for sheet in (book := CalamineWorkbook.from_filelike(raw())).sheet_names:
            rows = (map(_as_text, row) for row in book.get_sheet_by_name(sheet, load_merged_cells=False).to_python())
            csv.writer(written := io.StringIO()).writerows(rows)
            if content := written.getvalue().encode():
                yield f"{name}/{sheet}", partial(pa.BufferReader, content), True


def _as_text(cell: object) -> object:
    if isinstance(cell, datetime) and cell.time() == time():
        return cell.date()
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else cell
