"""How an engine tells of its progress."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Advance = Callable[[int], None]
Progress = Callable[[str, int | None], AbstractContextManager[Advance]]
"""Called with a pass's title and rows, if it has any; the function that it yields is called with each piece's rows."""

_SECONDS_BETWEEN_LINES = 10

logger = logging.getLogger("dnb")


@contextmanager
def log_progress(title: str, rows: int | None) -> Iterator[Advance]:
    """Plain lines in the `dnb` log: one now and then, and one at the end."""
    started = last_line = time.monotonic()
    done = 0

    def advance(more: int) -> None:
        nonlocal done, last_line
        done += more
        if rows is not None and done < rows and time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            logger.info("%s: %s of %s rows", title, f"{done:,}", f"{rows:,}")

    yield advance
    logger.info("%s: %s in %.1f s", title, "done" if not rows else f"{rows:,} rows", time.monotonic() - started)
