"""Finding the data files of a file, a folder or a glob."""

import os
import posixpath
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from fsspec import AbstractFileSystem

from dnb.errors import DnbError
from dnb.io.storage.faults import answer
from dnb.io.storage.listing import MARKER, Listing, PinnedFile
from dnb.io.storage.locations import (
    accessing,
    at_once,
    file_at,
    files_in,
    has_folder,
    is_folder,
    is_hidden,
    is_local,
    is_s3,
    locate,
    modified,
    portable,
    shown,
    stamp,
)
from dnb.options import Location

_WILDCARD = re.compile(r"[*?\[]")
_TABLE_FORMAT = re.compile(r"(^|/)((_delta_log|\.hoodie)(/|$)|metadata/[^/]*\.metadata\.json$)")
_PARTITIONS_OR_DATA = re.compile(r"/([^/]+=[^/]*|data)/?$")
_NOT_DATA = re.compile(r"(\.(crc|md)|_\$folder\$|~|^(README|LICENSE)(\.txt)?)$")
_IN_PROGRESS = re.compile(r"^(_temporary|\.(spark|hive)-staging.*)$|\.(tmp|_COPYING_|inprogress(\.[-\w]+)?)$")
_FOLDER = {"type": "directory"}


class TableFormatError(DnbError):
    """The files are those of a table, whose metadata says which of their rows count."""


def list_files(location: Location) -> Listing:
    """The data files of a file, folder or glob."""
    if not os.fspath(location):
        raise DnbError("The path of the data is empty. Give a file, a folder or a glob.")
    filesystem, path = locate(location)
    with accessing(location):
        wildcard = _WILDCARD.search(path)
        pattern = path if wildcard and not filesystem.exists(path) else None
        root = posixpath.dirname(path[: wildcard.start()]) if wildcard and pattern else path
        # In any other folder, the listing itself shows a table format.
        probes = _table_format_probes(filesystem, root) if pattern or _PARTITIONS_OR_DATA.search(path) else []
        search: Callable[[], Any] = partial(_found, filesystem, root, pattern)
        found, *formats = at_once(filesystem, [search, *probes])
    if root in found:
        return Listing(shown(location), portable(location), [_pinned(root, posixpath.basename(root), found[root])])
    if any(formats) or any(_TABLE_FORMAT.search(_relative(path, root)) for path in found):
        raise TableFormatError(
            f"{shown(location)} holds files of a Delta, Iceberg or Hudi table, which can have deleted rows. Give the "
            "table's own folder; or for Hudi, read it with Spark and give dnb the DataFrame."
        )

    files, complete, in_progress = list[PinnedFile](), set[str](), set[str]()
    for path, info in sorted(found.items()):
        folder, _, base = (name := _relative(path, root)).rpartition("/")
        if base == MARKER:
            complete.add(folder)
        elif _IN_PROGRESS.search(base):
            in_progress.add(folder)
        else:
            files.append(_pinned(path, name, info))
    if not files:
        raise DnbError(f"There are no data files at {shown(location)}. Give a file, a folder or a glob.")
    return Listing(shown(location), portable(location), files, frozenset(complete), frozenset(in_progress))


def _found(filesystem: AbstractFileSystem, root: str, pattern: str | None) -> dict[str, dict[str, Any]]:
    """The files that match a pattern below `root`; or without one, `root` or the files in it."""
    if pattern is not None:
        return dict(_files_among(filesystem, _glob(filesystem, pattern, root), root))
    if is_s3(filesystem):
        with ThreadPoolExecutor(1) as pool:
            inside = pool.submit(files_in, filesystem, root)  # Beside a file, it may be denied and do no harm.
            if file := file_at(filesystem, root):
                return {root: file}
            if inside.result():
                return dict(_files_among(filesystem, inside.result(), root, is_whole=True))
    itself = {root: filesystem.info(root)}
    return dict(_files_among(filesystem, itself, root)) if is_folder(filesystem, itself[root]) else itself


def _files_among(
    filesystem: AbstractFileSystem, matches: Mapping[str, dict[str, Any]], root: str, *, is_whole: bool = False
) -> Iterator[tuple[str, dict[str, Any]]]:
    """The data files, markers and temporary files among some paths and under them, through any symbolic links.

    If `is_whole`, whatever lies under the paths is among them. The first sign of a table format ends the search.
    """
    waiting, reached, local = deque((*item, "") for item in matches.items()), dict[str, str](), is_local(filesystem)
    while waiting:
        path, info, real = waiting.popleft()
        name = _relative(path, root)
        if _TABLE_FORMAT.search(name):
            yield path, info
            return
        if temporary := next(filter(_IN_PROGRESS.search, name.split("/")), None):
            yield path[: path.index(temporary, len(root)) + len(temporary)], info
        if temporary or is_hidden(name.removesuffix(MARKER)):
            continue
        if info.get("islink"):
            info, real = filesystem.info(path), ""
        if local and reached.setdefault(real := real or os.path.realpath(path), path) != path:
            raise DnbError(
                f"{name} leads to the same place as {_relative(reached[real], root) or root}, "
                "so its rows would count twice. Remove the link, or leave it out with a glob."
            )
        may_hold_more = not is_whole and path in matches and not _is_success(path)
        if info["type"] == "directory" or (may_hold_more and is_folder(filesystem, info)):
            inside = _inside(filesystem, path).items()
            waiting.extend((one, about, real + one[len(path) :]) for one, about in inside if one != path)
        elif path.endswith("/") or _NOT_DATA.search(posixpath.basename(name)):
            continue
        elif _is_success(path) or not is_folder(filesystem, info):
            yield path, info


def _is_success(path: str) -> bool:
    return posixpath.basename(path) == MARKER


def _inside(filesystem: AbstractFileSystem, folder: str) -> dict[str, dict[str, Any]]:
    if is_local(filesystem):  # `find` would pass over a folder that it may not read, and its rows with it.
        with os.scandir(folder) as entries:  # `ls` would ask for the status of folders too.
            return {one.path: _FOLDER if one.is_dir(follow_symlinks=False) else filesystem.info(one) for one in entries}
    return files_in(filesystem, folder)


def _glob(filesystem: AbstractFileSystem, pattern: str, root: str) -> dict[str, dict[str, Any]]:
    above = pattern
    while is_local(filesystem) and len(above := posixpath.dirname(above)) >= len(root) > 1:
        for folder in filter(filesystem.isdir, filesystem.glob(above)):
            if not is_hidden(_relative(folder, root)):
                filesystem.ls(folder)  # `glob` too passes over what it may not read.
    return dict(filesystem.glob(pattern, detail=True))


def _table_format_probes(filesystem: AbstractFileSystem, root: str) -> list[Callable[[], Any]]:
    """Calls that look for a table format's own folder beside the data, which a glob or a partition's path misses."""
    table = re.sub(r"(/[^/]+=[^/]*)+$", "", root.rstrip("/"))

    def has_iceberg_metadata() -> bool:
        metadata = posixpath.join(posixpath.dirname(table), "metadata")
        return any(map(_TABLE_FORMAT.search, files_in(filesystem, metadata)))

    markers = [partial(has_folder, filesystem, f"{table}/{marker}") for marker in ("_delta_log", ".hoodie")]
    probes: list[Callable[[], Any]] = [*markers, has_iceberg_metadata] if table.endswith("/data") else [*markers]
    return [partial(_unless_denied, probe) for probe in probes]


def _unless_denied(probe: Callable[[], Any]) -> Any:
    """What a probe finds. A policy may allow the data's own prefix and nothing beside it."""
    try:
        return probe()
    except Exception as error:
        if answer(error)[0] != 403:
            raise
        return False


def _pinned(path: str, name: str, info: Mapping[str, Any]) -> PinnedFile:
    if path.encode(errors="replace").decode() != path:
        raise DnbError(f"The name of {name!a} is not UTF-8. Rename it.")
    return PinnedFile(path, name, stamp(info), modified(info))


def _relative(path: str, root: str) -> str:
    return path.removeprefix(root).lstrip("/")
