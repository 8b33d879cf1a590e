"""Counts in the shape of a trained network, keyed by value, so that those of any rows can be added up later.

The network is a template: its bins, groups and weights stay. Each `Counts` has its own classes and vocabularies,
and adding them renumbers the codes, so that new values and classes need no special care.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import prod

import numpy as np
import pyarrow as pa

from dnb.counting.arrays import indexed, positions_in, same_kind, union
from dnb.counting.batch import Batch
from dnb.counting.coded import CodedRows
from dnb.counting.groups import GroupCounts, GroupTable
from dnb.counting.hashing import KeyIndex
from dnb.counting.jit import Floats, Integers
from dnb.counting.labels import Outcomes, widener
from dnb.counting.pairs import Tile, count_pairs
from dnb.counting.reduction import Reduction, unchanged
from dnb.counting.strings import encoded
from dnb.network.columns import Column, Feature, Vocabulary, Words, whole_features
from dnb.network.encoder import Encoder
from dnb.network.groups import Members
from dnb.network.network import Network
from dnb.network.structure import MAX_EDGE_VALUES

_BATCHES_PER_MERGE = 4


@dataclass(frozen=True, eq=False)
class Counts:
    """All that a template needs to know of some rows."""

    classes: pa.Array
    class_counts: Floats
    tallies: Integers  # rows counted, without a label, and without weight
    columns: tuple[Column, ...]
    tables: tuple[GroupCounts, ...]  # by group


class Layout:
    """Counts rows for `template`, in `groups` of its features: by default, those that it has tables for."""

    def __init__(self, template: Network, groups: Sequence[Members] | None = None) -> None:
        own = template.tables
        self.template, self.groups = template, list(own if groups is None else groups)
        self._own_tables = tuple(own.values())
        self._grouped = sorted({feature for group in self.groups for feature in group})

    @property
    def columns(self) -> list[str]:
        """What it reads."""
        return [*(column.name for column in self.template.columns), *self.template.target.columns]

    @property
    def most_counts(self) -> int:
        """About how many counts it can hold, for as many rows as the template has."""
        template = self.template
        cells = (min(prod(template.sizes[feature] for feature in group), template.facts.rows) for group in self.groups)
        return sum(cells) * len(template.classes) + sum(column.counts.size for column in template.columns)

    def reduction(self) -> Reduction[Counts, Counts]:
        """The pass that counts."""
        return Reduction(self._fold, self.merge, unchanged)

    def plus_template(self, more: Counts) -> Counts:
        """The template's own counts and some more."""
        template, facts = self.template, self.template.facts
        tallies = np.array([facts.rows, facts.unlabelled, facts.weightless])
        own = Counts(template.classes, template.class_counts, tallies, template.columns, self._own_tables)
        return self._merge([own, more], [template.features, self.features(more.columns)])

    def merge(self, parts: Sequence[Counts]) -> Counts:
        """The counts of all the parts' rows."""
        return self._merge(parts, [self.features(part.columns) for part in parts])

    def network(self, counts: Counts) -> Network:
        """The template with these counts in place of its own. Of its groups, it needs those that it has tables for."""
        template, tables = self.template, dict(zip(self.groups, counts.tables, strict=True))
        places = positions_in(counts.classes, template.classes, len(counts.classes))
        fitted = template.fitted
        if fitted is not None:
            bias = np.full(len(counts.classes) + 1, fitted.bias @ template.prior)  # A new class gets the usual one.
            bias[places] = fitted.bias
            fitted = replace(fitted, bias=bias[:-1], counts={group: tables[group] for group in fitted.counts})
        positive = None if template.positive is None else int(places[template.positive])
        rows, unlabelled, weightless = counts.tallies.tolist()
        return replace(
            template,
            classes=counts.classes,
            class_counts=counts.class_counts,
            positive=None if positive == len(counts.classes) else positive,
            columns=counts.columns,
            features=self.features(counts.columns),
            families=tuple(replace(family, counts=tables[family.features]) for family in template.families),
            fitted=fitted,
            facts=replace(template.facts, rows=rows, unlabelled=unlabelled, weightless=weightless, data=None),
        )

    def features(self, columns: Sequence[Column]) -> tuple[Feature, ...]:
        """The template's features over other vocabularies. In `auto`'s views, missing always has a code."""
        old = self.template.columns
        known = [codes_in(*pair)[:-1] for pair in zip(old, columns, strict=True)]
        return tuple(
            Feature.grouping(
                view.column,
                _regrouped(view, old[view.column], known[view.column]),
                missing_counts=index >= len(columns),
                others=view.others,
            )
            for index, view in enumerate(self.template.features)
        )

    def _fold(self, batches: Iterable[Batch]) -> Counts:
        parts = []
        for batch in batches:
            parts.append(self._count(batch))
            if len(parts) > _BATCHES_PER_MERGE:
                parts = [self.merge(parts)]
        return parts[0] if len(parts) == 1 else self.merge(parts)

    def _count(self, batch: Batch) -> Counts:
        template = self.template
        rows = template.target.label(batch, template.classes[:0], learn=True)
        with same_kind(template.target.name):
            classes = _as_type_of(template.classes, rows.classes)
        cells = {one.name: (encoded if is_open(one) else unchanged)(rows.columns[one.name]) for one in template.columns}
        columns = [_with_values(column, cells[column.name], rows.outcomes) for column in template.columns]
        features, outcomes = self.features(columns), rows.outcomes
        grouped = [features[feature] for feature in self._grouped]
        codes = Encoder(columns, [*grouped, *whole_features(columns)]).encode(cells, len(outcomes.labels))
        counted = tuple(
            replace(column, counts=_column_counts(column, own, cells[column.name], outcomes))
            for column, own in zip(columns, codes[len(grouped) :], strict=True)
        )
        tables = self._tables(batch, CodedRows(codes[: len(grouped)], outcomes), [view.size for view in grouped])
        tallies = np.array([len(outcomes.labels), rows.unlabelled, rows.weightless])
        return Counts(classes, outcomes.totals(), tallies, counted, tuple(tables))

    def _tables(self, batch: Batch, coded: CodedRows, sizes: list[int]) -> Iterator[GroupCounts]:
        class_count = coded.outcomes.class_count
        every_pair = len(self.groups) > 1 and self.groups == list(combinations(self._grouped, 2))
        if every_pair and all(0 < size <= MAX_EDGE_VALUES for size in sizes):  # Packed, pairs count far faster.
            tile = Tile(np.arange(len(sizes)), np.array(sizes), len(sizes))
            voids = (coded.codes.max(axis=1, initial=0) >= sizes).tolist()
            counts = count_pairs(lambda _: coded, tile, voids, class_count, unchanged).fold([batch])
            yield from (GroupCounts.from_dense(tile.table(counts, pair)) for pair in range(len(self.groups)))
            return
        for group in self.groups:
            table = GroupTable(np.searchsorted(self._grouped, group).tolist(), sizes, class_count)
            table.add(coded)
            yield table.result()

    def _merge(self, parts: Sequence[Counts], features_of: Sequence[Sequence[Feature]]) -> Counts:
        classes = self.template.target.joined([self.template.classes[:0], *(part.classes for part in parts)])
        parts = [_with_classes(part, classes) for part in parts]
        columns = tuple(
            _summed_column(column, [part.columns[at] for part in parts], len(classes))
            for at, column in enumerate(self.template.columns)
        )
        features = self.features(columns)
        recodes = [self._recodes(part, own, columns, features) for part, own in zip(parts, features_of, strict=True)]
        tables = []
        for at, group in enumerate(self.groups):
            shape = tuple(features[feature].size + 1 for feature in group)
            cells: list[Integers] = [np.zeros(0, np.int64)]
            counts = [np.zeros((0, len(classes)))]
            for part, recode in zip(parts, recodes, strict=True):
                cells.append(part.tables[at].renumbered([recode[feature] for feature in group], shape))
                counts.append(part.tables[at].counts)
            tables.append(GroupCounts.summed(shape, np.concatenate(cells), np.concatenate(counts)))
        class_counts = sum((part.class_counts for part in parts), np.zeros(len(classes)))
        tallies = sum((part.tallies for part in parts), np.zeros(3, np.int64))
        return Counts(classes, class_counts, tallies, columns, tuple(tables))

    def _recodes(
        self, part: Counts, own: Sequence[Feature], columns: Sequence[Column], features: Sequence[Feature]
    ) -> dict[int, Integers | None]:
        """For each grouped feature, how a part's `own` codes become those of `features`."""
        codes = [codes_in(*pair) for pair in zip(columns, part.columns, strict=True)]
        return {at: _feature_map(own[at], features[at], codes[own[at].column]) for at in self._grouped}


def _column_counts(column: Column, codes: Integers, cells: pa.Array, outcomes: Outcomes) -> Floats:
    """Counts (code, class). A text's are of its words, less those outside its frozen vocabulary."""
    if not isinstance(column.coding, Words):
        return outcomes.count(codes, column.coding.size + 2)[:-1]
    with same_kind(column.name):
        bag = column.coding.bag(cells)
    counts = outcomes[bag.owners()].count(bag.codes, column.coding.size + 1)
    counts[-1] = 0
    return counts


def _regrouped(view: Feature, old: Column, places: Integers) -> Integers:
    """A view's group for each of some values, given their `places` among the codes of the column that it viewed."""
    groups, is_new = view.codes[places], places > old.coding.size
    if not is_open(old):
        return groups
    if view.others is not None:
        return np.where(is_new, view.others, groups)
    return KeyIndex().add(np.where(is_new, view.size + np.arange(len(places)), groups)).astype(np.int64)


def _with_classes(part: Counts, classes: pa.Array) -> Counts:
    if len(part.classes) == len(classes):
        return part
    widened = widener(part.classes, classes)
    columns = tuple(replace(column, counts=widened(column.counts)) for column in part.columns)
    tables = tuple(replace(table, counts=widened(table.counts)) for table in part.tables)
    return Counts(classes, widened(part.class_counts), part.tallies, columns, tables)


def _summed_column(column: Column, parts: Sequence[Column], class_count: int) -> Column:
    merged = _with_vocabulary(column, [part.coding for part in parts])
    counts = np.zeros((merged.coding.size + 1, class_count))
    for part in parts:
        counts[codes_in(merged, part)] += part.counts
    return replace(merged, counts=counts)


def is_open(column: Column) -> bool:
    """Whether a new value gets a code of its own. Bins and words are frozen, and a pool takes all comers."""
    return isinstance(column.coding, Vocabulary) and not column.coding.pooled


def _with_values(column: Column, cells: pa.Array, outcomes: Outcomes) -> Column:
    if not is_open(column):
        return column
    assert isinstance(column.coding, Vocabulary)
    positions, values = indexed(cells)
    present = values.take(np.flatnonzero(outcomes.without_classes().count(positions, len(values) + 1)[:-1]))
    with same_kind(column.name):
        return _with_vocabulary(column, [Vocabulary(_as_type_of(column.coding.values, present), False)])


def _as_type_of(known: pa.Array, values: pa.Array) -> pa.Array:
    if not len(values):
        return known[:0]
    positions_in(known, values, 0)  # This refuses text for numbers and numbers for text, which a cast would not.
    return values.cast(known.type)


def _with_vocabulary(column: Column, codings: Sequence[object]) -> Column:
    """The column with the union of some vocabularies for its own, if it is open. Its counts are yet to be set."""
    if not (isinstance(column.coding, Vocabulary) and is_open(column)):
        return column
    values, _ = union([column.coding.values[:0], *(one.values for one in codings if isinstance(one, Vocabulary))])
    return replace(column, coding=Vocabulary(values.sort(), False))


def codes_in(known: Column, other: Column) -> Integers:
    """For each code of `other`, missing included, the code that `known` gives the same value, or for unseen."""
    if not (isinstance(known.coding, Vocabulary) and isinstance(other.coding, Vocabulary) and is_open(known)):
        return np.arange(known.coding.size + 1)
    size = known.coding.size
    if known.coding.values.equals(other.coding.values):
        return np.arange(size + 1)
    return np.append(positions_in(known.coding.values, other.coding.values, size + 1), size).astype(np.int64)


def _feature_map(old: Feature, new: Feature, codes: Integers) -> Integers | None:
    """For each code of `old`, the code of `new` for the same cells; None if nothing changes."""
    if np.array_equal(old.codes[:-1], moved := new.codes[codes]) and old.size == new.size:
        return None
    table = np.full(old.size + 1, new.size)
    table[old.codes[:-1]] = moved
    return table
