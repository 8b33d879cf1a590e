"""Ingest: pin the source's files, check them against one schema, and profile those that are new.

Only text is copied, as Parquet. What was learnt of each file is remembered, so a night opens only those that changed.
"""

import base64
import json
import tempfile
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache, cached_property, partial
from typing import Any

import pyarrow as pa

from dnb.data.files import FileSource, aliases_of, read_footers
from dnb.data.folder import Folder, to_json
from dnb.data.hive import partition_of
from dnb.data.listing import Listing, PinnedFile, list_files
from dnb.data.names import folded
from dnb.data.parquet import Footer
from dnb.data.periods import Period
from dnb.data.storage import shown
from dnb.data.text.convert import is_text
from dnb.data.types import Kind, common_type, kind_of, value_type
from dnb.engines.engine import Engine
from dnb.errors import BadFileError, DnbError
from dnb.jobs.options import TrainOptions
from dnb.pipeline.config import Config, Ingest
from dnb.pipeline.copies import Copies
from dnb.pipeline.names import digest
from dnb.pipeline.profiles import Profile, profile_groups

_MEMORY = "cache/ingest.json"
_COPIES = "ingested"
_FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Group:
    """What arrives, is checked and is counted as one: a hive partition, or else a file."""

    name: str
    files: list[PinnedFile]
    profile: Profile

    @cached_property
    def stamp(self) -> str:
        """Changes when any of its files does."""
        return _stamp(self.files)


@dataclass(frozen=True, eq=False)
class Ingested:
    """The data of one run."""

    source: FileSource
    options: TrainOptions  # the config's, with a date partition as the time and without the new columns
    groups: list[Group]
    set_aside: Mapping[str, str]  # file: why
    incomplete: list[str]  # partitions that still lack _SUCCESS
    new_columns: list[str]

    @property
    def in_days(self) -> bool:
        """Whether it has a time, and that is dates rather than plain numbers."""
        return self.options.time is not None and kind_of(self.source.type_of(self.options.time)) is not Kind.NUMBER

    @property
    def manifest(self) -> dict[str, Any]:
        """The files, the schema, and what was left out."""
        return manifest(self.source, partial(_is_used, self.options)) | {
            "set_aside": dict(self.set_aside),
            "incomplete": self.incomplete,
            "new_columns": self.new_columns,
            "label_coverage": {group.name: group.profile.coverage for group in self.groups},
        }


def manifest(source: FileSource, is_used: Callable[[str], bool] = lambda _: True) -> dict[str, Any]:
    """Which files a source is, exactly. Only the columns in use need have one type."""
    files = {
        file.name: {"size": file.source_stamp[0], "stamp": file.source_stamp[1], "rows": sum(footer.group_rows)}
        for file, footer in source.footers.items()
    }
    schema = {name: str(source.type_of(name)) for name in source.columns if is_used(name)}
    return {
        "format_version": _FORMAT_VERSION,
        "source": source.name,
        "rows": source.rows,
        "schema": schema,
        "files": files,
    }


class Ingester:
    """Ingests a config's source. `known_columns` are those at the first publish, if there has been one."""

    def __init__(self, config: Config, known_columns: Iterable[str] | None, period: Period) -> None:
        self._config, self._period, self._store = config, period, Folder(config.store)
        self._known = None if known_columns is None else set(map(folded, known_columns))
        self._memory: dict[str, Any] = {"footers": {}, "schemas": [], "profiles": {}}
        if self._store.exists(_MEMORY):
            with suppress(json.JSONDecodeError):  # It saves work, and nothing is lost without it.
                self._memory = json.loads(self._store.read(_MEMORY))
        self._set_aside: dict[PinnedFile, str] = {}
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    def ingest(self, engine: Engine) -> Ingested:
        """The files that are fit to use, each group with its profile."""
        listing, incomplete = usable_files(self._config.source, self._config.ingest, self._period)
        if is_text(listing):
            listing = self._as_parquet(listing)
        footers = self._footers(listing)
        while True:
            good = {file: footer for file, footer in footers.items() if file not in self._set_aside}
            if not good:
                raise DnbError(f"Every file of {listing.name} is bad: {next(iter(self._set_aside.values()))}")
            source = FileSource(listing, good)
            options, new_columns = self._options(source)
            try:
                groups = self._groups(source, options, engine)
                break
            except BadFileError as error:
                self._reject(next(file for file in good if file.name == error.file), error)
        set_aside = {file.name: why for file, why in self._set_aside.items()}
        if self._scratch is not None:
            weakref.finalize(source, self._scratch.cleanup)
        return Ingested(source, options, groups, set_aside, incomplete, new_columns)

    def remember(self, ingested: Ingested) -> None:
        """Keep the footers and profiles for the next run."""
        schemas: dict[bytes, int] = {}
        footers = {}
        for file, footer in ingested.source.footers.items():
            schema = schemas.setdefault(_serialised(footer.schema), len(schemas))
            footers[_stamp([file])] = [schema, sorted(footer.categoricals), footer.group_rows]
        profiles = {self._profile_name(group.files, ingested.options): vars(group.profile) for group in ingested.groups}
        encoded = [base64.b64encode(schema).decode() for schema in schemas]
        self._store.write(_MEMORY, to_json({"footers": footers, "schemas": encoded, "profiles": profiles}))

    def _as_parquet(self, listing: Listing) -> Listing:
        """The copies of text files. A replay leaves the store as it is, so if one is missing it makes its own."""
        options = self._config.train_options()
        copies = Copies(Folder(self._store.url(_COPIES)), listing, options)
        made = copies.made()
        schemas = (footer.schema for footer in self._remembered(made).values())
        texts = {field.name for schema in schemas for field in schema if value_type(field) == pa.string()}
        if not self._period:
            copies.make(texts, self._reject)
            copies.prune()
        elif len(made.files) < len(listing.files):
            self._scratch = tempfile.TemporaryDirectory(prefix="dnb-")
            copies = Copies(Folder(self._scratch.name), listing, options)
            copies.make(texts, self._reject)
            return replace(copies.made(), copies_in=self._scratch.name)
        return copies.made()

    def _remembered(self, listing: Listing) -> dict[PinnedFile, Footer]:
        @cache
        def schema(index: int) -> pa.Schema:
            return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(self._memory["schemas"][index])))

        return {
            file: Footer(schema(entry[0]), set(entry[1]), entry[2])
            for file in listing.files
            if (entry := self._memory["footers"].get(_stamp([file])))
        }

    def _footers(self, listing: Listing) -> dict[PinnedFile, Footer]:
        known = self._remembered(listing)
        new = read_footers(replace(listing, files=[file for file in listing.files if file not in known]), self._reject)
        self._agree_on_types(known, new)
        return {file: found for file in listing.files if (found := known.get(file) or new.get(file))}

    def _agree_on_types(self, known: Mapping[PinnedFile, Footer], new: Mapping[PinnedFile, Footer]) -> None:
        """Reject the files whose types conflict with those of files that were fit before, or else of most rows."""
        footers, alike = {**known, **new}, dict[bytes, list[PinnedFile]]()
        for file, footer in footers.items():
            alike.setdefault(_serialised(footer.schema), []).append(file)

        def standing(files: list[PinnedFile]) -> tuple[bool, int]:
            return files[0] in known, sum(sum(footers[file].group_rows) for file in files)

        options, agreed = self._config.train_options(), dict[str, tuple[pa.DataType, str]]()
        aliases = aliases_of([footers[files[0]].schema.names for files in alike.values()])
        for files in sorted(alike.values(), key=standing, reverse=True):
            schema = footers[files[0]].schema
            fields = [
                field.with_name(aliases.get(field.name, field.name))
                for field in schema
                if _is_used(options, field.name) and not self._is_new(field.name, options)
            ]
            for file in files:
                try:
                    agreed = _widened(agreed, file, fields)
                    break  # The others have the same types.
                except BadFileError as error:
                    self._reject(file, error)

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
        named = {*_required(options), *map(folded, options.ignore)}
        return self._known is not None and folded(column) not in self._known and folded(column) not in named

    def _profile_name(self, files: Iterable[PinnedFile], options: TrainOptions) -> str:
        roles = options.target, options.sample_weight, options.time
        # Not `options.ignore`, or a column that appears upstream would have every old file read again.
        columns = options.feature, options.categorical, options.numeric, options.text, self._config.train.ignore
        return digest(_stamp(files), roles, columns)

    def _groups(self, source: FileSource, options: TrainOptions, engine: Engine) -> list[Group]:
        files = grouped(source.files)
        kept = self._memory["profiles"]
        remembered = {name: kept.get(self._profile_name(some, options)) for name, some in files.items()}
        profiles = {name: Profile(**entry) for name, entry in remembered.items() if entry}
        profiles |= profile_groups(
            source, {name: files[name] for name in files if name not in profiles}, options, engine
        )
        return [Group(name, some, profiles[name]) for name, some in files.items()]


def usable_files(location: str, settings: Ingest, period: Period) -> tuple[Listing, list[str]]:
    """The files that the config does not exclude and that are complete, and the partitions that are not."""
    listing = list_files(location).during(period)
    files = [file for file in listing.files if not matches(file.name, settings.exclude)]
    incomplete = set()
    if settings.require_success:
        incomplete = {file.name.rpartition("/")[0] for file in files} - listing.complete
        files = [file for file in files if file.name.rpartition("/")[0] not in incomplete]
    if not files:
        why = "has a _SUCCESS file beside it" if incomplete else "is left by `exclude`"
        raise DnbError(f"No file of {shown(location)} {why}. Check the job that writes it, and [ingest].")
    return replace(listing, files=files), sorted(incomplete)


def grouped(files: Iterable[PinnedFile]) -> dict[str, list[PinnedFile]]:
    """The files of each group."""
    groups: dict[str, list[PinnedFile]] = {}
    for file in files:
        groups.setdefault(partition_of(file.name) or file.name, []).append(file)
    return groups


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether a file or partition is, or lies in, one that a name or glob means."""
    return any(
        f"{name}/".startswith(f"{pattern}/") or fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}/*")
        for pattern in (pattern.rstrip("/") for pattern in patterns)
    )


def _widened(
    agreed: dict[str, tuple[pa.DataType, str]], file: PinnedFile, fields: Iterable[pa.Field]
) -> dict[str, tuple[pa.DataType, str]]:
    """The type of each column, and the file that set it, with one more file's fields."""
    agreed = dict(agreed)
    for field in fields:
        so_far, origin = agreed.get(field.name, (pa.null(), ""))
        if (common := common_type(so_far, value_type(field))) is None:
            raise BadFileError(
                file.name, f"Column {field.name!r} is {value_type(field)} in {file.name}, but {so_far} in {origin}"
            )
        agreed[field.name] = common, origin if common == so_far else file.name
    return agreed


def _stamp(files: Iterable[PinnedFile]) -> str:
    return digest([(file.path, file.stamp) for file in files])


def _serialised(schema: pa.Schema) -> bytes:
    return bytes(schema.remove_metadata().serialize())


def _required(options: TrainOptions) -> set[str]:
    roles = "target", "time", "key", "sample_weight", "feature", "categorical", "numeric", "text"
    return {folded(name) for role in roles for name in options.named(role)}


def _is_used(options: TrainOptions, column: str) -> bool:
    return folded(column) in _required(options) or not (
        options.feature or folded(column) in map(folded, options.ignore)
    )
