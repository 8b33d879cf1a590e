"""Probabilities and losses of the scored rows, in single precision. Rows lie along the last axis, to vectorise."""

import numpy as np

from dnb.counting.hashing import scrambled
from dnb.jit import Floats, Integers, fast_kernel, kernel

LEAST_CHANCE = np.float32(1e-30)


@fast_kernel
def log32(value: np.float32) -> np.float32:
    """The logarithm to about 1e-6, from the exponent and a series in the rest. The library's does not vectorise."""
    exponent = np.int32((np.float32(value).view(np.int32) - np.int32(0x3F3504F3)) >> 23)
    rest = np.int32(np.float32(value).view(np.int32) - (exponent << 23)).view(np.float32)
    ratio = (rest - np.float32(1)) / (rest + np.float32(1))
    square = ratio * ratio
    series = np.float32(2) + square * (np.float32(2 / 3) + square * np.float32(2 / 5))
    return np.float32(np.float32(exponent) * np.float32(0.69314718) + ratio * series)


@fast_kernel
def exp32(value: np.float32) -> np.float32:
    """The exponential to about 1e-6 of a number from -80 to 80, as a power of two times a series."""
    power = np.floor(value * np.float32(1.442695) + np.float32(0.5))
    rest, series = value - power * np.float32(0.69314718), np.float32(1 / 720)
    for factor in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = series * rest + np.float32(factor)
    return np.float32(series * np.int32((np.int32(power) + np.int32(127)) << 23).view(np.float32))


@fast_kernel
def softmax(log_odds: np.ndarray) -> np.ndarray:
    """The probabilities (class, row), from the log-odds of each class but the first against it."""
    others, rows = log_odds.shape
    top, total = np.zeros(rows, np.float32), np.empty(rows, np.float32)
    shares = np.empty((others + 1, rows), np.float32)
    for label in range(others):
        for row in range(rows):
            top[row] = max(top[row], log_odds[label, row])
    for row in range(rows):
        total[row] = shares[0, row] = exp32(max(-top[row], np.float32(-60)))
    for label in range(others):
        for row in range(rows):
            shares[label + 1, row] = exp32(max(log_odds[label, row] - top[row], np.float32(-60)))
            total[row] += shares[label + 1, row]
    for label in range(others + 1):
        for row in range(rows):
            shares[label, row] /= total[row]
    return shares


@fast_kernel
def log_losses(probabilities: np.ndarray, labels: Integers) -> np.ndarray:
    """The log loss of each row."""
    losses = np.empty(probabilities.shape[1], np.float32)
    for row in range(len(losses)):
        losses[row] = probabilities[labels[row], row]
    for row in range(len(losses)):
        losses[row] = -log32(losses[row])
    return losses


@kernel
def importance(probabilities: np.ndarray, labels: Integers, weights: Floats) -> np.ndarray:
    """How much each row can move the model: its weight times its errors, both those made and those expected."""
    sizes = np.zeros(len(weights), np.float32)
    for label in range(len(probabilities)):
        for row in range(len(sizes)):
            chance = probabilities[label, row]
            miss = np.float32(labels[row] == label) - chance
            sizes[row] += miss * miss + chance * (np.float32(1) - chance) * np.float32(0.5)
    for row in range(len(sizes)):
        sizes[row] = np.float32(weights[row]) * np.sqrt(max(sizes[row], np.float32(1e-12)))
    return sizes


@fast_kernel
def importance_sample(sizes: np.ndarray, weights: Floats, count: int, seed: int) -> tuple[Integers, np.ndarray]:
    """About `count` rows at most, drawn in proportion to their sizes, and the weight that each then stands for."""
    scale = np.float32(count) / max(sizes.sum(), np.float32(1e-20))
    is_drawn, salt = np.empty(len(sizes), np.uint8), np.uint32(scrambled(np.uint64(seed)))
    for row in range(len(sizes)):
        bits = np.uint32((np.uint32(row) ^ salt) * np.uint32(0x9E3779B1))
        bits = np.uint32((bits ^ bits >> np.uint32(15)) * np.uint32(0x85EBCA6B))
        is_drawn[row] = np.float32(np.int32(bits >> np.uint32(8))) * np.float32(2.0**-24) < sizes[row] * scale
    rows, drawn = np.empty(len(sizes) + 1, np.uint32), np.uint64(0)
    for row in range(len(sizes)):
        rows[drawn] = row
        drawn += is_drawn[row]
    stands_for = np.empty(drawn, np.float32)
    for at in range(drawn):
        stands_for[at] = weights[rows[at]] / min(sizes[rows[at]] * scale, np.float32(1))
    return rows[:drawn], stands_for
