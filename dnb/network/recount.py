"""Counts in the shape of a trained network, keyed by value, so that those of any rows can be added up later.

The network is a template: its bins, groups and weights stay. Each `Counts` has its own classes and vocabularies,
and adding them renumbers the codes, so that new values and classes need no special care.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np
import pyarrow as pa

from dnb.counting.arrays import indexed, positions_in, same_kind, union
from dnb.counting.coded import CodedRows
from dnb.counting.groups import GroupCounts, GroupTable
from dnb.counting.hashing import KeyIndex
from dnb.counting.jit import Floats, Integers
from dnb.counting.reduction import Batch, Reduction, unchanged
from dnb.network.columns import Column, Feature, Vocabulary, whole_features
from dnb.network.encoder import Encoder
from dnb.network.groups import Members
from dnb.network.network import Network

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
        own = {
            **{family.features: family.counts for family in template.families},
            **(template.fitted.counts if template.fitted else {}),
        }
        self.template, self.groups = template, list(own if groups is None else groups)
        self._own_tables = tuple(own.values())

    @property
    def columns(self) -> list[str]:
        """What it reads."""
        return [*(column.name for column in self.template.columns), *self.template.target.columns]

    @property
    def most_counts(self) -> int:
        """About how many counts its groups can hold, for as many rows as the template has."""
        template = self.template
        cells = (min(prod(template.sizes[feature] for feature in group), template.facts.rows) for group in self.groups)
        return sum(cells) * len(template.classes)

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
        known = [_codes_in(old, new) for old, new in zip(self.template.columns, columns, strict=True)]
        features = []
        for index, view in enumerate(self.template.features):
            places, old = known[view.column][:-1], self.template.columns[view.column]
            groups = view.codes[places]
            if _is_open(old):
                is_new = places > old.coding.size
                if view.others is None:
                    groups = (
                        KeyIndex().add(np.where(is_new, view.size + np.arange(len(places)), groups)).astype(np.int64)
                    )
                else:
                    groups = np.where(is_new, view.others, groups)
            features.append(
                Feature.grouping(view.column, groups, missing_counts=index >= len(columns), others=view.others)
            )
        return tuple(features)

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
            classes = rows.classes.cast(template.classes.type)
        columns = [_with_values(column, rows.columns[column.name]) for column in template.columns]
        features, outcomes = self.features(columns), rows.outcomes
        used = sorted({feature for group in self.groups for feature in group})
        encoder = Encoder(columns, [*(features[feature] for feature in used), *whole_features(columns)])
        coded = CodedRows(encoder.encode(rows.columns, len(outcomes.labels)), outcomes)

        tables, sizes = [], [features[feature].size for feature in used]
        for group in self.groups:
            table = GroupTable(np.searchsorted(used, group).tolist(), sizes, len(classes))
            table.add(coded)
            tables.append(table.result())
        counted = tuple(
            replace(column, counts=outcomes.count(codes, column.coding.size + 2)[:-1])
            for column, codes in zip(columns, coded.codes[len(used) :], strict=True)
        )
        tallies = np.array([len(outcomes.labels), rows.unlabelled, rows.weightless])
        return Counts(classes, outcomes.totals(), tallies, counted, tuple(tables))

    def _merge(self, parts: Sequence[Counts], features_of: Sequence[Sequence[Feature]]) -> Counts:
        template = self.template
        classes = template.target.joined([template.classes[:0], *(part.classes for part in parts)])
        places = [positions_in(classes, part.classes, 0) for part in parts]

        def widened(counts: Floats, place: Integers) -> Floats:
            if len(place) == len(classes):
                return counts
            wide = np.zeros((*counts.shape[:-1], len(classes)))
            wide[..., place] = counts
            return wide

        columns, code_maps = [], []
        for at, column in enumerate(template.columns):
            merged = _with_vocabulary(column, [part.columns[at].coding for part in parts])
            code_maps.append([_codes_in(merged, part.columns[at]) for part in parts])
            counts = np.zeros((merged.coding.size + 1, len(classes)))
            for part, codes, place in zip(parts, code_maps[-1], places, strict=True):
                counts[codes] += widened(part.columns[at].counts, place)
            columns.append(replace(merged, counts=counts))

        features = self.features(columns)
        maps = {
            feature: [
                _feature_map(own[feature], features[feature], codes)
                for own, codes in zip(features_of, code_maps[features[feature].column], strict=True)
            ]
            for feature in {feature for group in self.groups for feature in group}
        }
        tables = []
        for at, group in enumerate(self.groups):
            shape = tuple(features[feature].size + 1 for feature in group)
            cells: list[Integers] = [np.zeros(0, np.int64)]
            counts_of = [np.zeros((0, len(classes)))]
            for which, part in enumerate(parts):
                table, recodes = part.tables[at], [maps[feature][which] for feature in group]
                cells.append(table.renumbered(recodes, shape))
                counts_of.append(widened(table.counts, places[which]))
            tables.append(GroupCounts.summed(shape, np.concatenate(cells), np.concatenate(counts_of)))
        class_counts = sum(
            (widened(part.class_counts, place) for part, place in zip(parts, places, strict=True)),
            np.zeros(len(classes)),
        )
        return Counts(
            classes,
            class_counts,
            sum((part.tallies for part in parts), np.zeros(3, np.int64)),
            tuple(columns),
            tuple(tables),
        )


def _is_open(column: Column) -> bool:
    """Whether a new value gets a code of its own. Bins are frozen, and a pool takes all comers."""
    return isinstance(column.coding, Vocabulary) and not column.coding.pooled


def _with_values(column: Column, cells: pa.Array) -> Column:
    if not _is_open(column):
        return column
    assert isinstance(column.coding, Vocabulary)
    positions, values = indexed(cells)
    present = values.take(np.flatnonzero(np.bincount(positions, minlength=len(values) + 1)[:-1]))
    with same_kind(column.name):
        positions_in(column.coding.values, present, 0)  # Text and numbers would cast to each other, and must not.
        return _with_vocabulary(
            column, [Vocabulary(present.cast(column.coding.values.type), False)] if len(present) else []
        )


def _with_vocabulary(column: Column, codings: Sequence[object]) -> Column:
    """The column with the union of some vocabularies for its own, if it is open. Its counts are yet to be set."""
    if not (isinstance(column.coding, Vocabulary) and _is_open(column)):
        return column
    values, _ = union([column.coding.values[:0], *(one.values for one in codings if isinstance(one, Vocabulary))])
    return replace(column, coding=Vocabulary(values.sort(), False))


def _codes_in(known: Column, other: Column) -> Integers:
    """For each code of `other`, missing included, the code that `known` gives the same value."""
    if not (isinstance(known.coding, Vocabulary) and isinstance(other.coding, Vocabulary) and _is_open(known)):
        return np.arange(known.coding.size + 1)
    size = known.coding.size
    return np.append(positions_in(known.coding.values, other.coding.values, size + 1), size).astype(np.int64)


def _feature_map(old: Feature, new: Feature, codes: Integers) -> Integers | None:
    """For each code of `old`, the code of `new` for the same cells; None if nothing changes."""
    if np.array_equal(old.codes[:-1], moved := new.codes[codes]) and old.size == new.size:
        return None
    table = np.full(old.size + 1, new.size)
    table[old.codes[:-1]] = moved
    return table
