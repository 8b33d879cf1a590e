"""Batch scoring: each group of the score source gets a folder of scores, made again only if its files change."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from dnb.data.files import FileSource
from dnb.data.folder import Folder
from dnb.data.listing import Listing, PinnedFile
from dnb.data.output import MARKER
from dnb.data.periods import Period
from dnb.data.storage import check_outside
from dnb.data.text.convert import is_text, text_source
from dnb.data.text.reading import Wanted
from dnb.engines.engine import Engine
from dnb.errors import BadFileError, DnbError, PassingError
from dnb.jobs.inputs import wanted_to_predict
from dnb.jobs.score import score
from dnb.network.network import Network
from dnb.pipeline.config import Config, Score
from dnb.pipeline.ingest import grouped, usable_files
from dnb.pipeline.names import digest


@dataclass(frozen=True)
class Scored:
    """What batch scoring did."""

    groups: list[str]
    rows: int
    set_aside: list[str]  # why, for each file


def score_new(network: Network, config: Config, settings: Score, engine: Engine) -> Scored:
    """Score the groups that have no scores for their present files. A bad one does not hold up the others."""
    check_outside(settings.out, settings.source, "The folder of scores")
    check_outside(settings.out, config.source, "The folder of scores")
    # `exclude` names files of the training source, and rows with bad labels still want scores.
    listing, _ = usable_files(settings.source, config.ingest.model_copy(update={"exclude": ()}), Period())
    wanted = wanted_to_predict(network, config.ingest.reading)
    scorer = _Scorer(network, settings, wanted, engine, skips_bad_files=config.ingest.bad_files == "set aside")
    groups = grouped(listing.files)
    markers = _markers(Folder(settings.out), groups)

    rows, problems = dict[str, int](), list[str]()
    for name, files in groups.items():
        try:
            if scored := scorer.refresh(name, replace(listing, files=files), markers.get(name, {})):
                rows[name] = scored
        except PassingError:
            raise
        except DnbError as error:
            problems.append(f"{name}: {error}")
    if problems:
        raise DnbError(f"Scored {len(rows):,} partitions, but not {len(problems):,}. The first is {problems[0]}")
    return Scored(list(rows), sum(rows.values()), scorer.set_aside)


def _markers(out: Folder, groups: Mapping[str, list[PinnedFile]]) -> dict[str, dict[str, Any]]:
    """What each group's scores say of themselves, if they are whole."""
    existing = set(out.files())
    marked = [name for name in groups if f"{name}/{MARKER}" in existing]
    contents = out.read_all([f"{name}/{MARKER}" for name in marked])
    return {name: json.loads(content or "{}") for name, content in zip(marked, contents, strict=True)}


@dataclass(frozen=True, eq=False)
class _Scorer:
    network: Network
    settings: Score
    wanted: Wanted
    engine: Engine
    skips_bad_files: bool
    set_aside: list[str] = field(default_factory=list)

    def refresh(self, name: str, group: Listing, marker: Mapping[str, Any]) -> int:
        """Bring a group's scores up to date, and say how many rows that took."""
        made_from = digest([(file.name, file.stamp) for file in group.files])
        if marker.get("input") == made_from:
            return 0
        while group.files:
            try:
                source = text_source(group, self.wanted) if is_text(group) else FileSource(group)
                return self._replace(name, source, made_from, marker)
            except BadFileError as error:
                if not self.skips_bad_files:
                    raise DnbError(f'{error.problem}. Replace it, or set bad_files = "set aside".') from error
                self.set_aside.append(error.problem)
                group = replace(group, files=[file for file in group.files if file.name != error.file])
        return 0

    def _replace(self, name: str, source: FileSource, made_from: str, marker: Mapping[str, Any]) -> int:
        out = Folder(self.settings.out)
        if not source.rows:
            if marker:  # The rows that these were the scores of are gone.
                out.remove([*marker.get("files", ()), MARKER], under=name)
            return 0
        options: dict[str, Any] = self.settings.model_dump(include={"keep", "reasons", "allow_unseen"})
        return score(
            self.network, source, out.url(name), self.engine, overwrite=True, as_part=made_from, **options
        ).rows
