"""Every way of finding a lookup's cell, against a dictionary of the cells."""

from math import prod

import numpy as np
import pytest

from dnb.counting.views import Codes, View
from dnb.model.scorer import Scorer
from dnb.model.terms import Lookup
from tests.support import assert_close

ROWS = 3000


@pytest.mark.parametrize("classes", [2, 3, 4, 7, 11, 24])
@pytest.mark.parametrize(
    ("size", "share"), [(5, None), (40, 0.5), (3000, 0.5), (3000, 0)], ids=["dense", "mapped", "listed", "empty"]
)
def test_sums_and_contrasts(size, share, classes):
    rng, shape = np.random.default_rng(size), (size + 1,) * 3
    columns = rng.integers(size + 2, size=(3, ROWS)).astype(np.uint16)
    views = [
        np.minimum(np.arange(size + 2), size),
        *rng.integers(size + 1, size=(2, size + 2)),
        np.arange(size + 2) % 3,
    ]
    features = [View(at % 3, view, size if at < 3 else 2) for at, view in enumerate(views)]
    met = np.ravel_multi_index([views[at][columns[at]] for at in range(3)], shape)
    cells = np.arange(prod(shape)) if share is None else np.unique(met[: int(share * ROWS)])
    factors = rng.normal(size=(len(cells), classes))
    lookup = Lookup((0, 1, 2), shape, None if share is None else cells, factors, gates=(3,))

    by_cell = dict(zip(cells.tolist(), factors, strict=True))
    expected = (
        np.array([by_cell.get(cell, np.zeros(classes)) for cell in met.tolist()]) * (columns[0] % 3 != 2)[:, None]
    )
    scorer, codes = Scorer([[], [lookup]], features, classes), Codes(columns, {})
    assert_close(scorer.log_odds(codes)[1], expected[:, 1:] - expected[:, :1])
    plus, minus = between = rng.integers(classes, size=(2, ROWS))
    contrast = expected[np.arange(ROWS), plus] - expected[np.arange(ROWS), minus]
    assert_close(scorer.contrasts(codes, between), [np.zeros(ROWS), contrast])
    shared = Scorer([[lookup]], features, classes, shared_by=[[0, 2]]).contrasts(codes, between)
    assert_close(shared, [contrast / 2, np.zeros(ROWS), contrast / 2])


def test_many_cuts_of_one_column_keep_their_own_codes():
    rng = np.random.default_rng(0)
    columns = rng.integers(50, size=(2, ROWS)).astype(np.uint16)
    sizes = rng.choice([1, 2, 2, 2, 5, 300], 90).tolist()
    views = [View(at % 2, rng.integers(size + at % 3 // 2, size=50), size) for at, size in enumerate(sizes)]
    lookups, expected = [], np.zeros((ROWS, 2))
    for axes in (tuple(rng.choice(90, depth, replace=False).tolist()) for depth in [1, 2, 3, 4, 5] * 12):
        if prod(shape := tuple(sizes[at] + 1 for at in axes)) < 100_000:
            table = rng.normal(size=(*shape, 2))
            lookups.append(Lookup(axes, shape, None, table.reshape(-1, 2)))
            expected += table[tuple(views[at].codes[columns[views[at].column]] for at in axes)]
    assert_close(Scorer([lookups], views, 2).log_odds(Codes(columns, {}))[0, :, 0], expected[:, 1] - expected[:, 0])
