"""The benchmarks' years, cut short."""

import pytest

from benchmarks import nights, orders
from benchmarks.feeds import Feed
from dnb.pipeline.outcome import Status


def test_the_first_nights_of_the_flights(tmp_path):
    faults = {
        name: spoil for name, spoil in nights.FLIGHT_FAULTS.items() if "quarters" not in name and "joined" not in name
    }
    year = nights.live(Feed(tmp_path, "arrival", nights.flights_of), nights.FIRST_FLIGHTS, 18, faults, every=18)
    assert (year.false_alarms, year.caught) == ([], {name: [True] for name in (nights.MISSING, *faults)})
    assert sum(outcome.status is Status.PUBLISHED for outcome in year.outcomes) >= 12
    assert any("counted only new files" in note for outcome in year.outcomes for note in outcome.notes)


def test_the_first_weeks_of_the_orders(tmp_path):
    feed = Feed(tmp_path, orders.TARGET, orders.orders, scores=True)
    year = nights.live(feed, nights.FIRST_ORDERS, 29, nights.ORDER_FAULTS, every=13)
    assert (year.false_alarms, year.caught) == (
        [],
        {name: [True] * 2 for name in (nights.MISSING, *nights.ORDER_FAULTS)},
    )
    assert not [one for outcome in year.outcomes for one in outcome.warnings if one.kind == "forgetting"]


@pytest.mark.parametrize("change", [37, 40], ids=["a Wednesday", "a Saturday"])
def test_ten_nights_after_a_change_the_model_is_as_good_as_one_of_those_days(tmp_path, change):
    assert nights.loss_after_a_change(Feed(tmp_path, orders.TARGET, orders.orders), change) < 1.03
