"""The `dnb` command. Each subcommand imports what it needs when it runs, so that `--help` is instant."""

from dnb.cli.commands import main

__all__ = ["main"]
