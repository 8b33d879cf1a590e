import numpy as np
import pytest

from dnb.io.parquet import scan as file_scan
from dnb.io.parquet import source as files
from tests.pipeline.support import Pipeline, assert_ended, partition, rows
from tests.support import added, snapshot, write_damaged

SET_ASIDE = {"bad_files": "set aside"}
SPOILERS = {
    "half-written": lambda path: path.write_bytes(path.read_bytes()[:-100]),
    "empty": lambda path: path.write_bytes(b""),
    "damaged page": lambda path: write_damaged(path, rows(9)),
    "other type": lambda path: Pipeline(path.parents[1]).put(path.name, added(rows(9), x1=np.arange(300))),
}


@pytest.fixture
def pipeline(tmp_path):
    pipeline = Pipeline(tmp_path)
    for seed, name in enumerate("bcd"):
        pipeline.put(f"{name}.parquet", rows(seed))
    return pipeline


def features(pipeline, version):
    return [column.name for column in pipeline.model(version).encoders]


def test_ingest_records_a_manifest_and_copies_nothing(pipeline):
    pipeline.night().ingest()
    manifest = pipeline.manifest()
    assert manifest["schema"] == dict.fromkeys(["x0", "x1", "x2", "x3", "y"], "string")
    assert {name: (file["size"], file["rows"]) for name, file in manifest["files"].items()} == {
        path.name: (path.stat().st_size, 300) for path in pipeline.data.iterdir()
    }
    assert not [content for content in snapshot(pipeline.store).values() if content and content.startswith(b"PAR1")]


def test_a_second_ingest_opens_no_file_and_changes_nothing(pipeline, monkeypatch):
    pipeline.night().ingest()
    before = snapshot(pipeline.folder)
    monkeypatch.setattr(files, "read_footer", None)
    monkeypatch.setattr(file_scan, "read_batches", None)
    assert pipeline.night().ingest().source.rows == 900
    assert snapshot(pipeline.folder) == before


@pytest.mark.parametrize(
    "content", [b'{"foot', b"{}", b"[]", b"\xff", b'{"format": 1, "schemas": ["AAAA"]}', b'{"format": 2}']
)
def test_a_damaged_memory_of_earlier_runs_is_made_again(pipeline, content):
    pipeline.night().ingest()
    before = snapshot(pipeline.store)
    (pipeline.store / "cache" / "ingest.json").write_bytes(content)
    pipeline.night().ingest()
    assert snapshot(pipeline.store) == before


def test_a_file_that_arrives_during_a_run_waits_for_the_next(pipeline):
    night = pipeline.night()
    night.ingest()
    pipeline.put("e.parquet", rows(5))
    night.publish()
    assert list(pipeline.document(1, "manifest")["files"]) == ["b.parquet", "c.parquet", "d.parquet"]


@pytest.mark.parametrize("fault", SPOILERS)
def test_a_bad_file_stops_the_run_by_name_or_is_set_aside_until_it_is_replaced(pipeline, fault):
    sound = pipeline.night(store=str(pipeline.folder / "other")).train()
    SPOILERS[fault](pipeline.put("a.parquet", rows(9)))  # The first by name must not set the schema.
    assert_ended(pipeline.run(), "broken", "a.parquet", "set aside")
    assert pipeline.registry.head().current is None

    outcome = pipeline.run(ingest=SET_ASIDE)
    assert_ended(outcome, "published")
    assert [note for note in outcome.notes if note.startswith("Set aside") and "a.parquet" in note]
    assert list(pipeline.document(1, "manifest")["set_aside"]) == ["a.parquet"]
    assert pipeline.model(1).counts.classes.weights.tolist() == sound.counts.classes.weights.tolist()

    pipeline.put("a.parquet", rows(9))
    pipeline.run(ingest=SET_ASIDE)
    assert (pipeline.manifest()["set_aside"], pipeline.manifest()["rows"]) == ({}, 1200)


def test_files_that_were_fit_before_outrank_a_bigger_delivery_of_another_type(pipeline):
    pipeline.night().ingest()
    for name in "a1.parquet", "a2.parquet":
        pipeline.put(name, added(rows(9, 2000), x1=np.arange(2000)))
    assert list(pipeline.night(ingest=SET_ASIDE).ingest().set_aside) == ["a1.parquet", "a2.parquet"]


def test_nothing_but_bad_files_is_a_broken_run(pipeline):
    for path in pipeline.data.iterdir():
        SPOILERS["half-written"](path)
    assert_ended(pipeline.run(ingest=SET_ASIDE), "broken", "Every file", "b.parquet")


def test_an_excluded_file_is_not_read(pipeline):
    (pipeline.data / "old.parquet").write_text("rubbish")
    assert pipeline.night(ingest={"exclude": "ol*"}).ingest().source.rows == 900


@pytest.mark.parametrize("train", [{"ignore": "x1"}, {"feature": ["x0", "x2", "x3"]}])
def test_types_may_conflict_in_a_column_that_is_not_used(pipeline, train):
    SPOILERS["other type"](pipeline.data / "a.parquet")
    assert_ended(pipeline.run(train=train), "published")
    assert (features(pipeline, 1), pipeline.manifest()["rows"]) == (["x0", "x2", "x3"], 1200)


def test_a_column_that_appears_later_is_reported_and_not_used_until_the_config_names_it(pipeline):
    pipeline.run()
    pipeline.put("e.parquet", added(rows(5), leak=rows(5)["y"], unsettled=np.arange(300)))
    pipeline.put("f.parquet", added(rows(6), leak=rows(6)["y"], unsettled=["text"] * 300))
    for _ in range(2):
        assert "New since the first publish, and not used: 'leak', 'unsettled'." in pipeline.run().notes
    assert features(pipeline, 2) == ["x0", "x1", "x2", "x3"]
    pipeline.run(train={"categorical": "leak"})
    assert features(pipeline, 3) == ["leak", "x0", "x1", "x2", "x3"]


def test_a_candidate_that_was_not_published_fixes_no_features(pipeline):
    assert_ended(pipeline.run(gate={"min_auc": 1}), "broken", "no current model")
    pipeline.put("e.parquet", added(rows(5), more=rows(6)["x0"]))
    pipeline.run()
    assert "more" in features(pipeline, 2)


def test_a_partition_waits_for_its_success_file(tmp_path):
    pipeline = Pipeline(tmp_path, ingest={"require_success": True})
    pipeline.put_days(range(2))
    assert_ended(pipeline.run(), "broken", "_SUCCESS")
    (pipeline.data / partition(0) / "_SUCCESS").touch()
    ingested = pipeline.night().ingest()
    assert (ingested.source.rows, ingested.incomplete) == (300, [partition(1)])


def test_a_store_inside_the_source_is_refused(pipeline):
    before = snapshot(pipeline.folder)
    assert_ended(pipeline.run(store=str(pipeline.data / "store")), "broken", "overlaps the input")
    assert snapshot(pipeline.folder) == before
