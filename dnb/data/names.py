"""Column names as people vary them."""

from collections.abc import Collection


def folded(name: str) -> str:
    """A name without its case and outer spaces."""
    return name.strip().casefold()


def matching(name: str, names: Collection[str]) -> str | None:
    """The very name, or else the only one that differs from it just in case or outer spaces."""
    if name in names:
        return name
    alike = [other for other in names if folded(other) == folded(name)]
    return alike[0] if len(alike) == 1 else None
