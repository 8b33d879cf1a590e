"""Each group's counts, kept from night to night, under a tree of their sums.

A node is named by a hash of what it sums, and where one ends depends only on the groups' names. So adding,
changing or dropping a group leaves all but one path of the tree as it was, and a night reads a few nodes of each level.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dnb.counting.reduction import by_file_group
from dnb.data.files import FileSource
from dnb.data.folder import Folder
from dnb.data.subset import Selector, Subset
from dnb.engines.engine import Engine
from dnb.errors import PassingError
from dnb.network.recount import Counts, Layout
from dnb.pipeline import count_files
from dnb.pipeline.digests import digest
from dnb.pipeline.ingest import Group

_FAN_OUT = 4
_COUNTS_AT_ONCE = 1 << 25  # on the driver

logger = logging.getLogger("dnb")


@dataclass(frozen=True, eq=False)
class _Node:
    name: str
    last: str  # the name of its last group
    children: Sequence["_Node"] = ()


class _DamagedError(PassingError):
    """Kept counts are missing, or fail their checksum."""


class CountStore:
    """The counts of one layout, in a folder of their own."""

    def __init__(self, folder: Folder, layout: Layout) -> None:
        self._folder, self._layout = folder, layout
        self._stored = set(folder.files())

    def total(self, groups: Mapping[str, Group], source: FileSource, selector: Selector, engine: Engine) -> Counts:
        """The sum of some groups' counts, by a name for the rows that `selector` takes of each.

        Only groups under a new name are read. Counts that no longer belong to any are removed.
        """
        try:
            return self._total(groups, source, selector, engine)
        except _DamagedError as error:
            logger.warning("%s Counting every file again.", error)
            self._folder.remove(self._stored)
            self._stored.clear()
            return self._total(groups, source, selector, engine)

    def _total(self, groups: Mapping[str, Group], source: FileSource, selector: Selector, engine: Engine) -> Counts:
        new = [name for name in groups if name not in self._stored]
        step = max(_COUNTS_AT_ONCE // self._layout.most_counts, 1)
        for start in range(0, len(new), step):
            name_of = {file.name: name for name in new[start : start + step] for file in groups[name].files}
            scan = Subset(source.only(name_of), selector, source.name).scan(self._layout.columns)
            counted = engine.reduce(scan, by_file_group(self._layout.reduction(), name_of), "Counting new files")
            for name, counts in counted.items():
                self._save(name, counts)
        nodes = _tree([_Node(name, group.name) for name, group in groups.items()])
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
        self._folder.write(name, count_files.to_bytes(counts))
        self._stored.add(name)

    def _load(self, name: str) -> Counts:
        counts = count_files.from_bytes(self._folder.read(name), self._layout) if self._folder.exists(name) else None
        if counts is None:
            raise _DamagedError(f"The kept counts {self._folder.url(name)} are damaged.")
        return counts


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
