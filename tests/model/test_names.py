"""No name of the user's is taken for one of ours, and nothing is guessed from a column's name."""

from datetime import date

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import dnb
from dnb.pipeline.config import load_config
from dnb.pipeline.night import Night
from dnb.pipeline.run import run_alone
from tests.support import added, assert_close, chain, proba, write

OURS = ["row", "self", "prediction", "kind", "log_odds", "plus", "0", "index", "(missing)"]


@pytest.mark.parametrize("name", OURS)
def test_a_class_may_have_any_name(name):
    frame = pd.DataFrame({"x": np.arange(300_000) % 2, "y": np.resize([name, "~"], 300_000)})
    model = dnb.train(frame, "y", structure="nb")
    expected = np.resize([150_001 / 150_002, 1 / 150_002], 300_000)
    assert_close(model.predict_proba(frame)[name], expected)
    assert_close(model.predict_proba(dd.from_pandas(frame, 2)).compute()[name], expected)


def test_explanations_number_their_rows_across_batches():
    frame = pd.DataFrame({"row": np.arange(300_000) % 2, "y": np.arange(300_000) % 2})
    assert np.array_equal(dnb.train(frame, "y", structure="nb").explain(frame)["row"], np.arange(600_000) // 2)


def test_a_value_is_not_taken_for_a_missing_one():
    frame = pd.DataFrame({"x": ["(missing)", "a", None], "y": [0, 1, 1]})
    lines = dnb.train(frame, "y", structure="nb").explain(frame)
    assert lines[lines.kind == "naive"].value.tolist() == ["'(missing)'", "a", "(missing)"]


@pytest.mark.parametrize("name", ["y", "weight", "Y", "__label__", "__weight__"])
def test_the_estimator_takes_any_column_name(name):
    frame, labels = pd.DataFrame({name: [5, 5, 9, 9], f"{name}_": list("abab")}), [0, 0, 1, 1]
    classifier = dnb.BayesClassifier("nb").fit(frame, labels, sample_weight=[1, 1, 1, 1])
    assert_close(classifier.partial_fit(frame, labels).predict_proba(frame)[:, 1], [1 / 6, 1 / 6, 5 / 6, 5 / 6])
    assert classifier.model_.inspect()["target"] not in frame


def test_sql_takes_any_column_and_table_name():
    dnb_code = chain().rename_columns({"x0": "dnb_code_1", "x1": "DNB_score_0", "x2": "dnbx_odds_1"})
    model = dnb.train(dnb_code, "y", structure="tan")
    assert_close(duckdb.sql(model.to_sql("dnb_code")).df()[["proba_c000", "proba_c001"]], proba(model, dnb_code))


def test_a_date_in_folders_is_not_taken_from_a_column(tmp_path):
    for day in range(1, 7):
        write(tmp_path / f"rows/dt=2024010{day}/a.parquet", added(chain(seed=day), _date=["x", "y"] * 300))
    (tmp_path / "dnb.toml").write_text('source = "rows"\ntarget = "y"\nstore = "store"\n[train]\nstructure = "nb"\n')
    with Night(load_config(tmp_path / "dnb.toml")) as night:
        assert "2024-01-05 to 2024-01-06" in run_alone(night).metrics["split"]
    assert "_date" in dnb.load(tmp_path / "store").features


@pytest.mark.parametrize("part", ["seconds", "hour", "month", "weekday"])
@pytest.mark.parametrize("whole", [np.arange(400) + 10_000, pd.date_range("2024", periods=400, freq="7h")])
def test_a_dotted_column_is_not_derived_from_another(part, whole, tmp_path):
    values = np.arange(400) * 7 % 150
    calls = pd.DataFrame({"call": whole, f"call.{part}": values, "y": values > 75})
    calls.to_csv(tmp_path / "calls.csv", index=False)
    model = dnb.train(tmp_path / "calls.csv", "y", structure="nb", ignore=["call"])
    assert model.predict(tmp_path / "calls.csv").to_pylist() == calls["y"].tolist()
    with pytest.raises(dnb.DnbError, match=f"no column 'call.{part}'"):
        model.predict(calls.drop(columns=f"call.{part}"))


def test_a_part_of_a_date_and_a_column_of_its_name_are_both_features():
    days = pd.date_range("2024", periods=700)
    frame = pd.DataFrame({"day": days.date, "day.month": "same", "y": days.month > 6})
    model = dnb.train(frame, "y", structure="nb")
    assert model.features == ["day.month", "day.month_", "day.weekday"]
    assert model.predict(frame).tolist() == frame["y"].tolist()


def test_a_part_of_a_date_is_never_read_from_a_column_of_its_name():
    days = pd.date_range("2024", periods=700)
    frame = pd.DataFrame({"day": days.date, "y": days.month > 6})
    model = dnb.train(frame, "y", structure="nb", feature="day.month")
    assert model.predict(frame.assign(**{"day.month": "Jan"})).tolist() == frame["y"].tolist()
    assert model.predict({"day": date(2025, 12, 1), "day.month": "Jan"}) is True


def test_a_column_is_not_taken_for_a_field_of_a_struct(tmp_path):
    table = pa.table({"a": [{"b": 1}] * 4, "a.b": list("ppqq"), "y": [0, 0, 1, 1]})
    path = write(tmp_path / "a.parquet", table)
    assert dnb.train(path, "y", structure="nb").predict(path).to_pylist() == [0, 0, 1, 1]
