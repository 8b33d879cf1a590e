"""A pipeline in a temporary folder, and days of data to feed it."""

import json
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pyarrow as pa

from dnb.engines.dask.engine import DaskEngine
from dnb.pipeline.config import Config
from dnb.pipeline.night import Night
from dnb.pipeline.registry import Registry
from dnb.pipeline.run import run_alone
from tests.support import added, chain, write

NOW = datetime(2024, 3, 1, tzinfo=UTC)


def day(number):
    return date(2024, 1, 1) + timedelta(number)


def partition(number):
    return f"date={day(number)}"


def rows(seed, count=300):
    """Rows that differ from seed to seed, and follow one law."""
    return chain(count, seed=seed)


def with_ids(table, first):
    """`memo` is another value in every row, so a model knows just the values of the rows that it was trained on."""
    ids = first + np.arange(len(table))
    return added(table, id=ids, memo=pa.array([f"row{number}" for number in ids]))


class Pipeline:
    """`settings` are a config's keys. Those given to a run replace them for that run."""

    def __init__(self, folder, **settings):
        self.folder, self.data, self.store = folder, folder / "data", folder / "store"
        self.settings = {"source": str(self.data), "store": str(self.store), "target": "y"} | settings
        self.registry = Registry(self.store / "models")

    def put(self, name, table):
        return write(self.data / name, table)

    def put_days(self, numbers, make=rows):
        for number in numbers:
            self.put(f"{partition(number)}/part.parquet", make(number))

    def night(self, now=NOW, **settings):
        settings = self.settings | settings
        settings["train"] = {"structure": "nb"} | settings.get("train", {})
        return Night(Config(**settings), now=now, engine=DaskEngine())

    def run(self, **settings):
        with self.night(**settings) as night:
            return run_alone(night)

    def model(self, version):
        return self.registry.model(self.registry.head().find(version))

    def document(self, version, name="version"):
        return self.registry.document(self.registry.head().find(version), name)

    def manifest(self):
        return json.loads((self.store / "manifest.json").read_text())


def assert_ended(outcome, status, *phrases):
    assert outcome.status == status, outcome.reason
    for phrase in phrases:
        assert phrase in outcome.reason
