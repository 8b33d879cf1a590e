"""An input is what one feature reads: a column, or a part of the dates in one, and how that was read in training."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, fields

import numpy as np
import pyarrow as pa

from dnb.dataset.arrays import epoch_seconds, indexed, zone_of_text
from dnb.dataset.batch import Cells
from dnb.dataset.types import Kind, kind_of, plain
from dnb.errors import DnbError
from dnb.names import folded, unused_name
from dnb.options import TextOptions

PART_VALUES = {
    "weekday": pa.array(["Thu", "Fri", "Sat", "Sun", "Mon", "Tue", "Wed"]),  # from 1 January 1970
    "month": pa.array(["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]),
}
PARTS = (*PART_VALUES, "hour", "seconds")
_UTC = "UTC", "Etc/UTC", "GMT", "+00:00", "Z"
FORMATS_KEY = b"dnb.text_formats"


@dataclass(kw_only=True, eq=False)
class TextFormat(TextOptions):
    """How a column of a text file was read, whether that was given or found. None means that nothing showed it."""

    width: int | None = None  # how many columns a file without a header had


@dataclass(frozen=True)
class Input:
    """The feature `name` is the column `column` or, with `part`, is derived from it."""

    name: str
    column: str
    part: str | None = None
    type: str | None = field(default=None, compare=False)  # the column's, as Arrow writes it
    time_zone: str | None = field(default=None, compare=False)
    text: TextFormat | None = field(default=None, compare=False)

    def read(self, cells: Cells) -> pa.Array:
        """The feature's values in some rows. A time with a zone is taken in UTC, and one without as it is written."""
        if self.part is None:
            return cells[self.column]
        self._check_form(cells[self.column])
        seconds = epoch_seconds(cells[self.column], self.column)
        if self.part == "seconds":
            return pa.array(seconds)
        missing, whole = np.isnan(seconds), np.floor(np.nan_to_num(seconds)).astype(np.int64)
        if self.part == "hour":
            return pa.array((whole // 3600 % 24).astype(np.float64), mask=missing)
        values = PART_VALUES[self.part]
        steps = whole // 86_400 if self.part == "weekday" else whole.astype("M8[s]").astype("M8[M]").astype(np.int64)
        return pa.DictionaryArray.from_arrays(pa.array((steps % len(values)).astype(np.int32), mask=missing), values)

    def _check_form(self, column: pa.Array) -> None:
        """Raise if times have lost or gained a zone, or come as numbers, since their hour cannot then be told."""
        type_ = plain(column.type)
        if column.null_count == len(column):
            return
        if kind_of(type_) is Kind.NUMBER:
            raise DnbError(f"Column {self.column!r} holds numbers, and held times in training. Convert them to times.")
        zone = zone_of_text(indexed(column).values) if type_ == pa.string() else getattr(type_, "tz", None)
        has_clock = self.type is not None and self.type.startswith(("timestamp", "date"))
        if has_clock and (zone is None) != (self.time_zone is None) and (zone or self.time_zone) not in _UTC:
            now, then = (f"the zone {one}" if one else "no zone" for one in (zone, self.time_zone))
            raise DnbError(f"The times in column {self.column!r} have {now}, and had {then} in training. Give them so.")


def date_parts(column: str, type_: pa.DataType, taken: Collection[str]) -> list[Input]:
    """The inputs derived from a column of dates or times, such as `ordered.weekday`, named apart from `taken`."""
    if pa.types.is_duration(type_) or pa.types.is_time(type_):
        parts: Sequence[str] = ["seconds" if pa.types.is_duration(type_) else "hour"]
    else:
        parts = PARTS[: 2 + pa.types.is_timestamp(type_)]
    return [Input(unused_name(f"{column}.{part}", taken), column, part) for part in parts]


class TextFormats:
    """How some files were read, from the JSON that their Parquet copies carry. A setting counts if they agree on it."""

    def __init__(self, records: Iterable[str | None]) -> None:
        self._records = [json.loads(record) for record in set(records) if record]

    def of(self, column: str) -> TextFormat | None:
        """How a column was read, or None if no file was text."""
        formats = [record["file"] | record["columns"].get(folded(column), {}) for record in self._records]
        shown = {one.name: {found.get(one.name) for found in formats} - {None} for one in fields(TextFormat)}
        agreed = {name: values.pop() for name, values in shown.items() if len(values) == 1}
        return TextFormat(**agreed) if formats else None
