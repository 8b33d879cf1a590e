import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import dnb
from tests.support import assert_close, assert_same_model, chain, proba

TABLE = chain(missing=0.1)


@pytest.fixture(scope="module")
def model():
    return dnb.train(TABLE, "y", structure="tan")


@pytest.mark.parametrize("code", ["import dnb", "from dnb.cli import main; main(['--help'], standalone_mode=False)"])
def test_importing_and_help_load_nothing_heavy(code):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    modules = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[-1].split())
    assert "dnb" in modules
    assert not modules & {"dask", "distributed", "fsspec", "numba", "numpy", "pandas", "pyarrow"}


@pytest.mark.parametrize(
    "convert",
    [pa.Table.to_pandas, pl.DataFrame, lambda table: pa.Table.from_batches(table.to_batches(77))],
    ids=["pandas", "polars", "chunked arrow"],
)
def test_any_table_trains_the_same_model_and_gets_its_own_kind_back(model, convert):
    data = convert(TABLE)
    assert_same_model(dnb.train(data, "y", structure="tan"), model)
    chances = model.predict_proba(data)
    assert type(chances) is type(data)
    assert type(model.predict(data)) is type(data["y"])
    assert_close(chances["c001"].to_numpy(), proba(model, TABLE)[:, 1], 0)


def test_pandas_keeps_its_index_and_gets_the_labels_as_columns():
    frame = pd.DataFrame({0: list("ppq"), 1: [10, 10, 2]}, index=["c", "a", "a"])
    model = dnb.train(frame, 1, structure="nb")
    expected = pd.DataFrame({2: [2 / 11, 2 / 11, 4 / 7], 10: [9 / 11, 9 / 11, 3 / 7]}, index=frame.index)
    pd.testing.assert_frame_equal(model.predict_proba(frame), expected)
    pd.testing.assert_series_equal(model.predict(frame), frame[1], check_names=False)


def test_prediction_goes_by_column_name_and_ignores_other_columns(model):
    frame = TABLE.to_pandas()[["x3", "x1", "x0", "x2"]].assign(anything=object())
    assert_close(model.predict_proba(frame), proba(model, TABLE), 0)


def test_no_rows_give_no_predictions(model):
    frame = TABLE.to_pandas().iloc[:0]
    assert (model.predict_proba(frame).shape, model.predict(frame).shape) == ((0, 2), (0,))


def test_one_model_predicts_on_many_threads(model):
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(lambda row: proba(model, TABLE.slice(row, 1))[0], range(100)))
    assert_close(rows, proba(model, TABLE)[:100], 0)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (42, "Cannot read a table"),
        (pd.DataFrame({"x": [1, "a"], "y": [0, 1]}), "'x' does not hold values of one type"),
        (pd.DataFrame([[1, 2, 0], [3, 4, 1]], columns=["x", "x", "y"]), "two columns named 'x'"),
        (TABLE.slice(0, 0), "no rows"),
    ],
    ids=["not a table", "mixed types", "repeated name", "empty"],
)
def test_a_bad_table_is_explained(data, message):
    with pytest.raises(dnb.DnbError, match=message):
        dnb.train(data, "y", structure="nb")
