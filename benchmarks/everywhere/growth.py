"""Time and peak memory at ten times the rows, the columns and the classes."""

from collections.abc import Iterator

from benchmarks.everywhere import tables, ways
from benchmarks.everywhere.features import FEATURES
from benchmarks.measure import briefly
from benchmarks.results import MIB, Figure, Result
from benchmarks.workloads import Table, Workloads

_ROWS = 500_000
_GROWN = {"rows": (10 * _ROWS, {}), "columns": (_ROWS, {"strings": 300}), "classes": (_ROWS, {"classes": 20})}


def measure(workloads: Workloads) -> Iterator[Result]:
    """Each ratio is of the times, which are from Python. Memory is that of the same job as a command."""
    base = tables.generated(workloads, "categorical", _ROWS)
    grown = {what: tables.generated(workloads, "categorical", rows, **more) for what, (rows, more) in _GROWN.items()}
    for feature in ("train nb", "train tan", "train auto", "score tan", "evaluate"):
        before, held = _costs(workloads, base, feature)
        for what, table in grown.items():
            seconds, peak = _costs(workloads, table, feature)
            found = f"{before:.3g} s to {seconds:.3g} s, {held / MIB:.0f} MiB to {peak / MIB:.0f} MiB"
            yield Figure(f"{base}: {feature}, ten times the {what}", found, seconds / before)


def _costs(workloads: Workloads, table: Table, feature: str) -> tuple[float, int]:
    with workloads.scratch() as scratch:
        FEATURES[feature](table, command := ways.command_line(table, scratch)).ours()
        return briefly(FEATURES[feature](table, ways.parquet(table, scratch)).ours), command.peak_bytes
