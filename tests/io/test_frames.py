"""Lazy frames, as Dask's. Spark's are tested with its engine."""

from itertools import count

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import dnb
from tests.support import STRUCTURES, added, assert_close, assert_same_model, chain

PANDAS = added(chain(missing=0.1), number=np.random.default_rng(0).normal(size=600)).to_pandas()
SHARES = ["proba_c000", "proba_c001"]


def lazy(*parts):
    return dd.from_map(lambda at: parts[at], range(len(parts)), meta=parts[0].iloc[:0], enforce_metadata=False)


@pytest.fixture(scope="module")
def frame():
    return lazy(PANDAS[:0], PANDAS[:7], PANDAS[7:300], PANDAS[:0], PANDAS[300:])


@pytest.fixture(scope="module")
def model():
    return dnb.train(PANDAS, "y", structure="tan")


@pytest.mark.parametrize("structure", STRUCTURES)
def test_a_frame_trains_the_model_of_its_rows(structure, frame):
    assert_same_model(dnb.train(frame, "y", structure=structure), dnb.train(PANDAS, "y", structure=structure))


def test_auto_gives_one_model_for_one_frame(frame):
    assert_same_model(model := dnb.train(frame, "y"), dnb.train(frame, "y"))
    assert dnb.evaluate(model, frame).auc > 0.7


def test_partitions_may_have_categories_of_their_own(model):
    parts = [part.astype({"x0": "category"}) for _, part in PANDAS.groupby(PANDAS.x0 == "v000")]
    found = dnb.train(lazy(*parts), "y", structure="tan")
    assert_close(found.predict_proba(PANDAS), model.predict_proba(PANDAS))


def test_a_frame_is_evaluated_as_its_rows_are(frame, model):
    assert dnb.evaluate(model, frame).confusion == dnb.evaluate(model, PANDAS).confusion


def test_scores_are_lazy_and_keep_the_index(model):
    computed = []

    def part(at):
        computed.append(at)
        return PANDAS[300 * at : 300 * (at + 1)]

    scores = dnb.score(model, dd.from_map(part, [0, 1], meta=PANDAS[:0]), keep="number", reasons=1)
    assert 1 not in computed
    found = scores.compute()
    assert list(found.columns[:3]) == ["number", "model_version", "prediction"]
    pd.testing.assert_series_equal(found.number, PANDAS.number)
    assert_close(found[SHARES], model.predict_proba(PANDAS))


def test_a_model_predicts_lazily(frame, model):
    assert model.predict(frame).compute().tolist() == model.predict(PANDAS).tolist()
    assert_close(model.predict_proba(frame).compute(), model.predict_proba(PANDAS))


def test_scores_are_written_and_replaced_however_late_the_partition(frame, model, tmp_path, monkeypatch):
    monkeypatch.setattr("dnb.io.frames.lazy._PARTITION_BITS", 50)  # as if it were the 16,384th
    for _ in range(2):
        dnb.score(model, frame, tmp_path, overwrite=True)
    assert_close(pq.read_table(tmp_path).to_pandas()[SHARES], model.predict_proba(PANDAS))


@pytest.mark.parametrize(
    ("changed", "phrase"),
    [
        (lambda turn: PANDAS[turn:], "other rows"),
        (lambda turn: PANDAS.assign(number=PANDAS.number + turn), "other values of 'number'"),
        (lambda turn: PANDAS.assign(y=np.roll(PANDAS.y, turn)), "other rows"),
    ],
    ids=["fewer rows", "other values", "the same values in other rows"],
)
def test_a_frame_that_changes_between_passes_is_caught(changed, phrase):
    turns = count()
    with pytest.raises(dnb.DnbError, match=f"{phrase} when it was computed again"):
        dnb.train(dd.from_map(lambda _: changed(next(turns)), [0], meta=PANDAS[:0]), "y", structure="tan")


def test_rows_may_come_in_another_order_each_time(model):
    frame = dd.from_map(lambda _: PANDAS.sample(frac=1), [0], meta=PANDAS[:0])
    assert_same_model(dnb.train(frame, "y", structure="tan"), model)


def test_a_column_of_two_types_is_named():
    with pytest.raises(dnb.DnbError, match="Column 'number' is double in one partition"):
        dnb.train(lazy(PANDAS, PANDAS.assign(number="many")), "y", structure="nb")


def test_a_dask_frame_does_not_run_on_spark(frame):
    with pytest.raises(dnb.DnbError, match="Dask and Spark do not mix"):
        dnb.train(frame, "y", engine="spark")


@pytest.mark.parametrize("blank", [None, float("nan"), pd.NA])
def test_object_cells_give_one_model_whether_or_not_they_share_their_objects(blank):
    table = chain(missing=0.1)
    objects = {}
    for name in table.column_names:
        values = [*table[name].unique().drop_null().to_pylist(), blank]
        twice = np.array([*values, *(value.encode().decode() for value in values[:-1]), blank], object)
        places = [values.index(cell) if cell else len(values) - 1 for cell in table[name].to_pylist()]
        objects[name] = pd.Series(twice[np.add(places, len(values) * (np.arange(len(table)) % 2))], dtype=object)
    assert_same_model(dnb.train(pd.DataFrame(objects), "y", structure="tan"), dnb.train(table, "y", structure="tan"))
