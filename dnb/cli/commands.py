"""Arguments in, summaries out."""

import signal
from collections.abc import Callable
from typing import Any, TypeVar

import click

from dnb import __version__
from dnb.errors import DnbError, printable
from dnb.jobs.options import STRUCTURES, TrainOptions

_Command = TypeVar("_Command", bound=Callable[..., None])


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        usual = signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up as for Ctrl-C.
        context.call_on_close(lambda: signal.signal(signal.SIGTERM, usual))
        try:
            return super().invoke(context)
        except DnbError as error:
            raise click.ClickException(printable(str(error))) from error
        except MemoryError as error:
            raise click.ClickException("Out of memory. Lower --max-values, or --ignore some columns.") from error


def _columns(name: str, explanation: str) -> Callable[[_Command], _Command]:
    return click.option(name, metavar="COL", multiple=True, help=f"{explanation} Repeatable.")


_cluster = click.option(
    "--cluster", metavar="ADDRESS", help="A Dask scheduler, such as tcp://host:8786. By default, this machine."
)
_engine = click.option("--engine", type=click.Choice(["dask"]), expose_value=False, help="What runs the job.")
_json = click.option("--json", "as_json", is_flag=True, help="Print everything, as JSON.")
_sample_weight = click.option("--sample-weight", metavar="COL", help="A column that says how much each row counts.")


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="dnb")
def main() -> None:
    """Naive Bayes and augmented naive Bayes for tables too big for one machine.

    DATA is a Parquet file, folder or glob, local or at a URL such as s3://bucket/table.
    """


@main.command()
@click.argument("data")
@click.option("--target", metavar="COL", required=True, help="The column to predict.")
@click.option("--out", metavar="MODEL", required=True, help="The model file to write.")
@click.option("--structure", type=click.Choice(STRUCTURES), default=TrainOptions.structure, show_default=True)
@click.option("--k", type=int, help="For kdb: the most parents that a column has.  [default: 2]")
@click.option("--alpha", type=float, help="For nb, tan and kdb: added to every count.  [default: 1]")
@click.option("--root", metavar="COL", help="For tan: the root of the tree.  [default: the first by name]")
@_columns("--feature", "Use only the columns named.")
@_columns("--ignore", "Do not use this column.")
@_columns("--categorical", "Take this column's values as categories.")
@_columns("--numeric", "Take this column's values as numbers.")
@_sample_weight
@click.option("--time", metavar="COL", help="When each row happened. Terms must hold up in other periods.")
@click.option("--key", metavar="COL", help="Whom each row is about. Terms must hold up for other entities.")
@click.option("--positive", metavar="LABEL", help="The class of interest.  [default: the rarer of two]")
@click.option(
    "--max-values",
    type=int,
    default=TrainOptions.max_values,
    show_default=True,
    help="Past this many values in a column, the rare ones are pooled.",
)
@_engine
@_cluster
def train(data: str, out: str, cluster: str | None, **options: Any) -> None:
    """Learn a model from labelled rows."""
    from dnb.cli import summaries, terminal
    from dnb.data.files import FileSource
    from dnb.data.models import check_model_destination, save_network
    from dnb.data.storage import shown
    from dnb.jobs.describe import describe
    from dnb.jobs.train import train

    checked = TrainOptions.of(**options)
    check_model_destination(out)
    source = FileSource(data)
    with terminal.engine(cluster) as engine:
        network = train(source, checked, engine)
    save_network(network, out)
    terminal.show(*summaries.model(describe(network), most=5), f"Wrote {shown(out)}")


@main.command()
@click.argument("model")
@click.argument("data")
@click.option("--out", metavar="DIR", required=True, help="The folder to write Parquet into.")
@_columns("--keep", "Copy this input column into the scores.")
@click.option("--overwrite", is_flag=True, help="Replace earlier scores in that folder.")
@_engine
@_cluster
def score(model: str, data: str, out: str, keep: tuple[str, ...], overwrite: bool, cluster: str | None) -> None:
    """Write a prediction for every row."""
    from dnb.cli import summaries, terminal
    from dnb.data.files import FileSource
    from dnb.data.models import load_network
    from dnb.jobs.score import score

    network, source = load_network(model), FileSource(data)
    with terminal.engine(cluster) as engine:
        summary = score(network, source, out, keep, overwrite, engine)
    terminal.show(*summaries.scores(summary))


@main.command()
@click.argument("model")
@click.argument("data")
@_sample_weight
@_json
@_engine
@_cluster
def evaluate(model: str, data: str, sample_weight: str | None, as_json: bool, cluster: str | None) -> None:
    """Measure a model on labelled rows."""
    from dnb.cli import summaries, terminal
    from dnb.data.files import FileSource
    from dnb.data.models import load_network
    from dnb.jobs.evaluate import evaluate

    network, source = load_network(model), FileSource(data)
    with terminal.engine(cluster) as engine:
        evaluation = evaluate(network, source, sample_weight, engine)
    if as_json:
        terminal.show_json(evaluation)
    else:
        terminal.show(*summaries.evaluation(evaluation))


@main.command()
@click.argument("model")
@_json
def inspect(model: str, as_json: bool) -> None:
    """Show a model's classes, columns and edges."""
    from dnb.cli import summaries, terminal
    from dnb.data.models import load_network
    from dnb.jobs.describe import describe

    description = describe(load_network(model))
    if as_json:
        terminal.show_json(description)
    else:
        terminal.show(*summaries.model(description, most=40))


@main.command()
@_engine
@_cluster
def demo(cluster: str | None) -> None:
    """Predict late flights out of New York, and test on later ones."""
    from dnb.cli.demo import run

    run(cluster)
