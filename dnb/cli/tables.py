"""Tables for the terminal."""

from collections.abc import Iterable, Sequence

from rich.table import Table

from dnb.errors import printable

Block = str | Table


def table(headings: Sequence[str], rows: Sequence[Iterable[object]], most: int = 100, labels: int = 1) -> Table:
    """A table of up to `most` rows. The first `labels` columns hold names, and the rest figures."""
    grid = Table(box=None, padding=(0, 0, 0, 2))
    for index, heading in enumerate(headings):
        grid.add_column(printable(heading), justify="left" if index < labels else "right", overflow="fold")
    for row in rows[:most]:
        grid.add_row(*(printable(str(cell) if at < labels else figure(cell)) for at, cell in enumerate(row)))
    if len(rows) > most:
        grid.add_row(f"and {len(rows) - most:,} more")
    return grid


def figure(value: object) -> str:
    """A number as a table shows it."""
    return "-" if value is None else f"{value:.4f}" if isinstance(value, float) else str(value)
