"""The 2013 flights, delivered a day a night to a pipeline that is left alone, with bad deliveries among them."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from statistics import median

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.results import Figure, Result
from benchmarks.workloads import Workloads
from dnb.cli.demo import flights
from dnb.engines.dask.engine import DaskEngine
from dnb.pipeline.config import Config
from dnb.pipeline.night import Night, Outcome, Status
from dnb.pipeline.registry import Registry
from dnb.pipeline.run import run_steps

TARGET = "arrival"
FIRST_DAY = date(2013, 1, 1)
NIGHTS = 365
FAULT_EVERY = 30  # nights
COMPARE_EVERY = 30
STRETCH = 60  # nights over which a median is taken
SETTLED = 60  # nights until the holdout, the checks' history and the registry have their full size
CREEP = 1.25


def _replaced(day: pa.Table, name: str, column: pa.Array) -> pa.Table:
    return day.set_column(day.column_names.index(name), name, column)


FAULTS: dict[str, Callable[[pa.Table], pa.Table]] = {
    "one-class labels": lambda day: _replaced(day, TARGET, pa.repeat("on time", len(day))),
    "a column gone null": lambda day: _replaced(day, "carrier", pa.nulls(len(day), pa.string())),
    "a unit changed a thousandfold": lambda day: _replaced(day, "distance", pc.multiply(day["distance"], 1000)),
    "a fifth of the rows": lambda day: day.take(list(range(0, len(day), 5))),
    "a day delivered twice": lambda day: pa.concat_tables([day, day]),
}


@dataclass(frozen=True)
class Record:
    """One night on clean data."""

    outcome: Outcome
    seconds: float
    cpu_seconds: float
    bytes_per_partition: float


class Feed:
    """A source that gains a partition a night, and the pipeline that reads it."""

    def __init__(self, folder: Path) -> None:
        self.source, self.store, self._table = folder / "flights", folder / "store", flights()
        self._accepted: list[str] = []

    def night(self, day: date) -> Record:
        """Deliver a day and run. An operator accepts a false alarm in time for the next night."""
        self._deliver(day, self._rows(day))
        started, cpu_started = time.perf_counter(), time.process_time()
        outcome = self._run(day)
        seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
        if _names(outcome, day):
            self._accepted.append(_partition(day))
        size = sum(file.stat().st_size for file in self.store.rglob("*") if file.is_file())
        return Record(outcome, seconds, cpu_seconds, size / ((day - FIRST_DAY).days + 1))

    def catches(self, day: date, fault: str) -> bool:
        """Whether a spoilt delivery of a day breaks the run by name, and leaves the registry as it was."""
        registry = Registry(self.store / "models")
        before = registry.head()
        self._deliver(day, FAULTS[fault](self._rows(day)))
        return _names(self._run(day), day) and registry.head() == before

    def loss_against_scratch(self, day: date, outcome: Outcome) -> float:
        """The log loss of that night's candidate over that of one trained from scratch, on the same holdout."""
        with Night(self._config, as_of=day, engine=DaskEngine()) as replay:
            return outcome.metrics["log_loss"] / replay.evaluate().metrics["log_loss"]

    @property
    def _config(self) -> Config:
        return Config(source=str(self.source), target=TARGET, store=str(self.store), ingest={"accept": self._accepted})

    def _rows(self, day: date) -> pa.Table:
        return self._table.filter(pc.field("date") == day).drop_columns("date")

    def _deliver(self, day: date, rows: pa.Table) -> None:
        (folder := self.source / _partition(day)).mkdir(parents=True, exist_ok=True)
        pq.write_table(rows, folder / "flights.parquet")

    def _run(self, day: date) -> Outcome:
        now = datetime(day.year, day.month, day.day, 2, tzinfo=UTC) + timedelta(1)
        with Night(self._config, now=now, engine=DaskEngine()) as night:
            return run_steps(night, lambda step: step(night))


def year(workloads: Workloads) -> Iterator[Result]:
    records, caught, losses = [], {fault: [] for fault in FAULTS}, []
    with workloads.scratch() as scratch:
        feed = Feed(scratch)
        for number in range(1, max(round(NIGHTS * min(workloads.scale, 1)), SETTLED + 1) + 1):
            day = FIRST_DAY + timedelta(number - 1)
            for fault in FAULTS if number % FAULT_EVERY == 0 else ():
                caught[fault].append(feed.catches(day, fault))
            records.append(feed.night(day))
            if number % COMPARE_EVERY == 0 and records[-1].outcome.metrics:
                losses.append(feed.loss_against_scratch(day, records[-1].outcome))

    work = f"flights, {len(records)} nights"
    broken = sum(record.outcome.status is Status.BROKEN for record in records)
    yield Figure(f"{work}: broken on clean data", f"{broken} nights", broken / len(records), at_most=0.02)
    yield from _creep(work, records[SETTLED:][:STRETCH], records[-STRETCH:])
    yield Figure(f"{work}: log loss over from-scratch", f"worst of {len(losses)} nights", max(losses), at_most=1.01)
    for fault, dates in caught.items():
        found = f"caught on {sum(dates)} of {len(dates)} dates"
        yield Figure(f"{work}: {fault}", found, sum(dates) / len(dates), at_least=1)


def _creep(work: str, early: list[Record], late: list[Record]) -> Iterator[Result]:
    for name, of, unit in (
        ("a night's time", lambda record: record.seconds, "s"),
        ("a night's CPU time", lambda record: record.cpu_seconds, "s"),
        ("the store per partition", lambda record: record.bytes_per_partition / 1024, "KiB"),
    ):
        before, after = median(map(of, early)), median(map(of, late))
        yield Figure(f"{work}: {name}", f"{before:.3g} {unit} early, {after:.3g} {unit} late", after / before, CREEP)


def _partition(day: date) -> str:
    return f"date={day}"


def _names(outcome: Outcome, day: date) -> bool:
    return outcome.status is Status.BROKEN and _partition(day) in outcome.reason
