"""The places in a store where a run replaces and deletes files."""

from contextlib import suppress
from typing import Any

from dnb.errors import DnbError
from dnb.io.storage.folder import CorruptFileError, Folder
from dnb.io.storage.locations import create_whole, shown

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
    Folder(store.url("models")).prove_atomic()  # Publishing would too, but only after the work.


def _mark(store: Folder) -> None:
    taken = [name for name in (CACHE, COPIES, MONITORING) if store.files(name)] + [MANIFEST] * store.exists(MANIFEST)
    # A run that began just now writes the mark first. A store with a registry is dnb's even if it has lost the mark.
    if taken and not (store.exists(CLAIM) or store.names("models/log")):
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
