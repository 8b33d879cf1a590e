"""Finding a source's files, and pinning them so that every pass reads the same ones."""

import os
import posixpath
import re
from dataclasses import dataclass
from typing import Any

from dnb.data.storage import Location, accessing, locate, shown, stamp
from dnb.errors import DnbError

_WILDCARD = re.compile(r"[*?\[]")
_NOT_DATA = re.compile(r"(\.(tmp|crc|md|inprogress)|_\$folder\$|\._COPYING_|~|^(README|LICENSE)(\.txt)?)$")


@dataclass(frozen=True)
class PinnedFile:
    """A file as it was when the job began."""

    path: str  # on its filesystem
    name: str  # relative to the source
    stamp: tuple[int, str]


def list_files(location: Location) -> tuple[str, list[PinnedFile]]:
    """The folder that the files' names are relative to, and the data files of a file, folder or glob."""
    if not os.fspath(location):
        raise DnbError("The path of the data is empty. Give a Parquet file, a folder or a glob.")
    filesystem, path = locate(location)
    found: dict[str, dict[str, Any]] = {}
    with accessing(location):
        wildcard = _WILDCARD.search(path)
        if wildcard and not filesystem.exists(path):
            root = posixpath.dirname(path[: wildcard.start()])
            for match, info in filesystem.glob(path, detail=True).items():
                found |= filesystem.find(match, detail=True) if info["type"] == "directory" else {match: info}
        elif (info := filesystem.info(path))["type"] == "directory":
            root, found = path, filesystem.find(path, detail=True)
        else:
            return posixpath.dirname(path), [PinnedFile(path, posixpath.basename(path), stamp(info))]

    files = []
    for path, info in sorted(found.items()):
        name = path.removeprefix(root).lstrip("/")
        if "_delta_log/" in name or (name.endswith(".metadata.json") and "metadata/" in name):
            raise DnbError(
                f"{shown(location)} is a Delta or Iceberg table, whose files can hold deleted rows. "
                "Read it with that format's own library, and give dnb the DataFrame."
            )
        if info["type"] != "directory" and _is_data(name):
            files.append(PinnedFile(path, name, stamp(info)))
    if not files:
        raise DnbError(f"There are no data files at {shown(location)}. Give a Parquet file, a folder or a glob.")
    return root, files


def is_hidden(name: str) -> bool:
    """Whether readers of a folder pass over this relative path, as Spark and Arrow do."""
    return any(part.startswith(".") or (part.startswith("_") and "=" not in part) for part in name.split("/"))


def _is_data(name: str) -> bool:
    file_name = posixpath.basename(name)
    return bool(file_name) and not is_hidden(name) and not _NOT_DATA.search(file_name)
