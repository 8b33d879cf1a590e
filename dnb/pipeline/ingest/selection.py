"""Which of a source's files a night takes, and how they fall into partitions."""

from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase

from dnb.dataset.periods import Period
from dnb.errors import DnbError
from dnb.io.storage.hive import partition_of
from dnb.io.storage.listing import Listing, PinnedFile, list_files
from dnb.io.storage.locations import shown
from dnb.pipeline.config import Ingest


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


def files_by_partition(files: Iterable[PinnedFile]) -> dict[str, list[PinnedFile]]:
    """The files of each hive partition. A file that is in none is a partition of its own."""
    partitions: dict[str, list[PinnedFile]] = {}
    for file in files:
        partitions.setdefault(partition_of(file.name) or file.name, []).append(file)
    return partitions


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether a file or partition is, or lies in, one that a name or glob means."""
    return any(
        f"{name}/".startswith(f"{pattern}/") or fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}/*")
        for pattern in (pattern.rstrip("/") for pattern in patterns)
    )
