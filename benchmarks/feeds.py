"""A source that gains a partition a night, the pipeline that reads it, and the ways in which a delivery goes wrong."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dnb.engines.dask.engine import DaskEngine
from dnb.pipeline.config import Config
from dnb.pipeline.night import Night
from dnb.pipeline.outcome import Outcome, Status
from dnb.pipeline.registry import Registry
from dnb.pipeline.run import run_steps

Spoiler = Callable[[pa.Table], pa.Table]


def replaced(rows: pa.Table, name: str, column: Any) -> pa.Table:
    return rows.set_column(rows.column_names.index(name), name, pa.array(column, rows[name].type))


def spoilers(
    target: str, rare: object, common: object, stray: object, number: str, category: str
) -> dict[str, Spoiler]:
    """Each fault, for a table with those labels and columns."""

    def relabelled(rows: pa.Table, chosen: np.ndarray, label: object) -> pa.Table:
        return replaced(rows, target, pc.if_else(chosen, label, rows[target]).combine_chunks())

    def most_of_the_rare(rows: pa.Table) -> np.ndarray:
        is_rare = np.asarray(pc.fill_null(pc.equal(rows[target], rare), False))
        return is_rare & (np.cumsum(is_rare) % 4 > 0)

    def times(factor: int) -> Spoiler:
        return lambda rows: replaced(rows, number, pc.multiply(rows[number], factor).combine_chunks())

    def shuffled(rows: pa.Table) -> pa.Table:
        return rows.take(np.random.default_rng(0).permutation(len(rows)))

    return {
        "cut to 30% of its rows": lambda rows: shuffled(rows)[: len(rows) * 3 // 10],
        "delivered twice": lambda rows: pa.concat_tables([rows, rows]),
        "a tenth of the rows repeated": lambda rows: pa.concat_tables([rows, rows[: len(rows) // 10]]),
        "labels joined to the wrong rows": lambda rows: replaced(rows, target, shuffled(rows)[target].combine_chunks()),
        "three quarters of a class lost": lambda rows: relabelled(rows, most_of_the_rare(rows), common),
        "one-class labels": lambda rows: relabelled(rows, np.ones(len(rows), bool), common),
        "a stray label": lambda rows: relabelled(rows, np.arange(len(rows)) % 200 == 0, stray),
        "a column gone null": lambda rows: replaced(rows, category, [None] * len(rows)),
        "a column stuck": lambda rows: replaced(rows, category, [rows[category][0].as_py()] * len(rows)),
        "a column zeroed": times(0),
        "a column negated": times(-1),
        "a column a hundred times larger": times(100),
    }


@dataclass
class Feed:
    """`rows_of` gives a day's labelled rows. With `scores`, the next day's rows are scored each night."""

    folder: Path
    target: str
    rows_of: Callable[[date], pa.Table]
    scores: bool = False
    settings: dict[str, Any] = field(default_factory=dict)  # further keys of the config

    def __post_init__(self) -> None:
        self.store, self._accepted = self.folder / "store", list[str]()

    @property
    def config(self) -> Config:
        places = {"source": str(self.folder / "labelled"), "store": str(self.store)}
        score = {"source": str(self.folder / "incoming"), "out": str(self.folder / "scores")} if self.scores else None
        return Config(
            **places | {"target": self.target, "score": score, "ingest": {"accept": self._accepted}} | self.settings
        )

    def deliver(self, day: date, rows: pa.Table | None = None, source: str = "labelled") -> None:
        (folder := self.folder / source / partition(day)).mkdir(parents=True, exist_ok=True)
        pq.write_table(self.rows_of(day) if rows is None else rows, folder / "rows.parquet")

    def run(self, day: date) -> Outcome:
        """The night after a day."""
        now = datetime(day.year, day.month, day.day, 2, tzinfo=UTC) + timedelta(1)
        with Night(self.config, now=now, engine=DaskEngine()) as night:
            return run_steps(night, lambda step: step(night))

    def prepare(self, day: date) -> None:
        """Deliver all that is due by the night after a day."""
        self.deliver(day)
        if self.scores:
            self.deliver(day + timedelta(1), self.rows_of(day + timedelta(1)).drop_columns(self.target), "incoming")

    def night(self, day: date) -> Outcome:
        self.prepare(day)
        return self.accepting(self.run(day), day)

    def accepting(self, outcome: Outcome, day: date) -> Outcome:
        """An operator accepts a false alarm in time for the next night."""
        self._accepted += [partition(day)] * names(outcome, day)
        return outcome

    def catches(self, day: date, spoil: Spoiler) -> bool:
        """Whether a spoilt delivery of a day breaks the run by name, and leaves the registry as it was.

        A store that was fooled is put back, so that one miss does not spoil the nights that follow.
        """
        self.deliver(day, spoil(self.rows_of(day)))
        return self._stops(day, day)

    def misses_a_day(self, day: date) -> bool:
        """Whether the run after a day is broken if the day before it never came."""
        self.deliver(day)
        shutil.rmtree(self.folder / "labelled" / partition(before := day - timedelta(1)))
        found = self._stops(day, before)
        self.deliver(before)
        return found

    def _stops(self, day: date, named: date) -> bool:
        registry = Registry.in_store(self.store)
        before, kept = registry.head(), shutil.copytree(self.store, self.folder / "kept", copy_function=_link)
        found = names(self.run(day), named) and registry.head() == before
        shutil.rmtree(self.store)
        kept.rename(self.store)
        return found

    def loss_against_scratch(self, day: date, outcome: Outcome) -> float | None:
        """The log loss of that night's candidate over that of one trained from scratch, on the same holdout."""
        with Night(self.config, as_of=day, engine=DaskEngine()) as replay:
            metrics = replay.evaluate().metrics
        is_alike = all(metrics[name] == outcome.metrics[name] for name in ("split", "rows"))
        return outcome.metrics["log_loss"] / metrics["log_loss"] if is_alike else None


def _link(source: str, target: str) -> None:
    Path(target).hardlink_to(source)  # A store's files are replaced, and never changed in place.


def partition(day: date) -> str:
    return f"date={day}"


def names(outcome: Outcome, day: date) -> bool:
    return outcome.status is Status.BROKEN and partition(day) in outcome.reason
