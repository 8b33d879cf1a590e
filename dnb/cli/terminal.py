"""Results go to standard output, and progress to standard error."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

from rich import progress
from rich.console import Console
from rich.table import Table

from dnb.errors import printable
from dnb.progress import Advance, Progress, log_progress


def run_job(job: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    """Call one of the library's jobs, with its progress shown, and on a LocalCluster if it is large."""
    from dnb.engines.choice import ChosenEngine

    with ChosenEngine(options.get("engine"), options.get("cluster"), own_cluster=True, progress=watcher()) as engine:
        return job(**{**options, "cluster": engine})


def watcher() -> Progress:
    """Progress as a bar in a terminal, and as plain lines anywhere else."""
    return _bar if sys.stderr.isatty() else log_progress


def show(*blocks: str | Table) -> None:
    """Print lines and tables. Nothing in them is read as markup."""
    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200)
    for before, block in pairwise(["", *blocks]):
        if isinstance(before, Table) or isinstance(block, Table):
            console.line()
        if isinstance(block, Table):
            console.print(block)
        else:
            console.print(printable(block), soft_wrap=True)


def show_json(values: Mapping[str, Any]) -> None:
    """Print JSON. A label of a type that JSON lacks is written as text."""
    print(json.dumps(dict(values), indent=2, default=str))


@contextmanager
def _bar(title: str, rows: int | None) -> Iterator[Advance]:
    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(title, total=rows)
        yield lambda more: bar.advance(task, more)
