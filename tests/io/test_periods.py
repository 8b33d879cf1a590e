import json
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pyarrow.dataset
import pytest

import dnb
from dnb.dataset.periods import DAY, Period, seconds
from dnb.io.storage.hive import partition_span, series_of
from tests.support import added, assert_refused, chain, invoke, run, write

JANUARY_31 = datetime(2013, 1, 31, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("until", "end"),
    [
        ("2013-01-31", DAY),
        ("20130131", DAY),
        (date(2013, 1, 31), DAY),
        ("2013-01-31T12", DAY / 2),
        ("2013-01-31 12:00+06:00", DAY / 4),
        (datetime(2013, 1, 31), 0),
    ],
)
def test_until_takes_in_a_whole_day_or_just_the_moment(until, end):
    assert 0 <= Period.of(None, until).end - (JANUARY_31 + end) < 0.001


@pytest.mark.parametrize(
    ("folders", "first", "days", "series"),
    [
        ("date=2013-01-31", "2013-01-31", 1, ""),
        ("region=eu/event_dt=20130131", "2013-01-31", 1, "region=eu"),
        ("at=2013-01-31 12%3A00%3A00", "2013-01-31", 1, ""),
        ("year=2013/month=1/day=31/hour=5", "2013-01-31T05:00", 1 / 24, ""),
        ("dt=2025-01-06-06/shop=7", "2025-01-06T06:00", 1 / 24, "shop=7"),
        ("dt=2025010600", "2025-01-06", 1 / 24, ""),
        ("date=2025-01-06/hour=23", "2025-01-06T23:00", 1 / 24, ""),
        ("month=2012-02", "2012-02-01", 29, ""),
        ("year=2013/month=02", "2013-02-01", 28, ""),
    ],
)
def test_the_dates_that_folders_give(folders, first, days, series):
    assert partition_span(f"{folders}/a.parquet") == (seconds(first), seconds(first) + days * DAY - 1)
    assert series_of(f"{folders}/a.parquet") == series


@pytest.mark.parametrize("folders", ["id=20130131", "date=2013-02-31", "2013-01-31", "date=__HIVE_DEFAULT_PARTITION__"])
def test_folders_that_give_no_date(folders):
    assert partition_span(f"{folders}/a.parquet") is None


@pytest.mark.parametrize("layout", ["date=2013-01-0{}", "dt=2013010{}", "year=2013/month=1/day={}"])
def test_no_pruned_file_is_opened(tmp_path, layout):
    data, model, dates = tmp_path / "data", tmp_path / "model.dnb", ["--since", "2013-01-02", "--until", "2013-01-03"]
    for day in range(1, 5):
        file = write(data / layout.format(day) / "a.parquet", chain(100 * day, seed=day))
        if day in (1, 4):
            file.write_text("no footer to read")
    run("train", data, "--target", "y", "--structure", "nb", "--out", model, *dates)
    run("score", model, data, "--out", tmp_path / "scores", *dates)
    assert dnb.load(model).fitted.counts.classes.rows == 500
    assert json.loads(run("evaluate", model, data, "--json", *dates).stdout)["rows"] == 500
    assert pyarrow.dataset.dataset(tmp_path / "scores").count_rows() == 500
    assert_refused(invoke("evaluate", model, data, *dates[:2]), "a.parquet")


def test_a_time_column_chooses_rows(tmp_path):
    hours = [datetime(2013, 1, 1) + timedelta(hours=row) if row else None for row in range(240)]
    table = added(chain(240), at=pa.array(hours))
    options = {"structure": "nb", "time": "at"}
    model = dnb.train(table, "y", since="2013-01-02", until="2013-01-05T03:00", **options)
    assert model.version == dnb.train(table[24:100], "y", **options).version
    assert dnb.evaluate(model, table, until="2013-01-01")["rows"] == 23
    dnb.score(model, write(tmp_path / "a.parquet", table), out=tmp_path / "scores", since="2013-01-10")
    assert pyarrow.dataset.dataset(tmp_path / "scores").to_table()["source_row"].to_pylist() == list(range(216, 240))


@pytest.mark.parametrize(
    ("folder", "dates", "phrase"),
    [
        ("date=2013-01-01", {"since": "yesterday"}, "not a date"),
        ("date=2013-01-01", {"since": "2013-01-02", "until": "2013-01-01"}, "after `until`"),
        ("date=2013-01-01", {"since": "2013-01-02"}, "No partition"),
        ("plain", {"since": "2013-01-02"}, "need a date partition"),
    ],
)
def test_mistakes(tmp_path, folder, dates, phrase):
    write(tmp_path / folder / "a.parquet", chain())
    with pytest.raises(dnb.DnbError, match=phrase):
        dnb.train(tmp_path, "y", structure="nb", **dates)
