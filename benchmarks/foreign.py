"""Tables from models that are no network of counts, and no sum of trees either."""

import numpy as np
import pyarrow as pa
from scipy.special import expit

_ID_VALUES = (4, 8, 15, 30, 60, 150, 400, 1200, 6000, 25_000, 120_000, 400_000)


def smooth(seed: int, rows: int, rng: np.random.Generator) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """28 correlated numbers, and which rows are positive. Saturating functions of a few at a time decide that."""
    law = np.random.default_rng(seed)
    x = (np.eye(28) + 0.5 * np.eye(28)[law.permutation(28)]) @ rng.normal(size=(28, rows))
    units = [np.tanh(law.normal(size=3) @ x[law.choice(20, 3, replace=False)] + law.normal()) for _ in range(36)]
    log_odds = sum(law.normal(0, 1.3) * np.tanh(law.normal(0, 0.7, 6) @ units[at : at + 6]) for at in range(0, 36, 6))
    columns = {f"x{at}": (np.exp(one) if at % 3 == 0 else one).astype(np.float32) for at, one in enumerate(x)}
    return columns, rng.random(rows) < expit(log_odds)


def clicks(seed: int, rows: int, rng: np.random.Generator) -> tuple[dict[str, pa.Array], np.ndarray]:
    """Long-tailed IDs and some counts, and which rows are positive. Values whose tastes agree make a click."""
    law, columns, tastes = np.random.default_rng(seed), {}, []
    for at, size in enumerate(_ID_VALUES):
        values = np.floor(np.exp(rng.random(rows) * np.log(size + 1))).astype(np.int64) - 1
        columns[f"id{at}"] = pa.array(values).cast(pa.string())
        tastes.append(law.normal(0, 0.4, (4, size))[:, values])
    log_odds = sum(taste[0] for taste in tastes) - 4
    for first, second in (law.choice(len(tastes), 2, replace=False) for _ in range(12)):
        log_odds += (tastes[first][1:] * tastes[second][1:]).sum(axis=0)
    for at in range(6):
        columns[f"count{at}"] = pa.array(counts := rng.geometric(0.05, rows))
        log_odds += np.log(counts / 12) * (law.normal(0, 0.2) + tastes[at][1] / 3)
    return columns, rng.random(rows) < expit(log_odds)
