"""Dropping the cells of counted terms that do not earn their place. A dropped cell gives no evidence."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dnb.counting.counts import Counts
from dnb.counting.labels import over_classes
from dnb.jit import Floats
from dnb.model.terms import Lookup


def pruned(
    lookups: Sequence[Lookup], counts: Counts, units: Floats, spare: float, most_numbers: int | None
) -> list[Lookup]:
    """The lookups without the cells that together save only `spare` nats an observation, or that leave no room."""
    worths = [_worth(lookup, counts, units) for lookup in lookups]
    ascending = np.sort(np.concatenate([np.zeros(1), *worths]))
    dropped = int(np.searchsorted(np.cumsum(ascending), spare * (counts.classes.weights / units).sum(), "right"))
    if most_numbers is not None:
        dropped = max(dropped, len(ascending) - most_numbers // (len(units) - 1))
    least_worth = ascending[dropped - 1]
    kept = []
    for lookup, worth in zip(lookups, worths, strict=True):
        is_kept = worth > least_worth
        if not is_kept.any():
            continue
        if lookup.cells is None:
            kept.append(replace(lookup, scores=lookup.scores * is_kept[:, None]))
        else:
            kept.append(replace(lookup, cells=lookup.cells[is_kept], scores=lookup.scores[is_kept]))
    return kept


def _worth(lookup: Lookup, counts: Counts, units: Floats) -> Floats:
    """About how many nats each cell saves: its observations, times half the variance of its scores over the classes."""
    own = (counts.of_view(lookup.views[0]) if lookup.cells is None else counts.table(lookup.views).counts) / units
    prior, sizes = counts.classes.shares_in(units), over_classes(own)
    shares = (own / np.maximum(sizes, 1e-300)[:, None] + prior) / 2
    spread = lookup.scores - over_classes(shares * lookup.scores)[:, None]
    return np.asarray(sizes * over_classes(shares * spread**2) / 2)
