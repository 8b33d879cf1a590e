import shutil
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import dnb
from dnb.pipeline.config import Gate
from dnb.pipeline.ingest.grouping import Grouping
from dnb.pipeline.promotion.gate import difference, verdict_on
from tests.pipeline.support import Pipeline, assert_ended, day, rows, with_ids
from tests.support import added

KEPT = "kept the current model"
HOLDOUTS = {
    "time": {"time": "when", "gate": {"periods": 3}},
    "key": {"key": "id"},
    "content": {},
    "fewer periods": {"time": "when", "gate": {"periods": 2}},
    "more keys": {"key": "id", "gate": {"holdout": 0.4}},
    "more content": {"gate": {"holdout": 0.4}},
}


def delivery(number):
    return added(with_ids(rows(number), 300 * number), when=[day(number)] * 300)


@pytest.fixture
def pipeline(tmp_path):
    return Pipeline(tmp_path)


@pytest.fixture
def memorising(tmp_path):
    pipeline = Pipeline(tmp_path, train={"feature": ["x0", "x1", "x2", "x3", "memo"]})
    deliver(pipeline, range(9))
    return pipeline


@pytest.fixture
def _by_position(monkeypatch):
    """As if rows were equal by chance, which the column that shows what a model has seen would rule out."""
    monkeypatch.setattr("dnb.pipeline.ingest.ingester.find_grouping", lambda _, __, options, ___: Grouping(options.key))


by_position = pytest.mark.usefixtures("_by_position")


def deliver(pipeline, numbers, name="part-{:02}.parquet"):
    for number in numbers:
        pipeline.put(name.format(number), delivery(number))


def rewrite(pipeline, name, numbers):
    table = pa.concat_tables(map(delivery, numbers))
    pipeline.put(name, table.take(np.random.default_rng(0).permutation(len(table))))


def compact(pipeline, numbers):
    shutil.rmtree(pipeline.data)
    rewrite(pipeline, "all.parquet", numbers)


def judged_rows(pipeline, outcome):
    """How many rows the gate used, once it is shown that both models met every one of them for the first time."""
    assert outcome.version is not None, outcome.reason
    version = pipeline.document(outcome.version)
    count = version["evaluation"]["rows"]
    assert count > 0
    for model in "evaluation", "current_evaluation":
        assert (version[model]["rows"], version[model]["unseen"]["memo"]) == (count, count)
    return count


def test_the_memorising_column_shows_which_rows_a_model_was_trained_on(memorising):
    memorising.run(time="when")
    (judged,) = memorising.store.glob("models/versions/*/held-out.dnb")
    for model, unseen in (judged, [0, 300]), (memorising.store, [0, 0]):
        assert [dnb.evaluate(dnb.load(model), delivery(number)).unseen.get("memo", 0) for number in (5, 8)] == unseen


@pytest.mark.parametrize("holdout", ["time", "key", "content"])
def test_neither_model_was_trained_on_the_gates_rows_on_any_night(memorising, holdout):
    assert_ended(memorising.run(**HOLDOUTS[holdout]), "published")
    for number in range(9, 12):
        deliver(memorising, [number])
        count = judged_rows(memorising, memorising.run(**HOLDOUTS[holdout]))
        assert count == (900 if holdout == "time" else pytest.approx(30 * (number + 1), rel=0.2))


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ("fewer periods", "time"),
        ("key", "more keys"),
        ("content", "more content"),
        ("more content", "content"),
        ("content", "key"),
        ("content", "time"),
        ("key", "content"),
        ("key", "time"),
        ("time", "key"),
        ("time", "content"),
    ],
)
def test_nor_after_the_holdout_is_changed(memorising, first, then):
    assert_ended(memorising.run(**HOLDOUTS[first]), "published")
    deliver(memorising, [9])
    judged_rows(memorising, memorising.run(**HOLDOUTS[then]))


@pytest.mark.parametrize("holdout", ["time", "key", "content"])
def test_nor_after_every_file_is_rewritten(memorising, holdout):
    memorising.run(**HOLDOUTS[holdout])
    compact(memorising, range(10))
    judged_rows(memorising, memorising.run(**HOLDOUTS[holdout]))


def test_nor_when_a_rollback_makes_an_older_model_current(memorising):
    memorising.run()
    deliver(memorising, [9])
    memorising.run(gate={"holdout": 0.4})
    memorising.registry.rollback(1)
    deliver(memorising, [10])
    judged_rows(memorising, memorising.run(gate={"holdout": 0.4}))


@by_position
def test_a_position_holdout_uses_only_unchanged_files_once_some_were_rewritten(memorising):
    before = memorising.run().metrics["rows"]
    rewrite(memorising, "part-00.parquet", [0])
    for number in 1, 2:
        (memorising.data / f"part-{number:02}.parquet").unlink()
    rewrite(memorising, "merged.parquet", [1, 2, 9])
    assert judged_rows(memorising, memorising.run()) == pytest.approx(before * 6 / 9, rel=0.2)


@by_position
def test_a_new_partition_is_truly_new_though_another_was_rewritten(memorising):
    shutil.rmtree(memorising.data)
    deliver(memorising, range(4), "shop=a/{}.parquet")
    memorising.run()
    shutil.rmtree(memorising.data)
    rewrite(memorising, "shop=a/all.parquet", range(4))
    deliver(memorising, range(4, 6), "shop=b/{}.parquet")
    assert judged_rows(memorising, memorising.run()) == pytest.approx(60, rel=0.4)


@pytest.mark.parametrize("name", ["all.parquet", "shop=a/all.parquet"])
@by_position
def test_a_position_holdout_asks_for_a_key_once_all_files_were_rewritten_and_a_key_cures_it(memorising, name):
    memorising.run()
    shutil.rmtree(memorising.data)
    rewrite(memorising, name, range(10))
    assert_ended(memorising.run(), "broken", "rewritten", "`key`")
    assert_ended(memorising.run(key="id"), "published", "not compared with version 1")
    deliver(memorising, [10])
    judged_rows(memorising, memorising.run(key="id"))


def test_a_key_that_was_renamed_upstream_does_not_stop_the_pipeline(memorising):
    memorising.run(key="id")
    for number in range(9):
        memorising.put(f"part-{number:02}.parquet", delivery(number).rename_columns({"id": "customer"}))
    assert_ended(memorising.run(key="customer"), "published", "not compared with version 1")


def test_equal_rows_are_dealt_apart(pipeline):
    pipeline.put("part.parquet", {"x": ["p", "q"] * 2000, "y": ["a", "b"] * 2000})
    assert pipeline.run(ingest={"accept": "x"}).metrics["rows"] == pytest.approx(400, rel=0.15)


def test_a_date_partition_holds_out_the_newest_labelled_days_and_the_loss_is_theirs(pipeline):
    pipeline.put_days(range(9))
    pipeline.put_days([9], lambda seed: added(rows(seed), y=pa.nulls(300, pa.string())))
    metrics = pipeline.run(train={"ignore": "date"}).metrics
    trained, held = (pa.concat_tables(map(rows, days)).to_pandas() for days in (range(6), range(6, 9)))
    prior = trained["y"].value_counts(normalize=True)
    joint = np.tile(prior.to_numpy(), (len(held), 1))
    for name in "x0", "x1", "x2", "x3":
        counts = trained.groupby([name, "y"]).size().unstack(fill_value=0)[prior.index] + 1
        joint *= (counts / counts.sum()).loc[held[name]].to_numpy()
    right = joint[np.arange(len(held)), prior.index.get_indexer(held["y"])] / joint.sum(axis=1)
    assert metrics["split"].endswith("3 labelled periods, 2024-01-07 to 2024-01-09")
    assert metrics["log_loss"] == pytest.approx(-np.log(right).mean())
    assert metrics["prior_log_loss"] == pytest.approx(-np.log(prior[held["y"]]).mean())


def test_a_model_that_does_not_beat_the_prior_is_not_published(pipeline):
    pipeline.put_days(range(9), lambda seed: added(rows(seed), y=rows(seed + 100)["y"]))
    assert_ended(pipeline.run(), "broken", "no current model", "does not beat the class prior")
    assert pipeline.registry.head().current is None


@pytest.mark.parametrize(("floor", "step"), [("min_auc", 0.01), ("min_accuracy", 0.01), ("max_log_loss", -0.01)])
def test_a_floor_decides_at_its_value(pipeline, floor, step):
    pipeline.put_days(range(6))
    reached = pipeline.night().evaluate().metrics[floor[4:]]
    assert_ended(
        pipeline.run(gate={floor: reached + step}), "broken", f"Its {floor[4:]} is {reached:.4f}, which misses"
    )
    assert_ended(pipeline.run(gate={floor: reached}), "published")


def test_a_model_worse_than_the_current_one_is_kept_out_unless_that_is_noise(pipeline):
    pipeline.put_days(range(15))
    pipeline.run(train={"structure": "tan"})
    assert_ended(pipeline.run(train={"feature": "x0"}), KEPT, "worse than the current model")
    assert pipeline.registry.head().current == 1
    outcome = pipeline.run(train={"structure": "tan", "alpha": 2})
    assert_ended(outcome, "published")
    assert outcome.metrics["log_loss"] > outcome.metrics["current_log_loss"]


def measured(losses, prior):
    """What the gate would find of a model with these mean losses in periods of 100 rows."""
    by_part = 100 * np.array([np.ones(len(losses)), losses, np.full(len(losses), prior)]).T
    return SimpleNamespace(by_part=by_part), {"log_loss": np.mean(losses), "baseline": {"log_loss": prior}}


@pytest.mark.parametrize(
    ("candidate", "current", "prior", "passed"),
    [
        (0.5, 0.6, 0.4, True),
        (0.5, 0.499, 0.4, False),
        (0.30001, 0.3, 0.4, True),
        (0.0005, 0.00048, 0.4, True),
        (0.31, 0.3, 0.4, False),
    ],
)
def test_beating_the_current_model_is_enough_and_a_hair_worse_is_no_worse(candidate, current, prior, passed):
    found = [measured([loss] * 5, prior) for loss in (candidate, current)]
    assert verdict_on(found, Gate(), 1, by_time=True).passed == passed


def test_noise_is_students_interval_across_the_periods():
    gaps, weight = np.random.default_rng(0).normal(size=14), np.full(14, 50.0)
    mean, _, noise = difference(gaps * weight, np.zeros(14), weight)
    assert (mean - noise, mean + noise) == pytest.approx(stats.ttest_1samp(gaps, 0).confidence_interval(0.95))


def test_a_store_is_for_one_target(pipeline):
    pipeline.put("part.parquet", rows(0, 900))
    pipeline.run(key="x3", gate={"holdout": 0.5})
    assert_ended(pipeline.run(target="x0"), "broken", "predicts 'y'", "new store")


def test_copies_are_held_out_together(pipeline):
    pipeline.put("part.parquet", pa.concat_tables([delivery(0).drop_columns(["id", "when"])] * 3))
    evaluation = pipeline.document(pipeline.run().version)["evaluation"]
    assert evaluation["unseen"]["memo"] == evaluation["rows"] > 0


def test_customers_who_come_back_are_held_out_in_the_newest_periods_and_then_counted_in(pipeline):
    pipeline.put_days(range(9), lambda number: with_ids(rows(number), 0))
    evaluation = pipeline.document(pipeline.run(key="id").version)["evaluation"]
    assert evaluation["unseen"]["memo"] == evaluation["rows"] > 0
    assert "of the values of 'id' in the newest 3" in evaluation["split"]
    assert pipeline.model(1).counts.classes.rows == 2700
