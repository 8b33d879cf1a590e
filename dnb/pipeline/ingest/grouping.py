"""Which rows a night's holdout must keep together."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from dnb.dataset.reduction import Engine
from dnb.io.parquet.source import FileSource
from dnb.io.storage.listing import PinnedFile
from dnb.learn.inputs import choose_counters
from dnb.learn.related.relations import find_relations
from dnb.options import TrainOptions

_PARTITIONS = 16
_LEAST_FILES = 3
_ROWS = 1 << 21


class Grouping(NamedTuple):
    """What a holdout hashes, as `Holdout` has it, and whether it must do so even if it goes by time."""

    key: str | None = None
    content: Sequence[Sequence[str | None]] = ()
    recurring: bool = False


def files_to_examine(partitions: Sequence[Sequence[PinnedFile]], source: FileSource) -> list[PinnedFile]:
    """Some files from each of a few partitions. They change only when the number of those has doubled."""
    count = len(partitions) if len(partitions) < 4 else 1 << len(partitions).bit_length() - 1
    files = [file for turn in zip_longest(*partitions[:count][-_PARTITIONS:]) for file in turn if file]
    totals = np.cumsum([source.footers[file].rows for file in files])
    return files[: max(int(np.searchsorted(totals, _ROWS)) + 1, _LEAST_FILES)]


def find_grouping(source: FileSource, files: Sequence[PinnedFile], options: TrainOptions, engine: Engine) -> Grouping:
    """The grouping that some of a source's files show."""
    inputs = list(choose_counters(source, options)[0])
    relations = find_relations(source.only(file.name for file in files), inputs, options, engine)
    key, content = relations.split_by(options.key)
    hashed = [] if key or content is None else [[one.name, one.column, one.part] for one in content.inputs]
    return Grouping(key.column if key else None, hashed, relations.recurring)
