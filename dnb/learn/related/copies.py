"""Telling rows that were copied, by a join, a retry or oversampling, from rows that are equal by chance."""

from collections.abc import Sequence

import numpy as np

from dnb.counting.content import add_hashes, hash_rows
from dnb.counting.hashing import Hashes, mixed, numbered
from dnb.jit import Floats, Integers

_LEAST_ROWS = 30  # With fewer distinct rows, a table is taken to have few possible ones.
_LEAST_CLASS_ROWS = 10  # for a class to have a factor of its own
_LEAST_COPIED_ROWS = 3
_SPIKE = 10  # times the usual number of copies
_LEAST_NEIGHBOURS = 50
_MANY_ROWS = 1000  # With fewer distinct rows, taking them for copies by mistake would cost too much.
_EXCESS = 1.12  # the factor by which equal rows must be too many, and agree too well, to be copies
_LEAST_NOISE = 0.2  # If neighbours disagree less than this, against random rows, equal ones would agree anyway.


def chance_share(columns: Sequence[Hashes], labels: Integers, copies: Floats, rate: float) -> float:
    """The most of the distinct rows that chance could repeat, from the `copies` of each in a sample at `rate`.

    Chance makes *neighbours*, which differ in just one column or in the label, more often than it makes equal rows.
    Copying makes none. Where neighbours abound, copies still show: they are too many, and too sure of their label.
    """
    whole, salt = hash_rows(columns, len(labels)), mixed(labels.astype(np.uint64))
    equal, is_near = _pairs(whole, copies)
    alike = np.square(copies).sum()  # A dot product would wake the threads of BLAS, which then spin.
    expected, disagreements = 0.0, []
    for position, bits in enumerate(columns):
        add_hashes(bits, position, own := np.zeros(len(labels), np.uint64))
        near_and_alike, has_neighbour = _pairs(whole - own + salt, copies)
        is_near |= has_neighbour
        if np.count_nonzero(has_neighbour) >= _LEAST_NEIGHBOURS:
            near, chance = _pairs(whole - own, copies)[0] - equal, _pairs(bits, copies)[0] / copies.sum() ** 2
            expected = max(expected, near / rate * chance / (1 - chance))
            disagreements.append(1 - (near_and_alike - alike) / near)
    twins = (unlike := (equal - alike) / rate) + alike - copies.sum()
    at_random = 1 - _pairs(salt, copies)[0] / copies.sum() ** 2
    are_too_sure = min(disagreements, default=0) > max(_EXCESS * unlike / max(twins, 1), _LEAST_NOISE * at_random)
    are_copies = twins > _EXCESS * expected and are_too_sure and _lack_single_rows(labels, copies)
    return 0.0 if are_copies else min(float(is_near.mean()) / rate, 1.0)


def _lack_single_rows(labels: Integers, copies: Floats) -> bool:
    """Whether in some class many rows occur a few times, and too few once. Columns that depend on one another also
    make equal rows, but leave a long tail of single ones.
    """
    once, twice, few = (
        np.bincount(labels, among) for among in (copies == 1, copies == 2, (copies > 1) & (copies < 16))
    )
    return len(labels) >= _MANY_ROWS and bool(((once <= 1.5 * twice) & (few > np.bincount(labels) / 2)).any())


def _pairs(keys: Hashes, copies: Floats) -> tuple[float, np.ndarray]:
    """How many ordered pairs of rows share a key, and which distinct rows share theirs with another."""
    numbers, _ = numbered(keys)
    sizes = np.bincount(numbers, copies)
    return float(np.square(sizes).sum()), sizes.take(numbers) > copies


def _class_factors(copies: Floats, labels: Integers, class_count: int, by_chance: float) -> Floats:
    """For each class, how many equal rows make one independent observation, given each distinct row's `copies`.

    It is infinite where rows repeat more than chance explains. Otherwise it is any number that divides every count.
    """
    if len(copies) < _LEAST_ROWS or copies.max() == 1:
        return np.ones(class_count)
    distinct = np.bincount(labels, minlength=class_count)
    repeated = np.bincount(labels, copies > 1, class_count) / np.maximum(distinct, 1)
    divisors, is_known = np.zeros(class_count, np.int64), distinct >= _LEAST_CLASS_ROWS
    np.gcd.at(divisors, labels, copies.astype(np.int64))
    factors = np.where(is_known, divisors, np.gcd.reduce(divisors)).astype(np.float64)
    was_resampled = is_known & (factors == 1) & (repeated > 0.9) & (repeated[distinct.argmax()] < 0.5)
    repeated = np.bincount(labels, copies > factors[labels], class_count) / np.maximum(distinct, 1)
    return np.where(was_resampled | ((repeated > by_chance) & (distinct >= _LEAST_COPIED_ROWS)), np.inf, factors)


def copies_per_observation(copies: Floats, labels: Integers, class_count: int, by_chance: float) -> Floats:
    """For each distinct row, how many of its `copies` make one independent observation. Infinity means all.

    A row that is far commoner than copying makes the others, such as one of blanks, is common by nature.
    """
    factors = _class_factors(copies, labels, class_count, by_chance)[labels]
    for label in np.unique(labels[np.isinf(factors) & (copies > _SPIKE)]):
        usual, distinct = np.median(copies[is_own := labels == label]), np.count_nonzero(is_own)
        factors[is_own & (copies > usual * max(_SPIKE, distinct**0.5))] = np.rint(usual)
    return factors
