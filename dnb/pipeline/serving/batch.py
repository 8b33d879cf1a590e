"""Batch scoring. A row that was scored keeps its score, and only rows that are new or have changed get one."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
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
from dnb.pipeline.serving.row_hashes import Mask, RowHashes, identity_columns, selector_of, time_column
from dnb.pipeline.serving.score_log import LOG, ScoreLog, State
from dnb.pipeline.store import MODELS, SCORED_PARTITIONS, USUAL, cached
from dnb.pipeline.validation.accepted import Accepted, mark_of
from dnb.scoring import ScoreJob

_MOSTLY, _PAST_CHANCE = 0.9, 0.1
_LIKELY_ORIGINS = 3  # the partitions that are searched, of those that have changed or gone


@dataclass
class Scored:
    """What batch scoring did."""

    partitions: list[str] = field(default_factory=list)
    rows: int = 0
    days: set[float] = field(default_factory=set)  # of those rows
    set_aside: list[str] = field(default_factory=list)  # why, for each file
    problems: list[FaultError] = field(default_factory=list)  # one for each partition that could not be scored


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
        self._inputs = {name: _input_of(files) for name, files in self._partitions.items()}
        self._unfinished = unfinished(self._listing, self._partitions, config.run.on_the_clock(now))
        self._out, store, self._before_scoring = Folder(settings.out), Folder(config.store), before_scoring
        self._out.share_proof(Folder(store.url(MODELS)))
        self._logs, self._usual = ScoreLog.of_all(self._out), cached(store, USUAL)
        self._store, self._last_partitions = store, cached(store, SCORED_PARTITIONS).get("names")
        self._at_start = {name: log.state for name, log in self._logs.items()}
        self._accepted, options = Accepted(store, "score", config.ingest.accept), picked(ScoreOptions, settings)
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
        return stalled(Folder(self._config.store), "source of the rows to score", times[-1], times, self._now)

    def _refresh(self, name: str, files: list[PinnedFile], excused: Sequence[str], again: Period | None) -> None:
        request = None if again is None else digest(version_of(self._model), again.start, again.end)
        while files:
            log = self._logs.setdefault(name, ScoreLog(self._out, name, [], None))
            state = replace(log.state, input=_input_of(files), complete=name not in self._unfinished)
            if (state := replace(state, rescored=request or state.rescored)) == log.state:
                return
            staging, found = log.staging(), Scored()
            try:
                with staging.opened():
                    if state.input != log.state.input or again is not None:
                        state = self._staged(log, state, files, staging, excused, again, found)
                if log.append(state):
                    self._scored.partitions += [name] * bool(found.rows)
                    self._scored.rows, self._scored.days = (
                        self._scored.rows + found.rows,
                        self._scored.days | found.days,
                    )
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
        found: Scored,
    ) -> State:
        """Stage the hashes and the scores that a partition lacks, and give the state that has them."""
        model, text = self._model, TextSettings.to_predict(self._model, self._config.ingest, self._options.keep)
        if not (source := source_of(replace(self._listing, files=files), text, self._engine)).rows:
            return state
        state, wanted = self._unscored(log, state, source, staging)
        time, selector = time_column(model, source), selector_of(wanted)
        if again is not None:
            if time is None:
                raise DnbError(
                    "Scoring again needs dates. Set `time` to a column of them, or partition the source by date."
                )
            selector = ~(~selector & ~again.rows(time))
        if not (wanted.any() or again is not None):
            return state

        source.require(model.column_types, "the model")
        rows, is_partial = Subset(source, selector, log.name), not (state.complete and wanted.all())
        faults, days = check_rows(rows, files[0].name, model, time, self._usual, is_partial, self._engine)
        if again is not None and not days:
            return state
        self._check(log.name, source.rows, faults, [*excused, *log.state.excused])
        job = ScoreJob(model, rows, replace(self._options, allow_unseen=True) if faults else self._options, self._now)
        summary, staged = job.stage(staging, self._engine)
        self._before_scoring()
        found.rows, found.days = summary.rows, set(days)
        moves = {**state.moves, **{f"{staging.name}/{name}": name for name in staged}}
        state = replace(state, rows=state.rows + summary.rows, files=[*state.files, *staged], excused=sorted(faults))
        return replace(state, moves=moves, **job.recorded)

    def _unscored(self, log: ScoreLog, state: State, source: FileSource, staging: Staging) -> tuple[State, Mask]:
        """The rows that have no scores, and the state that has the hashes of all."""
        is_comparable = bool(state.identity) and all(map(source.has, state.identity))
        identity = state.identity if is_comparable else identity_columns(self._model, source, self._options.keep)
        others = {name: one for name, one in self._at_start.items() if name != log.name and one.identity == identity}
        looked_for = [value for one in others.values() for value in one.least_hashes]
        hashes = RowHashes.of(source, identity, staging, looked_for, self._engine)
        earlier, new = list(state.hashes) * is_comparable, np.ones(source.rows, np.bool_)
        if earlier:
            match = hashes.among(list(map(log.url, earlier)), new)
            new, gone = ~match.rows, match.earlier_rows - match.rows.sum()
            # Rows that gave way to others have changed, and so change again if they return. Rows that just went do not.
            earlier *= not 0 < gone <= 2 * new.sum()
        staged = hashes.keep(new if earlier else np.ones_like(new))
        moves = {f"{staging.name}/{name}": f"{LOG}/{name}" for name in staged}
        least = sorted({*hashes.least, *state.least_hashes})[: len(hashes.least)] if earlier else hashes.least
        known = replace(state, identity=identity, hashes=[*earlier, *moves.values()], least_hashes=least, moves=moves)

        # Without comparable hashes, as many rows as before are taken for the same rows.
        wanted = new & (is_comparable or state.input_rows != source.rows)
        if source.snapshot:
            wanted = self._not_rewritten(wanted, hashes, identity, source, log.name)
        return replace(known, input_rows=source.rows), self._not_elsewhere(wanted, hashes, others, log.name)

    def _not_rewritten(
        self, wanted: Mask, hashes: RowHashes, identity: Sequence[str], source: FileSource, own: str
    ) -> Mask:
        """The rows without those that a table's commits took from other partitions, however few of each."""
        origins = defaultdict[tuple[str, ...], list[str]](list)
        for name in self._at_start if self._last_partitions is None else self._last_partitions:
            other = self._at_start.get(name)
            if other and name != own and self._inputs.get(name) != other.input and all(map(source.has, other.identity)):
                origins[tuple(other.identity)] += map(self._logs[name].url, other.hashes)
        for columns, earlier in origins.items():
            if earlier and wanted.any():
                is_same = columns == tuple(identity)
                alike = hashes if is_same else RowHashes.of(source, columns, hashes.staging, [], self._engine)
                same, _, are_distinct = alike.among(earlier, wanted)
                wanted = wanted & ~same if are_distinct and same.sum() >= _PAST_CHANCE * wanted.sum() else wanted
        return wanted

    def _not_elsewhere(self, wanted: Mask, hashes: RowHashes, others: Mapping[str, State], own: str) -> Mask:
        """The rows without those that came from another partition, by compacting, splitting or copying."""
        changed = [name for name, other in others.items() if self._inputs.get(name) != other.input]
        span = partition_span(f"{own}/")
        largest = sorted(changed, key=lambda name: (partition_span(f"{name}/") == span, others[name].input_rows))
        hit = (name for name, other in others.items() if hashes.found.intersection(other.least_hashes))
        for name in dict.fromkeys([*hit, *largest[-_LIKELY_ORIGINS:]]):
            if wanted.any():
                same, total, are_distinct = hashes.among(list(map(self._logs[name].url, others[name].hashes)), wanted)
                least = _MOSTLY * min(total, hashes.rows) if name in changed else total
                wanted = (
                    wanted & ~same if same.sum() >= (least if are_distinct else max(total, hashes.rows)) else wanted
                )
        return wanted

    def _check(self, name: str, rows: int, faults: dict[str, str], excused: Sequence[str]) -> None:
        """Raise for faults that are not accepted, and do not carry on from the partition before."""
        mark = mark_of(rows, faults)
        if not self._accepted.excuses(name, [name], mark) and (left := [one for one in faults if one not in excused]):
            changed = "".join(f", and it {advice}" for advice in [self._accepted.advice([name], mark)] if advice)
            raise FaultError("bad data", f"{faults[left[0]]}{changed}. Fix it, or list it under [ingest] in `accept`.")


def _input_of(files: Sequence[PinnedFile]) -> str:
    return digest([(file.name, file.stamp) for file in files])
