"""Scoring: a map from pieces of the source to Parquet files of predictions."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from dnb.counting.arrays import decoded
from dnb.counting.batch import Batch
from dnb.counting.jit import Integers
from dnb.data.files import FileSource
from dnb.data.frames import FrameSource
from dnb.data.hive import partition_values
from dnb.data.output import ScoreFolder, StagedFile, Staging
from dnb.data.source import Source
from dnb.data.storage import Location, shown
from dnb.engines.engine import Engine
from dnb.errors import DnbError
from dnb.jobs.predict import check_unseen, model_columns, read_by
from dnb.network.naming import text_of
from dnb.network.network import Network, Predictor
from dnb.network.posteriors import contenders
from dnb.network.reasons import Reasons
from dnb.network.serial import fingerprint

MAX_REASONS = 100

_PLACE = pa.schema([pa.field("source_file", pa.string(), False), pa.field("source_row", pa.int64(), False)])
_SYMBOLS = {"<=": "le", ">=": "ge", "<": "lt", ">": "gt", "+": "plus", "%": "pct"}


@dataclass(frozen=True)
class ScoreSummary:
    """What a score job wrote."""

    out: str
    rows: int
    model_version: str
    predicted: dict[Any, int]  # rows, by class
    probability_columns: dict[Any, str]  # by class
    absent: dict[str, int]  # rows in files that lack a column, by column
    unseen: dict[str, int]  # cells with a value that training never saw, by column


def score(
    network: Network,
    source: Source,
    out: Location,
    engine: Engine,
    *,
    keep: Sequence[str] = (),
    reasons: int = 0,
    overwrite: bool = False,
    allow_unseen: bool = False,
    as_part: str | None = None,
) -> ScoreSummary:
    """Write a prediction for every row, in the source's hive partitions.

    With `as_part`, which names the input, `out` is itself the partition's folder.
    """
    scores = Scores(network, reasons)
    keep = [*([network.key] if network.key and source.has(network.key) else []), *keep]
    features = model_columns(network, source)
    source.require(keep, "--keep")
    if not source.rows:
        raise DnbError(f"There are no rows in {source.name}. Check the path, and the job that writes it.")
    labels, version = network.classes.to_pylist(), scores.version
    files = source.base if isinstance(source.base, FileSource) else None
    in_folders = files.partition_columns if files else []
    for name in set(keep) & set(in_folders):
        if files and not all(name in partition_values(file.name) for file in files.files):
            raise DnbError(
                f"--keep {name} names a partition that some files lie outside of. Score the two kinds apart."
            )
    kept = [name for name in dict.fromkeys(keep) if name not in in_folders]
    fields = [pa.field(name, source.own_type_of(name)) for name in kept]
    schema = pa.schema([*_PLACE, *fields, *scores.schema])
    check_names([*kept, *in_folders], [*_PLACE.names, *scores.schema.names])

    folder = ScoreFolder(out, source, overwrite)
    with folder.staging(schema, ["source_row"], partitioned=as_part is None) as staging:
        writer = _Writer(scores, kept, staging)
        written = engine.map(source.scan([*features, *kept]), writer.write, "Scoring")
        summary = ScoreSummary(
            out=shown(out),
            rows=int(sum(part.predicted.sum() for part in written)),
            model_version=version,
            predicted=dict(zip(labels, np.sum([part.predicted for part in written], axis=0).tolist(), strict=True)),
            probability_columns=dict(zip(labels, probability_columns(labels), strict=True)),
            absent=source.absent([*features, *kept]),
            unseen=dict(sum((Counter(part.unseen) for part in written), Counter())),
        )
        if not allow_unseen:
            check_unseen(network, summary.unseen, summary.rows)
        marker = {"rows": summary.rows, "model_version": version, "input": as_part}
        folder.commit([file for part in written for file in part.files], marker)
    return summary


def score_lazily(network: Network, source: FrameSource, keep: Sequence[str], reasons: int) -> Any:
    """A lazy frame of the key and the `keep` columns, or without those of every column, and then the scores."""
    scores, features = Scores(network, reasons), model_columns(network, source)
    source.require(keep, "--keep")
    key = [network.key] if network.key and source.has(network.key) else []
    kept = list(dict.fromkeys([*key, *keep])) if keep else source.columns
    check_names(kept, scores.schema.names)
    return source.lazily(*read_by(scores.table, features, source), list(map(source.spelling, kept)), scores.schema)


class Scores:
    """The columns that a score job adds."""

    predictor: Predictor
    version: str
    schema: pa.Schema
    _reasons: Reasons | None

    def __init__(self, network: Network, reasons: int) -> None:
        if not (isinstance(reasons, Integral) and 0 <= reasons <= MAX_REASONS):
            raise DnbError(f"--reasons is a whole number from 0 to {MAX_REASONS}, not {reasons!r}.")
        self.predictor, self.version = network.predictor, fingerprint(network)
        self._reasons = Reasons(network, reasons) if reasons else None
        types = {"model_version": pa.string(), "prediction": network.classes.type}
        types |= dict.fromkeys(probability_columns(network.classes.to_pylist()), pa.float64())
        fields = [pa.field(name, type_, nullable=False) for name, type_ in types.items()]
        self.schema = pa.schema([*fields, *(self._reasons.types.items() if self._reasons else ())])

    def columns(
        self, cells: Mapping[str, pa.Array], rows: int, unseen: dict[str, int] | None = None
    ) -> tuple[list[pa.Array], Integers]:
        """Those of `schema`, with text as dictionaries; and each row's prediction."""
        classes, codes = self.predictor.classes, self.predictor.read(cells, rows, unseen)
        log_odds = self.predictor.log_odds(codes)
        probabilities, decided = self.predictor.decide(log_odds)
        prediction = pa.DictionaryArray.from_arrays(decided, classes, safe=False)
        columns = [
            _texts([self.version], np.zeros(rows, np.int32)),
            prediction if pa.types.is_string(classes.type) else decoded(prediction),
            *map(pa.array, probabilities),
        ]
        if self._reasons is not None:
            first, second = contenders(log_odds, self.predictor.bias)
            columns += self._reasons.find(codes, np.array([decided, np.where(first == decided, second, first)]))
        return columns, decided

    def table(self, cells: Mapping[str, pa.Array], rows: int) -> pa.Table:
        """The same as a table."""
        return pa.table(self.columns(cells, rows)[0], self.schema.names)


def probability_columns(labels: Sequence[object]) -> list[str]:
    """`proba_<class>` in ASCII letters, digits and underscores, and distinct even where case is ignored."""
    names = []
    for index, label in enumerate(labels):
        text = re.sub(r"^-", "minus_", text_of(label))
        text = re.sub(r"[<>]=?|[+%]", lambda symbol: f" {_SYMBOLS[symbol[0]]} ", text)
        text = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
        names.append("proba_" + (re.sub(r"\W+", "_", text).strip("_")[:50] or str(index)))
    while len(uses := Counter(name.lower() for name in names)) < len(names):
        names = [name if uses[name.lower()] == 1 else f"{name}_{index}" for index, name in enumerate(names)]
    return names


def check_names(copied: Sequence[str], ours: Sequence[str]) -> None:
    """Raise if a column that is copied from the input has the name of one of the scores."""
    for name in copied:
        if name.lower() in map(str.lower, ours):
            raise DnbError(f"The scores have a column {name!r} of their own. Rename the one in the input.")


@dataclass(frozen=True, eq=False)
class _Written:
    files: list[StagedFile]
    predicted: np.ndarray
    unseen: dict[str, int]


@dataclass(frozen=True, eq=False)
class _Writer:
    scores: Scores
    kept: Sequence[str]
    staging: Staging

    def write(self, batches: Iterable[Batch]) -> _Written:
        schema = self.staging.schema
        predicted, unseen = np.zeros(len(self.scores.predictor.classes), np.int64), dict[str, int]()

        def table(batch: Batch) -> pa.Table:
            cells, places = batch.columns, batch.file_rows()
            files = batch.spread(range(len(batch.stretches)), np.int32)
            if batch.selected is not None:
                files, places, mask = files[batch.selected], places[batch.selected], pa.array(batch.selected)
                cells = {name: column.filter(mask) for name, column in cells.items()}
            scores, decided = self.scores.columns(cells, len(places), unseen)
            predicted[:] += np.bincount(decided, minlength=len(predicted))
            kept = (decoded(cells[name]).cast(schema.field(name).type) for name in self.kept)
            columns = [_texts([one.file for one in batch.stretches], files), pa.array(places), *kept, *scores]
            return pa.table(columns, pa.schema(map(pa.Field.with_type, schema, (column.type for column in columns))))

        parts = (part for batch in batches for part in batch.in_parts(self.scores.predictor.most_rows))
        return _Written(self.staging.write(parts, table), predicted, unseen)


def _texts(texts: Sequence[str], choices: Integers) -> pa.Array:
    return pa.DictionaryArray.from_arrays(choices, texts, safe=False)
