"""A row that was scored keeps its score, whatever happens to its file."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from threading import Barrier

import pandas as pd
import pyarrow as pa
import pytest

from dnb.io.storage.folder import Folder
from dnb.pipeline.serving.score_log import ScoreLog
from tests.pipeline.support import Pipeline, assert_ended, partition, rows, with_ids
from tests.support import added, write, write_split

LABELLED = with_ids(rows(100, 120), 0).drop_columns("memo")
ROWS = LABELLED.drop_columns("y")


@pytest.fixture(params=["id", ()], ids=["with an ID", "without"])
def pipeline(tmp_path, request):
    score = {"source": str(tmp_path / "incoming"), "out": str(tmp_path / "scores"), "keep": request.param}
    pipeline = Pipeline(tmp_path, score=score)
    pipeline.put_days(range(6))
    pipeline.file = write(tmp_path / "incoming" / partition(7) / "part.parquet", ROWS)
    assert_ended(pipeline.run(), "published")
    pipeline.put_days([6])
    return pipeline


def scores(pipeline):
    return pd.read_parquet(pipeline.folder / "scores")


def added_by_a_run(pipeline, **settings):
    before = scores(pipeline)
    assert pipeline.run(**settings).faults == []
    after = scores(pipeline).merge(before.drop_duplicates(), how="left", indicator=True)
    assert (after["_merge"] == "both").sum() == len(before)
    return after[after["_merge"] == "left_only"]


def compacted(file):
    file.unlink()
    write_split(file.parent, ROWS[::-1].cast(ROWS.schema.set(4, pa.field("id", pa.int32()))), [50])


@pytest.mark.parametrize(
    "change",
    [
        lambda file: write(file, added(LABELLED, updated=range(120))),
        lambda file: os.utime(file, (0, 0)),
        lambda file: write(file, ROWS[:20]),
        lambda file: write(file, ROWS[:0]),
        lambda file: file.write_text("half"),
        compacted,
    ],
    ids=["labels arrive", "touched", "cut", "emptied", "damaged", "compacted"],
)
def test_nothing_is_scored_again(pipeline, change):
    change(pipeline.file)
    assert added_by_a_run(pipeline, ingest={"bad_files": "set aside"}).empty
    shutil.rmtree(pipeline.file.parent)
    write(pipeline.file, ROWS)
    assert added_by_a_run(pipeline).empty


@pytest.mark.parametrize("at_once", [1 << 24, 16])
def test_rows_that_are_new_or_have_changed_are_added(pipeline, at_once, monkeypatch):
    monkeypatch.setattr("dnb.pipeline.serving.row_hashes._HASHES_AT_ONCE", at_once)
    changed = added(ROWS[5:6], x0=["another"])
    write(pipeline.file, pa.concat_tables([ROWS[:5], changed, ROWS[6:]]))
    write(pipeline.file.with_name("second.parquet"), added(ROWS[:3], id=[500, 501, 502], x1=["other"] * 3))
    new = added_by_a_run(pipeline)
    expected = [("part.parquet", 5), *(("second.parquet", row) for row in range(3))]
    assert sorted(zip(new["source_file"].str.rpartition("/")[2], new["source_row"], strict=True)) == expected
    assert set(new["model_version"]) == {pipeline.registry.head().find(2).model_version}


@pytest.mark.parametrize("pipeline", ["id"], indirect=True)
def test_a_copy_of_a_file_is_not_scored_again(pipeline):
    shutil.copy(pipeline.file, pipeline.file.with_name("copy.parquet"))
    assert added_by_a_run(pipeline).empty


@pytest.mark.parametrize("pipeline", ["id"], indirect=True)
def test_files_outside_partitions_may_be_compacted_or_copied(pipeline):
    shutil.rmtree(source := pipeline.folder / "incoming")
    shutil.rmtree(pipeline.folder / "scores")
    write_split(source, ROWS[:100], [40])
    pipeline.run()
    shutil.rmtree(source)
    write(source / "all.parquet", ROWS)
    assert sorted(added_by_a_run(pipeline)["id"]) == list(range(100, 120))
    shutil.copy(source / "all.parquet", source / "copy.parquet")
    assert added_by_a_run(pipeline).empty


def test_the_same_rows_on_another_day_are_new(pipeline):
    write(pipeline.folder / "incoming" / partition(8) / "part.parquet", ROWS)
    assert pipeline.night().score().rows == 120


def test_a_partition_is_marked_only_once_it_is_all_there(pipeline):
    file, marker = (
        write(pipeline.file.parents[1] / partition(8) / "a.parquet", ROWS[:60]),
        pipeline.folder / "scores" / partition(8) / "_SUCCESS",
    )
    pipeline.run(now=datetime(2024, 1, 9, 12, tzinfo=UTC))
    assert (len(scores(pipeline)), marker.exists()) == (180, False)
    (file.parent / "_temporary").mkdir()
    write(file.with_name("b.parquet"), ROWS[60:])
    pipeline.run()
    assert (len(scores(pipeline)), marker.exists()) == (240, False)
    (file.parent / "_temporary").rmdir()
    pipeline.run()
    assert (len(scores(pipeline)), marker.exists()) == (240, True)


def test_a_run_that_dies_after_its_entry_is_finished_by_the_next(pipeline, monkeypatch):
    write(pipeline.file.with_name("more.parquet"), added(ROWS[:3], x1=["other"] * 3))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(Folder, "move", lambda _, moves, sizes: 1 / (not moves))
        pipeline.night().score()
    assert len(scores(pipeline)) == 120
    assert pipeline.night().score().rows == 0
    assert len(scores(pipeline)) == 123
    assert not list((pipeline.folder / "scores").rglob("*staging*"))


def test_overlapping_runs_score_each_row_once(pipeline, monkeypatch):
    for number in range(8, 12):
        write(pipeline.file.parents[1] / partition(number) / "part.parquet", ROWS)
    together, of_all = Barrier(3, timeout=30), ScoreLog.of_all
    monkeypatch.setattr(ScoreLog, "of_all", lambda out: (of_all(out), together.wait())[0])
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda _: pipeline.night().score().rows, range(3)))
    assert (sum(found), len(scores(pipeline))) == (480, 600)
    assert len(list((pipeline.folder / "scores").glob("*/_SUCCESS"))) == 5


def test_the_version_that_scored_outlives_keep_versions(pipeline):
    for number in range(6, 10):
        pipeline.put_days([number])
        pipeline.run(run={"keep_versions": 1})
    assert [version.number for version in pipeline.registry.head().stored] == [1, 4, 5]


def test_a_snapshot_is_scored_each_day_though_its_folders_have_another_name(pipeline):
    for number in 8, 9:
        write(pipeline.folder / "snapshots" / partition(number).replace("date", "dt") / "part.parquet", ROWS)
        score = pipeline.settings["score"] | {"source": str(pipeline.folder / "snapshots")}
        assert pipeline.night(score=score).score().rows == 120


@pytest.mark.parametrize("pipeline", ["id"], indirect=True)
def test_rows_may_be_retyped_or_split_into_other_partitions(pipeline):
    write(pipeline.file, added(ROWS, id=ROWS["id"].cast(pa.string())))
    assert pipeline.night().score().rows == 0
    shutil.rmtree(source := pipeline.folder / "incoming")
    write(source / "all.parquet", ROWS)
    assert pipeline.night().score().rows == 120
    (source / "all.parquet").unlink()
    write_split(source, ROWS, range(5, 120, 5))
    assert pipeline.night().score().rows == 0


@pytest.mark.parametrize("pipeline", ["id"], indirect=True)
def test_a_row_that_changes_back_is_scored_again(pipeline):
    for table in pa.concat_tables([added(ROWS[:1], x0=["another"]), ROWS[1:]]), ROWS:
        write(pipeline.file, table)
        assert pipeline.night().score().rows == 1
