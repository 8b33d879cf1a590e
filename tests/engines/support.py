"""Tables, processes and misbehaving engines for the tests of clusters."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest

import dnb
from dnb.dataset.reduction import Engine
from tests.support import added, assert_same_model, chain

TABLE = added(chain(1200, classes=3, missing=0.05), number=np.random.default_rng(0).normal(size=1200))
LOOPBACK = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}


def until(condition):
    """Wait for something that must happen. The limit only turns a hang into a failure."""
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def python(*arguments, env=None, **options):
    """A Python process, which is ended afterwards with all that it started."""
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, env={**os.environ, **(env or {})}, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def assert_same_scores(actual, expected):
    assert pq.read_table(actual).equals(pq.read_table(expected))


def assert_same_evaluation(actual, expected):
    assert (actual.rows, actual.confusion, actual.auc) == (expected.rows, expected.confusion, expected.auc)
    assert actual.log_loss == pytest.approx(expected.log_loss, rel=1e-12)


def train_on(engine, data, structure):
    return dnb.train(data, "y", structure=structure, cluster=engine)


def assert_undisturbed(engine, data, structure, folder):
    """Training, scoring and evaluating on `engine` give what they do on this process's threads."""
    model = dnb.train(data, "y", structure=structure)
    assert_same_model(train_on(engine, data, structure), model)
    summary = dnb.score(model, data, folder / "actual", cluster=engine)
    assert summary.predicted == dnb.score(model, data, folder / "expected").predicted
    assert_same_scores(folder / "actual", folder / "expected")
    assert [path.name for path in (folder / "actual").iterdir() if path.suffix != ".parquet"] == ["_SUCCESS"]
    assert_same_evaluation(dnb.evaluate(model, data, cluster=engine), dnb.evaluate(model, data))


@dataclass
class Meddled(Engine):
    """An engine on which each pass folds with `meddle(its number, its fold)`."""

    engine: object
    meddle: object
    passes: int = 0

    def reduce(self, scan, reduction, title):
        self.passes += 1
        return self.engine.reduce(scan, replace(reduction, fold=self.meddle(self.passes, reduction.fold)), title)

    @property
    def progress(self):
        return self.engine.progress
