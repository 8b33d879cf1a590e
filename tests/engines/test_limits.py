"""Counts have 64 bits, and a table past a limit is refused with the option that helps."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import dnb
from dnb.counting.labels import MAX_CLASSES
from dnb.engines.dask.engine import DaskEngine
from dnb.learn.inputs import MAX_COLUMNS
from tests.engines.support import Meddled, train_on
from tests.support import assert_close, chain, proba

DOUBLINGS = 33


class _Doubling(DaskEngine):
    """Counts each row 2**DOUBLINGS times, by merging each pass's partial with itself."""

    def reduce(self, scan, reduction, title):
        def finalise(partial):
            for _ in range(DOUBLINGS):
                partial = reduction.combine([partial, partial])
            return reduction.finalise(partial)

        return super().reduce(scan, replace(reduction, finalise=finalise), title)


@pytest.mark.parametrize("structure", ["nb", "tan", "kdb"])
def test_a_cell_holds_a_count_above_32_bits(structure, tmp_path):
    table = chain(2000)
    train_on(_Doubling(), table, structure).save(tmp_path / "model")
    huge, plain = dnb.load(tmp_path / "model"), dnb.train(table, "y", structure=structure, alpha=2.0**-DOUBLINGS)
    assert np.array_equal(huge.fitted.counts.of_view(0), plain.fitted.counts.of_view(0) * 2**DOUBLINGS)
    assert huge.edges == plain.edges
    assert_close(proba(huge, table), proba(plain, table))


def passes_until_refused(table, structure, message):
    engine = Meddled(DaskEngine(), lambda _, fold: fold)
    with pytest.raises(dnb.DnbError, match=message):
        train_on(engine, table, structure)
    return engine.passes


def test_too_many_columns_are_refused_before_any_pass():
    table = pa.table({"y": ["a", "b"], **{f"x{at}": ["a", "b"] for at in range(MAX_COLUMNS + 1)}})
    assert passes_until_refused(table, "nb", "10,001 columns.*`feature`") == 0


def test_too_many_classes_are_refused_in_the_first_pass():
    labels = [f"c{at}" for at in range(MAX_CLASSES + 1)]
    assert passes_until_refused(pa.table({"y": labels, "x": labels}), "tan", "over 1,000.*`target`") == 1


@pytest.mark.parametrize(
    ("limit", "option", "passes"),
    [
        ("dnb.counting.column_stats._MOST_COUNTS", "`max_values`", 1),
        ("dnb.learn.passes.MAX_PAIR_COUNTS", "`structure='nb'`", 1),
        ("dnb.counting.tables.MAX_COUNTS", "`k`", 3),
    ],
)
def test_too_many_counts_are_refused_in_the_pass_that_finds_out(limit, option, passes, monkeypatch):
    monkeypatch.setattr(limit, 10)
    monkeypatch.setattr("dnb.counting.tables._DENSE_COUNTS", 0)  # as tables that large would be
    assert passes_until_refused(chain(), "kdb", f"over 10 counts.*{option}") <= passes
