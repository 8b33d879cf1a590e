"""A made-up retail feed, in which about one order in nine goes bad."""

from datetime import date

import numpy as np
import pyarrow as pa
from scipy.special import expit

TARGET = "bad"
WEEKDAY_ROWS, WEEKEND_ROWS = 1000, 100
_VALUES = {"category": 20, "payment": 5, "region": 5, "channel": 3}
_STRENGTH = {"category": 0.8, "payment": 0.7, "region": 0.3, "channel": 0.4}


def orders(day: date, rows: int | None = None, *, law: int = 0, base: float = -2.6, regions: int = 4) -> pa.Table:
    """One day's orders. Weekends are quiet, campaign codes last a week, and under another `law` other values matter."""
    rng, effects = np.random.default_rng([day.toordinal(), law]), np.random.default_rng([7, law])
    rows = rows or rng.poisson(WEEKEND_ROWS if day.weekday() >= 5 else WEEKDAY_ROWS)
    amount, age = rng.lognormal(3.5, 0.8, rows).round(2), rng.integers(2000, size=rows)
    columns, log_odds = {}, base + (np.log(amount) - 3.5) / 2 + (1000 - age) / 1500
    for name, count in _VALUES.items():
        codes, effect = rng.integers(regions if name == "region" else count, size=rows), effects.normal(size=count)
        columns[name] = np.char.add(name, codes.astype(str))
        log_odds += _STRENGTH[name] * ((effect - effect.mean()) / effect.std())[codes]
    week = f"{day.isocalendar().year}-{day.isocalendar().week}-"
    return pa.table(
        {
            "order_id": day.toordinal() * 100_000 + np.arange(rows),
            **columns,
            "campaign": np.char.add(week, rng.integers(3, size=rows).astype(str)),
            "amount": amount,
            "account_age": age,
            TARGET: (rng.random(rows) < expit(log_odds)).astype(np.int64),
        }
    )
