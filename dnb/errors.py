"""What dnb raises for a fault that its user can fix, and help with wording it."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class DnbError(ValueError):
    """Bad input or a bad option. The message names the cause and the fix."""


class PassingError(DnbError):
    """A fault that may be gone on the next try, such as an unreachable bucket or cluster."""


class SourceChangedError(PassingError):
    """A pinned file was replaced or removed. Only a new start, which pins the files again, can get past it."""


class BadFileError(DnbError):
    """One file of a source cannot be used."""

    def __init__(self, file: str, problem: str, fix: str = "Replace it, or leave it out with a glob.") -> None:
        super().__init__(file, problem, fix)
        self.file, self.problem, self._fix = file, problem, fix

    def __str__(self) -> str:
        return f"{self.problem}. {self._fix}"


def listing(items: Iterable[object], most: int = 8) -> str:
    """Quote the first few items for a message, and say how many more there are."""
    shown = [repr(item) for item in items]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def suggestion(name: str, known: Sequence[str]) -> str:
    """A sentence that offers the known name nearest to `name`, or else lists them."""
    folded = {candidate.casefold().strip(): candidate for candidate in known}
    nearest = get_close_matches(name.casefold().strip(), folded, n=1)
    return f"Did you mean {folded[nearest[0]]!r}?" if nearest else f"Choose from {listing(known)}."


def printable(text: str) -> str:
    """Text with its control characters spelt out, so that it cannot steer a terminal or forge a log line."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
