"""The passes of training that follow the column statistics."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from dnb.counting.codes import CodedRows
from dnb.counting.counts import Counts
from dnb.counting.labels import ClassCounts, Target
from dnb.counting.pairs import Tile, count_pairs, plan_tiles
from dnb.counting.views import Axes, View
from dnb.dataset.batch import Batch
from dnb.dataset.engine import Engine
from dnb.dataset.inputs import Input
from dnb.dataset.reduction import Result
from dnb.dataset.source import Source
from dnb.errors import DnbError, option
from dnb.jit import Floats
from dnb.learn.columns import CodedColumn
from dnb.learn.counter import CountsPass
from dnb.model.encoders.encoder import Encoder, ViewEncoder, open_vocabularies

MAX_PAIR_COUNTS = 1 << 34  # some two thousand tiles


@dataclass(frozen=True, eq=False)
class Passes:
    """Counts views of a source's rows together, once `counts` holds those of each column alone."""

    source: Source
    engine: Engine
    target: Target
    encoders: Sequence[Encoder]
    counts: Counts

    @classmethod
    def of(
        cls,
        source: Source,
        engine: Engine,
        target: Target,
        classes: ClassCounts,
        columns: Mapping[Input, CodedColumn],
        views: Sequence[View],
    ) -> "Passes":
        """Start from some coded columns, and views of them."""
        encoders = [Encoder(input_, column.coding) for input_, column in columns.items()]
        own = {at: column.counts for at, column in enumerate(columns.values())}
        return cls(source, engine, target, encoders, Counts(classes, open_vocabularies(encoders), own, views))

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
            coder = partial(_coded, self.target, classes, encoder)
            reduction = count_pairs(coder, tile, len(classes), partial(summarise, tile))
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


def _coded(target: Target, classes: pa.Array, encoder: ViewEncoder, batch: Batch) -> CodedRows:
    rows = target.label_again(batch, classes)
    return CodedRows(encoder.encode(rows.columns, len(rows.outcomes.labels)), rows.outcomes)
