"""Which files are text, and opening one."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any

import charset_normalizer
import pyarrow as pa
from fsspec import AbstractFileSystem

from dnb.errors import BadFileError, DnbError, option
from dnb.io.storage.listing import PinnedFile
from dnb.io.storage.locations import is_local

SAMPLE_BYTES = 1 << 20

_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv", ".txt", ".data", ".dat"), "delimited"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json"),
}
_ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_OTHER_CODECS = {".xz": "xz", ".zip": "zip"}


def kind_of_text(name: str) -> str | None:
    """`delimited` or `json`, by a file's suffix under any compression's; None for Parquet."""
    path = PurePosixPath(name.lower())
    return _FORMATS.get((path.with_suffix("") if path.suffix in _ARROW_CODECS | _OTHER_CODECS else path).suffix)


@contextmanager
def open_bytes(filesystem: AbstractFileSystem, path: str) -> Iterator[Any]:
    """A file's content, decompressed."""
    suffix = PurePosixPath(path.lower()).suffix
    native = is_local(filesystem) and suffix not in _OTHER_CODECS
    with (
        pa.OSFile(path) if native else filesystem.open(path, compression=_OTHER_CODECS.get(suffix)) as file,
        pa.input_stream(file, compression=_ARROW_CODECS.get(suffix)) as stream,
    ):
        yield stream


def sample_text(
    filesystem: AbstractFileSystem, file: PinnedFile, encoding: str | None, before: str | None
) -> tuple[str, str]:
    """A file's encoding, and its first whole lines. If it is not Unicode, it is as `before`, or else Windows text."""
    name, legacy = file.name, "cp1252" if before is None or before.startswith("utf") else before
    with open_bytes(filesystem, file.path) as stream:
        sample = stream.read(SAMPLE_BYTES)
    if len(sample) == SAMPLE_BYTES:
        end = max(sample.rfind(b"\n"), sample.rfind(b"\r")) + 1
        sample = sample[: end - end % 2]  # on a character's edge, in UTF-16 too
    if encoding is None:
        match = charset_normalizer.from_bytes(sample, cp_isolation=["utf_8", "utf_16", legacy]).best()
        if match is None:
            raise BadFileError(name, f"{name} is not UTF-8, UTF-16 or {legacy} text, or needs {option('encoding')}")
        encoding = match.encoding
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(sample).removeprefix("\ufeff")
    except (LookupError, UnicodeError) as error:
        raise DnbError(f"Cannot read {name} as {encoding} ({error}). Give the right {option('encoding')}.") from error
    return codecs.lookup(encoding).name.removesuffix("-sig"), text


def as_lines(stream: Any, encoding: str) -> io.TextIOWrapper:
    """A stream as text, with its line ends as they are."""
    return io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding, newline="")
