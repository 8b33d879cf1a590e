"""Processes that the tests start, and a pipeline's folder on S3."""

import io
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from dnb.pipeline.registry import Registry
from tests.support import chain

ROOT = Path(__file__).resolve().parents[2]
BUCKET = "dnb"
DNB = [sys.executable, "-m", "dnb"]
DRIVER = [sys.executable, Path(__file__).with_name("driver.py")]
PATIENCE = 300  # seconds, so that a hang ends as a failure


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name}, which `make programs` installs")


class Process:
    def __init__(self, popen, log):
        self.popen, self.log = popen, log

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def until(self, condition):
        """The first true value of `condition`, for which the process must keep running."""
        deadline = time.monotonic() + PATIENCE
        while not (found := condition()):
            assert self.popen.poll() is None, self.output
            assert time.monotonic() < deadline, self.output
            time.sleep(0.25)
        return found


class Shell:
    """Runs commands in a scratch folder, and keeps what each printed there."""

    def __init__(self, folder, environment):
        self.folder, self.environment = folder, environment

    def having(self, **environment):
        return Shell(self.folder, self.environment | environment)

    @contextmanager
    def start(self, *command):
        log = self.folder / f"{uuid.uuid4().hex}.log"
        with log.open("wb") as file:
            popen = subprocess.Popen(
                list(map(str, command)),
                cwd=self.folder,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        try:
            yield Process(popen, log)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(popen.pid, signal.SIGKILL)  # SeaweedFS takes 30 seconds to obey SIGTERM.
            popen.wait()

    def run(self, *command, expect=0):
        with self.start(*command) as process:
            with suppress(subprocess.TimeoutExpired):
                process.popen.wait(PATIENCE)
            assert process.popen.returncode == expect, process.output
            return process.output


class Project:
    """Six days of labelled rows under a prefix of its own, and a config that trains on them and scores them."""

    def __init__(self, s3, folder, *tables, days=6):
        self.s3, self.root = s3, f"{BUCKET}/{uuid.uuid4().hex}"
        self.config, self.models = folder / f"{self.root.partition('/')[2]}.toml", f"s3://{self.root}/store/models"
        self.config.write_text(
            f'source = "s3://{self.root}/data"\ntarget = "y"\nstore = "s3://{self.root}/store"\n'
            '[train]\nstructure = "tan"\n'
            f'[score]\nsource = "s3://{self.root}/data"\nout = "s3://{self.root}/scores"\n' + "\n".join(tables)
        )
        for day in range(1, days + 1):
            self.add_day(day)

    @property
    def registry(self):
        return Registry(self.models)

    def add_day(self, day, content=None):
        self.s3.pipe_file(f"{self.root}/data/date=2024-01-{day:02}/part.parquet", content or parquet(chain(seed=day)))

    def files(self, under):
        names = self.s3.find(f"{self.root}/{under}")
        return {name: self.s3.cat_file(name) for name in names}

    def scores(self):
        """The rows of each day that has any, as a reader who skips hidden files finds them."""
        days = {}
        for name, content in self.files("scores").items():
            parts = name.removeprefix(f"{self.root}/scores/").split("/")
            if not any(part.startswith(("_", ".")) for part in parts):
                days.setdefault(parts[0], []).extend(
                    pq.read_table(io.BytesIO(content)).drop_columns("scored_at").to_pylist()
                )
        return days


def parquet(table):
    pq.write_table(table, content := io.BytesIO())
    return content.getvalue()
