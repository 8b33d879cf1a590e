"""The model that the library's functions pass around.

A web service loads a model and scores records, so whatever else a method needs is imported when it is called.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import narwhals.dependencies as nw
import pyarrow as pa
import pyarrow.compute as pc

from dnb.api import arguments
from dnb.api.arguments import method_takes
from dnb.dataset.batch import Answer
from dnb.dataset.source import Source, one_row
from dnb.errors import DnbError, option
from dnb.io.frames.lazy import FrameSource
from dnb.io.frames.memory import as_table, is_record
from dnb.io.models import save_model
from dnb.io.opening import open_to_predict
from dnb.jit import Floats, Integers
from dnb.model.decision import class_index
from dnb.model.encoders import RecordEncoder
from dnb.model.explanations.dependence import Explainer, NaiveComparison
from dnb.model.explanations.describe import describe
from dnb.model.file.document import version_of
from dnb.model.fitted import FittedModel
from dnb.options import DecisionOptions, Location, picked
from dnb.pipeline.registry import open_model
from dnb.scoring import collect, lazy_answers


class Model:
    """A trained classifier. It never changes; get one from `dnb.train` or `dnb.load`.

    Example:
        >>> model.classes, model.features
        (['no', 'yes'], ['sky', 'wind'])
    """

    def __init__(self, fitted: FittedModel) -> None:
        self.fitted, self._labels = fitted, fitted.classes.to_pylist()

    @property
    def classes(self) -> list[Any]:
        """The labels, sorted, in their own type."""
        return list(self._labels)

    @property
    def features(self) -> list[str]:
        """The columns, and parts of dates, that the model reads, sorted."""
        return [encoder.name for encoder in self.fitted.encoders]

    @property
    def edges(self) -> list[tuple[str, str]]:
        """The dependences between features, as (parent, child)."""
        names, families = self.features, map(self.fitted.encoders_in, self.fitted.terms)
        return list(dict.fromkeys((names[parent], names[node]) for *parents, node in families for parent in parents))

    @property
    def version(self) -> str:
        """A short hash that names the model. Scores carry it as `model_version`."""
        return version_of(self.fitted)

    @method_takes(arguments.Rows)
    def predict(self, rows: arguments.Rows) -> Any:
        """Predict the class of each row, or of one record, which is a dict of single values.

        Returns:
            A Series, a Spark DataFrame of one column, or an Arrow array. For one record, its class.

        Example:
            >>> model.predict({"sky": "sun", "wind": 3})
            'yes'
        """
        if is_record(rows.data):
            return self._labels[self._one(rows)[1][0]]
        answers = self._answers(self.fitted.predictor.labels, rows, watch=True)
        return answers if hasattr(type(answers), "sparkSession") else answers["prediction"]

    @method_takes(arguments.Rows)
    def predict_proba(self, rows: arguments.Rows) -> Any:
        """Give the probability of each class for each row, or for one record.

        Returns:
            A table of the kind given, or Arrow for a path, with a column for each class. With pandas the index is
            kept, and the columns are the labels themselves. One record gets a dict.

        Example:
            >>> model.predict_proba(walks[:1]).round(2)
                 no   yes
            0  0.05  0.95
        """
        if is_record(rows.data):
            return dict(zip(self._labels, self._one(rows)[0][:, 0].tolist(), strict=True))
        table = self._answers(self.fitted.predictor.probabilities, rows, watch=True)
        return table.set_axis(self.classes, axis="columns") if nw.is_pandas_dataframe(table) else table

    @method_takes(arguments.Compare)
    def dependence(self, rows: arguments.Compare) -> Any:
        """Split each row's log-odds into those of naive Bayes and Zhang's dependence factor.

        Returns:
            A table of the classes `plus` and `minus`, and `log_f_b` = `log_f_nb` + `log_df` between them.

        Example:
            >>> model.dependence(walks[:1]).round(2)
              plus minus  log_f_nb  log_df  log_f_b
            0  yes    no       3.0     0.0      3.0
        """
        return self._answers(NaiveComparison(self.fitted, self._pair(rows.between)).dependence, rows)

    @method_takes(arguments.Compare)
    def explain(self, rows: arguments.Compare) -> Any:
        """Show how the prediction for each of a few rows, or for one record, adds up. See docs/explanations.md.

        Returns:
            Several lines for each `row`, counted from 0, whose `log_odds` add up to its `log_f_b`. By `kind`, they
            are the prior, each feature's naive evidence, each dependence and, for `auto`, the reweighting.

        Example:
            >>> model.explain(walks[:1])[["kind", "column", "log_odds"]].round(2)
                kind column  log_odds
            0  prior    NaN      0.00
            0  naive    sky      1.61
            0  naive   wind      1.39
        """
        if isinstance(source := self._open(rows), FrameSource):
            raise DnbError("Explain a few rows in memory, or for all of them use dnb.score with reasons.")
        explainer = self._explainer if rows.between is None else Explainer(self.fitted, self._pair(rows.between))
        parts = self._collect(explainer.explain, source)
        lines = pa.concat_tables(part.set_column(0, "row", pc.add(part["row"], first)) for first, part in parts)
        return _like(rows.data, lines, lines["row"].to_numpy())

    @method_takes(arguments.Job)
    def update(self, job: arguments.Job) -> "Model":
        """Count more rows, with any new values and classes. Bins, edges and weights stay as they are.

        Returns:
            A new model.

        Example:
            >>> model.update(walks).inspect()["rows"]
            16
        """
        from dnb.engines.choice import ChosenEngine
        from dnb.learn.update import update_model

        with ChosenEngine(job.engine, job.cluster) as engine:
            return Model(update_model(self.fitted, open_to_predict(job.data, self.fitted, job, job, engine), engine))

    @method_takes(arguments.Deciding)
    def deciding(self, options: arguments.Deciding) -> "Model":
        """Change the rule for `prediction`, or the prior. What is not given stays.

        Costs are `costs[actual][predicted]`. They and the prior go by label, or in the order of `classes`.

        Returns:
            A new model, with a version of its own.

        Example:
            >>> model.deciding(threshold=0.99).predict({"sky": "sun", "wind": 3})
            'no'
        """
        return Model(self.fitted.deciding(picked(DecisionOptions, options)))

    @method_takes(arguments.Export)
    def to_sql(self, export: arguments.Export) -> str:
        """Write the model as a query that scores a table inside a warehouse. See docs/tools.md.

        Returns:
            The query.

        Example:
            >>> import duckdb
            >>> duckdb.sql(model.to_sql("walks", keep=["sky"])).columns
            ['sky', 'prediction', 'proba_no', 'proba_yes']
        """
        from dnb.export.sql import to_sql

        return to_sql(self.fitted, export.table, export.dialect, export.keep)

    def inspect(self) -> dict[str, Any]:
        """Describe the model.

        Returns:
            What `dnb inspect --json` prints: the classes, and the columns and edges from the strongest down.

        Example:
            >>> [column["name"] for column in model.inspect()["columns"]]
            ['sky', 'wind']
        """
        return describe(self.fitted)

    def save(self, uri: Location) -> None:
        """Write the model as one file, whole or not at all.

        Args:
            uri: A path or URL. A model there is replaced, and any other file is kept.

        Example:
            >>> model.save("walk.dnb")
        """
        save_model(self.fitted, uri)

    def _one(self, rows: arguments.Rows) -> tuple[Floats, Integers]:
        if (codes := self._record_encoder.encode(rows.data)) is None:
            (source := self._open(rows)).require(self.fitted.column_types, "the model")
            codes = self.fitted.predictor.encode(one_row(source, 0, self.fitted.column_types), 1)
        return self.fitted.predictor.predict(codes)

    def _open(self, rows: arguments.Rows) -> Source:
        return open_to_predict(as_table(rows.data), self.fitted, rows)

    def _answers(self, answer: Answer, rows: arguments.Rows, *, watch: bool = False) -> Any:
        if isinstance(source := self._open(rows), FrameSource):
            return lazy_answers(self.fitted, answer, source)
        return _like(rows.data, pa.concat_tables(table for _, table in self._collect(answer, source, watch=watch)))

    def _collect(self, answer: Answer, source: Source, *, watch: bool = False) -> list[tuple[int, pa.Table]]:
        from dnb.engines.choice import ChosenEngine

        with ChosenEngine() as engine:
            return collect(self.fitted, answer, source, engine, watch=watch)

    def _pair(self, between: Sequence[Any] | None) -> tuple[int, int] | None:
        if between is None:
            return None
        pair = [class_index(self.fitted.classes, label, "between") for label in between]
        if len(pair) != 2 or pair[0] == pair[1]:
            raise DnbError(f"{option('between')} takes two different classes, not {between!r}.")
        return pair[0], pair[1]

    @cached_property
    def _record_encoder(self) -> RecordEncoder:
        return RecordEncoder(self.fitted.encoders)

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self.fitted)

    def _repr_html_(self) -> str:
        from dnb.report import page

        return page.model_view(self.inspect())

    def __repr__(self) -> str:
        facts = self.fitted.facts
        return (
            f"Model({facts.structure}, target={facts.target.name!r}, {len(self.classes)} classes, "
            f"{len(self.features)} columns, {len(self.edges)} edges)"
        )


def load(uri: Location) -> Model:
    """Read a model. It holds data only, so no code is run.

    Args:
        uri: A model file; or a registry, for its current model; or `REGISTRY@VERSION`.

    Returns:
        The model.

    Example:
        >>> model.save("walk.dnb")
        >>> dnb.load("walk.dnb").version == model.version
        True
    """
    return Model(open_model(uri))


def _like(data: Any, result: pa.Table, rows: Any = slice(None)) -> Any:
    """A result in the same kind of table as the data that it is about. `rows` says which row each line is for."""
    if nw.is_pandas_dataframe(data):
        return result.to_pandas().set_axis(data.index[rows])
    return nw.get_polars().DataFrame(result) if nw.is_polars_dataframe(data) or nw.is_polars_lazyframe(data) else result
