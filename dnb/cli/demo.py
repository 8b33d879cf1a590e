"""The demo: will a flight out of New York arrive late, given what is known before it leaves?

The data is Hadley Wickham's `nycflights13` (CC0), from the US Bureau of Transportation Statistics.
"""

import zipfile
from datetime import date
from importlib.metadata import distribution

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dnb.cli import summaries, terminal
from dnb.data.memory import MemorySource
from dnb.jobs.describe import describe
from dnb.jobs.evaluate import evaluate
from dnb.jobs.options import TrainOptions
from dnb.jobs.train import train

FIRST_TEST_DAY = date(2013, 11, 1)
_LATE_MINUTES = 15
_KNOWN_BEFORE = ["carrier", "origin", "dest", "distance", "sched_dep_time", "sched_arr_time"]


def flights() -> pa.Table:
    """The flights of 2013. Those that never arrived have no label."""
    # The package cannot be imported without pkg_resources, but its file can be read where it lies.
    archive = distribution("nycflights13").locate_file("nycflights13/data/flights.csv.zip")
    with zipfile.ZipFile(str(archive)) as files, files.open("flights.csv") as file:
        raw = pyarrow.csv.read_csv(file)
    parts = [raw[part].cast(pa.string()) for part in ("year", "month", "day")]
    day = pc.strptime(pc.binary_join_element_wise(*parts, "-"), "%Y-%m-%d", "s")
    return pa.table(
        {
            "date": day.cast(pa.date32()),
            "weekday": pc.take(["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"], pc.day_of_week(day)),
            **{name: raw[name] for name in _KNOWN_BEFORE},
            "arrival": pc.if_else(pc.greater(raw["arr_delay"], _LATE_MINUTES), "late", "on time"),
        }
    )


def run(cluster: str | None) -> None:
    """Train on the earlier flights, and evaluate on the later ones."""
    table = flights()
    held_out = pc.field("date") >= FIRST_TEST_DAY
    split = f"the flights from {FIRST_TEST_DAY} on, all later than those in training"
    terminal.show(f"Will a flight out of New York arrive over {_LATE_MINUTES} minutes late?", "")
    with terminal.engine(cluster) as engine:
        network = train(MemorySource(table.filter(~held_out)), TrainOptions("arrival", time="date"), engine)
        evaluation = evaluate(network, MemorySource(table.filter(held_out)), None, engine, split)
    terminal.show(f"Training: the flights of 2013 before {FIRST_TEST_DAY}.", *summaries.model(describe(network), 8))
    terminal.show("", *summaries.evaluation(evaluation))
