"""Model versions on any store that can create a file atomically.

    versions/<folder>/   model.dnb and the files about it: written once, before the log names them
    log/00000001.json    each entry holds the registry's whole state, and only one writer can create it

So the last entry says which model is current, and whoever loses the race for the next must look again.
"""

import json
import os
import re
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from dnb.dataset.periods import seconds
from dnb.errors import DnbError, listing
from dnb.io.models import load_model
from dnb.io.storage.folder import Folder, to_json
from dnb.io.storage.locations import shown
from dnb.model.file.archive import model_to_bytes
from dnb.model.file.document import version_of
from dnb.model.fitted import FittedModel
from dnb.options import Location
from dnb.progress import logger

FORMAT_VERSION = 1
PUBLISHED, KEPT = "published", "kept the current model"  # what can become of a candidate

_ENTRY = re.compile(r"\d{8}\.json")
_VERSION_FOLDER = re.compile(r"\d+-[0-9a-f]{12}")
_SECONDS_TO_PUBLISH = 86_400  # A version that the log has not named by then was left by a run that died.


@dataclass(frozen=True)
class Version:
    """A stored model."""

    number: int
    model_version: str
    folder: str
    published: str | None  # when; None if it was only a candidate
    withdrawn: bool = False  # A rollback went back history_of it, so a later one does not stop at it.

    @property
    def since(self) -> float:
        """When the version was published, or else stored, in seconds since 1970."""
        return seconds(self.published) if self.published else _staged_at(self.folder)


@dataclass(frozen=True)
class Entry:
    """What happened, and the state that it left."""

    number: int = 0
    time: str = ""
    action: str = ""
    version: int | None = None
    reason: str = ""
    metrics: Mapping[str, Any] = field(default_factory=dict)

    current: int | None = None
    pinned: bool = False
    stored: tuple[Version, ...] = ()
    versions_made: int = 0
    judged: str | None = None  # names the data and settings of the last candidate
    columns: tuple[str, ...] | None = None  # the source's, at the first publish

    @property
    def current_version(self) -> Version | None:
        """The version in use, if any is."""
        return None if self.current is None else self.find(self.current)

    def find(self, wanted: int | str) -> Version:
        """A stored version, by its number or its `model_version`."""
        for version in reversed(self.stored):
            if str(wanted).removeprefix("v") in (str(version.number), version.model_version):
                return version
        numbers = listing([version.number for version in reversed(self.stored)])
        raise DnbError(f"There is no version {wanted}, or it has expired. The registry holds {numbers}.")


class Registry:
    """The registry in a folder. It need not exist until the first version is added."""

    def __init__(self, location: Location) -> None:
        self._folder, self.name = Folder(location), shown(location)

    @classmethod
    def in_store(cls, store: Location) -> "Registry":
        """The registry in a pipeline's store."""
        return cls(Folder(store).url("models"))

    @classmethod
    def existing(cls, location: Location) -> "Registry":
        """The registry in a folder, or in the `models` folder of a pipeline's store."""
        for registry in (cls(location), cls.in_store(location)):
            if registry._entry_names():
                return registry
        raise DnbError(
            f"{shown(location)} is a folder with no published model. Give a model file, or the `models` folder "
            "of a store that `dnb run` has written."
        )

    def head(self) -> Entry:
        """The last entry; a blank one if there is none."""
        names = self._entry_names()
        return self._entry(self._folder.read(f"log/{names[-1]}")) if names else Entry()

    def history(self) -> list[Entry]:
        """Every entry, oldest first."""
        return list(map(self._entry, self._folder.read_all([f"log/{name}" for name in self._entry_names()])))

    def model(self, version: Version) -> FittedModel:
        """A version's model."""
        return load_model(self._folder.url(f"versions/{version.folder}/model.dnb"))

    def document(self, version: Version, name: str) -> Any:
        """One of a version's JSON files: `version` or `manifest`."""
        return json.loads(self._folder.read(f"versions/{version.folder}/{name}.json"))

    def stage(self, model: FittedModel, files: Mapping[str, bytes]) -> Version:
        """Write a version's files. It is no part of the registry until `add` succeeds."""
        folder = f"{int(time.time())}-{uuid.uuid4().hex[:12]}"
        for name, content in {"model.dnb": model_to_bytes(model), **files}.items():
            self._folder.write(f"versions/{folder}/{name}", content)
        return Version(0, version_of(model), folder, None)

    def unstage(self, staged: Version) -> None:
        """Remove the files of a version that was never added."""
        self._folder.remove(self._folder.files(f"versions/{staged.folder}"), under=f"versions/{staged.folder}")

    def add(
        self, head: Entry, staged: Version, *, publish: bool, keep: int, now: datetime, **said: Any
    ) -> Entry | None:
        """Log a staged version after `head`, as current if `publish`. None if another entry got there first.

        `said` are further fields of the entry. Of earlier versions, the newest `keep` stay, as do the current
        one and the one that a rollback would return to.
        """
        version = replace(staged, number=head.versions_made + 1, published=_stamp(now) if publish else None)
        action, current = (PUBLISHED, version.number) if publish else (KEPT, head.current)
        state = replace(head, action=action, version=version.number, current=current, **said)
        state = replace(state, stored=(*head.stored, version), versions_made=version.number)
        safe = {state.current, _previous(state), *(one.number for one in state.stored[-keep:])}
        entry = self._append(replace(state, stored=tuple(one for one in state.stored if one.number in safe)), now)
        if entry is not None:
            try:
                self._sweep(head, entry)
            except DnbError as error:  # The version is in the log, so the run must not be taken to have failed.
                logger.warning("Expired versions are left for a later run to delete: %s", error)
        return entry

    def rollback(self, to: int | str | None = None) -> Entry:
        """Make a version current, by default the one published before the current one, and pin it."""

        def change(head: Entry) -> Entry:
            number = _previous(head) if to is None else head.find(to).number
            if number is None:
                raise DnbError(f"{self.name} has no earlier published version. Name one with `--to`.")
            replaces = "" if head.current in (None, number) else f" in place of version {head.current},"
            return replace(
                head,
                action="rolled back",
                version=number,
                reason=f"Version {number} is current,{replaces} and pinned until `dnb resume`.",
                current=number,
                pinned=True,
                stored=tuple(_after_rollback(one, number) for one in head.stored),
            )

        return self._change(change)

    def resume(self) -> Entry:
        """Let candidates be published again."""

        def change(head: Entry) -> Entry:
            if not head.pinned:
                raise DnbError(f"{self.name} is not pinned, so there is nothing to resume.")
            reason = "The next candidate that passes the gate will be published."
            return replace(head, action="resumed", version=head.current, pinned=False, judged=None, reason=reason)

        return self._change(change)

    def _change(self, change: Callable[[Entry], Entry]) -> Entry:
        while (entry := self._append(replace(change(self.head()), metrics={}), datetime.now(UTC))) is None:
            pass
        return entry

    def _append(self, state: Entry, now: datetime) -> Entry | None:
        entry = replace(state, number=state.number + 1, time=_stamp(now))
        content = to_json({"format_version": FORMAT_VERSION, **asdict(entry)})
        return entry if self._folder.create(f"log/{entry.number:08}.json", content) else None

    def _sweep(self, before: Entry, after: Entry) -> None:
        """Delete what the log has let go of. The log goes first, so that nobody can roll back to it meanwhile."""
        wanted, logged = {one.folder for one in after.stored}, {one.folder for one in before.stored}

        def is_unwanted(name: str) -> bool:
            folder = name.partition("/")[0]
            if folder in wanted or not _VERSION_FOLDER.fullmatch(folder):
                return False
            return folder in logged or time.time() - _staged_at(folder) > _SECONDS_TO_PUBLISH

        self._folder.remove(filter(is_unwanted, self._folder.files("versions")), under="versions")

    def _entry_names(self) -> list[str]:
        return sorted(filter(_ENTRY.fullmatch, self._folder.files("log")))

    def _entry(self, content: bytes) -> Entry:
        try:
            fields = json.loads(content)
            if (found := fields.pop("format_version")) > FORMAT_VERSION:
                raise DnbError(f"{self.name} has format {found}; this dnb reads up to {FORMAT_VERSION}. Upgrade dnb.")
            stored, columns = tuple(Version(**one) for one in fields["stored"]), fields["columns"]
            return Entry(**fields | {"stored": stored, "columns": columns and tuple(columns)})
        except (json.JSONDecodeError, UnicodeDecodeError, AttributeError, KeyError, TypeError) as error:
            raise DnbError(f"An entry in the log of {self.name} is corrupt ({error}). Restore it.") from error


def open_model(location: Location) -> FittedModel:
    """The model in a file, the current one of a registry, or that of `REGISTRY@VERSION`."""
    named = re.fullmatch(r"(.+)@(\w+)", os.fspath(location))
    place, wanted = named.groups() if named and not Folder(location).exists() else (location, None)
    if not Folder(place).is_folder():
        return load_model(location)
    registry = Registry.existing(place)
    head = registry.head()
    if (wanted := wanted or head.current) is None:
        raise DnbError(f"No candidate in {registry.name} has passed the gate yet. See `dnb history`.")
    return registry.model(head.find(wanted))


def _previous(state: Entry) -> int | None:
    sound = [one.number for one in state.stored if one.published and not one.withdrawn]
    return max((number for number in sound if number < (state.current or 0)), default=None)


def _after_rollback(version: Version, to: int) -> Version:
    return version if version.number < to else replace(version, withdrawn=version.number > to)


def _staged_at(folder: str) -> int:
    return int(folder.partition("-")[0])


def _stamp(now: datetime) -> str:
    return now.astimezone(UTC).isoformat(timespec="seconds")
