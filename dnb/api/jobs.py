"""The library's public functions."""

from collections.abc import Sequence
from typing import Any

from dnb.api.engines import engine_for
from dnb.api.evaluation import Evaluation
from dnb.api.model import Data, Model
from dnb.data.frames import FrameSource
from dnb.data.periods import Moment
from dnb.data.storage import Location
from dnb.data.text.reading import Reading
from dnb.errors import DnbError
from dnb.jobs import cross_validate as validating
from dnb.jobs import evaluate as evaluating
from dnb.jobs import score as scoring
from dnb.jobs import train as training
from dnb.jobs.inputs import open_to_predict, open_to_train
from dnb.jobs.options import TrainOptions
from dnb.network.network import Network
from dnb.registry import open_network
from dnb.report import page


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
    source = open_to_train(data, checked, since, until)
    with engine_for(source, engine, cluster) as runner:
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
    source = open_to_predict(data, network, Reading(**reading), since, until)
    kept = [keep] if isinstance(keep, str) else keep
    if out is None:
        if not isinstance(source, FrameSource):
            raise DnbError("Give `out`, the folder for the scores; or for a table in memory, use model.predict_proba.")
        return scoring.score_lazily(network, source, kept, reasons)
    with engine_for(source, engine, cluster) as runner:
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
    source = open_to_predict(data, network, Reading(**reading), since, until)
    with engine_for(source, engine, cluster) as runner:
        result = evaluating.evaluate(network, source, sample_weight, runner, allow_unseen=allow_unseen)
    if report is not None:
        page.write_report(report, network, result)
    return Evaluation(result)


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
    source = open_to_train(data, candidates[0])
    with engine_for(source, engine, cluster) as runner:
        results = validating.cross_validate(source, candidates, folds, runner)
    return {structure: Evaluation(result) for structure, result in results.items()}


def _network(model: Model | Location) -> Network:
    return model.network if isinstance(model, Model) else open_network(model)
