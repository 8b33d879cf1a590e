"""Free text, and lists of strings, as bags of words."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dnb.counting.labels import Outcomes
from dnb.counting.values import Part, ValueCounter
from dnb.dataset.arrays import bytes_of, decoded, is_text
from dnb.jit import Integers, kernel

_CHARACTERS = 0x32400  # No letter lies beyond.
_BETWEEN, _LETTER, _ALONE = range(3)
_REPLACED, _JOINS, _TAKES = 1, 2, 4  # NFC replaces it, may join it to one before, or may join a later one to it.


class Bag(NamedTuple):
    """Some codes for each row: row i has `codes[starts[i]:starts[i + 1]]`."""

    starts: Integers
    codes: Integers

    @classmethod
    def joined(cls, bags: list["Bag"]) -> "Bag":
        """The rows of several bags, one after another."""
        sizes = np.concatenate([np.diff(bag.starts) for bag in bags])
        return cls(np.append(0, np.cumsum(sizes)), np.concatenate([bag.codes for bag in bags]))

    def owners(self) -> Integers:
        """The row of each code."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def take(self, rows: slice | Integers) -> "Bag":
        """The bag of some of the rows."""
        firsts, sizes = self.starts[:-1][rows], np.diff(self.starts)[rows]
        starts = np.append(0, np.cumsum(sizes))
        return Bag(starts, self.codes[np.repeat(firsts - starts[:-1], sizes) + np.arange(starts[-1])])


def words_of(cells: pa.Array, pairs: bool = False) -> tuple[Integers, pa.Array]:
    """Where each row's words start, and all the words.

    A list's words are its strings. A text's are its lower-cased runs of two or more letters, digits, marks and
    underscores, and each Chinese or Japanese character, since those are written without spaces. With `pairs`, a
    text also has each two neighbouring words, joined by a space.
    """
    cells = decoded(cells)
    if cells.null_count == len(cells):
        return np.zeros(len(cells) + 1, np.int64), pa.array([], pa.string())
    if pa.types.is_nested(cells.type):
        sizes = pc.list_value_length(cells).fill_null(0).to_numpy()
        return np.append(0, np.cumsum(sizes, dtype=np.int64)), pc.list_flatten(cells).cast(pa.string())
    if not is_text(cells.type):
        raise pa.ArrowTypeError(f"it is {cells.type}, and was text")
    text = pc.utf8_lower(_composed(cells.cast(pa.string()).fill_null("")))
    starts, offsets, data = _split(*bytes_of(text), _kinds())
    if pairs:
        starts, offsets, data = _with_pairs(starts, offsets, data)
    return starts, pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))


def _composed(texts: pa.Array) -> pa.Array:
    """In NFC. Older versions of Arrow decompose when asked for that, which would give a model other words there."""
    if not pc.string_is_ascii(texts).false_count:
        return texts
    texts.validate(full=True)
    if not (is_unsure := pa.array(_may_not_be_composed(*bytes_of(texts), *_composition()))).true_count:
        return texts
    composed = [unicodedata.normalize("NFC", text) for text in texts.filter(is_unsure).to_pylist()]
    return pc.replace_with_mask(texts, is_unsure, pa.array(composed, pa.string()))


@dataclass(frozen=True)
class WordCounter(ValueCounter):
    """Counts each time that a word occurs."""

    pairs: bool = False

    def _count(self, column: pa.Array, outcomes: Outcomes) -> Part:
        starts, words = words_of(column, self.pairs)
        return super()._count(words, outcomes[Bag(starts, starts).owners()])


def looks_like_prose(values: pa.Array) -> bool:
    """Whether some distinct values are mostly sentences."""
    if not pa.types.is_string(values.type) or len(values) < 50:
        return False
    return bool(np.median(pc.count_substring(values[:1000], " ").to_numpy()) >= 5)


@cache
def _kinds() -> Integers:
    characters = list(map(chr, range(_CHARACTERS)))
    kinds = np.array([c.isalnum() or c == "_" or unicodedata.category(c)[0] == "M" for c in characters], np.uint8)
    for run in re.finditer("[\u3041-\u30fa\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U000323af]+", "".join(characters)):
        kinds[run.start() : run.end()] = _ALONE
    kinds[0xFE00:0xFE10] = _BETWEEN  # These marks style an emoji.
    return kinds


@cache
def _composition() -> tuple[Integers, Integers]:
    """Each character's combining class, and its roles in NFC."""
    characters = list(map(chr, range(_CHARACTERS)))
    parts = {one: unicodedata.normalize("NFD", one) for one in characters if not unicodedata.is_normalized("NFD", one)}
    replaced = {one for one in parts if not unicodedata.is_normalized("NFC", one)}
    kept = [parts[one] for one in parts.keys() - replaced]
    joining = {part for one in kept for part in one[1:]}
    joining |= {one for one in parts if parts[one][0] in joining}
    roles = np.zeros(_CHARACTERS, np.uint8)
    for role, having in {_REPLACED: replaced, _JOINS: joining, _TAKES: {*parts, *(one[0] for one in kept)}}.items():
        roles[list(map(ord, having))] |= role
    return np.array(list(map(unicodedata.combining, characters)), np.uint8), roles


@kernel
def _character(text: Integers, at: int) -> tuple[int, int]:
    """The code point that starts at a byte, and its number of bytes."""
    point, size = int(np.int64(text[at])), 1
    if point >= 0xC0:  # UTF-8 gives the length in the first byte, and six bits in each of the others.
        size = 2 + (point >= 0xE0) + (point >= 0xF0)
        point &= 0xFF >> (size + 1)
        for more in range(1, size):
            point = point << 6 | text[at + more] & 0x3F
    return point, size


@kernel
def _may_not_be_composed(text: Integers, ends: Integers, classes: Integers, roles: Integers) -> NDArray[np.bool_]:
    """Which rows may not be in NFC yet. Most text is, and need not go through Python."""
    unsure = np.zeros(len(ends) - 1, np.bool_)
    for row in range(len(unsure)):
        at, last = int(np.int64(ends[row])), 0
        while at < ends[row + 1]:
            point, size = _character(text, at)
            point = point if point < len(roles) else 0
            may_join = roles[point] & _JOINS and (classes[last] or roles[last] & _TAKES)
            if may_join or roles[point] & _REPLACED or 0 < classes[point] < classes[last]:
                unsure[row] = True
                break
            at, last = at + size, point
    return unsure


@kernel
def _split(text: Integers, ends: Integers, kinds: Integers) -> tuple[Integers, Integers, Integers]:
    starts, offsets = np.zeros(len(ends), np.int64), np.zeros(len(text) // 2 + 2, np.int32)
    data, words, filled = np.empty(len(text), np.uint8), 0, 0
    for row in range(len(ends) - 1):
        at, letters = int(np.int64(ends[row])), 0
        while at <= ends[row + 1]:
            point, size = _character(text, at) if at < ends[row + 1] else (0, 1)
            kind = kinds[point] if point < len(kinds) else _BETWEEN
            if kind != _LETTER:
                if letters > 1:
                    words += 1
                    offsets[words] = filled
                filled, letters = int(np.int64(offsets[words])), 0
            if kind != _BETWEEN:
                for byte in range(size):
                    data[filled + byte] = text[at + byte]
                filled, letters = filled + size, letters + 1
            if kind == _ALONE:
                words, letters = words + 1, 0
                offsets[words] = filled
            at += size
        starts[row + 1] = words
    return starts, offsets[: words + 1], data[:filled]


@kernel
def _with_pairs(starts: Integers, offsets: Integers, data: Integers) -> tuple[Integers, Integers, Integers]:
    """The result of `_split`, with each word but a row's last followed by its pair with the next."""
    new_starts, ends = np.zeros_like(starts), np.zeros(2 * len(offsets), np.int32)
    text, count, filled = np.empty(3 * len(data) + len(offsets), np.uint8), 0, 0
    for row in range(len(starts) - 1):
        for word in range(starts[row], starts[row + 1]):
            for last in range(word, min(word + 2, starts[row + 1])):
                for at in range(offsets[word], offsets[last + 1]):
                    if last > word and at == offsets[last]:
                        text[filled], filled = 32, filled + 1
                    text[filled], filled = data[at], filled + 1
                count += 1
                ends[count] = filled
        new_starts[row + 1] = count
    return new_starts, ends[: count + 1], text[:filled]
