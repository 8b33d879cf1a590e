"""Giving a column of strings a dictionary, several times faster than Arrow does.

Most categories are short, so the first 16 bytes of a string are hashed and compared as two words, without a loop.
Kernels reach strings by their addresses, which makes Arrow's three layouts of them one.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from dnb.jit import Integers, kernel

_PLAIN = {
    **dict.fromkeys([pa.StringArray, pa.LargeStringArray, pa.StringViewArray], pa.string()),
    **dict.fromkeys([pa.BinaryArray, pa.LargeBinaryArray, pa.BinaryViewArray], pa.binary()),
}
_LARGE = pa.LargeStringArray, pa.LargeBinaryArray
_VIEWS = pa.StringViewArray, pa.BinaryViewArray
LARGE_OR_VIEW_ARRAYS = *_LARGE, *_VIEWS  # those of pandas, and of Polars

_LEAST_ROWS = 1 << 12  # Fewer do not repay the calls, nor compiling.
_FEW_VALUES = 1 << 11
_INLINE_BYTES = 12  # A view holds a string of up to this many itself.
_PAGE = 4096
_FIRST, _SECOND, _SIZE, _ADDRESS = range(4)
_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)
_FIRST_ODD, _SECOND_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)


def encoded(column: pa.Array) -> pa.DictionaryArray:
    """`column.dictionary_encode()`. However its strings or bytes are laid out, their dictionary is plain."""
    if (plain := _PLAIN.get(type(column))) is None or len(column) - column.null_count < _LEAST_ROWS:
        return (column.cast(plain) if isinstance(column, LARGE_OR_VIEW_ARRAYS) else column).dictionary_encode()
    spans = _view_spans(column) if isinstance(column, _VIEWS) else _offset_spans(column)
    validity = column.is_valid().buffers()[1] if column.null_count else None
    indices = np.empty(len(column), np.int32)
    for most in (_FEW_VALUES, len(column)):
        if len(distinct := _number(*spans, 0 if validity is None else validity.address, most, indices)):
            break
    ends = np.append(0, np.cumsum(distinct[:, _SIZE], dtype=np.int64))
    content = pa.py_buffer(_gather(distinct[:, _ADDRESS].astype(np.int64), ends))
    values = pa.Array.from_buffers(pa.large_binary(), len(distinct), [None, pa.py_buffer(ends), content])
    codes = pa.Array.from_buffers(pa.int32(), len(column), [validity, pa.py_buffer(indices)], column.null_count)
    return pa.DictionaryArray.from_arrays(codes, values.cast(pa.binary()).view(plain), safe=False)


def _offset_spans(column: pa.Array) -> tuple[int, Integers, Integers]:
    """An address, and where each string starts and ends from there."""
    _, offsets, content = column.buffers()
    width = np.int64 if isinstance(column, _LARGE) else np.int32
    ends: Any = np.frombuffer(memoryview(offsets).toreadonly(), width, column.offset + len(column) + 1)
    return content.address if content else 0, ends[column.offset : -1], ends[column.offset + 1 :]


def _view_spans(column: pa.Array) -> tuple[int, Integers, Integers]:
    _, views, *contents = column.buffers()
    homes = np.array([0 if content is None else content.address for content in contents] or [0])
    spans = _follow_views(views.address + 16 * column.offset, len(column), homes)
    spans.flags.writeable = False  # like the offsets, so that one compiled kernel serves both
    return 0, spans[0], spans[1]


def _loader(bits: int) -> Any:
    """For kernels: a function that reads an unsigned number of this width at any address."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(builder.inttoptr(arguments[0], ir.IntType(bits).as_pointer()), align=1)

    return intrinsic(lambda context, address: (types.Integer(f"uint{bits}")(types.int64), build))


_byte_at, _half_at, _word_at = _loader(8), _loader(32), _loader(64)


@kernel
def _follow_views(first: int, rows: int, homes: Integers) -> Integers:
    """A view is a size, and then either the string or its start, the buffer that holds it and its offset there."""
    spans = np.empty((2, rows), np.int64)
    for row in range(rows):
        view = first + 16 * row
        apart = homes[min(_half_at(view + 8), len(homes) - 1)] + _half_at(view + 12)
        spans[0, row] = view + 4 if _half_at(view) <= _INLINE_BYTES else apart
        spans[1, row] = spans[0, row] + _half_at(view)
    return spans


@kernel
def _word(address: int, size: int) -> np.uint64:
    """The first `size` bytes at an address, or 8 if there are more, and zeros for the rest."""
    word = np.uint64(0)
    for at in range(min(size, 8)):
        word |= np.uint64(_byte_at(address + at)) << np.uint64(8 * at)
    return word


@kernel
def _number(base: int, starts: Integers, ends: Integers, validity: int, most: int, indices: Integers) -> Integers:
    """Number strings as they appear, and give each one's two words, size and address; or nothing, past `most`."""
    bits = int(np.log2(most)) + (4 if most <= _FEW_VALUES else 2)
    slots, last_slot = np.zeros(1 << bits, np.uint32), np.uint64((1 << bits) - 1)
    known, used = np.empty((most + 1, 4), np.uint64), 0
    for row in range(len(starts)):
        if validity and not _byte_at(validity + (row >> 3)) >> (row & 7) & 1:
            indices[row] = 0
            continue
        address, size = base + starts[row], int(np.int64(ends[row] - starts[row]))
        if size and address & (_PAGE - 1) <= _PAGE - 16:  # Past a string's end, only its own page is sure to exist.
            first = _word_at(address) & _MASKS[np.uint64(min(size, 8))]
            second = _word_at(address + 8) & _MASKS[np.uint64(max(min(size - 8, 8), 0))]
        else:
            first, second = _word(address, size), _word(address + 8, size - 8)
        mix, at = (first + np.uint64(size)) * _FIRST_ODD + second, 16
        while at < size:  # The last word overlaps the one before, and so ends with the string.
            mix, at = (mix ^ mix >> np.uint64(32)) * _FIRST_ODD + _word_at(address + min(at, size - 8)), at + 8
        slot = ((mix ^ mix >> np.uint64(32)) * _SECOND_ODD) >> np.uint64(64 - bits)
        number = slots[slot]
        while number:
            differs = (known[number, _FIRST] ^ first) | (known[number, _SECOND] ^ second)
            differs |= known[number, _SIZE] ^ np.uint64(size)
            other, at = np.int64(known[number, _ADDRESS]), 16
            while at < size and not differs:
                differs, at = _word_at(address + min(at, size - 8)) ^ _word_at(other + min(at, size - 8)), at + 8
            if not differs:
                break
            slot = (slot + np.uint64(1)) & last_slot
            number = slots[slot]
        if not number:
            if used == most:
                return known[:0]
            used += 1
            number = slots[slot] = np.uint32(used)
            known[used, _FIRST], known[used, _SECOND] = first, second
            known[used, _SIZE], known[used, _ADDRESS] = size, address
        indices[row] = number - 1
    return known[1 : used + 1]


@kernel
def _gather(addresses: Integers, ends: Integers) -> Integers:
    content = np.empty(ends[-1], np.uint8)
    for string in range(len(addresses)):
        start, address = np.uint64(ends[string]), addresses[string]
        for at in range(ends[string + 1] - ends[string]):
            content[start + np.uint64(at)] = _byte_at(address + at)
    return content
