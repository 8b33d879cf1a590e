"""The columns that are derived from a date or time."""

import numpy as np
import pyarrow as pa

from dnb.counting.arrays import instants

_WEEKDAYS = pa.array(["Thu", "Fri", "Sat", "Sun", "Mon", "Tue", "Wed"])  # from 1 January 1970
_MONTHS = pa.array(["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"])

PART_VALUES = {"weekday": _WEEKDAYS, "month": _MONTHS}
PART_TYPES = {"weekday": pa.string(), "month": pa.string(), "hour": pa.float64(), "seconds": pa.float64()}


def parts_of(name: str, type_: pa.DataType) -> list[str]:
    """The columns derived from one of dates or times, such as `ordered.weekday`."""
    if pa.types.is_duration(type_) or pa.types.is_time(type_):
        return [f"{name}.{'seconds' if pa.types.is_duration(type_) else 'hour'}"]
    return [f"{name}.{part}" for part in ("weekday", "month", "hour")[: 2 + pa.types.is_timestamp(type_)]]


def split_part(name: str) -> tuple[str, str] | None:
    """The column and the part behind a name such as `ordered.weekday`."""
    whole, _, part = name.rpartition(".")
    return (whole, part) if part in PART_TYPES else None


def derived(cells: pa.Array, name: str, part: str) -> pa.Array:
    """A part of each time. One with a zone is taken in UTC, and one without as it is written."""
    seconds = instants(cells, name)
    if part == "seconds":
        return pa.array(seconds)
    missing, whole = np.isnan(seconds), np.floor(np.nan_to_num(seconds)).astype(np.int64)
    if part == "hour":
        return pa.array((whole // 3600 % 24).astype(np.float64), mask=missing)
    codes = whole // 86_400 % 7 if part == "weekday" else whole.astype("M8[s]").astype("M8[M]").astype(np.int64) % 12
    return pa.DictionaryArray.from_arrays(pa.array(codes.astype(np.int32), mask=missing), PART_VALUES[part])
