"""Workers must run the very code that the driver does, or its partials would not unpickle there."""

from collections.abc import Callable, Mapping

from dnb.errors import DnbError


def build_reporter() -> Callable[[], str]:
    """A function that says which dnb a process has. Being local, it travels by value, and so runs without dnb."""

    def report() -> str:
        import hashlib
        import importlib.util
        from pathlib import Path

        found = importlib.util.find_spec("dnb")
        if found is None or found.origin is None:
            return "no dnb"
        code = b"".join(file.read_bytes() for file in sorted(Path(found.origin).parent.rglob("*.py")))
        version = getattr(importlib.import_module("dnb"), "__version__", "")
        return f"dnb {version} (build {hashlib.sha256(code).hexdigest()[:8]})"

    return report


def check_builds(builds: Mapping[str, str]) -> None:
    """Raise if any process, by name, reports another build than this one."""
    ours = build_reporter()()
    if wrong := sorted(name for name, build in builds.items() if build != ours):
        others = f" (and {len(wrong) - 1:,} more)" if len(wrong) > 1 else ""
        raise DnbError(
            f"{wrong[0]}{others} has {builds[wrong[0]]}, and this machine has {ours}. Install the same wheel "
            "there, or use one image for all, and restart it."
        )
