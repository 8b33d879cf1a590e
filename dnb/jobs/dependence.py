"""The passes that measure and count how features depend on one another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dnb.counting.groups import GroupCounts, count_groups
from dnb.counting.information import conditional_mutual_information, mutual_information
from dnb.counting.jit import Floats, Integers
from dnb.counting.pairs import Tile, count_pairs, plan_tiles
from dnb.counting.reduction import Engine
from dnb.data.source import Source
from dnb.errors import DnbError
from dnb.network.encoder import Encoder, TrainingCoder
from dnb.network.families import Family
from dnb.network.network import Network
from dnb.network.structure import MAX_EDGE_VALUES, away_from, k_dependence, spanning_forest


@dataclass(frozen=True, eq=False)
class TileSummary:
    """The CMI of a tile's pairs of features, and the counts of those in its maximum spanning forest.

    An edge of the overall tree is in its own tile's forest, so `tan` needs no further pass.
    """

    pairs: Integers
    cmi: Floats
    forest: dict[tuple[int, int], tuple[float, GroupCounts]]


@dataclass(frozen=True, eq=False)
class Dependence:
    """Learns families for the features of a naive network."""

    naive: Network
    source: Source
    engine: Engine

    def tree(self, root: str | None) -> list[Family]:
        """Chow and Liu's tree on CMI, with its edges pointing away from `root`."""
        linkable = {self.naive.name_of(feature): feature for feature in self._linkable()}
        if root is not None and root not in linkable:
            raise DnbError(
                f"--root is {root!r}, which is not a feature with at most {MAX_EDGE_VALUES} values. Choose another."
            )
        edges = {pair: edge for tile in self.measure_pairs() for pair, edge in tile.forest.items()}
        if not edges:
            return []
        pairs = list(edges)
        tree = [pairs[at] for at in spanning_forest(np.array(pairs), np.array([edges[pair][0] for pair in pairs]))]
        families = []
        for parent, child in away_from(min(linkable.values()) if root is None else linkable[root], tree):
            cmi, counts = edges[min(parent, child), max(parent, child)]
            families.append(Family((parent,), child, (cmi,), counts if parent < child else counts.margin([1, 0])))
        return families

    def k_dependent(self, k: int) -> list[Family]:
        """Sahami's network, in which each feature has up to `k` parents."""
        if not k or len(self._linkable()) < 2:
            return []
        cmi = self.cmi_matrix()
        relevance = {
            feature: mutual_information(self.naive.features[feature].counts(self.naive.columns)[:-1])
            for feature in self._linkable()
        }
        parents_of = k_dependence(relevance, cmi, k)
        tables = self.count([[*parents, child] for child, parents in parents_of.items()], "Counting families")
        return [
            Family(tuple(parents), child, tuple(cmi[child, parents].tolist()), counts)
            for (child, parents), counts in zip(parents_of.items(), tables, strict=True)
        ]

    def cmi_matrix(self) -> Floats:
        """CMI (feature, feature); 0 for a feature that takes no edges."""
        cmi = np.zeros((len(self.naive.features),) * 2)
        for tile in self.measure_pairs():
            cmi[tuple(tile.pairs.T)] = tile.cmi
        return cmi + cmi.T

    def measure_pairs(self) -> Iterator[TileSummary]:
        """Count all pairs, a tile at a time. The counts stay on the workers."""
        naive, class_count = self.naive, len(self.naive.classes)
        has_voids = np.array([feature.counts(naive.columns)[-1].any() for feature in naive.features])
        tiles = plan_tiles(self._linkable(), naive.sizes, class_count)
        for number, tile in enumerate(tiles, start=1):
            coder = self._coder(tile.features.tolist())
            reduction = count_pairs(
                coder, tile, has_voids[tile.features].tolist(), class_count, partial(_summarise, tile)
            )
            title = "Counting pairs" + (f" ({number} of {len(tiles)})" if len(tiles) > 1 else "")
            yield self.engine.reduce(self.source.scan(coder.columns), reduction, title)

    def count(self, groups: Sequence[Sequence[int]], title: str) -> list[GroupCounts]:
        """Count some groups of features in one pass."""
        used = sorted({feature for group in groups for feature in group})
        place = {feature: index for index, feature in enumerate(used)}
        coder, sizes = self._coder(used), [self.naive.features[feature].size for feature in used]
        renumbered = [[place[feature] for feature in group] for group in groups]
        reduction = count_groups(coder, renumbered, sizes, len(self.naive.classes))
        return self.engine.reduce(self.source.scan(coder.columns), reduction, title)

    def _linkable(self) -> list[int]:
        return [feature for feature, size in enumerate(self.naive.sizes) if size <= MAX_EDGE_VALUES]

    def _coder(self, features: Sequence[int]) -> TrainingCoder:
        encoder = Encoder(self.naive.columns, [self.naive.features[feature] for feature in features])
        return TrainingCoder(self.naive.target, self.naive.classes, encoder)


def _summarise(tile: Tile, counts: Floats) -> TileSummary:
    pairs, cmi = tile.features[tile.pairs], conditional_mutual_information(tile, counts)
    forest = {
        (int(pairs[at, 0]), int(pairs[at, 1])): (float(cmi[at]), GroupCounts.from_dense(tile.table(counts, at)))
        for at in spanning_forest(pairs, cmi)
    }
    return TileSummary(pairs, cmi, forest)
