"""One dnb job in a process of its own, which imports no peer. Its last line of output is JSON."""

import json
import resource
import sys
import time
from pathlib import Path

import dnb


def train(data: str, target: str, structure: str, model: str) -> None:
    dnb.train(data, target=target, structure=structure).save(model)


def score(model: str, data: str, out: str) -> None:
    dnb.score(dnb.load(model), data, out=out, overwrite=True)


def high_water_mark() -> int:
    """The most bytes that this process has held, by the kernel's own record."""
    if sys.platform == "linux":  # There, ru_maxrss starts from the peak of the parent process.
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main(command: str, *arguments: str) -> None:
    with dnb.local_cluster():
        start = time.perf_counter()
        {"train": train, "score": score}[command](*arguments)
        seconds = time.perf_counter() - start
    print(json.dumps({"seconds": seconds, "peak_bytes": high_water_mark()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
