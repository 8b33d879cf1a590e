"""Results as Markdown or JSON, with the hardware and versions that gave them."""

import json
import os
import platform
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks.results import GIB, Result

LIBRARIES = ("dnb", "dask", "numba", "numpy", "pyarrow", "polars", "duckdb", "scikit-learn", "lightgbm")
COLUMNS = ("work", "dnb", "peer", "decode floor", "ratio", "target", "result")
VERDICTS = {True: "met", False: "MISSED", None: ""}


def as_markdown(results: Sequence[Result]) -> str:
    versions = ", ".join(f"{name} {number}" for name, number in _versions().items())
    heading = [f"{_hardware()}.", "", f"{versions}.", "", _line(COLUMNS), _line("---" for _ in COLUMNS)]
    return "\n".join([*heading, *map(as_row, results)])


def as_row(result: Result) -> str:
    cells = {"work": result.work, "result": VERDICTS[result.met], **result.cells()}
    return _line(cells.get(column, "") for column in COLUMNS)


def as_json(results: Sequence[Result]) -> str:
    rows = [{**asdict(result), "ratio": result.ratio, "met": result.met} for result in results]
    return json.dumps({"hardware": _hardware(), "versions": _versions(), "results": rows}, indent=2) + "\n"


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
