"""Arrow columns as the flat arrays that kernels read."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dnb.dataset.strings import encoded
from dnb.errors import DnbError
from dnb.jit import Floats, Integers, kernel

_TICKS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}  # in a second


class Indexed(NamedTuple):
    """A column as positions in a list of values. A missing cell has the position `len(values)`."""

    positions: Integers
    values: pa.Array


def indexed(column: pa.Array) -> Indexed:
    """View a column through a dictionary, its own if it has one. NaN is missing.

    The values may repeat or go unused. Dictionary indices must already be known to be in range.
    """
    if not isinstance(column, pa.DictionaryArray):
        if pa.types.is_floating(column.type):
            tidy = numbers(column) + 0.0  # -0.0 and 0.0 are one value
            column = pa.array(tidy, from_pandas=True).cast(column.type)
        column = encoded(column.cast(pa.string()) if isinstance(column, pa.NullArray) else column)
    elif column.dictionary.null_count or isinstance(column.dictionary, pa.FloatingPointArray):
        return indexed(column.dictionary_decode())
    indices = column.indices if isinstance(column.indices, pa.Int32Array) else column.indices.cast(pa.int32())
    return Indexed(_filled(indices, np.uint32, len(column.dictionary)), column.dictionary)


def decoded(column: pa.Array) -> pa.Array:
    """The column without its dictionary, if it has one."""
    return column.dictionary_decode() if isinstance(column, pa.DictionaryArray) else column


def bytes_of(texts: pa.Array) -> tuple[Integers, Integers]:
    """The bytes of some strings, and where each starts and ends."""
    _, offsets, data = texts.buffers()
    ends = np.frombuffer(offsets or bytes(4), np.int32)[texts.offset : texts.offset + len(texts) + 1]
    return np.frombuffer(data or b"", np.uint8).copy(), ends.copy()


def numbers(column: pa.Array) -> Floats:
    """A numeric column as float64, with NaN for a missing cell."""
    column = decoded(column)
    if pa.types.is_decimal(column.type):
        # Arrow's direct cast can be one unit off in the last place, depending on the scale.
        column = column.cast(pa.string())
    if column.type != pa.float64():
        column = column.cast(pa.float64(), safe=False)
    return _filled(column, np.float64, np.nan)


def as_written(singles: pa.Array) -> pa.Array:
    """Floats of single precision as the doubles that their digits spell, so that 0.1 is 0.1."""
    return singles.cast(pa.string()).cast(pa.float64())


def epoch_seconds(column: pa.Array, name: str) -> Floats:
    """A time column as seconds since 1970 in UTC, or as it is if it holds numbers. NaN where it is missing."""
    if isinstance(column, pa.DictionaryArray) or is_text(column.type):
        positions, values = indexed(column)
        return np.append(epoch_seconds(_parsed_times(values, name), name), np.nan)[positions]
    if pa.types.is_time(column.type) or pa.types.is_duration(column.type):
        ticks = column.view(pa.int32() if column.type.bit_width == 32 else pa.int64())
        return numbers(ticks) / _TICKS[column.type.unit]
    if not (pa.types.is_date(column.type) or pa.types.is_timestamp(column.type)):
        with same_kind(name):
            return numbers(column)
    unit = column.type.unit if pa.types.is_timestamp(column.type) else "ms"
    ticks, each = column.cast(pa.timestamp(unit)).cast(pa.int64()), int(_TICKS[unit])
    seconds = numbers(ticks) / each
    if unit in ("us", "ns"):  # Rounding must not carry the last instant of an hour into the next.
        ends = _filled(ticks, np.int64, 0) // each + 1
        if len(late := np.flatnonzero(seconds >= ends)):
            seconds[late] = np.nextafter(ends[late], -np.inf)
    return seconds


def zone_of_text(times: pa.Array) -> str | None:
    """The zone of the first of some written times that has one."""
    zones = pc.extract_regex(times, r":\d\d(?:\.\d+)? ?(?P<zone>Z|UTC|GMT|[+-]\d\d:?\d*)\s*$").drop_null()
    return None if not len(zones) else zone if (zone := zones[0]["zone"].as_py()).strip("+-0:") else "UTC"


def _parsed_times(values: pa.Array, name: str) -> pa.Array:
    if not is_text(values.type):
        return values
    whole_dates = pc.replace_substring_regex(values.cast(pa.string()), r"^(\d{4}-\d\d)$", r"\1-01")
    whole_dates = pc.replace_substring_regex(whole_dates, r"^(\d{4}-\d\d-\d\d)[-_](\d\d)$", r"\1T\2")
    whole_dates = pc.replace_substring_regex(pc.utf8_trim_whitespace(whole_dates), r" ?(UTC|GMT)$", "Z")
    whole_dates = pc.replace_substring_regex(
        pc.if_else(pc.equal(whole_dates, ""), None, whole_dates), r" ([-+])", r"\1"
    )
    whole_dates = pc.replace_substring_regex(whole_dates, r"(:\d\d\.\d{6})\d+", r"\1")
    zoned = zone_of_text(whole_dates)
    try:
        return whole_dates.cast(pa.timestamp("us", "UTC" if zoned else None))
    except pa.ArrowInvalid as error:
        raise DnbError(f"Column {name!r} holds text that is not a date ({error}). Write it as 2013-01-31.") from error


def positions_in(known: pa.Array, values: pa.Array, absent: int) -> Integers:
    """Where each value stands in `known`, or `absent`. Numbers match by value, whatever their type."""
    if not len(known) or not len(values):
        return np.full(len(values), absent, np.uint32)
    found = pc.index_in(_comparable(values, known.type), value_set=known)
    return _filled(found, np.uint32, absent)


def cast_like(known: pa.Array, values: pa.Array) -> pa.Array:
    """Cast new values to the type of the known ones, so that they can join them."""
    positions_in(known, values, 0)  # This refuses text for numbers and numbers for text, which a cast would not.
    return values.cast(known.type) if len(values) else known[:0]


def union(arrays: list[pa.Array]) -> tuple[pa.Array, list[Integers]]:
    """The distinct values of some arrays without nulls, and where each array's values stand among them."""
    present = [array for array in arrays if len(array)] or arrays[:1]
    positions, values = indexed(pa.concat_arrays(present))
    return values, [positions[start:end] for start, end in pairwise([0, *accumulate(map(len, arrays))])]


@kernel
def one_of_each(places: Integers, count: int) -> Integers:
    """For each of `count` places, all of which must occur, a row that has it."""
    rows = np.empty(count, np.int64)
    for row in range(len(places)):
        rows[places[row]] = row
    return rows


@contextmanager
def same_kind(column: str) -> Iterator[None]:
    """Name the column whose cells cannot be compared with what training found there."""
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
        raise DnbError(
            f"Column {column!r} holds another kind of value than in training ({error}). "
            "Give it the type that it had then."
        ) from error


def is_text(type_: pa.DataType) -> bool:
    """Whether a type holds strings or bytes."""
    return bool(pa.types.is_string(type_) or pa.types.is_binary(type_) or pa.types.is_fixed_size_binary(type_))


def _comparable(values: pa.Array, wanted: pa.DataType) -> pa.Array:
    """Cast values to a type. One that the type cannot hold exactly becomes null, and so matches nothing."""
    if values.type == wanted:
        return values
    if any(is_a(values.type) != is_a(wanted) for is_a in (is_text, pa.types.is_temporal)):
        raise pa.ArrowTypeError(f"it is {values.type}, and was {wanted}")  # 7 might be "7", or "007"
    if values.type == pa.float32() and pa.types.is_floating(wanted):
        return as_written(values)
    cast = values.cast(wanted, safe=False)
    exact = pc.equal(cast.cast(values.type, safe=False), values)
    if wanted == pa.float32() and values.type == pa.float64():
        exact = pc.or_(exact, pc.equal(as_written(cast), values))
    if pa.types.is_integer(values.type) and pa.types.is_integer(wanted):  # Wrapping round keeps the bits.
        exact = pc.and_(exact, pc.equal(pc.sign(cast), pc.sign(values)))
    return pc.if_else(exact, cast, None)


def _filled(column: pa.Array, dtype: type[np.generic], fill: float) -> NDArray[Any]:
    """The column's values, read-only, with `fill` under every null. Copied only if there is a null."""
    validity, data = column.buffers()
    values: NDArray[Any] = np.frombuffer(data or b"", dtype, column.offset + len(column))[column.offset :]
    if column.null_count:
        values = values.copy()
        bitmap = np.frombuffer(memoryview(validity).toreadonly(), np.uint8)
        _fill_nulls(values, bitmap, column.offset, values.dtype.type(fill))
    values.flags.writeable = False  # Numba compiles writeable and read-only arguments apart.
    return values


@kernel
def _fill_nulls(values: NDArray[Any], validity: Integers, offset: int, fill: Any) -> None:
    """List the bytes of the bitmap that have a null, then visit those. Neither loop has a branch to mispredict."""
    holed, found = np.empty(len(validity) + 1, np.int64), 0
    for byte in range(offset // 8, (offset + len(values) + 7) // 8):
        holed[found] = byte
        found += validity[byte] != 255
    for byte in holed[:found]:
        first, bits = 8 * byte - offset, validity[byte]
        for bit in range(max(0, -first), min(8, len(values) - first)):
            row = np.uint64(first + bit)
            values[row] = (fill, values[row])[bits >> bit & 1]
