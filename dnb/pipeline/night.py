"""One run of the pipeline. Each step can be run again, or alone, and finds or redoes the work before it."""

from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from math import inf
from typing import Any, Self

from dnb.dataset.periods import Period
from dnb.dataset.reduction import Engine
from dnb.engines.choice import ChosenEngine
from dnb.errors import DnbError
from dnb.io.models import load_model
from dnb.io.storage.folder import Folder, to_json
from dnb.io.storage.listing import digest
from dnb.io.storage.locations import accessing, check_bucket, check_outside
from dnb.model.file.archive import model_to_bytes
from dnb.model.file.document import version_of
from dnb.model.fitted import FittedModel
from dnb.options import Moment
from dnb.pipeline.config import Config
from dnb.pipeline.incremental.training import train_from_scratch, train_night
from dnb.pipeline.ingest.ingester import Ingested, Ingester
from dnb.pipeline.plan import Plan, plan_night
from dnb.pipeline.promotion.current import CurrentModel
from dnb.pipeline.promotion.gate import Verdict, run_gate
from dnb.pipeline.registry import KEPT, PUBLISHED, Entry, Registry, Version
from dnb.pipeline.serving.batch import Scored, score_new
from dnb.pipeline.store import CANDIDATES, MANIFEST, claim
from dnb.pipeline.validation.checks import Drift, check_partitions
from dnb.pipeline.validation.health import check_data_age, check_model_age, data_notes
from dnb.progress import Progress, log_progress
from dnb.report.page import report
from dnb.version import __version__


class Status(StrEnum):
    """How a run ended. Only the last is a failure."""

    PUBLISHED = PUBLISHED
    NOTHING_NEW = "nothing new"
    KEPT = KEPT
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
        self._registry = Registry.in_store(config.store)
        where = config.cluster
        self._engine = ChosenEngine(
            where.engine, engine or where.address, where.factory, where.arguments, own_cluster=True, progress=progress
        )
        self._data: tuple[Ingested, Plan] | None = None
        self._candidate: FittedModel | None = None
        self._verdicts: dict[int | None, Verdict] = {}  # by the version that was current
        self.drift: list[Drift] = []
        self.notes: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._engine.close()

    @property
    def _is_replay(self) -> bool:
        return bool(self._period)

    def reset(self) -> None:
        """Start again from the source's files, on a new cluster, since a transient fault may lie in either."""
        self._engine.close()
        self._data = self._candidate = None
        self._verdicts.clear()

    def ingest(self) -> Ingested:
        """Pin and check the source's files, and record their manifest."""
        return self._planned()[0]

    def train(self) -> FittedModel | None:
        """The candidate for tonight's data; None if the registry has already evaluated that very data."""
        ingested, plan = self._planned()
        if self._candidate is None and self._is_replay:
            self._candidate = train_from_scratch(ingested, plan, ingested.options, self._engine)
        elif self._candidate is None and self._registry.head().judged != self._name:
            self._candidate = self._kept_or_trained(ingested, plan)
        return self._candidate

    def evaluate(self) -> Verdict | None:
        """What the gate says of the candidate against the model that is current now."""
        candidate = self.train()
        return None if candidate is None else self._verdict(candidate, self._registry.head())

    def publish(self) -> Outcome:
        """Add the candidate to the registry, as current if it passes. If another publisher is first, gate again."""
        candidate, head = self.train(), self._registry.head()
        if candidate is not None and self._is_replay:
            verdict = self._verdict(candidate, head)
            would = "It would have been published." if verdict.passed else "It would not have been published."
            reason = f"This was a replay. {would} {verdict.reason}"
            return Outcome(Status.KEPT, reason, None, verdict.metrics, self.notes)
        while candidate is not None and self._is_news(candidate, head):
            if entry := self._add(candidate, head):
                check_model_age(entry, self.config.max_age, self._now, entry.reason)
                return Outcome(Status(entry.action), entry.reason, entry.version, dict(entry.metrics), self.notes)
            head = self._registry.head()
        reason = "No rows to train on have come or gone since the last candidate."
        check_model_age(head, self.config.max_age, self._now, reason)
        return Outcome(Status.NOTHING_NEW, reason, notes=self.notes)

    def score(self) -> Scored | None:
        """Score new partitions with the current model, whatever became of tonight's. None if there is none to do."""
        if self.config.score is None or self._is_replay:
            return None
        if (current := self._registry.head().current_version) is None:
            self._note("Nothing was scored, because no model has been published.")
            return None
        scored = score_new(self._registry.model(current), self.config, self.config.score, self._engine)
        self._note(
            *(f"Set aside, and not scored: {why}." for why in scored.set_aside),
            f"Scored {scored.rows:,} rows in {len(scored.partitions):,} new partitions with version {current.number}.",
        )
        return scored

    @property
    def _name(self) -> str:
        """A hash of all that the candidate and its verdict depend on, but for the current model."""
        _, plan = self._planned()
        rows = [plan.name_of(partition) for partition in plan.trained], [partition.stamp for partition in plan.held_out]
        return digest(rows, plan.description, self.config.train_options().recorded(), dict(self.config.gate))

    def _planned(self) -> tuple[Ingested, Plan]:
        if self._data is None:
            ingested, plan = self._checked()
            if not self._is_replay:
                self._store.write(MANIFEST, to_json(ingested.manifest))
            self._note(*data_notes(ingested, self.drift, self._now))
            check_data_age(ingested, self.config.max_age, self._now, self._period.end)
            self._data = ingested, plan
        return self._data

    def _checked(self) -> tuple[Ingested, Plan]:
        config = self.config
        check_outside(config.store, config.source, "The store")
        with accessing(config.store):
            check_bucket(config.store)
        head = self._registry.head()
        if not (head.number or self._is_replay):
            claim(self._store)
        ingester = Ingester(config, head.columns, self._period)
        ingested = ingester.ingest(self._engine)
        if self._is_replay and ingested.options.time is None:
            raise DnbError("A replay needs dates. Set `time` to a column of them, or partition the source by date.")
        try:
            plan = plan_night(ingested, config, self._now.timestamp(), self._period.end)
            self.drift = check_partitions(ingested, plan, config.ingest.accept)
        finally:
            if not self._is_replay:  # Even a broken run saves the next from reading these files again.
                ingester.remember(ingested)
        return ingested, plan

    def _kept_or_trained(self, ingested: Ingested, plan: Plan) -> FittedModel:
        """The candidate stays in the store, for a step that is run alone or again."""
        name = f"{self._name}.dnb"
        with suppress(DnbError):  # It is missing or damaged, and can be made again.
            return load_model(self._store.url(f"{CANDIDATES}/{name}"))
        candidate, how = train_night(ingested, plan, self.config, self._engine)
        self._note(f"Training {how}.")
        self._store.write(f"{CANDIDATES}/{name}", model_to_bytes(candidate))
        earlier = [other for other in self._store.files(CANDIDATES) if other.endswith(".dnb") and other != name]
        self._store.remove(earlier, under=CANDIDATES)
        return candidate

    def _verdict(self, candidate: FittedModel, head: Entry) -> Verdict:
        if head.current not in self._verdicts:
            version = self._version_to_beat(head)
            current = None if version is None else CurrentModel.load(self._registry, version)
            verdict = run_gate(candidate, current, *self._planned(), self.config.gate, self._engine)
            self._verdicts[head.current] = verdict
        return self._verdicts[head.current]

    def _version_to_beat(self, head: Entry) -> Version | None:
        """The current one; in a replay, the last one that was published before that night."""
        if not self._is_replay:
            return head.current_version
        return next((one for one in reversed(head.stored) if one.published and one.since < self._period.end), None)

    def _is_news(self, candidate: FittedModel, head: Entry) -> bool:
        current = head.current_version
        is_current = current is not None and current.model_version == version_of(candidate)
        return not is_current and head.judged != self._name

    def _add(self, candidate: FittedModel, head: Entry) -> Entry | None:
        """Gate the candidate against `head`, and log it next. None if another entry got there first."""
        verdict = self._verdict(candidate, head)
        publish = verdict.passed and not head.pinned
        pinned = f"Version {head.current} is pinned until `dnb resume`. " if head.pinned else ""
        files = self._version_files(verdict) | self._report(candidate, verdict, publish)
        staged = self._registry.stage(candidate, files)
        entry = self._registry.add(
            head,
            staged,
            publish=publish,
            keep=self.config.run.keep_versions,
            now=self._now,
            reason=pinned + verdict.reason,
            metrics=verdict.metrics,
            judged=self._name,
            columns=head.columns or (tuple(self.ingest().source.columns) if publish else None),
        )
        if entry is None:
            self._registry.unstage(staged)
        return entry

    def _version_files(self, verdict: Verdict) -> dict[str, bytes]:
        ingested, plan = self._planned()
        version = {
            "dnb_version": __version__,
            "config": self.config.recorded(),
            "holdout": {name: value for name, value in asdict(plan.holdout).items() if value != inf},
            "passed": verdict.passed,
            "reason": verdict.reason,
            "evaluation": verdict.candidate,
            "current_evaluation": verdict.current,
            "drift": list(map(asdict, self.drift)),
        }
        return {"version.json": to_json(version), "manifest.json": to_json(ingested.manifest)}

    def _report(self, candidate: FittedModel, verdict: Verdict, publish: bool) -> dict[str, bytes]:
        if not publish or verdict.candidate is None:
            return {}
        drift = list(map(asdict, self.drift))
        page = report(candidate, verdict.candidate, verdict.current, f"Published. {verdict.reason}", drift)
        return {"report.html": page.encode()}

    def _note(self, *notes: str) -> None:
        self.notes += [note for note in notes if note not in self.notes]  # A step that is retried says it again.
