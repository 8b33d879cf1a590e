"""Each partition's counts, kept from night to night, under a tree of their sums.

A node is named by a hash of what it sums, and where one ends depends only on the partitions' names. So adding,
changing or dropping a partition alters just one path of the tree, and a night reads a few nodes of each level.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from dnb.counting.counts import Counts, counts_from_bytes, counts_to_bytes
from dnb.dataset.reduction import Engine, by_partition
from dnb.dataset.source import Selector, Subset
from dnb.errors import TransientError
from dnb.io.parquet.source import FileSource
from dnb.io.storage.folder import Folder
from dnb.io.storage.listing import digest
from dnb.learn.passes import CountsPass
from dnb.pipeline.ingest.ingested import Partition
from dnb.pipeline.plan import Selection
from dnb.progress import logger

_FAN_OUT = 4
_COUNTS_AT_ONCE = 1 << 25  # on the driver


@dataclass(frozen=True, eq=False)
class _Node:
    name: str
    last: str  # the name of its last partition
    children: Sequence["_Node"] = ()


class _DamagedError(TransientError):
    """Kept counts are missing, or fail their checksum."""


class CountStore:
    """The counts that one pass makes, in a folder of their own. A partition has about `most_counts` at most."""

    def __init__(self, folder: Folder, counting: CountsPass, most_counts: int) -> None:
        self._folder, self._counting, self._at_once = folder, counting, max(_COUNTS_AT_ONCE // most_counts, 1)
        self._stored, self._used = set(folder.names("")), set[str]()
        self._newest: dict[str, Counts] = {}  # Those that were just saved are the next to be summed.

    def total(self, selection: Selection, source: FileSource, engine: Engine, part: Selection | None = None) -> Counts:
        """The counts of some rows. Only partitions under a new name are read.

        Where those of a `part` of the rows are kept already, only the others are counted.
        """
        try:
            return self._total(selection, source, engine, part)
        except _DamagedError as error:
            logger.warning("%s Counting every file again.", error)
            self._folder.remove(self._stored)
            self._stored.clear()
            return self._total(selection, source, engine, None)

    def prune(self) -> None:
        """Remove the counts that are part of none of the totals so far."""
        self._folder.remove(self._stored - self._used)
        self._stored &= self._used

    def _total(self, selection: Selection, source: FileSource, engine: Engine, part: Selection | None) -> Counts:
        partitions = selection.partitions
        new = {name: partition for name, partition in partitions.items() if name not in self._stored}
        if part is not None:
            kept = {partition.name: name for name, partition in part.partitions.items() if name in self._stored}
            begun = {name: new.pop(name) for name in list(new) if new[name].name in kept}
            for rest in self._counted(begun, selection.rows & ~part.rows, source, engine):
                for name, counts in rest.items():
                    rest[name] = self._counting.merge([self._load(kept[begun[name].name]), counts])
                self._save(rest)
        for counted in self._counted(new, selection.rows, source, engine):
            self._save(counted)
        nodes = _tree([_Node(name, partition.name) for name, partition in partitions.items()])
        self._used.update(node.name for node in nodes)
        return self._sum(nodes[-1])

    def _counted(
        self, partitions: Mapping[str, Partition], rows: Selector, source: FileSource, engine: Engine
    ) -> Iterator[dict[str, Counts]]:
        """The partitions' counts by name, as many at a time as the driver may hold."""
        names, step = list(partitions), self._at_once
        for start in range(0, len(names), step):
            name_of = {file.name: name for name in names[start : start + step] for file in partitions[name].files}
            scan = Subset(source.only(name_of), rows, source.name).scan(self._counting.columns)
            counting = by_partition(self._counting.reduction(), name_of)
            yield engine.reduce(scan, counting, "Counting new files")

    def _sum(self, node: _Node) -> Counts:
        if node.name in self._stored:
            return self._load(node.name)
        counts = self._counting.merge([self._sum(child) for child in node.children])
        self._save({node.name: counts})
        return counts

    def _save(self, nodes: Mapping[str, Counts]) -> None:
        self._folder.write_all({name: counts_to_bytes(counts) for name, counts in nodes.items()})
        self._stored.update(nodes)
        self._newest = dict([*self._newest.items(), *nodes.items()][-self._at_once :])

    def _load(self, name: str) -> Counts:
        if name in self._newest:
            return self._newest[name]
        try:
            return counts_from_bytes(self._folder.read(name))
        except TransientError:
            raise
        except ValueError as error:
            raise _DamagedError(f"The kept counts {self._folder.url(name)} are damaged.") from error


def _tree(leaves: list[_Node]) -> list[_Node]:
    """Every node, the root last."""
    nodes, level, height = list(leaves), leaves, 0
    while len(level) > 1:
        runs: list[list[_Node]] = [[]]
        for node in level:
            runs[-1].append(node)
            if int(digest(node.last, height), 16) % _FAN_OUT == 0:
                runs.append([])
        parents = (_Node(digest([node.name for node in run]), run[-1].last, run) for run in runs if run)
        level = [parent.children[0] if len(parent.children) == 1 else parent for parent in parents]
        nodes += [node for node in level if node.children]
        height += 1
    return [*nodes, level[0]]
