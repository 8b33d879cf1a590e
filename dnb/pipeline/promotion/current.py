"""The current model, and which of tonight's rows it was not trained on."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dnb.dataset.batch import Batch
from dnb.dataset.source import Selector
from dnb.errors import DnbError
from dnb.io.parquet.source import FileSource
from dnb.io.storage.hive import partition_of, partition_values
from dnb.io.storage.listing import PinnedFile
from dnb.model.fitted import FittedModel
from dnb.pipeline.plan import Holdout
from dnb.pipeline.promotion.candidate import HELD_OUT_MODEL
from dnb.pipeline.registry import Registry, Version


class CurrentModel:
    """A stored version, and what it was trained on."""

    def __init__(self, registry: Registry, version: Version) -> None:
        self._registry, self._version, self.number = registry, version, version.number
        about = registry.document(version, "version")
        self.holdout, window = Holdout(**about["holdout"]), about.get("window")
        self._is_counted_in = window is not None  # In format 1, the published model never saw its holdout.
        self.start: float | None = window and window["start"]
        self.newest: float | None = window["newest"] if window else about["holdout"].get("start")
        self.gain: float | None = about.get("newest_gain")  # over the prior, in the newest part of its holdout

    @cached_property
    def model(self) -> FittedModel:
        """The model that serves."""
        return self._registry.model(self._version)

    @cached_property
    def held_out_model(self) -> FittedModel:
        """The model as it was before its holdout was counted in."""
        return self._registry.model(self._version, HELD_OUT_MODEL) if self._is_counted_in else self.model

    @cached_property
    def files(self) -> Mapping[str, Mapping[str, Any]]:
        """The files that it was trained on."""
        return dict(self._registry.document(self._version, "manifest")["files"])

    def untrained_rows(
        self, files: Sequence[PinnedFile], source: FileSource, tonight: Holdout
    ) -> tuple[list[PinnedFile], Selector] | None:
        """Of some files, those in which the rows of the held-out model can be told, and a selector of their other rows.

        None if there are no such files, because a table was compacted or the config has moved on to another holdout.
        """
        held = self.holdout.rows
        if not self.holdout.by_position:
            return (list(files), held) if all(map(source.has, held.columns)) else None
        unchanged = frozenset(file.name for file in source.files if self.has_as_it_is(file))
        # A rewrite leaves a row in its partition, unless it partitions by other columns.
        lost = self.files.keys() - unchanged
        partitions, partitionings = set(map(partition_of, lost)), {tuple(partition_values(name)) for name in lost}

        def may_hold_lost_rows(name: str) -> bool:
            return partition_of(name) in partitions or bool(partitionings - {tuple(partition_values(name))})

        def new_or_held_out(batch: Batch) -> NDArray[np.bool_]:
            return np.asarray(held.mask(batch) | batch.spread([one.file not in unchanged for one in batch.ranges]))

        if told := [file for file in files if file.name in unchanged or not may_hold_lost_rows(file.name)]:
            return told, Selector([], new_or_held_out)
        if tonight.by_position and not source.snapshot:
            raise DnbError(
                "Every file has been rewritten since the current model was trained, so the rows that it saw cannot be "
                "told from the others. Set `key` or `time` in the config."
            )
        return None

    def has_as_it_is(self, file: PinnedFile) -> bool:
        """Whether it was trained on a file as that is now."""
        then = self.files.get(file.name)
        return then is not None and (then["size"], then["stamp"]) == file.source_stamp
