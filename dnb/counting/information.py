"""Information measures of count tables, in nats and unsmoothed."""

import numpy as np

from dnb.counting.jit import Floats, Integers, kernel
from dnb.counting.pairs import Tile


def mutual_information(counts: Floats) -> float:
    """I(x; class) from counts (code, class)."""
    return float(_information(counts.reshape(1, -1), np.array([counts.shape]), np.zeros(1, np.int64))[0])


def conditional_mutual_information(tile: Tile, counts: Floats) -> Floats:
    """I(a; b | class) for each pair of a tile, from its counts (class, cell)."""
    return _information(counts, tile.sizes[tile.pairs], tile.offsets)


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
