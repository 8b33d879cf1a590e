"""Choosing edges from conditional mutual information (CMI).

Features are numbered in the order of their names, so breaking ties by number breaks them by name.
"""

from collections.abc import Sequence

import numpy as np

from dnb.jit import Floats, Integers

MAX_EDGE_VALUES = 256  # CMI grows with the number of values, so an ID would become the hub of every tree.
_DECIMALS = 12


def spanning_forest(pairs: Integers, cmi: Floats) -> list[int]:
    """Which of the pairs (lower feature first) form the maximum spanning forest, by Kruskal's method."""
    leader = list(range(int(pairs.max(initial=0)) + 1))

    def find(feature: int) -> int:
        while leader[feature] != feature:
            leader[feature] = leader[leader[feature]]
            feature = leader[feature]
        return feature

    chosen, most = [], len(np.unique(pairs)) - 1
    for pair in np.lexsort((pairs[:, 1], pairs[:, 0], -cmi.round(_DECIMALS))):
        first, second = map(find, pairs[pair].tolist())
        if first != second:
            leader[second] = first
            chosen.append(int(pair))
            if len(chosen) == most:
                break
    return chosen


def away_from(root: int, tree: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """A tree's edges as (parent, child), breadth first from `root`."""
    neighbours: dict[int, list[int]] = {root: []}
    for first, second in tree:
        neighbours.setdefault(first, []).append(second)
        neighbours.setdefault(second, []).append(first)
    edges = [(root, child) for child in sorted(neighbours[root])]
    for parent, node in edges:  # The list grows as it is walked.
        edges.extend((node, child) for child in sorted(neighbours[node]) if child != parent)
    return edges


def k_dependence(relevance: dict[int, float], cmi: Floats, k: int) -> dict[int, list[int]]:
    """Sahami's parents for each feature: the `k` of highest CMI among those more relevant to the class."""
    order = np.array(sorted(relevance, key=lambda feature: (-round(relevance[feature], _DECIMALS), feature)))
    parents = {}
    for rank, child in enumerate(order[1:].tolist(), start=1):
        earlier = order[:rank]
        parents[child] = earlier[np.lexsort((earlier, -cmi[child, earlier].round(_DECIMALS)))[:k]].tolist()
    return parents
