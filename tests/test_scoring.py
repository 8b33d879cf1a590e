import json
import re
from collections import Counter
from datetime import date
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dnb
from tests.brute_force import BruteForce
from tests.support import added, assert_close, chain, matrix, snapshot, write, write_damaged, write_split

TABLE = chain(missing=0.1)
CHANCES = ["proba_c000", "proba_c001"]


@pytest.fixture(scope="module")
def model():
    return dnb.train(TABLE, "y", structure="tan")


@pytest.fixture
def data(tmp_path):
    return write_split(tmp_path / "data", TABLE, [200, 200], row_group_size=64)


def test_scores_say_where_each_row_came_from_and_what_was_predicted(model, data, tmp_path):
    summary = dnb.score(model, data, tmp_path / "out", keep=["y"])
    scores, expected = pq.read_table(tmp_path / "out"), BruteForce(TABLE).posteriors(TABLE, model.edges)
    predictions = [model.classes[best] for best in expected.argmax(axis=1)]
    assert scores.drop_columns(CHANCES).to_pydict() == {
        "source_file": ["part-000.parquet"] * 200 + ["part-002.parquet"] * 400,
        "source_row": [*range(200), *range(400)],
        "y": TABLE["y"].to_pylist(),
        "model_version": [model.version] * 600,
        "prediction": predictions,
    }
    assert_close(matrix(scores.select(CHANCES)), expected)
    assert (summary.rows, summary.predicted) == (600, Counter(predictions))


def test_other_engines_read_the_scores(model, data, tmp_path):
    dnb.score(model, data, tmp_path / "out")
    files, expected = f"{tmp_path}/out/*.parquet", pq.read_table(tmp_path / "out").to_pylist()
    assert pl.read_parquet(files).to_dicts() == expected
    assert duckdb.read_parquet(files).df().to_dict("records") == expected


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_big_table_is_scored_in_order(model, in_memory, tmp_path):
    rows = np.arange(1_200_000)
    table = added(TABLE.take(rows % 600), id=rows)
    data = table if in_memory else write(tmp_path / "big.parquet", table, row_group_size=len(rows))
    dnb.score(model, data, tmp_path / "out", keep="id")
    scores = pq.read_table(tmp_path / "out")
    assert np.array_equal(scores["id"], rows)
    assert np.array_equal(scores["source_row"], rows)
    assert scores["prediction"].equals(model.predict(TABLE).take(rows % 600))


@pytest.mark.parametrize(
    "cells",
    [
        pa.array([Decimal("1.50"), None]),
        pa.array([date(2020, 1, 2), None]),
        pa.array([2**62 + 1, None]),
        pa.array([1, None], pa.timestamp("ns", "Europe/Paris")),
        pa.array([[1, 2], None]),
        pa.array([{"a": "b"}, None]),
        pa.array(["a", None]).dictionary_encode(),
        pa.nulls(2),
    ],
    ids=lambda cells: str(cells.type),
)
def test_kept_columns_keep_their_values(model, cells, tmp_path):
    dnb.score(model, write(tmp_path / "in", added(TABLE.slice(0, 2), kept=cells)), tmp_path / "out", keep=["kept"])
    assert pq.read_table(tmp_path / "out")["kept"].to_pylist() == cells.to_pylist()


def test_scores_lie_in_the_hive_partitions_of_the_input(model, tmp_path):
    table = added(TABLE, id=np.arange(600), shop=["a b", "007", None] * 200)
    pq.write_to_dataset(table, tmp_path / "in", partition_cols=["shop"])
    dnb.score(model, tmp_path / "in", tmp_path / "out", keep=["id", "shop"])
    folders = {path.name for path in (tmp_path / "in").iterdir()}
    assert {path.name for path in (tmp_path / "out").iterdir()} == folders | {"_SUCCESS"}
    scores = pl.read_parquet(f"{tmp_path}/out/*/*.parquet", hive_partitioning=True).sort("id")
    assert scores["shop"].to_list() == table["shop"].to_pylist()
    assert scores["prediction"].to_list() == model.predict(table).to_pylist()


def test_probability_columns_are_safe_and_distinct_in_sql(tmp_path):
    labels = ["<=50K", ">50K", "Yes", "yes", "a b", "a_b", "?", "是", "-1", "1"]
    table = {"x": [str(index) for index in range(10)], "y": labels}
    summary = dnb.score(dnb.train(table, "y", structure="nb", alpha=0), table, tmp_path)
    columns = [summary.probability_columns[label] for label in labels]
    assert all(re.fullmatch(r"proba_\w+", name, re.ASCII) for name in columns)
    assert_close(duckdb.sql(f"select {', '.join(columns)} from '{tmp_path}/*.parquet'").fetchall(), np.eye(10))


def test_unseen_values_are_counted(model, tmp_path):
    summary = dnb.score(model, added(TABLE.slice(0, 4), x1=["new", "newer", None, "v000"]), tmp_path)
    assert summary.unseen == {"x1": 2}


def test_overwrite_replaces_earlier_scores_and_keeps_hidden_files(model, tmp_path):
    write(tmp_path / "in" / "day=1" / "part.parquet", TABLE)
    dnb.score(model, tmp_path / "in", tmp_path / "out")
    (tmp_path / "out" / ".notes").write_text("mine")
    dnb.score(model, TABLE.slice(0, 10), tmp_path / "out", overwrite=True)
    assert len(pq.read_table(tmp_path / "out")) == 10
    assert not (tmp_path / "out" / "day=1").exists()
    assert (tmp_path / "out" / ".notes").read_text() == "mine"


@pytest.mark.parametrize(
    ("source", "out", "overwrite", "message"),
    [
        ("data", "earlier", False, "`overwrite=True`"),
        ("data", "mixed", True, "notes.txt"),
        ("data", "mixed/notes.txt", True, "is a file"),
        ("data", "data", True, "overlaps"),
        ("data", "data/scores", True, "overlaps"),
        ("data", "link", True, "overlaps"),
        ("data", ".", True, "overlaps"),
        ("damaged", "earlier", True, "corrupt"),
        ("damaged", "new/deep/out", False, "corrupt"),
    ],
)
def test_a_refused_or_failed_job_changes_nothing(model, data, tmp_path, source, out, overwrite, message):
    for folder in "earlier", "mixed":
        dnb.score(model, data, tmp_path / folder)
    (tmp_path / "mixed" / "notes.txt").write_text("mine")
    (tmp_path / "link").symlink_to(data)
    write(tmp_path / "damaged" / "day=1" / "good.parquet", TABLE)
    write_damaged(tmp_path / "damaged" / "day=2" / "bad.parquet", TABLE)
    before = snapshot(tmp_path)
    with pytest.raises(dnb.DnbError, match=message):
        dnb.score(model, tmp_path / source, tmp_path / out, overwrite=overwrite)
    assert snapshot(tmp_path) == before


def test_a_kept_column_cannot_shadow_a_score(model, tmp_path):
    with pytest.raises(dnb.DnbError, match="'Prediction'"):
        dnb.score(model, added(TABLE, Prediction=TABLE["y"]), tmp_path, keep=["Prediction"])


def test_many_classes_are_scored_a_part_of_a_batch_at_a_time(tmp_path):
    """The parts cut across small files, which are read as one batch."""
    seen = chain(4000, sizes=(5, 4), classes=500)
    table, model = pa.concat_tables([seen[:90]] * 100), dnb.train(seen, "y", structure="nb")
    data = write_split(tmp_path / "data", table, [10, 2500, 7000])
    assert model.fitted.predictor.most_rows < len(table) / 2
    dnb.score(model, data, tmp_path / "out")
    scores, expected = pq.read_table(tmp_path / "out"), np.tile(BruteForce(seen).posteriors(seen[:90], []), (100, 1))
    assert scores["source_row"].to_pylist() == [*range(10), *range(2490), *range(4500), *range(2000)]
    assert_close(matrix(scores.select([name for name in scores.schema.names if name.startswith("proba_")])), expected)
    assert_close(matrix(model.predict_proba(data)), expected)
    own = expected[np.arange(len(table)), np.searchsorted(model.classes, table["y"].to_pylist())]
    assert dnb.evaluate(model, data).log_loss == pytest.approx(-np.log(own).mean())


@pytest.mark.parametrize("dates", [{"since": "2030-01-01"}, {"until": "2001-01-01"}])
def test_an_empty_range_of_dates_replaces_no_scores(dates, tmp_path):
    path = write(tmp_path / "in.parquet", added(chain(200), t=np.arange(19_000, 19_200).astype("M8[D]")))
    model = dnb.train(path, "y", structure="nb", time="t")
    dnb.score(model, path, tmp_path / "scores")
    before = snapshot(tmp_path)
    with pytest.raises(dnb.DnbError, match=r"no rows in .*in.parquet (since 2030|until 2001)"):
        dnb.score(model, path, tmp_path / "scores", overwrite=True, **dates)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("options", [{"threshold": 0.01}, {"costs": {"c001": {"c000": 99}}}, {"prior": [0.01, 0.99]}])
def test_scores_under_another_rule_carry_the_version_of_the_saved_model(options, tmp_path):
    dnb.train(chain(), "y", structure="nb").save(tmp_path / "model")
    model, summary = dnb.load(tmp_path / "model"), dnb.score(tmp_path / "model", chain(), tmp_path / "out", **options)
    scores, (name,) = pq.read_table(tmp_path / "out"), options
    assert {summary.model_version, *scores["model_version"].to_pylist()} == {model.version}
    assert scores["prediction"] == model.deciding(**options).predict(chain()) != model.predict(chain())
    assert json.loads((tmp_path / "out/_SUCCESS").read_text())["decision"][name]
    dnb.evaluate(model, chain(), report=tmp_path / "report.html", **options)
    assert f"Model {model.version}" in (tmp_path / "report.html").read_text()
