"""Applying a model to a source: in memory, lazily, or as a map from its pieces to Parquet files of scores."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from dnb.dataset.arrays import decoded
from dnb.dataset.batch import Answer, Batch
from dnb.dataset.reduction import Engine
from dnb.dataset.source import Source
from dnb.errors import DnbError, option
from dnb.io.frames.lazy import FrameSource
from dnb.io.parquet.source import FileSource
from dnb.io.scores import SCORE_FILE, ScoreFiles
from dnb.io.storage.hive import partition_values
from dnb.io.storage.listing import MARKER
from dnb.io.storage.locations import check_outside, shown
from dnb.io.storage.staging import StagedFolder, Staging
from dnb.jit import Integers
from dnb.model.fitted import FittedModel
from dnb.model.score_columns import ScoreColumns, check_names, probability_columns, text_column
from dnb.options import Location, ScoreOptions

_PLACE = pa.schema([pa.field("source_file", pa.string(), False), pa.field("source_row", pa.int64(), False)])


def collect(
    model: FittedModel, answer: Callable[..., pa.Table], source: Source, engine: Engine, *, watch: bool = False
) -> list[tuple[int, pa.Table]]:
    """The answer for each batch, with the position of its first row, in the source's order.

    With `watch`, the answer takes a dict for the unseen cells, and a column that would stop `score` gets a warning.
    """
    source.require(model.column_types, "the model")
    task = partial(_answers, answer, model.predictor.most_rows, watch)
    streams, unseen = zip(*engine.map(source.scan(model.column_types), task, "Predicting"), strict=True)
    if (found := sum(unseen, Counter[str]())) and (
        problem := model.recoded_column(model.unseen_cells(found, source.rows), source.rows)
    ):
        warnings.warn(f"{problem} The predictions do without it.", stacklevel=6)
    answers = sorted((item for stream in streams for item in stream), key=lambda item: item[0])
    return answers or [(0, _for_no_rows(model, answer))]


def lazy_answers(model: FittedModel, answer: Answer, source: FrameSource) -> Any:
    """The answers for all rows, as a lazy frame of the source's kind."""
    source.require(model.column_types, "the model")
    return source.lazily(answer, model.column_types, [], _for_no_rows(model, answer).schema)


def _for_no_rows(model: FittedModel, answer: Answer) -> pa.Table:
    return answer({name: pa.array([], type_) for name, type_ in model.column_types.items()}, 0)


def _answers(
    answer: Callable[..., pa.Table], most_rows: int, watch: bool, batches: Iterable[Batch]
) -> tuple[list[tuple[int, pa.Table]], Counter[str]]:
    parts, unseen = (part for batch in batches for part in batch.in_parts(most_rows)), Counter[str]()
    answer = partial(answer, unseen=unseen) if watch else answer
    return [(part.position, answer(part.columns, part.rows)) for part in parts], unseen


@dataclass(frozen=True)
class ScoreSummary:
    """What `dnb.score` wrote: where, how many rows, and how the predictions fell.

    Attributes:
        out: The folder of scores.
        rows: How many rows were scored.
        model_version: The version of the model that scored them.
        predicted: For each class, how many rows were predicted to be of it.
        probability_columns: For each class, the name of the column that holds its probability.
        absent: For each column that some files lack, how many rows those files hold.
        unseen: For each column, how many cells had a value that training never saw.
    """

    out: str
    rows: int
    model_version: str
    predicted: dict[Any, int]
    probability_columns: dict[Any, str]
    absent: dict[str, int]
    unseen: dict[str, int]


def write_scores(
    model: FittedModel, source: Source, out: Location, options: ScoreOptions, engine: Engine, overwrite: bool
) -> ScoreSummary:
    """Write a prediction for every row, in the source's hive partitions."""
    job, folder = ScoreJob(model, source, options), StagedFolder(out, SCORE_FILE, MARKER)
    if isinstance(source.base, FileSource) and source.base.url:
        check_outside(out, source.base.url, "The folder of scores")
    if folder.earlier_files() and not overwrite:
        raise DnbError(f"{shown(out)} already holds scores. Add {option('overwrite', True)}, or choose another folder.")
    with folder.staging() as staging:
        summary, staged = job.stage(staging, engine)
        folder.commit(staged, {"rows": summary.rows, **job.recorded, "files": list(staged.values())})
    return replace(summary, out=shown(out))


class ScoreJob:
    """Scores a source into a staging folder. With `scored_at`, each row also gets that time."""

    def __init__(
        self, model: FittedModel, source: Source, options: ScoreOptions, scored_at: datetime | None = None
    ) -> None:
        self._model, self._source, self._options = model, source, options
        self._scores, keep = ScoreColumns(model, options.reasons), _kept(model, source, options)
        files = source.base if isinstance(source.base, FileSource) else None
        in_folders = files.partition_columns if files else []
        for name in set(keep) & set(in_folders):
            if files and not all(name in partition_values(file.name) for file in files.files):
                raise DnbError(f"Some files lie outside the partitions of {option('keep', name)}. Score them apart.")
        self._kept = [name for name in keep if name not in in_folders]
        self._constants = {"scored_at": pa.scalar(scored_at, pa.timestamp("us", "UTC"))} if scored_at else {}
        check_names([*self._kept, *in_folders], [*_PLACE.names, *self._scores.schema.names, *self._constants])
        kept = (pa.field(name, source.base.own_type_of(name)) for name in self._kept)
        constants = (pa.field(name, value.type) for name, value in self._constants.items())
        self._schema = pa.schema([*_PLACE, *kept, *self._scores.schema, *constants])

    @property
    def recorded(self) -> dict[str, Any]:
        """What a marker says of the model."""
        rule = {name: value for name, value in asdict(self._model.decision).items() if name != "positive"}
        return {"model_version": self._scores.version, "decision": rule}

    def stage(self, staging: Staging, engine: Engine) -> tuple[ScoreSummary, dict[str, str]]:
        """Run the pass. Also gives each staged file's place, in the source's hive partitions."""
        model, source, columns = self._model, self._source, [*self._model.column_types, *self._kept]
        write = partial(_write, self._scores, self._kept, self._constants, ScoreFiles(staging, self._schema))
        written, predicted, unseen = zip(*engine.map(source.scan(columns), write, "Scoring"), strict=True)
        labels = model.classes.to_pylist()
        summary = ScoreSummary(
            out=shown(staging.url),
            rows=int(np.sum(predicted)),
            model_version=self._scores.version,
            predicted=dict(zip(labels, np.sum(predicted, axis=0).tolist(), strict=True)),
            probability_columns=dict(zip(labels, probability_columns(labels), strict=True)),
            absent=source.absent(columns),
            unseen=model.unseen_cells(sum(unseen, Counter[str]()), int(np.sum(predicted))),
        )
        if not summary.rows:  # Only now is it known how many rows a range of dates selects.
            raise source.no_rows()
        if not self._options.allow_unseen:
            model.check_unseen(summary.unseen, summary.rows)
        return summary, {name: place for some in written for name, place in some.items()}


def lazy_scores(model: FittedModel, source: FrameSource, options: ScoreOptions) -> Any:
    """A lazy frame of the key and the `keep` columns, or without those of every column, and then the scores."""
    scores, keep = ScoreColumns(model, options.reasons), _kept(model, source, options)
    kept = list(map(source.spelling, keep)) if options.keep else source.columns
    check_names(kept, scores.schema.names)
    return source.lazily(scores.table, model.column_types, kept, scores.schema)


def _kept(model: FittedModel, source: Source, options: ScoreOptions) -> list[str]:
    """The columns to copy, once the source is known to have them and the model's."""
    source.require(model.column_types, "the model")
    source.require(options.keep, option("keep"))
    key = [model.facts.key] if model.facts.key and source.has(model.facts.key) else []
    return list(dict.fromkeys([*key, *options.keep]))


def _write(
    scores: ScoreColumns,
    kept: Sequence[str],
    constants: Mapping[str, pa.Scalar],
    files: ScoreFiles,
    batches: Iterable[Batch],
) -> tuple[dict[str, str], Integers, Counter[str]]:
    """Score some batches into staged files. Gives where those belong, the rows of each class, and the unseen cells."""
    predicted, unseen = np.zeros(len(scores.predictor.classes), np.int64), Counter[str]()

    def table(batch: Batch) -> pa.Table:
        cells, places, origins = batch.columns, batch.file_rows(), batch.spread(range(len(batch.ranges)), np.int32)
        if batch.selected is not None:
            origins, places, mask = origins[batch.selected], places[batch.selected], pa.array(batch.selected)
            cells = {name: column.filter(mask) for name, column in cells.items()}
        own, decided = scores.columns(cells, len(places), unseen)
        predicted[:] += np.bincount(decided, minlength=len(predicted))
        copies = (decoded(cells[name]).cast(files.schema.field(name).type) for name in kept)
        columns = [text_column([one.file for one in batch.ranges], origins), pa.array(places), *copies, *own]
        columns += [pa.repeat(value, len(places)) for value in constants.values()]
        return pa.table(columns, pa.schema(map(pa.Field.with_type, files.schema, (column.type for column in columns))))

    parts = (part for batch in batches for part in batch.in_parts(scores.predictor.most_rows))
    parts = (part for part in parts if part.selected is None or part.selected.any())
    return files.write(parts, table), predicted, unseen
