"""The one way in for rows: whatever a user gives as DATA becomes a source here."""

import os
from typing import Any

from dnb.data.files import FileSource
from dnb.data.frames import frame_source
from dnb.data.listing import Listing, list_files
from dnb.data.memory import MemorySource
from dnb.data.periods import During, Moment, Period
from dnb.data.source import Source
from dnb.data.subset import Subset
from dnb.data.text.convert import is_text, text_source
from dnb.data.text.reading import Wanted
from dnb.errors import DnbError


def open_source(
    data: Any,
    since: Moment | None = None,
    until: Moment | None = None,
    time: str | None = None,
    wanted: Wanted | None = None,
) -> Source:
    """Pin a path's files, or wrap a table.

    `since` and `until` prune date partitions before any footer is read, and choose rows by the column `time`.
    `wanted` says how to read text files.
    """
    period = Period.of(since, until)
    if isinstance(data, str | os.PathLike):
        source: Source = source_of(list_files(data).during(period), wanted or Wanted())
    else:
        source = frame_source(data) or MemorySource(data)
    if not period:
        return source
    name = source.name + "".join(f" {word} {end}" for word, end in (("since", since), ("until", until)) if end)
    if time is not None and source.has(time):
        return Subset(source, During(time, period), name)
    if not (isinstance(source, FileSource) and source.date_column):
        raise DnbError("--since and --until need dates: partition the data by date, or train with --time.")
    source.name = name
    return source


def source_of(listing: Listing, wanted: Wanted) -> FileSource:
    """Some files of Parquet, or of text, as a source."""
    return text_source(listing, wanted) if is_text(listing) else FileSource(listing)
