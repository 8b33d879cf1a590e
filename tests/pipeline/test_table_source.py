"""Nights on a Delta or Iceberg table read what its commits changed."""

from datetime import UTC, datetime, time

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyiceberg.transforms import DayTransform

import dnb
from tests.io.tables import Delta, Iceberg
from tests.pipeline.feeds import watch_files
from tests.pipeline.support import Pipeline, assert_ended, day, rows
from tests.support import added, assert_close


def rows_of(number, part=0):
    table = rows(2 * number + part, 200)
    ids, at = [1000 * number + 200 * part + row for row in range(200)], datetime.combine(day(number), time(9), UTC)
    return added(table, id=ids, date=pa.repeat(day(number), 200), at=pa.repeat(at, 200))


@pytest.mark.parametrize(
    ("kind", "partition_by", "settings"),
    [
        (Delta, ["date"], {}),
        (Delta, [], {"time": "date"}),
        (Iceberg, ["date"], {}),
        (Iceberg, [("at", DayTransform())], {}),
        (Iceberg, [("at", DayTransform())], {"time": "at"}),
    ],
    ids=["delta", "delta unpartitioned", "iceberg", "iceberg hidden", "iceberg hidden with a time"],
)
def test_nights_follow_appends_compaction_and_deletes(tmp_path, monkeypatch, kind, partition_by, settings):
    table, features = kind(tmp_path, rows_of(0), partition_by), rows(0).column_names
    for number, part in [(0, 1), *((number, part) for number in range(1, 6) for part in (0, 1))]:
        table.append(rows_of(number, part))
    train = {"feature": [name for name in features if name != "y"]}
    score = {"source": table.location, "out": str(tmp_path / "scores"), "keep": ["id"]}
    pipeline = Pipeline(tmp_path, source=table.location, score=score, train=train, gate={"periods": 2}, **settings)

    assert_ended(pipeline.run(), "published")
    table.append(pa.concat_tables([rows_of(6), rows_of(6, 1)]))
    opened = watch_files(monkeypatch)
    assert_ended(pipeline.run(), "published")
    assert len(opened) <= 3  # The new file, and the day that is no longer held out.
    model, scores = dnb.Model(pipeline.model(pipeline.registry.head().current)), pd.read_parquet(score["out"])
    expected = dnb.train(table.scan(), "y", structure="nb", **train)
    assert_close(model.predict_proba(rows(99))[0], expected.predict_proba(rows(99))[0])
    assert (model.inspect()["snapshot"], len(scores), scores["id"].nunique()) == (table.snapshot, 2800, 2800)

    table.compact()
    assert pipeline.run().faults == []
    pd.testing.assert_frame_equal(pd.read_parquet(score["out"]), scores)
    with pipeline.night() as night:
        assert_close(dnb.Model(night.train()).predict_proba(rows(99))[0], expected.predict_proba(rows(99))[0])

    table.append(pa.concat_tables([rows_of(7), rows_of(7, 1)]))
    assert pipeline.run().faults == []
    table.delete([1, 2, 3])
    assert pipeline.run().faults == []
    assert pipeline.manifest()["rows"] == len(table.scan()) == 3197
    assert len(pd.read_parquet(score["out"])) == 3200


@pytest.mark.parametrize("change", ["delete", "partition"])
def test_rows_that_a_commit_moves_keep_their_scores(tmp_path, change):
    table = Iceberg(tmp_path, rows_of(0), ["date"] * (change == "partition"))
    for number in range(1, 6):
        table.append(rows_of(number))
    score = {"source": table.location, "out": str(tmp_path / "scores")}
    pipeline = Pipeline(tmp_path, source=table.location, score=score, key="id", time="date")
    assert_ended(pipeline.run(), "published")
    if change == "delete":
        table.table.delete("id < 50")
    else:
        table.table.update_spec().add_identity(rows(0).column_names[0]).commit()
    table.compact()
    table.append(rows_of(6))
    pipeline.run()
    ids = pd.read_parquet(score["out"], columns=["id"], partitioning=None)["id"]
    assert len(ids) == ids.nunique() == 1400


@pytest.mark.parametrize("kind", [Delta, Iceberg])
@pytest.mark.parametrize("are_distinct", [True, False])
def test_compaction_stops_no_night_without_a_key_or_a_time(tmp_path, kind, are_distinct):
    def part(number):
        table, rng = rows(number, 600), np.random.default_rng(100 + number)
        return added(table, amount=rng.random(600)) if are_distinct else table

    table = kind(tmp_path, part(0), [])
    for number in range(1, 8):
        table.append(part(number))
    pipeline = Pipeline(tmp_path, source=table.location)
    assert_ended(pipeline.run(), "published")
    for number in range(8, 11):
        table.compact()
        assert pipeline.run().faults == []
        table.append(part(number))
        assert pipeline.run().faults == []
    with pipeline.night() as night:
        table.append(part(11))
        expected = dnb.train(table.scan(), "y", structure="nb")
        assert dnb.Model(night.train()).inspect()["class_counts"] == expected.inspect()["class_counts"]
