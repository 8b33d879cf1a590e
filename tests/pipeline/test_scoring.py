import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dnb
from dnb.pipeline.incremental.windows import Windows
from tests.pipeline.support import Pipeline, assert_ended, partition, rows, with_ids
from tests.support import added, snapshot, write, write_damaged


@pytest.fixture
def pipeline(tmp_path):
    score = {"source": str(tmp_path / "incoming"), "out": str(tmp_path / "scores"), "keep": "id"}
    pipeline = Pipeline(tmp_path, score=score)
    pipeline.put_days(range(6))
    arrive(pipeline, 0)
    return pipeline


def unlabelled(number, count=50):
    return with_ids(rows(100 + number, 50), 1000 * number).drop_columns("y").slice(0, count)


def arrive(pipeline, number, count=50, name="part.parquet"):
    return write(pipeline.folder / "incoming" / partition(number) / name, unlabelled(number, count))


def scored_ids(pipeline):
    return pq.read_table(pipeline.folder / "scores")["id"].to_pylist()


def test_rows_without_a_label_get_the_current_models_predictions(pipeline):
    assert "Scored 50 rows in 1 partition with version 1." in pipeline.run().notes
    scores, model = pq.read_table(pipeline.folder / "scores" / partition(0)), dnb.load(pipeline.store / "models")
    assert scores["prediction"].to_pylist() == model.predict(unlabelled(0)).to_pylist()
    assert set(scores["model_version"].to_pylist()) == {model.version}


def test_only_new_partitions_are_scored_even_by_a_new_model(pipeline):
    pipeline.run()
    before = snapshot(pipeline.folder / "scores" / partition(0))
    pipeline.put_days([6])
    arrive(pipeline, 1)
    assert "Scored 50 rows in 1 partition with version 2." in pipeline.run().notes
    assert snapshot(pipeline.folder / "scores" / partition(0)) == before
    assert pipeline.night().score().partitions == []
    assert scored_ids(pipeline) == [*range(50), *range(1000, 1050)]


def test_a_source_without_partitions_is_scored_file_by_file(pipeline):
    score = pipeline.settings["score"] | {"source": str(pipeline.folder / "flat")}
    for number in range(2):
        write(pipeline.folder / "flat" / f"{number}.parquet", unlabelled(number))
        assert "Scored 50 rows in 1 partition with version 1." in pipeline.run(score=score).notes
    assert scored_ids(pipeline) == [*range(50), *range(1000, 1050)]


def test_scoring_goes_ahead_when_training_is_broken(pipeline, monkeypatch):
    pipeline.run()
    pipeline.put_days([6])
    arrive(pipeline, 1)
    assert_ended(pipeline.run(target="missing"), "broken", "'missing'")
    assert len(scored_ids(pipeline)) == 100

    arrive(pipeline, 2)
    monkeypatch.setattr(Windows, "candidate", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        pipeline.run()
    assert len(scored_ids(pipeline)) == 150


def test_nothing_is_scored_before_a_model_is_published(pipeline):
    assert "Nothing was scored, because no model has been published." in pipeline.run(gate={"min_auc": 1}).notes
    assert not (pipeline.folder / "scores").exists()


def test_a_bad_file_breaks_the_run_but_holds_up_neither_the_model_nor_other_partitions(pipeline):
    arrive(pipeline, 0).write_text("half")
    arrive(pipeline, 1)
    assert_ended(pipeline.run(), "broken", f"{partition(0)}/part.parquet", "Training ended as published")
    assert scored_ids(pipeline) == list(range(1000, 1050))


def test_bad_files_are_set_aside_if_the_config_says_so_and_scored_once_replaced(pipeline):
    arrive(pipeline, 0, name="half.parquet").write_text("half")
    write_damaged(arrive(pipeline, 1), unlabelled(1))
    outcome = pipeline.run(ingest={"bad_files": "set aside"})
    assert_ended(outcome, "published")
    for name in f"{partition(0)}/half.parquet", f"{partition(1)}/part.parquet":
        assert [note for note in outcome.notes if f"not scored: {name}" in note]
    assert scored_ids(pipeline) == list(range(50))
    write(pipeline.folder / "incoming" / partition(0) / "half.parquet", unlabelled(7, 10))
    arrive(pipeline, 1)
    assert pipeline.night().score().rows == 60


def test_scores_may_not_land_in_the_training_data(pipeline):
    before = snapshot(pipeline.data)
    score = pipeline.settings["score"] | {"out": str(pipeline.data / "scores")}
    assert_ended(pipeline.run(score=score), "broken", "overlaps the input")
    assert snapshot(pipeline.data) == before


def test_a_file_that_is_set_aside_is_reported_by_every_run_and_its_neighbours_are_scored_once(pipeline):
    arrive(pipeline, 0, name="half.parquet").write_text("half")
    for said in "Scored 50 rows", "no new rows to score":
        notes = " ".join(pipeline.run(ingest={"bad_files": "set aside"}).notes)
        assert f"not scored: {partition(0)}/half.parquet" in notes
        assert said in notes


@pytest.mark.parametrize("content", [b"", b"done\n", b"[]", b"\xff"])
def test_a_marker_that_another_program_wrote_does_not_pass_for_scores(pipeline, content):
    (folder := pipeline.folder / "scores" / partition(0)).mkdir(parents=True)
    (folder / "_SUCCESS").write_bytes(content)
    assert_ended(pipeline.run(), "published")
    assert scored_ids(pipeline) == list(range(50))


def test_a_day_whose_features_are_null_is_not_scored_until_it_is_fixed_or_accepted(pipeline):
    nulls = added(unlabelled(1), **{f"x{at}": pa.nulls(50, pa.string()) for at in range(4)})
    write(arrive(pipeline, 1), nulls)
    arrive(pipeline, 2)
    assert_ended(pipeline.run(), "broken", partition(1), "'x0' is 100% null", "Training ended as published")
    assert scored_ids(pipeline) == [*range(50), *range(2000, 2050)]
    assert_ended(pipeline.run(ingest={"accept": partition(1)}), "nothing new")
    assert len(scored_ids(pipeline)) == 150
