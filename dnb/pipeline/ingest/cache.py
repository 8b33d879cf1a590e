"""What earlier runs learnt of each file, so that a night opens only those that changed."""

import base64
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import pyarrow as pa

from dnb.errors import DnbError, TransientError
from dnb.io.parquet.footer import Footer
from dnb.io.storage.folder import Folder, to_json
from dnb.io.storage.listing import PinnedFile
from dnb.pipeline.ingest.grouping import Grouping
from dnb.pipeline.store import INGEST_CACHE, SKETCHES, cached
from dnb.pipeline.validation.profiles import Profile, Sketches
from dnb.pipeline.validation.sketches import sketches_from_bytes, sketches_to_bytes

_FORMAT = 3
_SKETCH_FILES_HELD = 512


class IngestCache:
    """Footers by their file, and profiles and sketches by name. It only saves work, so what is damaged is dropped."""

    def __init__(self, store: Folder) -> None:
        self._store, self._footers, self._profiles = store, dict[str, Footer](), dict[str, Profile]()
        self.groupings: dict[str, Grouping] = {}  # by a hash of the files and options that showed it
        self._sketched = set(store.names(SKETCHES))
        self._newest_files: dict[str, bytes] = {}  # of sketches. The checks are about to read them.
        self.sketches = lru_cache(_SKETCH_FILES_HELD)(self._read_sketches)
        with suppress(ValueError, LookupError, TypeError, AttributeError, OSError):
            self._footers, self._profiles = _parsed(kept := cached(store, INGEST_CACHE))
            self.groupings = {name: Grouping(*fields) for name, fields in kept["groupings"].items()}

    def footers(self, files: Iterable[PinnedFile]) -> dict[PinnedFile, Footer]:
        """The footers of those files that an earlier run has read."""
        return {file: footer for file in files if (footer := self._footers.get(_name_of(file)))}

    @property
    def last_footers(self) -> Collection[Footer]:
        """Those of every file of the last run, whatever its config was."""
        return self._footers.values()

    def profile(self, name: str) -> Profile | None:
        """The profile of that name, if it has been made."""
        return self._profiles.get(name) if name in self._sketched else None

    def add(self, found: Mapping[str, tuple[Profile, Sketches]]) -> None:
        """Keep new profiles and their sketches, by name."""
        self._newest_files = {name: sketches_to_bytes(sketches) for name, (_, sketches) in found.items()}
        self._store.write_all(self._newest_files, under=SKETCHES)
        self._profiles |= {name: profile for name, (profile, _) in found.items()}
        self._sketched.update(found)

    def save(self, footers: Mapping[PinnedFile, Footer], profile_names: Collection[str]) -> None:
        """Keep just these footers and profiles for the next run."""
        schemas, entries = dict[bytes, int](), {}
        for file, footer in footers.items():
            schema = schemas.setdefault(footer.layout, len(schemas))
            entries[_name_of(file)] = [schema, sorted(footer.categoricals), footer.group_rows, footer.text_formats]
        profiles = {name: self._profiles[name] for name in profile_names}
        kept = {
            "format": _FORMAT,
            "footers": entries,
            "groupings": self.groupings,
            "schemas": [base64.b64encode(schema).decode() for schema in schemas],
            "profiles": {
                name: [one.tallies, one.periods, one.span, one.untimed, one.filled] for name, one in profiles.items()
            },
        }
        self._store.write(INGEST_CACHE, to_json(kept))
        self._store.remove(self._sketched - profiles.keys(), under=SKETCHES)

    def _read_sketches(self, name: str) -> Sketches:
        try:
            return dict(sketches_from_bytes(self._newest_files.get(name) or self._store.read(f"{SKETCHES}/{name}")))
        except (DnbError, ValueError, OSError) as error:
            self._store.remove([name], under=SKETCHES)
            raise TransientError(f"A file in the store's cache could not be read ({error}). Run again.") from error


def _name_of(file: PinnedFile) -> str:
    return f"{file.path} {file.size} {file.stamp[1]}"


def _parsed(kept: Mapping[str, Any]) -> tuple[dict[str, Footer], dict[str, Profile]]:
    if kept["format"] != _FORMAT:
        return {}, {}
    schemas = [pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text))) for text in kept["schemas"]]
    footers = {name: Footer(schemas[at], set(marked), *rest) for name, (at, marked, *rest) in kept["footers"].items()}
    return footers, {name: Profile(*fields) for name, fields in kept["profiles"].items()}
