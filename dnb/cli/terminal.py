"""Results go to standard output, and progress to standard error."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

from dnb.errors import printable
from dnb.progress import Advance, Progress, log_progress

Block = Any  # a line of text, or a table. Rich is imported when it is needed, so that `--help` stays quick.


def table(headings: Sequence[str], rows: Sequence[Iterable[object]], most: int = 100, labels: int = 1) -> Block:
    """A table of up to `most` rows. The first `labels` columns hold names, and the rest figures."""
    from rich.table import Table

    grid = Table(box=None, padding=(0, 0, 0, 2))
    for index, heading in enumerate(headings):
        grid.add_column(printable(heading), justify="left" if index < labels else "right", overflow="fold")
    for row in rows[:most]:
        grid.add_row(*(printable(str(cell) if at < labels else figure(cell)) for at, cell in enumerate(row)))
    if len(rows) > most:
        grid.add_row(f"and {len(rows) - most:,} more")
    return grid


def figure(value: object) -> str:
    """A number as a table shows it."""
    if value is None:
        return "-"
    return f"{value:.4f}" if isinstance(value, float) else str(value)


def run_job(job: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    """Call one of the library's jobs, with its progress shown, and on a LocalCluster if it is large."""
    from dnb.engines.choice import ChosenEngine

    with ChosenEngine(options.get("engine"), options.get("cluster"), own_cluster=True, progress=watcher()) as engine:
        return job(**{**options, "cluster": engine})


def watcher() -> Progress:
    """Progress as a bar in a terminal, and as plain lines anywhere else."""
    return _bar if sys.stderr.isatty() else log_progress


def show(*blocks: Block) -> None:
    """Print lines and tables. Nothing in them is read as markup."""
    from rich.console import Console

    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200)
    for before, block in pairwise(["", *blocks]):
        if not (isinstance(before, str) and isinstance(block, str)):
            console.line()
        console.print(printable(block) if isinstance(block, str) else block, soft_wrap=isinstance(block, str))


def show_json(values: Mapping[str, Any] | list[Any]) -> None:
    """Print JSON. A label of a type that JSON lacks is written as text."""
    print(json.dumps(values if isinstance(values, list) else dict(values), indent=2, default=str))


def show_result(result: Mapping[str, Any], summary: Callable[[Any], Iterable[Block]], as_json: bool) -> None:
    """Print a result's summary, or all of it as JSON."""
    if as_json:
        show_json(result)
    else:
        show(*summary(result))


@contextmanager
def _bar(title: str, rows: int | None) -> Iterator[Advance]:
    from rich import console, progress

    name = progress.SpinnerColumn(), progress.TextColumn("{task.description}", markup=False)
    columns = *name, progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeElapsedColumn()
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task(title, total=rows)
        yield lambda more: bar.advance(task, more)
