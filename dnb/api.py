"""The library's public functions, and the model that they pass around."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from dnb.counting.reduction import Engine
from dnb.data.frames import DaskFrame, FrameSource, SparkFrame, frame_source
from dnb.data.memory import is_pandas
from dnb.data.models import save_network
from dnb.data.opening import open_source
from dnb.data.periods import Moment
from dnb.data.source import Source
from dnb.data.storage import Location
from dnb.engines.dask import DaskEngine, active_client
from dnb.engines.opening import open_engine
from dnb.engines.spark import SparkEngine
from dnb.errors import DnbError
from dnb.jobs import cross_validate as validating
from dnb.jobs import evaluate as evaluating
from dnb.jobs import score as scoring
from dnb.jobs import train as training
from dnb.jobs.describe import describe
from dnb.jobs.evaluate import Evaluation as Evaluation
from dnb.jobs.options import TrainOptions
from dnb.jobs.predict import Answer, collect, lazily
from dnb.jobs.score import ScoreSummary as ScoreSummary
from dnb.jobs.survey import class_index
from dnb.jobs.update import update
from dnb.network.explain import Explainer
from dnb.network.naming import text_of
from dnb.network.network import Network, Predictor
from dnb.network.serial import fingerprint
from dnb.registry import open_network

Data = Any
"""A Parquet file, folder or glob, local or at any fsspec URL; or a pandas, Polars, Arrow, Dask or Spark table."""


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
        """Each row's likeliest class: a Series, a Spark DataFrame of one column, or else an Arrow array."""
        answers = self._answers(self._predictor.labels, data)
        return answers if isinstance(frame_source(data), SparkFrame) else answers["prediction"]

    def predict_proba(self, data: Data) -> Any:
        """Each row's probabilities, a column per class: a table of the kind given, or Arrow for a path.

        With pandas the index is kept, and the columns are the labels themselves.
        """
        table = self._answers(partial(_named, self._predictor.probabilities, list(map(text_of, self.classes))), data)
        return table.set_axis(self.classes, axis="columns") if is_pandas(data) else table

    def dependence(self, data: Data, between: Sequence[Any] | None = None) -> Any:
        """For each row, the log-odds of class `plus` against `minus`: `log_f_b` = `log_f_nb` + `log_df`.

        That is the model's, naive Bayes's, and Zhang's dependence factor. `between` names the two classes. By
        default they are the positive and the other or, with over two, each row's likeliest and its runner-up.
        """
        return self._answers(self._explainer(between).dependence, data)

    def explain(self, data: Data, between: Sequence[Any] | None = None) -> Any:
        """Several lines for each `row` (counted from 0), whose `log_odds` add up to its `log_f_b`.

        By `kind`, they are the prior, each column's naive evidence, each dependence with its dd per class and
        its ddr and, for `auto`, the reweighting. See `dependence` for the classes, and docs/explanations.md.
        """
        if frame_source(data) is not None:
            raise DnbError("Explain a few rows in memory, or for all of them use dnb.score with reasons.")
        lines = collect(self.network, self._explainer(between).explain, open_source(data), DaskEngine(active_client()))
        return _like(data, lines, lines["row"].to_numpy())

    def update(self, data: Data) -> "Model":
        """A new model that also counts these rows, with any new values and classes. Bins, edges and weights stay."""
        with _engine(source := open_source(data), None, None) as runner:
            return Model(update(self.network, source, runner))

    def inspect(self) -> dict[str, Any]:
        """What `dnb inspect --json` prints: the classes, the columns and the edges."""
        return describe(self.network)

    def save(self, uri: Location) -> None:
        """Write the model as one file, whole or not at all. It replaces a model, but no other file."""
        save_network(self.network, uri)

    def _answers(self, answer: Answer, data: Data) -> Any:
        if isinstance(source := open_source(data), FrameSource):
            return lazily(self.network, answer, source)
        return _like(data, collect(self.network, answer, source, DaskEngine(active_client())))

    def _explainer(self, between: Sequence[Any] | None) -> Explainer:
        if between is None:
            return self._default_explainer
        pair = [class_index(self.network.classes, label, "--between") for label in between]
        if len(pair) != 2 or pair[0] == pair[1]:
            raise DnbError(f"--between takes two different classes, not {between!r}.")
        return Explainer(self.network, (pair[0], pair[1]))

    @cached_property
    def _default_explainer(self) -> Explainer:
        return Explainer(self.network)

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self.network)

    def __repr__(self) -> str:
        return (
            f"Model({self.network.structure}, target={self.network.target.name!r}, {len(self.classes)} classes, "
            f"{len(self.features)} columns, {len(self.edges)} edges)"
        )


def train(
    data: Data,
    target: str,
    *,
    since: Moment | None = None,
    until: Moment | None = None,
    engine: str | None = None,
    cluster: Any = None,
    **options: Any,
) -> Model:
    """Learn to predict the column `target` from the others.

    Args:
        data: Parquet at a path, glob or URL, or a table in memory.
        target: The column of labels. Rows without one are counted and left out.
        since: The first date to use, by date partition or by the column `time`.
        until: The last.
        engine: "dask" or "spark". By default Spark for a Spark DataFrame or session, and else Dask.
        cluster: A Dask client, a Spark session, or an address. By default the active one, else this machine.
        **options: Those of `dnb train`, with lists for the repeatable ones: `structure`, `k`, `alpha`,
            `root`, `feature`, `ignore`, `categorical`, `numeric`, `sample_weight`, `time`, `key`, `positive`,
            `max_values`.

    Example:
        >>> table = pa.table({"sky": ["sun", "sun", "rain"], "walk": [True, True, False]})
        >>> train(table, target="walk", structure="nb").predict(table).to_pylist()
        [True, True, False]
    """
    checked = TrainOptions.of(target=target, **options)
    source = open_source(data, since, until, checked.time)
    with _engine(source, engine, cluster) as runner:
        return Model(training.train(source, checked, runner))


def load(uri: Location) -> Model:
    """Read a model file, a registry's current model, or `REGISTRY@VERSION`. A model holds data, and no code."""
    return Model(open_network(uri))


def score(
    model: Model | Location,
    data: Data,
    out: Location | None = None,
    *,
    keep: str | Sequence[str] = (),
    reasons: int = 0,
    overwrite: bool = False,
    since: Moment | None = None,
    until: Moment | None = None,
    engine: str | None = None,
    cluster: Any = None,
) -> Any:
    """Write a prediction and probabilities for every row to the folder `out`, and return a `ScoreSummary`.

    For a Dask or Spark DataFrame, leave out `out` to get a lazy one of the scores.

    `keep` names input columns to copy beside them, and `reasons` adds that many of each row's strongest reasons.
    `overwrite` replaces earlier scores, and nothing else.
    """
    network = _network(model)
    source = open_source(data, since, until, network.time)
    kept = [keep] if isinstance(keep, str) else keep
    if out is None:
        if not isinstance(source, FrameSource):
            raise DnbError("Give `out`, the folder for the scores; or for a table in memory, use model.predict_proba.")
        return scoring.score_lazily(network, source, kept, reasons)
    with _engine(source, engine, cluster) as runner:
        return scoring.score(network, source, out, runner, keep=kept, reasons=reasons, overwrite=overwrite)


def evaluate(
    model: Model | Location,
    data: Data,
    *,
    sample_weight: str | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    engine: str | None = None,
    cluster: Any = None,
) -> Evaluation:
    """Measure a model on labelled rows, beside the baseline of always predicting the majority class."""
    network = _network(model)
    source = open_source(data, since, until, network.time)
    with _engine(source, engine, cluster) as runner:
        return evaluating.evaluate(network, source, sample_weight, runner)


def cross_validate(
    data: Data,
    target: str,
    *,
    folds: int = 5,
    structure: str | Sequence[str] = "auto",
    engine: str | None = None,
    cluster: Any = None,
    **options: Any,
) -> dict[str, Evaluation]:
    """Evaluate one or more structures on rows that they were not trained on, and give the results by structure.

    Folds are random; with `key`, whole entities; with `time`, periods that are each predicted from those before.
    The options are those of `train`, and each applies to the structures that take it.
    """
    candidates, source = TrainOptions.for_each(structure, target=target, **options), open_source(data)
    with _engine(source, engine, cluster) as runner:
        return validating.cross_validate(source, candidates, folds, runner)


def _network(model: Model | Location) -> Network:
    return model.network if isinstance(model, Model) else open_network(model)


@contextmanager
def _engine(source: Source, engine: str | None, cluster: Any) -> Iterator[Engine]:
    """A client or session that was given, or is active, is used and left open."""
    frame, is_session = source.base, type(cluster).__module__.startswith("pyspark")
    natural = (
        "spark" if isinstance(frame, SparkFrame) or is_session else "dask" if isinstance(frame, FrameSource) else None
    )
    if engine not in (None, "dask", "spark") or (engine and natural and engine != natural):
        raise DnbError(f"The engine is {natural or 'dask or spark'} here, not {engine!r}.")
    is_client = not (cluster is None or is_session or isinstance(cluster, str))
    if (is_session and isinstance(frame, DaskFrame)) or (is_client and "spark" in (engine, natural)):
        raise DnbError("Dask and Spark do not mix. Give a `cluster` of the same kind as the DataFrame or `engine`.")
    if isinstance(frame, SparkFrame) and isinstance(cluster, str):
        raise DnbError("A Spark DataFrame is computed by its own session. Leave out `cluster`.")
    if isinstance(frame, SparkFrame) or is_session:
        yield SparkEngine(frame.frame.sparkSession if isinstance(frame, SparkFrame) else cluster)
    elif engine == "spark" or isinstance(cluster, str):
        with open_engine(engine or "dask", cluster) as opened:
            yield opened
    else:
        yield DaskEngine(cluster or active_client())


def _named(answer: Answer, names: list[str], cells: Any, rows: int) -> pa.Table:
    return answer(cells, rows).rename_columns(names)


def _like(data: Data, result: pa.Table, rows: Any = slice(None)) -> Any:
    """A result in the same kind of table as the data that it is about. `rows` says which row each line is for."""
    if is_pandas(data):
        return result.to_pandas().set_axis(data.index[rows])
    return type(data)(result) if type(data).__module__.startswith("polars") else result
