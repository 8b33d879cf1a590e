"""What jobs ask of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial

from dnb.dataset.batch import Batch
from dnb.dataset.reduction import FrameScan, Partial, Reduction, Result, Scan, chained, unchanged
from dnb.progress import Progress


class Engine(ABC):
    """Runs passes. `title` names a pass to whoever watches its progress."""

    progress: Progress
    driver_threads = 1  # how many threads the work between passes may use

    @abstractmethod
    def reduce(self, scan: Scan | FrameScan, reduction: Reduction[Partial, Result], title: str) -> Result:
        """Fold every piece, and merge the partials in a tree."""

    def map(self, scan: Scan | FrameScan, function: Callable[[Iterable[Batch]], Result], title: str) -> list[Result]:
        """Apply `function` to disjoint streams of batches that cover the scan."""
        listing: Reduction[list[Result], list[Result]] = Reduction(partial(_listed, function), chained, unchanged)
        return self.reduce(scan, listing, title)

    def working(self, title: str) -> AbstractContextManager[object]:
        """Show that the driver is at work between passes."""
        return self.progress(title, None)


def _listed(function: Callable[[Iterable[Batch]], Result], batches: Iterable[Batch]) -> list[Result]:
    return [function(batches)]
