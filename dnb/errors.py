"""What dnb raises for a fault that its user can fix, and help with wording it."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from typing import Any

Spelling = Callable[[str, Any], str]
"""Writes an option's name, and its value unless that is None, as the users of one interface would."""

_OPEN, _CLOSE = "\ufdd0", "\ufdd1"  # Unicode keeps these for a program's own use.


def as_keyword(name: str, value: Any) -> str:
    """An option as Python spells it."""
    return f"`{name}`" if value is None else f"`{name}={value!r}`"


_spelling: ContextVar[Spelling] = ContextVar("spelling", default=as_keyword)


class DnbError(ValueError):
    """Bad input or a bad option. The message names the cause and the fix."""

    def __str__(self) -> str:
        return spelled(super().__str__())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


class TransientError(DnbError):
    """A fault that may be gone on the next try, such as an unreachable bucket or cluster."""


class SourceChangedError(TransientError):
    """A pinned file was replaced or removed. Only a new start, which pins the files again, can get past it."""


class BadFileError(DnbError):
    """One file of a source cannot be used."""

    def __init__(self, file: str, problem: str, fix: str = "Replace it, or leave it out with a glob.") -> None:
        super().__init__(file, problem, fix)
        self.file = file

    @property
    def problem(self) -> str:
        """What is wrong with the file, without the fix."""
        return spelled(self.args[1])

    def __str__(self) -> str:
        return f"{self.problem}. {spelled(self.args[2])}"


def option(name: str, value: object = None) -> str:
    """A placeholder for an option in a message. It is spelled only when shown, since a worker cannot know how."""
    return _OPEN + json.dumps([name, value]) + _CLOSE


def spelled(message: str) -> str:
    """Replace a message's placeholders with the options as the caller spells them."""
    start, *rest = message.split(_OPEN)
    parts = (part.partition(_CLOSE) for part in rest)
    return start + "".join(_spelling.get()(*json.loads(named)) + after for named, _, after in parts)


@contextmanager
def spelling_options(spelling: Spelling) -> Iterator[None]:
    """Spell options this way in messages from within. Elsewhere they are Python's keywords."""
    token = _spelling.set(spelling)
    try:
        yield
    except DnbError as error:
        error.args = tuple(spelled(part) if isinstance(part, str) else part for part in error.args)
        raise
    finally:
        _spelling.reset(token)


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


def counted(count: int, noun: str) -> str:
    """A number with its noun, such as "1 row" or "1,200 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
