"""The commands that make and use one model."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

import click

from dnb.cli import options as shared
from dnb.data.text.reading import Reading
from dnb.errors import DnbError
from dnb.jobs.options import STRUCTURES, TrainOptions, applicable, flag

if TYPE_CHECKING:
    from dnb.network.network import Network


@click.command()
@click.argument("data")
@click.option("--target", metavar="COL", required=True, help="The column to predict.")
@click.option("--out", metavar="MODEL", required=True, help="The model file to write.")
@click.option("--structure", type=click.Choice(STRUCTURES), default=TrainOptions.structure, show_default=True)
@shared.training
@shared.period
@shared.reading
@shared.placed
def train(data: str, out: str, since: str | None, until: str | None, where: shared.Where, **options: Any) -> None:
    """Learn a model from labelled rows."""
    from dnb.cli import summaries, terminal
    from dnb.data.models import check_model_destination, save_network
    from dnb.data.storage import shown
    from dnb.jobs.describe import describe
    from dnb.jobs.inputs import open_to_train
    from dnb.jobs.train import train

    checked = TrainOptions.of(**options)
    check_model_destination(out)
    source = open_to_train(data, checked, since, until)
    with terminal.engine(*where) as engine:
        network = train(source, checked, engine)
    save_network(network, out)
    terminal.show(*summaries.model(describe(network), most=5), f"Wrote {shown(out)}")


@click.command()
@click.argument("model")
@click.argument("data")
@click.option("--out", metavar="DIR", required=True, help="The folder to write Parquet into.")
@shared.columns("--keep", "Copy this input column into the scores.")
@click.option("--reasons", metavar="N", type=int, default=0, help="Add each row's N strongest reasons.")
@shared.deciding
@click.option("--overwrite", is_flag=True, help="Replace earlier scores in that folder.")
@shared.period
@shared.allow_unseen
@shared.reading
@shared.placed
def score(
    model: str, data: str, out: str, since: str | None, until: str | None, where: shared.Where, **options: Any
) -> None:
    """Write a prediction for every row."""
    from dnb.cli import summaries, terminal
    from dnb.jobs.inputs import open_to_predict
    from dnb.jobs.score import score
    from dnb.registry import open_network

    network = _deciding(open_network(model), options)
    source = open_to_predict(data, network, Reading.taken_from(options), since, until)
    with terminal.engine(*where) as engine:
        summary = score(network, source, out, engine, **options)
    terminal.show(*summaries.scores(summary))


@click.command()
@click.argument("paths", metavar="[MODEL] DATA", nargs=-1, required=True)
@click.option("--folds", "--cv", metavar="N", type=int, help="Cross-validate in N folds.  [default without MODEL: 5]")
@click.option("--target", metavar="COL", help="To cross-validate without MODEL: the column to predict.")
@click.option("--structure", type=click.Choice(STRUCTURES), multiple=True, help="To cross-validate. Repeat to compare.")
@shared.training
@shared.as_json
@shared.period
@click.option("--report", metavar="FILE.html", help="Also write a report to look at.")
@shared.allow_unseen
@shared.reading
@shared.placed
def evaluate(paths: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Measure a model on labelled rows, or cross-validate.

    Cross-validation trains anew for each fold, with MODEL's options if there is one, and any given here.
    """
    from dnb.cli import summaries, terminal
    from dnb.registry import open_network

    if len(paths) > 2 or (len(paths) == 1 and not options["target"]):
        raise DnbError("Give MODEL and DATA; or to cross-validate, DATA and --target. Quote a glob.")
    network = open_network(paths[0]) if len(paths) == 2 else None
    given = {name: value for name, value in options.items() if value not in (None, ())}
    if network is not None and not given.keys() & {"folds", "structure"}:
        result = _evaluated(_deciding(network, given), paths[-1], **given)
        return terminal.show_json(result) if as_json else terminal.show(*summaries.evaluation(result))
    if "report" in given:
        raise DnbError("--report is of one model, so it does not go with cross-validation.")
    del given["allow_unseen"]
    results = _cross_validated({} if network is None else network.facts.options, paths[-1], **given)
    return terminal.show_json(results) if as_json else terminal.show(*summaries.comparison(results))


def _evaluated(
    network: "Network",
    data: str,
    where: shared.Where,
    allow_unseen: bool,
    since: str | None = None,
    until: str | None = None,
    report: str | None = None,
    sample_weight: str | None = None,
    **others: Any,
) -> dict[str, Any]:
    from dnb.cli import terminal
    from dnb.jobs.evaluate import evaluate
    from dnb.jobs.inputs import open_to_predict
    from dnb.report.page import check_report_destination, write_report

    reading = Reading.taken_from(others)
    if others:
        raise DnbError(f"{flag(min(others))} is for training. Leave it out, or add --folds to cross-validate.")
    if report is not None:
        check_report_destination(report)
    source = open_to_predict(data, network, reading, since, until)
    with terminal.engine(*where) as engine:
        result = evaluate(network, source, sample_weight, engine, allow_unseen=allow_unseen)
    if report is not None:
        write_report(report, network, result)
    return result


def _cross_validated(
    inherited: Mapping[str, Any],
    data: str,
    where: shared.Where,
    since: str | None = None,
    until: str | None = None,
    folds: int = 5,
    **options: Any,
) -> dict[str, Any]:
    from dnb.cli import terminal
    from dnb.jobs.cross_validate import cross_validate
    from dnb.jobs.inputs import open_to_train

    structures = options.pop("structure", None) or inherited.get("structure", ())
    candidates = TrainOptions.for_each(structures, **applicable(inherited, structures) | options)
    source = open_to_train(data, candidates[0], since, until)
    with terminal.engine(*where) as engine:
        return cross_validate(source, candidates, folds, engine)


@click.command()
@click.argument("model")
@click.argument("data")
@click.option("--row", metavar="N", type=int, required=True, help="Which row, counted from 0.")
@click.option("--between", metavar="LABEL LABEL", nargs=2, help="The two classes to compare.")
@shared.reading
@shared.as_json
def explain(model: str, data: str, row: int, between: tuple[str, str] | None, as_json: bool, **reading: Any) -> None:
    """Show how one row's prediction adds up."""
    from dnb.api import load
    from dnb.cli import explanation, terminal
    from dnb.data.files import FileSource
    from dnb.jobs.inputs import open_to_predict
    from dnb.jobs.predict import model_columns

    loaded = load(model)
    source = cast(FileSource, open_to_predict(data, loaded.network, Reading(**reading)))
    cells = source.row(row, model_columns(loaded.network, source))
    result = {
        "row": row,
        "prediction": loaded.predict(cells)[0].as_py(),
        "probabilities": loaded.predict_proba(cells).to_pylist()[0],
        **loaded.dependence(cells, between).to_pylist()[0],
        "lines": loaded.explain(cells, between).drop_columns(["row", "plus", "minus"]).to_pylist(),
    }
    return terminal.show_json(result) if as_json else terminal.show(*explanation.blocks(result))


@click.command()
@click.argument("model")
@shared.as_json
def inspect(model: str, as_json: bool) -> None:
    """Show a model's classes, columns and edges."""
    from dnb.cli import summaries, terminal
    from dnb.jobs.describe import describe
    from dnb.registry import open_network

    description = describe(open_network(model))
    if as_json:
        terminal.show_json(description)
    else:
        terminal.show(*summaries.model(description, most=40))


@click.command()
@click.argument("model")
@click.option("--format", type=click.Choice(["sql"]), default="sql", expose_value=False, help="What to write.")
@click.option("--table", default="input", show_default=True, help="The table to score, as name or schema.name.")
@click.option("--dialect", default="duckdb", show_default=True, help="Any of sqlglot's, such as bigquery or postgres.")
@shared.columns("--keep", "Give only this input column beside the scores.")
def export(model: str, **options: Any) -> None:
    """Print a query that scores inside a warehouse."""
    from dnb.api import load

    print(load(model).to_sql(**options))


def _deciding(network: "Network", options: dict[str, Any]) -> "Network":
    """Take --threshold and --cost out of some options. Either replaces the model's own rule."""
    from dnb.api import Model

    rule = options.pop("threshold", None), options.pop("costs", None)
    return network if rule == (None, None) else Model(network).deciding(*rule).network


COMMANDS = (train, score, evaluate, explain, inspect, export)
