"""Hive partitions: folders named `column=value`."""

import re
from calendar import monthrange
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote

import pyarrow as pa

from dnb.dataset.periods import DAY, HOUR, seconds

_NULL = "__HIVE_DEFAULT_PARTITION__"
_DATE_PARTS = "year", "month", "day", "hour", "hr"


class PartitionDate(NamedTuple):
    """The time that a file's folders give it."""

    column: str | None  # that holds it; None for a time spelt as 20130131, 2013-01-31-06 or year=2013/month=1
    text: str  # its start, in ISO 8601
    start: float
    length: int  # in seconds


def partition_folders(path: str) -> list[str]:
    """The `column=value` folders on the way to a file."""
    return [folder for folder in path.split("/")[:-1] if folder.find("=") > 0]


@lru_cache(maxsize=1 << 16)
def partition_of(name: str) -> str:
    """The partition that a file is in, as a relative path; empty if none."""
    return "/".join(partition_folders(name))


def partition_folder(column: str, value: object) -> str:
    """The name of the folder for a column's value."""
    text = str(value.replace(tzinfo=None) if isinstance(value, datetime) else value)
    return f"{quote(column, ' ')}={_NULL if value is None else quote(text, ' ')}"


def partition_values(path: str) -> dict[str, str | None]:
    """The text that a file's folders give each partition column."""
    pairs = (folder.split("=", 1) for folder in partition_folders(path))
    return {unquote(name): None if value == _NULL else unquote(value) for name, value in pairs}


@lru_cache(maxsize=1 << 16)  # A run asks several times about every file.
def partition_date(path: str) -> PartitionDate | None:
    """The hour, day or month that a file's folders give, if any."""
    values = {name: text for name, text in partition_values(path).items() if text}
    parts = {name.lower(): text for name, text in values.items()}
    hour = next((text for name in ("hour", "hr") if re.fullmatch(r"[01]?\d|2[0-3]", text := parts.get(name, ""))), None)
    with suppress(ValueError):
        for name, text in values.items():
            if found := re.fullmatch(r"(\d{4})-(\d\d)-(\d\d)(?:[-_ T](\d\d))?", text):
                return _day(name, *found.groups()[:3], found[4] or hour)
            if re.fullmatch(r"\d{4}-\d\d-\d\d[ T][\d:.]+", text):
                return _day(name, *text[:10].split("-"), None)
            found = re.fullmatch(r"(\d{4})(\d\d)(\d\d)(?:[-_T]?(\d\d))?", text)
            if found and re.search(r"(^|_)(date|day|dt|ds|ts|hour|datehour)$", name.lower()):
                return _day(None, *found.groups()[:3], found[4] or hour)
            if re.fullmatch(r"(19|20)\d\d-\d\d", text):
                return _month(int(text[:4]), int(text[5:]))
        if {"year", "month", "day"} <= parts.keys():
            return _day(None, parts["year"], parts["month"], parts["day"], hour)
        if {"year", "month"} <= parts.keys():
            return _month(int(parts["year"]), int(parts["month"]))
    return None


def partition_span(path: str) -> tuple[float, float] | None:
    """The first and last second of a file's date partition, if it is in one."""
    found = partition_date(path)
    return found and (found.start, found.start + found.length - 1)


@lru_cache(maxsize=1 << 16)
def series_of(path: str) -> str:
    """What a file's folders say besides a date, such as its region."""
    dates = date_folders(path)
    return "/".join(f"{name}={text}" for name, text in partition_values(path).items() if name not in dates)


def date_folders(path: str) -> dict[str, bool]:
    """The columns of a file's folders that tell its time, and for each whether it is a whole date and not a part."""
    values = partition_values(path) if partition_date(path) else {}
    whole = {name: partition_date(f"{name}={text}/") is not None for name, text in values.items()}
    return {name: is_whole for name, is_whole in whole.items() if is_whole or name.lower() in _DATE_PARTS}


def folder_values(path: str, date_column: str) -> dict[str, str | None]:
    """The text that a file's folders give each column, with any date that has no column of its own as `date_column`."""
    found = partition_date(path)
    return partition_values(path) | ({date_column: found.text} if found and found.column is None else {})


def _day(column: str | None, *parts: str | None) -> PartitionDate:
    """From the year, the month, the day and perhaps the hour."""
    year, month, day, *hour = (int(part) for part in parts if part is not None)
    text = datetime(year, month, day, sum(hour)).isoformat()[: 16 if hour else 10]
    return PartitionDate(None if hour else column, text, seconds(text), HOUR if hour else DAY)


def _month(year: int, month: int) -> PartitionDate:
    text = date(year, month, 1).isoformat()
    return PartitionDate(None, text, seconds(text), monthrange(year, month)[1] * DAY)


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
