"""How much the loss would fall if a chain grew by one view: the inner loop of the search.

This estimates what `held_out` computes exactly, in single precision, for every kind of level at once.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dnb.counting.labels import Outcomes, add_counts
from dnb.jit import Floats, Integers, fast_kernel, kernel
from dnb.learn.auto.held_out import HeldOut
from dnb.model.counted.chains import Chain, Level

STRENGTHS = (0.25, 2.0, 16.0)
_LARGEST_INDEX = 1 << 20
_LEAST_SHARE = np.float32(1e-9)


class Residuals(NamedTuple):
    """The rows that candidates are scored on, and for each (row, 2 × class) the loss's gradient, then its Hessian."""

    rows: Integers
    derivatives: np.ndarray

    @classmethod
    def of(cls, outcomes: Outcomes, probabilities: np.ndarray, rows: Integers) -> "Residuals":
        """Take the derivatives of some rows from the probabilities (class, row) of the whole sample."""
        chance, sampled = probabilities.take(rows, axis=1), outcomes[rows]
        hits = np.arange(len(chance))[:, None] == sampled.labels
        derivatives = np.concatenate([hits - chance, chance * (1 - chance)], dtype=np.float32)
        if sampled.weights is not None:
            derivatives *= sampled.weights.astype(np.float32)
        return cls(rows.astype(np.uint32), np.ascontiguousarray(derivatives.T))


def screen(
    held: HeldOut,
    residuals: Residuals,
    chain: Chain,
    views: Sequence[int],
    *,
    l2: float,
    at_weight: float | None = None,
) -> list[tuple[float, Chain]]:
    """For each view, the gain in nats of the best level that it can add to the chain, and the longer chain.

    Levels are compared each at its own best weight, or all `at_weight`.
    """
    table, found = held.table(chain), []
    m = np.array(STRENGTHS, np.float32) * np.float32(held.pseudo_rows)
    for view in views:
        size = held.sizes[view]
        if chain and len(table.cells) * size > _LARGEST_INDEX:
            continue
        before, added = (table.slots, table.cells, table.shares), (held.codes[view], size, *held.lift(view))
        labels, weights = held.outcomes.labels, held.outcomes.weights
        gradient, hessian = _trial(before, added, held.by_label, labels, weights, *residuals, m)
        gains = np.maximum(gradient, 0) ** 2 / (2 * (hessian + l2))
        merit = gains if at_weight is None else gradient - at_weight * hessian / 2
        naive, strength = divmod(int(merit[: 1 + bool(chain)].argmax()), len(m))
        found.append((float(gains[naive, strength]), (*chain, Level(view, bool(naive), STRENGTHS[strength]))))
    return found


@kernel
def _trial(
    table: tuple[Integers, Integers, np.ndarray],
    view: tuple[Integers, int, Integers, np.ndarray],
    by_label: bool,
    labels: Integers,
    weights: Floats | None,
    rows: Integers,
    derivatives: np.ndarray,
    m: np.ndarray,
) -> tuple[Floats, Floats]:
    (earlier_slots, earlier_cells, shares), (codes, size, own_slots, lift) = table, view
    slots, keys = _slots(earlier_slots, len(earlier_cells), codes, size)
    own = np.zeros((len(keys), shares.shape[1]))
    add_counts(slots, labels, weights, own)
    scored, sums = _sum_by_slot(slots, len(keys), rows, derivatives)
    earlier, places = np.empty_like(scored), np.empty_like(scored)
    for at, slot in enumerate(scored):
        earlier[at], places[at] = keys[slot, 0], own_slots[keys[slot, 2]]
        for column in range(sums.shape[1]):
            sums[at, column] = sums[slot, column]
    others = _left_out(keys, earlier_cells, size, own, scored, by_label)
    return _derivatives(others, shares, earlier, lift, places, sums, m)


@kernel
def _slots(earlier: Integers, earlier_count: int, codes: Integers, size: int) -> tuple[Integers, Integers]:
    """Each row's slot, and each slot's key (earlier slot, code, a row in it)."""
    numbers, used = np.zeros(earlier_count * size, np.uint32), np.uint32(0)
    slots, keys = np.empty(len(codes), np.uint32), np.empty((min(len(numbers), len(codes)), 3), np.uint32)
    for row in range(len(codes)):
        slots[row] = earlier[row] * np.uint32(size) + codes[row]
    for row in range(len(codes)):
        if not numbers[slots[row]]:
            keys[used, 0], keys[used, 1], keys[used, 2] = earlier[row], codes[row], row
            used = numbers[slots[row]] = np.uint32(used + 1)
        slots[row] = numbers[slots[row]] - np.uint32(1)
    return slots, keys[:used]


@fast_kernel
def _sum_by_slot(slots: Integers, count: int, rows: Integers, derivatives: np.ndarray) -> tuple[Integers, np.ndarray]:
    """The slots that hold any of the rows, and the sums (slot, 2 × class) of their derivatives."""
    width = np.uint64(derivatives.shape[1])
    sums, met = np.zeros(count * derivatives.shape[1], np.float32), np.zeros(count, np.bool_)
    flat = derivatives.reshape(-1)
    for at in range(len(rows)):
        slot = slots[rows[at]]
        to, source, met[slot] = slot * width, np.uint64(at) * width, True
        if width == 4:  # Two classes: a fixed length lets the compiler unroll the loop.
            for column in range(np.uint64(4)):
                sums[to + column] += flat[source + column]
        else:
            for column in range(width):
                sums[to + column] += flat[source + column]
    return np.nonzero(met)[0], sums.reshape(count, -1)


@kernel
def _left_out(
    keys: Integers, earlier_cells: Integers, size: int, own: Floats, scored: Integers, by_label: bool
) -> Floats:
    """For some slots, the counts (slot, class) of their cell without the row or fold that is left out."""
    numbers, cells, used = np.zeros((earlier_cells.max() + 1) * size, np.uint32), np.empty(len(keys), np.uint32), 0
    counts = np.zeros_like(own)
    for slot in range(len(keys)):
        key = earlier_cells[keys[slot, 0]] * size + keys[slot, 1]
        if not numbers[key]:
            used += 1
            numbers[key] = used
        cells[slot] = numbers[key] - 1
        for label in range(own.shape[1]):
            counts[cells[slot], label] += own[slot, label]
    others = np.empty((len(scored), own.shape[1]))
    for at, slot in enumerate(scored):
        for label in range(own.shape[1]):
            left_out = min(own[slot, label], 1) if by_label else own[slot, label]
            others[at, label] = counts[cells[slot], label] - left_out
    return others


@fast_kernel
def _derivatives(
    others: Floats,
    shares: np.ndarray,
    earlier: Integers,
    lift: np.ndarray,
    places: Integers,
    sums: np.ndarray,
    m: np.ndarray,
) -> tuple[Floats, Floats]:
    """The loss's gradient and Hessian (naive, strength) gradient_of each kind of level.

    A slot's base comes from row `earlier` of `shares` and row `places` of `lift`.
    """
    # From here on the slots lie gradient_of the last axis, so that the logarithms vectorise.
    slots, classes = others.shape
    ratios_at = np.empty((2, classes, slots), np.float32)  # n(cell, c) / base(c)
    gradient_at, hessian_at = np.empty((classes, slots), np.float32), np.empty((classes, slots), np.float32)
    rows = np.zeros(slots, np.float32)
    for slot in range(slots):
        before, place, total = earlier[slot], places[slot], np.float32(0)
        for label in range(classes):
            total += shares[before, label] * lift[place, label]
        for label in range(classes):
            count = np.float32(max(others[slot, label], 0))
            rows[slot] += count
            ratios_at[0, label, slot] = count / max(shares[before, label], _LEAST_SHARE)
            ratios_at[1, label, slot] = count / max(shares[before, label] * lift[place, label] / total, _LEAST_SHARE)
            gradient_at[label, slot], hessian_at[label, slot] = sums[slot, label], sums[slot, classes + label]

    gradients, hessians = np.zeros((2, len(m))), np.zeros((2, len(m)))
    moments = np.empty((3, slots), np.float32)
    for naive in range(2):
        for strength in range(len(m)):
            moments[:] = 0
            weight, first, second, pseudo = moments[0], moments[1], moments[2], m[strength]
            gradient = hessian = np.float32(0)
            for label in range(classes):
                ratios, gradient_of, hessian_of = ratios_at[naive, label], gradient_at[label], hessian_at[label]
                for slot in range(slots):
                    term = _log((pseudo + ratios[slot]) / (pseudo + rows[slot]))
                    gradient += term * gradient_of[slot]
                    weight[slot] += hessian_of[slot]
                    first[slot] += hessian_of[slot] * term
                    second[slot] += hessian_of[slot] * term * term
            for slot in range(slots):
                hessian += second[slot] - first[slot] * first[slot] / (weight[slot] + _LEAST_SHARE)
            # Twice the spread of the term is exact for two classes, and close where a row is torn between two.
            gradients[naive, strength], hessians[naive, strength] = gradient, 2 * np.maximum(hessian, 0)
    return gradients, hessians


@fast_kernel
def _log(value: np.float32) -> np.float32:
    """The logarithm to about 1e-6, from the exponent and a series in the rest. The library's does not vectorise."""
    exponent = np.int32((np.float32(value).view(np.int32) - np.int32(0x3F3504F3)) >> 23)
    rest = np.int32(np.float32(value).view(np.int32) - (exponent << 23)).view(np.float32)
    ratio = (rest - np.float32(1)) / (rest + np.float32(1))
    square = ratio * ratio
    series = np.float32(2) + square * (np.float32(2 / 3) + square * np.float32(2 / 5))
    return np.float32(np.float32(exponent) * np.float32(0.69314718) + ratio * series)
