"""Hive partitions: folders named `column=value`."""

import re
from calendar import monthrange
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from functools import lru_cache
from urllib.parse import unquote

import pyarrow as pa

from dnb.dataset.periods import DAY, seconds

_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_folders(path: str) -> list[str]:
    """The `column=value` folders on the way to a file."""
    return [folder for folder in path.split("/")[:-1] if folder.find("=") > 0]


def partition_of(name: str) -> str:
    """The partition that a file is in, as a relative path; empty if none."""
    return "/".join(partition_folders(name))


def partition_values(path: str) -> dict[str, str | None]:
    """The text that a file's folders give each partition column."""
    pairs = (folder.split("=", 1) for folder in partition_folders(path))
    return {unquote(name): None if value == _NULL else unquote(value) for name, value in pairs}


@lru_cache(maxsize=1 << 16)  # A run asks several times about every file.
def partition_date(path: str) -> tuple[str | None, str, int] | None:
    """If a file's folders give a date: the column that holds it, its first day, and how many days it covers.

    A date spelt as 20130131, 2013-01 or year=2013/month=1/day=31 has no column of its own.
    """
    values = {name: text for name, text in partition_values(path).items() if text}
    with suppress(ValueError):
        for name, text in values.items():
            if re.fullmatch(r"\d{4}-\d\d-\d\d([ T][\d:.]+)?", text):
                return name, date.fromisoformat(text[:10]).isoformat(), 1
            if re.fullmatch(r"\d{8}", text) and re.search(r"(^|_)(date|day|dt|ds)$", name.lower()):
                return None, date.fromisoformat(text).isoformat(), 1
            if re.fullmatch(r"(19|20)\d\d-\d\d", text):
                return _month(int(text[:4]), int(text[5:]))
        parts = {name.lower(): text for name, text in values.items()}
        if {"year", "month", "day"} <= parts.keys():
            return None, date(int(parts["year"]), int(parts["month"]), int(parts["day"])).isoformat(), 1
        if {"year", "month"} <= parts.keys():
            return _month(int(parts["year"]), int(parts["month"]))
    return None


def partition_span(path: str) -> tuple[float, float] | None:
    """The first and last second of a file's date partition, if it is in one."""
    if (found := partition_date(path)) is None:
        return None
    return seconds(found[1]), seconds(found[1]) + found[2] * DAY - 1


def series_of(path: str) -> str:
    """What a file's folders say besides a date, such as its region."""
    found = partition_date(path)
    values = partition_values(path).items()
    return "/".join(f"{name}={text}" for name, text in values if found and not _is_of_date(name, text or ""))


def folder_values(path: str, date_column: str) -> dict[str, str | None]:
    """The text that a file's folders give each column, with any date that has no column of its own as `date_column`."""
    found = partition_date(path)
    return partition_values(path) | ({date_column: found[1]} if found and found[0] is None else {})


def _is_of_date(name: str, text: str) -> bool:
    return name.lower() in ("year", "month", "day") or partition_date(f"{name}={text}/") is not None


def _month(year: int, month: int) -> tuple[str | None, str, int]:
    return None, date(year, month, 1).isoformat(), monthrange(year, month)[1]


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
