"""A year of nights with nobody watching: the flights of 2013, and a retail feed, with bad deliveries among them."""

import gc
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from functools import cache
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import dnb
from benchmarks import orders
from benchmarks.feeds import Feed, Spoiler, replaced, spoilers
from benchmarks.results import Figure, Result
from benchmarks.workloads import Workloads
from dnb.cli.demo_data import flights
from dnb.pipeline.monitoring.status import status_of
from dnb.pipeline.outcome import Outcome, Status

NIGHTS = 365
STRETCH = 60  # nights over which a median is taken
SETTLED = 60  # nights until the holdout, the checks' history and the registry have their full size
CREEP = 1.25

FIRST_FLIGHTS, FIRST_ORDERS = date(2013, 1, 1), date(2025, 1, 6)
FLIGHT_FAULTS = spoilers("arrival", "late", "on time", "-1", "distance", "carrier")
ORDER_FAULTS = spoilers(orders.TARGET, 1, 0, -1, "amount", "payment")
MISSING = "a day missing"
SALES, NEW_REGION, CHANGE = (53, 54, 182, 326), 130, 248  # days of the retail year


@cache
def _flights() -> pa.Table:
    return flights()


def flights_of(day: date) -> pa.Table:
    return _flights().filter(pc.field("date") == day).drop_columns("date")


def orders_of(day: date) -> pa.Table:
    """The retail year has sales that triple the rows, a new region, and a sudden change in what predicts the label."""
    number = (day - FIRST_ORDERS).days
    rows = 3 * orders.WEEKDAY_ROWS if number in SALES else None
    return orders.orders(day, rows, law=int(number >= CHANGE), regions=4 + (number >= NEW_REGION))


@dataclass
class Year:
    """What came of some nights."""

    outcomes: list[Outcome] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    caught: dict[str, list[bool]] = field(default_factory=dict)
    against_scratch: list[float] = field(default_factory=list)

    @property
    def false_alarms(self) -> list[str]:
        return [outcome.reason for outcome in self.outcomes if outcome.status is Status.BROKEN]


def live(feed: Feed, first: date, nights: int, faults: Mapping[str, Spoiler], every: int = 30) -> Year:
    """Run some nights. About `every` so many, on a day from Tuesday to Friday, try each fault first."""
    found, due = Year(), every - 3
    for number, day in enumerate(first + timedelta(number) for number in range(nights)):
        if is_due := bool(faults) and number >= due and 1 <= day.weekday() <= 4:
            due += every
            found.caught.setdefault(MISSING, []).append(feed.misses_a_day(day))
            for name, spoil in faults.items():
                found.caught.setdefault(name, []).append(feed.catches(day, spoil))
        feed.prepare(day)
        gc.collect()  # A real night starts in a process of its own.
        started = time.perf_counter()
        found.outcomes.append(outcome := feed.accepting(feed.run(day), day))
        found.seconds.append(time.perf_counter() - started)
        if is_due and outcome.metrics:
            found.against_scratch += filter(None, [feed.loss_against_scratch(day, outcome)])
    return found


def flights_year(workloads: Workloads) -> Iterator[Result]:
    with workloads.scratch() as scratch:
        year = live(Feed(scratch, "arrival", flights_of), FIRST_FLIGHTS, _nights(workloads), FLIGHT_FAULTS)
    yield from _figures("flights", year)


def orders_year(workloads: Workloads) -> Iterator[Result]:
    with workloads.scratch() as scratch:
        feed = Feed(scratch, orders.TARGET, orders_of, scores=True)
        year = live(feed, FIRST_ORDERS, _nights(workloads), ORDER_FAULTS)
    yield from _figures("orders", year)


def rare_class(workloads: Workloads) -> Iterator[Result]:
    """One order in 200 is bad. Each month, those stop arriving until a run is broken."""

    def rows_of(day: date) -> pa.Table:
        return orders.orders(day, base=-6.05)

    waits, false_alarms = [], 0
    with workloads.scratch() as scratch:
        feed = Feed(scratch, orders.TARGET, rows_of)
        for day in (FIRST_ORDERS + timedelta(number) for number in range(SETTLED // 2)):
            feed.deliver(day)
        for start in range(SETTLED // 2, _nights(workloads) + 1, 30):
            days = [FIRST_ORDERS + timedelta(number) for number in range(start, start + 30)]
            for wait, day in enumerate(days[:14], 1):  # noqa: B007
                feed.deliver(day, replaced(rows := rows_of(day), orders.TARGET, [0] * len(rows)))
                if "class '1'" in feed.run(day).reason:
                    break
            waits.append(wait)
            for day in days[:wait]:
                feed.deliver(day)
            false_alarms += sum(feed.night(day).status is Status.BROKEN for day in days[wait:])
    work = "orders with a class of 0.5%"
    yield Figure(f"{work}: broken on clean data", f"{false_alarms} nights", false_alarms, at_most=1)
    yield Figure(f"{work}: nights until its loss is caught", f"worst of {len(waits)} dates", max(waits), at_most=7)


def forgetting(workloads: Workloads) -> Iterator[Result]:
    """Ten nights after a sudden change on each day of a week; and what forgetting costs where there is no change."""
    ratios = []
    for offset in range(7 if workloads.scale >= 1 else 1):
        with workloads.scratch() as scratch:
            ratios.append(loss_after_a_change(Feed(scratch, orders.TARGET, orders.orders), SETTLED + offset))
    work = "orders, ten nights after a change: log loss over that of a model of those days"
    yield Figure(work, f"worst of {len(ratios)} dates", max(ratios), at_most=1.03)
    feeds = ("orders", orders.TARGET, orders.orders, FIRST_ORDERS), ("flights", "arrival", flights_of, FIRST_FLIGHTS)
    for name, target, rows_of, first in feeds:
        losses = [_served_loss(workloads, target, rows_of, first, forget) for forget in (True, False)]
        work = f"{name}, {_nights(workloads)} nights: served log loss over that without forgetting"
        yield Figure(work, f"{losses[0]:.4f}, against {losses[1]:.4f}", losses[0] / losses[1], at_most=1.005)


def loss_after_a_change(feed: Feed, change: int) -> float:
    """The loss of the model that is current ten nights after the change, over that of a model of just those days."""
    days = [FIRST_ORDERS + timedelta(number) for number in range(change + 10)]
    feed.rows_of = lambda day: orders.orders(day, law=int(day >= days[change]))
    for day in days[: change - 10]:
        feed.deliver(day)
    if broken := [one.reason for one in map(feed.night, days[change - 10 :]) if one.status is Status.BROKEN]:
        raise RuntimeError(broken[0])
    test = orders.orders(days[-1] + timedelta(1), 100_000, law=1)
    fresh = dnb.train(
        pa.concat_tables(map(feed.rows_of, days[change:])), orders.TARGET, ignore=["order_id", "campaign"]
    )
    served, best = (dnb.evaluate(model, test).log_loss for model in (dnb.load(feed.store), fresh))
    return served / best


def _served_loss(
    workloads: Workloads, target: str, rows_of: Callable[[date], pa.Table], first: date, forget: bool
) -> float:
    with workloads.scratch() as scratch:
        live(
            feed := Feed(scratch, target, rows_of, settings={"train": {"forget": forget}}),
            first,
            _nights(workloads),
            {},
        )
        served = status_of(feed.store, datetime.now(UTC))["served"]
    return float(np.average([one["log_loss"] for one in served], weights=[one["rows"] for one in served]))


def _nights(workloads: Workloads) -> int:
    return max(round(NIGHTS * min(workloads.scale, 1)), SETTLED + 1)


def _figures(name: str, year: Year) -> Iterator[Result]:
    work, alarms, losses = f"{name}, {len(year.outcomes)} nights", len(year.false_alarms), year.against_scratch
    yield Figure(f"{work}: broken on clean data", f"{alarms} nights", alarms, at_most=1)
    early, late = median(year.seconds[SETTLED:][:STRETCH]), median(year.seconds[-STRETCH:])
    yield Figure(f"{work}: a night's time", f"{early:.3g} s early, {late:.3g} s late", late / early, CREEP)
    yield Figure(f"{work}: log loss over from-scratch", f"worst of {len(losses)} nights", max(losses), at_most=1.01)
    for fault, dates in year.caught.items():
        found = f"caught on {sum(dates)} of {len(dates)} dates"
        yield Figure(f"{work}: {fault}", found, sum(dates) / len(dates), at_least=1)
