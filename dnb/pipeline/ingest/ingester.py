"""Ingest: pin the source's files, check them against one schema, and profile those that are new.

Only text is copied, as Parquet.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from math import inf

import pyarrow as pa

from dnb.dataset.batch import runs_of
from dnb.dataset.periods import DAY, HOUR, Period
from dnb.dataset.reduction import Engine, by_partition
from dnb.dataset.types import Kind, kind_of
from dnb.errors import BadFileError, DnbError
from dnb.io.formats import are_text_files
from dnb.io.parquet.footer import Footer
from dnb.io.parquet.source import FileSource, read_footers
from dnb.io.storage.folder import Folder
from dnb.io.storage.hive import date_folders, partition_date
from dnb.io.storage.listing import Listing, PinnedFile, digest, stamp_of
from dnb.names import folded
from dnb.options import TrainOptions
from dnb.pipeline.config import Config
from dnb.pipeline.ingest.cache import IngestCache
from dnb.pipeline.ingest.copies import Copies
from dnb.pipeline.ingest.grouping import Grouping, files_to_examine, find_grouping
from dnb.pipeline.ingest.ingested import Ingested, Partition
from dnb.pipeline.ingest.selection import conflicts, files_by_partition, is_used, required, unfinished, usable_files
from dnb.pipeline.store import COPIES
from dnb.pipeline.validation.profiles import Profile, Profiler

_SKETCHES_AT_ONCE = 1024  # on the driver. A partition without a date of its own may have many.


class Ingester:
    """Ingests a config's source. `known_columns` are those of the first publish, if there has been one."""

    def __init__(
        self, config: Config, cache: Folder, known_columns: Iterable[str] | None, period: Period, now: datetime
    ) -> None:
        self._config, self._period, self._now, self._copies = config, period, now, Folder(cache.url(COPIES))
        self._known = None if known_columns is None else set(map(folded, known_columns))
        self._cache, self._given = IngestCache(cache), config.train_options()
        self._set_aside: dict[PinnedFile, str] = {}

    def ingest(self, engine: Engine) -> Ingested:
        """The files that are fit to use, each partition with its profile."""
        listing, incomplete = usable_files(self._config.source, self._config.ingest, self._period)
        if are_text_files(listing):
            listing = self._as_parquet(listing, engine)
        footers = self._footers(listing)
        while True:
            good = {file: footer for file, footer in footers.items() if file not in self._set_aside}
            if not good:
                raise DnbError(f"Every file of {listing.name} is bad: {next(iter(self._set_aside.values()))}")
            source = FileSource(listing, good)
            options, new_columns = self._options(source)
            profiler = Profiler.for_training(source, options, _step(source, options.time))
            try:
                partitions = self._partitions(source, profiler, engine)
                grouping = self._grouping(source, partitions, options, engine)
                break
            except BadFileError as error:
                self._reject(next(file for file in good if file.name == error.file), error)
        set_aside = {file.name: why for file, why in self._set_aside.items()}
        self._cache.save(source.footers, [_profile_name(profiler, one.stamp) for one in partitions])
        until = self._finished_until(listing, partitions, profiler.step)
        return Ingested(source, options, partitions, profiler, until, set_aside, incomplete, new_columns, grouping)

    def _grouping(
        self, source: FileSource, partitions: list[Partition], options: TrainOptions, engine: Engine
    ) -> Grouping:
        in_order = sorted(partitions, key=lambda one: list(one.profile.span or ()))
        files = files_to_examine([one.files for one in in_order if one.profile.labelled], source)
        if (name := digest(stamp_of(files), options.recorded(), source.columns)) not in self._cache.groupings:
            self._cache.groupings = {name: find_grouping(source, files, options, engine) if files else Grouping()}
        return self._cache.groupings[name]

    def _as_parquet(self, listing: Listing, engine: Engine) -> Listing:
        """The copies of text files. A replay leaves the store as it is, and makes its own."""
        copies = Copies(self._copies, listing, self._given)
        copies.make(self._cache, self._reject, engine)
        copies.prune()
        return copies.made()

    def _footers(self, listing: Listing) -> dict[PinnedFile, Footer]:
        known = self._cache.footers(listing.files)
        new = read_footers(replace(listing, files=[file for file in listing.files if file not in known]), self._reject)
        for file, error in conflicts(known, new, lambda name: is_used(self._given, name) and not self._is_new(name)):
            self._reject(file, error)
        return {file: found for file in listing.files if (found := known.get(file) or new.get(file))}

    def _reject(self, file: PinnedFile, error: BadFileError) -> None:
        if self._config.ingest.bad_files == "stop":
            raise DnbError(
                f'{error.problem}. Replace it; or under [ingest], exclude it or set bad_files = "set aside".'
            )
        self._set_aside[file] = error.problem

    def _options(self, source: FileSource) -> tuple[TrainOptions, list[str]]:
        """The config's options for this source, and the columns that are new."""
        given, new = self._given, list(filter(self._is_new, source.columns))
        time = given.time or source.date_column
        folders = date_folders(source.files[0].name) if time else {}
        dates = [name for name, is_whole in folders.items() if is_whole and folded(name) not in required(given)]
        # A column that upstream has dropped stays in `ignore`, to say that its loss is known.
        ignored = (
            name for name in given.named("ignore") if source.has(name) or folded(name) not in (self._known or ())
        )
        return replace(given, time=time, ignore=(*ignored, *new, *(name for name in dates if name != time))), new

    def _is_new(self, column: str) -> bool:
        """Whether a column came after the first publish. Naming it in the config takes it up."""
        named = {*required(self._given), *map(folded, self._given.ignore)}
        return self._known is not None and folded(column) not in self._known and folded(column) not in named

    def _partitions(self, source: FileSource, profiler: Profiler, engine: Engine) -> list[Partition]:
        files, cache = files_by_partition(source.files), self._cache
        stamps = {name: stamp_of(some) for name, some in files.items()}
        names = {name: _profile_name(profiler, stamp) for name, stamp in stamps.items()}
        new = [name for name in files if cache.profile(names[name]) is None]
        for some in runs_of(new, lambda name: 1 if partition_date(files[name][0].name) else 16, _SKETCHES_AT_ONCE):
            owners = {file.name: name for name in some for file in files[name]}
            scan = source.only(owners).scan(profiler.columns)
            found = engine.reduce(scan, by_partition(profiler.reduction(), owners), "Profiling new files")
            cache.add({names[name]: found.get(name, (Profile(), {})) for name in some})
        return [
            Partition(
                name, some, stamps[name], cache.profile(names[name]) or Profile(), partial(cache.sketches, names[name])
            )
            for name, some in files.items()
        ]

    def _finished_until(self, listing: Listing, partitions: Sequence[Partition], step: int | None) -> float:
        """The start of the first hour or day that is not over, or not all there. Infinity if no row is before it."""
        spans = {one.name: one.profile.span for one in partitions if one.profile.span}
        if step is None or not spans:
            return inf
        in_folders = partition_date(partitions[0].files[0].name)
        now = self._config.run.on_the_clock(self._now) if in_folders else self._now.timestamp()
        until, newest = now // step * step, max(last for _, last in spans.values())
        if in_folders and in_folders.length <= DAY:
            files = {one.name: one.files for one in partitions}
            writing = [spans[name][0] for name in unfinished(listing, files, now) if spans.get(name, [0])[-1] >= newest]
            is_marked = not writing and newest <= now + DAY
            until = max(until, newest + step) if is_marked else min([until, *writing])
        return until if min(first for first, _ in spans.values()) < until else inf


def _step(source: FileSource, time: str | None) -> int | None:
    if time is None or kind_of(source.type_of(time)) is Kind.NUMBER:
        return None
    found = partition_date(source.files[-1].name)
    is_hourly = found and (found.length == HOUR or found.column == time)  # unless that column holds just dates
    return HOUR if is_hourly and not pa.types.is_date(source.type_of(time)) else DAY


def _profile_name(profiler: Profiler, stamp: str) -> str:
    return profiler.fingerprint + stamp
