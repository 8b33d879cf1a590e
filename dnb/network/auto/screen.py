"""How much the loss would fall if a chain grew by one feature: the inner loop of the search.

This estimates what `held_out` computes exactly, in single precision, for every kind of level at once.
"""

from collections.abc import Sequence

import numpy as np

from dnb.counting.jit import Floats, Integers, fast_kernel
from dnb.network.auto.held_out import HeldOut
from dnb.network.shares import Chain, Level

STRENGTHS = (0.25, 2.0, 16.0)
_LARGEST_INDEX = 1 << 20
_LEAST_SHARE = np.float32(1e-9)


def row_statistics(held: HeldOut, probabilities: np.ndarray, judges: np.ndarray) -> np.ndarray:
    """For each row (row, 3 × class): its count in each class and, if it is a judge, the loss's slope and curvature."""
    outcomes = held.outcomes
    hits = np.arange(outcomes.class_count)[:, None] == outcomes.labels
    slope, curvature = (hits - probabilities) * judges, probabilities * (1 - probabilities) * judges
    statistics = np.concatenate([hits, slope, curvature], dtype=np.float32)
    if outcomes.weights is not None:
        statistics *= outcomes.weights.astype(np.float32)
    return np.ascontiguousarray(statistics.T)


def screen(
    held: HeldOut, statistics: np.ndarray, chain: Chain, features: Sequence[int], *, penalty: float
) -> list[tuple[float, Chain]]:
    """For each feature, the gain in nats of the best level that it can add to the chain, and the longer chain."""
    table, found = held.table(chain), []
    m = np.array(STRENGTHS, np.float32) * np.float32(held.pseudo_rows)
    for feature in features:
        size = held.sizes[feature]
        if chain and len(table.cells) * size > _LARGEST_INDEX:
            continue
        slope, curvature = _slopes(
            (table.slots, table.cells, table.strata, table.shares),
            (held.codes[feature], size, held.lift(feature), held.stratum_count),
            held.by_label,
            statistics,
            m,
        )
        gains = np.maximum(slope, 0) ** 2 / (2 * (curvature + penalty))
        naive, strength = divmod(int(gains[: 1 + bool(chain)].argmax()), len(m))
        found.append((float(gains[naive, strength]), (*chain, Level(feature, bool(naive), STRENGTHS[strength]))))
    return found


@fast_kernel
def _slopes(
    table: tuple[Integers, Integers, Integers, np.ndarray],
    feature: tuple[Integers, int, np.ndarray, int],
    by_label: bool,
    statistics: np.ndarray,
    m: np.ndarray,
) -> tuple[Floats, Floats]:
    """The loss's slope and curvature (naive, strength) along each kind of level."""
    earlier_slots, earlier_cells, earlier_strata, shares = table
    codes, size, lift, stratum_count = feature
    keys, sums = _sum_by_slot(earlier_slots, len(earlier_cells), codes, size, statistics)
    slots, classes = len(keys), shares.shape[1]

    numbers, cells, used = np.zeros((earlier_cells.max() + 1) * size, np.uint32), np.empty(slots, np.uint32), 0
    counts = np.zeros((slots, classes), np.float32)
    for slot in range(slots):
        key = earlier_cells[keys[slot, 0]] * size + keys[slot, 1]
        if not numbers[key]:
            used += 1
            numbers[key] = used
        cells[slot] = numbers[key] - 1
        for label in range(classes):
            counts[cells[slot], label] += sums[slot, label]

    # From here on the slots lie along the last axis, so that the logarithms vectorise.
    surprise = np.empty((2, classes, slots), np.float32)  # n(cell, c) / base(c)
    slope_at, curvature_at = np.empty((classes, slots), np.float32), np.empty((classes, slots), np.float32)
    rows = np.zeros(slots, np.float32)
    for slot in range(slots):
        earlier, cell = keys[slot, 0], cells[slot]
        place, total = np.uint64(keys[slot, 1] * stratum_count + earlier_strata[earlier]), np.float32(0)
        for label in range(classes):
            total += shares[earlier, label] * lift[place, label]
        for label in range(classes):
            own = min(sums[slot, label], np.float32(1)) if by_label else sums[slot, label]
            others = max(counts[cell, label] - own, np.float32(0))
            rows[slot] += others
            surprise[0, label, slot] = others / max(shares[earlier, label], _LEAST_SHARE)
            surprise[1, label, slot] = others / max(shares[earlier, label] * lift[place, label] / total, _LEAST_SHARE)
            slope_at[label, slot] = sums[slot, classes + label]
            curvature_at[label, slot] = sums[slot, 2 * classes + label]

    slopes, curvatures = np.zeros((2, len(m))), np.zeros((2, len(m)))
    moments = np.empty((3, slots), np.float32)
    for naive in range(2):
        for strength in range(len(m)):
            moments[:] = 0
            weight, first, second, pseudo = moments[0], moments[1], moments[2], m[strength]
            slope = curvature = np.float32(0)
            for label in range(classes):
                ratios, along, bend = surprise[naive, label], slope_at[label], curvature_at[label]
                for slot in range(slots):
                    term = _log((pseudo + ratios[slot]) / (pseudo + rows[slot]))
                    slope += term * along[slot]
                    weight[slot] += bend[slot]
                    first[slot] += bend[slot] * term
                    second[slot] += bend[slot] * term * term
            for slot in range(slots):
                curvature += second[slot] - first[slot] * first[slot] / (weight[slot] + _LEAST_SHARE)
            # Twice the spread of the term is exact for two classes, and close where a row is torn between two.
            slopes[naive, strength], curvatures[naive, strength] = slope, 2 * np.maximum(curvature, 0)
    return slopes, curvatures


@fast_kernel
def _sum_by_slot(
    earlier: Integers, earlier_count: int, codes: Integers, size: int, statistics: np.ndarray
) -> tuple[Integers, np.ndarray]:
    """The slots that occur, as (earlier slot, code), and the sum of the statistics in each."""
    most, width = min(earlier_count * size, len(codes)), statistics.shape[1]
    numbers, keys = np.zeros(earlier_count * size, np.uint32), np.empty((most, 2), np.uint32)
    sums, used, stride = np.empty((most + 1, width), np.float32), 0, np.uint32(size)
    for row in range(len(codes)):
        key = earlier[row] * stride + codes[row]
        slot = numbers[key]
        if not slot:
            keys[used, 0], keys[used, 1] = earlier[row], codes[row]
            used += 1
            slot = numbers[key] = np.uint32(used)
            for column in range(width):
                sums[slot, column] = 0
        if width == 6:  # Two classes: a fixed length lets the compiler unroll the loop.
            for column in range(6):
                sums[slot, column] += statistics[row, column]
        else:
            for column in range(width):
                sums[slot, column] += statistics[row, column]
    return keys[:used], sums[1 : used + 1]


@fast_kernel
def _log(value: np.float32) -> np.float32:
    """The logarithm to about 1e-6, from the exponent and a series in the rest. The library's does not vectorise."""
    exponent = np.int32((np.float32(value).view(np.int32) - np.int32(0x3F3504F3)) >> 23)
    rest = np.int32(np.float32(value).view(np.int32) - (exponent << 23)).view(np.float32)
    ratio = (rest - np.float32(1)) / (rest + np.float32(1))
    square = ratio * ratio
    series = np.float32(2) + square * (np.float32(2 / 3) + square * np.float32(2 / 5))
    return np.float32(np.float32(exponent) * np.float32(0.69314718) + ratio * series)
