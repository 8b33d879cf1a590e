"""Is a new group like those before it? A gate cannot tell: a model spoilt by bad labels wins on bad labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import log, sqrt

from dnb.data.hive import partition_date, partition_of, series_of
from dnb.data.periods import DAY
from dnb.errors import DnbError
from dnb.pipeline.drift import drift_of
from dnb.pipeline.ingest import Group, Ingested
from dnb.pipeline.plan import Plan
from dnb.pipeline.profiles import ColumnProfile, Profile, figure
from dnb.pipeline.selection import matches

_HISTORY = 56  # groups
_LEAST_HISTORY = 5
_LEAST_ROWS = 30
_FEWEST_ROWS, _MOST_ROWS = 0.35, 1.6  # times the usual
_CLASS_LOG_ODDS = 2.0
_NULL_SHARE = 0.5
_SCALE = 30
_UNSEEN_SHARE, _STEADY_UNSEEN_SHARE = 0.8, 0.3
_MOST_NAMED = 5


@dataclass(frozen=True)
class Drift:
    """How far a column of a new group is from the groups before it, from 0 to 1."""

    group: str
    column: str
    distance: float


def check_groups(ingested: Ingested, plan: Plan, accepted: Sequence[str]) -> list[Drift]:
    """Raise for gross outliers that are not `accepted`, mark the sound groups checked, and give the latest drift.

    A group waits until the plan uses it, since a young one's labels may be few and lopsided. An accepted outlier is
    never marked, so it stops the run again if the config no longer accepts it.
    """
    used = {*plan.trained, *plan.judged}
    past = _Past([group for group in ingested.groups if group.profile.rows], accepted)
    problems, fresh = dict[str, str](), list[Group]()
    for group in past.groups:
        if group in used and not group.profile.checked:
            new, history = _without(group.profile, ingested.options.ignore), past.before(group)
            if (problem := next(_faults(group, new, history, past), None)) is None:
                group.profile.checked = True
                group.profile.drift = drift_of(new, [one.profile for one in history])
                fresh.append(group)
            elif not matches(group.name, accepted):
                problems[group.name] = problem
                continue
        past.add(group)
    if problems:
        raise DnbError(_complaint(problems))
    # A step that is run again finds nothing left to check, and still has the newest group's drift to report.
    latest = fresh[-_MOST_NAMED:] or [group for group in past.groups if group in used][-1:]
    return [Drift(group.name, *found) for group in latest for found in group.profile.drift.items()]


class _Past:
    """What each group is compared with, as `groups` are added in their order.

    Groups with times go by those. Others have no order within a run, so they are compared with those of earlier runs.
    """

    def __init__(self, groups: Sequence[Group], accepted: Sequence[str]) -> None:
        self.dated = all(group.profile.span for group in groups)
        self.groups = sorted(groups, key=lambda group: group.profile.span if self.dated else [_arrival(group)])
        self._by_series: dict[str, list[Group]] = {}
        # Checked groups count whatever their time, so that of two twins it is the newcomer that is named.
        self._by_content = {group.profile.content: group for group in groups if group.profile.checked}
        known = (group for group in self.groups if group.profile.checked or matches(group.name, accepted))
        self._earlier = [] if self.dated else list(known)

    def add(self, group: Group) -> None:
        self._by_content.setdefault(group.profile.content, group)
        if self.dated:
            self._earlier.append(group)
            self._by_series.setdefault(series_of(group.files[0].name), []).append(group)

    def before(self, group: Group) -> list[Group]:
        """A region, say, is compared with its own past if it has one, since regions differ."""
        if not self.dated:
            return [one for one in self._earlier[-_HISTORY:] if one is not group]
        if own := self._by_series.get(series_of(group.files[0].name)):
            return own[-_HISTORY:]
        return [one for one in self._earlier[-_HISTORY:] if one.profile.span < group.profile.span]

    def twin_of(self, group: Group) -> Group | None:
        return self._by_content.get(group.profile.content) if group.profile.content else None

    def is_whole_period(self, group: Group, history: Sequence[Group]) -> bool:
        """Whether its size means something, as that of a file cut anywhere, or of a month under way, does not."""
        if not self.dated:
            return False
        if partition_of(name := group.files[0].name):
            found = partition_date(name)
            return found is None or found[2] == 1 or group.profile.span < self.groups[-1].profile.span
        return all(one.profile.span[1] < later.profile.span[0] for one, later in pairwise([*history, group]))


def _faults(group: Group, new: Profile, earlier: Sequence[Group], past: _Past) -> Iterator[str]:
    history = [one.profile for one in earlier]
    if new.copies > 1 and history and all(one.copies == 1 for one in history[-3:]):
        yield f"holds every row {new.copies} times"
    if twin := past.twin_of(group):
        yield f"holds the same rows as {twin.name}"
    if len(history) >= _LEAST_HISTORY and past.is_whole_period(group, earlier):
        yield from _size_faults(group, earlier)
    history = [one for one in history if one.labelled >= _LEAST_ROWS]
    if new.labelled >= _LEAST_ROWS and len(history) >= _LEAST_HISTORY:
        yield from _class_faults(new, history)
        for name, column in sorted(new.columns.items()):
            columns = [one.columns[name] for one in history if name in one.columns]
            yield from (f"has column {name!r} {fault}" for fault in _column_faults(column, columns))


def _size_faults(new: Group, history: Sequence[Group]) -> Iterator[str]:
    """By the day, so that months compacted from days compare with days. The wider the usual range, the more room."""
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
    # New values are no surprise in a column of IDs, nor in one with a value per group, such as the weekday.
    steady = len(tops) >= _LEAST_HISTORY and len(tops[-1]) > 1 and _unseen(tops[-1], tops[:-1]) < _STEADY_UNSEEN_SHARE
    if steady and (unseen := _unseen(new.get("top", {}), tops)) > _UNSEEN_SHARE:
        yield f"with new values in {unseen:.0%} of its rows"


def _complaint(problems: dict[str, str]) -> str:
    named = "; ".join(f"{name} {problem}" for name, problem in list(problems.items())[:_MOST_NAMED])
    more = f"; and {len(problems) - _MOST_NAMED:,} more" if len(problems) > _MOST_NAMED else ""
    return f"The data looks wrong: {named}{more}. Fix it, or list it under [ingest] in `exclude` or `accept`."


def _without(profile: Profile, ignored: Sequence[str]) -> Profile:
    """A profile may be older than the config's `ignore`."""
    return replace(profile, columns={name: one for name, one in profile.columns.items() if name not in ignored})


def _arrival(group: Group) -> float:
    return max(file.modified for file in group.files)


def _days(group: Group) -> float:
    first, last = group.profile.span
    found = partition_date(group.files[0].name)
    return found[2] if found and first == last else (last - first) // DAY + 1


def _usual(values: Sequence[float]) -> tuple[float, float]:
    """From the 10th to the 90th percentile, and as far as the latest, so that an accepted change is the new usual."""
    ordered, tenth = sorted(values), len(values) // 10
    return min(ordered[tenth], values[-1]), max(ordered[-1 - tenth], values[-1])


def _unseen(top: dict[str, float], earlier: Sequence[dict[str, float]]) -> float:
    return sum(share for value, share in top.items() if not any(value in one for one in earlier))


def _log_odds(share: float) -> float:
    share = min(max(share, 1e-9), 1 - 1e-9)
    return log(share / (1 - share))
