"""Results as Markdown or JSON, with the hardware and versions that gave them."""

import json
import os
import platform
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks.results import GIB, Contest, Result

LIBRARIES = ("dnb-bayes", "dask", "numba", "numpy", "pyarrow", "polars", "duckdb", "scikit-learn", "lightgbm")
COLUMNS = ("work", "dnb", "peer", "decode floor", "ratio", "target", "result")
VERDICTS = {True: "met", False: "MISSED", None: ""}


def as_markdown(by_case: Sequence[Sequence[Result]]) -> str:
    versions = ", ".join(f"{name} {number}" for name, number in _versions().items())
    grids = [grid for results in by_case for grid in _grids([one for one in results if isinstance(one, Contest)])]
    rows = [as_row(one) for results in by_case for one in results if not isinstance(one, Contest)]
    tables = [*grids, *([_table(COLUMNS, rows)] if rows else [])]
    return "\n\n".join([f"{_hardware()}.", f"{versions}.", *tables])


def as_row(result: Result) -> str:
    cells = {"work": result.work, "result": VERDICTS[result.met], **result.cells()}
    return _line(cells.get(column, "") for column in COLUMNS)


def as_json(results: Sequence[Result]) -> str:
    rows = [{**asdict(result), "ratio": result.ratio, "met": result.met} for result in results]
    return json.dumps({"hardware": _hardware(), "versions": _versions(), "results": rows}, indent=2) + "\n"


def _grids(contests: Sequence[Contest]) -> Iterator[str]:
    """Tables of inputs against features. An input joins the first table that has all of its features."""
    inputs: dict[str, dict[str, str]] = {}
    for contest in contests:
        subject, _, feature = contest.work.partition(": ")
        inputs.setdefault(subject, {"floor": f"{contest.floor_seconds or 0:.2g} s"})[feature] = contest.in_brief()
    grids: list[list[list[str]]] = []
    for subject, cells in inputs.items():
        if (grid := next((grid for grid in grids if set(cells) <= set(grid[0])), None)) is None:
            grids.append(grid := [["", *cells]])
        grid.append([subject, *(cells.get(feature, "") for feature in grid[0][1:])])
    for grid in grids:
        head, *body = grid if len(grid) >= len(grid[0]) else zip(*grid, strict=True)
        yield _table(head, map(_line, body))


def _table(head: Sequence[str], lines: Iterable[str]) -> str:
    return "\n".join([_line(head), _line("---" for _ in head), *lines])


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _versions() -> dict[str, str]:
    return {"Python": platform.python_version()} | {name: version(name) for name in LIBRARIES}


def _hardware() -> str:
    memory = psutil.virtual_memory().total / GIB
    return f"{_processor()}, {os.cpu_count()} cores, {memory:.0f} GiB, {platform.system()}"


def _processor() -> str:
    with suppress(OSError):
        if match := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return match[1]
    return platform.processor() or platform.machine()
