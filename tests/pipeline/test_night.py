import signal
import threading

import pytest

import dnb
from dnb.errors import DnbError, TransientError
from dnb.pipeline.incremental.windows import Windows
from dnb.pipeline.night import Night
from dnb.pipeline.registry import Registry
from tests.pipeline.support import Pipeline, assert_ended, partition, rows
from tests.support import snapshot, write

KEPT = "kept the current model"


@pytest.fixture
def pipeline(tmp_path):
    pipeline = Pipeline(tmp_path, run={"retry_delay": "0 s", "retries": 2})
    pipeline.put_days(range(9))
    return pipeline


def fail_training(monkeypatch, errors):
    """Training raises each error in turn, and then works. Gives the list of its calls."""
    calls, train = [], Windows.candidate

    def failing(*arguments):
        calls.append(arguments)
        if len(calls) <= len(errors):
            raise errors[len(calls) - 1]
        return train(*arguments)

    monkeypatch.setattr(Windows, "candidate", failing)
    return calls


def test_a_version_holds_its_data_config_metrics_and_library_version(pipeline):
    outcome = pipeline.run()
    assert (outcome.status, outcome.version) == ("published", 1)
    version = pipeline.document(1)
    assert version["dnb_version"] == dnb.__version__
    assert (version["config"]["target"], version["config"]["train"]) == ("y", {"structure": "nb"})
    assert (version["evaluation"]["rows"], pipeline.model(1).counts.classes.weights.sum()) == (900, 2700)
    assert list(pipeline.document(1, "manifest")["files"]) == [f"{partition(day)}/part.parquet" for day in range(9)]


@pytest.mark.parametrize("gate", [{}, {"min_auc": 1}])
def test_the_same_data_is_nothing_new_whatever_became_of_its_candidate(pipeline, gate):
    pipeline.run()
    pipeline.put_days([9])
    pipeline.run(gate=gate)
    before = snapshot(pipeline.store / "models")
    assert_ended(pipeline.run(gate=gate), "nothing new")
    assert snapshot(pipeline.store / "models") == before


def test_files_written_again_with_the_same_rows_are_nothing_new(pipeline):
    pipeline.run()
    (pipeline.data / partition(0) / "part.parquet").rename(pipeline.data / partition(0) / "renamed.parquet")
    assert_ended(pipeline.run(), "nothing new")


def test_a_broken_run_leaves_the_registry_as_it_was(pipeline):
    pipeline.run()
    before = snapshot(pipeline.store / "models")
    pipeline.put(f"{partition(9)}/part.parquet", rows(9)).write_text("half")
    assert_ended(pipeline.run(), "broken", f"{partition(9)}/part.parquet")
    assert snapshot(pipeline.store / "models") == before


def test_each_step_run_alone_finds_the_work_before_it(pipeline, monkeypatch):
    calls = fail_training(monkeypatch, [])
    for step in Night.ingest, Night.train, Night.evaluate:
        step(pipeline.night())
    assert pipeline.registry.history() == []
    assert_ended(pipeline.night().publish(), "published")
    assert len(calls) == 1


def test_a_damaged_candidate_is_trained_again(pipeline):
    pipeline.night().train()
    (candidate,) = pipeline.store.glob("cache/candidates/*model.dnb")
    candidate.write_bytes(candidate.read_bytes()[:100])
    assert_ended(pipeline.run(), "published")


@pytest.mark.parametrize("name", ["manifest.json", "ingested/mine.parquet", "cache/counts/mine.txt"])
def test_a_store_is_refused_where_it_would_replace_someone_elses_files(pipeline, name):
    write(pipeline.store / name, rows(0))
    before = snapshot(pipeline.store)
    assert_ended(pipeline.run(), "broken", f"store/{name.partition('/')[0]} was not written by dnb")
    assert snapshot(pipeline.store) == before


def race(monkeypatch, rival):
    """Have `rival` act after the next publisher has looked at the log, and before it writes there."""
    add = Registry.add

    def late(*arguments, **options):
        monkeypatch.setattr(Registry, "add", add)
        rival()
        return add(*arguments, **options)

    monkeypatch.setattr(Registry, "add", late)


def test_a_publisher_that_loses_a_race_gates_again_against_the_winner(pipeline, monkeypatch):
    pipeline.put_days(range(9, 15))
    weak = pipeline.night(train={"feature": "x0"})
    assert weak.evaluate().passed
    race(monkeypatch, pipeline.night(train={"structure": "tan"}).publish)
    assert_ended(weak.publish(), KEPT, "worse than the current model", "version 1's")
    assert (pipeline.registry.head().current, pipeline.document(2)["passed"]) == (1, False)
    assert len(list((pipeline.store / "models" / "versions").iterdir())) == 2


def test_two_publishers_of_the_same_data_make_one_version(pipeline, monkeypatch):
    race(monkeypatch, pipeline.night().publish)
    assert_ended(pipeline.night().publish(), "nothing new")
    assert len(list((pipeline.store / "models" / "versions").iterdir())) == 1


def test_a_rollback_during_a_publish_holds(pipeline, monkeypatch):
    pipeline.run()
    pipeline.put_days([9])
    race(monkeypatch, lambda: pipeline.registry.rollback(1))
    assert_ended(pipeline.night().publish(), KEPT, "Version 1 is pinned")


def test_candidates_train_while_a_version_is_pinned_and_are_published_after_a_resume(pipeline):
    pipeline.run()
    pipeline.put_days([9])
    assert_ended(pipeline.run(), "published")
    pipeline.registry.rollback()
    pipeline.put_days([10])
    assert_ended(pipeline.run(), KEPT, "Version 1 is pinned")
    assert (pipeline.registry.head().current, pipeline.document(3)["passed"]) == (1, True)
    pipeline.registry.resume()
    assert_ended(pipeline.run(), "published", "version 1's")
    assert pipeline.registry.head().current == 4


def test_retention_follows_the_config_and_spares_the_current_model(pipeline):
    pipeline.run()
    for number in range(9, 12):
        pipeline.put_days([number])
        pipeline.run(gate={"min_auc": 1}, run={"keep_versions": 1})
    assert [version.number for version in pipeline.registry.head().stored] == [1, 4]
    assert dnb.load(pipeline.store / "models").classes == ["c000", "c001"]


@pytest.mark.parametrize(
    ("errors", "status", "tries"),
    [
        ([TransientError("away")] * 2, "published", 3),
        ([TransientError("away")] * 3, "broken", 3),
        ([DnbError("bad")], "broken", 1),
    ],
)
def test_a_passing_fault_is_retried_and_bad_data_is_not(pipeline, monkeypatch, errors, status, tries):
    calls = fail_training(monkeypatch, errors)
    assert_ended(pipeline.run(), status)
    assert len(calls) == tries


def test_the_time_limit_ends_a_blocked_step_even_in_a_job_that_ignores_ctrl_c(pipeline, monkeypatch):
    monkeypatch.setattr(Night, "ingest", lambda night: threading.Event().wait(60))
    usual = signal.signal(signal.SIGINT, signal.SIG_IGN)  # as a shell script's `&` leaves it
    try:
        assert_ended(pipeline.run(run={"time_limit": "0.05 s"}), "broken", "`time_limit`")
    finally:
        signal.signal(signal.SIGINT, usual)
