"""Telling which rows have been scored before, by a hash of what they hold. Files and positions count for nothing."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dnb.counting.content import exact_bits, hash_rows
from dnb.counting.hashing import Hashes, mixed
from dnb.dataset.arrays import indexed, numbers
from dnb.dataset.batch import Batch
from dnb.dataset.reduction import Engine
from dnb.dataset.source import Selector
from dnb.dataset.types import Kind, kind_of, plain
from dnb.io.parquet.source import FileSource
from dnb.io.storage.folder import Folder
from dnb.io.storage.hive import date_folders
from dnb.io.storage.staging import Staging
from dnb.learn.related.relations import KEY, SERIAL_NUMBER
from dnb.model.fitted import FittedModel
from dnb.names import folded
from dnb.pipeline.validation.profiles import could_be_key

Mask = NDArray[np.bool_]

_LEAST = 8  # the hashes that stand for a partition
_HASHES_AT_ONCE = 1 << 24  # on the driver
_DISTINCT = 0.99
_MANY_COPIES = 5
_NUMBER = r"^-?(0|[1-9]\d{0,14})(\.\d+)?$"


def time_column(model: FittedModel, source: FileSource) -> str | None:
    """The column that says when the rows to score happened: the model's, or else that of their partitions."""
    return model.facts.time if model.facts.time and source.has(model.facts.time) else source.date_column


def identity_columns(model: FittedModel, source: FileSource, keep: Sequence[str]) -> list[str]:
    """The columns that make a row what it is: its features, its time, and any that could name it. Never its label."""
    facts, dates = model.facts, date_folders(source.files[0].name)
    identifiers = [name for name, why in facts.left_out.items() if why in (SERIAL_NUMBER, KEY)]
    kept = [name for name in keep if source.has(name) and could_be_key(source, name)]
    folders = [name for name in source.partition_columns if name not in dates]
    names = [*model.column_types, *identifiers, *kept, *folders, facts.key, time_column(model, source)]
    labels = set(map(folded, facts.target.columns))
    return sorted({name for name in names if name and source.has(name) and folded(name) not in labels})


class Match(NamedTuple):
    """Which rows are among some earlier ones."""

    rows: Mask
    earlier_rows: int
    are_distinct: bool  # whether the earlier rows differ, so that a match is no chance


@dataclass(frozen=True, eq=False)
class RowHashes:
    """The hashes of a source's rows, in staged files."""

    columns: Sequence[str]  # that are hashed
    staging: Staging
    files: Sequence[str]  # in the order of the rows
    rows: int
    least: Sequence[int]
    found: set[int]  # of those that were looked for

    @classmethod
    def of(
        cls, source: FileSource, columns: Sequence[str], staging: Staging, wanted: Sequence[int], engine: Engine
    ) -> "RowHashes":
        """Hash every row in one pass, and look for some hashes."""
        task = partial(_stage, columns, staging, np.array(wanted, np.uint64))
        parts = sorted(part for some in engine.map(source.scan(columns), task, "Finding new rows") for part in some)
        least = sorted({value for _, some, _ in parts for value in some})[:_LEAST]
        found = {value for *_, some in parts for value in some}
        return cls(columns, staging, [name for name, *_ in parts], source.rows, least, found)

    def among(self, earlier: Sequence[str], eligible: Mask) -> Match:
        """Which `eligible` rows are among those in the `earlier` files.

        Each earlier row stands for one of its copies. Where rows were all different, and many now come twice, as when
        a file was copied, it stands for all.
        """
        once, at_all, total, distinct = np.zeros(self.rows, np.bool_), np.zeros(self.rows, np.bool_), 0, 0
        rounds = np.uint64(self.rows // _HASHES_AT_ONCE + 1)
        for part in np.arange(rounds, dtype=np.uint64):
            known_by_file = (one[one % rounds == part] for one in map(_read, earlier))
            known = np.sort(np.concatenate([np.zeros(0, np.uint64), *known_by_file]))
            chosen = self._chosen(eligible, rounds, part)
            rows, hashes = (np.concatenate(arrays) for arrays in zip(*chosen, strict=True))
            order = np.argsort(hashes, kind="stable")
            rows, hashes = rows[order], hashes[order]
            copies = np.searchsorted(known, hashes, "right") - np.searchsorted(known, hashes)
            copies_before = np.arange(len(hashes)) - np.searchsorted(hashes, hashes)
            once[rows], at_all[rows] = copies_before < copies, copies > 0
            total += len(known)
            distinct += int(np.count_nonzero(np.diff(known))) + 1 if len(known) else 0
        surplus = np.count_nonzero(at_all) - np.count_nonzero(once)
        by_chance = 4 * (total - distinct + 1) * self.rows / max(total, 1)
        are_distinct = distinct >= _DISTINCT * total
        is_copied = are_distinct and surplus >= max(_MANY_COPIES, by_chance)
        return Match(at_all if is_copied else once, total, are_distinct)

    def keep(self, wanted: Mask) -> list[str]:
        """The staged files that hold the hashes of just some rows."""
        if wanted.all():
            return list(self.files)
        names = []
        for at, (_, hashes) in enumerate(self._chosen(wanted, np.uint64(1), np.uint64(0))):
            if len(hashes):
                names.append(_write(self.staging, at, hashes))
        return names

    def _chosen(self, eligible: Mask, rounds: np.uint64, part: np.uint64) -> Iterator[tuple[np.ndarray, Hashes]]:
        start = 0
        for hashes in (_read(f"{self.staging.url}/{self.staging.name}/{name}") for name in self.files):
            rows = np.flatnonzero(eligible[start : start + len(hashes)] & (hashes % rounds == part))
            yield start + rows, hashes[rows]
            start += len(hashes)


def selector_of(mask: Mask) -> Selector:
    """Selects rows by their position in the source."""
    bits = np.packbits(mask)

    def select(batch: Batch) -> Mask:
        first, end = batch.position, batch.position + batch.rows
        return np.unpackbits(bits[first // 8 : end // 8 + 1]).view(np.bool_)[first % 8 :][: batch.rows]

    return Selector([], select)


def _stage(
    columns: Sequence[str], staging: Staging, wanted: Hashes, batches: Iterable[Batch]
) -> list[tuple[str, list[int], list[int]]]:
    found = []
    for batch in batches:
        hashes = mixed(hash_rows((_untyped_bits(batch.columns[name]) for name in columns), batch.rows))
        ascending = np.sort(hashes)
        is_there = ascending[np.searchsorted(ascending, wanted).clip(max=batch.rows - 1)] == wanted
        found.append((_write(staging, batch.position, hashes), ascending[:_LEAST].tolist(), wanted[is_there].tolist()))
    return found


def _untyped_bits(column: pa.Array) -> Hashes:
    """Bits of each cell that stay the same if upstream stores its numbers as text, or in single precision."""
    kind = kind_of(plain(column.type))
    if kind is Kind.NUMBER and not pa.types.is_integer(plain(column.type)):
        values = numbers(column)
        with np.errstate(over="ignore"):
            return exact_bits(pa.array(np.where(values == np.round(values), values, values.astype(np.float32))))
    if plain(column.type) != pa.string():
        return exact_bits(column)
    positions, texts = indexed(column)
    is_number = pc.match_substring_regex(texts, _NUMBER)
    bits = np.where(is_number, _untyped_bits(pc.if_else(is_number, texts, None).cast(pa.float64())), exact_bits(texts))
    return np.asarray(np.append(bits, np.uint64(0))[positions])


def _write(staging: Staging, position: int, hashes: Hashes) -> str:
    with staging.writing(name := f"{position:015}-{uuid.uuid4().hex[:8]}.hashes") as sink:
        sink.write(hashes.astype("<u8").tobytes())
    return name


def _read(url: str) -> Hashes:
    folder, _, name = url.rpartition("/")
    return np.frombuffer(Folder(folder).read(name), "<u8")
