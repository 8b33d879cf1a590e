"""Is a new group like those before it? A gate cannot tell: a model spoilt by bad labels wins on bad labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import log, sqrt
from typing import Any

import numpy as np

from dnb.errors import DnbError
from dnb.pipeline.ingest import Group, matches
from dnb.pipeline.profiles import DECILES, Profile

_HISTORY = 56  # groups
_LEAST_HISTORY = 5
_LEAST_ROWS = 30
_FEWEST_ROWS, _MOST_ROWS = 0.35, 1.6  # times the usual
_CLASS_LOG_ODDS = 2.0
_NULL_SHARE = 0.5
_SCALE = 30
_UNSEEN_SHARE = 0.8
_DRIFT = 0.25


@dataclass(frozen=True)
class Drift:
    """How far a column of a new group is from the groups before it, from 0 to 1."""

    group: str
    column: str
    distance: float


def check_groups(groups: Sequence[Group], accepted: Sequence[str]) -> list[Drift]:
    """Raise for groups that are gross outliers and not `accepted`, mark the others checked, and give their drift.

    Groups with times are each compared with those before them. Others have no order, so they are compared only with
    the groups of earlier runs.
    """
    dated = all(group.profile.span or not group.profile.rows for group in groups)
    earlier = [] if dated else [group for group in groups if group.profile.checked]
    problems, drift = dict[str, str](), list[Drift]()
    for group in sorted(groups, key=lambda group: group.profile.span) if dated else groups:
        if not group.profile.checked:
            history = [one.profile for one in earlier[-_HISTORY:]]
            sized = dated and group.name != group.files[0].name  # A partition's rows mean something; a file's do not.
            if not matches(group.name, accepted) and (problem := next(_faults(group.profile, earlier, sized), None)):
                problems[group.name] = problem
                continue
            drift += [Drift(group.name, *found) for found in _drift(group.profile, history)]
            group.profile.checked = True
        if dated and group.profile.rows:
            earlier.append(group)
    if problems:
        named = "; ".join(f"{name} {problem}" for name, problem in list(problems.items())[:5])
        more = f"; and {len(problems) - 5:,} more" if len(problems) > 5 else ""
        raise DnbError(
            f"The data looks wrong: {named}{more}. Fix it, or list it under [ingest] in `exclude` or `accept`."
        )
    return drift


def _faults(new: Profile, earlier: Sequence[Group], sized: bool) -> Iterator[str]:
    history = [group.profile for group in earlier[-_HISTORY:]]
    if new.copies > 1 and history and all(one.copies == 1 for one in history[-3:]):
        yield f"holds every row {new.copies} times"
    twins = [group.name for group in earlier if new.content and group.profile.content == new.content]
    if twins:
        yield f"holds the same rows as {twins[0]}"
    if len(history) < _LEAST_HISTORY:
        return
    low, high = _usual([one.rows for one in history])
    fewest, most = min(_FEWEST_ROWS * low, low * (low / high) ** 2), max(_MOST_ROWS * high, high + 2 * (high - low))
    if sized and low >= _LEAST_ROWS and not fewest <= new.rows <= most:
        yield f"has {new.rows:,} rows, where {low:,.0f} to {high:,.0f} are usual"
    history = [one for one in history if one.labelled >= _LEAST_ROWS]
    if new.labelled >= _LEAST_ROWS and len(history) >= _LEAST_HISTORY:
        yield from _class_faults(new, history)
        for name in sorted(new.columns.keys() | history[-1].columns.keys()):
            columns = [one.columns[name] for one in history if name in one.columns]
            if len(columns) >= _LEAST_HISTORY and name in new.columns:
                yield from (f"has column {name!r} {fault}" for fault in _column_faults(new.columns[name], columns))


def _class_faults(new: Profile, history: Sequence[Profile]) -> Iterator[str]:
    for label in history[-1].classes:
        low, high = _usual([one.classes.get(label, 0) / one.labelled for one in history])
        count = new.classes.get(label, 0)
        # The most and the least that its share could be, given how few rows there may be to go by.
        most, least = (count + 2 * sqrt(count) + 3) / new.labelled, (count - 2 * sqrt(count) - 3) / new.labelled
        if _log_odds(low) - _log_odds(most) > _CLASS_LOG_ODDS or (
            high > 0.01 and _log_odds(least) - _log_odds(high) > _CLASS_LOG_ODDS
        ):
            yield f"has {count / new.labelled:.1%} of class {label!r}, where {low:.1%} to {high:.1%} are usual"


def _column_faults(new: dict[str, Any], history: Sequence[dict[str, Any]]) -> Iterator[str]:
    _, high = _usual([one["null"] for one in history])
    if new["null"] > high + _NULL_SHARE or (new["null"] == 1 and high < 0.9):
        yield f"{new['null']:.0%} null, where up to {high:.0%} is usual"
    scales = [one["scale"] for one in history if "scale" in one]
    if "scale" in new and len(scales) >= _LEAST_HISTORY:
        low, high = _usual(scales)
        if not low / _SCALE <= new["scale"] <= high * _SCALE:
            yield f"around {new['scale']:.4g}, where {low:.4g} to {high:.4g} is usual"
    tops = [one["top"] for one in history if "top" in one]
    steady = len(tops) >= _LEAST_HISTORY and len(tops[-1]) > 1 and _unseen(tops[-1], tops[:-1]) < 0.3
    if steady and (unseen := _unseen(new.get("top", {}), tops)) > _UNSEEN_SHARE:
        yield f"with new values in {unseen:.0%} of its rows"


def _drift(new: Profile, history: Sequence[Profile]) -> Iterator[tuple[str, float]]:
    """The share of rows that would have to change: total variation, or for numbers Kolmogorov's distance."""
    recent = [one for one in history[-14:] if one.labelled]
    for name, column in new.columns.items() if new.labelled >= _LEAST_ROWS else ():
        before = [one.columns[name] for one in recent if name in one.columns]
        distances = [abs(column["null"] - np.mean([one["null"] for one in before]))] if before else []
        if (tops := [one["top"] for one in before if "top" in one]) and len(column.get("top", ())) > 1:
            values = column["top"].keys() | tops[-1].keys()
            distances.append(
                sum(abs(column["top"].get(v, 0) - sum(t.get(v, 0) for t in tops) / len(tops)) for v in values) / 2
            )
        if (deciles := [one["deciles"] for one in before if "deciles" in one]) and len(
            set(column.get("deciles", ()))
        ) > 1:
            points = [*column["deciles"], *deciles[-1]]
            new_shares, *old_shares = (
                np.searchsorted(one[1:], points, "right") * DECILES[1] for one in [column["deciles"], *deciles]
            )
            distances.append(np.abs(new_shares - np.mean(old_shares, axis=0)).max())
        if max(distances, default=0) > _DRIFT:
            yield name, round(float(max(distances)), 3)


def _usual(values: Sequence[float]) -> tuple[float, float]:
    """From the 10th to the 90th percentile, and as far as the latest, so that an accepted change is the new usual."""
    ordered, tenth = sorted(values), len(values) // 10
    return min(ordered[tenth], values[-1]), max(ordered[-1 - tenth], values[-1])


def _unseen(top: dict[str, float], earlier: Sequence[dict[str, float]]) -> float:
    return sum(share for value, share in top.items() if not any(value in one for one in earlier))


def _log_odds(share: float) -> float:
    share = min(max(share, 1e-9), 1 - 1e-9)
    return log(share / (1 - share))
