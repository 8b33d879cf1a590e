"""Rows that are equal by chance, on real flights, against rows that were delivered twice."""

from datetime import date, timedelta
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from benchmarks.feeds import Feed, partition
from dnb.cli.demo_data import flights
from tests.pipeline.retail import kinds, warned

WEATHER = ["origin", "dest", "temperature", "humidity", "rain", "visibility"]
SCHEDULE = ["weekday", "carrier", "origin", "dest", "sched_dep_time"]


@cache
def year():
    return flights(weather=True)


def feed_of(folder, columns, days):
    def rows_of(day):
        return year().filter(pc.field("date") == day).select([*columns, "arrival"])

    feed = Feed(folder, "arrival", rows_of, settings={"train": {"structure": "nb", "forget": False}})
    for day in days:
        feed.deliver(day)
    return feed


def days_until(last, count):
    return [last - timedelta(back) for back in reversed(range(count))]


@pytest.mark.parametrize("columns", [WEATHER, ["humidity", "distance"], ["humidity", "wind", "sched_dep_time"]])
def test_days_with_the_same_weather_are_no_second_delivery(tmp_path, columns):
    days = days_until(date(2013, 2, 4), 35)
    assert "bad data" not in kinds(feed_of(tmp_path, columns, days).run(days[-1]))


def test_a_rise_that_chance_may_explain_is_a_warning(tmp_path):
    days = days_until(date(2013, 2, 4), 10)
    assert "perhaps by chance" in warned(feed_of(tmp_path, WEATHER, days).run(days[-1]))


@pytest.mark.parametrize("columns", [WEATHER, SCHEDULE])
def test_the_day_before_delivered_again_with_the_day_is_caught(tmp_path, columns):
    feed, day = feed_of(tmp_path, columns, days_until(date(2013, 1, 15), 15)), date(2013, 1, 16)
    feed.deliver(day, pa.concat_tables([feed.rows_of(day), feed.rows_of(day - timedelta(1))]))
    assert f"{partition(day)} repeats" in feed.run(day).reason


@pytest.mark.parametrize("back", [0, 1], ids=["of the day", "of the day before"])
def test_copies_in_place_of_other_rows_are_caught_by_their_labels(tmp_path, back):
    feed, day = feed_of(tmp_path, SCHEDULE, days_until(date(2013, 1, 15), 15)), date(2013, 1, 16)
    feed.deliver(day, pa.concat_tables([feed.rows_of(day)[:-90], feed.rows_of(day - timedelta(back))[:90]]))
    assert f"{partition(day)} repeats" in feed.run(day).reason
