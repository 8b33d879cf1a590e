"""Columns that say which row, entity or moment this is, and so can only remember the training rows.

Each test takes a sample of distinct rows that was drawn at some `rate`, and a column's `cell_bits` or numbers there.
"""

import re

import numpy as np

from dnb.counting.hashing import Hashes, numbered
from dnb.counting.information import mutual_information
from dnb.dataset.arrays import one_of_each
from dnb.jit import Floats, Integers

_MANY_VALUES = 100
_ID_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|key|index|idx|serial)$|^id[\W_])|[a-z]I[Dd]$")
_NUMBER_NAME = re.compile(r"(?i)(?:^|[\W_])(?:no|nr|nbr|num|number|row)$")  # These name counts too.
_NEARLY_ALL = 0.95
_UNEVENNESS = 0.03  # the most by which the quantiles of a serial number stray from a straight line
_RANGES = 32  # that a column of numbers is cut into


def is_serial_number(name: str, values: Floats, labels: Integers, rate: float) -> bool:
    """Whether numbers are whole, distinct in nearly every row, and evenly spread or named like an ID.

    An amount can be all that too. So unless they leave few gaps or the name is plain, they must not tell the label.
    """
    present = values[is_present := ~np.isnan(values)]
    if len(present) < max(_NEARLY_ALL * len(values), _RANGES) or not _is_whole(present):
        return False
    ascending = np.sort(present)
    span, repeats = ascending[-1] - ascending[0], np.count_nonzero(np.diff(ascending) == 0)
    if repeats > (1 - _NEARLY_ALL) * rate * len(present) or span < _NEARLY_ALL * (len(present) - 1) / rate:
        return False
    is_even = np.abs((ascending - ascending[0]) / span - np.linspace(0, 1, len(present))).max() < _UNEVENNESS
    if _ID_NAME.search(name) or span < 2 * len(present) / rate:
        return bool(is_even or _ID_NAME.search(name))
    return bool(is_even or _NUMBER_NAME.search(name)) and not _tells_the_label(present, labels[is_present])


def _is_whole(values: Floats) -> bool:
    return bool(((values == np.rint(values)) & (np.abs(values) < 2.0**64)).all())


def _tells_the_label(values: Floats, labels: Integers) -> bool:
    """Whether the class shares differ between eight ranges of some numbers, by more than five standard deviations."""
    ranges, classes = np.argsort(np.argsort(values)) * 8 // len(values), int(labels.max()) + 1
    counts = np.bincount(ranges * classes + labels, minlength=8 * classes).reshape(8, classes)
    freedom = 7 * (classes - 1)
    return bool(2 * len(values) * mutual_information(counts.astype(float)) > freedom + 5 * (2 * freedom) ** 0.5)


def others_per_row(bits: Hashes, rate: float) -> float:
    """How many other rows share a row's value, on average. A missing cell shares none."""
    sizes = np.bincount(numbered(bits[bits != 0])[0])
    return float(sizes @ (sizes - 1) / max(len(bits), 1) / rate)


def is_key(bits: Hashes, values: Floats | None, labels: Integers, rate: float) -> bool:
    """Whether a column has many values, each shared by several rows, which all share their label too.

    Numbers whose order tells the label, as under a threshold, are no key.
    """
    entities, count = numbered(bits[is_present := bits != 0])
    repeats, labels = len(entities) - count, labels[is_present]
    if count < _MANY_VALUES or repeats < max(len(bits) * rate / 4, _MANY_VALUES * rate):
        return False
    chance = 1 - np.square(np.bincount(labels) / len(labels)).sum()  # that two rows differ in their label
    if chance * repeats < 10 or _disagreeing(entities, count, labels) > (1 - _NEARLY_ALL) * chance * repeats:
        return False
    if values is None:
        return True
    one_each = one_of_each(entities, count)
    in_order = labels[one_each][np.argsort(values[is_present][one_each])]
    return bool(np.count_nonzero(np.diff(in_order)) > chance * count / 2)


def is_entity_number(name: str, bits: Hashes, values: Floats, labels: Integers) -> bool:
    """Whether a numeric key numbers its entities, and is not an amount that each of them keeps."""
    each = one_of_each(*numbered(bits))
    return is_serial_number(name, values[each], labels[each], 1.0)


def is_clock(bits: Hashes, values: Floats | None, seconds: Floats) -> bool:
    """Whether most rows have a value that fills one stretch of time and never comes back, like this year's months.

    Its stretches straddle the periods that are held out, so those alone do not show that it predicts nothing.
    """
    is_timed = ~np.isnan(seconds) & (bits != 0)
    (codes, count), seconds = numbered(bits[is_timed]), seconds[is_timed]
    if values is not None and count > _RANGES:
        edges = np.sort(values[is_timed])[np.arange(1, _RANGES) * len(codes) // _RANGES]
        codes, count = numbered(np.searchsorted(edges, values[is_timed], "right"))
    times, rows = np.sort(seconds), np.bincount(codes)
    first, last = np.full(count, np.inf), np.full(count, -np.inf)
    np.minimum.at(first, codes, seconds)
    np.maximum.at(last, codes, seconds)
    spanned = np.searchsorted(times, last, "right") - np.searchsorted(times, first, "left")
    fills = (rows > 1) & (rows >= 0.8 * spanned) & (spanned < 0.9 * len(codes))
    return bool(rows[fills].sum() > len(bits) / 2)


def _disagreeing(entities: Integers, count: int, labels: Integers) -> int:
    """How many rows differ in their label from one row of their entity."""
    return int(np.count_nonzero(labels != labels[one_of_each(entities, count)][entities]))
