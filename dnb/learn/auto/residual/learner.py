"""Growing residual terms on the driver, a batch of tables at a time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dnb.jit import Integers
from dnb.learn.auto.check import Check
from dnb.learn.auto.constraints import Constraints
from dnb.learn.auto.held_out import HeldOut
from dnb.learn.auto.residual.boosting import Booster, CutChooser
from dnb.learn.auto.residual.ranks import Ranks, rank_rows, signs_of
from dnb.learn.auto.residual.tables import CutTable, cells_of_cuts
from dnb.learn.auto.residual.terms import as_terms
from dnb.learn.auto.residual.words import fit_words, rows_by_word
from dnb.model.residual import ResidualTerms

_MOST_NUMBERS = 1 << 22
_LEAST_TABLES = 64  # Tables are made small enough for so many to fit.
_DEPTHS = 5, 9  # tuned: the fewest and the most cuts of a table
_CELL_OBSERVATIONS = 48  # tuned: between those, a table has a cell for so many
_BATCHES = 48, 500  # the fewest and the most tables of a batch; between those, half as many as there are
_TABLES_A_ROUND = 80  # tuned: the tables that must save as much as a round of the search
_CHECK_EVERY = 4
_PATIENCE = 16  # tuned: tables, and a fifth of those so far, that may pass without a better loss
_SLACK = 1.0  # tuned: the nats by which more tables may worsen the check, which is noisy, since they will be refitted


class ResidualLearner:
    """Fits tables to the scored rows. With the prior they make a model of their own, to blend with the counted one."""

    least_weight = 0.0  # in the blend, for the terms to be worth their cost

    def __init__(
        self,
        held: HeldOut,
        features: Sequence[Ranks],
        check: Check,
        constraints: Constraints,
        start: np.ndarray | None = None,
    ) -> None:
        rows, self._most_columns = held.rows, constraints.most_columns
        share = 4 if constraints.signs else 2  # The counted terms get half of the room, and stacked terms a quarter.
        room = min((constraints.most_numbers or share * _MOST_NUMBERS) // share, _MOST_NUMBERS)
        words = sum(held.views[text].size for text in rows.codes.bags) * (len(rows.prior) - 1)
        texts = rows.codes.bags if words <= room and start is None else {}
        self._texts = {text: rows_by_word(bag, held.views[text].size, rows.scored) for text, bag in texts.items()}
        self._rows, self._features, self._check = rows, features, check
        self._room = room - words if texts else room
        self._ranks = rank_rows(features, rows.codes.matrix[:, : rows.scored])
        depth = np.clip(np.log2(rows.observations / _CELL_OBSERVATIONS + 1), *_DEPTHS)
        self._depth = int(max(min(depth, np.log2(self._room / (len(rows.prior) - 1) / _LEAST_TABLES + 1)), 1))

        self._booster = Booster(rows.outcomes.labels, rows.weights_up_to(rows.learning), rows.prior, start=start)
        self._chooser, self._tables = self._chooser_on(self._ranks), list[CutTable]()
        self._best, self.is_done = 0, not (features or texts)
        self.probabilities = check.of(self._booster.probabilities)  # of the check's rows, under the best tables
        self._least_loss = check.loss(self.probabilities)

    def grow(self) -> float:
        """Add a batch of tables, and give its cost in rounds of the search."""
        tables, check, count = self._tables, self._check, int(np.clip(len(self._tables) // 2, *_BATCHES))
        room = self._room - sum(table.size for table in tables)
        for seed in range(len(tables), len(tables) + count):
            if self.is_done:
                break
            tables.append(self._fit(self._booster, self._ranks, self._chooser.choose(self._booster, seed), {}))
            if (room := room - tables[-1].size) >= 0 and len(tables) % _CHECK_EVERY == 0:
                loss = check.loss(probabilities := check.of(self._booster.probabilities))
                if loss < self._least_loss + _SLACK / check.observations:
                    self._best, self._least_loss = len(tables), min(loss, self._least_loss)
                    self.probabilities = probabilities
            self.is_done = room < 0 or len(tables) > self._best * 1.2 + _PATIENCE
        return count / _TABLES_A_ROUND

    def result(self, weight: float) -> tuple[ResidualTerms, np.ndarray]:
        """The terms times their weight in the blend, and the probabilities that they give the scored rows without it.

        Their scores are fitted again, now that the check's rows can join in.
        """
        rows, words = self._rows, dict[int, np.ndarray]()
        booster = Booster(rows.outcomes.labels, rows.weights_up_to(rows.scored), rows.prior)
        tables = [self._fit(booster, self._ranks, cuts, words) for cuts, _ in self._tables[: self._best]]
        terms = as_terms(self._that_fit(tables), self._features, self._ranks, weight)
        return replace(terms, words={text: scores * weight for text, scores in words.items()}), booster.probabilities

    def _chooser_on(self, ranks: np.ndarray) -> CutChooser:
        return CutChooser(self._features, ranks, self._depth, self._most_columns)

    def _fit(self, booster: Booster, ranks: np.ndarray, cuts: Integers, words: dict[int, np.ndarray]) -> CutTable:
        fit_words(self._texts, booster, words)
        return CutTable(cuts, booster.fit(cells_of_cuts(ranks, cuts), signs_of(cuts, self._features)))

    def _that_fit(self, tables: list[CutTable]) -> list[CutTable]:
        return tables[: np.searchsorted(np.cumsum([table.size for table in tables]), self._room, "right")]
