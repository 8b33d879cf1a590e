"""Batch scoring: each group of the score source gets a folder of scores, made again only if its files change."""

from dataclasses import dataclass, field, replace
from typing import Any

from dnb.data.folder import Folder
from dnb.data.listing import Listing
from dnb.data.opening import source_of
from dnb.data.output import inputs_of, withdraw
from dnb.data.periods import Period
from dnb.data.storage import check_outside
from dnb.data.text.reading import Wanted
from dnb.engines.engine import Engine
from dnb.errors import BadFileError, DnbError, PassingError
from dnb.jobs.inputs import wanted_to_predict
from dnb.jobs.score import score
from dnb.network.network import Network
from dnb.pipeline.config import Config, Score
from dnb.pipeline.digests import digest
from dnb.pipeline.selection import grouped, usable_files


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
    inputs = inputs_of(Folder(settings.out), groups)

    rows, problems = dict[str, int](), list[str]()
    for name, files in groups.items():
        try:
            if scored := scorer.refresh(name, replace(listing, files=files), inputs.get(name)):
                rows[name] = scored
        except PassingError:
            raise
        except DnbError as error:
            problems.append(f"{name}: {error}")
    if problems:
        raise DnbError(f"Scored {len(rows):,} partitions, but not {len(problems):,}. The first is {problems[0]}")
    return Scored(list(rows), sum(rows.values()), scorer.set_aside)


@dataclass(frozen=True, eq=False)
class _Scorer:
    network: Network
    settings: Score
    wanted: Wanted
    engine: Engine
    skips_bad_files: bool
    set_aside: list[str] = field(default_factory=list)

    def refresh(self, name: str, group: Listing, scored: str | None) -> int:
        """Bring a group's scores up to date, given what they were made from, and say how many rows that took."""
        while group.files:
            if (files := digest([(file.name, file.stamp) for file in group.files])) == scored:
                return 0
            try:
                if not (source := source_of(group, self.wanted)).rows:
                    break
                options: dict[str, Any] = self.settings.model_dump(include={"keep", "reasons", "allow_unseen"})
                out = Folder(self.settings.out).url(name)
                return score(self.network, source, out, self.engine, overwrite=True, as_part=files, **options).rows
            except BadFileError as error:
                if not self.skips_bad_files:
                    raise DnbError(f'{error.problem}. Replace it, or set bad_files = "set aside".') from error
                self.set_aside.append(error.problem)
                group = replace(group, files=[file for file in group.files if file.name != error.file])
        if scored is not None:  # The rows that these were the scores of are gone.
            withdraw(Folder(self.settings.out), name)
        return 0
