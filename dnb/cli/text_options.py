"""The options that settle what a text file leaves open."""

from collections.abc import Callable

import click

_OPTIONS = [
    click.option("--header/--no-header", default=None, help="CSV: whether the first row names the columns."),
    click.option("--separator", metavar="CHAR", help="CSV: what separates the columns."),
    click.option("--encoding", metavar="NAME", help="CSV, JSON Lines: such as utf-8 or shift-jis."),
    click.option("--decimal", type=click.Choice([".", ","]), help="CSV: the decimal mark."),
    click.option("--day-first/--month-first", default=None, help="How to read a date such as 01/02/2024."),
    click.option("--label-case", type=click.Choice(["keep", "lower"]), help="CSV: whether Yes and yes differ."),
]


def text_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add them to a command, which gets them as the keywords of `Reading`."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
