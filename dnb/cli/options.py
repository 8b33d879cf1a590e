"""The options that several commands share."""

from collections.abc import Callable
from functools import reduce, wraps
from typing import Any

import click

from dnb.jobs.options import TrainOptions

Where = tuple[str | None, str | None]
_Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def _together(*options: _Decorator) -> _Decorator:
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


def columns(name: str, explanation: str) -> _Decorator:
    """An option that names columns."""
    return click.option(name, metavar="COL", multiple=True, help=f"{explanation} Repeatable.")


def placed(command: Callable[..., None]) -> Callable[..., None]:
    """Add --engine and --cluster, which the command gets as `where`."""

    @click.option("--engine", type=click.Choice(["dask", "spark"]), help="What runs the job.  [default: dask]")
    @click.option(
        "--cluster",
        metavar="ADDRESS",
        help="A Dask scheduler, or a Spark master or Connect URL.  [default: this machine]",
    )
    @wraps(command)
    def with_where(engine: str | None, cluster: str | None, **options: Any) -> None:
        command(where=(engine, cluster), **options)

    return with_where


deciding = _together(
    click.option("--threshold", metavar="P", type=float, help="Predict the positive class from this probability up."),
    click.option(
        "--cost",
        "costs",
        type=(str, str, float),
        multiple=True,
        metavar="ACTUAL PREDICTED COST",
        callback=lambda _, __, given: (
            {one: {to: cost for actual, to, cost in given if actual == one} for one, *_ in given} or None
        ),
        help="Predict the class of least expected cost. A mistake not named costs 1. Repeatable.",
    ),
)
allow_unseen = click.option("--allow-unseen", is_flag=True, help="Go on though nearly all of a column is unknown.")
period = _together(
    click.option("--since", metavar="DATE", help="The first date to use, by date partition or time column."),
    click.option("--until", metavar="DATE", help="The last date to use."),
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print everything, as JSON.")
_sample_weight = click.option("--sample-weight", metavar="COL", help="A column that says how much each row counts.")


training = _together(
    click.option("--k", type=int, help="For kdb: the most parents that a column has.  [default: 2]"),
    click.option("--alpha", type=float, help="For nb, tan and kdb: added to every count.  [default: 1]"),
    click.option("--root", metavar="COL", help="For tan: the root of the tree.  [default: the first by name]"),
    columns("--feature", "Use only the columns named."),
    columns("--ignore", "Do not use this column."),
    columns("--categorical", "Take this column's values as categories."),
    columns("--numeric", "Take this column's values as numbers."),
    columns("--text", "Take this column as free text, and learn from its words."),
    _sample_weight,
    deciding,
    click.option("--time", metavar="COL", help="When each row happened. Terms must hold up in other periods."),
    click.option("--key", metavar="COL", help="Whom each row is about. Terms must hold up for other entities."),
    click.option("--positive", metavar="LABEL", help="The class of interest.  [default: the rarer of two]"),
    click.option(
        "--max-values",
        type=int,
        help=f"Past this many values in a column, the rare ones are pooled.  [default: {TrainOptions.max_values}]",
    ),
)


# A command gets these as the keywords of `Reading`.
reading = _together(
    click.option("--header/--no-header", default=None, help="CSV: whether the first row names the columns."),
    click.option("--separator", metavar="CHAR", help="CSV: what separates the columns."),
    click.option("--encoding", metavar="NAME", help="CSV, JSON Lines: such as utf-8 or shift-jis."),
    click.option("--decimal", type=click.Choice([".", ","]), help="CSV: the decimal mark."),
    click.option("--day-first/--month-first", default=None, help="How to read a date such as 01/02/2024."),
    click.option("--label-case", type=click.Choice(["keep", "lower"]), help="CSV: whether Yes and yes differ."),
)
