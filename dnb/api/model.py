"""The model that the library's functions pass around."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

import pyarrow as pa

from dnb.api.engines import engine_for
from dnb.data.frames import FrameSource, SparkFrame, frame_source
from dnb.data.memory import is_pandas
from dnb.data.models import save_network
from dnb.data.opening import open_source
from dnb.data.source import Source
from dnb.data.storage import Location
from dnb.data.text.reading import Reading
from dnb.engines.dask import DaskEngine, active_client
from dnb.errors import DnbError
from dnb.jobs.describe import describe
from dnb.jobs.inputs import open_to_predict
from dnb.jobs.predict import Answer, collect, lazily, model_columns
from dnb.jobs.update import update
from dnb.network.decision import Decision, class_index
from dnb.network.explain import Explainer
from dnb.network.naming import text_of
from dnb.network.network import Network
from dnb.network.record import RecordCoder
from dnb.network.serial import fingerprint
from dnb.report import page

Data = Any
"""A path, glob or URL of Parquet, CSV or JSON Lines; or a pandas, Polars, Arrow, Dask or Spark table."""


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
        with engine_for(source := self._open(data), None, None) as runner:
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
        return open_to_predict(data, self.network, Reading())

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
