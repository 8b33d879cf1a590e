"""A source that gains files night by night, and the pipeline that reads it."""

import shutil
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pyarrow as pa

import dnb
from dnb.engines.dask.engine import DaskEngine
from dnb.io.parquet import scan as file_scan
from dnb.io.parquet import source as files
from dnb.pipeline.config import Config
from dnb.pipeline.night import Night
from dnb.pipeline.registry import Registry
from dnb.pipeline.run import run_steps
from tests.support import added, chain, write

HOW = "The model was rebuilt", "Training counted"


def date_of(day):
    return date(2024, 1, 1) + timedelta(day)


def partition(day):
    return f"date={date_of(day)}"


def rows_of(seed, rows=400, **options):
    """Text columns only, some cells missing."""
    return chain(rows, **{"missing": 0.05, **options}, seed=seed)


def with_amount(table, seed, scale=1.0):
    """With a column of numbers that depends on the label."""
    shift = table["y"].to_numpy() == "c001"
    return added(table, amount=scale * np.random.default_rng(seed).lognormal(shift, 1).round(1))


def filled(table, name, value):
    return added(table, **{name: pa.repeat(pa.scalar(value, table[name].type), len(table))})


class Feed:
    """By default its days are date partitions. With `dated=False` they are plain files, with a `date` column."""

    def __init__(self, folder, structure="nb", *, dated=True, **settings):
        self.source, self.store, self.dated, self.days = folder / "source", folder / "store", dated, {}
        self.settings = {"train": {"structure": structure}, "gate": {"periods": 2}} | (
            {} if dated else {"time": "date"}
        )
        self.set(**settings)

    def set(self, **settings):
        for key, value in settings.items():
            self.settings[key] = self.settings.get(key, {}) | value if isinstance(value, dict) else value

    @property
    def config(self):
        return Config(source=str(self.source), target="y", store=str(self.store), **self.settings)

    def name(self, day):
        return partition(day) if self.dated else f"{date_of(day)}.parquet"

    def deliver(self, day, table):
        self.days[day] = added(table, date=pa.repeat(date_of(day), len(table)))
        if self.dated:
            return write(self.source / self.name(day) / "part.parquet", table)
        return write(self.source / self.name(day), self.days[day])

    def fill(self, days, make=rows_of):
        for day in days:
            self.deliver(day, make(day))
        return self

    def remove(self, day):
        del self.days[day]
        path = self.source / self.name(day)
        shutil.rmtree(path) if self.dated else path.unlink()

    def night(self, after=None, **options):
        """By default, the night after the newest day."""
        day = date_of(1 + (max(self.days, default=0) if after is None else after))
        now = datetime(day.year, day.month, day.day, 2, tzinfo=UTC)
        return Night(self.config, now=now, engine=DaskEngine(), **options)

    def run(self, after=None):
        with self.night(after) as night:
            return run_steps(night, lambda step: step(night))

    def train(self):
        """Tonight's candidate, and how it was made."""
        with self.night() as night:
            return dnb.Model(night.train()), " ".join(note for note in night.notes if note.startswith(HOW))

    def from_scratch(self, days):
        """Trained without the pipeline."""
        options = {key: value for key, value in self.settings["train"].items() if key not in ("window", "forget")}
        rows = pa.concat_tables([self.days[day] for day in days], promote_options="default")
        return dnb.train(rows, "y", time="date" if self.dated else self.settings["time"], **options)

    @property
    def head(self):
        return Registry(self.store / "models").head()


def watch_files(monkeypatch):
    """A set that gains the name of each file whose footer or rows are read from now on."""
    opened, read_footer, read_batches = set(), files.read_footer, file_scan.read_batches

    def footer(filesystem, file):
        opened.add(file.name)
        return read_footer(filesystem, file)

    def batches(stored, span, *arguments, **options):
        opened.add(span.file.name)
        return read_batches(stored, span, *arguments, **options)

    monkeypatch.setattr(files, "read_footer", footer)
    monkeypatch.setattr(file_scan, "read_batches", batches)
    return opened
