"""A night's training on 5% new files, against a rebuild."""

import shutil
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import dnb
from benchmarks.measure import REPEATS, once
from benchmarks.results import Figure, Result
from benchmarks.workloads import LABEL, SEED, SHAPES, Network, Table, Workloads
from dnb.engines.choice import active_client
from dnb.engines.dask.engine import DaskEngine
from dnb.pipeline.config import Config
from dnb.pipeline.night import Night

NEW_SHARE = 0.05
TARGET = 8


def incremental(workloads: Workloads) -> Iterator[Result]:
    with workloads.linked("categorical") as table, workloads.scratch() as scratch:
        _double(table)
        for structure in ("auto", "tan"):
            config = Config(
                source=str(table.path), target=LABEL, store=str(scratch / structure), train={"structure": structure}
            )
            with dnb.local_cluster():
                (nightly, nightly_cpu), (rebuild, rebuild_cpu) = _night_and_rebuild(table, config, scratch)
                plain = once(partial(dnb.train, str(table.path), LABEL, structure=structure))
            work = f"{table}: {structure} training step, {NEW_SHARE:.0%} new files"
            yield Figure(work, f"{nightly:.2f} s, a rebuild {rebuild:.2f} s", rebuild / nightly, at_least=TARGET)
            found = f"{nightly_cpu:.2f} s, a rebuild {rebuild_cpu:.2f} s"
            yield Figure(f"{work}, CPU time", found, rebuild_cpu / nightly_cpu)
            # A rebuild also fills the store, which a training by hand does not.
            yield Figure(f"{work}, against `dnb train`", f"{nightly:.2f} s, against {plain:.2f} s", plain / nightly)


def _double(table: Table) -> None:
    """Add as many rows again. They are drawn afresh, since the checks would take a copy for a second delivery."""
    network = Network(SHAPES[table.shape])
    for part, file in enumerate(table.files):
        rows = network.sample(pq.read_metadata(file).num_rows, np.random.default_rng([SEED, 1, part + 1]))
        pq.write_table(rows, table.path / f"second-{part:04}.parquet")


def _night_and_rebuild(table: Table, config: Config, scratch: Path) -> list[tuple[float, float]]:
    """The best night from one and the same store, and a rebuild. The first training warms both up."""
    new = table.files[-max(round(NEW_SHARE * len(table.files)), 1) :]
    for file in new:
        file.rename(scratch / file.name)
    _train(config)
    for file in new:
        (scratch / file.name).rename(file)

    nights = []
    for repeat in range(REPEATS):
        store = shutil.copytree(config.store, f"{config.store}-{repeat}")
        nights.append(_train(config.model_copy(update={"store": store}), expected="counted only new files"))
    return [min(nights), _train(config.model_copy(update={"store": f"{config.store}-empty"}))]


def _train(config: Config, expected: str = "rebuilt") -> tuple[float, float]:
    """The seconds, by the clock and of CPU, that the training step takes once the files are ingested."""
    with Night(config, engine=DaskEngine(active_client())) as night:
        night.ingest()
        started = time.process_time()
        seconds = once(night.train)
        if not any(expected in note for note in night.notes):
            raise RuntimeError(f"The night was meant to say {expected!r}, but said {night.notes}.")
        return seconds, time.process_time() - started
