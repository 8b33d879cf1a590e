"""A snapshot's files as a listing, named as if they lay in hive partitions, wherever they really are."""

import posixpath
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dnb.errors import DnbError
from dnb.io.storage.hive import partition_folder
from dnb.io.storage.listing import Listing, PinnedFile, digest
from dnb.io.storage.locations import locate, portable
from dnb.io.tables.snapshot import Snapshot, TableFile


class LiveFile(NamedTuple):
    """A data file of a snapshot."""

    url: str
    size: int
    partition: Mapping[str, object]
    content: TableFile


def snapshot_listing(name: str, url: str, snapshot: Snapshot, files: Sequence[LiveFile], mapping: object) -> Listing:
    """The files, pinned. They never change, but what they hold does with their deleted rows and with `mapping`."""
    if not files:
        raise DnbError(f"There are no rows in {name} ({snapshot.name}). Check the job that writes it.")
    (filesystem, root), mapped = locate(url), digest(mapping)
    folders = ["".join(f"{partition_folder(*pair)}/" for pair in file.partition.items()) for file in files]
    bases = [posixpath.basename(file.url) for file in files]
    uses, pinned = Counter(zip(folders, bases, strict=True)), []
    for file, folder, base in zip(files, folders, bases, strict=True):
        if not (path := filesystem._strip_protocol(file.url)).startswith(root):
            other, path = locate(file.url)
            if other is not filesystem:
                raise DnbError(
                    f"{name} has files in another store than its own, such as {base}. dnb cannot read those."
                )
        own = base if uses[folder, base] == 1 else f"{digest(path)}-{base}"
        stamp = file.size, digest(mapped, folder, file.content.deletions)
        pinned.append(PinnedFile(path, folder + own, stamp, in_table=file.content))
    return Listing(name, portable(url), sorted(pinned, key=lambda file: file.name), snapshot=snapshot)


def unsupported(name: str, feature: str) -> DnbError:
    """The error for a table that dnb would misread."""
    return DnbError(f"{name} uses {feature}, which dnb cannot honour. Read it with Spark, and give dnb the DataFrame.")
