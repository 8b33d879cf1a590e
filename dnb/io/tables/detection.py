"""The files that a location stands for: a table's snapshot, or else all that lie there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from dnb.errors import DnbError
from dnb.io.storage.folder import Folder
from dnb.io.storage.listing import Listing
from dnb.io.storage.locations import CATALOG, shown
from dnb.io.storage.search import TableFormatError, list_files
from dnb.options import Location


def source_files(location: Location) -> Listing:
    """The data files of a file, a folder, a glob, or a Delta or Iceberg table."""
    place = os.fspath(location)
    if not (place.startswith(CATALOG) or place.endswith(".metadata.json")):
        try:
            return list_files(location)
        except TableFormatError:
            is_delta, is_iceberg = (
                Folder(f"{place.rstrip('/')}/{one}").is_folder() for one in ("_delta_log", "metadata")
            )
            if is_delta:
                with _extra("delta", place):
                    from dnb.io.tables.delta import delta_files
                return delta_files(place)
            if not is_iceberg:
                raise
    with _extra("iceberg", place):
        from dnb.io.tables.iceberg import iceberg_files
    return iceberg_files(place)


@contextmanager
def _extra(name: str, location: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise DnbError(
            f"{shown(location)} is a table in the {name.title()} format, which needs {error.name}. "
            f"Install dnb with its extra `{name}`."
        ) from error
