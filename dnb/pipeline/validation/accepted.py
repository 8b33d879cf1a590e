"""What `accept` excuses: the data as it was when it was accepted."""

import re
from collections.abc import Iterable, Sequence

from dnb.io.storage.folder import Folder, to_json
from dnb.io.storage.listing import digest
from dnb.pipeline.ingest.selection import matches
from dnb.pipeline.store import ACCEPTED

_MARKED = re.compile(r"(.+)@([0-9a-f]{6})")
_WILDCARD = re.compile(r"[*?\[]")


def mark_of(rows: int, faults: Iterable[str]) -> str:
    """What tells one delivery of a period from another, but stays the same if its files are compacted."""
    return digest(rows, sorted(faults))[:6]


class Accepted:
    """For each of the config's patterns, the marks of what it matched when a run first saw it in one `source`.

    A name without a wildcard may be given ahead of its data, as for a holiday. `NAME@MARK` gives the mark itself.
    """

    def __init__(self, store: Folder, source: str, patterns: Sequence[str]) -> None:
        self._store, self._source, self._patterns = store, source, patterns
        self._all = store.read_json(ACCEPTED, {})
        earlier = self._all.get(source, {})
        self._marks: dict[str, dict[str, str]] = {one: dict(earlier.get(one, {})) for one in patterns}
        self._open = {one for one in patterns if one not in earlier or not (earlier[one] or _WILDCARD.search(one))}

    def names(self, names: Sequence[str]) -> list[str]:
        """The patterns that match any of some names."""
        return [one for one in self._patterns if any(matches(name, [_MARKED.sub(r"\1", one)]) for name in names)]

    def is_new(self, names: Sequence[str]) -> bool:
        """Whether a pattern that matches has yet to see its data."""
        return bool(self._open) and not self._open.isdisjoint(self.names(names))

    def excuses(self, key: str, names: Sequence[str], mark: str) -> bool:
        """Whether the data called `key` is accepted as it is now."""
        patterns = self.names(names)
        for pattern in self._open.intersection(patterns):
            self._marks[pattern].setdefault(key, mark)
        return any(self._mark(pattern, key) == mark for pattern in patterns)

    def advice(self, names: Sequence[str], mark: str) -> str | None:
        """What to say of data that is faulty, though a pattern matches it."""
        if not self.names(names):
            return None
        return f'is not as it was when accepted ("{names[0]}@{mark}" accepts it as it is)'

    def save(self) -> None:
        """Keep the marks for the next run."""
        if self._marks != self._all.get(self._source, {}):
            self._store.write(ACCEPTED, to_json(self._store.read_json(ACCEPTED, {}) | {self._source: self._marks}))

    def _mark(self, pattern: str, key: str) -> str | None:
        given = _MARKED.fullmatch(pattern)
        return given[2] if given else self._marks[pattern].get(key)
