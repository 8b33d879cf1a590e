"""The library's jobs. Examples use `walks`, a table of `sky`, `wind` and `walk`, and a `model` trained on it."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from dnb.api import arguments
from dnb.api.answers import cells_of_row
from dnb.api.arguments import takes
from dnb.api.model import Model, load
from dnb.engines.choice import ChosenEngine
from dnb.errors import DnbError, option
from dnb.io.frames.lazy import FrameSource
from dnb.io.opening import open_to_predict, open_to_train
from dnb.io.text.settings import TextSettings
from dnb.model.file.document import version_of
from dnb.model.fitted import FittedModel
from dnb.options import DecisionOptions, Location, TextOptions, TrainOptions, given, picked
from dnb.scoring import lazy_scores, write_scores


@takes(arguments.Train)
def train(job: arguments.Train) -> Model:
    """Learn to predict one column from the others.

    Categories, numbers, dates and missing values are taken as they are. Give `time` if you will predict the future,
    and `key` if several rows are about the same customer or thing. See docs/auto.md.

    Returns:
        A `Model`.

    Example:
        >>> dnb.train(walks, "walk", structure="tan").edges
        [('sky', 'wind')]
    """
    from dnb.learn.train import train_model  # Each job imports what only it needs, so that a short one starts fast.

    options = picked(TrainOptions, job)
    with ChosenEngine(job.engine, job.cluster) as engine:
        return Model(train_model(open_to_train(job.data, options, job, engine), options, engine))


@takes(arguments.Score)
def score(job: arguments.Score) -> Any:
    """Write a prediction and probabilities for every row, as a folder of Parquet files.

    A threshold, costs or a prior hold for this job only, so the scores still carry the model's own version.

    Returns:
        A `ScoreSummary`. For a Dask or Spark DataFrame, leave out `out` to get a lazy one of the scores instead.

    Example:
        >>> dnb.score(model, "walks.csv", "scores", reasons=1).predicted
        {'no': 4, 'yes': 4}
    """
    model = for_one_job(job.model, job)
    with ChosenEngine(job.engine, job.cluster) as engine:
        source = open_to_predict(job.data, model, job, job, engine)
        if job.out is not None:
            return write_scores(model, source, job.out, job, engine, overwrite=job.overwrite)
    if not isinstance(source, FrameSource):
        raise DnbError("Give `out`, the folder for the scores; or for a table in memory, use model.predict_proba.")
    return lazy_scores(model, source, job)


@takes(arguments.Explain)
def explain(job: arguments.Explain) -> dict[str, Any]:
    """Show how the prediction for one row of a table, or for one record, adds up.

    Returns:
        A dict with the `prediction` and its `probabilities`. The `intercept` and the columns' `contributions`, largest
        first, add up to the row's log-odds. It also has the keys of `Model.dependence`, and `Model.explain`'s `lines`.

    Example:
        >>> found = dnb.explain(model, "walks.csv", row=2)
        >>> found["prediction"], [line["kind"] for line in found["lines"]]
        ('yes', ['prior', 'naive', 'naive'])
    """
    model = loaded(job.model)
    cells = pa.table(cells_of_row(model.fitted, job, job.row))
    *by_column, (_, intercept) = model.contributions(cells, job.between).to_pylist()[0].items()
    by_column.sort(key=lambda item: -abs(item[1]))
    return {
        "row": job.row,
        "prediction": model.predict(cells)[0].as_py(),
        "probabilities": model.predict_proba(cells).to_pylist()[0],
        "intercept": intercept,
        "contributions": [
            {"column": name, "value": _plain(cells[name][0]), "log_odds": one} for name, one in by_column
        ],
        **model.dependence(cells, job.between).to_pylist()[0],
        "lines": model.explain(cells, job.between).drop_columns(["row", "plus", "minus"]).to_pylist(),
    }


def _plain(cell: pa.Scalar) -> Any:
    """A cell's value as the user wrote it: a single-precision 0.36 is not 0.36000001. NaN is missing."""
    value = float(cell.cast(pa.string()).as_py()) if cell.is_valid and cell.type == pa.float32() else cell.as_py()
    return None if value != value else value


@takes(arguments.Ingest)
def ingest(job: arguments.Ingest) -> dict[str, Any]:
    """Check that a source's files agree on their columns, and convert any text files to Parquet.

    Parquet is faster to read, so do this once for CSV files that you will use often. See docs/data.md.

    Returns:
        The manifest, which is also written into `dest`. It is a dict of the `rows`, the `schema` and the `files`.

    Example:
        >>> dnb.ingest("walks.csv", "typed")["schema"]
        {'sky': 'string', 'wind': 'int64', 'walk': 'string'}
    """
    from dnb.io.ingest import ingest_into

    if job.label_case and not job.target:
        raise DnbError(f"{option('label_case')} is about the labels. Name their column with {option('target')}.")
    settings = TextSettings(picked(TextOptions, job), job.target, categorical=job.categorical)
    with ChosenEngine(job.engine, job.cluster) as engine:
        return ingest_into(job.source, job.dest, settings, engine)


def loaded(model: Model | Location) -> Model:
    """A model, or the one at a location."""
    return model if isinstance(model, Model) else load(model)


def for_one_job(model: Model | Location, options: DecisionOptions) -> FittedModel:
    """The model with a job's decision options, under the version that finds the model itself."""
    fitted = loaded(model).fitted
    if not given(picked(DecisionOptions, options)):
        return fitted
    return replace(fitted.deciding(options), saved_version=version_of(fitted))
