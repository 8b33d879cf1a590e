"""What constraints cost: limits on interactions beside InterpretML's EBM, and monotone columns beside free ones."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
from interpret.glassbox import ExplainableBoostingClassifier
from sklearn.metrics import log_loss

import dnb
from benchmarks.accuracy import NO_SETS, file_of, row_losses, split
from benchmarks.measure import briefly, once
from benchmarks.results import LeftOut, Loss, Result, Speed
from benchmarks.workloads import LABEL, Workloads

# The directions that each table's field would expect.
MONOTONE = {
    "adult": {"increasing": ["education-num"]},
    "bank-marketing": {"increasing": ["duration"]},
    "telco-churn": {"decreasing": ["tenure"]},
    "credit-g": {"increasing": ["duration"]},
    "credit-default": {"decreasing": ["LIMIT_BAL", "PAY_AMT1", "PAY_AMT2"]},
}


def measure(workloads: Workloads) -> Iterator[Result]:
    if workloads.sets is None:
        yield LeftOut("constraints on public sets", NO_SETS)
        return
    for name, monotone in MONOTONE.items():
        train, test = split(pq.read_table(path := file_of(workloads.sets, name)))
        floor = briefly(partial(pq.read_table, path))
        for most, options in ((1, {"interactions": 0}), (2, {})):
            work, fit = f"`{name}`, max interaction {most}", partial(dnb.train, train, LABEL, max_interaction=most)
            peer_loss, peer_seconds = _ebm(train, test, options)
            yield Loss(work, float(row_losses(fit(), test).mean()), "EBM", peer_loss, 1.0)
            yield Speed(work, briefly(fit), "EBM", peer_seconds, floor, 10)
        own, free = (float(row_losses(dnb.train(train, LABEL, **one), test).mean()) for one in (monotone, {}))
        yield Loss(f"`{name}`, monotone", own, "dnb without constraints", free, 1.01)


def _ebm(train: pa.Table, test: pa.Table, options: dict[str, int]) -> tuple[float, float]:
    """The test log loss, and the seconds to train. Four bags are quicker than its default of fourteen."""
    model, (rows, others) = (
        ExplainableBoostingClassifier(outer_bags=4, **options),
        (train.to_pandas(), test.to_pandas()),
    )
    labels = rows.pop(LABEL)
    seconds = once(lambda: model.fit(rows, labels))
    return log_loss(others.pop(LABEL), model.predict_proba(others)), seconds
