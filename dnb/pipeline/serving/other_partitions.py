"""Finding the rows that are new to one partition, but were scored while they lay in another."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from dnb.dataset.reduction import Engine
from dnb.io.parquet.source import FileSource
from dnb.io.storage.hive import partition_span
from dnb.pipeline.serving.row_hashes import Mask, RowHashes
from dnb.pipeline.serving.score_log import ScoreLog

_MOSTLY, _PAST_CHANCE = 0.9, 0.1
_LIKELY_ORIGINS = 3  # the partitions that are searched, of those that have changed or gone


@dataclass(frozen=True)
class _Origin:
    """A folder of scores as it was when the run began."""

    identity: tuple[str, ...]
    hash_files: list[str]
    least_hashes: Sequence[int]
    rows: int
    has_changed: bool  # whether its partition has since changed or gone


class OtherPartitions:
    """The partitions that had scores when the run began.

    `inputs` are the hashes of the partitions' files now. `in_table` are a table's partitions when it was last scored.
    """

    def __init__(
        self, logs: Mapping[str, ScoreLog], inputs: Mapping[str, str], in_table: Collection[str] | None
    ) -> None:
        self._origins = {
            name: _Origin(
                tuple(log.state.identity),
                list(map(log.url, log.state.hashes)),
                log.state.least_hashes,
                log.state.input_rows,
                inputs.get(name) != log.state.input,
            )
            for name, log in logs.items()
        }
        self._in_table = set(logs if in_table is None else in_table)

    def least_hashes(self, own: str, identity: Sequence[str]) -> list[int]:
        """A few hashes of each other partition. If its rows have all come to partition `own`, so have these."""
        return [value for origin in self._alike(own, identity).values() for value in origin.least_hashes]

    def unscored(self, own: str, wanted: Mask, hashes: RowHashes, source: FileSource, engine: Engine) -> Mask:
        """Which of the `wanted` rows of partition `own` did not come from another."""
        if source.snapshot:
            wanted = self._without_rewritten(own, wanted, hashes, source, engine)
        return self._without_whole_partitions(own, wanted, hashes)

    def _without_rewritten(self, own: str, wanted: Mask, hashes: RowHashes, source: FileSource, engine: Engine) -> Mask:
        """A table's commit may take a few rows from each of many files, so all that changed are searched together."""
        files_by_identity = defaultdict[tuple[str, ...], list[str]](list)
        for name, origin in self._origins.items():
            if name != own and name in self._in_table and origin.has_changed:
                files_by_identity[origin.identity] += origin.hash_files
        for identity, files in files_by_identity.items():
            if not (files and wanted.any() and all(map(source.has, identity))):
                continue
            is_comparable = identity == tuple(hashes.columns)
            comparable = hashes if is_comparable else RowHashes.of(source, identity, hashes.staging, [], engine)
            match = comparable.among(files, wanted)
            if match.are_distinct and match.rows.sum() >= _PAST_CHANCE * wanted.sum():
                wanted = wanted & ~match.rows
        return wanted

    def _without_whole_partitions(self, own: str, wanted: Mask, hashes: RowHashes) -> Mask:
        """Compacting, splitting or copying files brings all the rows of a partition, or most of one that changed."""
        origins, span = self._alike(own, hashes.columns), partition_span(f"{own}/")
        found = [name for name, origin in origins.items() if hashes.found.intersection(origin.least_hashes)]
        changed = [name for name, origin in origins.items() if origin.has_changed]
        changed.sort(key=lambda name: (partition_span(f"{name}/") == span, origins[name].rows))
        for name in dict.fromkeys([*found, *changed[-_LIKELY_ORIGINS:]]):
            if not wanted.any():
                break
            match = hashes.among(origins[name].hash_files, wanted)
            least: float = match.earlier_rows
            if not match.are_distinct:  # Some rows match by chance, so only all of both partitions will do.
                least = max(match.earlier_rows, hashes.rows)
            elif origins[name].has_changed:
                least = _MOSTLY * min(match.earlier_rows, hashes.rows)
            if match.rows.sum() >= least:
                wanted = wanted & ~match.rows
        return wanted

    def _alike(self, own: str, identity: Sequence[str]) -> dict[str, _Origin]:
        """The other partitions whose hashes are of the same columns."""
        return {name: one for name, one in self._origins.items() if name != own and one.identity == tuple(identity)}
