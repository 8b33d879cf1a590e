"""Batch scoring: each group of the score source gets a folder of scores, made again only if its files change."""

import json
from dataclasses import dataclass, replace

from dnb.counting.reduction import Engine
from dnb.data.files import FileSource
from dnb.data.folder import Folder
from dnb.data.output import MARKER
from dnb.data.periods import Period
from dnb.data.storage import check_outside
from dnb.errors import DnbError, PassingError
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


def score_new(network: Network, config: Config, settings: Score, engine: Engine) -> Scored:
    """Score the groups that have no scores for their present files. A bad one does not hold up the others."""
    unfiltered = config.model_copy(update={"ingest": config.ingest.model_copy(update={"exclude": ()})})
    listing, _ = usable_files(settings.source, unfiltered, Period())
    check_outside(settings.out, settings.source, "The folder of scores")
    out, groups = Folder(settings.out), grouped(listing.files)
    existing = set(out.files())
    marked = [name for name in groups if f"{name}/{MARKER}" in existing]
    markers = dict(zip(marked, out.read_all([f"{name}/{MARKER}" for name in marked]), strict=True))

    done, rows, problems = [], 0, []
    for name, files in groups.items():
        made_from = digest([(file.name, file.stamp) for file in files])
        if json.loads(markers.get(name) or "{}").get("input") == made_from:
            continue
        try:
            source = FileSource(replace(listing, files=files))
            if source.rows:
                rows += score(
                    network,
                    source,
                    out.url(name),
                    engine,
                    keep=settings.keep,
                    reasons=settings.reasons,
                    overwrite=True,
                    as_part=made_from,
                ).rows
                done.append(name)
        except PassingError:
            raise
        except DnbError as error:
            problems.append(f"{name}: {error}")
    if problems:
        raise DnbError(f"Scored {len(done):,} partitions, but not {len(problems):,}. The first is {problems[0]}")
    return Scored(done, rows)
