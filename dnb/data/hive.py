"""Hive partitions: folders named `column=value`."""

from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import unquote

import pyarrow as pa

_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_folders(path: str) -> list[str]:
    """The `column=value` folders on the way to a file."""
    return [folder for folder in path.split("/")[:-1] if folder.find("=") > 0]


def partition_values(path: str) -> dict[str, str | None]:
    """The text that a file's folders give each partition column."""
    pairs = (folder.split("=", 1) for folder in partition_folders(path))
    return {unquote(name): None if value == _NULL else unquote(value) for name, value in pairs}


def partition_type(texts: Iterable[str | None]) -> pa.DataType:
    """The first type that gives every text back as it was written, so that a code such as 007 stays text."""
    present = pa.array({text for text in texts if text is not None}, pa.string())
    if not len(present):
        return pa.null()
    written = [text.lower().removesuffix(".0") for text in present.to_pylist()]
    for candidate in (pa.int64(), pa.float64(), pa.bool_(), pa.date32()):
        with suppress(pa.ArrowInvalid):
            if present.cast(candidate).cast(pa.string()).to_pylist() == written:
                return candidate
    return pa.string()
