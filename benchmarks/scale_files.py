"""Many small files, locally and on an S3 server on loopback."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import dnb
from benchmarks import servers
from benchmarks.measure import once
from benchmarks.results import Figure, LeftOut, Result
from benchmarks.rows import Parquet
from benchmarks.workloads import LABEL, SEED, SHAPES, Network, Workloads

FILES = 20_000
ROWS_PER_FILE = 500


def local(workloads: Workloads) -> Iterator[Result]:
    files = _files(workloads)
    with workloads.scratch() as scratch, dnb.local_cluster():
        for name, content in files.items():
            (scratch / name).write_bytes(content)
        _train(f"{scratch}/{min(files)}")
        seconds, floor = once(lambda: _train(str(scratch))), once(Parquet(list(scratch.iterdir())).decode)
    found = f"{seconds:.1f} s; decoding takes {floor:.1f} s"
    yield Figure(f"{len(files):,} files: NB train, ms per file", found, seconds * 1e3 / len(files))


def on_s3(workloads: Workloads) -> Iterator[Result]:
    """The server and its proxy share the cores, so it is the number of requests that carries over."""
    files = _files(workloads)
    work = f"{len(files):,} files on S3: NB train, requests per file"
    if not servers.has_s3():
        yield LeftOut(work, servers.NO_S3)
        return
    with servers.distant_s3() as store, dnb.local_cluster():
        folder = store.upload(files, "small-files")
        _train(f"{folder}/{min(files)}")
        store.requests()
        seconds, requests = once(lambda: _train(folder)), store.requests()
    found = f"{seconds:.1f} s; " + ", ".join(f"{count:,} {method}" for method, count in requests.items())
    yield Figure(work, found, sum(requests.values()) / len(files))


def _files(workloads: Workloads) -> dict[str, bytes]:
    sink = pa.BufferOutputStream()
    pq.write_table(Network(SHAPES["categorical"]).sample(ROWS_PER_FILE, np.random.default_rng(SEED)), sink)
    names = (f"part-{at:05}.parquet" for at in range(math.ceil(FILES * workloads.scale)))
    return dict.fromkeys(names, sink.getvalue().to_pybytes())


def _train(data: str) -> None:
    dnb.train(data, LABEL, structure="nb")
