"""Learning the families of `tan` and `kdb` from conditional mutual information (CMI)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dnb.counting.groups import GroupCounts
from dnb.counting.information import conditional_mutual_information, mutual_information
from dnb.counting.jit import Floats, Integers
from dnb.counting.pairs import Tile
from dnb.data.names import matching
from dnb.errors import DnbError
from dnb.jobs.passes import Passes
from dnb.network.families import Family
from dnb.network.network import Network
from dnb.network.structure import MAX_EDGE_VALUES, away_from, k_dependence, spanning_forest


@dataclass(frozen=True, eq=False)
class _TileSummary:
    """The CMI of a tile's pairs of features, and the counts of those in its maximum spanning forest.

    An edge of the overall tree is in its own tile's forest, so `tan` needs no further pass.
    """

    pairs: Integers
    cmi: Floats
    forest: dict[tuple[int, int], tuple[float, GroupCounts]]


def linkable(network: Network) -> list[int]:
    """The features that can take edges."""
    columns = (column for column in range(len(network.columns)) if column not in network.texts)
    return [column for column in columns if network.sizes[column] <= MAX_EDGE_VALUES]


class Edges:
    """Counts the pairs once, however many structures are asked of it."""

    def __init__(self, passes: Passes) -> None:
        self._passes, self._naive, self._linkable = passes, passes.naive, linkable(passes.naive)

    def take_tables(self, tables: Mapping[tuple[int, ...], GroupCounts]) -> None:
        """Use these counts of every pair, rather than making a pass for them."""
        features = np.array([feature for feature in self._linkable if any(feature in pair for pair in tables)])
        self._linkable, self._tiles = features.tolist(), []
        if len(features) > 1:
            tile = Tile(features, np.array(self._naive.sizes)[features], len(features))
            counts = np.zeros((len(self._naive.classes), tile.offsets[-1]))
            for at, pair in enumerate(features[tile.pairs].tolist()):
                tile.table(counts, at)[tables[tuple(pair)].codes()] = tables[tuple(pair)].counts
            self._tiles = [_summarise(tile, counts)]

    def tree(self, root: str | None) -> tuple[Family, ...]:
        """Chow and Liu's tree on CMI, with its edges pointing away from `root`."""
        named = {self._naive.name_of(feature): feature for feature in self._linkable}
        root = root and (matching(root, named) or root)
        if root is not None and root not in named:
            raise DnbError(
                f"--root is {root!r}, which is not a feature with at most {MAX_EDGE_VALUES} values. Choose another."
            )
        edges = {pair: edge for tile in self._tiles for pair, edge in tile.forest.items()}
        if not edges:
            return ()
        pairs = list(edges)
        tree = [pairs[at] for at in spanning_forest(np.array(pairs), np.array([edges[pair][0] for pair in pairs]))]
        families = []
        for parent, child in away_from(self._linkable[0] if root is None else named[root], tree):
            cmi, counts = edges[min(parent, child), max(parent, child)]
            families.append(Family((parent,), child, (cmi,), counts if parent < child else counts.margin([1, 0])))
        return tuple(families)

    def k_dependent(self, k: int) -> tuple[Family, ...]:
        """Sahami's network, in which each feature has up to `k` parents."""
        if not k or len(self._linkable) < 2:
            return ()
        cmi = self.cmi_matrix()
        relevance = {
            feature: mutual_information(self._naive.feature_counts(feature)[:-1]) for feature in self._linkable
        }
        parents_of = k_dependence(relevance, cmi, k)
        tables = self._passes.count([[*parents, child] for child, parents in parents_of.items()], "Counting families")
        return tuple(
            Family(tuple(parents), child, tuple(cmi[child, parents].tolist()), counts)
            for (child, parents), counts in zip(parents_of.items(), tables, strict=True)
        )

    def cmi_matrix(self) -> Floats:
        """CMI (feature, feature); 0 for a feature that takes no edges."""
        cmi = np.zeros((len(self._naive.features),) * 2)
        for tile in self._tiles:
            cmi[tuple(tile.pairs.T)] = tile.cmi
        return cmi + cmi.T

    @cached_property
    def _tiles(self) -> list[_TileSummary]:
        return list(self._passes.pairs(self._linkable, _summarise))


def _summarise(tile: Tile, counts: Floats) -> _TileSummary:
    pairs, cmi = tile.features[tile.pairs], conditional_mutual_information(tile, counts)
    forest = {
        (int(pairs[at, 0]), int(pairs[at, 1])): (float(cmi[at]), GroupCounts.from_dense(tile.table(counts, at)))
        for at in spanning_forest(pairs, cmi)
    }
    return _TileSummary(pairs, cmi, forest)
