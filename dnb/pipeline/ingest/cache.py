"""What earlier runs learnt of each file, so that a night opens only those that changed."""

import base64
import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa

from dnb.io.parquet.reader import Footer
from dnb.io.storage.folder import Folder, to_json
from dnb.io.storage.listing import PinnedFile, stamp_of
from dnb.pipeline.ingest.grouping import Grouping
from dnb.pipeline.ingest.selection import serialised
from dnb.pipeline.store import INGEST_CACHE
from dnb.pipeline.validation.profiles import Profile

_FORMAT = 1


class IngestCache:
    """Footers by their file's stamp, and profiles by name. It only saves work, so what cannot be read is dropped."""

    def __init__(self, store: Folder) -> None:
        self._store, self._footers, self._profiles = store, dict[str, Footer](), dict[str, Profile]()
        self.groupings: dict[str, Grouping] = {}  # by a hash of the files and options that showed it
        if store.exists(INGEST_CACHE):
            with suppress(ValueError, LookupError, TypeError, AttributeError, OSError):
                self._footers, self._profiles = _parsed(kept := json.loads(store.read(INGEST_CACHE)))
                self.groupings = {name: Grouping(*fields) for name, fields in kept["groupings"].items()}

    def footers(self, files: Iterable[PinnedFile]) -> dict[PinnedFile, Footer]:
        """The footers of those files that an earlier run has read."""
        return {file: footer for file in files if (footer := self._footers.get(stamp_of([file])))}

    @property
    def last_footers(self) -> Collection[Footer]:
        """Those of every file of the last run, whatever its config was."""
        return self._footers.values()

    def profile(self, name: str) -> Profile | None:
        """The profile of that name, if an earlier run made it."""
        return self._profiles.get(name)

    def save(self, footers: Mapping[PinnedFile, Footer], profiles: Mapping[str, Profile]) -> None:
        """Keep just these footers and profiles for the next run."""
        schemas, entries = dict[bytes, int](), {}
        for file, footer in footers.items():
            schema = schemas.setdefault(serialised(footer.schema), len(schemas))
            entries[stamp_of([file])] = [schema, sorted(footer.categoricals), footer.group_rows, footer.text_formats]
        kept = {
            "format": _FORMAT,
            "footers": entries,
            "groupings": self.groupings,
            "schemas": [base64.b64encode(schema).decode() for schema in schemas],
            "profiles": {name: vars(profile) for name, profile in profiles.items()},
        }
        self._store.write(INGEST_CACHE, to_json(kept))


def _parsed(kept: Mapping[str, Any]) -> tuple[dict[str, Footer], dict[str, Profile]]:
    if kept["format"] != _FORMAT:
        return {}, {}
    schemas = [pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text))) for text in kept["schemas"]]
    footers = {stamp: Footer(schemas[at], set(marked), *rest) for stamp, (at, marked, *rest) in kept["footers"].items()}
    return footers, {name: Profile(**fields) for name, fields in kept["profiles"].items()}
