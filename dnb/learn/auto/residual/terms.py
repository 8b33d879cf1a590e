"""From fitted tables to a model's terms."""

from collections.abc import Iterable, Sequence

import numpy as np

from dnb.jit import Integers, kernel
from dnb.learn.auto.residual.ranks import Ranks
from dnb.learn.auto.residual.tables import CutTable, cells_of_cuts
from dnb.model.residual import ResidualTerms, cut_cells
from dnb.model.terms import Lookup

_EFFECT_ROWS = 2000


def as_terms(tables: Iterable[CutTable], features: Sequence[Ranks], ranks: np.ndarray, weight: float) -> ResidualTerms:
    """Some tables, times a weight. Their effects are measured on the first few rows of the `ranks` (feature, row)."""
    places, lookups, effects = dict[tuple[int, ...], int](), [], []
    ranks = np.ascontiguousarray(ranks[:, :_EFFECT_ROWS])
    for cuts, scores in tables:
        if len(cuts) and len(kept := np.flatnonzero(scores[-1])):
            axes = tuple(places.setdefault(tuple(cut), len(places)) for cut in cuts.tolist())
            lookups.append(
                Lookup(axes, (3,) * len(axes), cut_cells(len(axes))[kept], scores.T[kept].astype(float) * weight)
            )
            effects.append(weight * _mean_range(cells_of_cuts(ranks, cuts), scores))
    views = [features[feature].cut(first, count) for feature, first, count in places]
    return ResidualTerms(views, lookups, effects, weight=weight)


@kernel
def _mean_range(cells: Integers, scores: np.ndarray) -> float:
    """The mean over some rows of the gap between a table's highest and lowest score."""
    ranges, total = np.empty(scores.shape[1]), 0.0
    for cell in range(len(ranges)):
        lowest = highest = scores[0, cell]
        for label in range(1, len(scores)):
            lowest, highest = min(lowest, scores[label, cell]), max(highest, scores[label, cell])
        ranges[cell] = highest - lowest
    for cell in cells:
        total += ranges[cell]
    return total / len(cells)
