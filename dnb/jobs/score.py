"""Scoring: a map from pieces of the source to Parquet files of predictions."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from dnb.counting.reduction import Batch, Engine
from dnb.data.hive import partition_values
from dnb.data.output import ScoreFolder, StagedFile, Staging
from dnb.data.source import Source
from dnb.data.storage import Location, shown
from dnb.errors import DnbError
from dnb.jobs.predict import model_columns
from dnb.network.naming import text_of
from dnb.network.network import Network, Predictor
from dnb.network.reasons import Reasons
from dnb.network.scorer import contenders, posteriors
from dnb.network.serial import fingerprint

MAX_REASONS = 100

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
    as_part: str | None = None,
) -> ScoreSummary:
    """Write a prediction for every row, in the source's hive partitions.

    With `as_part`, which names the input, `out` is itself the partition's folder.
    """
    if not (isinstance(reasons, Integral) and 0 <= reasons <= MAX_REASONS):
        raise DnbError(f"--reasons is a whole number from 0 to {MAX_REASONS}, not {reasons!r}.")
    keep = [*([network.key] if network.key and source.has(network.key) else []), *keep]
    features = model_columns(network, source)
    source.require(keep, "--keep")
    if not source.rows:
        raise DnbError(f"There are no rows in {source.name}. Check the path, and the job that writes it.")
    labels, version = network.classes.to_pylist(), fingerprint(network)
    in_folders = source.origin.partition_columns if source.origin else []
    for name in set(keep) & set(in_folders):
        if source.origin and not all(name in partition_values(file.name) for file in source.origin.files):
            raise DnbError(
                f"--keep {name} names a partition that some files lie outside of. Score the two kinds apart."
            )
    kept = [name for name in dict.fromkeys(keep) if name not in in_folders]
    finder = Reasons(network, reasons) if reasons else None
    schema = _schema(network, {name: source.own_type_of(name) for name in kept}, finder, in_folders)

    folder = ScoreFolder(out, source, overwrite)
    with folder.staging(schema, ["source_row"], partitioned=as_part is None) as staging:
        writer = _Writer(Predictor(network), finder, version, kept, staging)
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
        marker = {"rows": summary.rows, "model_version": version, "input": as_part}
        folder.commit([file for part in written for file in part.files], marker)
    return summary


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


def _schema(
    network: Network, kept: dict[str, pa.DataType], reasons: Reasons | None, in_folders: Sequence[str]
) -> pa.Schema:
    before = {"source_file": pa.string(), "source_row": pa.int64()}
    after = {"model_version": pa.string(), "prediction": network.classes.type}
    after |= dict.fromkeys(probability_columns(network.classes.to_pylist()), pa.float64())
    last = {} if reasons is None else reasons.types
    ours = {name.lower() for name in (*before, *after, *last)}
    for name in (*kept, *in_folders):
        if name.lower() in ours:
            raise DnbError(f"The scores have a column {name!r} of their own. Rename the one in the input.")
    return pa.schema(
        pa.field(name, type_, name in kept | last) for name, type_ in (before | kept | after | last).items()
    )


@dataclass(frozen=True, eq=False)
class _Written:
    files: list[StagedFile]
    predicted: np.ndarray
    unseen: dict[str, int]


@dataclass(frozen=True, eq=False)
class _Writer:
    predictor: Predictor
    reasons: Reasons | None
    version: str
    kept: Sequence[str]
    staging: Staging

    def write(self, batches: Iterable[Batch]) -> _Written:
        classes = self.predictor.classes
        predicted, unseen = np.zeros(len(classes), np.int64), dict[str, int]()

        def scores(batch: Batch) -> pa.Table:
            places = np.arange(batch.first_row, batch.first_row + batch.rows)
            if batch.selected is not None:
                places, mask = places[batch.selected], pa.array(batch.selected)
                batch = Batch(
                    {name: cells.filter(mask) for name, cells in batch.columns.items()}, len(places), batch.file
                )
            codes = self.predictor.encoder.encode(batch.columns, batch.rows, unseen)
            log_odds = self.predictor.log_odds(codes)
            probabilities, likeliest = posteriors(log_odds, self.predictor.bias)
            predicted[:] += np.bincount(likeliest, minlength=len(classes))
            first = np.zeros(batch.rows, np.int32)
            prediction = pa.DictionaryArray.from_arrays(likeliest, classes, safe=False)
            columns = [
                pa.DictionaryArray.from_arrays(first, [batch.file], safe=False),
                pa.array(places),
                *(_decoded(batch.columns[name]).cast(self.staging.schema.field(name).type) for name in self.kept),
                pa.DictionaryArray.from_arrays(first, [self.version], safe=False),
                prediction if pa.types.is_string(classes.type) else _decoded(prediction),
                *map(pa.array, probabilities),
            ]
            if self.reasons is not None:
                columns += self.reasons.find(batch.columns, codes, contenders(log_odds, self.predictor.bias))
            fields = (field.with_type(column.type) for field, column in zip(self.staging.schema, columns, strict=True))
            return pa.table(columns, pa.schema(fields))

        return _Written(self.staging.write((batch, scores(batch)) for batch in batches), predicted, unseen)


def _decoded(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
