"""Checking a source: which slices are new, what is wrong with them, and whether the config excuses it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import inf
from typing import Any

from dnb.dataset.periods import DAY, HOUR, Period
from dnb.errors import counted
from dnb.io.storage.folder import Folder, to_json
from dnb.pipeline.config import Config
from dnb.pipeline.ingest.ingested import Ingested
from dnb.pipeline.ingest.selection import matches
from dnb.pipeline.outcome import FaultError, Finding
from dnb.pipeline.store import CHECKED, USUAL, cached
from dnb.pipeline.validation import columns, volume
from dnb.pipeline.validation.accepted import Accepted, mark_of
from dnb.pipeline.validation.comparison import LEAST_HISTORY, RECENT, Anomaly, Comparer
from dnb.pipeline.validation.labels import stray_labels
from dnb.pipeline.validation.repeats import is_varied
from dnb.pipeline.validation.slices import Series, Slice, finer_series, is_weekend, may_grow, names_for

_MOST_NAMED, _MOST_FAULTS = 5, 3  # slices in a message, and faults of each
_NEWEST = 7  # the slices that a first run checks as strictly as any later one would
_OF_THE_CALENDAR = "rows", "missing", "class", "values"  # faults that a holiday or a new season explains


@dataclass(frozen=True)
class Drift:
    """How far a column of a new period is from the periods before it, from 0 to 1."""

    partition: str
    column: str
    distance: float


@dataclass
class Checked:
    """What the checks found, short of a fault."""

    warnings: list[Finding] = field(default_factory=list)
    drift: list[Drift] = field(default_factory=list)
    outliers: list[str] = field(default_factory=list)  # the stamps of partitions that only `accept` lets in
    rotating: list[str] = field(default_factory=list)  # the columns whose values are replaced from week to week


class Checker:
    """Checks the labelled slices of the `usable` period. A young one waits, since its labels may be few and lopsided.

    A slice that passes is not looked at again while its rows stay the same. A faulty one is never part of the usual.
    """

    def __init__(self, ingested: Ingested, usable: Period, config: Config, cache: Folder, accepted: Accepted) -> None:
        self._ingested, self._usable, self._cache, self._accepted = ingested, usable, cache, accepted
        self._left_out = [*config.ingest.exclude, *(name.partition("/")[0] for name in ingested.incomplete)]
        self._left_out += [part for name in ingested.set_aside for part in (name, name.rpartition("/")[0]) if part]
        earlier = cached(cache, CHECKED)
        self._earlier: dict[str, dict[str, Any]] = earlier.get("slices", {})
        self._is_first, self._has_other_columns = not earlier, earlier.get("profiler") != ingested.profiler.fingerprint
        self._states: dict[str, dict[str, Any]] = {}
        self._unsound, self._problems, self._found = set[Slice](), dict[str, str](), Checked()
        self._comparer = Comparer(ingested.profiler, lambda one: one not in self._unsound)

    def check(self, whole: Series, advice: str | None) -> Checked:
        """Raise for the faults that are not excused, with `advice` if a class falls short."""
        finer = dict(finer_series(self._ingested))
        if whole.step is None and not all(one.profile.span for one in self._ingested.partitions if one.profile.rows):
            self._check_unordered(whole)
        else:
            for series in (*finer.values(), whole):
                self._check_series(series, whole, is_whole_source=series is whole)
        self._summarise(whole, finer)
        self._cache.write(CHECKED, to_json({"profiler": self._ingested.profiler.fingerprint, "slices": self._states}))
        if self._problems:
            raise self._fault(advice)
        return self._found

    def _fault(self, advice: str | None) -> FaultError:
        named = [f"{name} {problem}" for name, problem in self._problems.items()]
        if len(named) > _MOST_NAMED:
            named[_MOST_NAMED:] = [f"and {len(named) - _MOST_NAMED:,} more"]
        message = (
            f"The data looks wrong: {'; '.join(named)}. Fix it, or list it under [ingest] in `exclude` or `accept`."
        )
        return FaultError("bad data", f"{message} {advice}" if advice and " of class " in message else message)

    def _check_unordered(self, whole: Series) -> None:
        """Partitions with no time have no order within a run, so each is compared with those of earlier runs."""
        is_old = {one: self._has_passed(one) or bool(self._accepted.names(one.names)) for one in whole.slices}
        ordered = sorted(whole.slices, key=lambda one: not is_old[one])
        for place, one in enumerate(ordered):
            one.time = min(place, sum(is_old.values()))
        series = Series(ordered)
        self._check_series(series, series, is_whole_source=True)

    def _check_series(self, series: Series, whole: Series, *, is_whole_source: bool) -> None:
        passed = [one for one in series.slices if self._is_unchanged(one)]
        # Whatever has passed counts, whatever its time, so that of two duplicates it is the newcomer that is named.
        by_content = {one.content: one for one in passed}
        known = Counter[str]()
        if is_whole_source:
            for one in passed:
                known.update(one.classes)
        backfilled, newest = [], max((one.time for one in passed), default=-inf)
        for one in series.slices:
            state = self._earlier.get(one.key, {})
            if not self._is_used(one):
                self._states[one.key] = {"tolerated": state.get("tolerated", [])}
                continue
            is_sized = bool(one.step or one.members[0][0].profile.span) and not may_grow(one, series)
            if is_new := not self._is_unchanged(one) or state["sized"] != is_sized:
                anomalies = [*self._anomalies(one, series, is_sized, by_content.get(one.content, one))]
                if is_whole_source:
                    anomalies += self._strays(one, whole, known)
                state = self._state(one, series, anomalies, state) | {"sized": is_sized}
                if not self._earlier.get(one.key) and one.time < newest:
                    backfilled.append(one)
            if self._settle(one, series, state) and is_new:
                by_content.setdefault(one.content, one)
                known.update(one.classes)
        if backfilled and is_whole_source and series.step:
            self._warn(
                "backfill", f"{counted(len(backfilled), 'older period')} came late, from {backfilled[0].name} on."
            )
        if not passed and not self._has_other_columns and not is_whole_source and len(whole.slices) > LEAST_HISTORY:
            self._warn("new partition", f"{series.slices[0].name} is the first of its kind.")

    def _is_used(self, one: Slice) -> bool:
        first, last = (one.time, one.time + one.step - 1) if one.step else one.members[0][0].profile.span or (-inf, inf)
        return bool(one.labelled) and self._usable.overlaps(first, last) and (not one.step or last < self._usable.end)

    def _has_passed(self, one: Slice) -> bool:
        """Whether an earlier run let a slice through, as it is or with other columns."""
        return self._is_unchanged(one) or (self._has_other_columns and "content" in self._earlier.get(one.key, {}))

    def _is_unchanged(self, one: Slice) -> bool:
        return self._earlier.get(one.key, {}).get("content") == one.content

    def _anomalies(self, one: Slice, series: Series, is_sized: bool, same: Slice) -> Iterator[Anomaly]:
        if same is not one and (sketch := one.sketch) and is_varied(sketch):
            yield Anomaly("repeats", f"holds the same rows as {same.name}")
        yield from self._comparer.anomalies(one, series, is_sized)
        for time in volume.missing_before(one.time, series):
            names = names_for(time, one)
            is_left_out = any(matches(name, self._left_out) for name in names) or any(
                names[-1] in pattern for pattern in self._left_out
            )
            if not (is_left_out or self._accepted.names(names)):
                yield Anomaly(f"missing {names[0]}", "is missing")

    def _strays(self, one: Slice, whole: Series, known: Counter[str]) -> Iterator[Anomaly]:
        for label, text in stray_labels(one.classes, known):
            is_regular = self._has_other_columns and sum(label in other.classes for other in whole.slices) >= 3
            yield Anomaly(f"label {label}", text, is_fault=not is_regular)

    def _state(self, one: Slice, series: Series, anomalies: list[Anomaly], earlier: dict[str, Any]) -> dict[str, Any]:
        """What is kept of a slice. A first run tolerates what the calendar may explain, deep in the history."""
        tolerated = earlier.get("tolerated", [])
        is_history = self._is_first or (self._has_other_columns and self._has_passed(one))
        if is_history and any(len(partition.profile.tallies) > 2 for partition, _ in one.members):
            tolerated = [anomaly.subject for anomaly in anomalies if not anomaly.subject.startswith("label")]
        elif is_history and one not in series.slices[-_NEWEST:]:
            is_odd = len(one.classes) > 1
            tolerated = [found.subject for found in anomalies if found.subject.startswith(_OF_THE_CALENDAR) and is_odd]
        faults: dict[str, str] = {}
        for subject, text, is_fault in anomalies:
            if is_fault and subject not in tolerated:
                faults.setdefault(subject, text)
            elif is_fault or one in series.slices[-_NEWEST:]:
                self._warn("unusual data", f"{_name(one, subject)} {text}.")
        return {"content": one.content, "faults": faults, "tolerated": tolerated}

    def _settle(self, one: Slice, series: Series, state: dict[str, Any]) -> bool:
        """Record a slice's state, and whether it may be used. A change that was accepted may go on."""
        faults, is_accepted = state["faults"], False
        missing = [subject for subject in faults if subject.startswith("missing")]
        own = [subject for subject in faults if subject not in missing]
        if own or self._accepted.is_new(one.names):
            is_accepted = self._accepted.excuses(one.key, one.names, mark := mark_of(one.rows, own))
        if own and not is_accepted:
            alike = (other for other in series.before(one.time, 7) if is_weekend(other.time) == is_weekend(one.time))
            before = [*series.before(one.time, 1), *list(alike)[-1:]] if one.step else series.before(one.time, 1)
            excused = {subject for other in before for subject in self._states[other.key].get("faults", ())}
            if unexcused := [subject for subject in own if subject not in excused or subject == "repeats"]:
                texts = [faults[subject] for subject in unexcused[:_MOST_FAULTS]]
                if changed := self._accepted.advice(one.names, mark):
                    texts.append(changed)
                self._problems[one.name] = ", and ".join(texts)
        self._problems |= {_name(one, subject): faults[subject] for subject in missing}
        is_usable = one.name not in self._problems
        if own and (is_accepted or not is_usable):
            self._unsound.add(one)
            if is_usable:
                self._found.outliers += [partition.stamp for partition, _ in one.members]
        self._states[one.key] = state if is_usable and not missing else {"tolerated": state["tolerated"]}
        return is_usable

    def _summarise(self, whole: Series, finer: Mapping[str, Series]) -> None:
        """Find the newest slice's drift, and keep what the rows to score are compared with."""
        comparer, sound = self._comparer, self._sound(whole)
        if not (recent := self._recent(whole)):
            return
        rotating = comparer.rotating(sound[-1], whole)
        self._found.rotating = sorted(rotating or ())
        *earlier, newest = recent
        for name, own in newest.items():
            if not earlier or name in self._found.rotating:
                continue
            if distance := columns.drift(own, [one[name] for one in earlier]):
                self._found.drift.append(Drift(sound[-1].name, name, distance))
        usual = {"features": self._ingested.profiler.features, "figures": recent, "young": rotating is None}
        self._cache.write(USUAL, to_json(usual | {"series": {name: self._recent(one) for name, one in finer.items()}}))

    def _sound(self, series: Series) -> list[Slice]:
        return [one for one in series.slices if "content" in self._states[one.key] and one not in self._unsound]

    def _recent(self, series: Series) -> list[dict[str, columns.Figures]]:
        """The figures of the newest sound slices: enough to have every weekday, or every hour, twice."""
        count = 2 * DAY // HOUR if series.step == HOUR else RECENT + 1
        return list(filter(None, map(self._comparer.figures, self._sound(series)[-count:])))

    def _warn(self, kind: str, message: str) -> None:
        if len(self._found.warnings) < 2 * _MOST_NAMED:
            self._found.warnings.append(Finding(kind, message))


def _name(one: Slice, subject: str) -> str:
    return subject.removeprefix("missing ") if subject.startswith("missing ") else one.name
