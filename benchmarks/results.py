"""Measurements, each with its target. A result knows whether it is met and how it reads in the table."""

from dataclasses import dataclass

from benchmarks.measure import Footprint

MIB = 2**20
GIB = 2**30


@dataclass(frozen=True)
class Speed:
    """dnb must be `target` times as fast as a peer."""

    work: str
    seconds: float
    peer: str
    peer_seconds: float
    floor_seconds: float
    target: float

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds

    @property
    def met(self) -> bool:
        return self.ratio >= self.target

    def cells(self) -> dict[str, str]:
        return {
            "dnb": f"{self.seconds:.2f} s",
            "peer": f"{self.peer_seconds:.2f} s, {self.peer}",
            "decode floor": f"{self.floor_seconds:.2f} s",
            "ratio": f"{self.ratio:.1f}x",
            "target": f"{self.target:g}x faster",
        }


@dataclass(frozen=True)
class Memory:
    """dnb must stay under a limit and, given a `baseline` on fewer rows, within `tolerance` of that."""

    work: str
    used: Footprint
    limit_bytes: int
    baseline: Footprint | None = None
    tolerance: float = 0.2

    @property
    def ratio(self) -> float:
        return self.used.peak_bytes / (self.baseline or self.used).peak_bytes

    @property
    def met(self) -> bool:
        return self.used.peak_bytes < self.limit_bytes and abs(self.ratio - 1) <= self.tolerance

    def cells(self) -> dict[str, str]:
        cells = {
            "dnb": f"{self.used.peak_bytes / MIB:.0f} MiB, {self.used.seconds:.1f} s",
            "target": f"under {self.limit_bytes / GIB:g} GiB",
        }
        if self.baseline:
            cells["ratio"] = f"{self.ratio:.2f} of the row above"
            cells["target"] += f", within {self.tolerance:.0%}"
        return cells


Result = Speed | Memory
