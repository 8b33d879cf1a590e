"""What a user may say about text files, and what a job knows of the columns that it wants."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from dnb.data.names import folded
from dnb.errors import DnbError, listing


@dataclass(frozen=True)
class Reading:
    """Settles what a text file leaves open. None leaves it to the file."""

    header: bool | None = None
    separator: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    label_case: str | None = None

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> "Reading":
        """Remove its keywords from some options."""
        return cls(**{one.name: options.pop(one.name, None) for one in fields(cls)})

    def __post_init__(self) -> None:
        for name, allowed in (("decimal", (".", ",")), ("label_case", ("keep", "lower"))):
            if getattr(self, name) not in (None, *allowed):
                raise DnbError(f"--{name.replace('_', '-')} is one of {listing(allowed)}, not {getattr(self, name)!r}.")
        if self.separator in ("\\t", "tab"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and not (len(self.separator) == 1 and self.separator.isascii()):
            raise DnbError(f"--separator is one ASCII character, or tab; not {self.separator!r}.")


@dataclass(frozen=True)
class Wanted:
    """A job's columns. Only in those that it learns or predicts from is a stray value worth stopping for."""

    reading: Reading = Reading()
    target: str | None = None
    types: Mapping[str, Any] = field(default_factory=dict)  # Arrow types, where they are known
    categorical: Collection[str] = ()
    only: Collection[str] = ()  # if any: the columns that matter
    ignore: Collection[str] = ()

    def matters(self, name: str) -> bool:
        """Whether the job learns or predicts from a column."""
        chosen = not self.only or folded(name) in map(folded, self.only)
        return chosen and folded(name) not in map(folded, self.ignore) and not name.startswith("__index_level_")

    def may_be_text(self, name: str) -> bool:
        """Whether a column that turns out to mix text with numbers or dates can just be read as text."""
        return not self.matters(name) or folded(name) in map(folded, self.categorical)


class StartAgainError(Exception):
    """A column needs a wider type than the rows before were given."""


def undecided_dates(column: str, file: str, example: str) -> DnbError:
    """The error for dates that are still ambiguous after every row."""
    return DnbError(
        f"The dates in column {column!r} of {file}, such as {example!r}, could have the day or the month first. "
        "Add --day-first or --month-first."
    )
