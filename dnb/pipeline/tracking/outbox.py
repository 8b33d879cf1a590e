"""The nights that MLflow has yet to get. They wait in the store, so that an outage or a killed run loses none."""

import re
from dataclasses import asdict, dataclass, field
from typing import Any

from dnb.io.storage.folder import Folder, to_json
from dnb.pipeline.store import OUTBOX

_KEPT = 400
_NOTE = re.compile(r"\d{8}T\d{6}-[0-9a-f]{12}\.json")


@dataclass(frozen=True)
class NightNote:
    """What is known of a night so far."""

    name: str  # its time, and a random suffix
    started: float  # in seconds since 1970, as is `ended`
    ended: float | None = None
    outcome: dict[str, Any] | None = None  # as `dnb run --json` prints it
    version_folder: str | None = None  # of the candidate that it gave to the registry
    metrics: dict[str, float] = field(default_factory=dict)


class Outbox:
    """The notes in a store."""

    def __init__(self, store: Folder) -> None:
        self._store = store

    def put(self, note: NightNote) -> None:
        """Add a note, or replace the night's earlier one."""
        self._store.write(f"{OUTBOX}/{note.name}.json", to_json(asdict(note)))

    def trim(self) -> None:
        """Give up on the oldest notes, if a very long outage has left too many."""
        self._store.remove(self._files()[:-_KEPT])

    def waiting(self) -> list[NightNote]:
        """The notes, newest first."""
        found = (self._store.read_json(name, None) for name in reversed(self._files()))
        return [NightNote(**fields) for fields in found if fields]  # Another run may just have logged one.

    def remove(self, note: NightNote) -> None:
        """Forget a night that has been logged."""
        self._store.remove([f"{note.name}.json"], under=OUTBOX)

    def _files(self) -> list[str]:
        return [f"{OUTBOX}/{name}" for name in sorted(filter(_NOTE.fullmatch, self._store.names(OUTBOX)))]
