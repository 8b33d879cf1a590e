"""The library's jobs. Examples use `walks`, a table of `sky`, `wind` and `walk`, and a `model` trained on it."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from dnb.api import arguments
from dnb.api.arguments import takes
from dnb.api.model import Model, load
from dnb.dataset.source import one_row
from dnb.engines.choice import ChosenEngine
from dnb.errors import DnbError, option
from dnb.evaluation.cross_validate import cross_validate_models
from dnb.evaluation.evaluator import evaluate_model
from dnb.io.frames.lazy import FrameSource
from dnb.io.frames.memory import as_table
from dnb.io.ingest import ingest_into
from dnb.io.opening import open_to_predict, open_to_train
from dnb.io.text.settings import TextSettings
from dnb.learn.train import train_model
from dnb.model.file.document import version_of
from dnb.model.fitted import FittedModel
from dnb.options import DecisionOptions, Location, TextOptions, TrainOptions, checked, given, picked, schema
from dnb.scoring import lazy_scores, write_scores


class Evaluation(dict[str, Any]):
    """Metrics by name, as keys or attributes: `result["auc"]` or `result.auc`. docs/evaluation.md lists them.

    Example:
        >>> result = dnb.evaluate(model, walks)
        >>> result.accuracy, result["baseline"]["accuracy"]
        (1.0, 0.5)
    """

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __repr__(self) -> str:
        shown = [f"{name}={self[name]:.4f}" for name in ("accuracy", "log_loss", "auc") if self[name] is not None]
        return f"Evaluation(rows={self['rows']}, {', '.join(shown)})"

    def _repr_html_(self) -> str:
        from dnb.report import page

        return page.evaluation_view(self)


@takes(arguments.Train)
def train(job: arguments.Train) -> Model:
    """Learn to predict one column from the others.

    Returns:
        The model.

    Example:
        >>> dnb.train(walks, "walk", structure="tan").edges
        [('sky', 'wind')]
    """
    options = picked(TrainOptions, job)
    with ChosenEngine(job.engine, job.cluster) as engine:
        return Model(train_model(open_to_train(job.data, options, job, engine), options, engine))


@takes(arguments.Score)
def score(job: arguments.Score) -> Any:
    """Write a prediction and probabilities for every row.

    A threshold, costs or a prior hold for this job only, so the scores still carry the model's own version.

    Returns:
        A `ScoreSummary`. For a Dask or Spark DataFrame, leave out `out` to get a lazy one of the scores instead.

    Example:
        >>> dnb.score(model, "walks.csv", "scores", reasons=1).predicted
        {'no': 4, 'yes': 4}
    """
    model = _for_one_job(job.model, job)
    with ChosenEngine(job.engine, job.cluster) as engine:
        source = open_to_predict(job.data, model, job, job, engine)
        if job.out is not None:
            return write_scores(model, source, job.out, job, engine, overwrite=job.overwrite)
    if not isinstance(source, FrameSource):
        raise DnbError("Give `out`, the folder for the scores; or for a table in memory, use model.predict_proba.")
    return lazy_scores(model, source, job)


@takes(arguments.Evaluate)
def evaluate(job: arguments.Evaluate) -> Evaluation:
    """Measure a model on labelled rows, beside the baseline of always predicting the majority class.

    Returns:
        The metrics.

    Example:
        >>> dnb.evaluate(model, walks, threshold=1.0).accuracy
        0.5
    """
    if job.report is not None:
        from dnb.report import page  # Jinja is slow to import.

        page.check_report_destination(job.report)
    model = _for_one_job(job.model, job)
    with ChosenEngine(job.engine, job.cluster) as engine:
        source = open_to_predict(job.data, model, job, job, engine)
        result = evaluate_model(model, source, job.sample_weight, engine, job.allow_unseen)
    if job.report is not None:
        page.write_report(job.report, model, result)
    return Evaluation(result)


@takes(arguments.CrossValidate)
def cross_validate(job: arguments.CrossValidate) -> dict[str, Evaluation]:
    """Evaluate one or more structures on rows that they were not trained on.

    Folds keep copies together, and with `key` whole entities. With `time` they are periods, each predicted from
    those before.
    An option applies to those of the structures that take it.

    Returns:
        The metrics of each structure, by its name.

    Example:
        >>> results = dnb.cross_validate(pd.concat([walks] * 9), "walk", structure=["nb", "tan"], folds=3)
        >>> results["tan"].accuracy
        1.0
    """
    model = None if job.model is None else _loaded(job.model).fitted
    about, inherited = schema(TrainOptions), dict(model.facts.options) if model else {}
    own = {name: value for name, value in given(job).items() if name in about}
    if own.keys() & {"threshold", "costs"}:
        inherited |= {"threshold": None, "costs": None}
    if "target" not in inherited | own:
        raise DnbError(f"Name the column to predict with {option('target')}, or give a model.")
    structures, candidates = dict.fromkeys(job.structure or [inherited.get("structure", "auto")]), []
    strays = {name: own[name] for name in own if structures.keys().isdisjoint(about[name].structures)}  # to be refused
    for structure in structures:
        fitting = {name: value for name, value in (inherited | own).items() if structure in about[name].structures}
        candidates.append(checked(TrainOptions, {**fitting, **strays, "structure": structure}))
    with ChosenEngine(job.engine, job.cluster) as engine:
        source = open_to_train(job.data, candidates[0], job, engine, model)
        results = cross_validate_models(source, candidates, job.folds, engine)
    return {structure: Evaluation(result) for structure, result in results.items()}


@takes(arguments.Explain)
def explain(job: arguments.Explain) -> dict[str, Any]:
    """Show how the prediction for one row of a table, or for one record, adds up.

    Returns:
        The `prediction` and `probabilities`, what `Model.dependence` gives, and the `lines` of `Model.explain`.

    Example:
        >>> found = dnb.explain(model, "walks.csv", row=2)
        >>> found["prediction"], [line["kind"] for line in found["lines"]]
        ('yes', ['prior', 'naive', 'naive'])
    """
    model = _loaded(job.model)
    source = open_to_predict(as_table(job.data), model.fitted, job)
    source.require(model.fitted.column_types, "the model")
    cells = pa.table(one_row(source, job.row, model.fitted.column_types))
    return {
        "row": job.row,
        "prediction": model.predict(cells)[0].as_py(),
        "probabilities": model.predict_proba(cells).to_pylist()[0],
        **model.dependence(cells, job.between).to_pylist()[0],
        "lines": model.explain(cells, job.between).drop_columns(["row", "plus", "minus"]).to_pylist(),
    }


@takes(arguments.Ingest)
def ingest(job: arguments.Ingest) -> dict[str, Any]:
    """Check a source against one schema, and write its manifest, and any text files as Parquet.

    Returns:
        The manifest: the `rows`, the `schema` and the `files`.

    Example:
        >>> dnb.ingest("walks.csv", "typed")["schema"]
        {'sky': 'string', 'wind': 'int64', 'walk': 'string'}
    """
    if job.label_case and not job.target:
        raise DnbError(f"{option('label_case')} is about the labels. Name their column with {option('target')}.")
    settings = TextSettings(picked(TextOptions, job), job.target, categorical=job.categorical)
    with ChosenEngine(job.engine, job.cluster) as engine:
        return ingest_into(job.source, job.dest, settings, engine)


def _loaded(model: Model | Location) -> Model:
    return model if isinstance(model, Model) else load(model)


def _for_one_job(model: Model | Location, options: DecisionOptions) -> FittedModel:
    """The model with a job's decision options, under the version that finds the model itself."""
    fitted = _loaded(model).fitted
    if not given(picked(DecisionOptions, options)):
        return fitted
    return replace(fitted.deciding(options), saved_version=version_of(fitted))
