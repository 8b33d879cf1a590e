"""Learning the families of `tan` and `kdb` from conditional mutual information (CMI)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dnb.counting.counts import Counts
from dnb.counting.information import conditional_mutual_information, mutual_information
from dnb.counting.pairs import MAX_EDGE_VALUES, Tile
from dnb.counting.tables import ContingencyTable
from dnb.counting.views import Axes
from dnb.errors import DnbError, option
from dnb.jit import Floats, Integers
from dnb.learn.passes import Passes
from dnb.model.counted.families import Families
from dnb.model.encoders import Encoder
from dnb.names import matching
from dnb.options import DEFAULT_ALPHA, DEFAULT_K, TrainOptions

_DECIMALS = 12


@dataclass(frozen=True, eq=False)
class PairSummary:
    """The CMI of a tile's pairs, and the tables of those in its maximum spanning forest.

    An edge of the overall tree is in its own tile's forest, so `tan` needs no further pass.
    """

    pairs: Integers
    cmi: Floats
    forest: dict[tuple[int, int], tuple[float, ContingencyTable]]

    @classmethod
    def of_tile(cls, tile: Tile, counts: Floats) -> "PairSummary":
        """Summarise a tile's counts (class, cell)."""
        pairs, cmi = tile.views[tile.pairs], conditional_mutual_information(tile, counts)
        tables = {at: ContingencyTable.from_dense(tile.table(counts, at)) for at in spanning_forest(pairs, cmi)}
        forest = {(int(pairs[at, 0]), int(pairs[at, 1])): (float(cmi[at]), table) for at, table in tables.items()}
        return cls(pairs, cmi, forest)

    @classmethod
    def of_tables(cls, counts: Counts, views: Sequence[int]) -> "PairSummary":
        """Summarise counts that have a table for every pair of some views."""
        tile = Tile(np.array(views), np.array(counts.sizes)[views], len(views))
        dense = np.zeros((len(counts.classes.labels), tile.offsets[-1]))
        for at, pair in enumerate(tile.views[tile.pairs].tolist()):
            table = counts.tables[tuple(pair)]
            tile.table(dense, at)[table.codes()] = table.counts
        return cls.of_tile(tile, dense)


def linkable(encoders: Sequence[Encoder]) -> list[int]:
    """The features that can take edges."""
    return [at for at, one in enumerate(encoders) if not one.is_text and one.coding.size <= MAX_EDGE_VALUES]


def tree_augmented(
    encoders: Sequence[Encoder], counts: Counts, summaries: Sequence[PairSummary], options: TrainOptions
) -> tuple[Counts, Families]:
    """Chow and Liu's tree on CMI, with its edges pointing away from the root; and the counts with its tables."""
    named = {encoders[at].name: at for at in linkable(encoders)}
    root = next(iter(named), None) if options.root is None else matching(options.root, named)
    if root is None and options.root is not None:
        raise DnbError(
            f"{option('root')} is {options.root!r}, which is not a feature with at most {MAX_EDGE_VALUES} values. "
            "Choose another."
        )
    edges = {pair: edge for summary in summaries for pair, edge in summary.forest.items()}
    cmis, tables = dict[Axes, Sequence[float]](), dict[Axes, ContingencyTable]()
    if edges and root is not None:
        pairs = list(edges)
        tree = [pairs[at] for at in spanning_forest(np.array(pairs), np.array([edges[pair][0] for pair in pairs]))]
        for parent, child in away_from(named[root], tree):
            cmi, table = edges[min(parent, child), max(parent, child)]
            cmis[parent, child], tables[parent, child] = (cmi,), table if parent < child else table.margin([1, 0])
    return replace(counts, tables=tables), Families(alpha_of(options), cmis)


def k_dependent(passes: Passes, summaries: Sequence[PairSummary], options: TrainOptions) -> tuple[Counts, Families]:
    """Sahami's structure, in which each feature has up to `k` parents; and the counts with its tables."""
    cmi, k = cmi_matrix(summaries, len(passes.encoders)), DEFAULT_K if options.k is None else options.k
    relevance = {at: mutual_information(passes.counts.columns[at][:-1]) for at in linkable(passes.encoders)}
    parents_of = k_dependence(relevance, cmi, k)
    cmis = {(*parents, child): tuple(cmi[child, parents].tolist()) for child, parents in parents_of.items()}
    return passes.with_tables(list(cmis), "Counting families"), Families(alpha_of(options), cmis)


def cmi_matrix(summaries: Sequence[PairSummary], size: int) -> Floats:
    """The CMI (feature, feature), which is 0 for a feature that takes no edges."""
    cmi = np.zeros((size, size))
    for summary in summaries:
        cmi[tuple(summary.pairs.T)] = summary.cmi
    return cmi + cmi.T


def alpha_of(options: TrainOptions) -> float:
    """The amount that is added to every count."""
    return DEFAULT_ALPHA if options.alpha is None else float(options.alpha)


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
