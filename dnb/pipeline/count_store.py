"""Each group's counts, kept from night to night, under a tree of their sums.

A node is named by a hash of what it sums, and where one ends depends only on the groups' names. So adding,
changing or dropping a group leaves all but one path of the tree as it was, and a night reads a few nodes of each level.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from dnb.counting.groups import GroupCounts
from dnb.counting.reduction import Engine, by_file_group
from dnb.data.files import FileSource
from dnb.data.folder import Folder
from dnb.data.subset import Selector, Subset
from dnb.errors import PassingError
from dnb.network.columns import Vocabulary
from dnb.network.recount import Counts, Layout
from dnb.pipeline.ingest import Group
from dnb.pipeline.names import digest

_FAN_OUT = 4
_COUNTS_AT_ONCE = 1 << 25  # on the driver


@dataclass(frozen=True, eq=False)
class _Node:
    name: str
    last: str  # the name of its last group
    children: Sequence["_Node"] = ()
    group: Group | None = None


class CountStore:
    """The counts of one layout, in a folder of their own."""

    def __init__(self, folder: Folder, layout: Layout) -> None:
        self._folder, self._layout = folder, layout
        self._stored = set(folder.files())

    def total(self, groups: Mapping[str, Group], source: FileSource, selector: Selector, engine: Engine) -> Counts:
        """The sum of some groups' counts, by a name for the rows that `selector` takes of each.

        Only groups under a new name are read. Counts that no longer belong to any are removed.
        """
        leaves = [_Node(name, group.name, group=group) for name, group in groups.items()]
        nodes = _tree(leaves)
        new = [leaf for leaf in leaves if leaf.name not in self._stored]
        size = sum(column.counts.size for column in self._layout.template.columns) + self._layout.most_counts
        for start in range(0, len(new), step := max(_COUNTS_AT_ONCE // size, 1)):
            some = new[start : start + step]
            name_of = {file.name: leaf.name for leaf in some if leaf.group for file in leaf.group.files}
            scan = Subset(source.only(name_of), selector, source.name).scan(self._layout.columns)
            counted = engine.reduce(scan, by_file_group(self._layout.reduction(), name_of), "Counting new files")
            for name, counts in counted.items():
                self._save(name, counts)
        total = self._sum(nodes[-1])
        self._folder.remove(self._stored - {node.name for node in nodes})
        return total

    def _sum(self, node: _Node) -> Counts:
        if node.name in self._stored:
            return self._load(node.name)
        counts = self._layout.merge([self._sum(child) for child in node.children])
        self._save(node.name, counts)
        return counts

    def _save(self, name: str, counts: Counts) -> None:
        lengths = np.array([len(table.cells) for table in counts.tables], np.int64)
        arrays = {
            "classes": counts.classes,
            "class_counts": counts.class_counts,
            "tallies": counts.tallies,
            "columns": np.concatenate([column.counts.ravel() for column in counts.columns]),
            "lengths": lengths,
            "steps": np.diff(np.concatenate([lengths[:0], *(table.cells for table in counts.tables)]), prepend=0),
            "counts": np.concatenate([np.zeros(0), *(table.counts.ravel() for table in counts.tables)]),
        }
        for at, column in enumerate(counts.columns):
            if isinstance(column.coding, Vocabulary) and not column.coding.pooled:
                arrays[str(at)] = column.coding.values
        row = {key: pa.LargeListArray.from_arrays([0, len(array)], array) for key, array in arrays.items()}
        content = pa.BufferOutputStream()
        with pa.ipc.new_stream(
            content, (table := pa.table(row)).schema, options=pa.ipc.IpcWriteOptions(compression="zstd")
        ) as out:
            out.write(table)
        body = content.getvalue().to_pybytes()
        self._folder.write(name, hashlib.sha256(body).digest() + body)
        self._stored.add(name)

    def _load(self, name: str) -> Counts:
        content = self._folder.read(name) if self._folder.exists(name) else b""
        if hashlib.sha256(content[32:]).digest() != content[:32]:
            self._folder.remove([name])
            raise PassingError(f"The kept counts {self._folder.url(name)} were damaged. The next run counts again.")
        row = pa.ipc.open_stream(content[32:]).read_next_batch()
        classes = row["classes"].values
        numbers = {
            key: row[key].values.to_numpy()
            for key in ("class_counts", "tallies", "columns", "lengths", "steps", "counts")
        }
        columns, rest = [], numbers["columns"].reshape(-1, len(classes) or 1)
        for at, column in enumerate(self._layout.template.columns):
            coding = Vocabulary(row[str(at)].values, False) if str(at) in row.column_names else column.coding
            counts, rest = np.split(rest, [coding.size + 1]) if len(classes) else (np.zeros((coding.size + 1, 0)), rest)
            columns.append(replace(column, coding=coding, counts=counts))
        sizes, ends = [feature.size for feature in self._layout.features(columns)], np.cumsum(numbers["lengths"])
        cells = np.split(np.cumsum(numbers["steps"]), ends)
        counts_of = np.split(numbers["counts"].reshape(len(numbers["steps"]), len(classes)), ends)
        tables = (
            GroupCounts(tuple(sizes[feature] + 1 for feature in group), *table)
            for group, *table in zip(self._layout.groups, cells, counts_of, strict=False)
        )
        return Counts(classes, numbers["class_counts"], numbers["tallies"], tuple(columns), tuple(tables))


def _tree(leaves: list[_Node]) -> list[_Node]:
    """Every node, the root last."""
    nodes, level, height = list(leaves), leaves, 0
    while len(level) > 1:
        runs: list[list[_Node]] = [[]]
        for node in level:
            runs[-1].append(node)
            if int(digest(node.last, height), 16) % _FAN_OUT == 0:
                runs.append([])
        level = [
            run[0] if len(run) == 1 else _Node(digest([node.name for node in run]), run[-1].last, run)
            for run in runs
            if run
        ]
        nodes += [node for node in level if node.children]
        height += 1
    return [*nodes, level[0]]
