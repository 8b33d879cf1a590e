"""The data of one run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from dnb.dataset.periods import name_of_time
from dnb.io.parquet.source import FileSource
from dnb.io.storage.listing import PinnedFile
from dnb.options import TrainOptions
from dnb.pipeline.ingest.grouping import Grouping
from dnb.pipeline.ingest.selection import is_used
from dnb.pipeline.validation.profiles import Profile, Profiler, Sketches


@dataclass(frozen=True, eq=False)
class Partition:
    """What arrives and is counted as one: a hive partition, or else a file."""

    name: str
    files: list[PinnedFile]
    stamp: str  # a hash that changes when any of its files does
    profile: Profile
    sketches: Callable[[], Sketches]


@dataclass(frozen=True, eq=False)
class Ingested:
    """The files that are fit to use, each partition with its profile."""

    source: FileSource
    options: TrainOptions  # the config's, with a date partition as the time and without the new columns
    partitions: list[Partition]
    profiler: Profiler
    finished_until: float  # Rows from then on are still being written, or are dated ahead.
    set_aside: Mapping[str, str]  # file: why
    incomplete: list[str]  # partitions that still lack _SUCCESS
    new_columns: list[str]
    grouping: Grouping

    @property
    def step(self) -> int | None:
        """The seconds in an hour if the partitions are hourly, or else in a day. None if the data has no dates."""
        return self.profiler.step

    def name_of(self, time: float) -> str:
        """A period's name, from when it begins."""
        return name_of_time(time) if self.step else f"{time:.15g}"

    @cached_property
    def times(self) -> list[float]:
        """The hours or days that have rows, in order."""
        return sorted({at for one in self.partitions for at, *_ in one.profile.tallies if at is not None})

    @cached_property
    def manifest(self) -> dict[str, Any]:
        """The files, the schema, and what was left out."""
        return self.source.manifest(partial(is_used, self.options)) | {
            "set_aside": dict(self.set_aside),
            "incomplete": self.incomplete,
            "new_columns": self.new_columns,
            "label_coverage": {partition.name: partition.profile.coverage for partition in self.partitions},
        }
