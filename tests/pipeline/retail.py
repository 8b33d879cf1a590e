"""The retail feed of the benchmarks, with some weeks behind it."""

from datetime import UTC, datetime, timedelta

from benchmarks import orders
from benchmarks.feeds import Feed
from benchmarks.nights import FIRST_ORDERS
from dnb.pipeline.monitoring.status import status_of


def day(number):
    """Day 0 is a Monday."""
    return FIRST_ORDERS + timedelta(number)


def retail(folder, days=22, rows_of=orders.orders, **options):
    """A feed whose first days are there, and have been trained on."""
    feed = Feed(folder, orders.TARGET, rows_of, **options)
    for number in range(days - 1):
        feed.deliver(day(number))
    assert kinds(feed.night(day(days - 1))) == []
    return feed


def kinds(outcome):
    return [fault.kind for fault in outcome.faults]


def warned(outcome):
    return " ".join(warning.message for warning in outcome.warnings)


def served(feed):
    return status_of(feed.store, datetime.now(UTC))["served"]
