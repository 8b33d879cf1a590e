"""Workers must run the very code that the driver does, or its partials would not unpickle there.

The functions made here are local, so that they travel by value, and run on a worker that has no dnb at all.
"""

import pickle
import socket
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle

from dnb.errors import DnbError

_MISMATCH = "{} has {}, and the driver has {}. Install the same wheel there, or use one image for all, and restart it."
MISMATCH_PATTERN = r"RuntimeError: (The .+ has .+, and the driver has dnb .+ restart it\.)"


def build_reporter() -> Callable[[], str]:
    """A function that says which dnb a process has."""

    def report() -> str:
        import hashlib
        import importlib.util
        from pathlib import Path

        found = importlib.util.find_spec("dnb")
        if found is None or found.origin is None:
            return "no dnb"
        package = importlib.import_module("dnb")
        if not hasattr(package, "__build__"):  # Once, since it is the code that was loaded that counts.
            code = b"".join(file.read_bytes() for file in sorted(Path(found.origin).parent.rglob("*.py")))
            vars(package)["__build__"] = hashlib.sha256(code).hexdigest()[:8]
        return f"dnb {getattr(package, '__version__', '')} (build {package.__build__})"

    return report


def check_builds(builds: Mapping[str, str]) -> None:
    """Raise if any process, by name, reports another build than this one."""
    ours = build_reporter()()
    if wrong := sorted(name for name, build in builds.items() if build != ours):
        others = f" (and {len(wrong) - 1:,} more)" if len(wrong) > 1 else ""
        raise DnbError(_MISMATCH.format(wrong[0] + others, builds[wrong[0]], ours))


def guarded(task: Callable[[Any], Any], worker: str) -> Callable[[Any], Any]:
    """A task for workers that cannot be asked beforehand. It checks its own dnb, and only then unpickles the work."""
    report, work, mismatch = build_reporter(), cloudpickle.dumps(task), _MISMATCH
    ours = report()

    def checked(rows: Any) -> Any:
        if (theirs := report()) != ours:
            raise RuntimeError(mismatch.format(f"The {worker} on {socket.gethostname()}", theirs, ours))
        return pickle.loads(work)(rows)

    return checked
