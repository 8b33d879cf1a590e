"""The current model, and which of tonight's rows it was not trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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
from dnb.pipeline.registry import Registry, Version


@dataclass(frozen=True, eq=False)
class CurrentModel:
    """A stored version, and what it was trained on."""

    number: int
    model: FittedModel
    holdout: Holdout
    files: Mapping[str, Mapping[str, Any]]  # its manifest's, if the holdout goes by position

    @classmethod
    def load(cls, registry: Registry, version: Version) -> "CurrentModel":
        """Read a version from the registry."""
        holdout = Holdout(**registry.document(version, "version")["holdout"])
        files = registry.document(version, "manifest")["files"] if holdout.by_position else {}
        return cls(version.number, registry.model(version), holdout, files)

    def untrained_rows(
        self, files: Sequence[PinnedFile], source: FileSource, tonight: Holdout
    ) -> tuple[list[PinnedFile], Selector] | None:
        """Of some files, those in which its training rows can be told, and a selector of their other rows.

        None if there are no such files, and the config has moved on to a holdout that does not have that fault.
        """
        held = self.holdout.rows
        if not self.holdout.by_position:
            return (list(files), held) if all(map(source.has, held.columns)) else None
        unchanged = frozenset(file.name for file in source.files if self._has_as_it_is(file))
        # A rewrite leaves a row in its partition, unless it partitions by other columns.
        lost = self.files.keys() - unchanged
        partitions, partitionings = set(map(partition_of, lost)), {tuple(partition_values(name)) for name in lost}

        def may_hold_lost_rows(name: str) -> bool:
            return partition_of(name) in partitions or bool(partitionings - {tuple(partition_values(name))})

        def new_or_held_out(batch: Batch) -> NDArray[np.bool_]:
            return np.asarray(held.mask(batch) | batch.spread([one.file not in unchanged for one in batch.ranges]))

        if told := [file for file in files if file.name in unchanged or not may_hold_lost_rows(file.name)]:
            return told, Selector([], new_or_held_out)
        if tonight.by_position:
            raise DnbError(
                "Every file has been rewritten since the current model was trained, so the rows that it saw cannot be "
                "told from the others. Set `key` or `time` in the config."
            )
        return None

    def _has_as_it_is(self, file: PinnedFile) -> bool:
        then = self.files.get(file.name)
        return then is not None and (then["size"], then["stamp"]) == file.source_stamp
