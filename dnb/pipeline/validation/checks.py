"""Is a new partition like those before it? A gate cannot tell: a model spoilt by bad labels wins on bad labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import log, sqrt
from typing import Any

import numpy as np

from dnb.dataset.periods import DAY
from dnb.errors import DnbError
from dnb.evaluation.drift import total_variation
from dnb.io.storage.hive import partition_date, partition_of, series_of
from dnb.jit import Floats
from dnb.pipeline.ingest.ingester import Ingested, Partition
from dnb.pipeline.ingest.selection import matches
from dnb.pipeline.plan import Plan
from dnb.pipeline.validation.profiles import DECILES, ColumnProfile, Profile, figure

_HISTORY = 56  # partitions
_LEAST_HISTORY = 5
_LEAST_ROWS = 30
_FEWEST_ROWS, _MOST_ROWS = 0.35, 1.6  # times the usual
_CLASS_LOG_ODDS = 2.0
_NULL_SHARE = 0.5
_SCALE = 30
_UNSEEN_SHARE, _STEADY_UNSEEN_SHARE = 0.8, 0.3
_MOST_NAMED = 5
_DRIFT_HISTORY = 14  # partitions
_LEAST_DRIFT = 0.15


@dataclass(frozen=True)
class Drift:
    """How far a column of a new partition is from the partitions before it, from 0 to 1."""

    partition: str
    column: str
    distance: float


def check_partitions(ingested: Ingested, plan: Plan, accepted: Sequence[str]) -> list[Drift]:
    """Raise for gross outliers that are not `accepted`, mark the sound partitions checked, and give the latest drift.

    A partition waits until the plan uses it, since a young one's labels may be few and lopsided. An accepted outlier is
    never marked, so it stops the run again if the config no longer accepts it.
    """
    used = {*plan.trained, *plan.held_out}
    past = _History([partition for partition in ingested.partitions if partition.profile.rows], accepted)
    problems, fresh = dict[str, str](), list[Partition]()
    for partition in past.partitions:
        if partition in used and not partition.profile.checked:
            new, history = _without(partition.profile, ingested.options.ignore), past.before(partition)
            if (problem := next(_faults(partition, new, history, past), None)) is None:
                partition.profile.checked = True
                partition.profile.drift = drift_of(new, [one.profile for one in history])
                fresh.append(partition)
            elif not matches(partition.name, accepted):
                problems[partition.name] = problem
                continue
        past.add(partition)
    if problems:
        raise DnbError(_complaint(problems))
    # A step that is run again finds nothing left to check, and still has the newest partition's drift to report.
    latest = fresh[-_MOST_NAMED:] or [partition for partition in past.partitions if partition in used][-1:]
    return [Drift(partition.name, *found) for partition in latest for found in partition.profile.drift.items()]


class _History:
    """What each partition is compared with, as `partitions` are added in their order.

    Partitions with times go by those. Others have no order within a run, so they are compared with earlier runs'.
    """

    def __init__(self, partitions: Sequence[Partition], accepted: Sequence[str]) -> None:
        self.dated = all(partition.profile.span for partition in partitions)
        self.partitions = sorted(partitions, key=lambda one: one.profile.span if self.dated else [_arrival(one)])
        self._by_series: dict[str, list[Partition]] = {}
        # Checked partitions count whatever their time, so that of two duplicates it is the newcomer that is named.
        self._by_content = {one.profile.content: one for one in partitions if one.profile.checked}
        known = (one for one in self.partitions if one.profile.checked or matches(one.name, accepted))
        self._earlier = [] if self.dated else list(known)

    def add(self, partition: Partition) -> None:
        self._by_content.setdefault(partition.profile.content, partition)
        if self.dated:
            self._earlier.append(partition)
            self._by_series.setdefault(series_of(partition.files[0].name), []).append(partition)

    def before(self, partition: Partition) -> list[Partition]:
        """The partitions to compare one with. A region, say, is compared with its own past if it has one."""
        if not self.dated:
            return [one for one in self._earlier[-_HISTORY:] if one is not partition]
        if own := self._by_series.get(series_of(partition.files[0].name)):
            return own[-_HISTORY:]
        return [one for one in self._earlier[-_HISTORY:] if one.profile.span < partition.profile.span]

    def duplicate_of(self, partition: Partition) -> Partition | None:
        return self._by_content.get(partition.profile.content) if partition.profile.content else None

    def is_whole_period(self, partition: Partition, history: Sequence[Partition]) -> bool:
        """Whether a partition's size means something. That of a file cut anywhere, or a month under way, does not."""
        if not self.dated:
            return False
        if partition_of(name := partition.files[0].name):
            found = partition_date(name)
            return found is None or found[2] == 1 or partition.profile.span < self.partitions[-1].profile.span
        return all(one.profile.span[1] < later.profile.span[0] for one, later in pairwise([*history, partition]))


def _faults(partition: Partition, new: Profile, earlier: Sequence[Partition], past: _History) -> Iterator[str]:
    history = [one.profile for one in earlier]
    if new.copies > 1 and history and all(one.copies == 1 for one in history[-3:]):
        yield f"holds every row {new.copies} times"
    if duplicate := past.duplicate_of(partition):
        yield f"holds the same rows as {duplicate.name}"
    if len(history) >= _LEAST_HISTORY and past.is_whole_period(partition, earlier):
        yield from _size_faults(partition, earlier)
    history = [one for one in history if one.labelled >= _LEAST_ROWS]
    if new.labelled >= _LEAST_ROWS and len(history) >= _LEAST_HISTORY:
        yield from _class_faults(new, history)
        for name, column in sorted(new.columns.items()):
            columns = [one.columns[name] for one in history if name in one.columns]
            yield from (f"has column {name!r} {fault}" for fault in _column_faults(column, columns))


def _size_faults(new: Partition, history: Sequence[Partition]) -> Iterator[str]:
    """Compare rows a day, so that compacted months compare with days. A wider usual range gives more room."""
    low, high = (rate * _days(new) for rate in _usual([one.profile.rows / _days(one) for one in history]))
    fewest, most = low * min(_FEWEST_ROWS, (low / high) ** 2), max(_MOST_ROWS * high, high + 2 * (high - low))
    if low >= _LEAST_ROWS and not fewest <= new.profile.rows <= most:
        yield f"has {new.profile.rows:,} rows, where {low:,.0f} to {high:,.0f} are usual"


def _class_faults(new: Profile, history: Sequence[Profile]) -> Iterator[str]:
    for label in sorted({label for one in history for label in one.classes}):
        low, high = _usual([one.classes.get(label, 0) / one.labelled for one in history])
        count = new.classes.get(label, 0)
        chance = 2 * sqrt(count) + 3  # There may be few rows to go by.
        too_few = _log_odds(low) - _log_odds((count + chance) / new.labelled) > _CLASS_LOG_ODDS
        too_many = _log_odds((count - chance) / new.labelled) - _log_odds(high) > _CLASS_LOG_ODDS
        if too_few or (too_many and high > 0.01):  # A class that is new, or was very rare, may grow.
            yield f"has {count / new.labelled:.1%} of class {label!r}, where {low:.1%} to {high:.1%} are usual"


def _column_faults(new: ColumnProfile, history: Sequence[ColumnProfile]) -> Iterator[str]:
    if len(history) < _LEAST_HISTORY:
        return
    _, high = _usual(figure(history, "null"))
    if new["null"] > high + _NULL_SHARE or (new["null"] == 1 and high < 0.9):
        yield f"{new['null']:.0%} null, where up to {high:.0%} is usual"
    if "scale" in new and len(scales := figure(history, "scale")) >= _LEAST_HISTORY:
        low, high = _usual(scales)
        if not low / _SCALE <= new["scale"] <= high * _SCALE:
            yield f"around {new['scale']:.4g}, where {low:.4g} to {high:.4g} is usual"
    tops = figure(history, "top")
    # New values are no surprise in a column of IDs, nor in one with a value per partition, such as the weekday.
    steady = len(tops) >= _LEAST_HISTORY and len(tops[-1]) > 1 and _unseen(tops[-1], tops[:-1]) < _STEADY_UNSEEN_SHARE
    if steady and (unseen := _unseen(new.get("top", {}), tops)) > _UNSEEN_SHARE:
        yield f"with new values in {unseen:.0%} of its rows"


def _complaint(problems: dict[str, str]) -> str:
    named = "; ".join(f"{name} {problem}" for name, problem in list(problems.items())[:_MOST_NAMED])
    more = f"; and {len(problems) - _MOST_NAMED:,} more" if len(problems) > _MOST_NAMED else ""
    return f"The data looks wrong: {named}{more}. Fix it, or list it under [ingest] in `exclude` or `accept`."


def _without(profile: Profile, ignored: Sequence[str]) -> Profile:
    """A profile without the ignored columns, since it may be older than the config's `ignore`."""
    return replace(profile, columns={name: one for name, one in profile.columns.items() if name not in ignored})


def _arrival(partition: Partition) -> float:
    return max(file.modified for file in partition.files)


def _days(partition: Partition) -> float:
    first, last = partition.profile.span
    found = partition_date(partition.files[0].name)
    return found[2] if found and first == last else (last - first) // DAY + 1


def _usual(values: Sequence[float]) -> tuple[float, float]:
    """The 10th and 90th percentiles, stretched to the latest value so that an accepted change is the new usual."""
    ordered, tenth = sorted(values), len(values) // 10
    return min(ordered[tenth], values[-1]), max(ordered[-1 - tenth], values[-1])


def _unseen(top: dict[str, float], earlier: Sequence[dict[str, float]]) -> float:
    return sum(share for value, share in top.items() if not any(value in one for one in earlier))


def _log_odds(share: float) -> float:
    share = min(max(share, 1e-9), 1 - 1e-9)
    return log(share / (1 - share))


def drift_of(new: Profile, history: Sequence[Profile]) -> dict[str, float]:
    """The distance, from 0 to 1, of each column that is further than chance would take it."""
    recent = [one for one in history if one.labelled][-_DRIFT_HISTORY:]
    drift = {}
    for name, column in new.columns.items():
        earlier = [one.columns[name] for one in recent if name in one.columns]
        distance = max(map(float, _distances(column, earlier)), default=0)
        if distance > _LEAST_DRIFT + sqrt(10 / new.labelled):
            drift[name] = round(distance, 3)
    return drift


def _distances(new: ColumnProfile, history: Sequence[ColumnProfile]) -> Iterator[Floats]:
    """A column with one value in a partition, such as the weekday, is meant to change, so only its nulls count."""
    if history:
        yield _split_distance(new["null"], np.mean(figure(history, "null")))
    if len(new.get("top", ())) > 1 and (tops := figure(history, "top")):
        shares, *usual = ([one.get(value, 0) for value in {**new["top"], **tops[-1]}] for one in [new["top"], *tops])
        yield total_variation(shares, np.mean(usual, axis=0))
    if len(set(new.get("deciles", ()))) > 1 and (deciles := figure(history, "deciles")):
        cuts = [*new["deciles"], *deciles[-1]]
        below, *before = (np.searchsorted(one[1:], cuts, "right") * DECILES[1] for one in [new["deciles"], *deciles])
        yield _split_distance(below, np.mean(before, axis=0)).max()


def _split_distance(share: Any, usual: Any) -> Floats:
    """The distance between two ways of splitting the rows in two, from the shares on one side."""
    return total_variation(np.stack([share, 1 - share], -1), np.stack([usual, 1 - usual], -1))
