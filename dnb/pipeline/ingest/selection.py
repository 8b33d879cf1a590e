"""Which of a source's files and columns a night takes, and which files conflict with the others."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from math import inf

from dnb.dataset.periods import Period
from dnb.dataset.types import AgreedSchema
from dnb.errors import BadFileError, DnbError
from dnb.io.parquet.footer import Footer
from dnb.io.parquet.source import aliases_of
from dnb.io.storage.hive import partition_of, partition_span
from dnb.io.storage.listing import Listing, PinnedFile
from dnb.io.storage.locations import shown
from dnb.io.tables.detection import source_files
from dnb.names import folded
from dnb.options import TrainOptions
from dnb.pipeline.config import Ingest

_ROLES = (
    "target",
    "time",
    "key",
    "sample_weight",
    "feature",
    "categorical",
    "numeric",
    "text",
    "increasing",
    "decreasing",
)


def usable_files(location: str, settings: Ingest, period: Period) -> tuple[Listing, list[str]]:
    """The files that the config does not exclude and that are complete, and the partitions that are not."""
    listing = source_files(location).during(period)
    files = [file for file in listing.files if not matches(file.name, settings.exclude)]
    incomplete = set()
    if settings.require_success and listing.snapshot is None:
        incomplete = {file.name.rpartition("/")[0] for file in files} - listing.complete
        files = [file for file in files if file.name.rpartition("/")[0] not in incomplete]
    if not files:
        why = "has a _SUCCESS file beside it" if incomplete else "is left by `exclude`"
        raise DnbError(f"No file of {shown(location)} {why}. Check the job that writes it, and [ingest].")
    return replace(listing, files=files), sorted(incomplete)


def files_by_partition(files: Iterable[PinnedFile]) -> dict[str, list[PinnedFile]]:
    """The files of each hive partition. A file that is in none is a partition of its own."""
    partitions: dict[str, list[PinnedFile]] = {}
    for file in files:
        partitions.setdefault(partition_of(file.name) or file.name, []).append(file)
    return partitions


def unfinished(listing: Listing, partitions: Mapping[str, Sequence[PinnedFile]], now: float) -> set[str]:
    """The hive partitions that are still being written, as far as shows. `now` is the time on their clock.

    Those have no _SUCCESS, and their period has not ended, or they hold temporary files, or they are the newest of
    partitions that each get a _SUCCESS.
    """
    folders = {name: {file.name.rpartition("/")[0] for file in files} for name, files in partitions.items()}
    spans = {name: partition_span(files[0].name) for name, files in partitions.items() if partition_of(files[0].name)}
    unmarked = {name for name in spans if not folders[name] <= listing.complete}
    found = {name for name in unmarked if folders[name] & listing.in_progress or (spans[name] or (0, -inf))[1] >= now}
    if len(unmarked) < len(spans):
        age = {
            name: span[0] if span else max(file.modified for file in partitions[name]) for name, span in spans.items()
        }
        newest = max(age.values())
        before = max((time for time in age.values() if time < newest), default=None)
        if not any(age[name] == before for name in unmarked):
            found |= {name for name in unmarked if age[name] == newest}
    return found


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether a file or partition is, or lies in, one that a name or glob means."""
    return any(
        f"{name}/".startswith(f"{pattern}/") or fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}/*")
        for pattern in (pattern.rstrip("/") for pattern in patterns)
    )


def conflicts(
    known: Mapping[PinnedFile, Footer], new: Mapping[PinnedFile, Footer], matters: Callable[[str], bool]
) -> Iterator[tuple[PinnedFile, BadFileError]]:
    """The files whose types conflict with those of files that were fit before, or else of most rows."""
    footers, alike = {**known, **new}, dict[bytes, list[PinnedFile]]()
    for file, footer in footers.items():
        alike.setdefault(footer.layout, []).append(file)

    def precedence(files: list[PinnedFile]) -> tuple[bool, int]:
        return files[0] in known, sum(footers[file].rows for file in files)

    agreed = AgreedSchema()
    aliases = aliases_of([footers[files[0]].schema.names for files in alike.values()])
    for files in sorted(alike.values(), key=precedence, reverse=True):
        schema = footers[files[0]].schema
        fields = [field.with_name(aliases.get(field.name, field.name)) for field in schema if matters(field.name)]
        for file in files:
            try:
                agreed.add(fields, file.name)
                break  # The others have the same types.
            except BadFileError as error:
                yield file, error


def required(options: TrainOptions) -> set[str]:
    """The columns that the options name, with their case folded."""
    return {folded(name) for role in _ROLES for name in options.named(role)}


def is_used(options: TrainOptions, column: str) -> bool:
    """Whether training reads a column."""
    return folded(column) in required(options) or not (options.feature or folded(column) in map(folded, options.ignore))
