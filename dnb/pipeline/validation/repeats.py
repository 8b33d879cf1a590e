"""The check for rows that were delivered twice.

Rows of a few columns are also equal by chance, and that comes in bursts, as when two days have the same weather.
So a rise in equal rows is a fault only with a second sign of copies: the period is larger than those before it, or the
equal rows have equal labels too.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dnb.jit import Floats
from dnb.pipeline.validation.sketches import FIRST_KEY, LABELLED_ROW, ROW, Sketch, is_sampled

_EARLIER = 3  # the periods in which a row may have come before
_LEAST_DISTINCT = 20
_LEAST_TESTED = 200  # hashes that show what is usual
_LEAST_SIZES = 5  # periods that show how large one may be
_TIMES_THE_USUAL = 3
_LEAST_SHARE, _LEAST_REPEATS = 0.005, 3
_BURST = 0.03  # of the rows. So few may match those of earlier periods, labels and all, though none did before.


class _Repeats(NamedTuple):
    """Counts of sampled hashes, by period and by what was hashed. The new period is the last."""

    sampled: Floats
    within: Floats  # that repeat another of their period
    earlier: Floats  # that came in the periods just before


@dataclass(frozen=True)
class _Rise:
    """One kind of repeat, by what was hashed: how many the new period has, and the most that its history suggests."""

    found: Floats
    usual: Floats
    sampled: Floats
    other_labels: float  # of the repeated rows
    usual_other_labels: float

    @classmethod
    def of(cls, repeats: Floats, sampled: Floats, growth: Floats) -> "_Rise":
        scale = sampled[-1] / np.maximum(sampled[:-1], 1) * growth[:, None]
        others = np.maximum(repeats[:, ROW] - repeats[:, LABELLED_ROW], 0)
        usual, usual_others = (repeats[:-1] * scale).max(axis=0), (others[:-1] * scale[:, ROW]).max()
        return cls(repeats[-1], usual, sampled[-1], others[-1], usual_others)

    @property
    def is_high(self) -> np.ndarray:
        least = np.maximum(_LEAST_SHARE * self.sampled, _LEAST_REPEATS)
        return np.asarray(self.found > _TIMES_THE_USUAL * self.usual + least)

    @property
    def labels_agree(self) -> bool:
        """Whether no more repeated rows than usual have another label."""
        return bool(self.other_labels <= self.usual_other_labels + 2 * np.sqrt(self.usual_other_labels))

    def fills(self, surplus: float) -> bool:
        """Whether the new repeats could be the `surplus`: the share of the rows beyond the largest earlier period."""
        return bool(surplus >= max(self.shares[ROW] - self.usual_shares[ROW], _BURST) / 2)

    @property
    def shares(self) -> Floats:
        return self.found / np.maximum(self.sampled, 1)

    @property
    def usual_shares(self) -> Floats:
        return self.usual / np.maximum(self.sampled, 1)

    def text(self, source: int, what: str) -> str:
        return f"repeats {self.shares[source]:.0%} of its {what}, where {self.usual_shares[source]:.0%} is usual"


def is_varied(sketch: Sketch) -> bool:
    """Whether rows differ enough for two periods not to be equal by chance."""
    return int(np.count_nonzero(sketch.sources == ROW)) >= _LEAST_DISTINCT


def repeats(new: Sketch, history: Sequence[Sketch], keys: Sequence[str]) -> Iterator[tuple[str, bool]]:
    """Rows, or values of a column that never repeated, that came twice: in this period, or in one just before.

    Each finding comes with whether it is a fault. It is not if chance may explain it.
    """
    times = _common_factor(new)
    if is_varied(new) and times > 1 and all(_common_factor(one) == 1 for one in history[-_EARLIER:]):
        yield f"holds every row {times} times", True
        return
    counts = _counted([*history, new], FIRST_KEY + len(keys))
    growth = np.maximum(new.rows / np.array([one.rows for one in history]), 1)  # Chance repeats grow with it.
    surplus = 1 - 1 / growth.min() if len(history) >= _LEAST_SIZES else 0

    within = _Rise.of(counts.within, counts.sampled, growth)
    is_high = within.is_high & (counts.sampled[:-1].sum(axis=0) >= _LEAST_TESTED)
    if is_high[ROW]:
        yield within.text(ROW, "rows"), within.fills(surplus) or within.labels_agree
    for source, key in _unique_keys(within, is_high, keys):
        yield within.text(source, f"values of {key!r}"), True

    # The first period had none before it, and the copies of a value test it only once.
    tested = (counts.sampled - counts.within)[1:-1].sum(axis=0)
    earlier = _Rise.of(counts.earlier, counts.sampled, growth)
    is_high = earlier.is_high & (tested >= _LEAST_TESTED)
    if is_high[ROW]:
        # Periods with the same weather also have much the same labels, so those count only where rows seldom match.
        is_novel = earlier.usual_shares[ROW] <= _LEAST_SHARE and earlier.shares[ROW] > _BURST
        yield (
            earlier.text(ROW, "rows from the periods before"),
            earlier.fills(surplus) or (is_novel and earlier.labels_agree),
        )
    for source, key in _unique_keys(earlier, is_high, keys):
        yield earlier.text(source, f"values of {key!r} from the periods before"), True


def _unique_keys(rise: _Rise, is_high: np.ndarray, keys: Sequence[str]) -> Iterator[tuple[int, str]]:
    """The keys that repeat now, and never did before."""
    for source, key in enumerate(keys, FIRST_KEY):
        if is_high[source] and not rise.usual[source]:
            yield source, key


def _common_factor(sketch: Sketch) -> int:
    return int(np.gcd.reduce(sketch.copies[sketch.sources == ROW]))


def _counted(sketches: Sequence[Sketch], sources: int) -> _Repeats:
    counts = _Repeats(*np.zeros((3, len(sketches), sources)))
    for at, sketch in enumerate(sketches):
        counts.sampled[at] = np.bincount(sketch.sources, sketch.copies, sources)
        counts.within[at] = np.bincount(sketch.sources, sketch.copies - 1, sources)
        counts.earlier[at] = np.bincount(
            sketch.sources, _came_in(sketch, sketches[max(at - _EARLIER, 0) : at]), sources
        )
    return counts


def _came_in(sketch: Sketch, earlier: Sequence[Sketch]) -> Floats:
    """For each hash, 0 if no earlier period has it, and else how many of the sketch's hashes it stands for."""
    weights = np.zeros(len(sketch.hashes))
    for one in earlier:
        if len(one.hashes) and len(sketch.hashes):
            places = np.searchsorted(one.hashes, sketch.hashes).clip(max=len(one.hashes) - 1)
            compared = is_sampled(sketch.hashes, one.rows).mean()  # A larger period sampled fewer of them.
            weights = np.maximum(weights, (one.hashes[places] == sketch.hashes) / max(compared, 0.1))
    return weights
