"""Checks that know weekdays and hours, on a retail feed."""

import shutil
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import dnb
from benchmarks.feeds import Feed, partition, replaced
from benchmarks.orders import TARGET, orders
from tests.pipeline.retail import day, kinds, retail, warned
from tests.pipeline.support import Pipeline, assert_ended
from tests.support import added, write

NB = {"settings": {"train": {"structure": "nb", "ignore": []}}}


@pytest.fixture
def feed(tmp_path):
    return retail(tmp_path, **NB)


def test_a_long_sale_is_reported_and_its_end_is_no_fault(feed):
    feed.rows_of = lambda when: orders(when, 3000 if when.weekday() < 5 else 300)
    assert "3,000 rows, where" in warned(feed.night(day(22)))
    for number in range(23, 43):
        feed.deliver(day(number))
    feed.rows_of = orders
    assert kinds(feed.night(day(43))) == []


def test_a_backfill_and_a_new_region_are_no_fault(feed):
    for number in range(-30, -20):
        feed.deliver(day(number))
    feed.rows_of = lambda when: orders(when, regions=5)
    outcome = feed.night(day(22))
    assert (kinds(outcome), "10 older periods came late" in warned(outcome)) == ([], True)


def test_todays_partition_waits_unless_it_is_marked(feed):
    feed.deliver(day(23), orders(day(23), 60))
    outcome = feed.night(day(22))
    assert (kinds(outcome), outcome.metrics["split"][-10:]) == ([], str(day(22)))
    assert f"until they are all there: the rows of {day(23)}" in warned(outcome)
    (feed.folder / "labelled" / partition(day(23)) / "_SUCCESS").touch()
    assert "has 60 rows" in feed.run(day(22)).reason


def test_keys_that_come_again_with_other_values_are_a_retry(feed):
    rows, again = orders(day(22)), orders(day(21))
    for ids, phrase in (rows["order_id"], "'order_id', where"), (again["order_id"], "from the periods before"):
        feed.deliver(day(22), pa.concat_tables([rows, replaced(again[-40:], "order_id", ids[:40].combine_chunks())]))
        assert phrase in feed.run(day(22)).reason


def test_a_missing_day_stops_every_run_until_it_comes_or_is_accepted(feed):
    for number in 23, 24:
        feed.deliver(day(number))
        assert f"{partition(day(22))} is missing" in feed.run(day(number)).reason
    feed.settings = feed.settings | {"ingest": {"accept": partition(day(22))}}
    assert kinds(feed.run(day(24))) == []


def test_a_feed_of_weekdays_misses_no_weekend(tmp_path):
    feed = Feed(tmp_path, TARGET, orders, **NB)
    for number in range(19):
        outcome = feed.night(day(number)) if number % 7 < 5 else feed.run(day(number))
        assert kinds(outcome) == []


def test_a_rare_class_that_stops_is_caught_within_a_week(tmp_path):
    feed = retail(tmp_path, 25, lambda when: orders(when, base=-6.05), **NB)
    feed.rows_of = lambda when: replaced(rows := orders(when), TARGET, [0] * len(rows))
    assert any("of class '1'" in feed.night(day(number)).reason for number in range(25, 32))


def test_holidays_in_the_history_do_not_stop_a_first_run(tmp_path):
    days = [
        added(rows := orders(day(at), 80 if at == 30 else None), when=[day(at)] * len(rows))
        for at in range(50)
        if at != 38
    ]
    pipeline = Pipeline(tmp_path, target=TARGET, time="when")
    pipeline.put("all.parquet", pa.concat_tables(days))
    now = datetime(2025, 3, 1, tzinfo=UTC)
    assert_ended(pipeline.run(now=now), "published")
    pipeline.put(
        "all.parquet",
        pa.concat_tables(
            [
                *days,
                added(orders(day(50), 200), when=[day(50)] * 200),
                added(orders(day(51), 999), when=[day(51)] * 999),
            ]
        ),
    )
    assert_ended(pipeline.run(now=now), "broken", f"{day(50)} (in all.parquet) has 200 rows")


@pytest.mark.parametrize("name", ["dt=%Y-%m-%d-%H", "date=%Y-%m-%d/hour=%H"])
def test_hourly_folders_are_times_and_are_compared_by_the_hour(tmp_path, name):
    pipeline, start = Pipeline(tmp_path, target=TARGET), datetime(2025, 1, 6, tzinfo=UTC)

    def deliver(hour, share=1.0):
        rows = orders(day(hour), int(share * (200 if 8 <= hour % 24 < 20 else 20)))
        return write(
            pipeline.data / (start + timedelta(hours=hour)).strftime(name) / "rows.parquet",
            rows.drop_columns("campaign"),
        )

    for hour in range(12):
        deliver(hour)
    assert "2025-01-06T08:00 to 2025-01-06T11:00" in pipeline.run(now=start + timedelta(hours=12)).metrics["split"]
    assert not {"dt", "date.weekday"} & set(dnb.load(pipeline.store).features)
    for hour in range(12, 84):
        deliver(hour)
    now = start + timedelta(hours=86)
    assert_ended(pipeline.run(now=now), "published")
    folder = deliver(84, 0.2).parent
    assert_ended(pipeline.run(now=now), "broken", f"{folder.relative_to(pipeline.data)} has 40 rows")
    shutil.rmtree(folder)
    deliver(85)
    assert_ended(pipeline.run(now=now), "broken", f"{folder.relative_to(pipeline.data)} is missing")


def test_this_weeks_campaign_codes_do_not_stop_scoring_by_hand(feed):
    model = dnb.load(feed.store)
    assert "campaign" in model.features
    assert dnb.score(model, orders(day(28)), feed.folder / "by-hand").unseen["campaign"] > 900
    with pytest.raises(dnb.DnbError, match="'payment' were never seen"):
        dnb.score(model, added(orders(day(28), 100), payment=np.arange(100).astype(str)), feed.folder / "other")


def test_inverted_labels_are_no_change_in_the_world(feed):
    rows = orders(day(22))
    feed.deliver(day(22), replaced(rows, TARGET, 1 - rows[TARGET].to_numpy()))
    assert "of class '0'" in feed.run(day(22)).reason


def test_accepting_one_fault_lets_no_other_follow(feed):
    rows = orders(day(22))
    feed.deliver(day(22), replaced(rows, "amount", [None] * len(rows)))
    feed.settings = feed.settings | {"ingest": {"accept": partition(day(22))}}
    assert kinds(feed.run(day(22))) == []
    feed.deliver(day(23), replaced(rows := orders(day(23)), "amount", -rows["amount"].to_numpy()))
    assert "negated" in feed.run(day(23)).reason


def test_ignoring_another_column_clears_no_fault(tmp_path):
    pipeline = Pipeline(tmp_path, target=TARGET)
    for number in range(7):
        pipeline.put(f"{number}.parquet", orders(day(number), 500))
    pipeline.run()
    pipeline.put("7.parquet", replaced(rows := orders(day(7)), "amount", 100 * rows["amount"].to_numpy()))
    for train in {}, {"ignore": "channel"}:
        assert_ended(pipeline.run(train=train), "broken", "7.parquet has column 'amount' around")


def test_partitions_of_local_days_with_a_time_in_another_zone(tmp_path):
    def rows_of(when):
        seconds = np.random.default_rng(when.day).integers(86_400, size=len(rows := orders(when, 1000)))
        times = pa.array(np.datetime64(when, "s") + seconds)
        return added(rows, at=pc.assume_timezone(times, "America/Los_Angeles"))

    feed = retail(tmp_path, rows_of=rows_of, settings=NB["settings"] | {"time": "at"})
    assert [kinds(feed.run(day(number + 1))) for number in (22, 23) if not feed.deliver(day(number))] == [[], []]


def test_a_column_that_is_constant_in_each_region_is_not_stuck(tmp_path):
    pipeline = Pipeline(tmp_path, target=TARGET, score={"source": str(tmp_path / "data"), "out": str(tmp_path / "out")})
    for number in range(8):
        for at, currency in enumerate(["EUR", "USD"]):
            rows = added(orders(day(number), 300 + at), currency=[currency] * (300 + at)).drop_columns("order_id")
            pipeline.put(f"{partition(day(number))}/shop={at}/rows.parquet", rows)
    assert_ended(pipeline.run(now=datetime(2025, 2, 1, tzinfo=UTC)), "published")
