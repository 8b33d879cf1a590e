import time
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dnb
from dnb.dataset.inputs import date_parts
from dnb.dataset.source import one_row
from dnb.io.opening import open_source
from tests.io.test_files import files_of_the_parquet_test_suite
from tests.support import added, assert_close, chain, proba, write

ROWS = added(
    chain(200),
    n=np.arange(200) % 7,
    at=pa.array(np.arange(200) * 100_000 + 1_700_000_000, pa.timestamp("s")),
)


def nb(data, **options):
    return dnb.train(data, "y", structure="nb", **options)


def cast(name, type_):
    return lambda table: added(table, **{name: table[name].cast(type_)})


DRIFTS = {
    "column order": lambda table: table.select(table.column_names[::-1]),
    "integer width": cast("n", pa.int8()),
    "float": cast("n", pa.float64()),
    "dictionary": lambda table: added(table, x0=table["x0"].dictionary_encode()),
    "large string": cast("x0", pa.large_string()),
    "time unit": cast("at", pa.timestamp("ns")),
    "case and spaces": lambda table: table.rename_columns({"x0": " X0 ", "at": "AT", "y": "Y"}),
}


@pytest.mark.parametrize("drift", DRIFTS)
def test_drift_changes_neither_training_nor_scoring(tmp_path, drift):
    write(tmp_path / "a.parquet", ROWS[:100])
    later = write(tmp_path / "b.parquet", DRIFTS[drift](ROWS[100:]))
    model = nb(ROWS)
    assert nb(tmp_path).version == model.version
    assert_close(proba(model, later), proba(model, ROWS[100:]))


@pytest.mark.parametrize("type_", [pa.null(), pa.float64(), None])
def test_a_column_that_is_all_null_or_absent_in_one_file_is_null_there(tmp_path, type_):
    first = ROWS[:100].drop_columns("x0")
    write(tmp_path / "a.parquet", first if type_ is None else added(first, x0=pa.nulls(100, type_)))
    write(tmp_path / "b.parquet", ROWS[100:])
    model = nb(tmp_path)
    assert model.version == nb(added(ROWS, x0=[None] * 100 + ROWS["x0"][100:].to_pylist())).version
    assert model.fitted.facts.absent == ({"x0": 100} if type_ is None else {})


def test_a_real_conflict_names_both_files_and_types(tmp_path):
    write(tmp_path / "a.parquet", ROWS)
    write(tmp_path / "b.parquet", added(ROWS, n=ROWS["x0"]))
    with pytest.raises(dnb.DnbError, match=r"'n' is string in b.parquet, but int64 in a.parquet"):
        nb(tmp_path)


def test_a_missing_feature_is_an_error_and_an_extra_column_is_not():
    model = nb(ROWS)
    assert_close(proba(model, added(ROWS, extra=ROWS["n"])), proba(model, ROWS))
    with pytest.raises(dnb.DnbError, match="no column 'x1'"):
        model.predict(ROWS.drop_columns("x1"))


def test_a_column_that_has_become_unknown_stops_scoring_unless_allowed(tmp_path):
    model, recoded = nb(ROWS), added(ROWS, x0=["new"] * 200)
    with pytest.raises(dnb.DnbError, match=r"100% of the values in column 'x0'.*`allow_unseen=True`"):
        dnb.score(model, recoded, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert dnb.score(model, recoded, tmp_path / "out", allow_unseen=True).unseen == {"x0": 200}


@pytest.mark.parametrize("zone", ["UTC0", "NZST-12", "HST10"])
def test_a_time_gives_the_same_parts_in_any_time_zone(tmp_path, monkeypatch, zone):
    (path := tmp_path / "rows.csv").write_text("naive,zoned,y\n2024-03-31 23:30:00,2024-04-01T01:30:00+02:00,a\n")
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", zone)
            time.tzset()
            source = open_source(path)
            cells = one_row(source, 0, ["naive", "zoned"])
            parts = [part.read(cells)[0].as_py() for name in cells for part in date_parts(name, cells[name].type, [])]
    finally:
        time.tzset()
    assert parts == ["Sun", "Mar", 23] * 2


def test_dates_are_useful_features_by_themselves_and_take_updates():
    times = [datetime(2024, 1, 1 + day, hour) for day in range(28) for hour in range(0, 24, 3)]
    table = pa.table({"at": times, "y": [at.weekday() >= 5 for at in times]})
    model = nb(table)
    assert model.features == ["at.hour", "at.month", "at.weekday"]
    assert model.predict(table).to_pylist() == table["y"].to_pylist()
    assert_close(proba(nb(table[:56]).update(table[56:]), table), proba(model, table))


def test_files_of_every_parquet_writer_train_and_score_or_are_refused_with_a_reason(tmp_path):
    paths, trained = files_of_the_parquet_test_suite(), 0
    for path in paths:
        data = tmp_path / path.stem
        # Folders give the labels, so that the file is read just as its writer left it.
        (data / "truth=a").mkdir(parents=True)
        (data / "truth=a" / path.name).symlink_to(path)
        write(data / "truth=b" / "other.parquet", {"truth": ["b"]})
        metadata, refusal = pq.read_metadata(path), ""
        try:
            model = dnb.train(data, "truth", structure="nb")
        except dnb.DnbError as error:
            refusal = str(error)
        if refusal:
            assert not metadata.num_rows or repr(min(metadata.schema.to_arrow_schema().names)) in refusal, path.name
        else:
            assert len(model.predict(path)) == open_source(path).rows, path.name
            trained += 1
    assert trained > len(paths) * 0.75
