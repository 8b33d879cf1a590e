"""`auto`: draw a sample, grow both kinds of term on it, keep as much as the check allows, and count that in full."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dnb.counting.counts import Counts
from dnb.counting.tables import ContingencyTable, TableCounter
from dnb.counting.views import Axes, CodedRows
from dnb.jit import Floats, Integers
from dnb.learn.auto.check import Check, calibrating_intercept, evidence_of, weighted_sum
from dnb.learn.auto.constraints import Constraints
from dnb.learn.auto.growth import grow_both
from dnb.learn.auto.held_out import HeldOut
from dnb.learn.auto.naive import naive_bayes
from dnb.learn.auto.residual.distributed import residual_learner
from dnb.learn.auto.residual.stacked import stack_on
from dnb.learn.auto.rows import sample_rows
from dnb.learn.auto.search import Search
from dnb.learn.auto.threads import threads
from dnb.learn.auto.views import all_views
from dnb.learn.passes import Passes
from dnb.learn.related.relations import Relations
from dnb.model.counted.chains import Chain, Level, WeightedChains
from dnb.model.residual import ResidualTerms
from dnb.options import DEFAULT_ALPHA

_SCORES_FOR_THREADS = 12_000  # rows × classes: with fewer, threads only wait for one another
_SPARE = 2e-4  # tuned: the share of the loss that dropping cells may cost


class Fitted(NamedTuple):
    """What `auto` makes."""

    counts: Counts
    chains: WeightedChains
    residual: ResidualTerms
    stage: str


def fit_auto(
    passes: Passes, bins: Sequence[Integers | None], relations: Relations, class_rows: Floats, constraints: Constraints
) -> Fitted:
    """Fit a model of the columns that `passes` has counted. `bins` are from `finely_coded`."""
    rows = sample_rows(passes, relations, class_rows)
    views, views_of_columns = all_views(passes.encoders, passes.counts, rows, bins, constraints.signs)
    passes, held = replace(passes, counts=replace(passes.counts, views=views)), HeldOut(rows, views)
    with threads(passes.engine.driver_threads if rows.scored * len(rows.prior) > _SCORES_FOR_THREADS else 1) as pool:
        stage, chains, residual = _learn(passes, held, views_of_columns, constraints, pool)
        if rows.is_whole:
            tables = pool.map(partial(_count, held), chains.tables)
            counts = replace(passes.counts, tables=dict(zip(chains.tables, tables, strict=True)))
        else:
            counts = passes.with_tables(chains.tables, "Counting tables")
    return Fitted(*_without_unused_views(counts, chains), residual, stage)


def _learn(
    passes: Passes,
    held: HeldOut,
    views_of_columns: Mapping[int, Sequence[int]],
    constraints: Constraints,
    pool: Executor,
) -> tuple[str, WeightedChains, ResidualTerms]:
    """Fit every stage, and give the name and the terms of the one that the check allows."""
    rows, check, residual, prior = held.rows, Check(held.rows), ResidualTerms(), held.table(()).shares
    with passes.engine.working("Choosing terms"):
        started = pool.submit(Search, held, views_of_columns, passes.encoders, constraints, pool)
        naive = naive_bayes(held, passes.encoders, constraints.signs)
        learner = residual_learner(held, naive.features, check, constraints, passes)
        learner.grow()
        search = started.result()
    stacked = stack_on(search, held, naive.features, check, constraints) if constraints.signs else None
    blend, blended = grow_both(search, learner, check, rows.share, pool)
    stages = [
        check.stage("naive Bayes", naive.probabilities),
        check.stage("prior", prior),
        check.stage("weights", search.of_columns.probabilities, search.of_columns.parameters),
    ]
    if stacked is None:  # Stacked terms have seen every row but the check's.
        stages.append(check.stage("interactions", search.model.probabilities, search.optimism))
    stage = check.furthest(*stages, check.stage("interactions", blended))

    weights, intercept, spare = dict[Chain, float](), np.zeros(len(prior) - 1), _SPARE * check.loss(blended)
    if stage == "naive Bayes":
        weights, spare = {(Level(at, False, DEFAULT_ALPHA),): 1.0 for at in naive.columns}, 0.0
    elif stage == "weights":
        weights, intercept, *_ = search.of_columns
    elif stage == "interactions":
        refitting = pool.submit(search.refit)
        residual, probabilities = learner.result(float(blend[1])) if blend[1] else (residual, prior)
        residual = residual.with_stacked(stacked.terms(float(blend[0]))) if stacked and blend[0] else residual
        counted = refitting.result()
        weights = {chain: weight * float(blend[0]) for chain, weight in counted.weights.items() if blend[0]}
        evidence = weighted_sum(blend, evidence_of([counted.probabilities, probabilities], rows))
        intercept = counted.intercept * blend[0] + calibrating_intercept(evidence, rows)
    room = constraints.most_numbers and constraints.most_numbers - residual.size
    chains = WeightedChains(weights, np.append(0, intercept), rows.units, spare, room, constraints.signs)
    return stage, chains, residual


def _count(held: HeldOut, axes: Axes) -> ContingencyTable:
    """A table of the sample's rows, when those are all there are."""
    rows = held.rows
    table = TableCounter(range(len(axes)), [held.views[view].size for view in axes], len(rows.prior))
    table.add(CodedRows(np.array([held.codes(view) for view in axes]), rows.raw))
    return table.result()


def _without_unused_views(counts: Counts, chains: WeightedChains) -> tuple[Counts, WeightedChains]:
    used = sorted({*counts.columns, *(level.view for chain in chains.weights for level in chain)})
    place = {view: at for at, view in enumerate(used)}
    weights = {
        tuple(level._replace(view=place[level.view]) for level in chain): weight
        for chain, weight in chains.weights.items()
    }
    tables = {tuple(place[view] for view in axes): counts.table(axes) for axes in chains.tables}
    return replace(counts, views=[counts.views[view] for view in used], tables=tables), replace(chains, weights=weights)
