"""Batch scoring: each partition of the score source gets a folder of scores, made again only if its files change."""

from dataclasses import dataclass, field, replace

from dnb.dataset.periods import Period
from dnb.dataset.reduction import Engine
from dnb.errors import BadFileError, DnbError, TransientError
from dnb.io.opening import source_of
from dnb.io.scores import inputs_of, remove_scores
from dnb.io.storage.folder import Folder
from dnb.io.storage.listing import Listing, digest
from dnb.io.storage.locations import check_outside
from dnb.io.text.settings import TextSettings
from dnb.model.fitted import FittedModel
from dnb.options import ScoreOptions, picked
from dnb.pipeline.config import Config, Score
from dnb.pipeline.ingest.selection import files_by_partition, usable_files
from dnb.scoring.score import write_scores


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
    text = TextSettings.to_predict(model, config.ingest)
    scorer = _PartitionScorer(model, settings, text, engine, skips_bad_files=config.ingest.bad_files == "set aside")
    partitions = files_by_partition(listing.files)
    inputs = inputs_of(Folder(settings.out), partitions)

    rows, problems = dict[str, int](), list[str]()
    for name, files in partitions.items():
        try:
            if scored := scorer.refresh(name, replace(listing, files=files), inputs.get(name)):
                rows[name] = scored
        except TransientError:
            raise
        except DnbError as error:
            problems.append(f"{name}: {error}")
    if problems:
        raise DnbError(f"Scored {len(rows):,} partitions, but not {len(problems):,}. The first is {problems[0]}")
    return Scored(list(rows), sum(rows.values()), scorer.set_aside)


@dataclass(frozen=True, eq=False)
class _PartitionScorer:
    model: FittedModel
    settings: Score
    text: TextSettings
    engine: Engine
    skips_bad_files: bool
    set_aside: list[str] = field(default_factory=list)

    def refresh(self, name: str, partition: Listing, scored: str | None) -> int:
        """Bring a partition's scores up to date, given what they were made from, and say how many rows that took."""
        while partition.files:
            if (files := digest([(file.name, file.stamp) for file in partition.files])) == scored:
                return 0
            try:
                if not (source := source_of(partition, self.text)).rows:
                    break
                out, options = Folder(self.settings.out).url(name), picked(ScoreOptions, self.settings)
                return write_scores(
                    self.model, source, out, options, self.engine, overwrite=True, as_partition=files
                ).rows
            except BadFileError as error:
                if not self.skips_bad_files:
                    raise DnbError(f'{error.problem}. Replace it, or set bad_files = "set aside".') from error
                self.set_aside.append(error.problem)
                partition = replace(partition, files=[file for file in partition.files if file.name != error.file])
        if scored is not None:  # The rows that these were the scores of are gone.
            remove_scores(Folder(self.settings.out), name)
        return 0
