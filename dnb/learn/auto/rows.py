"""The rows that `auto` learns from: a sample, weighed in independent observations, and split for the check."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from dnb.counting.hashing import Hashes, numbered, uniform
from dnb.counting.labels import LabelledRows, Outcomes, Target
from dnb.counting.sample import draw_sample, draws
from dnb.counting.views import Codes
from dnb.dataset.batch import Batch, Cells
from dnb.jit import Floats, Integers
from dnb.learn.auto.groups import CHECK_OBSERVATIONS, CHECK_SHARE, CheckRule, Groups, check_rule, groups_of
from dnb.learn.auto.observations import as_observations, observation_units
from dnb.learn.passes import Passes
from dnb.learn.related.relations import Relations
from dnb.model.encoders import Encoder, RowEncoder

COUNTED_ROWS = 1 << 20  # Their codes are on the driver.
SCORED_ROWS = 1 << 18  # So are their probabilities, and the values of every term.
_COUNTED_CELLS = 1 << 25
_SCORES = 1 << 21  # scored rows × classes
_COLUMN_SCORES = 1 << 26  # the same for a term of each column: 256 MiB

_SCORED = 2  # the purpose of the random numbers that choose the scored rows


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows to count. The first few are scored too, and are in this order:

    - up to `learning`, those that choose terms and weights;
    - up to `checked`, the check, whose labels only say how far the model may go;
    - up to `scored`, those related to both, which help only to fit the final model.
    """

    codes: Codes
    outcomes: Outcomes  # in observations
    raw: Outcomes  # with the weights as they were given
    counted: Floats  # the same weights, but 0 for a row of the check or related to one
    learning: int
    checked: int
    scored: int
    groups: Groups
    entities: Integers  # numbered from 0
    units: Floats  # by class: the weight of one observation
    sampler: "CodeSampler"
    rule: CheckRule
    share: float  # of all the observations, that are scored
    is_whole: bool  # whether these are all the source's rows

    @property
    def observations(self) -> float:
        """How many independent observations the terms are chosen on."""
        return float(self.counted[: self.learning].sum())

    @cached_property
    def prior(self) -> Floats:
        """Each class's share of the observations."""
        return np.asarray((totals := self.outcomes.totals() + 1e-9) / totals.sum())

    @cached_property
    def prior_odds(self) -> np.ndarray:
        """The prior's log-odds (class, 1) of each class but the first, against it."""
        return np.asarray(np.log(self.prior[1:] / self.prior[0]), np.float32)[:, None]

    def weights_up_to(self, end: int) -> Floats:
        """The weights of the scored rows, with 0 from `end` on."""
        assert self.outcomes.weights is not None
        return np.where(np.arange(self.scored) < end, self.outcomes.weights[: self.scored], 0)


@dataclass(frozen=True, eq=False)
class CodeSampler:
    """Samples rows' codes, entities and periods."""

    target: Target
    classes: pa.Array
    encoders: Sequence[Encoder]
    relations: Relations

    @property
    def columns(self) -> list[str]:
        """The columns that must be read."""
        return [*(one.input.column for one in self.encoders), *self.target.columns, *self.relations.columns]

    def label(self, batch: Batch) -> LabelledRows:
        """The rows of a batch that count."""
        return self.target.label_again(batch, self.classes)

    def hashes(self, cells: Cells, rows: int) -> Hashes:
        """The hashes by which rows are drawn."""
        return self.relations.hashes(cells, rows)

    def read(self, cells: Cells, hashes: Hashes) -> tuple[Codes, dict[str, np.ndarray]]:
        """The codes of some rows, and their entities and periods."""
        related = {"entity": self.relations.entities(cells, hashes), "period": self.relations.periods(cells, hashes)}
        return RowEncoder(self.encoders)(cells, len(hashes)), related


def scored_rows(class_count: int) -> int:
    """The most rows whose probabilities the driver holds."""
    return min(SCORED_ROWS, _SCORES // class_count)


def sample_rows(passes: Passes, relations: Relations, class_rows: Floats) -> Rows:
    """Draw the sample in one pass, and lay it out."""
    counts, encoders, class_count = passes.counts, passes.encoders, len(class_rows)
    words = sum(own.sum() for at, own in counts.columns.items() if encoders[at].is_text) / counts.classes.weights.sum()
    size = min(COUNTED_ROWS, int(_COUNTED_CELLS / (len(encoders) + 4 * words)))
    sampler = CodeSampler(passes.target, counts.classes.labels, encoders, relations)
    sample, rates = draw_sample(passes.source, sampler, class_rows, size, passes.engine, "Sampling")
    if relations.equal_by_chance and sample.copies.sum() > 2 * len(sample) and rates.min() < 1:
        rates = np.full(class_count, rates.min())  # A common row must come with all of its labels, or with none.
        sample = sample.take(np.flatnonzero(draws(sample.hashes) < rates[0]))
    sample, is_whole = as_observations(sample, relations, size)
    (entities, _), periods = numbered(sample.extras["entity"]), sample.extras["period"]
    are_numbers = [encoder.is_numeric for encoder in encoders]
    units = observation_units(
        sample, entities, are_numbers, rates if relations.key else 1.0, counts.classes.weights / class_rows
    )
    weights = sample.weights / units[sample.outcomes.labels]

    room = min(_COLUMN_SCORES / len(encoders), _COUNTED_CELLS / (1 + words)) / class_count
    rate = min(min(scored_rows(class_count), room) / len(sample), 1)
    check_share = rate * float(np.clip(CHECK_OBSERVATIONS / weights.sum(), CHECK_SHARE, 2 * CHECK_SHARE))
    rule = check_rule(sample, check_share, recurring=relations.recurring)
    in_check, apart = rule.split(sample.hashes, sample.extras["entity"], periods)
    check_rate = max(rate, check_share / max(in_check.mean(), 1e-9))
    is_scored = uniform(sample.identities, _SCORED) < np.where(in_check, check_rate, rate)
    parts = [is_scored & apart, is_scored & in_check, is_scored & ~apart & ~in_check, ~is_scored]
    order = np.concatenate(list(map(np.flatnonzero, parts)))
    learning, checked, scored = np.cumsum(list(map(np.count_nonzero, parts[:3]))).tolist()
    return Rows(
        codes=sample.codes.take(order),
        outcomes=Outcomes(sample.outcomes.labels[order], weights[order], class_count),
        raw=sample.outcomes[order],
        counted=(weights * apart)[order],
        learning=learning,
        checked=checked,
        scored=scored,
        groups=groups_of(entities[order], periods[order], recurring=relations.recurring),
        entities=entities[order],
        units=units,
        sampler=sampler,
        rule=rule,
        share=min(float(rate * weights.sum() / (counts.classes.weights / units).sum()), 1.0),
        is_whole=is_whole and bool(rates.min() == 1),
    )
