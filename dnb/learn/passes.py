"""The passes of training that follow the column statistics."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
import pyarrow as pa

from dnb.counting.counts import Counts
from dnb.counting.labels import Target
from dnb.counting.pairs import PairCounter, Tile, plan_tiles
from dnb.counting.views import Axes, CodedRows
from dnb.dataset.batch import Batch
from dnb.dataset.reduction import Engine, Reduction, Result
from dnb.dataset.source import Source
from dnb.errors import DnbError, option
from dnb.jit import Floats
from dnb.learn.counter import CountsPass
from dnb.model.encoders.encoder import Encoder, ViewEncoder

MAX_PAIR_COUNTS = 1 << 34  # some two thousand tiles


@dataclass(frozen=True, eq=False)
class Passes:
    """Counts views of a source's rows together, once `counts` holds those of each column alone."""

    source: Source
    engine: Engine
    target: Target
    encoders: Sequence[Encoder]
    counts: Counts

    def pairs(self, views: Sequence[int], summarise: Callable[[Tile, Floats], Result]) -> Iterator[Result]:
        """Count all pairs, a tile at a time. The counts stay on the workers, where they are summarised."""
        classes, sizes = self.counts.classes.labels, self.counts.sizes
        if sum(sizes[view] for view in views) ** 2 / 2 * len(classes) > MAX_PAIR_COUNTS:
            raise DnbError(
                f"The pairs of these columns would take over {MAX_PAIR_COUNTS:,} counts. Use {option('structure', 'nb')}, "
                f"or choose fewer columns with {option('feature')} or {option('ignore')}."
            )
        tiles = plan_tiles(views, sizes, len(classes))
        for number, tile in enumerate(tiles, start=1):
            encoder = ViewEncoder(self.encoders, [self.counts.views[view] for view in tile.views])
            fold = partial(_count_tile, self.target, classes, encoder, tile)
            reduction = Reduction(fold, partial(reduce, np.add), partial(summarise, tile))
            title = "Counting pairs" + (f" ({number} of {len(tiles)})" if len(tiles) > 1 else "")
            yield self.engine.reduce(self.source.scan([*encoder.columns, *self.target.columns]), reduction, title)

    def with_tables(self, tables: Sequence[Axes], title: str) -> Counts:
        """The counts, with some tables added in one pass."""
        if not tables:
            return self.counts
        empty = replace(self.counts, vocabularies={}, columns={}).emptied(tables)
        counting = CountsPass(self.target, self.counts.classes.labels, self.encoders, empty)
        counted = self.engine.reduce(self.source.scan(counting.columns), counting.reduction(), title)
        if (counted.classes.rows, counted.classes.labels) != (self.counts.classes.rows, self.counts.classes.labels):
            raise DnbError(f"The rows of {self.source.name} changed during training. Run the job again.")
        return replace(self.counts, tables=counted.tables)


def _count_tile(
    target: Target, classes: pa.Array, encoder: ViewEncoder, tile: Tile, batches: Iterable[Batch]
) -> Floats:
    counter = PairCounter(tile, len(classes))
    for rows in (target.label_again(batch, classes) for batch in batches):
        counter.add(CodedRows(encoder.encode(rows.columns, len(rows.outcomes.labels)), rows.outcomes))
    return counter.result()
