"""Names of columns and values, as people vary them."""

from collections import Counter
from collections.abc import Collection, Iterable

ROW_NUMBERS = "Unnamed: 0"  # as pandas names the row numbers that it has saved in a CSV


def folded(name: str) -> str:
    """A name without its case and outer spaces."""
    return name.strip().casefold()


def matching(name: str, names: Collection[str]) -> str | None:
    """The very name, or else the only one that differs from it just in case or outer spaces."""
    if name in names:
        return name
    alike = [other for other in names if folded(other) == folded(name)]
    return alike[0] if len(alike) == 1 else None


def keys_of(names: Collection[str]) -> list[str]:
    """What a file's columns are known by in other files: their names in any case, unless one is two columns here."""
    uses = Counter(map(folded, names))
    return [name if uses[folded(name)] > 1 else folded(name) for name in names]


def unused_name(name: str, taken: Iterable[str]) -> str:
    """A name for a column of ours, with underscores added until it is none of the user's, in any case."""
    theirs = set(map(folded, taken))
    while folded(name) in theirs:
        name += "_"
    return name


def text_of(value: object) -> str:
    """A label or a category as text."""
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
