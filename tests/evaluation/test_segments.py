import json
import logging
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest
from sklearn.metrics import log_loss

import dnb
from dnb.dataset.batch import Batch, FileRows
from dnb.evaluation.splits import Split
from tests.support import added, assert_refused, chain, invoke, proba, run, write, write_split

ROWS = 3000
RNG = np.random.default_rng(0)
MODEL = dnb.train(chain(), "y", structure="tan")
CLEAN = chain(ROWS, seed=1)
TABLE = added(
    CLEAN,
    x1=pa.array(np.where(RNG.random(ROWS) < 0.05, "new", CLEAN["x1"])),
    y=pa.array(np.where(RNG.random(ROWS) < 0.02, "other", CLEAN["y"]), mask=RNG.random(ROWS) < 0.05),
    w=RNG.integers(4, size=ROWS) / 2,
)
GAPS = RNG.random(ROWS) < 0.1


def spread_over(start, unit, count):
    return (np.datetime64(start, unit) + RNG.integers(count, size=ROWS)).astype("M8[D]" if unit == "D" else "M8[s]")


COLUMNS = {
    "text": RNG.choice(["north", "south", "east"], ROWS),
    "booleans": RNG.random(ROWS) < 0.3,
    "few numbers": RNG.integers(5, size=ROWS) / 10,
    "long integers": RNG.integers(3, size=ROWS) + 2**60,
    "ages": RNG.integers(18, 90, ROWS),
    "normal": RNG.normal(size=ROWS),
    "skewed": RNG.lognormal(8, 3, ROWS),
    "narrow": RNG.normal(40.7, 0.01, ROWS),
    "hours": spread_over("2024-02-28T12", "m", 20 * 60),
    "days": spread_over("1969-12-20", "D", 20),
    "weeks": spread_over("2024-01-01", "D", 70),
    "months": spread_over("2024-01-01", "h", 366 * 24),
    "quarters": spread_over("2020-01-01", "D", 1800),
    "years": spread_over("2000-01-01", "D", 7000),
}


def assert_alike(actual, expected):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        actual, expected = [actual[key] for key in expected], list(expected.values())
    if isinstance(expected, list):
        for one, other in zip(actual, expected, strict=True):
            assert_alike(one, other)
    else:
        assert actual == (pytest.approx(expected, abs=1e-9) if isinstance(expected, float) else expected)


def rows_of(segment, values):
    if segment["value"] is None:
        return GAPS
    if "from" not in segment:
        return ~GAPS & (values == segment["value"])
    low, high = (np.datetime64(end) if isinstance(end, str) else end for end in (segment["from"], segment["to"]))
    return ~GAPS & (low is None or values >= low) & (high is None or values < high)


def segments_by(values, **options):
    return dnb.evaluate(MODEL, added(CLEAN, s=values), by="s", **options).segments


@pytest.mark.parametrize("kind", COLUMNS)
def test_each_segment_equals_its_rows_alone(kind):
    table = added(TABLE, s=pa.array(COLUMNS[kind], mask=GAPS))
    result = dnb.evaluate(MODEL, table, by="s", sample_weight="w")
    assert sum(one["rows"] for one in result.segments) == result.rows
    assert 3 <= len(result.segments) <= 37
    for segment in result.segments[:2] + result.segments[-2:]:
        alone = dnb.evaluate(MODEL, table.filter(rows_of(segment, COLUMNS[kind])), sample_weight="w")
        shared = alone.keys() - {"split", "absent", "dependence", "drift", "chance_drift", "weak_spots"}
        assert_alike({key: segment[key] for key in shared}, {key: alone[key] for key in shared})


@pytest.mark.parametrize("kind", ["text", "normal", "skewed", "weeks", "months"])
def test_segments_do_not_depend_on_the_order_or_the_pieces(kind, tmp_path, monkeypatch):
    table = added(TABLE, s=pa.array(COLUMNS[kind], mask=GAPS))
    expected = dnb.evaluate(MODEL, table, by="s").segments
    monkeypatch.setattr("dnb.io.parquet.scan.batch_rows", lambda columns: 200)
    monkeypatch.setattr("dnb.io.parquet.scan.piece_count", lambda rows, columns, threads: 5)
    actual = dnb.evaluate(MODEL, write_split(tmp_path, table.sort_by("s"), range(50, ROWS, 200)), by="s").segments
    assert_alike([one | {"split": ""} for one in actual], [one | {"split": ""} for one in expected])


@pytest.mark.parametrize(
    ("kind", "first", "count"),
    [
        ("few numbers", [0, 0.1], 5),
        ("hours", ["2024-02-28T12:00", "2024-02-28T13:00"], 20),
        ("days", ["1969-12-20", "1969-12-21"], 20),
        ("weeks", ["week of 2024-01-01", "week of 2024-01-08"], 10),
        ("months", ["2024-01", "2024-02"], 12),
        ("quarters", ["2020-Q1", "2020-Q2"], 20),
        ("years", ["2000", "2001"], 20),
    ],
)
def test_segments_are_named_in_order(kind, first, count):
    names = [one["value"] for one in segments_by(COLUMNS[kind])]
    assert (names[:2], len(names)) == (first, count)


def test_many_numbers_make_even_ranges_with_round_ends():
    segments = segments_by(np.arange(ROWS) * 8 / ROWS)
    assert [one["value"] for one in segments] == ["< 1", *(f"{n} to < {n + 1}" for n in range(1, 7)), "≥ 7"]
    assert [one["to"] for one in segments_by(np.resize(np.arange(40) * 10 + np.pi, ROWS))][:2] == [50, 100]


def test_text_is_read_by_the_one_rule():
    segments = segments_by(np.resize([" é", "e\u0301 ", "", None, "z"], ROWS))
    assert [(one["value"], one["rows"]) for one in segments] == [("z", 600), ("é", 1200), (None, 1200)]


def test_by_a_feature_a_part_of_a_date_or_a_partition(tmp_path):
    by_feature = dnb.evaluate(MODEL, CLEAN, by="X2").segments
    assert {one["value"]: one["rows"] for one in by_feature} == CLEAN["x2"].to_pandas().value_counts().to_dict()
    by_weekday = dnb.evaluate(MODEL, added(CLEAN, day=COLUMNS["weeks"]), by="day.weekday").segments
    expected = pd.Series(COLUMNS["weeks"]).dt.day_of_week.value_counts().sort_index()
    assert ([one["rows"] for one in by_weekday], by_weekday[0]["value"]) == (expected.tolist(), "Mon")
    for day, rows in (date(2024, 1, 1), 100), (date(2024, 1, 2), 200):
        write(tmp_path / f"dt={day}" / "part.parquet", CLEAN[:rows])
    by_partition = dnb.evaluate(MODEL, tmp_path, by="dt").segments
    assert [(one["value"], one["rows"]) for one in by_partition] == [("2024-01-01", 100), ("2024-01-02", 200)]


@pytest.mark.parametrize("kind", ["text", "booleans", "normal", "weeks"])
def test_a_text_file_gives_the_same_segments(kind, tmp_path):
    table = added(CLEAN, s=pa.array(COLUMNS[kind], mask=GAPS))
    pyarrow.csv.write_csv(table, tmp_path / "a.csv")
    actual, expected = (dnb.evaluate(MODEL, data, by="s").segments for data in (tmp_path / "a.csv", table))
    assert [(one["value"], one["rows"]) for one in actual] == [(one["value"], one["rows"]) for one in expected]


def test_it_takes_one_pass_and_leaves_the_whole_as_it_was(caplog):
    caplog.set_level(logging.INFO, "dnb")
    result = dnb.evaluate(MODEL, TABLE, by="x0")
    assert len([message for message in caplog.messages if " rows in " in message]) == 1
    assert {key: result[key] for key in result.keys() - {"by", "segments"}} == dnb.evaluate(MODEL, TABLE)


def test_cross_validation_pools_each_segment_over_the_folds():
    table, chances = added(CLEAN, s=COLUMNS["text"]), np.empty((ROWS, 2))
    fold = Split.by_hash(3, None, None).part_of(Batch({}, [FileRows("", 0, ROWS)]))
    for one in range(3):
        model = dnb.train(CLEAN.filter(fold != one), "y", structure="nb")
        chances[fold == one] = proba(model, CLEAN.filter(fold == one))
    result = dnb.cross_validate(table, "y", folds=3, structure="nb", ignore="s", by="s")["nb"]
    assert [one["value"] for one in result.segments] == ["east", "north", "south"]
    for segment in result.segments:
        own = COLUMNS["text"] == segment["value"]
        assert segment["log_loss"] == pytest.approx(log_loss(CLEAN["y"].filter(own), chances[own]))


def test_cross_validation_refuses_too_many_segments_before_it_trains(caplog):
    caplog.set_level(logging.INFO, "dnb")
    with pytest.raises(dnb.DnbError, match="over 200 values"):
        dnb.cross_validate(added(CLEAN, s=np.arange(ROWS).astype(str)), "y", structure="tan", ignore="s", by="s")
    assert "Counting pairs" not in caplog.text


def test_the_command_shows_segments_and_intervals(tmp_path):
    MODEL.save(model := tmp_path / "m")
    data = write(tmp_path / "a.parquet", added(CLEAN, s=pa.array(COLUMNS["months"], mask=GAPS)))
    printed = json.loads(run("evaluate", model, data, "--by", "s", "--json").stdout)
    shown = " ".join(run("evaluate", model, data, "--by", "s").stdout.split())
    last = printed["segments"][-1]
    assert "KS {:.4f} 0.0000 {:.4f} to {:.4f}".format(printed["ks"], *printed["intervals"]["ks"]) in shown
    assert f"(missing) {GAPS.sum()} {last['log_loss']:.4f} [{last['intervals']['log_loss'][0]:.3f}," in shown
    assert "2024-12" in run("evaluate", model, data, "--by", "s", "--folds", 2).stdout


@pytest.mark.parametrize(
    ("column", "phrase"), [("id", "over 200 values"), ("tags", "lists of strings"), ("idd", "Did you mean 'id'")]
)
def test_mistakes(column, phrase, tmp_path):
    MODEL.save(tmp_path / "m")
    data = write(tmp_path / "a.parquet", added(CLEAN, id=np.arange(ROWS).astype(str), tags=[["a"]] * ROWS))
    assert_refused(invoke("evaluate", tmp_path / "m", data, "--by", column), phrase, "--by")
