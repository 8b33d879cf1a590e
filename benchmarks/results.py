"""Measurements, each with its target. A result knows whether it is met and how it reads in the table."""

from dataclasses import dataclass
from math import inf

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
class Contest:
    """dnb must be twice as fast as the peer, or near the floor; and where `most_floors` is given, within that.

    Under 50 ms, either is met. Work that has no peer is only shown.
    """

    work: str
    seconds: float
    floor_seconds: float | None = None
    peer: str | None = None
    peer_seconds: float = 0.0
    peer_stopped: bool = False  # before it was done, so that the ratio is a lower bound
    most_floors: float | None = None
    peak_bytes: int | None = None

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds

    @property
    def floors(self) -> float:
        return self.seconds / self.floor_seconds if self.floor_seconds else inf

    @property
    def met(self) -> bool | None:
        if self.seconds < 0.05:
            return True
        return self.peer and (self.ratio >= 2 or self.floors <= 1.5) and self.floors <= (self.most_floors or inf)

    def cells(self) -> dict[str, str]:
        over = "over " * self.peer_stopped
        cells = {"dnb": f"{self.seconds:.3g} s" + (f", {self.peak_bytes / MIB:.0f} MiB" if self.peak_bytes else "")}
        if self.floor_seconds:
            cells["decode floor"] = f"{self.floor_seconds:.2g} s; dnb takes {self.floors:.1f}x"
        if self.peer:
            cells |= {"peer": f"{over}{self.peer_seconds:.3g} s, {self.peer}", "ratio": f"{over}{self.ratio:.1f}x"}
            cells["target"] = "2x" + (f", {self.most_floors:g} floors" if self.most_floors else "")
        return cells

    def in_brief(self) -> str:
        """One cell of a grid. A miss is in bold."""
        parts = [f"{self.seconds:.3f} s" if self.seconds < 1 else f"{self.seconds:.3g} s"]
        parts += [f"{'>' * self.peer_stopped}{self.ratio:.{1 + (self.ratio < 1)}f}x"] if self.peer else []
        parts += [f"{self.peak_bytes / MIB:.0f} MiB"] if self.peak_bytes else []
        return f"**{', '.join(parts)}**" if self.met is False else ", ".join(parts)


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


@dataclass(frozen=True)
class Latency:
    """dnb must finish within a time."""

    work: str
    seconds: float
    limit_seconds: float

    @property
    def ratio(self) -> float:
        return self.seconds / self.limit_seconds

    @property
    def met(self) -> bool:
        return self.ratio < 1

    def cells(self) -> dict[str, str]:
        return {"dnb": f"{self.seconds:.3g} s", "target": f"under {self.limit_seconds:g} s"}


@dataclass(frozen=True)
class Loss:
    """dnb's test log loss must be at most `target` times a peer's. With no target, it is only shown."""

    work: str
    loss: float
    peer: str
    peer_loss: float
    target: float | None = None

    @property
    def ratio(self) -> float:
        return self.loss / self.peer_loss

    @property
    def met(self) -> bool | None:
        return None if self.target is None else self.ratio <= self.target

    def cells(self) -> dict[str, str]:
        return {
            "dnb": f"{self.loss:.4f}",
            "peer": f"{self.peer_loss:.4f}, {self.peer}",
            "ratio": f"{self.ratio:.3f}",
            "target": "" if self.target is None else f"at most {self.target:g}",
        }


@dataclass(frozen=True)
class Accuracy:
    """`auto` beside LightGBM, in loss and in time. It must also be calibrated, and no worse than `nb` beyond noise."""

    work: str
    loss: float
    seconds: float
    peer_loss: float
    peer_seconds: float
    most_ratio: float
    least_speed: float
    calibration_error: float
    calibration_limit: float = 0.02
    most_loss: float = inf

    @property
    def ratio(self) -> float:
        """That of the losses, with 0.01 added to each, so that a few rows cannot decide it near 0."""
        return (self.loss + 0.01) / (self.peer_loss + 0.01)

    @property
    def speed(self) -> float:
        return self.peer_seconds / self.seconds

    @property
    def met(self) -> bool:
        is_sound = self.calibration_error < self.calibration_limit and self.loss <= self.most_loss
        return is_sound and self.ratio <= self.most_ratio and self.speed >= self.least_speed

    def cells(self) -> dict[str, str]:
        return {
            "dnb": f"{self.loss:.4f}, {self.seconds:.3g} s, calibration error {self.calibration_error:.3f}",
            "peer": f"{self.peer_loss:.4f}, {self.peer_seconds:.3g} s, LightGBM",
            "ratio": f"{self.ratio:.3f} of the loss, {self.speed:.1f}x",
            "target": f"{self.most_ratio:g}, {self.least_speed:g}x",
        }


@dataclass(frozen=True)
class Figure:
    """A ratio of dnb's own, with what it was made from. With no bound, it is only shown."""

    work: str
    found: str
    ratio: float
    at_most: float | None = None
    at_least: float | None = None

    @property
    def met(self) -> bool | None:
        if self.at_most is not None:
            return self.ratio <= self.at_most
        return None if self.at_least is None else self.ratio >= self.at_least

    def cells(self) -> dict[str, str]:
        bounds = {"at most": self.at_most, "at least": self.at_least}
        target = ", ".join(f"{name} {bound:g}" for name, bound in bounds.items() if bound is not None)
        return {"dnb": self.found, "ratio": f"{self.ratio:.3f}", "target": target}


@dataclass(frozen=True)
class LeftOut:
    """Work that could not be measured, which is neither met nor missed."""

    work: str
    reason: str
    ratio: None = None
    met: None = None

    def cells(self) -> dict[str, str]:
        return {"result": f"left out: {self.reason}"}


Result = Speed | Contest | Memory | Latency | Loss | Accuracy | Figure | LeftOut
