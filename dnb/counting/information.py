"""Information measures of count tables, in nats and unsmoothed."""

import numpy as np

from dnb.counting.pairs import Tile
from dnb.jit import Floats, Integers, kernel

_PSEUDO_ROWS = 8.0  # a class


def mutual_information(counts: Floats) -> float:
    """I(x; class) from counts (code, class)."""
    return float(_information(counts.reshape(1, -1), np.array([counts.shape]), np.zeros(1, np.int64))[0])


def conditional_mutual_information(tile: Tile, counts: Floats) -> Floats:
    """I(a; b | class) for each pair of a tile, from its counts (class, cell)."""
    return _information(counts, tile.sizes[tile.pairs], tile.offsets)


def gain_over_naive(tile: Tile, counts: Floats) -> Floats:
    """For each pair of a tile, the nats by which its table predicts the class better than its two margins do.

    Dependence that is the same in every class gains little here, however large its CMI.
    """
    return _gains(counts, tile.sizes[tile.pairs], tile.offsets)


@kernel
def _information(counts: Floats, shapes: Integers, offsets: Integers) -> Floats:
    result = np.zeros(len(shapes))
    for pair in range(len(shapes)):
        height, width, total = shapes[pair, 0], shapes[pair, 1], 0.0
        for stratum in range(len(counts)):
            table = counts[stratum, offsets[pair] :]
            rows, columns, weight = np.zeros(height), np.zeros(width), 0.0
            for a in range(height):
                for b in range(width):
                    rows[a] += table[a * width + b]
                    columns[b] += table[a * width + b]
                weight += rows[a]
            for a in range(height):
                for b in range(width):
                    count = table[a * width + b]
                    if count > 0:
                        result[pair] += count * np.log(count / rows[a] * (weight / columns[b]))
            total += weight
        result[pair] = max(result[pair] / total, 0.0) if total > 0 else 0.0
    return result


@kernel
def _gains(counts: Floats, shapes: Integers, offsets: Integers) -> Floats:
    classes, result = len(counts), np.zeros(len(shapes))
    naive = np.empty(classes)
    for pair in range(len(shapes)):
        height, width, start = shapes[pair, 0], shapes[pair, 1], offsets[pair]
        first, second, prior = np.zeros((height, classes)), np.zeros((width, classes)), np.zeros(classes)
        for label in range(classes):
            for cell in range(height * width):
                first[cell // width, label] += counts[label, start + cell]
                second[cell % width, label] += counts[label, start + cell]
                prior[label] += counts[label, start + cell]
        for cell in range(height * width):
            rows = total = 0.0
            for label in range(classes):
                naive[label] = first[cell // width, label] * second[cell % width, label] / max(prior[label], 1e-300)
                rows += counts[label, start + cell]
                total += naive[label]
            for label in range(classes):
                count = counts[label, start + cell]
                if count > 0:  # The shrunk share with one row left out, against the naive one.
                    expected = naive[label] / total
                    pseudo = _PSEUDO_ROWS * classes
                    share = (max(count - 1, 0.0) + pseudo * expected) / (max(rows - 1, 0.0) + pseudo)
                    result[pair] += count * np.log(share / expected)
    return result
