"""Batch scoring: each partition of the score source gets a folder of scores, made again only if its files change."""

from dataclasses import dataclass, replace

from dnb.dataset.periods import Period
from dnb.dataset.reduction import Engine
from dnb.errors import BadFileError, DnbError, TransientError
from dnb.io.opening import source_of
from dnb.io.scores import inputs_of, remove_scores
from dnb.io.storage.folder import Folder
from dnb.io.storage.listing import PinnedFile, digest
from dnb.io.storage.locations import check_outside
from dnb.io.text.settings import TextSettings
from dnb.model.fitted import FittedModel
from dnb.options import ScoreOptions, picked
from dnb.pipeline.config import Config, Score
from dnb.pipeline.ingest.selection import files_by_partition, usable_files
from dnb.scoring import write_scores


@dataclass(frozen=True)
class Scored:
    """What batch scoring did."""

    partitions: list[str]
    rows: int
    set_aside: list[str]  # why, for each file


def score_new(model: FittedModel, config: Config, settings: Score, engine: Engine) -> Scored:
    """Score the partitions that have no scores for their present files. A bad one does not hold up the others."""
    check_outside(settings.out, settings.source, "The folder of scores")
    check_outside(settings.out, config.source, "The folder of scores")
    # `exclude` names files of the training source, and rows with bad labels still want scores.
    listing, _ = usable_files(settings.source, config.ingest.model_copy(update={"exclude": ()}), Period())
    text, options = TextSettings.to_predict(model, config.ingest), picked(ScoreOptions, settings)
    out, partitions, set_aside = Folder(settings.out), files_by_partition(listing.files), list[str]()
    inputs = inputs_of(out, partitions)

    def refresh(name: str, files: list[PinnedFile]) -> int:
        """Bring a partition's scores up to date, and say how many rows that took."""
        while files:
            if (made_from := digest([(file.name, file.stamp) for file in files])) == inputs.get(name):
                return 0
            try:
                if not (source := source_of(replace(listing, files=files), text)).rows:
                    return 0
                return write_scores(model, source, out.url(name), options, engine, overwrite=True, part=made_from).rows
            except BadFileError as error:
                if config.ingest.bad_files == "stop":
                    raise DnbError(f'{error.problem}. Replace it, or set bad_files = "set aside".') from error
                set_aside.append(error.problem)
                files = [file for file in files if file.name != error.file]
        if inputs.get(name) is not None:  # The files that these were the scores of have all been set aside.
            remove_scores(out, name)
        return 0

    rows, problems = dict[str, int](), list[str]()
    for name, files in partitions.items():
        try:
            if scored := refresh(name, files):
                rows[name] = scored
        except TransientError:
            raise
        except DnbError as error:
            problems.append(f"{name}: {error}")
    if problems:
        raise DnbError(f"Scored {len(rows):,} partitions, but not {len(problems):,}. The first is {problems[0]}")
    return Scored(list(rows), sum(rows.values()), set_aside)
