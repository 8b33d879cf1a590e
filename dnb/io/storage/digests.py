"""Work is kept under a hash of all that it depends on, so that a rerun finds it and a change never does."""

import hashlib
from collections.abc import Iterable

from dnb.io.storage.folder import to_json
from dnb.io.storage.listing import PinnedFile


def digest(*parts: object) -> str:
    """A short hash of some plain values."""
    return hashlib.sha256(to_json(parts)).hexdigest()[:20]


def stamp_of(files: Iterable[PinnedFile]) -> str:
    """A hash that changes when any of the files does."""
    return digest([(file.path, file.stamp) for file in files])
