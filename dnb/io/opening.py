"""The one way in for rows: whatever a user gives as DATA becomes a source here."""

import os
from dataclasses import replace
from typing import Any

from dnb.dataset.periods import Period
from dnb.dataset.reduction import Engine
from dnb.dataset.source import Source, Subset
from dnb.errors import DnbError, option
from dnb.io.formats import are_text_files
from dnb.io.frames.lazy import frame_source
from dnb.io.frames.memory import MemorySource
from dnb.io.frames.streams import stream_source
from dnb.io.parquet.source import FileSource
from dnb.io.storage.listing import Listing
from dnb.io.tables.detection import source_files
from dnb.io.text.settings import TextSettings
from dnb.model.fitted import FittedModel
from dnb.options import PeriodOptions, TextOptions, TrainOptions


def open_source(
    data: Any,
    settings: TextSettings | None = None,
    dates: PeriodOptions | None = None,
    time: str | None = None,
    engine: Engine | None = None,
) -> Source:
    """Pin a path's files, or wrap a table.

    `dates` prune date partitions before any footer is read, and choose rows by the column `time`.
    """
    since, until = (dates.since, dates.until) if dates else (None, None)
    period, settings = Period.of(since, until), settings or TextSettings()
    during = "".join(f" {word} {end}" for word, end in (("since", since), ("until", until)) if end)
    source: Source
    if isinstance(data, str | os.PathLike):
        if period and time is not None and settings.only:
            settings = replace(settings, only=[*settings.only, time])
        listed = source_files(data).during(period)
        source = source_of(replace(listed, name=listed.name + during), settings, engine)
    else:
        source = frame_source(data) or stream_source(data) or MemorySource(data)
    if period and time is not None and source.has(time):
        return Subset(source, period.rows(time), source.name.removesuffix(during) + during)
    if period and not (isinstance(source, FileSource) and source.date_column):
        raise DnbError(
            f"{option('since')} and {option('until')} need a date partition, or {option('time')} in training."
        )
    return source


def open_to_train(
    data: Any, options: TrainOptions, dates: PeriodOptions, engine: Engine, like: FittedModel | None = None
) -> Source:
    """Open the rows to train on. What their text leaves open is read as it was for the model `like`."""
    earlier = TextSettings.to_predict(like, options).earlier if like else {}
    return open_source(data, replace(TextSettings.to_train(options), earlier=earlier), dates, options.time, engine)


def open_to_predict(
    data: Any,
    model: FittedModel,
    options: TextOptions,
    dates: PeriodOptions | None = None,
    engine: Engine | None = None,
) -> Source:
    """Open the rows to apply a model to."""
    return open_source(
        data, TextSettings.to_predict(model, options, getattr(options, "keep", ())), dates, model.facts.time, engine
    )


def source_of(listed: Listing, settings: TextSettings, engine: Engine | None) -> FileSource:
    """Some files of Parquet, or of text, as a source."""
    if not are_text_files(listed):
        return FileSource(listed, None, settings.types)
    from dnb.io.text.convert import text_source  # A short job on Parquet would notice the import.

    return text_source(listed, settings, engine)
