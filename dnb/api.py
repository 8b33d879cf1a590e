"""The library's public functions, and the model that they pass around."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

import pyarrow as pa

from dnb.data.frames import DaskFrame, FrameSource, SparkFrame, frame_source
from dnb.data.memory import is_pandas
from dnb.data.models import save_network
from dnb.data.opening import open_source
from dnb.data.periods import Moment
from dnb.data.source import Source
from dnb.data.storage import Location
from dnb.data.text.reading import Reading
from dnb.engines.dask import DaskEngine, active_client
from dnb.engines.engine import Engine
from dnb.engines.opening import open_engine
from dnb.engines.spark import SparkEngine
from dnb.errors import DnbError
from dnb.jobs import cross_validate as validating
from dnb.jobs import evaluate as evaluating
from dnb.jobs import score as scoring
from dnb.jobs import train as training
from dnb.jobs.describe import describe
from dnb.jobs.options import TrainOptions
from dnb.jobs.predict import Answer, collect, lazily, model_columns, wanted_by
from dnb.jobs.score import ScoreSummary as ScoreSummary
from dnb.jobs.update import update
from dnb.network.decision import Decision, class_index
from dnb.network.explain import Explainer
from dnb.network.naming import text_of
from dnb.network.network import Network
from dnb.network.record import RecordCoder
from dnb.network.serial import fingerprint
from dnb.registry import open_network
from dnb.report import page

Data = Any
"""A path, glob or URL of Parquet, CSV or JSON Lines; or a pandas, Polars, Arrow, Dask or Spark table."""


class Evaluation(evaluating.Evaluation):
    """Metrics by name, as keys or attributes: `result["auc"]` or `result.auc`. docs/evaluation.md lists them."""

    def _repr_html_(self) -> str:
        return page.evaluation_view(self)


class Model:
    """A trained classifier. It never changes; get one from `dnb.train` or `dnb.load`."""

    def __init__(self, network: Network) -> None:
        self.network = network

    @property
    def classes(self) -> list[Any]:
        """The labels, sorted, in their own type."""
        return list(self._labels)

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
        """Each row's class: a Series, a Spark DataFrame of one column, or an Arrow array. For one record, its class."""
        if _is_record(data):
            return self._labels[self._one(data)[1][0]]
        answers = self._answers(self.network.predictor.labels, data)
        return answers if isinstance(frame_source(data), SparkFrame) else answers["prediction"]

    def predict_proba(self, data: Data) -> Any:
        """Each row's probabilities, a column per class: a table of the kind given, or Arrow for a path.

        With pandas the index is kept, and the columns are the labels themselves. One record, as a dict,
        gets a dict.
        """
        if _is_record(data):
            return dict(zip(self._labels, self._one(data)[0][:, 0].tolist(), strict=True))
        table = self._answers(
            partial(_named, self.network.predictor.probabilities, list(map(text_of, self.classes))), data
        )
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
        lines = collect(self.network, self._explainer(between).explain, self._open(data), DaskEngine(active_client()))
        return _like(data, lines, lines["row"].to_numpy())

    def update(self, data: Data) -> "Model":
        """A new model that also counts these rows, with any new values and classes. Bins, edges and weights stay."""
        with _engine(source := self._open(data), None, None) as runner:
            return Model(update(self.network, source, runner))

    def deciding(self, threshold: float | None = None, costs: Any = None, prior: Any = None) -> "Model":
        """The same counts, with another rule for `prediction` or another prior. What is not given stays.

        `threshold` is the least probability at which to predict the positive class. `costs[actual][predicted]`, by
        label or in the order of `classes`, picks the class of least expected cost; one left out is 0 or 1.
        """
        network = self.network
        decision = Decision.of(network.classes, network.positive, threshold, costs, prior)
        rule = network.decision if threshold is None and costs is None else decision
        return Model(replace(network, decision=replace(rule, prior=decision.prior or network.decision.prior)))

    def to_sql(self, table: str = "input", dialect: str = "duckdb", keep: Sequence[str] = ()) -> str:
        """A query that scores `table` inside a warehouse. See docs/tools.md."""
        from dnb.export import to_sql

        return to_sql(self.network, table, dialect, [keep] if isinstance(keep, str) else keep)

    def inspect(self) -> dict[str, Any]:
        """What `dnb inspect --json` prints: the classes, the columns and the edges."""
        return describe(self.network)

    def save(self, uri: Location) -> None:
        """Write the model as one file, whole or not at all. It replaces a model, but no other file."""
        save_network(self.network, uri)

    def _one(self, record: Mapping[str, Any]) -> tuple[Any, Any]:
        if (codes := self._record_coder.code(record)) is None:
            import pandas as pd  # Its columns are converted only as they are needed.

            source = open_source(pd.DataFrame({name: [value] for name, value in record.items()}))
            (batch,) = (
                cast(Any, source.scan(model_columns(self.network, source))).split(1)[0].batches(use_threads=False)
            )
            codes = self.network.predictor.read(batch.columns, 1)
        return self.network.predictor.posteriors(codes)

    @cached_property
    def _record_coder(self) -> RecordCoder:
        return RecordCoder(self.network)

    @cached_property
    def _labels(self) -> list[Any]:
        return list(self.network.classes.to_pylist())

    def _repr_html_(self) -> str:
        return page.model_view(self.inspect())

    def _open(self, data: Data) -> Source:
        return open_source(data, wanted=wanted_by(self.network, Reading()))

    def _answers(self, answer: Answer, data: Data) -> Any:
        if isinstance(source := self._open(data), FrameSource):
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
        data: Parquet, CSV or JSON Lines at a path, glob or URL, or a table in memory.
        target: The column of labels. Rows without one are counted and left out.
        since: The first date to use, by date partition or by the column `time`.
        until: The last.
        engine: "dask" or "spark". By default Spark for a Spark DataFrame or session, and else Dask.
        cluster: A Dask client, a Spark session, or an address. By default the active one, else this machine.
        **options: Those of `dnb train`, with lists for the repeatable ones, and `costs` and `prior` as
            `Model.deciding` takes them. docs/reference.md lists them.

    Example:
        >>> table = pa.table({"sky": ["sun", "sun", "rain"], "walk": [True, True, False]})
        >>> train(table, target="walk", structure="nb").predict(table).to_pylist()
        [True, True, False]
    """
    checked = TrainOptions.of(target=target, **options)
    source = open_source(data, since, until, checked.time, checked.wanted())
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
    allow_unseen: bool = False,
    **reading: Any,
) -> Any:
    """Write a prediction and probabilities for every row to the folder `out`, and return a `ScoreSummary`.

    For a Dask or Spark DataFrame, leave out `out` to get a lazy one of the scores.

    `keep` names input columns to copy beside them, and `reasons` adds that many of each row's strongest reasons.
    `overwrite` replaces earlier scores, and nothing else.
    """
    network = _network(model)
    source = open_source(data, since, until, network.time, wanted_by(network, Reading(**reading)))
    kept = [keep] if isinstance(keep, str) else keep
    if out is None:
        if not isinstance(source, FrameSource):
            raise DnbError("Give `out`, the folder for the scores; or for a table in memory, use model.predict_proba.")
        return scoring.score_lazily(network, source, kept, reasons)
    with _engine(source, engine, cluster) as runner:
        return scoring.score(
            network, source, out, runner, keep=kept, reasons=reasons, overwrite=overwrite, allow_unseen=allow_unseen
        )


def evaluate(
    model: Model | Location,
    data: Data,
    *,
    sample_weight: str | None = None,
    report: Location | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    engine: str | None = None,
    cluster: Any = None,
    allow_unseen: bool = False,
    **reading: Any,
) -> Evaluation:
    """Measure a model on labelled rows, beside the baseline of always predicting the majority class.

    `report` names an HTML file to write as well.
    """
    if report is not None:
        page.check_report_destination(report)
    network = _network(model)
    source = open_source(data, since, until, network.time, wanted_by(network, Reading(**reading)))
    with _engine(source, engine, cluster) as runner:
        result = evaluating.evaluate(network, source, sample_weight, runner, allow_unseen=allow_unseen)
    if report is not None:
        page.write_report(report, network, result)
    return Evaluation(dict(result))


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
    candidates = TrainOptions.for_each(structure, target=target, **options)
    source = open_source(data, wanted=candidates[0].wanted())
    with _engine(source, engine, cluster) as runner:
        results = validating.cross_validate(source, candidates, folds, runner)
    return {structure: Evaluation(dict(result)) for structure, result in results.items()}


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


def _is_record(data: Data) -> bool:
    """A dict of lists is a table, and one with any single value is a record."""
    return isinstance(data, dict) and any(
        isinstance(value, str) or not hasattr(value, "__len__") for value in data.values()
    )


def _named(answer: Answer, names: list[str], cells: Any, rows: int) -> pa.Table:
    return answer(cells, rows).rename_columns(names)


def _like(data: Data, result: pa.Table, rows: Any = slice(None)) -> Any:
    """A result in the same kind of table as the data that it is about. `rows` says which row each line is for."""
    if is_pandas(data):
        return result.to_pandas().set_axis(data.index[rows])
    return type(data)(result) if type(data).__module__.startswith("polars") else result
