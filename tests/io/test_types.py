import json
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dnb
from tests.support import assert_close, column_of, proba, run, write

TEXT, DECIMALS = ["-", "naïve"], [Decimal("-0.10"), Decimal("12.34")]
CATEGORIES = {
    "string": pa.array(TEXT),
    "large string": pa.array(TEXT, pa.large_string()),
    "string view": pa.array(TEXT, pa.string_view()),
    "categorical": pa.DictionaryArray.from_arrays(pa.array([2, 0], pa.int8()), ["b", "unused", "a"]),
    "binary": pa.array([b"\x00", b"\xff"]),
    "uuid": pa.array([b"a" * 16, b"b" * 16], pa.uuid()),
    "boolean": pa.array([False, True]),
}
NUMBERS = {
    "int8": pa.array([-128, 127], pa.int8()),
    "int64": pa.array([-(2**63), 2**63 - 1]),
    "uint64": pa.array([0, 2**64 - 1], pa.uint64()),
    "float16": pa.array(np.array([0.5, 2], np.float16)),
    "float32": pa.array([0.1, 0.2], pa.float32()),
    "float64": pa.array([-1.5, np.inf]),
    "decimal32": pa.array(DECIMALS, pa.decimal32(6, 2)),
    "decimal128": pa.array(DECIMALS, pa.decimal128(20, 2)),
    "decimal256": pa.array(DECIMALS, pa.decimal256(50, 2)),
}
TIMES = {
    "date": pa.array([date(2020, 1, 1), date(2021, 1, 1)]),
    "timestamp": pa.array([datetime(2020, 1, 1, tzinfo=UTC), datetime(2021, 1, 1, tzinfo=UTC)]),
}
PAIRS = CATEGORIES | NUMBERS | TIMES

# Class 0 shows the first value 3 times and the second once; class 1 shows the second twice, and one null.
CELLS, LABELS = [0, 0, 0, 1, 1, 1, None], [0, 0, 0, 0, 1, 1, 1]
JOINT = {0: (4 / 7 * 4 / 6, 3 / 7 * 1 / 4), 1: (4 / 7 * 2 / 6, 3 / 7 * 3 / 4), None: (4 / 7, 3 / 7)}
EXPECTED = [np.divide(JOINT[cell], sum(JOINT[cell])) for cell in CELLS]


def stored(folder, table):
    """The table in a file. Where pyarrow is too old to write its types, it stays in memory."""
    try:
        return write(folder / "data.parquet", table)
    except pa.ArrowNotImplementedError:
        return pa.table(table)


def picked(pair, cells):
    return pa.concat_arrays([pa.nulls(1, pair.type) if at is None else pair.slice(at, 1) for at in cells])


@pytest.mark.parametrize(
    ("name", "forced"), [(name, False) for name in CATEGORIES | NUMBERS] + [(name, True) for name in NUMBERS | TIMES]
)
def test_a_raw_column_of_any_type_is_counted(name, forced, tmp_path):
    table = pa.table({"x": picked(PAIRS[name], CELLS), "y": LABELS})
    sources = [table, stored(tmp_path, table)]
    for trained_on in sources:
        model = dnb.train(trained_on, "y", structure="nb", categorical=["x"] * forced)
        assert column_of(model, "x")["kind"] == ("numeric" if name in NUMBERS and not forced else "categorical")
        for data in sources:
            assert_close(proba(model, data), EXPECTED)


@pytest.mark.parametrize("dtype", ["object", "str", "string", "category", "boolean", "Int16", "Float64", "float64"])
def test_pandas_columns_with_missing_cells(dtype):
    cells = [None if cell is None else "ab"[cell] for cell in CELLS] if dtype[0] in "osc" else CELLS
    frame = pd.DataFrame({"x": pd.Series(cells, dtype=dtype), "y": LABELS})
    assert_close(dnb.train(frame, "y", structure="nb").predict_proba(frame), EXPECTED)


@pytest.mark.parametrize("categorical", [[], ["x"]])
def test_nan_is_missing_and_zero_has_no_sign(categorical):
    table = pa.table({"x": [0.0, -0.0, 0.0, 1.0, 1.0, 1.0, np.nan], "y": LABELS})
    assert_close(proba(dnb.train(table, "y", structure="nb", categorical=categorical), table), EXPECTED)


def test_text_can_be_taken_as_numbers():
    table = {"x": ["1", "1.0", "1e0", "2", "2", "2.00", None], "y": LABELS}
    assert_close(proba(dnb.train(table, "y", structure="nb", numeric=["x"]), table), EXPECTED)


@pytest.mark.parametrize("name", PAIRS)
def test_labels_come_back_in_their_own_type(name, tmp_path):
    labels = picked(PAIRS[name], LABELS)
    data = stored(tmp_path, {"x": ["ab"[label] for label in LABELS], "y": labels})
    dnb.train(data, "y", structure="nb").save(tmp_path / "model")
    model = dnb.load(tmp_path / "model")
    dnb.score(model, data, tmp_path / "scores")
    expected = (labels.storage if name == "uuid" else labels).to_pylist()
    assert repr(model.classes) == repr([expected[0], expected[-1]])
    assert repr(model.predict(data).to_pylist()) == repr(expected)
    assert pq.read_table(tmp_path / "scores")["prediction"].to_pylist() == expected
    assert dnb.evaluate(model, data).accuracy == 1
    assert len(json.loads(run("inspect", tmp_path / "model", "--json").stdout)["classes"]) == 2


@pytest.mark.parametrize("labels", [["a", "b", None, "a", None], [0.0, 1.0, np.nan, 0.0, None]])
def test_rows_without_a_label_are_reported_and_not_learnt_from(labels):
    model = dnb.train({"x": list("pqzpz"), "y": labels}, "y", structure="nb")
    assert (model.inspect()["rows"], model.inspect()["unlabelled_rows"]) == (3, 2)
    assert column_of(model, "x")["values"] == 2


def test_unusable_columns_are_left_out_by_name():
    empty = {"nulls": [None] * 7, "no text": pa.nulls(7, pa.string()), "nan": [np.nan] * 7}
    table = pa.table({"x": CELLS, "list": [[1]] * 7, "struct": [{"a": 1}] * 7, **empty, "y": LABELS})
    model = dnb.train(table, "y", structure="tan")
    assert set(model.inspect()["left_out"]) == {"list", "struct", *empty}
    assert_close(proba(model, {"x": CELLS}), EXPECTED)


def test_categories_match_by_value_in_another_numeric_type():
    model = dnb.train({"x": pa.array(CELLS, pa.int8()), "y": LABELS}, "y", structure="nb", categorical=["x"])
    known, unknown = [EXPECTED[0], EXPECTED[3]], [EXPECTED[-1]]
    assert_close(proba(model, {"x": [0.0, 1.0, 0.5]}), known + unknown)
    assert_close(proba(model, {"x": [0, 1, 257]}), known + unknown)


@pytest.mark.parametrize(
    ("trained", "given"), [(["1", "01"], [1]), (["1", "b"], [1]), ([1.0, 2.0], ["one"]), ([1.0, 2.0], [[1.0]])]
)
def test_another_kind_of_value_than_in_training_is_refused(trained, given):
    model = dnb.train({"x": trained, "y": ["a", "b"]}, "y", structure="nb")
    with pytest.raises(dnb.DnbError, match="'x' holds another kind of value"):
        model.predict({"x": given})


@pytest.mark.parametrize("stored", [False, True], ids=["in memory", "in Parquet"])
def test_a_pandas_categorical_of_numbers_is_categories(tmp_path, stored):
    data = pd.DataFrame({"shop": pd.Categorical(list(range(30)) * 2), "y": [0, 1, 1] * 20})
    if stored:
        data.to_parquet(data := tmp_path / "shops.parquet")
    assert column_of(dnb.train(data, "y", structure="nb"), "shop")["values"] == 30


def test_intervals_from_pandas_are_categories():
    frame = pd.DataFrame({"age": pd.cut([5, 6, 50, 60], [0, 18, 99]), "y": list("aabb")})
    assert dnb.train(frame, "y", structure="nb").predict(frame).tolist() == list("aabb")


def test_rows_of_no_weight_are_reported():
    table = pa.table({"x": list("pqpq"), "y": ["a", "b", "a", None], "w": [1, 1, 0, 1]})
    model = dnb.train(table, "y", structure="nb", sample_weight="w")
    for figures in (model.inspect(), dnb.evaluate(model, table, sample_weight="w")):
        assert [figures[key] for key in ("rows", "unlabelled_rows", "zero_weight_rows")] == [2, 1, 1]
