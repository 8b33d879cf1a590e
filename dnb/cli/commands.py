"""The commands that make and use one model. Each calls the library, and shows what it returns."""

from collections.abc import Callable
from typing import Any

import click

import dnb
from dnb.api import arguments
from dnb.cli import evaluations, explanations, exports, summaries, terminal
from dnb.cli.options import as_flag, as_json, flags_of
from dnb.cli.start_up import CommandWithoutPandas
from dnb.errors import DnbError, counted
from dnb.options import schema

_model_out = click.option("--out", metavar="MODEL", required=True, help="The model file to write.")


@click.command(cls=CommandWithoutPandas)
@click.argument("data")
@_model_out
@flags_of(arguments.Train, required=["target"])
def train(out: str, **options: Any) -> None:
    """Learn a model from labelled rows."""
    _write_model(dnb.train, out, options)


@click.command()
@click.argument("model")
@click.argument("data")
@_model_out
@flags_of(arguments.Job)
def update(model: str, out: str, **options: Any) -> None:
    """Count more labelled rows into a model. Its bins, edges and weights stay."""
    _write_model(dnb.load(model).update, out, options)


@click.command(cls=CommandWithoutPandas)
@click.argument("model")
@click.argument("data")
@flags_of(arguments.Score, required=["out"])
def score(**options: Any) -> None:
    """Write a prediction for every row."""
    terminal.show(*summaries.scores(terminal.run_job(dnb.score, options)))


@click.command(cls=CommandWithoutPandas)
@click.argument("paths", metavar="[MODEL] DATA", nargs=-1, required=True)
@as_json
@flags_of(arguments.Evaluate, arguments.CrossValidate)
def evaluate(paths: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Measure a model on labelled rows, or cross-validate.

    Without MODEL, or with --folds or --structure, it cross-validates. That trains anew for each fold, with MODEL's
    options if there is one, and any given here.
    """
    if len(paths) > 2 or (len(paths) == 1 and not options["target"]):
        raise DnbError("Give MODEL and DATA; or to cross-validate, DATA and --target. Quote a glob.")
    typed = {name: value for name, value in options.items() if value not in (None, ())}
    typed |= {"model": paths[0] if len(paths) == 2 else None, "data": paths[-1]}
    if typed["model"] is not None and not typed.keys() & {"folds", "structure"}:
        if stray := typed.keys() - schema(arguments.Evaluate).keys():
            raise DnbError(f"{as_flag(min(stray))} is for training. Leave it out, or add --folds to cross-validate.")
        terminal.show_result(terminal.run_job(dnb.evaluate, typed), evaluations.evaluation, as_json)
    elif "report" in typed:
        raise DnbError("--report is of one model, so it does not go with cross-validation.")
    else:
        typed.pop("allow_unseen", None)
        terminal.show_result(terminal.run_job(dnb.cross_validate, typed), evaluations.comparison, as_json)


@click.command()
@click.argument("model")
@click.argument("data")
@as_json
@flags_of(arguments.Explain)
def explain(as_json: bool, **options: Any) -> None:
    """Show how one row's prediction adds up."""
    terminal.show_result(dnb.explain(**options), explanations.explanation, as_json)


@click.command()
@click.argument("model")
@as_json
def inspect(model: str, as_json: bool) -> None:
    """Show a model's classes, columns and edges."""
    terminal.show_result(dnb.load(model).inspect(), summaries.model, as_json)


@click.command()
@click.argument("model")
@click.option(
    "--format", type=click.Choice(list(exports.FORMATS)), default="sql", help="What to write.  [default: sql]"
)
@click.option("--out", metavar="PATH", help="Where to write it, if not to standard output.")
@flags_of(arguments.Export)
def export(model: str, format: str, out: str | None, **options: Any) -> None:
    """Write a model as a query for a warehouse, an ONNX graph, an MLflow model or a scorecard."""
    exports.export(model, format, out, options)


@click.command()
@click.argument("source")
@click.argument("dest")
@flags_of(arguments.Ingest, but=["source", "dest"])
def ingest(**options: Any) -> None:
    """Check SOURCE against one schema, and write its manifest, and any text files as Parquet, in the folder DEST."""
    from dnb.io.storage.locations import shown

    manifest = terminal.run_job(dnb.ingest, options)
    rows, files = counted(manifest["rows"], "row"), counted(len(manifest["files"]), "file")
    terminal.show(f"Checked {rows} in {files}. Wrote {shown(options['dest'])}")


def _write_model(job: Callable[..., Any], out: str, options: dict[str, Any]) -> None:
    from dnb.io.models import check_model_destination
    from dnb.io.storage.locations import shown
    from dnb.learn.related.relations import IDENTIFIERS

    check_model_destination(out)
    (model := terminal.run_job(job, options)).save(out)
    described = model.inspect()
    if job is dnb.train:  # The log has just named these.
        others = {name: why for name, why in described["left_out"].items() if why not in IDENTIFIERS}
        described |= {"giveaways": [], "left_out": others}
    terminal.show(*summaries.model(described, most=5), f"Wrote {shown(out)}")


COMMANDS = (train, update, score, evaluate, explain, inspect, export, ingest)
