"""What a run makes of the model that was served, and of a feed or a model that has stopped advancing."""

import shutil

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import dnb
from benchmarks.feeds import Feed, replaced
from benchmarks.orders import TARGET, orders
from dnb.pipeline.registry import Registry
from tests.pipeline.retail import day, kinds, retail, served, warned
from tests.pipeline.support import Pipeline, assert_ended, rows
from tests.support import added, proba

NB = {"train": {"structure": "nb"}}


def test_a_period_is_judged_by_the_version_that_scored_it_however_late_its_labels(tmp_path):
    feed = retail(tmp_path, scores=True, settings=NB)
    for number in range(23, 26):  # The labels of day 22 are late.
        feed.deliver(day(22), replaced(table := orders(day(22)), TARGET, [None] * len(table)))
        assert kinds(feed.night(day(number))) == []
    feed.deliver(day(22))
    feed.run(day(25))
    record, chances = served(feed)[0], proba(dnb.load(f"{feed.store}@1"), table)[:, 1]
    assert [(one["period"], one["version"]) for one in served(feed)] == [
        (str(day(at)), max(at - 22, 1)) for at in range(22, 26)
    ]
    prior = np.mean([label for at in range(22) for label in orders(day(at))[TARGET].to_pylist()])
    assert record["log_loss"] == pytest.approx(log_loss(table[TARGET], chances))
    assert record["prior_log_loss"] == pytest.approx(log_loss(table[TARGET], np.full(len(table), prior)))
    assert record["auc"] == pytest.approx(roc_auc_score(table[TARGET], chances), abs=1e-3)


def test_new_files_without_a_time_are_judged_too(tmp_path):
    pipeline = Pipeline(tmp_path)
    for number in range(3):
        pipeline.put(f"{number}.parquet", rows(number))
        pipeline.run()
    assert [(one["period"], one["version"], one["rows"]) for one in served(pipeline)] == [
        ("1.parquet", 1, 300),
        ("2.parquet", 2, 300),
    ]


def reversed_law(when):
    """What predicted a bad order now predicts a good one, with the same share of each."""
    table = orders(when)
    chances = dnb.train(table, TARGET, structure="nb", ignore=["order_id"]).predict_proba(table)["1"].to_numpy()
    return replaced(table, TARGET, (chances < np.quantile(chances, 0.11)).astype(int))


@pytest.mark.parametrize("why", ["pinned", "floor", "no forgetting"])
def test_a_served_model_that_is_worse_than_the_prior_breaks_the_run_unless_it_is_mended(tmp_path, why):
    feed = retail(tmp_path, settings=NB)
    if why == "pinned":
        Registry.in_store(feed.store).rollback(1)
    feed.settings = {
        "train": {"structure": "nb", "forget": why != "no forgetting"},
        "gate": {"min_auc": why == "floor"},
    }
    feed.rows_of = reversed_law
    assert [kinds(feed.night(day(number))) for number in (22, 23, 24)][-1] == ["worse than prior"]
    assert kinds(feed.run(day(24))) == ["worse than prior"]
    if why == "pinned":
        Registry.in_store(feed.store).resume()
    feed.settings = NB
    assert kinds(outcome := feed.night(day(25))) == []
    assert f"labels changed at {day(22)}" in warned(outcome)


def test_a_change_that_only_a_pair_of_columns_shows_is_followed(tmp_path):
    def rows_of(when):
        rng = np.random.default_rng(when.toordinal())
        a, b = rng.integers(2, size=(2, 600))
        label = rng.random(600) < np.where(a ^ b ^ (when >= day(30)), 0.8, 0.2)
        return pa.table({"a": a.astype(str), "b": b.astype(str), "c": rng.random(600), TARGET: label})

    feed = retail(tmp_path, rows_of=rows_of)
    assert [kinds(feed.night(day(number))) for number in range(22, 35)] == [[]] * 13
    assert served(feed)[-1]["log_loss"] < 0.55


def test_a_new_base_rate_is_followed_and_the_old_rows_return_when_it_ends(tmp_path):
    feed = retail(tmp_path, 35, lambda when: orders(when, base=-1.8 if day(35) <= when < day(42) else -2.6))
    assert not any(kinds(feed.night(day(number))) for number in range(35, 42))
    rows = orders(day(41), 20_000, base=-1.8)
    assert proba(dnb.load(feed.store), rows)[:, 1].mean() == pytest.approx(np.mean(rows[TARGET]), rel=0.12)
    assert "older rows are left out" not in warned([feed.night(day(number)) for number in range(42, 46)][-1])


def test_a_feed_that_stops_is_broken_after_a_few_of_its_gaps_but_a_static_table_never(tmp_path):
    feed = retail(tmp_path, settings=NB)
    assert kinds(feed.run(day(400))) == []
    for number in 22, 23:
        feed.night(day(number))
    assert [kinds(feed.run(day(number))) for number in (24, 25, 26)] == [[], [], ["stalled feed"]]
    feed.settings = NB | {"max_age": "30 days"}
    assert kinds(feed.run(day(27))) == []


def test_labels_that_stop_are_a_stalled_feed(tmp_path):
    feed = retail(tmp_path, settings=NB)
    feed.rows_of = lambda when: (
        replaced(table := orders(when), TARGET, [None] * len(table)) if when > day(23) else orders(when)
    )
    assert [kinds(feed.night(day(number))) for number in range(22, 27)] == [[]] * 4 + [["stalled feed"]]


def test_a_pin_is_forgotten_after_a_week_of_newer_data(tmp_path):
    feed = retail(tmp_path, settings=NB)
    Registry.in_store(feed.store).rollback(1)
    assert [kinds(feed.night(day(number))) for number in range(22, 30)] == [[]] * 7 + [["forgotten pin"]]
    Registry.in_store(feed.store).resume()
    assert_ended(feed.run(day(29)), "published")


def test_young_periods_that_are_short_of_a_class_point_to_label_delay(tmp_path):
    def rows_of(when):
        table, age = orders(when, 1000), (day(90) - when).days
        has_come = np.random.default_rng(age).random(1000) < min(age / 30, 1)
        return replaced(table, TARGET, table[TARGET].to_numpy() * has_come)

    feed = Feed(tmp_path, TARGET, rows_of, settings=NB)
    for number in range(89):
        feed.deliver(day(number))
    feed.settings = NB | {"gate": {"min_auc": 0.99}}
    assert_ended(feed.night(day(89)), "broken", "no current model", "short of class '1'", "`label_delay`")
    feed.settings = NB | {"label_delay": "30 days"}
    assert_ended(outcome := feed.run(day(89)), "published")
    assert "label_delay" not in warned(outcome)


@pytest.mark.parametrize("fix", [{"train": {"ignore": "refund"}}, {"ingest": {"accept": "refund"}}])
def test_a_column_that_gives_the_label_away_breaks_the_run_until_the_config_names_it(tmp_path, fix):
    pipeline = Pipeline(tmp_path)
    pipeline.put_days(range(6), lambda seed: added(rows(seed), refund=rows(seed)["y"]))
    for _ in range(2):
        assert_ended(pipeline.run(), "broken", "'refund' alone gives the label away")
    assert pipeline.registry.head().current is None
    assert_ended(pipeline.run(**fix), "published")


def as_text(table, name):
    return added(table, **{name: table[name].cast(pa.string())})


@pytest.mark.parametrize(
    ("change", "phrase", "fix"),
    [
        (lambda table: table.drop_columns("payment"), '"payment" to `ignore`', {"train": {"ignore": "payment"}}),
        (
            lambda table: table.rename_columns({"amount": "total"}),
            '"total" to `numeric`',
            {"train": {"ignore": "amount", "numeric": "total"}},
        ),
        (
            lambda table: as_text(table, "amount"),
            '"amount" to `categorical`, `numeric`',
            {"train": {"numeric": "amount"}},
        ),
        (lambda table: as_text(table, TARGET), '"bad" to `accept`', {"ingest": {"accept": TARGET}}),
        (lambda table: table.rename_columns({TARGET: "fraud"}), "'bad'", {"target": "fraud"}),
    ],
    ids=["dropped", "renamed", "retyped", "retyped labels", "renamed target"],
)
def test_a_change_across_all_history_is_mended_in_the_same_store(tmp_path, change, phrase, fix):
    feed = retail(tmp_path, scores=True)
    feed.rows_of = lambda when: change(orders(when))
    shutil.rmtree(tmp_path / "incoming")
    for number in range(23):
        feed.deliver(day(number))
    feed.deliver(day(22), source="incoming")
    assert_ended(feed.run(day(22)), "broken", phrase)
    feed.settings = fix
    assert_ended(feed.run(day(22)), "published", "not compared with version 1")
    feed.deliver(day(23))
    assert_ended(feed.run(day(23)), "published", "version 2's")
