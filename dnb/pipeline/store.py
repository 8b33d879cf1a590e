"""The places in a store where a run replaces and deletes files."""

from contextlib import suppress
from functools import partial
from itertools import compress
from typing import Any

from dnb.errors import DnbError
from dnb.io.storage.folder import CorruptFileError, Folder
from dnb.io.storage.locations import create_whole, shown

MODELS = "models"  # the registry
MANIFEST = "manifest.json"
COPIES = "ingested"

CACHE = "cache"  # All of it can be made again.
INGEST_CACHE = f"{CACHE}/ingest.json"
SKETCHES = f"{CACHE}/sketches"
CHECKED = f"{CACHE}/checked.json"
COUNTS = f"{CACHE}/counts"
CANDIDATES = f"{CACHE}/candidates"

MONITORING = "monitoring"
RUNS = f"{MONITORING}/runs"
SERVED = f"{MONITORING}/served.json"
FEEDS = f"{MONITORING}/feeds.json"
USUAL = f"{MONITORING}/usual.json"
SCORED_PARTITIONS = f"{CACHE}/scored-partitions.json"  # those of a table when it was last scored
ACCEPTED = f"{MONITORING}/accepted.json"
OUTBOX = f"{MONITORING}/mlflow"  # the nights that are yet to be logged there

CLAIM = "_dnb-store"


def claim(store: Folder) -> None:
    """Mark a folder as a store, unless someone else has files in those places or it cannot hold a registry."""
    if not store.exists(CLAIM):
        _mark(store)
    Folder(store.url(MODELS)).prove_atomic()  # Publishing would too, but only after the work.


def is_store(folder: Folder) -> bool:
    """Whether a folder has the mark of a store. One with a registry is a store even if it has lost the mark."""
    return folder.exists(CLAIM) or bool(folder.names(f"{MODELS}/log"))


def _mark(store: Folder) -> None:
    checks = {name: partial(store.files, name) for name in (CACHE, COPIES, MONITORING)}
    found = store.at_once([*checks.values(), partial(store.exists, MANIFEST)])
    taken = list(compress([*checks, MANIFEST], found))
    if taken and not is_store(store):  # A run that began just now writes the mark first.
        raise DnbError(
            f"{shown(store.url(taken[0]))} was not written by dnb, which would replace it. Set `store` to a new folder."
        )
    # Created, not written, so that a disk without hard links is refused before any work.
    create_whole(store.url(CLAIM), b"dnb replaces and deletes files in this folder.\n")


def cached(store: Folder, name: str) -> dict[str, Any]:
    """What a JSON file of the cache holds. One that is missing or damaged costs only work, and counts as empty."""
    with suppress(CorruptFileError):
        if isinstance(found := store.read_json(name, {}), dict):
            return found
    return {}
