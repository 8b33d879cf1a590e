"""Sparing a short command the import of pandas, which would be a fifth of its time."""

import sys
from importlib.abc import MetaPathFinder
from typing import Any

import click


class CommandWithoutPandas(click.Command):
    """A command that meets no DataFrame.

    Arrow looks for pandas when it makes its first array, and not again unless pandas is really needed.
    """

    def invoke(self, context: click.Context) -> Any:
        """Have Arrow make that array while pandas is hidden, and then run."""
        import pyarrow as pa

        sys.meta_path.insert(0, hiding := _PandasHider())
        try:
            pa.array([])
        finally:
            sys.meta_path.remove(hiding)
        return super().invoke(context)


class _PandasHider(MetaPathFinder):
    def find_spec(self, name: str, *_: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)
