"""The passes that follow the census, over the features of a naive network."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dnb.counting.groups import GroupCounts, count_groups
from dnb.counting.jit import Floats
from dnb.counting.pairs import Tile, count_pairs, plan_tiles
from dnb.counting.reduction import Result
from dnb.data.source import Source
from dnb.engines.engine import Engine
from dnb.errors import DnbError
from dnb.network.encoder import Encoder, TrainingCoder
from dnb.network.network import Network

MAX_PAIR_COUNTS = 1 << 34  # some two thousand tiles


@dataclass(frozen=True, eq=False)
class Passes:
    """Counts features of `naive` in `source`."""

    naive: Network
    source: Source
    engine: Engine

    def pairs(self, features: Sequence[int], summarise: Callable[[Tile, Floats], Result]) -> Iterator[Result]:
        """Count all pairs, a tile at a time. The counts stay on the workers, where they are summarised."""
        naive, class_count = self.naive, len(self.naive.classes)
        has_voids = {feature: bool(naive.feature_counts(feature)[-1].any()) for feature in features}
        if sum(naive.sizes[feature] for feature in features) ** 2 / 2 * class_count > MAX_PAIR_COUNTS:
            raise DnbError(
                f"The pairs of these columns would take over {MAX_PAIR_COUNTS:,} counts. Use --structure nb, or "
                "choose fewer columns with --feature or --ignore."
            )
        tiles = plan_tiles(features, naive.sizes, class_count)
        for number, tile in enumerate(tiles, start=1):
            members = tile.features.tolist()
            coder, voids = self._coder(members), [has_voids[feature] for feature in members]
            reduction = count_pairs(coder, tile, voids, class_count, partial(summarise, tile))
            title = "Counting pairs" + (f" ({number} of {len(tiles)})" if len(tiles) > 1 else "")
            yield self.engine.reduce(self.source.scan(coder.columns), reduction, title)

    def count(self, groups: Sequence[Sequence[int]], title: str) -> list[GroupCounts]:
        """Count some groups of features in one pass."""
        if not groups:
            return []
        used = sorted({feature for group in groups for feature in group})
        coder, sizes = self._coder(used), [self.naive.sizes[feature] for feature in used]
        renumbered = [np.searchsorted(used, group).tolist() for group in groups]
        reduction = count_groups(coder, renumbered, sizes, len(self.naive.classes))
        return self.engine.reduce(self.source.scan(coder.columns), reduction, title)

    def _coder(self, features: Sequence[int]) -> TrainingCoder:
        encoder = Encoder(self.naive.columns, [self.naive.features[feature] for feature in features])
        return TrainingCoder(self.naive.target, self.naive.classes, encoder)
