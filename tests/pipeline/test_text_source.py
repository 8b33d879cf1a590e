from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv

from dnb.engines.dask.engine import DaskEngine
from dnb.io.parquet import writer
from dnb.pipeline.config import Config
from dnb.pipeline.night import Night
from tests.learn.test_words import messages
from tests.pipeline.support import Pipeline, assert_ended, day, partition, rows
from tests.support import added, snapshot


def put_csv(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    csv.write_csv(table, path)
    return path


def delivery(number):
    seen = [datetime(2024, 1, 20) + timedelta(days=3 * number, hours=hours % 60) for hours in range(300)]
    return added(messages(seed=number), seen=pa.array(seen, pa.timestamp("s")), code=["007", "120"] * 150)


@pytest.fixture
def pipeline(tmp_path):
    pipeline = Pipeline(tmp_path, train={"text": "note"}, gate={"periods": 2})
    for number in range(8):
        put_csv(pipeline.data / partition(number) / "rows.csv", delivery(number))
    return pipeline


def test_each_file_is_converted_once_and_its_words_and_dates_are_counted(pipeline, monkeypatch):
    assert_ended(pipeline.run(), "published")
    converted, write = [], writer._write
    monkeypatch.setattr(writer, "_write", lambda *arguments: converted.append(1) or write(*arguments))
    assert_ended(pipeline.run(), "nothing new")
    # Alone, this file's codes would be numbers.
    put_csv(pipeline.data / partition(8) / "rows.csv", added(delivery(8), code=["12", "120"] * 150))
    model = pipeline.night().train()
    assert len(converted) == 1
    places = {encoder.name: at for at, encoder in enumerate(model.encoders)}
    assert {"code", "seen.weekday", "seen.hour"} <= places.keys()
    prize = model.encoders[places["note"]].coding.values.index("prize").as_py()
    prizes = model.counts.columns[places["note"]][prize]
    assert prizes.tolist() == [0, model.counts.classes.weights[1]]


def test_the_copies_may_lie_in_a_remote_store(pipeline, tmp_path):
    store = f"memory://{tmp_path.name}/store"
    assert_ended(pipeline.run(store=store), "published")
    assert_ended(pipeline.run(store=store), "nothing new")


def test_a_copy_that_is_made_again_is_not_taken_for_a_rewritten_file(tmp_path):
    pipeline = Pipeline(tmp_path)
    put_csv(pipeline.data / "rows.csv", rows(0, 900))
    assert_ended(pipeline.run(), "published")
    files = pipeline.manifest()["files"]
    assert pipeline.run(train={"ignore": "x3"}).version == 2
    assert pipeline.manifest()["files"] == files


def test_a_changed_file_replaces_its_copy(pipeline):
    pipeline.night().ingest()
    put_csv(pipeline.data / partition(7) / "rows.csv", delivery(7)[:280])
    assert pipeline.night().ingest().source.rows == 2380
    assert len(list((pipeline.store / "ingested").iterdir())) == 8


def test_a_bad_file_stops_the_run_or_is_set_aside(pipeline):
    with (pipeline.data / partition(3) / "rows.csv").open("a") as file:
        file.write("cut,short\n")
    assert_ended(pipeline.run(), "broken", f"{partition(3)}/rows.csv", "set aside")
    ingested = pipeline.night(ingest={"bad_files": "set aside"}).ingest()
    assert (ingested.source.rows, list(ingested.set_aside)) == (2100, [f"{partition(3)}/rows.csv"])


def test_a_replay_writes_nothing(pipeline):
    before = snapshot(pipeline.folder)
    config = Config(**pipeline.settings | {"train": {"structure": "nb", "text": "note"}})
    assert Night(config, day(5), engine=DaskEngine()).train().counts.classes.rows == 1800
    assert snapshot(pipeline.folder) == before


def test_the_config_settles_what_a_file_leaves_open(tmp_path):
    put_csv(tmp_path / "data" / "rows.csv", added(rows(0), due=["01/02/2024"] * 300))
    assert_ended(Pipeline(tmp_path).run(), "broken", "day or the month")
    model = Pipeline(tmp_path, ingest={"day_first": True}).night().train()
    assert model.encoders[0].coding.values.to_pylist() == ["Feb"]


def test_batch_scoring_reads_text_with_the_models_types_and_may_allow_unseen_values(pipeline):
    score = {"source": str(pipeline.folder / "new"), "out": str(pipeline.folder / "scores")}
    put_csv(
        pipeline.folder / "new" / "rows.csv", added(delivery(2), code=["120", "12"] * 150, x0=["other", "new"] * 150)
    )
    assert_ended(pipeline.run(score=score), "broken", "'x0'", "never seen")
    assert_ended(pipeline.run(score=score | {"allow_unseen": True}), "nothing new")
    assert len(pq.read_table(score["out"])) == 300


def test_ingest_agrees_on_types_as_training_does(tmp_path):
    pipeline = Pipeline(tmp_path, ingest={"bad_files": "set aside"})
    pipeline.put("a.parquet", rows(0, 600))
    pipeline.put("empty.parquet", added(rows(1), x1=pa.nulls(300, pa.float64())))
    pipeline.put("renamed.parquet", added(rows(2), x1=np.arange(300)).rename_columns({"x1": "X1 "}))
    assert list(pipeline.night().ingest().set_aside) == ["renamed.parquet"]
