"""The places in a store where a run replaces and deletes files."""

from dnb.errors import DnbError
from dnb.io.storage.folder import Folder
from dnb.io.storage.locations import shown

MANIFEST = "manifest.json"
COPIES = "ingested"
CACHE = "cache"
INGEST_CACHE = f"{CACHE}/ingest.json"
BUILD = f"{CACHE}/build.json"
COUNTS = f"{CACHE}/counts"
CANDIDATES = f"{CACHE}/candidates"

_CLAIM = "_dnb-store"


def claim(store: Folder) -> None:
    """Mark a folder as a store, unless someone else has files in those places."""
    taken = [name for name in (CACHE, COPIES) if store.files(name)] + [MANIFEST] * store.exists(MANIFEST)
    if store.exists(_CLAIM):  # Asked last, since a run that began just now writes it first.
        return
    if taken:
        raise DnbError(
            f"{shown(store.url(taken[0]))} was not written by dnb, which would replace it. Set `store` to a new folder."
        )
    store.write(_CLAIM, b"dnb replaces and deletes files in this folder.\n")
