"""Late labels, stalled feeds and replays."""

import json

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from dnb.pipeline.outcome import Status
from tests.pipeline.feeds import Feed, date_of, filled, partition, rows_of, watch_files
from tests.support import added, run, snapshot


def only_complaints(day):
    """At first, only the rarer class has its labels."""
    table = rows_of(day)
    return added(table, y=pc.if_else(pc.equal(table["y"], "c001"), table["y"], None))


def test_young_partitions_are_scored_but_neither_trained_on_nor_judged_nor_checked(tmp_path):
    score = {"source": str(tmp_path / "source"), "out": str(tmp_path / "scores")}
    feed = Feed(tmp_path, label_delay="3 days", score=score).fill(range(12)).fill(range(12, 15), only_complaints)
    outcome = feed.run()
    assert outcome.status is Status.PUBLISHED
    assert feed.head.find(1).model_version == feed.from_scratch(range(12)).version
    assert outcome.metrics["rows"] == 800
    assert f"{date_of(10)} to {date_of(11)}" in outcome.metrics["split"]
    assert list((tmp_path / "scores" / partition(14)).glob("*.parquet"))

    ripe_but_lopsided = feed.fill([15], only_complaints).run()
    assert ripe_but_lopsided.status is Status.BROKEN
    assert partition(12) in ripe_but_lopsided.reason
    assert "label_delay" in ripe_but_lopsided.reason
    assert partition(13) not in ripe_but_lopsided.reason
    assert f"{date_of(11)} to {date_of(12)}" in feed.fill([12]).run().metrics["split"]


def test_label_coverage_is_reported_for_each_partition(tmp_path):
    feed = Feed(tmp_path).fill(range(8))
    feed.deliver(8, pa.concat_tables([rows_of(8, 100), filled(rows_of(80, 300), "y", None)]))
    feed.deliver(9, filled(rows_of(9), "y", None))
    outcome = feed.run()
    assert outcome.status is Status.PUBLISHED
    assert f"Label coverage: {partition(8)} 25%, {partition(9)} 0%." in outcome.notes
    coverage = json.loads((feed.store / "manifest.json").read_text())["label_coverage"]
    assert coverage == {partition(day): share for day, share in enumerate([1] * 8 + [0.25, 0])}


def test_a_partition_waits_for_its_success_file(tmp_path, monkeypatch):
    feed = Feed(tmp_path, ingest={"require_success": True}).fill(range(9))
    for day in range(8):
        (feed.source / partition(day) / "_SUCCESS").touch()
    opened = watch_files(monkeypatch)
    outcome = feed.run()
    assert any("_SUCCESS" in note and partition(8) in note for note in outcome.notes)
    assert {name.split("/")[0] for name in opened} == {partition(day) for day in range(8)}
    (feed.source / partition(8) / "_SUCCESS").touch()
    assert str(date_of(8)) in feed.run().metrics["split"]


@pytest.mark.parametrize("dated", [True, False], ids=["partitions", "files"])
def test_a_stalled_feed_breaks_the_run(tmp_path, dated):
    feed = Feed(tmp_path, dated=dated, max_age="3 days").fill(range(8))
    assert feed.run().status is Status.PUBLISHED
    assert feed.run(after=9).status is Status.NOTHING_NEW
    outcome = feed.run(after=10)
    assert outcome.status is Status.BROKEN
    assert str(date_of(7)) in outcome.reason
    assert "max_age" in outcome.reason


def test_rows_dated_in_the_future_neither_hide_a_stalled_feed_nor_move_the_window(tmp_path):
    feed = Feed(tmp_path, max_age="3 days", train={"structure": "nb", "window": "30 days"}).fill([*range(8), 20_000])
    outcome = feed.run(after=7)
    assert outcome.status is Status.PUBLISHED
    assert f"to {date_of(7)}" in outcome.metrics["split"]
    assert f"Not used until their day comes: the rows of {date_of(20_000)} and later." in outcome.notes
    assert f"The newest data is of {date_of(7)}" in feed.run(after=10).reason


def test_a_model_that_is_never_replaced_breaks_the_run(tmp_path):
    feed = Feed(tmp_path, max_age="3 days").fill(range(8))
    feed.run()
    feed.set(gate={"min_accuracy": 1})
    assert feed.fill([8, 9]).run().status is Status.KEPT
    outcome = feed.fill([10, 11]).run()
    assert outcome.status is Status.BROKEN
    assert "version 1, is older than `max_age`" in outcome.reason


def test_a_replay_gives_that_nights_result_and_changes_nothing(tmp_path, monkeypatch):
    feed = Feed(tmp_path, max_age="3 days").fill(range(8))
    feed.run()
    then = feed.fill([8]).run()
    feed.fill(range(9, 12)).run()
    config = tmp_path / "dnb.toml"
    config.write_text(
        'source = "source"\ntarget = "y"\nstore = "store"\nmax_age = "3 days"\n[train]\nstructure = "nb"\n'
        '[gate]\nperiods = 2\n[score]\nsource = "source"\nout = "scores"\n'
    )
    monkeypatch.setattr("dnb.cli.operations._prefect_may_have_a_server", lambda: False)
    before, opened = snapshot(tmp_path), watch_files(monkeypatch)
    output = " ".join(run("run", config, "--as-of", date_of(8)).stdout.split())
    assert "replay" in output
    assert then.reason in output
    assert snapshot(tmp_path) == before
    assert {name.split("/")[0] for name in opened} == {partition(day) for day in range(9)}
