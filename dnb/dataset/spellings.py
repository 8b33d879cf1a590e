"""The one rule for text as a value: outer spaces and the Unicode form do not count, and empty text is missing."""

import unicodedata
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dnb.dataset.arrays import Indexed, indexed, positions_in
from dnb.dataset.types import Kind, kind_of
from dnb.jit import Integers, kernel

SPACES = " \t\n\v\f\r\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))


def normalised(text: str) -> str:
    """The value that a text stands for. It is empty if the value is missing."""
    return unicodedata.normalize("NFC", text.strip(SPACES))


def normalised_values(values: pa.Array) -> pa.Array:
    """Some values by that rule, with null for empty text. It is the same array if the rule changes none."""
    if values.type != pa.string() or not len(values):
        return values
    _, offsets, data = values.buffers()
    ends = np.frombuffer(offsets, np.int32)[values.offset : values.offset + len(values) + 1].copy()
    if not (
        suspects := _may_need_normalising(np.frombuffer(memoryview(data or b"").toreadonly(), np.uint8), ends)
    ).any():
        return values
    texts = pa.array([normalised(text or "") or None for text in values.filter(suspects).to_pylist()], pa.string())
    return values if texts.equals(values.filter(suspects)) else pc.replace_with_mask(values, pa.array(suspects), texts)


def indexed_values(column: pa.Array) -> Indexed:
    """As `indexed`, by that rule. It costs once for each distinct value, and for each row only if it changes one."""
    positions, written = indexed(column)
    if (values := normalised_values(written)) is written:
        return Indexed(positions, values)
    places, distinct = indexed(values)
    (moved := np.append(places, np.uint32(len(distinct)))[positions]).flags.writeable = False
    return Indexed(moved, distinct)


def codes_of(known: pa.Array, values: pa.Array, unknown: int, missing: int) -> Integers:
    """Where each value stands in `known`: as it is written, as in a model from before the rule, or else by the rule.

    Numbers find texts that spell them, if no two of those spell the same. Texts find the integers that they spell.
    """
    if known.type == pa.string() and kind_of(values.type) is Kind.NUMBER:
        with suppress(pa.ArrowInvalid):
            spelt = known.cast(pa.int64() if pa.types.is_integer(values.type) and _are_whole(known) else pa.float64())
            known = spelt if len(spelt.unique()) == len(known) else known
    elif pa.types.is_integer(known.type) and values.type == pa.string():
        known = known.cast(pa.string())
    codes = positions_in(known, values, unknown)
    if values.type != pa.string() or not len(left := np.flatnonzero(codes == unknown)):
        return codes
    codes, others = codes.copy(), normalised_values(values.take(left))
    found = positions_in(normalised_values(known), others, unknown)
    codes[left] = np.where(others.is_null(), missing, found)
    return codes


def _are_whole(texts: pa.Array) -> bool:
    return bool(pc.all(pc.match_substring_regex(texts, r"^-?\d{1,18}$")).as_py())


@kernel
def _may_need_normalising(data: np.ndarray, ends: Integers) -> np.ndarray:
    """Which texts are empty, have a space at either end, or are not ASCII."""
    suspects, bits = np.empty(len(ends) - 1, np.bool_), np.uint8(0)
    for at in range(np.uint64(ends[0]), np.uint64(ends[-1])):
        bits |= data[at]
    for text in range(len(suspects)):
        start, end = ends[text], ends[text + 1]
        suspects[text] = start == end or data[start] <= 32 or data[end - 1] <= 32
        if bits >= 0x80:  # Most columns are all ASCII.
            for at in range(start, end):
                suspects[text] |= data[at] >= 0x80
    return suspects
