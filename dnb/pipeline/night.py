"""One run of the pipeline. Each step can be run again, or alone, and finds or redoes the work before it."""

from collections.abc import Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import cache, cached_property, partial
from typing import Self

from dnb.dataset.periods import Period, name_of_time
from dnb.dataset.reduction import Engine
from dnb.engines.choice import ChosenEngine
from dnb.errors import counted, listing
from dnb.io.storage.folder import Folder
from dnb.io.storage.locations import accessing, check_bucket, check_outside
from dnb.io.storage.scratch import scratch_folder
from dnb.model.fitted import FittedModel
from dnb.names import folded
from dnb.options import Moment
from dnb.pipeline.config import Config
from dnb.pipeline.incremental.change_points import last_change
from dnb.pipeline.incremental.windows import Windows
from dnb.pipeline.ingest.ingested import Ingested
from dnb.pipeline.monitoring.freshness import model_faults
from dnb.pipeline.monitoring.runs import RunRecord
from dnb.pipeline.monitoring.served import ServedRecord, unmended
from dnb.pipeline.outcome import BrokenRunError, FaultError, Finding, Outcome, Status
from dnb.pipeline.prepared import Prepared, prepare
from dnb.pipeline.promotion.candidate import Candidate
from dnb.pipeline.promotion.current import CurrentModel
from dnb.pipeline.promotion.gate import Verdict, run_gate
from dnb.pipeline.promotion.publishing import add_version, is_new
from dnb.pipeline.registry import Entry, Registry, Version
from dnb.pipeline.run_log import RunLog
from dnb.pipeline.serving.batch import BatchScorer, Scored
from dnb.pipeline.store import claim
from dnb.pipeline.tracking.tracker import Tracker
from dnb.pipeline.validation.checks import Drift
from dnb.progress import Progress, log_progress

_NOTHING_NEW = Outcome(Status.NOTHING_NEW, "No rows to train on have come or gone since the last candidate.")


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
        self._store, self._registry = Folder(config.store), Registry.in_store(config.store)
        where = config.cluster
        self._engine = ChosenEngine(
            where.engine,
            engine or where.address,
            where.factory,
            where.arguments,
            workers=where.workers,
            own_cluster=True,
            progress=progress,
        )
        self._cleanup = ExitStack()
        self._cache = Folder(self._cleanup.enter_context(scratch_folder())) if self._is_replay else self._store
        self._log, self._is_claimed = RunLog(), False
        self._data: Prepared | None = None
        self._candidate: Candidate | None = None
        self._verdicts: dict[int | None, Verdict] = {}  # by the version that was current
        self._versions: dict[int, CurrentModel] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._engine.close()
        self._cleanup.close()

    @property
    def notes(self) -> list[str]:
        """All that the run has said so far."""
        return self._log.notes

    @property
    def drift(self) -> list[Drift]:
        """The columns that drifted in the newest period."""
        return self._data.checked.drift if self._data else []

    def reset(self) -> None:
        """Start again from the source's files, on a new cluster, since a transient fault may lie in either."""
        self._engine.close()
        self._data = self._candidate = None
        self._verdicts.clear()

    def start(self) -> None:
        """Record that a whole run has begun."""
        if self._log.record is None and not self._is_replay:
            self._claim()
            self._log.record = RunRecord(self._store, self._now)

    def finish(self, outcome: Outcome) -> Outcome:
        """Record how the run ended, and give the outcome with all that the run has to say."""
        return self._log.finish(outcome)

    def track(self, outcome: Outcome) -> Outcome:
        """Log a finished run to MLflow, if the config names a server. A failure adds a warning to the outcome."""
        self._engine.close()  # No cluster should wait for a slow server.
        return self._log.track(outcome)

    def ingest(self) -> Ingested:
        """Pin and check the source's files, and judge the served model on the labels that are new."""
        return self._prepared().ingested

    def train(self) -> FittedModel | None:
        """The candidate for tonight's data; None if the registry has already evaluated that very data."""
        data = self._prepared()
        if self._candidate is None and (self._is_replay or self._registry.head().judged != data.name):
            self._candidate = self._checked(Candidate.saved(self._cache, data.name) or self._trained(data))
        return self._candidate.model if self._candidate else None

    def evaluate(self) -> Verdict | None:
        """What the gate says of the candidate against the model that is current now."""
        self.train()
        return self._verdict(self._candidate, self._registry.head()) if self._candidate else None

    def publish(self) -> Outcome:
        """Add the candidate to the registry, as current if it passes. If another publisher is first, gate again.

        Raises `BrokenRunError` if that leaves no model, or one that is stale or no better than the prior.
        """
        self.train()
        if self._candidate is None:
            outcome, head = _NOTHING_NEW, self._registry.head()
        elif self._is_replay:
            verdict = self._verdict(self._candidate, self._registry.head())
            would = "would" if verdict.passed else "would not"
            reason = f"This was a replay. It {would} have been published. {verdict.reason}"
            return self._log.added_to(Outcome(Status.KEPT, reason, None, verdict.metrics))
        else:
            outcome, head = self._add(self._candidate)
        outcome = self._log.added_to(outcome.broken_by(*self._faults(head)))
        if outcome.faults:
            raise BrokenRunError(outcome)
        return outcome

    def score(self, again: Period | None = None) -> Scored | None:
        """Score new rows, or those of a period `again`, with the current model. None if there is none to do."""
        if self.config.score is None or self._is_replay:
            return None
        if (version := self._registry.head().current_version) is None:
            self._log.note("Nothing was scored, because no model has been published.")
            return None
        current = self._version(version)
        note_once = cache(partial(self._registry.note_scoring, version, self._now))
        scorer = BatchScorer(current.model, self.config, self.config.score, self._now, self._engine, note_once)
        scored = scorer.score(again)
        self._log.warn(Finding("set aside", f"Set aside, and not scored: {why}.") for why in scored.set_aside)
        if scored.rows:
            rows, partitions = counted(scored.rows, "row"), counted(len(scored.partitions), "partition")
            self._log.note(f"Scored {rows} in {partitions} with version {version.number}.")
        elif not scored.problems:
            rows = "new rows" if again is None else f"rows of those dates left for version {version.number}"
            self._log.note(f"There were no {rows} to score.")
        ServedRecord(self._store).note_scoring({name_of_time(day): day for day in sorted(scored.days)}, current)
        if scored.problems:
            first, count = scored.problems[0], len(scored.problems)
            raise FaultError(first.kind, f"{counted(count, 'partition')} could not be scored. The first is {first}")
        if again is None and self.config.max_age is None and (stall := scorer.stall()):
            raise FaultError(stall.kind, stall.message)
        return scored

    @property
    def _is_replay(self) -> bool:
        return bool(self._period)

    def _claim(self) -> None:
        if self._is_claimed:
            return
        check_outside(self.config.store, self.config.source, "The store")
        with accessing(self.config.store):
            check_bucket(self.config.store)
        if not self._is_replay:
            claim(self._store)
            if self.config.mlflow:  # It writes in the store, so not before that is ours.
                self._log.tracker = Tracker(self.config.mlflow, self._store, self._now)
        self._is_claimed = True

    def _prepared(self) -> Prepared:
        if self._data is None:
            self._claim()
            head = self._registry.head()
            current = self._current(head)
            data = prepare(
                self.config, self._cache, head.columns, current, self._period, self._now, self._engine, self._log.warn
            )
            if current is not None and not self._is_replay:
                self._served.note_arrivals(data.ingested, data.plan, current)
                self._served.judge(data.ingested, data.plan, self._registry, current, self._engine)
            self._data = data
        return self._data

    @cached_property
    def _served(self) -> ServedRecord:
        return ServedRecord(self._store)

    def _version(self, version: Version) -> CurrentModel:
        if version.number not in self._versions:
            self._versions[version.number] = CurrentModel(self._registry, version)
        return self._versions[version.number]

    def _current(self, head: Entry) -> CurrentModel | None:
        """The current version; in a replay, the last one that was published before that night."""
        earlier = (one for one in reversed(head.stored) if one.published and one.since < self._period.end)
        version = next(earlier, None) if self._is_replay else head.current_version
        return self._version(version) if version else None

    def _trained(self, data: Prepared) -> Candidate:
        current, proposed = self._current(self._registry.head()), []
        if self.config.train.forget and data.plan.time is not None:
            proposed = [last_change(data.slices, data.ingested.profiler.features)]
            if not self._is_replay:
                proposed.append(self._served.decline())
        windows = Windows(data.ingested, data.plan, self.config, data.checked, self._cache, self._engine)
        candidate, how = windows.candidate(current.start if current else None, proposed)
        self._log.note(how)
        candidate.save(self._cache, data.name)
        return candidate

    def _checked(self, candidate: Candidate) -> Candidate:
        accepted = set(map(folded, self.config.ingest.accept))
        if giveaways := [name for name in candidate.model.facts.giveaways if folded(name) not in accepted]:
            raise FaultError(
                "giveaway",
                f"Column {listing(giveaways)} alone gives the label away. If it is not known when you predict, add "
                "it to `ignore` under [train]. If it is, add it to `accept` under [ingest].",
            )
        if candidate.start is not None:
            since = self._prepared().ingested.name_of(candidate.start)
            message = f"The relation between features and labels changed at {since}, so older rows are left out."
            self._log.warn([Finding("forgetting", message)])
        return candidate

    def _verdict(self, candidate: Candidate, head: Entry) -> Verdict:
        if head.current not in self._verdicts:
            data, current = self._prepared(), self._current(head)
            plan, source = data.plan_from(candidate.start), data.ingested.source
            self._verdicts[head.current] = run_gate(
                candidate.held_out_model, current, source, plan, self.config.gate, self._engine
            )
        return self._verdicts[head.current]

    def _add(self, candidate: Candidate) -> tuple[Outcome, Entry]:
        """Gate the candidate and log it, against a later head if another run logs first. Also gives the last head."""
        data = self._prepared()
        while is_new(candidate, data, head := self._registry.head()):
            verdict = self._verdict(candidate, head)
            awaited, tracker = self._served.awaited, self._log.tracker
            if entry := add_version(
                self._registry, head, candidate, verdict, data, awaited=awaited, tracker=tracker, now=self._now
            ):
                return Outcome(Status(entry.action), entry.reason, entry.version, dict(entry.metrics)), entry
        return _NOTHING_NEW, head

    def _faults(self, head: Entry) -> Iterator[Finding]:
        """What keeps the current model from being fresh and better than the prior."""
        data = self._prepared()
        if (current := self._current(head)) is None:
            problem = "There is no current model, since no candidate has passed the gate."
            yield Finding("no model", f"{problem} {data.advice}" if data.advice else problem)
        elif message := unmended(self._served, head, current):
            yield Finding("worse than prior", message)
        yield from data.stalls
        yield from model_faults(head, self.config.max_age, self._now, data.gap)
