"""Many small files, locally and on an S3 server on loopback."""

import logging
import math
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import dnb
from benchmarks.measure import once
from benchmarks.results import Figure, Result
from benchmarks.workloads import LABEL, SEED, SHAPES, Network, Workloads

FILES = 20_000
ROWS_PER_FILE = 500
BUCKET = "small-files"


def local(workloads: Workloads) -> Iterator[Result]:
    with workloads.scratch() as scratch, dnb.local_cluster():
        content, names = _files(workloads)
        for name in names:
            (scratch / name).write_bytes(content)
        seconds = _train_seconds(scratch, names)
    yield Figure(f"{len(names):,} files: NB train, ms per file", f"{seconds:.1f} s", seconds * 1e3 / len(names))


def on_s3(workloads: Workloads) -> Iterator[Result]:
    """The server is moto, whose own Python takes most of the time. The requests are what carries over."""
    content, names = _files(workloads)
    with _served(content, names) as requests, dnb.local_cluster():
        seconds = _train_seconds(f"s3://{BUCKET}", names)
    found = f"{seconds:.1f} s; " + ", ".join(f"{count:,} {method}" for method, count in requests.most_common())
    yield Figure(f"{len(names):,} files on S3: NB train, requests per file", found, requests.total() / len(names))


def _files(workloads: Workloads) -> tuple[bytes, list[str]]:
    sink = pa.BufferOutputStream()
    pq.write_table(Network(SHAPES["categorical"]).sample(ROWS_PER_FILE, np.random.default_rng(SEED)), sink)
    return sink.getvalue().to_pybytes(), [f"part-{at:05}.parquet" for at in range(math.ceil(FILES * workloads.scale))]


def _train_seconds(folder: Path | str, names: list[str]) -> float:
    """One run, after one on the first file alone."""
    dnb.train(f"{folder}/{names[0]}", LABEL, structure="nb")
    return once(lambda: dnb.train(folder, LABEL, structure="nb"))


@contextmanager
def _served(content: bytes, names: list[str]) -> Iterator[Counter[str]]:
    """Serve the files, and count requests by method."""
    from moto.core import DEFAULT_ACCOUNT_ID
    from moto.s3.models import s3_backends
    from moto.server import ThreadedMotoServer

    requests, store = Counter[str](), s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
    store.create_bucket(BUCKET, "us-east-1")
    for name in names:
        store.put_object(BUCKET, name, content)

    def count(record: logging.LogRecord) -> bool:
        requests.update(re.findall(r"([A-Z]{3,6}) /", record.getMessage()))
        return False

    server, log = ThreadedMotoServer("127.0.0.1", port=0, verbose=False), logging.getLogger("werkzeug")
    log.setLevel(logging.INFO)
    log.addFilter(count)
    server.start()
    try:
        with patch.dict(os.environ, _environment(server.get_host_and_port()[1]), clear=True):
            yield requests
    finally:
        server.stop()
        log.removeFilter(count)
        store.reset()


def _environment(port: int) -> dict[str, str]:
    """Without any real AWS setting."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "FSSPEC_"))} | {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "dummykey",
        "AWS_SECRET_ACCESS_KEY": "dummysecret",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }
