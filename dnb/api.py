"""The library's public functions, and the model that they pass around."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from dnb.data.files import FileSource
from dnb.data.memory import MemorySource, is_pandas
from dnb.data.models import load_network, save_network
from dnb.data.source import Source
from dnb.data.storage import Location
from dnb.engines.clusters import connect
from dnb.engines.dask import DaskEngine, active_client
from dnb.jobs import evaluate as evaluating
from dnb.jobs import score as scoring
from dnb.jobs import train as training
from dnb.jobs.describe import describe
from dnb.jobs.evaluate import Evaluation as Evaluation
from dnb.jobs.options import TrainOptions
from dnb.jobs.predict import predict
from dnb.jobs.score import ScoreSummary as ScoreSummary
from dnb.network.network import Network, Predictor
from dnb.network.serial import fingerprint

if TYPE_CHECKING:
    from distributed import Client

Data = Any
"""A Parquet file, folder or glob, local or at any fsspec URL; or a pandas, Polars or Arrow table."""


class Model:
    """A trained classifier. It never changes; get one from `dnb.train` or `dnb.load`."""

    def __init__(self, network: Network) -> None:
        self.network = network

    @property
    def classes(self) -> list[Any]:
        """The labels, sorted, in their own type."""
        return list(self.network.classes.to_pylist())

    @property
    def features(self) -> list[str]:
        """The columns that the model reads, sorted."""
        return [column.name for column in self.network.columns]

    @property
    def edges(self) -> list[tuple[str, str]]:
        """The dependences between columns, as (parent, child)."""
        names, groups = self.features, map(self.network.columns_of, self.network.terms)
        return list(dict.fromkeys((names[parent], names[node]) for *parents, node in groups for parent in parents))

    @cached_property
    def version(self) -> str:
        """A short hash of the model's content. Scores carry it as `model_version`."""
        return fingerprint(self.network)

    def predict(self, data: Data) -> Any:
        """Each row's likeliest class: a Series for a pandas or Polars table, else an Arrow array."""
        _, likeliest = predict(self.network, self._predictor, _source(data), DaskEngine(active_client()))
        return _like(data, pa.table({"prediction": self.network.classes.take(likeliest)}))["prediction"]

    def predict_proba(self, data: Data) -> Any:
        """Each row's probabilities, a column per class: a table of the kind given, or Arrow for a path.

        With pandas the index is kept, and the columns are the labels themselves.
        """
        probabilities, _ = predict(self.network, self._predictor, _source(data), DaskEngine(active_client()))
        table = _like(data, pa.table(list(probabilities), names=[str(label) for label in self.classes]))
        return table.set_axis(self.classes, axis="columns") if is_pandas(data) else table

    def inspect(self) -> dict[str, Any]:
        """What `dnb inspect --json` prints: the classes, the columns and the edges."""
        return describe(self.network)

    def save(self, uri: Location) -> None:
        """Write the model as one file, whole or not at all. It replaces a model, but no other file."""
        save_network(self.network, uri)

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self.network)

    def __repr__(self) -> str:
        return (
            f"Model({self.network.structure}, target={self.network.target.name!r}, {len(self.classes)} classes, "
            f"{len(self.features)} columns, {len(self.edges)} edges)"
        )


def train(data: Data, target: str, *, cluster: "str | Client | None" = None, **options: Any) -> Model:
    """Learn to predict the column `target` from the others.

    Args:
        data: Parquet at a path, glob or URL, or a table in memory.
        target: The column of labels. Rows without one are counted and left out.
        cluster: A Dask client or a scheduler's address. By default the active client, else threads.
        **options: Those of `dnb train`, with lists for the repeatable ones: `structure`, `k`, `alpha`,
            `root`, `feature`, `ignore`, `categorical`, `numeric`, `sample_weight`, `time`, `key`, `positive`,
            `max_values`.

    Example:
        >>> table = pa.table({"sky": ["sun", "sun", "rain"], "walk": [True, True, False]})
        >>> train(table, target="walk", structure="nb").predict(table).to_pylist()
        [True, True, False]
    """
    checked, source = TrainOptions.of(target=target, **options), _source(data)
    with _engine(cluster) as engine:
        return Model(training.train(source, checked, engine))


def load(uri: Location) -> Model:
    """Read a model file. It holds only data, so loading one runs no code."""
    return Model(load_network(uri))


def score(
    model: Model | Location,
    data: Data,
    out: Location,
    *,
    keep: str | Sequence[str] = (),
    overwrite: bool = False,
    cluster: "str | Client | None" = None,
) -> ScoreSummary:
    """Write a prediction and probabilities for every row to the folder `out`, as Parquet.

    `keep` names input columns to copy beside them. `overwrite` replaces earlier scores, and nothing else.
    """
    network, source = _network(model), _source(data)
    with _engine(cluster) as engine:
        return scoring.score(network, source, out, [keep] if isinstance(keep, str) else keep, overwrite, engine)


def evaluate(
    model: Model | Location, data: Data, *, sample_weight: str | None = None, cluster: "str | Client | None" = None
) -> Evaluation:
    """Measure a model on labelled rows, beside the baseline of always predicting the majority class."""
    network, source = _network(model), _source(data)
    with _engine(cluster) as engine:
        return evaluating.evaluate(network, source, sample_weight, engine)


def _network(model: Model | Location) -> Network:
    return model.network if isinstance(model, Model) else load_network(model)


def _source(data: Data) -> Source:
    return FileSource(data) if isinstance(data, str | os.PathLike) else MemorySource(data)


@contextmanager
def _engine(cluster: "str | Client | None") -> Iterator[DaskEngine]:
    if isinstance(cluster, str):
        with connect(cluster) as client:
            yield DaskEngine(client)
    else:
        yield DaskEngine(cluster or active_client())


def _like(data: Data, result: pa.Table) -> Any:
    """A result in the same kind of table as the data that it is about."""
    if is_pandas(data):
        return result.to_pandas().set_axis(data.index)
    return type(data)(result) if type(data).__module__.startswith("polars") else result
