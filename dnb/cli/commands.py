"""Arguments in, summaries out."""

import logging
import signal
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import click

from dnb import __version__
from dnb.cli import operations
from dnb.cli.text_options import text_options
from dnb.data.text.reading import Reading
from dnb.errors import DnbError, printable
from dnb.jobs.options import STRUCTURES, TrainOptions, applicable, flag

if TYPE_CHECKING:
    from dnb.network.network import Network

_Where = tuple[str | None, str | None]
_Command = TypeVar("_Command", bound=Callable[..., None])


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        usual = signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up as for Ctrl-C.
        context.call_on_close(lambda: signal.signal(signal.SIGTERM, usual))
        logger, handler = logging.getLogger("dnb"), logging.StreamHandler()
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        context.call_on_close(lambda: logger.removeHandler(handler))
        try:
            return super().invoke(context)
        except DnbError as error:
            raise click.ClickException(printable(str(error))) from error
        except MemoryError as error:
            raise click.ClickException("Out of memory. Lower --max-values, or --ignore some columns.") from error


def _columns(name: str, explanation: str) -> Callable[[_Command], _Command]:
    return click.option(name, metavar="COL", multiple=True, help=f"{explanation} Repeatable.")


def _placed(command: Callable[..., None]) -> Callable[..., None]:
    """Add --engine and --cluster, which the command gets as `where`."""

    @click.option("--engine", type=click.Choice(["dask", "spark"]), help="What runs the job.  [default: dask]")
    @click.option(
        "--cluster",
        metavar="ADDRESS",
        help="A Dask scheduler, or a Spark master or Connect URL.  [default: this machine]",
    )
    @wraps(command)
    def placed(engine: str | None, cluster: str | None, **options: Any) -> None:
        command(where=(engine, cluster), **options)

    return placed


_threshold = click.option(
    "--threshold", metavar="P", type=float, help="Predict the positive class from this probability up."
)
_costs = click.option(
    "--cost",
    "costs",
    type=(str, str, float),
    multiple=True,
    metavar="ACTUAL PREDICTED COST",
    callback=lambda _, __, given: (
        {one: {to: cost for actual, to, cost in given if actual == one} for one, *_ in given} or None
    ),
    help="Predict the class of least expected cost. A mistake not named costs 1. Repeatable.",
)
_allow_unseen = click.option("--allow-unseen", is_flag=True, help="Go on though nearly all of a column is unknown.")
_since = click.option("--since", metavar="DATE", help="The first date to use, by date partition or time column.")
_until = click.option("--until", metavar="DATE", help="The last date to use.")
_json = click.option("--json", "as_json", is_flag=True, help="Print everything, as JSON.")
_sample_weight = click.option("--sample-weight", metavar="COL", help="A column that says how much each row counts.")


_TRAINING = [
    click.option("--k", type=int, help="For kdb: the most parents that a column has.  [default: 2]"),
    click.option("--alpha", type=float, help="For nb, tan and kdb: added to every count.  [default: 1]"),
    click.option("--root", metavar="COL", help="For tan: the root of the tree.  [default: the first by name]"),
    _columns("--feature", "Use only the columns named."),
    _columns("--ignore", "Do not use this column."),
    _columns("--categorical", "Take this column's values as categories."),
    _columns("--numeric", "Take this column's values as numbers."),
    _columns("--text", "Take this column as free text, and learn from its words."),
    _sample_weight,
    _threshold,
    _costs,
    click.option("--time", metavar="COL", help="When each row happened. Terms must hold up in other periods."),
    click.option("--key", metavar="COL", help="Whom each row is about. Terms must hold up for other entities."),
    click.option("--positive", metavar="LABEL", help="The class of interest.  [default: the rarer of two]"),
    click.option(
        "--max-values",
        type=int,
        help=f"Past this many values in a column, the rare ones are pooled.  [default: {TrainOptions.max_values}]",
    ),
]


def _training(command: _Command) -> _Command:
    for option in reversed(_TRAINING):
        command = option(command)
    return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="dnb")
def main() -> None:
    """Naive Bayes and augmented naive Bayes for tables too big for one machine.

    DATA is a file, folder or glob of Parquet, CSV or JSON Lines, local or at a URL such as s3://bucket/table.
    """


@main.command()
@click.argument("data")
@click.option("--target", metavar="COL", required=True, help="The column to predict.")
@click.option("--out", metavar="MODEL", required=True, help="The model file to write.")
@click.option("--structure", type=click.Choice(STRUCTURES), default=TrainOptions.structure, show_default=True)
@_training
@_since
@_until
@text_options
@_placed
def train(data: str, out: str, since: str | None, until: str | None, where: _Where, **options: Any) -> None:
    """Learn a model from labelled rows."""
    from dnb.cli import summaries, terminal
    from dnb.data.models import check_model_destination, save_network
    from dnb.data.opening import open_source
    from dnb.data.storage import shown
    from dnb.jobs.describe import describe
    from dnb.jobs.train import train

    checked = TrainOptions.of(**options)
    check_model_destination(out)
    source = open_source(data, since, until, checked.time, checked.wanted())
    with terminal.engine(*where) as engine:
        network = train(source, checked, engine)
    save_network(network, out)
    terminal.show(*summaries.model(describe(network), most=5), f"Wrote {shown(out)}")


@main.command()
@click.argument("model")
@click.argument("data")
@click.option("--out", metavar="DIR", required=True, help="The folder to write Parquet into.")
@_columns("--keep", "Copy this input column into the scores.")
@click.option("--reasons", metavar="N", type=int, default=0, help="Add each row's N strongest reasons.")
@_threshold
@_costs
@click.option("--overwrite", is_flag=True, help="Replace earlier scores in that folder.")
@_since
@_until
@_allow_unseen
@text_options
@_placed
def score(model: str, data: str, out: str, since: str | None, until: str | None, where: _Where, **options: Any) -> None:
    """Write a prediction for every row."""
    from dnb.cli import summaries, terminal
    from dnb.data.opening import open_source
    from dnb.jobs.predict import wanted_by
    from dnb.jobs.score import score
    from dnb.registry import open_network

    network = _deciding(open_network(model), options)
    source = open_source(data, since, until, network.time, wanted_by(network, Reading.taken_from(options)))
    with terminal.engine(*where) as engine:
        summary = score(network, source, out, engine, **options)
    terminal.show(*summaries.scores(summary))


@main.command()
@click.argument("paths", metavar="[MODEL] DATA", nargs=-1, required=True)
@click.option("--folds", "--cv", metavar="N", type=int, help="Cross-validate in N folds.  [default without MODEL: 5]")
@click.option("--target", metavar="COL", help="To cross-validate without MODEL: the column to predict.")
@click.option("--structure", type=click.Choice(STRUCTURES), multiple=True, help="To cross-validate. Repeat to compare.")
@_training
@_json
@_since
@_until
@click.option("--report", metavar="FILE.html", help="Also write a report to look at.")
@_allow_unseen
@text_options
@_placed
def evaluate(
    report: str | None,
    allow_unseen: bool,
    paths: tuple[str, ...],
    since: str | None,
    until: str | None,
    folds: int | None,
    as_json: bool,
    where: _Where,
    **options: Any,
) -> None:
    """Measure a model on labelled rows, or cross-validate.

    Cross-validation trains anew for each fold, with MODEL's options if there is one, and any given here.
    """
    from dnb.cli import summaries, terminal
    from dnb.data.opening import open_source
    from dnb.jobs.cross_validate import cross_validate
    from dnb.jobs.evaluate import evaluate
    from dnb.jobs.predict import wanted_by
    from dnb.registry import open_network
    from dnb.report.page import check_report_destination, write_report

    if len(paths) > 2 or (len(paths) == 1 and not options["target"]):
        raise DnbError("Give MODEL and DATA; or to cross-validate, DATA and --target. Quote a glob.")
    network = open_network(paths[0]) if len(paths) == 2 else None
    given = {name: value for name, value in options.items() if value not in (None, ())}
    if network is not None and folds is None and "structure" not in given:
        network, reading = _deciding(network, given), Reading.taken_from(given)
        if report is not None:
            check_report_destination(report)
        if unused := sorted(set(given) - {"sample_weight"}):
            raise DnbError(f"{flag(unused[0])} is for training. Leave it out, or add --folds to cross-validate.")
        source = open_source(paths[-1], since, until, network.time, wanted_by(network, reading))
        with terminal.engine(*where) as engine:
            result = evaluate(network, source, options["sample_weight"], engine, allow_unseen=allow_unseen)
        if report is not None:
            write_report(report, network, result)
        return terminal.show_json(result) if as_json else terminal.show(*summaries.evaluation(result))

    if report is not None:
        raise DnbError("--report is of one model, so it does not go with cross-validation.")
    inherited = {} if network is None else dict(network.facts.options)
    structures = given.pop("structure", None) or inherited.get("structure", ())
    candidates = TrainOptions.for_each(structures, **applicable(inherited, structures) | given)
    source = open_source(paths[-1], since, until, candidates[0].time, candidates[0].wanted())
    with terminal.engine(*where) as engine:
        results = cross_validate(source, candidates, 5 if folds is None else folds, engine)
    if as_json:
        return terminal.show_json({structure: dict(result) for structure, result in results.items()})
    return terminal.show(*summaries.comparison(results))


@main.command()
@click.argument("model")
@click.argument("data")
@click.option("--row", metavar="N", type=int, required=True, help="Which row, counted from 0.")
@click.option("--between", metavar="LABEL LABEL", nargs=2, help="The two classes to compare.")
@text_options
@_json
def explain(model: str, data: str, row: int, between: tuple[str, str] | None, as_json: bool, **reading: Any) -> None:
    """Show how one row's prediction adds up."""
    from dnb.api import load
    from dnb.cli import explanation, terminal
    from dnb.data.files import FileSource
    from dnb.data.opening import open_source
    from dnb.jobs.predict import model_columns, wanted_by

    loaded = load(model)
    source = cast(FileSource, open_source(data, wanted=wanted_by(loaded.network, Reading(**reading))))
    cells = source.row(row, model_columns(loaded.network, source))
    result = {
        "row": row,
        "prediction": loaded.predict(cells)[0].as_py(),
        "probabilities": loaded.predict_proba(cells).to_pylist()[0],
        **loaded.dependence(cells, between).to_pylist()[0],
        "lines": loaded.explain(cells, between).drop_columns(["row", "plus", "minus"]).to_pylist(),
    }
    return terminal.show_json(result) if as_json else terminal.show(*explanation.blocks(result))


@main.command()
@click.argument("model")
@_json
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


@main.command()
@click.argument("model")
@click.option("--format", type=click.Choice(["sql"]), default="sql", expose_value=False, help="What to write.")
@click.option("--table", default="input", show_default=True, help="The table to score, as name or schema.name.")
@click.option("--dialect", default="duckdb", show_default=True, help="Any of sqlglot's, such as bigquery or postgres.")
@_columns("--keep", "Give only this input column beside the scores.")
def export(model: str, **options: Any) -> None:
    """Print a query that scores inside a warehouse."""
    from dnb.api import load

    print(load(model).to_sql(**options))


@main.command()
@click.argument("folder", default="dnb-demo")
def demo(folder: str) -> None:
    """Run the whole pipeline on the NYC flights of 2013, in FOLDER, and leave its config to edit."""
    from dnb.cli.demo import run

    run(Path(folder))


def _deciding(network: "Network", options: dict[str, Any]) -> "Network":
    """Take --threshold and --cost out of some options. Either replaces the model's own rule."""
    from dnb.api import Model

    rule = options.pop("threshold", None), options.pop("costs", None)
    return network if rule == (None, None) else Model(network).deciding(*rule).network


for _operation in operations.COMMANDS:
    main.add_command(_operation)
