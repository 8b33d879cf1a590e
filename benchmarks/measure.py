"""How time and memory are measured. The rules are the same for dnb and for its peers."""

import json
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from numba.core.event import install_recorder

REPEATS = 3
SAMPLE_SECONDS = 0.02
PATIENCE_SECONDS = 1.5


def once(work: Callable[[], object]) -> float:
    """The seconds of one run, with the garbage collector left on."""
    return timeit.timeit(work, setup="gc.enable()", number=1)


def best(work: Callable[[], object]) -> float:
    """The seconds of the fastest of a few runs, after an untimed one."""
    work()
    return min(once(work) for _ in range(REPEATS))


def briefly(work: Callable[[], object]) -> float:
    """The seconds of the fastest of a few runs, or of the only one if it takes long and compiles no kernel."""
    with install_recorder("numba:compile") as compiled:
        times = [once(work)]
    if compiled.buffer:
        times = [once(work)]
    while len(times) <= REPEATS and sum(times) < PATIENCE_SECONDS:
        times.append(once(work))
    return min(times)


@dataclass(frozen=True)
class Footprint:
    seconds: float
    peak_bytes: int


def footprint(*arguments: str | Path) -> Footprint:
    """Run `benchmarks.job` in a fresh process, for the peak resident memory of it and its children.

    Sampling sees the children but can miss a spike; the job's own high-water mark is the reverse.
    The larger of the two counts.
    """
    whole, output = watched(sys.executable, "-m", "benchmarks.job", *arguments)
    report = json.loads(output.splitlines()[-1])
    return Footprint(report["seconds"], max(whole.peak_bytes, report["peak_bytes"]))


def watched(*command: str | Path) -> tuple[Footprint, str]:
    """Run a command, for its time as a whole process and the most memory seen in use; and what it printed."""
    sampled, start = 0, time.perf_counter()
    printing = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], **printing) as child:
        process = psutil.Process(child.pid)
        while child.returncode is None:
            sampled = max(sampled, _resident_bytes(process))
            with suppress(subprocess.TimeoutExpired):
                output, _ = child.communicate(timeout=SAMPLE_SECONDS)
    if child.returncode:
        raise RuntimeError(f"{command} failed:\n{output}")
    return Footprint(time.perf_counter() - start, sampled), output


def _resident_bytes(process: psutil.Process) -> int:
    try:
        return sum(member.memory_info().rss for member in [process, *process.children(recursive=True)])
    except psutil.NoSuchProcess:
        return 0
