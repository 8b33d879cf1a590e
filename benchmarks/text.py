"""Text: a big CSV against Polars, and messages against scikit-learn."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

import dnb
from benchmarks import peers
from benchmarks.measure import best, footprint, once
from benchmarks.results import GIB, Memory, Result, Speed
from benchmarks.rows import Csv, Parquet
from benchmarks.workloads import LABEL, SEED, Workloads

_MESSAGES = 1_000_000
_WORDS = 50_000
_CSV_FILES = 3  # of the table's


def csv_train(workloads: Workloads, *, shape: str) -> Iterator[Result]:
    """All of training must take no longer than Polars takes to read the file and make the count tables."""
    with workloads.scratch() as scratch:
        path, rows = write_csv(workloads.table(shape).files[:_CSV_FILES], scratch / "rows.csv")
        with dnb.local_cluster():
            seconds = best(lambda: dnb.train(path, target=LABEL, structure="nb"))
        schema = pq.read_schema(workloads.table(shape).files[0])
        columns = [[name] for name in schema.names if name != LABEL]
        peer, parse = best(lambda: peers.polars_counts(Csv(path, schema), columns)), best(lambda: _parse(path))
    work = f"`{shape}` as CSV, {rows / 1e6:g}M rows: NB train"
    yield Speed(work, seconds, "Polars: count tables only", peer, parse, target=1)


def csv_memory(workloads: Workloads) -> Iterator[Result]:
    """Three times the rows must take the same memory."""
    files, baseline = workloads.table("categorical").files[:_CSV_FILES], None
    for copies in (1, 3):
        with workloads.scratch() as scratch:
            path, rows = write_csv(files * copies, scratch / "rows.csv")
            used = footprint("train", path, LABEL, "nb", scratch / "model.dnb")
        yield Memory(f"`categorical` as CSV, {rows / 1e6:g}M rows: NB train, peak memory", used, GIB, baseline)
        baseline = used


def words_train(workloads: Workloads) -> Iterator[Result]:
    count = math.ceil(_MESSAGES * workloads.scale)
    with workloads.scratch() as scratch:
        pq.write_table(messages(count), path := scratch / "messages.parquet", row_group_size=1 << 16)
        with dnb.local_cluster():
            seconds = best(lambda: dnb.train(path, target=LABEL, structure="nb", text="text"))
        peer_seconds, floor = (
            once(lambda: peers.multinomial_nb(Parquet([path]), "text")),
            best(lambda: pq.read_table(path)),
        )
    yield Speed(
        f"{count / 1e6:g}M messages: NB train", seconds, "CountVectorizer, MultinomialNB", peer_seconds, floor, 3
    )


def messages(count: int, seed: int = SEED) -> pa.Table:
    """About 15 long-tailed words each. One word in a hundred is not ASCII, and the classes favour different ones."""
    rng = np.random.default_rng(seed)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyzT"))
    words = ["".join(rng.choice(letters, rng.integers(2, 9))) + "é" * (at % 100 == 99) for at in range(_WORDS)]
    spam, sizes = rng.random(count) < 0.15, rng.poisson(15, count)
    ranks = (_WORDS ** rng.random(sizes.sum())).astype(np.int64) - 1
    chosen = pa.array(words).take(ranks ^ (np.repeat(spam, sizes) & (ranks % 8 < 2)))
    text = pc.binary_join(pa.ListArray.from_arrays(np.append(0, np.cumsum(sizes)), chosen), " ")
    return pa.table({"text": text, LABEL: np.where(spam, "spam", "ham")})


def write_csv(files: list[Path], path: Path, quoting: str = "none") -> tuple[Path, int]:
    with csv.CSVWriter(path, pq.read_schema(files[0]), write_options=csv.WriteOptions(quoting_style=quoting)) as writer:
        for file in files:
            writer.write_table(pq.read_table(file))
    return path, sum(pq.read_metadata(file).num_rows for file in files)


def _parse(path: Path) -> None:
    for _ in csv.open_csv(path, parse_options=csv.ParseOptions(newlines_in_values=True)):
        pass
