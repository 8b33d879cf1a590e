"""One run of the pipeline. Each step can be run again, or alone, and finds or redoes the work before it."""

from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from math import inf
from typing import Any, Self

from dnb.counting.reduction import Engine
from dnb.data.folder import Folder, to_json
from dnb.data.models import load_network
from dnb.data.periods import DAY, Moment, Period, day_of, seconds
from dnb.data.storage import accessing, check_bucket, check_outside
from dnb.data.types import Kind, kind_of
from dnb.engines.opening import open_engine
from dnb.engines.progress import Progress, log_progress
from dnb.errors import DnbError
from dnb.network import serial
from dnb.network.network import Network
from dnb.pipeline.checks import Drift, check_groups
from dnb.pipeline.config import Config
from dnb.pipeline.gate import Incumbent, Verdict, run_gate
from dnb.pipeline.ingest import Ingested, Ingester
from dnb.pipeline.names import digest
from dnb.pipeline.plan import Holdout, Plan, plan_night
from dnb.pipeline.scoring import Scored, score_new
from dnb.pipeline.training import train_from_scratch, train_night
from dnb.registry import Entry, Registry, Version
from dnb.version import __version__

_CANDIDATES = "cache/candidates"


class Status(StrEnum):
    """How a run ended. Only the last is a failure."""

    PUBLISHED = "published"
    NOTHING_NEW = "nothing new"
    KEPT = "kept the current model"
    BROKEN = "broken"


@dataclass(frozen=True)
class Outcome:
    """How a run ended, and why."""

    status: Status
    reason: str
    version: int | None = None  # the candidate's
    metrics: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class Night:
    """The steps, and what they hand on. Use it in `with`, which closes the cluster if a step opened one.

    `as_of` replays the night after that date, and writes nothing. `now` and `engine` stand in for the real ones.
    """

    def __init__(
        self,
        config: Config,
        as_of: Moment | None = None,
        *,
        now: datetime | None = None,
        engine: Engine | None = None,
        progress: Progress = log_progress,
    ) -> None:
        self.config, self._period = config, Period.of(None, as_of)
        self._now = datetime.fromtimestamp(self._period.end, UTC) if self._period else now or datetime.now(UTC)
        self._store = Folder(config.store)
        self._registry = Registry(self._store.url("models"))
        self._given_engine, self._progress, self._cleanup = engine, progress, ExitStack()
        self._own_engine: Engine | None = None
        self._data: tuple[Ingested, Plan] | None = None
        self._candidate: Network | None = None
        self._gated: tuple[Entry, Verdict] | None = None
        self.drift: list[Drift] = []
        self.notes: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.reset()

    @property
    def is_replay(self) -> bool:
        """Whether it has an `as_of`."""
        return bool(self._period)

    def reset(self) -> None:
        """Close the cluster. The next step opens another, which may be what a failed one needs."""
        self._own_engine = None
        self._cleanup.close()

    def forget(self) -> None:
        """Start from the source's files again, since a passing fault may be one of them changing."""
        self.reset()
        self._data = self._candidate = self._gated = None

    def ingest(self) -> Ingested:
        """Pin and check the source's files, and record their manifest."""
        return self._planned()[0]

    def train(self) -> Network | None:
        """The candidate for tonight's data; None if the registry has already judged that very data."""
        ingested, plan = self._planned()
        name = f"{_CANDIDATES}/{self._name}.dnb"
        if self._candidate is None and self.is_replay:
            self._candidate = train_from_scratch(ingested, plan, ingested.options, self._engine)
        elif self._candidate is None and self._registry.head().judged != self._name:
            if self._store.exists(name):
                self._candidate = load_network(self._store.url(name))
            else:
                self._candidate, how = train_night(ingested, plan, self.config, self._engine)
                self._note(f"Training {how}.")
                self._store.remove(self._store.files(_CANDIDATES), under=_CANDIDATES)
                self._store.write(name, serial.to_bytes(self._candidate))
        return self._candidate

    def evaluate(self) -> Verdict | None:
        """What the gate says of the candidate against the model that is current now."""
        if (candidate := self.train()) is None:
            return None
        head, (ingested, plan) = self._registry.head(), self._planned()
        if self._gated is None or self._gated[0].current != head.current:
            self._gated = (
                head,
                run_gate(candidate, self._incumbent(head), ingested, plan, self.config.gate, self._engine),
            )
        return self._gated[1]

    def publish(self) -> Outcome:
        """Add the candidate to the registry, as current if it passes. If another publisher is first, gate again."""
        staged: Version | None = None
        while (candidate := self.train()) is not None and (verdict := self.evaluate()) is not None:
            head = self._registry.head()
            if self._gated and self._gated[0].current != head.current:
                continue
            if self.is_replay:
                would = "It would have been published." if verdict.passed else "It would not have been published."
                return self._outcome(Status.KEPT, f"This was a replay. {would} {verdict.reason}", None, verdict)
            same = head.current is not None and head.find(head.current).model_version == serial.fingerprint(candidate)
            if same or head.judged == self._name:
                break
            if staged is not None:
                self._registry.unstage(staged)
            staged = self._registry.stage(candidate, self._version_files(verdict))
            publish = verdict.passed and not head.pinned
            reason = f"Version {head.current} is pinned until `dnb resume`. " * head.pinned + verdict.reason
            columns = head.columns or (tuple(self.ingest().source.columns) if publish else None)
            said = {"reason": reason, "metrics": verdict.metrics, "judged": self._name, "columns": columns}
            if entry := self._registry.add(
                head, staged, publish=publish, keep=self.config.run.keep_versions, now=self._now, **said
            ):
                self._check_model_age(entry, reason)
                return self._outcome(Status.PUBLISHED if publish else Status.KEPT, reason, entry.version, verdict)
        if staged is not None:
            self._registry.unstage(staged)
        reason = "No rows to train on have come or gone since the last candidate."
        self._check_model_age(self._registry.head(), reason)
        return self._outcome(Status.NOTHING_NEW, reason, None, None)

    def score(self) -> Scored | None:
        """Score new partitions with the current model, whatever became of tonight's. None if there is none to do."""
        head = self._registry.head()
        if self.config.score is None or self.is_replay:
            return None
        if head.current is None:
            self._note("Nothing was scored, because no model has been published.")
            return None
        scored = score_new(
            self._registry.network(head.find(head.current)), self.config, self.config.score, self._engine
        )
        self._note(f"Scored {scored.rows:,} rows in {len(scored.groups):,} new partitions with version {head.current}.")
        return scored

    @property
    def _engine(self) -> Engine:
        if self._given_engine is not None:
            return self._given_engine
        if self._own_engine is None:
            self._own_engine = self._cleanup.enter_context(
                open_engine(**dict(self.config.cluster), progress=self._progress)
            )
        return self._own_engine

    @property
    def _name(self) -> str:
        """A hash of all that the candidate and its verdict depend on, but for the current model."""
        _, plan = self._planned()
        rows = [plan.name_of(group) for group in plan.trained], [group.stamp for group in plan.judged]
        return digest(rows, plan.description, self.config.train_options().given(), dict(self.config.gate))

    def _planned(self) -> tuple[Ingested, Plan]:
        if self._data is None:
            config = self.config
            check_outside(config.store, config.source, "The store")
            with accessing(config.store):
                check_bucket(config.store)
            ingester = Ingester(config, self._registry.head().columns, self._period)
            ingested = ingester.ingest(self._engine)
            if self.is_replay and ingested.options.time is None:
                raise DnbError("--as-of needs dates. Set `time` to a column of them, or partition the source by date.")
            try:
                self.drift = check_groups(ingested.groups, config.ingest.accept)
            finally:
                if not self.is_replay:
                    ingester.remember(ingested)
            if not self.is_replay:
                self._store.write("manifest.json", to_json(ingested.manifest))
            self._report(ingested)
            self._check_data_age(ingested)
            self._data = ingested, plan_night(ingested, config, self._now.timestamp(), self._period.end)
        return self._data

    def _incumbent(self, head: Entry) -> Incumbent | None:
        """The current model; in a replay, the last one that was published before that night."""
        then = [one for one in head.stored if one.published and seconds(one.published) < self._period.end]
        if head.current is None or (self.is_replay and not then):
            return None
        version = then[-1] if self.is_replay else head.find(head.current)
        holdout = Holdout(**self._registry.document(version, "version")["holdout"])
        files = self._registry.document(version, "manifest")["files"] if holdout.by_position else {}
        return Incumbent(version.number, self._registry.network(version), holdout, files)

    def _version_files(self, verdict: Verdict) -> dict[str, bytes]:
        ingested, plan = self._planned()
        version = {
            "dnb_version": __version__,
            "config": self.config.recorded(),
            "holdout": {name: value for name, value in asdict(plan.holdout).items() if value != inf},
            "passed": verdict.passed,
            "reason": verdict.reason,
            "evaluation": verdict.candidate and dict(verdict.candidate),
            "current_evaluation": verdict.current and dict(verdict.current),
            "drift": list(map(asdict, self.drift)),
        }
        return {"version.json": to_json(version), "manifest.json": to_json(ingested.manifest)}

    def _report(self, ingested: Ingested) -> None:
        for why in ingested.set_aside.values():
            self._note(f"Set aside: {why}.")
        if ingested.incomplete:
            self._note(
                f"Not read, for lack of _SUCCESS: {', '.join(name or '.' for name in ingested.incomplete[-5:])}."
            )
        if ingested.new_columns:
            self._note(f"New since the first publish, and not used: {', '.join(map(repr, ingested.new_columns))}.")
        partly = [group for group in ingested.groups[-3:] if (group.profile.coverage or 0) < 0.9 and group.profile.rows]
        if partly:
            self._note("Label coverage: " + ", ".join(f"{one.name} {one.profile.coverage:.0%}" for one in partly) + ".")
        newest = {
            drift.column: drift for drift in self.drift if drift.group in {one.name for one in ingested.groups[-3:]}
        }
        for drift in newest.values():
            self._note(f"Column {drift.column!r} drifted by {drift.distance:.2f} in {drift.group}.")

    def _check_data_age(self, ingested: Ingested) -> None:
        if self.config.max_age is None:
            return
        time = ingested.options.time
        days = [group.profile.span[1] for group in ingested.groups if group.profile.span]
        if time is not None and days and kind_of(ingested.source.type_of(time)) is not Kind.NUMBER:
            newest = min(max(days) + DAY, self._period.end)
        else:
            newest = max(file.modified for file in ingested.source.files)
        if self._now.timestamp() - newest > self.config.max_age.total_seconds():
            raise DnbError(
                f"The newest data is of {day_of(newest - 1)}, which is older than `max_age`. Check its feed."
            )

    def _check_model_age(self, head: Entry, reason: str) -> None:
        if self.config.max_age is None or head.current is None:
            return
        made = int(head.find(head.current).folder.partition("-")[0])
        published = head.find(head.current).published
        if self._now.timestamp() - (seconds(published) if published else made) > self.config.max_age.total_seconds():
            raise DnbError(f"The current model, version {head.current}, is older than `max_age`. Tonight: {reason}")

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def _outcome(self, status: Status, reason: str, version: int | None, verdict: Verdict | None) -> Outcome:
        return Outcome(status, reason, version, verdict.metrics if verdict else {}, self.notes)
