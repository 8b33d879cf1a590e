"""Ingest: pin the source's files, check them against one schema, and profile those that are new.

Only text is copied, as Parquet.
"""

import tempfile
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import inf
from typing import Any

from dnb.dataset.periods import DAY, Period
from dnb.dataset.reduction import Engine
from dnb.errors import BadFileError, DnbError
from dnb.io.parquet.reader import Footer
from dnb.io.parquet.source import FileSource, read_footers
from dnb.io.storage.folder import Folder
from dnb.io.storage.listing import Listing, PinnedFile, digest, stamp_of
from dnb.io.text.convert import are_text_files
from dnb.names import folded
from dnb.options import TrainOptions
from dnb.pipeline.config import Config
from dnb.pipeline.ingest.cache import IngestCache
from dnb.pipeline.ingest.copies import Copies
from dnb.pipeline.ingest.grouping import Grouping, files_to_examine, find_grouping
from dnb.pipeline.ingest.selection import conflicts, files_by_partition, is_used, required, usable_files
from dnb.pipeline.store import COPIES
from dnb.pipeline.validation.profiles import Profile, is_dated, profile_partitions


@dataclass(frozen=True, eq=False)
class Partition:
    """What arrives, is checked and is counted as one: a hive partition, or else a file."""

    name: str
    files: list[PinnedFile]
    profile: Profile

    @cached_property
    def stamp(self) -> str:
        """A hash that changes when any of the partition's files does."""
        return stamp_of(self.files)


@dataclass(frozen=True, eq=False)
class Ingested:
    """The data of one run."""

    source: FileSource
    options: TrainOptions  # the config's, with a date partition as the time and without the new columns
    partitions: list[Partition]
    set_aside: Mapping[str, str]  # file: why
    incomplete: list[str]  # partitions that still lack _SUCCESS
    new_columns: list[str]
    grouping: Grouping

    @property
    def in_days(self) -> bool:
        """Whether the data has a time, and that is dates rather than plain numbers."""
        return is_dated(self.source, self.options.time)

    def first_day_after(self, now: float) -> float:
        """The first day of the rows dated over a day ahead, as placeholders are; infinity if none are, or all."""
        days = [day for partition in self.partitions for day in partition.profile.days] if self.in_days else []
        ahead = [day for day in days if day > now + DAY]
        return min(ahead) // DAY * DAY if 0 < len(ahead) < len(days) else inf

    @property
    def manifest(self) -> dict[str, Any]:
        """The files, the schema, and what was left out."""
        return self.source.manifest(partial(is_used, self.options)) | {
            "set_aside": dict(self.set_aside),
            "incomplete": self.incomplete,
            "new_columns": self.new_columns,
            "label_coverage": {partition.name: partition.profile.coverage for partition in self.partitions},
        }


class Ingester:
    """Ingests a config's source. `known_columns` are those at the first publish, if there has been one."""

    def __init__(self, config: Config, known_columns: Iterable[str] | None, period: Period) -> None:
        self._config, self._period, self._store = config, period, Folder(config.store)
        self._known = None if known_columns is None else set(map(folded, known_columns))
        self._cache = IngestCache(self._store)
        self._set_aside: dict[PinnedFile, str] = {}
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    def ingest(self, engine: Engine) -> Ingested:
        """The files that are fit to use, each partition with its profile."""
        listing, incomplete = usable_files(self._config.source, self._config.ingest, self._period)
        if are_text_files(listing):
            listing = self._as_parquet(listing)
        footers = self._footers(listing)
        while True:
            good = {file: footer for file, footer in footers.items() if file not in self._set_aside}
            if not good:
                raise DnbError(f"Every file of {listing.name} is bad: {next(iter(self._set_aside.values()))}")
            source = FileSource(listing, good)
            options, new_columns = self._options(source)
            try:
                partitions = self._partitions(source, options, engine)
                grouping = self._grouping(source, partitions, options, engine)
                break
            except BadFileError as error:
                self._reject(next(file for file in good if file.name == error.file), error)
        set_aside = {file.name: why for file, why in self._set_aside.items()}
        if self._scratch is not None:
            weakref.finalize(source, self._scratch.cleanup)
        return Ingested(source, options, partitions, set_aside, incomplete, new_columns, grouping)

    def remember(self, ingested: Ingested) -> None:
        """Keep the footers and profiles for the next run."""
        profiles = {self._profile_name(one.files, ingested.options): one.profile for one in ingested.partitions}
        self._cache.save(ingested.source.footers, profiles)

    def _grouping(
        self, source: FileSource, partitions: list[Partition], options: TrainOptions, engine: Engine
    ) -> Grouping:
        in_order = sorted(partitions, key=lambda one: list(one.profile.span or ()))
        files = files_to_examine([one.files for one in in_order if one.profile.labelled], source)
        if (name := digest(stamp_of(files), options.recorded(), source.columns)) not in self._cache.groupings:
            self._cache.groupings = {name: find_grouping(source, files, options, engine) if files else Grouping()}
        return self._cache.groupings[name]

    def _as_parquet(self, listing: Listing) -> Listing:
        """The copies of text files. A replay leaves the store as it is, so if one is missing it makes its own."""
        options = self._config.train_options()
        copies = Copies(Folder(self._store.url(COPIES)), listing, options)
        if not self._period:
            copies.make(self._cache, self._reject)
            copies.prune()
        elif len(copies.made().files) < len(listing.files):
            self._scratch = tempfile.TemporaryDirectory(prefix="dnb-")
            copies = Copies(Folder(self._scratch.name), listing, options)
            copies.make(self._cache, self._reject)
            return replace(copies.made(), copies_in=self._scratch.name)
        return copies.made()

    def _footers(self, listing: Listing) -> dict[PinnedFile, Footer]:
        known = self._cache.footers(listing.files)
        new = read_footers(replace(listing, files=[file for file in listing.files if file not in known]), self._reject)
        options = self._config.train_options()
        for file, error in conflicts(
            known, new, lambda name: is_used(options, name) and not self._is_new(name, options)
        ):
            self._reject(file, error)
        return {file: found for file in listing.files if (found := known.get(file) or new.get(file))}

    def _reject(self, file: PinnedFile, error: BadFileError) -> None:
        if self._config.ingest.bad_files == "stop":
            raise DnbError(
                f'{error.problem}. Replace it; or under [ingest], exclude it or set bad_files = "set aside".'
            )
        self._set_aside[file] = error.problem

    def _options(self, source: FileSource) -> tuple[TrainOptions, list[str]]:
        options = self._config.train_options()
        new = [name for name in source.columns if self._is_new(name, options)]
        return replace(options, time=options.time or source.date_column, ignore=(*options.ignore, *new)), new

    def _is_new(self, column: str, options: TrainOptions) -> bool:
        """Whether a column came after the first publish. Naming it in the config takes it up."""
        named = {*required(options), *map(folded, options.ignore)}
        return self._known is not None and folded(column) not in self._known and folded(column) not in named

    def _profile_name(self, files: Iterable[PinnedFile], options: TrainOptions) -> str:
        roles = options.target, options.sample_weight, options.time
        # Not `options.ignore`, or a column that appears upstream would have every old file read again.
        columns = options.feature, options.categorical, options.numeric, options.text, self._config.train.ignore
        return digest(stamp_of(files), roles, columns)

    def _partitions(self, source: FileSource, options: TrainOptions, engine: Engine) -> list[Partition]:
        files = files_by_partition(source.files)
        remembered = {name: self._cache.profile(self._profile_name(some, options)) for name, some in files.items()}
        profiles = {name: profile for name, profile in remembered.items() if profile is not None}
        new = {name: some for name, some in files.items() if name not in profiles}
        profiles |= profile_partitions(source, new, options, engine)
        return [Partition(name, some, profiles[name]) for name, some in files.items()]
