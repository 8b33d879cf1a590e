"""Whole processes that do next to nothing."""

import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pyarrow.parquet as pq

from benchmarks.everywhere.tables import SEED
from benchmarks.measure import best, watched
from benchmarks.results import Figure, Latency, Result
from benchmarks.workloads import LABEL, SHAPES, Network, Workloads

_DNB = sys.executable, "-m", "dnb"


def measure(workloads: Workloads) -> Iterator[Result]:
    yield Latency("`dnb --help`", best(lambda: watched(*_DNB, "--help")), 0.3)
    with workloads.scratch() as scratch, patch.dict(os.environ, NUMBA_CACHE_DIR=str(scratch / "kernels")):
        rows = Network(replace(SHAPES["mixed"], seed=SEED)).sample(1000, np.random.default_rng(SEED))
        pq.write_table(rows, data := scratch / "rows.parquet")
        train = *_DNB, "train", data, "--target", LABEL, "--out", scratch / "model.dnb"
        yield Latency("`mixed`, 1,000 rows: the first `dnb train`, which compiles", watched(*train)[0].seconds, 20)
        yield Latency("`mixed`, 1,000 rows: `dnb train`", best(lambda: watched(*train)), 2.5)
        score = *_DNB, "score", scratch / "model.dnb", data, "--out", scratch / "scores", "--overwrite"
        own, least = best(lambda: watched(*score)), best(lambda: watched(sys.executable, "-c", "import numba, pyarrow"))
        work = "`mixed`, 1,000 rows: `dnb score`, over importing numba and pyarrow"
        yield Figure(work, f"{own:.2f} s, against {least:.2f} s", own / least, at_most=2.5)
