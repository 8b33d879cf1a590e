"""The `dnb` command. Each subcommand imports what it needs when it runs, so that `--help` is instant."""

import atexit
import gc

from dnb.cli.group import main

__all__ = ["main", "run"]


def run() -> None:
    """Be the whole process. Searching the libraries' objects for garbage would take a quarter of a short job."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    main()
