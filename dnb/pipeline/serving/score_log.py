"""One partition's folder of scores, to which runs only ever add.

    scores-*.parquet
    _log/00000001.json   each entry holds the folder's whole state, and only one writer can create it
    _log/*.hashes        the rows that have scores
    _SUCCESS             a copy of an entry, once the partition's rows are all there

Files are staged first. Whoever finds an entry whose files are still staged moves them, so a kill loses nothing.
"""

import json
import posixpath
import re
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from dnb.errors import DnbError
from dnb.io.scores import SCORE_FILE
from dnb.io.storage.folder import Folder, to_json
from dnb.io.storage.listing import MARKER
from dnb.io.storage.locations import is_hidden, shown
from dnb.io.storage.staging import STAGING_PREFIX, Staging

LOG = "_log"
_ENTRY = re.compile(rf"{LOG}/\d{{8}}\.json")
_STAGED = re.compile(rf"{STAGING_PREFIX}(\d+)-")
_OWN = re.compile(rf"(?:^|/)({LOG}/[^/]+|{STAGING_PREFIX}[^/]+/[^/]+|[^/]+)$")


@dataclass(frozen=True)
class State:
    """What a folder holds."""

    number: int = 0
    input: str | None = None  # a hash of the stamps of the files that were last looked at
    input_rows: int = 0
    complete: bool = False
    rows: int = 0
    files: Sequence[str] = ()
    model_version: str | None = None  # of the newest scores
    decision: Mapping[str, Any] = field(default_factory=dict)
    identity: Sequence[str] = ()  # the columns that are hashed
    hashes: Sequence[str] = ()
    least_hashes: Sequence[int] = ()  # by which the rows can be found in another partition
    excused: Sequence[str] = ()  # the faults that were accepted
    rescored: str | None = None  # a hash of the last request to score rows again
    moves: Mapping[str, str] = field(default_factory=dict)  # from staged files to their places


class ScoreLog:
    """The log of the folder `name`, which held `files` when it was listed."""

    def __init__(self, out: Folder, name: str, files: Sequence[str], content: bytes | None) -> None:
        self._out, self.name, self._files = out, name, set(files)
        self.state = State()
        if any(map(_ENTRY.fullmatch, files)):
            try:
                self.state = State(**json.loads(content or b""))
            except (ValueError, TypeError) as error:
                raise DnbError(
                    f"The last entry in {shown(out.url(f'{name}/{LOG}'))} is corrupt. Restore it."
                ) from error
        elif content:
            with suppress(ValueError, LookupError, TypeError):  # Some other program wrote the marker.
                marker = json.loads(content)  # It is of store format 1, which had no log.
                self.state = State(0, marker["input"], marker["rows"], True, marker["rows"], marker["files"])

    @classmethod
    def of_all(cls, out: Folder) -> dict[str, "ScoreLog"]:
        """The log of every folder of scores."""
        folders: dict[str, list[str]] = {}
        for name in out.files():
            found = _OWN.search(name)
            assert found is not None
            folders.setdefault(name[: found.start()], []).append(found[1])
        last = {name: f"{name}/{file}" for name, files in folders.items() if (file := _last_of(files))}
        contents = dict(zip(last, out.read_all(list(last.values())), strict=True))
        return {name: cls(out, name, files, contents.get(name)) for name, files in folders.items()}

    @classmethod
    def of(cls, out: Folder, name: str) -> "ScoreLog":
        """The log of one folder, as it is now."""
        files = out.files(name)
        return cls(out, name, files, out.read(f"{name}/{last}") if (last := _last_of(files)) else None)

    def url(self, file: str) -> str:
        """Where one of the folder's files is."""
        return self._out.url(posixpath.join(self.name, file).rstrip("/"))

    def staging(self) -> Staging:
        """A place for the files of the next entry. Raises if the folder is someone else's."""
        for name in sorted(self._files):
            if not (is_hidden(name) or SCORE_FILE.fullmatch(name)):
                raise DnbError(f"{shown(self.url(name))} was not written by dnb. Move it, or choose another `out`.")
        return Staging(self.url(""), f"{STAGING_PREFIX}{self.state.number + 1}-{uuid.uuid4().hex}")

    def append(self, state: State) -> bool:
        """Make `state` the next entry, and put its files in place. False if another run got there first."""
        state = replace(state, number=self.state.number + 1)
        if not self._out.create(f"{self.name}/{LOG}/{state.number:08}.json", to_json(vars(state))):
            return False
        sizes = self._out.sizes(self.name)
        self.state, self._files = state, set(sizes)
        self.settle({f"{self.name}/{file}": size for file, size in sizes.items()})
        return True

    def settle(self, sizes: Mapping[str, int | None] | None = None) -> None:
        """Finish the last entry, and remove what runs that can no longer win have staged. `sizes` save requests."""
        state, out, name = self.state, self._out, self.name
        moves = [(old, new) for old, new in state.moves.items() if new not in self._files]
        is_marked = MARKER in self._files
        if is_marked and state.number and (moves or not state.complete):
            out.remove([MARKER], under=name)
        out.move([(f"{name}/{old}", f"{name}/{new}") for old, new in moves], sizes)
        if state.number and state.complete and (moves or not is_marked):
            out.write(f"{name}/{MARKER}", to_json(vars(replace(state, moves={}))))
        staged = (file for file in self._files if (found := _STAGED.match(file)) and int(found[1]) <= state.number)
        out.remove(staged, under=name)


def _last_of(files: Iterable[str]) -> str | None:
    return max(filter(_ENTRY.fullmatch, files), default=MARKER if MARKER in files else None)
