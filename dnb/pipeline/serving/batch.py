"""Batch scoring. A row that was scored keeps its score, and only rows that are new or have changed get one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

import numpy as np

from dnb.dataset.periods import DAY, Period
from dnb.dataset.reduction import Engine
from dnb.dataset.source import Subset
from dnb.errors import BadFileError, DnbError, TransientError
from dnb.io.opening import source_of
from dnb.io.parquet.source import FileSource
from dnb.io.storage.folder import Folder, to_json
from dnb.io.storage.hive import partition_span
from dnb.io.storage.listing import PinnedFile, digest
from dnb.io.storage.locations import check_outside
from dnb.io.storage.staging import Staging
from dnb.io.text.settings import TextSettings
from dnb.model.file.document import version_of
from dnb.model.fitted import FittedModel
from dnb.options import ScoreOptions, picked
from dnb.pipeline.config import Config, Score
from dnb.pipeline.ingest.selection import files_by_partition, unfinished, usable_files
from dnb.pipeline.monitoring.freshness import stalled
from dnb.pipeline.outcome import FaultError, Finding
from dnb.pipeline.serving.checks import check_rows
from dnb.pipeline.serving.other_partitions import OtherPartitions
from dnb.pipeline.serving.row_hashes import Mask, RowHashes, identity_columns, selector_of, time_column
from dnb.pipeline.serving.score_log import LOG, ScoreLog, State
from dnb.pipeline.store import MODELS, SCORED_PARTITIONS, USUAL, cached
from dnb.pipeline.validation.accepted import Accepted, mark_of
from dnb.scoring import ScoreJob


@dataclass
class Scored:
    """What batch scoring did."""

    partitions: list[str] = field(default_factory=list)
    rows: int = 0
    days: set[float] = field(default_factory=set)  # of those rows
    set_aside: list[str] = field(default_factory=list)  # why, for each file
    problems: list[FaultError] = field(default_factory=list)  # one for each partition that could not be scored

    def add(self, partition: str, rows: int, days: Sequence[float]) -> None:
        """Count the rows that got scores in a partition, if any did."""
        if rows:
            self.partitions.append(partition)
            self.rows += rows
            self.days.update(days)


class BatchScorer:
    """Scores the config's source with a model. `before_scoring` is called before any of its scores can be read."""

    def __init__(
        self,
        model: FittedModel,
        config: Config,
        settings: Score,
        now: datetime,
        engine: Engine,
        before_scoring: Callable[[], None],
    ) -> None:
        check_outside(settings.out, settings.source, "The folder of scores")
        check_outside(settings.out, config.source, "The folder of scores")
        self._model, self._config, self._now, self._engine = model, config, now, engine
        # `exclude` names files of the training source, and rows with bad labels still want scores.
        self._listing, _ = usable_files(settings.source, config.ingest.model_copy(update={"exclude": ()}), Period())
        self._partitions = files_by_partition(self._listing.files)
        self._unfinished = unfinished(self._listing, self._partitions, config.run.on_the_clock(now))

        self._out, self._store, self._before_scoring = Folder(settings.out), Folder(config.store), before_scoring
        self._out.share_proof(Folder(self._store.url(MODELS)))
        self._logs, self._usual = ScoreLog.of_all(self._out), cached(self._store, USUAL)
        inputs = {name: _input_of(files) for name, files in self._partitions.items()}
        in_table = cached(self._store, SCORED_PARTITIONS).get("names") if self._listing.snapshot else None
        self._others = OtherPartitions(self._logs, inputs, in_table)
        self._accepted, options = Accepted(self._store, "score", config.ingest.accept), picked(ScoreOptions, settings)
        # A feed's first week does not show which columns get new values each week.
        self._options = replace(options, allow_unseen=options.allow_unseen or self._usual.get("young", False))
        self._scored = Scored()

    def score(self, again: Period | None = None) -> Scored:
        """Score what has no scores, or else all rows of the period `again`. A bad partition holds up no other."""
        excused: Sequence[str] = ()
        for log in self._logs.values():
            log.settle()
        for name, files in self._partitions.items():
            span = partition_span(files[0].name)
            try:
                if again is None or span is None or again.overlaps(*span):
                    self._refresh(name, files, excused, again)
            except TransientError:
                raise
            except DnbError as error:
                kind = error.kind if isinstance(error, FaultError) else "scoring"
                self._scored.problems.append(FaultError(kind, f"{name}: {error}"))
            excused = self._logs[name].state.excused if name in self._logs else ()
        self._accepted.save()
        if self._listing.snapshot and again is None and not self._scored.problems:
            self._store.write(SCORED_PARTITIONS, to_json({"names": list(self._partitions)}))
        return self._scored

    def stall(self) -> Finding | None:
        """Whether the source has stopped advancing. Only date partitions can tell."""
        spans = (partition_span(files[0].name) for files in self._partitions.values())
        times = sorted({span[0] for span in spans if span and span[0] <= self._now.timestamp() + DAY})
        if not times or self._listing.url == self._config.source:
            return None
        return stalled(self._store, "source of the rows to score", times[-1], times, self._now)

    def _refresh(self, name: str, files: list[PinnedFile], excused: Sequence[str], again: Period | None) -> None:
        request = None if again is None else digest(version_of(self._model), again.start, again.end)
        while files:
            log = self._logs.setdefault(name, ScoreLog(self._out, name, [], None))
            complete, rescored = name not in self._unfinished, request or log.state.rescored
            state = replace(log.state, input=_input_of(files), complete=complete, rescored=rescored)
            if state == log.state:
                return
            staging, rows, days = log.staging(), 0, list[float]()
            try:
                with staging.opened():
                    if state.input != log.state.input or again is not None:
                        state, rows, days = self._staged(log, state, files, staging, excused, again)
                if log.append(state):
                    self._scored.add(name, rows, days)
                    return
                staging.remove()
            except BadFileError as error:
                if self._config.ingest.bad_files == "stop":
                    raise DnbError(f'{error.problem}. Replace it, or set bad_files = "set aside".') from error
                self._scored.set_aside.append(error.problem)
                files = [file for file in files if file.name != error.file]
            except DnbError:
                if ScoreLog.of(self._out, name).state.number == log.state.number:
                    raise
            self._logs[name] = ScoreLog.of(self._out, name)  # Another run may have scored these rows meanwhile.
            self._logs[name].settle()

    def _staged(
        self,
        log: ScoreLog,
        state: State,
        files: list[PinnedFile],
        staging: Staging,
        excused: Sequence[str],
        again: Period | None,
    ) -> tuple[State, int, list[float]]:
        """Stage the hashes and scores that a partition lacks. Gives the new state, and the rows and days scored."""
        model, text = self._model, TextSettings.to_predict(self._model, self._config.ingest, self._options.keep)
        source = source_of(replace(self._listing, files=files), text, self._engine)
        if not source.rows:
            return state, 0, []
        state, wanted = self._unscored(log, state, source, staging)
        time, selector = time_column(model, source), selector_of(wanted)
        if again is not None:
            if time is None:
                raise DnbError(
                    "Scoring again needs dates. Set `time` to a column of them, or partition the source by date."
                )
            selector = ~(~selector & ~again.rows(time))
        elif not wanted.any():
            return state, 0, []

        source.require(model.column_types, "the model")
        rows, is_partial = Subset(source, selector, log.name), not (state.complete and wanted.all())
        faults, days = check_rows(rows, files[0].name, model, time, self._usual, is_partial, self._engine)
        if again is not None and not days:
            return state, 0, []
        self._check(log.name, source.rows, faults, [*excused, *log.state.excused])
        job = ScoreJob(model, rows, replace(self._options, allow_unseen=True) if faults else self._options, self._now)
        summary, staged = job.stage(staging, self._engine)
        self._before_scoring()
        moves = {**state.moves, **{f"{staging.name}/{name}": name for name in staged}}
        state = replace(state, rows=state.rows + summary.rows, files=[*state.files, *staged], excused=sorted(faults))
        return replace(state, moves=moves, **job.recorded), summary.rows, days

    def _unscored(self, log: ScoreLog, state: State, source: FileSource, staging: Staging) -> tuple[State, Mask]:
        """The state that has the hashes of all the rows, and the rows that have no scores."""
        is_comparable = bool(state.identity) and all(map(source.has, state.identity))
        identity = state.identity if is_comparable else identity_columns(self._model, source, self._options.keep)
        hashes = RowHashes.of(source, identity, staging, self._others.least_hashes(log.name, identity), self._engine)
        earlier, new = state.hashes if is_comparable else [], np.ones(source.rows, np.bool_)
        if earlier:
            match = hashes.among(list(map(log.url, earlier)), new)
            new, gone = ~match.rows, match.earlier_rows - match.rows.sum()
            # Rows that gave way to others have changed, and so change again if they return. Rows that just went do not.
            if 0 < gone <= 2 * new.sum():
                earlier = []
        staged = hashes.keep(new if earlier else np.ones_like(new))
        moves = {f"{staging.name}/{name}": f"{LOG}/{name}" for name in staged}
        least = sorted({*hashes.least, *state.least_hashes})[: len(hashes.least)] if earlier else hashes.least
        known = replace(state, identity=identity, hashes=[*earlier, *moves.values()], least_hashes=least, moves=moves)

        # Without comparable hashes, as many rows as before are taken for the same rows.
        wanted = new & (is_comparable or state.input_rows != source.rows)
        wanted = self._others.unscored(log.name, wanted, hashes, source, self._engine)
        return replace(known, input_rows=source.rows), wanted

    def _check(self, name: str, rows: int, faults: dict[str, str], excused: Sequence[str]) -> None:
        """Raise for faults that are not accepted, and do not carry on from the partition before."""
        mark, unexcused = mark_of(rows, faults), [text for subject, text in faults.items() if subject not in excused]
        if self._accepted.excuses(name, [name], mark) or not unexcused:
            return
        advice = self._accepted.advice([name], mark)
        problem = f"{unexcused[0]}, and it {advice}" if advice else unexcused[0]
        raise FaultError("bad data", f"{problem}. Fix it, or list it under [ingest] in `accept`.")


def _input_of(files: Sequence[PinnedFile]) -> str:
    return digest([(file.name, file.stamp) for file in files])
