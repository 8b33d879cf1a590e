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
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any

from dnb.dataset.periods import seconds
from dnb.errors import DnbError, listing
from dnb.io.models import load_model
from dnb.io.storage.folder import Folder, to_json
from dnb.io.storage.locations import shown
from dnb.model.fitted import FittedModel
from dnb.options import Location
from dnb.pipeline.outcome import Status
from dnb.pipeline.store import MODELS
from dnb.progress import logger

FORMAT_VERSION = 2

_ENTRY = re.compile(r"\d{8}\.json")
_VERSION_FOLDER = re.compile(r"\d+-[0-9a-f]{12}")
_SCORED = "scored.json"
_SECONDS_TO_PUBLISH = 86_400  # A version that the log has not named by then was left by a run that died.


@dataclass(frozen=True)
class Version:
    """A stored model."""

    number: int
    model_version: str
    folder: str
    published: str | None  # when; None if it was only a candidate
    withdrawn: bool = False  # A rollback went back past it, so a later one does not stop at it.
    scored: str | None = None  # when it last scored rows, once only that keeps it stored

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
    held_back: tuple[float, float] | None = None  # the times of the first and last candidate since the last publish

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


@dataclass(frozen=True)
class Retention:
    """Which versions stay, besides the current one and the one that a rollback would return to."""

    newest: int
    served: timedelta = timedelta(0)  # how long one stays after it last scored rows
    awaited: Collection[int] = ()  # those that served a period whose labels have yet to come; they stay as long


class Registry:
    """The registry in a folder. It need not exist until the first version is added."""

    def __init__(self, location: Location) -> None:
        self._folder, self.name = Folder(location), shown(location)
        self._last: tuple[str, Entry] | None = None

    @classmethod
    def in_store(cls, store: Location) -> "Registry":
        """The registry in a pipeline's store."""
        return cls(Folder(store).url(MODELS))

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
        if not (names := self._entry_names()):
            return Entry()
        if self._last is None or self._last[0] != names[-1]:  # An entry never changes.
            self._last = names[-1], self._entry(self._folder.read(f"log/{names[-1]}"))
        return self._last[1]

    def history(self) -> list[Entry]:
        """Every entry, oldest first."""
        return list(map(self._entry, self._folder.read_all([f"log/{name}" for name in self._entry_names()])))

    def model(self, version: Version, file: str = "model.dnb") -> FittedModel:
        """A version's model."""
        return load_model(self._folder.url(f"versions/{version.folder}/{file}"))

    def document(self, version: Version, name: str) -> Any:
        """One of a version's JSON files: `version` or `manifest`."""
        return json.loads(self._folder.read(f"versions/{version.folder}/{name}.json"))

    def report(self, version: Version) -> bytes | None:
        """A version's report, unless it was never published or its report has expired."""
        return self._folder.read_if_any(f"versions/{version.folder}/report.html")

    def stage(self, model_version: str, files: Mapping[str, bytes]) -> Version:
        """Write a version's files. It is no part of the registry until `add` succeeds."""
        folder = f"{int(time.time())}-{uuid.uuid4().hex[:12]}"
        self._folder.write_all(files, under=f"versions/{folder}")
        return Version(0, model_version, folder, None)

    def note_scoring(self, version: Version, now: datetime) -> None:
        """Record that a version is about to score rows, so that retention spares it."""
        self._folder.write(f"versions/{version.folder}/{_SCORED}", to_json(_stamp(now)))

    def unstage(self, staged: Version) -> None:
        """Remove the files of a version that was never added."""
        self._folder.remove(self._folder.files(f"versions/{staged.folder}"), under=f"versions/{staged.folder}")

    def add(
        self, head: Entry, staged: Version, *, publish: bool, keep: Retention, now: datetime, **said: Any
    ) -> Entry | None:
        """Log a staged version after `head`, as current if `publish`. None if another entry got there first.

        `said` are further fields of the entry.
        """
        version = replace(staged, number=head.versions_made + 1, published=_stamp(now) if publish else None)
        action, current = (Status.PUBLISHED, version.number) if publish else (Status.KEPT, head.current)
        state = replace(head, action=action, version=version.number, current=current, **said)
        state = replace(state, stored=(*head.stored, version), versions_made=version.number)
        entry = self._append(replace(state, stored=tuple(self._retained(state, keep, now))), now)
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
                held_back=None,
                stored=tuple(_after_rollback(one, number) for one in head.stored),
            )

        return self._change(change)

    def resume(self) -> Entry:
        """Let candidates be published again."""

        def change(head: Entry) -> Entry:
            if not head.pinned:
                raise DnbError(f"{self.name} is not pinned, so there is nothing to resume.")
            reason = "The next candidate that passes the gate will be published."
            return replace(
                head, action="resumed", version=head.current, pinned=False, judged=None, held_back=None, reason=reason
            )

        return self._change(change)

    def _retained(self, state: Entry, keep: Retention, now: datetime) -> Iterator[Version]:
        safe = {state.current, _previous(state), *(one.number for one in state.stored[-keep.newest :])}
        oldest = _stamp(now - keep.served)
        for version in state.stored:
            is_awaited = version.number in keep.awaited and version.since > seconds(oldest)
            if version.number in safe or is_awaited or (version.scored or "") > oldest:
                yield version
            elif (scored := self._folder.read_json(f"versions/{version.folder}/{_SCORED}", "")) > oldest:
                yield replace(version, scored=scored)

    def _change(self, change: Callable[[Entry], Entry]) -> Entry:
        while (entry := self._append(replace(change(self.head()), metrics={}), datetime.now(UTC))) is None:
            pass
        return entry

    def _append(self, state: Entry, now: datetime) -> Entry | None:
        entry = replace(state, number=state.number + 1, time=_stamp(now))
        content = to_json({"format_version": FORMAT_VERSION, **vars(entry), "stored": list(map(vars, entry.stored))})
        return entry if self._folder.create(f"log/{entry.number:08}.json", content) else None

    def _sweep(self, before: Entry, after: Entry) -> None:
        """Delete what the log has let go of. The log goes first, so that nobody can roll back to it meanwhile."""
        wanted, logged = {one.folder for one in after.stored}, {one.folder for one in before.stored}

        unwanted = [
            f"{folder}/{name}"
            for folder in filter(_VERSION_FOLDER.fullmatch, set(self._folder.names("versions")) - wanted)
            if folder in logged or time.time() - _staged_at(folder) > _SECONDS_TO_PUBLISH
            for name in self._folder.files(f"versions/{folder}")
        ]
        unscored = {one.number for one in before.stored if not one.scored}
        reports = [f"{one.folder}/report.html" for one in after.stored if one.scored and one.number in unscored]
        self._folder.remove([*unwanted, *reports], under="versions")

    def _entry_names(self) -> list[str]:
        return sorted(filter(_ENTRY.fullmatch, self._folder.names("log")))

    def _entry(self, content: bytes) -> Entry:
        try:
            fields = json.loads(content)
            if (found := fields.pop("format_version")) > FORMAT_VERSION:
                raise DnbError(f"{self.name} has format {found}; this dnb reads up to {FORMAT_VERSION}. Upgrade dnb.")
            stored, columns = tuple(Version(**one) for one in fields["stored"]), fields["columns"]
            if found == 1:  # It does not say which versions scored rows, so any that was published may have.
                stored = tuple(replace(one, scored=one.published) for one in stored)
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
