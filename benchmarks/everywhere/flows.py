"""A pipeline's first night, which ingests, trains, gates, publishes and scores: alone, and as a Prefect flow."""

import re
import sys
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import servers
from benchmarks.everywhere import ways
from benchmarks.measure import briefly, watched
from benchmarks.results import Contest, Result
from benchmarks.workloads import LABEL, Table, Workloads
from dnb.pipeline.config import load_config
from dnb.pipeline.night import Night
from dnb.pipeline.outcome import Outcome, Status
from dnb.pipeline.run import run_alone


def nights(workloads: Workloads, table: Table, store: servers.DistantStore) -> Iterator[Result]:
    """No peer does this, so the flow is best compared with the run alone."""
    if not re.search(workloads.only, f"{table}, the flows"):
        return
    with workloads.scratch() as scratch, servers.prefect():
        from dnb_flows.flows import pipeline

        for place, way in {"Parquet": ways.parquet(table, scratch), "S3": ways.s3(store, table, scratch)}.items():
            floor = briefly(way.rows.decode)
            for name, run in {"without Prefect": _alone, "through Prefect": pipeline}.items():
                night = partial(_first_night, run, way, scratch / "dnb.toml")
                night()
                yield Contest(f"{table}, the flows, {place}: a first night of tan, {name}", briefly(night), floor)
            store_url = load_config(scratch / "dnb.toml").store
            status = partial(watched, sys.executable, "-m", "dnb", "status", store_url)
            yield Contest(f"{table}, the flows, {place}: `dnb status`", briefly(status))


def _alone(config: str) -> Outcome:
    with Night(load_config(config)) as night:
        return run_alone(night)


def _first_night(run: Callable[[str], Outcome], way: ways.Library, config: Path) -> None:
    folder = f"{way.out}/{uuid.uuid4().hex}"
    config.write_text(
        f"source = '{way.data}'\ntarget = '{LABEL}'\nstore = '{folder}/store'\n[train]\nstructure = 'tan'\n"
        f"[score]\nsource = '{way.data}'\nout = '{folder}/scores'\n"
    )
    if (outcome := run(str(config))).status is not Status.PUBLISHED:
        raise RuntimeError(f"The night was meant to publish, but ended as {outcome}.")
