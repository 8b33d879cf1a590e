"""Work is kept under a hash of all that it depends on, so that a rerun finds it and a change never does."""

import hashlib

from dnb.data.folder import to_json


def digest(*parts: object) -> str:
    """A short hash of some plain values."""
    return hashlib.sha256(to_json(parts)).hexdigest()[:20]
