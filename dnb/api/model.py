"""The model that the library's functions pass around. Its methods document the API, and leave the work to others.

A web service loads a model and scores records, so whatever else a method needs is imported when it is called.
"""

from functools import cached_property
from typing import Any

import narwhals.dependencies as nw

from dnb.api import answers, arguments
from dnb.api.arguments import method_takes
from dnb.io.frames.memory import is_record
from dnb.io.models import save_model
from dnb.io.opening import open_to_predict
from dnb.jit import Floats, Integers
from dnb.model.encoders import RecordEncoder
from dnb.model.explanations.compared import named_pair
from dnb.model.explanations.contributions import Contributions
from dnb.model.explanations.dependence import Explainer, NaiveComparison
from dnb.model.explanations.describe import describe
from dnb.model.explanations.effects import effects_table
from dnb.model.explanations.reasons import Reasons
from dnb.model.file.document import version_of
from dnb.model.fitted import FittedModel
from dnb.options import DecisionOptions, Location, picked
from dnb.pipeline.registry import open_model


class Model:
    """A trained classifier. It never changes; get one from `dnb.train` or `dnb.load`.

    Example:
        >>> model.classes, model.features
        (['no', 'yes'], ['sky', 'wind'])
    """

    def __init__(self, fitted: FittedModel) -> None:
        self.fitted, self._labels = fitted, fitted.classes.to_pylist()
        self._reasons: dict[int, Reasons] = {}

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
        """The pairs of features that act together in the model, as (parent, child)."""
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
            One column of classes, which is a Series for pandas, Polars or Dask, a DataFrame for Spark, and otherwise an
            Arrow array. One record gets its class.

        Example:
            >>> model.predict({"sky": "sun", "wind": 3})
            'yes'
        """
        if is_record(rows.data):
            return self._labels[self._one(rows)[1][0]]
        table = answers.for_rows(self.fitted, self.fitted.predictor.labels, rows, watch=True)
        return table if hasattr(type(table), "sparkSession") else table["prediction"]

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
        table = answers.for_rows(self.fitted, self.fitted.predictor.probabilities, rows, watch=True)
        return table.set_axis(self.classes, axis="columns") if nw.is_pandas_dataframe(table) else table

    @method_takes(arguments.Effects)
    def effects(self, options: arguments.Effects) -> Any:
        """Show what the model makes of each value, range or word of each column. See docs/explanations.md.

        Returns:
            A pandas table, from the most important column down. `log_odds` is the mean contribution of the rows with
            that `value`, for the positive `class`. Of more than two classes, each has lines against all the others.

        Example:
            >>> model.effects()[["column", "value", "share", "log_odds"]].head(2).round(2)
              column value  share  log_odds
            0    sky  rain    0.5     -1.61
            1    sky   sun    0.5      1.61
        """
        return effects_table(self.fitted, named_pair(self.fitted, options.between)).to_pandas()

    @method_takes(arguments.Compare)
    def contributions(self, rows: arguments.Compare) -> Any:
        """Show how far each column moves the log-odds of each row, or of one record. See docs/explanations.md.

        Returns:
            A table of the kind given, or a dict for one record, with a column for each input that the model reads. The
            last column is `intercept`, a typical row's log-odds, so each row sums to its own log-odds. If an input has
            that name, the last column is `intercept_`.

        Example:
            >>> model.contributions(walks[:1]).round(2)
                sky  wind  intercept
            0  1.61  1.39        0.0
        """
        pair = named_pair(self.fitted, rows.between)
        found = self._contributions if pair is None else Contributions(self.fitted, pair)
        return answers.for_rows_or_record(self.fitted, found.table, rows)

    @method_takes(arguments.Reasons)
    def reasons(self, rows: arguments.Reasons) -> Any:
        """Give the strongest reasons for the prediction of each row, or of one record, as `dnb.score` writes them.

        Returns:
            A table of the kind given, or a dict for one record, with `reason_<n>`, `reason_<n>_column` and
            `reason_<n>_log_odds`. They are null once nothing more speaks for the prediction.

        Example:
            >>> model.reasons(walks[:1], 1).round(2)
                reason_1 reason_1_column  reason_1_log_odds
            0  sky = sun             sky               1.61
        """
        if rows.n not in self._reasons:
            self._reasons[rows.n] = Reasons(self.fitted, rows.n)
        return answers.for_rows_or_record(self.fitted, self._reasons[rows.n].table, rows)

    @method_takes(arguments.Compare)
    def dependence(self, rows: arguments.Compare) -> Any:
        """Compare each row's log-odds with those that naive Bayes would give. See docs/explanations.md.

        Returns:
            A table in which `plus` and `minus` are the two classes that are compared. `log_f_b` is the model's
            log-odds, `log_f_nb` is that of naive Bayes, and `log_df` is the difference that the dependences make.

        Example:
            >>> model.dependence(walks[:1]).round(2)
              plus minus  log_f_nb  log_df  log_f_b
            0  yes    no       3.0     0.0      3.0
        """
        comparison = NaiveComparison(self.fitted, named_pair(self.fitted, rows.between))
        return answers.for_rows(self.fitted, comparison.dependence, rows)

    @method_takes(arguments.Compare)
    def explain(self, rows: arguments.Compare) -> Any:
        """List every piece of evidence for a few rows, or for one record. See docs/explanations.md.

        For one figure per column, use `contributions`.

        Returns:
            Several lines for each `row`, counted from 0, whose `log_odds` add up to the row's log-odds. A line's `kind`
            is `prior`, `naive` for a feature's evidence in naive Bayes, `dependence` for features that act together,
            or `reweighting` for what `auto` changed about a feature's own evidence.

        Example:
            >>> model.explain(walks[:1])[["kind", "column", "log_odds"]].round(2)
                kind column  log_odds
            0  prior    NaN      0.00
            0  naive    sky      1.61
            0  naive   wind      1.39
        """
        pair = named_pair(self.fitted, rows.between)
        explainer = self._explainer if pair is None else Explainer(self.fitted, pair)
        return answers.lines_for_rows(self.fitted, explainer.explain, rows)

    @method_takes(arguments.Job)
    def update(self, job: arguments.Job) -> "Model":
        """Add more labelled rows to the model's counts, without reading the earlier rows again.

        They may bring new values and classes. The bins, edges and weights stay as they are. See docs/incremental.md.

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
        """Change how probabilities become a prediction, or the class shares to expect, without training again.

        What you do not give stays as it is. `costs[actual][predicted]` is the cost of one mistake. Give the costs and
        the prior as dicts by label, or as lists in the order of `classes`. See docs/tools.md.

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
        from dnb.export.sql.query import to_sql

        return to_sql(self.fitted, export.table, export.dialect, export.keep)

    def to_onnx(self) -> bytes:
        """Write the model as an ONNX graph, which scores raw columns with no dnb installed. See docs/tools.md.

        Returns:
            The content of an ONNX file.

        Example:
            >>> import onnx
            >>> [column.name for column in onnx.load_from_string(model.to_onnx()).graph.input]
            ['sky', 'wind']
        """
        from dnb.export.onnx import check_installed

        check_installed()
        from dnb.export.onnx.model import to_onnx

        return to_onnx(self.fitted)

    def save_mlflow(self, uri: Location) -> None:
        """Write the model as a folder that MLflow loads and serves with no dnb installed. See docs/tools.md.

        Args:
            uri: A path or URL. An earlier such folder is replaced, and anything else is kept.

        Example:
            >>> model.save_mlflow("walk-model")
            >>> import mlflow
            >>> mlflow.pyfunc.load_model("walk-model").predict(walks[["sky", "wind"]][:1]).round(2)
              prediction  proba_no  proba_yes
            0        yes      0.05       0.95
        """
        from dnb.export.mlflow import check_installed

        check_installed()
        from dnb.export.mlflow.folder import write_folder

        write_folder(self.fitted, uri)

    def to_scorecard(self) -> str:
        """Write an additive model as points for each value or range, which add up to the score. See docs/tools.md.

        Returns:
            The scorecard, as CSV.

        Example:
            >>> [line.split(",")[:4] for line in model.to_scorecard().splitlines()[:3]]
            [['column', 'part', 'kind', 'value'], ['', '', 'base', ''], ['sky', '', 'value', 'rain']]
        """
        from dnb.export.scorecard import to_scorecard

        return to_scorecard(self.fitted)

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
            codes = self.fitted.predictor.encode(answers.cells_of_row(self.fitted, rows), 1)
        return self.fitted.predictor.predict(codes)

    @cached_property
    def _record_encoder(self) -> RecordEncoder:
        return RecordEncoder(self.fitted.encoders)

    @cached_property
    def _contributions(self) -> Contributions:
        return Contributions(self.fitted)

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
