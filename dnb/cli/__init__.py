"""The `dnb` command. Each subcommand imports what it needs when it runs, so that `--help` is instant."""

import atexit
import gc
import logging
import signal
from typing import Any

import click

from dnb import __version__
from dnb.cli import commands, operations
from dnb.cli.options import as_flag
from dnb.errors import DnbError, printable, spelling_options

__all__ = ["main", "run"]


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        usual = signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up as for Ctrl-C.
        context.call_on_close(lambda: signal.signal(signal.SIGTERM, usual))
        logger, handler = logging.getLogger("dnb"), logging.StreamHandler()
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        context.call_on_close(lambda: logger.removeHandler(handler))
        try:
            with spelling_options(as_flag):
                return super().invoke(context)
        except DnbError as error:
            raise click.ClickException(printable(str(error))) from error
        except MemoryError as error:
            raise click.ClickException("Out of memory. Lower --max-values, or --ignore some columns.") from error


@click.group(
    cls=_Commands,
    commands=[*commands.COMMANDS, *operations.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="dnb")
def main() -> None:
    """Naive Bayes and augmented naive Bayes for tables too big for one machine.

    DATA is a file, folder or glob of Parquet, CSV or JSON Lines, local or at a URL such as s3://bucket/table.
    """


def run() -> None:
    """Be the whole process. Searching the libraries' objects for garbage would take a quarter of a short job."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    main()
