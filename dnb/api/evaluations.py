"""The jobs that measure models. Examples use `walks` and `model`, as in `dnb.api.jobs`."""

from collections.abc import Mapping
from typing import Any

from dnb.api import arguments
from dnb.api.arguments import takes
from dnb.api.jobs import for_one_job, loaded
from dnb.engines.choice import ChosenEngine
from dnb.errors import DnbError, option
from dnb.evaluation.cross_validate import cross_validate_models
from dnb.evaluation.evaluator import evaluate_model
from dnb.io.opening import open_to_predict, open_to_train
from dnb.options import TrainOptions, checked, given, schema


class Evaluation(dict[str, Any]):
    """The metrics that `dnb.evaluate` returns.

    Read them as keys or as attributes: `result["auc"]` or `result.auc`. docs/evaluation.md lists them.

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


@takes(arguments.Evaluate)
def evaluate(job: arguments.Evaluate) -> Evaluation:
    """Measure a model on labelled rows, beside the baseline of always predicting the majority class.

    Returns:
        An `Evaluation`.

    Example:
        >>> dnb.evaluate(model, walks, threshold=1.0).accuracy
        0.5
    """
    if job.report is not None:
        from dnb.report import page  # Jinja is slow to import.

        page.check_report_destination(job.report)
    model = for_one_job(job.model, job)
    with ChosenEngine(job.engine, job.cluster) as engine:
        source = open_to_predict(job.data, model, job, job, engine)
        result = evaluate_model(model, source, job.sample_weight, job.by, engine, job.allow_unseen)
    if job.report is not None:
        page.write_report(job.report, model, result)
    return Evaluation(result)


@takes(arguments.CrossValidate)
def cross_validate(job: arguments.CrossValidate) -> dict[str, Evaluation]:
    """Evaluate one or more structures on rows that they were not trained on.

    Copies of a row stay in the same fold, and so do all the rows of one `key`. With `time`, the folds are periods, and
    each is predicted from those before it. An option that only some structures take applies to those structures.

    Returns:
        A dict from the name of each structure to its `Evaluation`.

    Example:
        >>> results = dnb.cross_validate(pd.concat([walks] * 9), "walk", structure=["nb", "tan"], folds=3)
        >>> results["tan"].accuracy
        1.0
    """
    model = None if job.model is None else loaded(job.model).fitted
    candidates = _candidates(job, model.facts.options if model else {})
    with ChosenEngine(job.engine, job.cluster) as engine:
        source = open_to_train(job.data, candidates[0], job, engine, model)
        with source.base.held(candidates[0].time, candidates[0].key, job.by):
            results = cross_validate_models(source, candidates, job.folds, job.by, engine)
    return {structure: Evaluation(result) for structure, result in results.items()}


def _candidates(job: arguments.CrossValidate, trained_with: Mapping[str, Any]) -> list[TrainOptions]:
    """The options for each structure: those of the job that it takes, over those that any model was trained with."""
    about, inherited = schema(TrainOptions), dict(trained_with)
    own = {name: value for name, value in given(job).items() if name in about}
    if own.keys() & {"threshold", "costs"}:
        inherited |= {"threshold": None, "costs": None}
    options = inherited | own
    if "target" not in options:
        raise DnbError(f"Name the column to predict with {option('target')}, or give a model.")
    structures = dict.fromkeys(job.structure or [inherited.get("structure", "auto")])
    # An option that none of the structures takes is passed on, so that it is refused.
    strays = {name: own[name] for name in own if structures.keys().isdisjoint(about[name].structures)}
    candidates = []
    for structure in structures:
        fitting = {name: value for name, value in options.items() if structure in about[name].structures}
        candidates.append(checked(TrainOptions, {**fitting, **strays, "structure": structure}))
    return candidates
