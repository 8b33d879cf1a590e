"""Awkward models, each with awkward rows. Every export must score them as dnb does."""

from dataclasses import replace
from datetime import UTC, date
from decimal import Decimal
from functools import cache, partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import dnb
from dnb.model.encoders import Bins, Vocabulary
from tests.support import added, assert_close, chain, proba, shared

ODD = ["it's", 'say "hi"', "back\\slash\\", "'); DROP TABLE input; --", "${java:os.name} {0} %s $1 ?", "ünï\n/* 😀"]
BUSINESS_TABLES = [
    "adult",
    "bank-marketing",
    "census-income-test",
    "credit-default",
    "credit-g",
    "nycflights13",
    "telco-churn",
]


def awkward_rows(classes, seed):
    """Columns of every type, under names and with values that a query could mistake for its own."""
    rng, table = np.random.default_rng(seed), chain(1500, (3, 52, 52, 52), classes, missing=0.05, seed=seed)
    label = np.unique(table["y"].to_numpy(), return_inverse=True)[1]
    number = rng.normal(label, 1) * 1e-3
    number[:30] = np.tile([np.nan, np.inf, -np.inf], 10)
    when = pd.to_datetime(
        rng.integers(-40, 40, 1500) * 31_557_600 + (label + rng.integers(3, size=1500)) * 9_000_000, unit="s", utc=True
    )
    columns = {
        'a "b"; `c` {0}': pa.array(ODD).take((label + rng.integers(4 + seed, size=1500)) % 6),
        "select": pa.array(number, mask=rng.random(1500) < 0.1),
        "price": pa.array([Decimal(int(cents)) / 100 for cents in rng.integers(50, size=1500) + 20 * label]),
        "flag": pa.array(rng.random(1500) < 0.3 + 0.2 * label, mask=rng.random(1500) < 0.05 * seed),
        "when": pa.array(when.tz_convert(UTC)).cast(pa.timestamp("us", "UTC")),
        "dnb_v0": pa.array(["dnb_s0", "dnbx_s0", "dnbx_o1"]).take(rng.integers(2 + (label > 0))),
    }
    return added(table, **columns, y=pa.array(ODD).take(label))


def awkward(structure, classes, **options):
    rows = awkward_rows(classes, 1)
    rows = added(rows, x0=pa.array(["unseen", "", "  ", " v001\u00a0", *rows["x0"].to_pylist()[4:]]))
    return dnb.train(awkward_rows(classes, 0), "y", structure=structure, **options), rows[:300]


def interactions(**options):
    """Residual terms on numbers and categories, and sparse tables of IDs."""

    def rows(count, seed):
        rng, effects = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(300, 300))
        x, (user, item), shop = (
            rng.normal(size=(3, count)),
            rng.zipf(1.6, (2, count)) % 300,
            rng.integers(9, size=count),
        )
        risk = 2 * effects[user, item] + x[0] * x[1] + np.tanh(x[2]) * (shop % 3) + 0.5 * x[0]
        x[0, rng.random(count) < 0.05], x[1, : 20 * seed] = np.nan, np.nan
        columns = {"a": x[0], "b": x[1], "c": x[2], "user": user.astype(str), "item": item, "shop": shop.astype(str)}
        return pa.table(columns | {"y": rng.logistic(size=count) < risk})

    return dnb.train(rows(12_000, 0), "y", categorical="item", **options), rows(400, 1)


def edges_of_bins(type_, trained_on=np.float64):
    """Numbers on each cut and just beside it, in either precision."""
    rng = np.random.default_rng(0)
    x = (rng.integers(1, 60, 6000) / 20).astype(trained_on)
    rows = pa.table({"x": x, "dose": x.round(1), "y": rng.random(6000) < 0.1 + 0.8 * (x * 5 // 1 % 2)})
    model = dnb.train(rows, "y", structure="nb", categorical="dose")
    cuts = next(one.coding.cuts for one in model.fitted.encoders if isinstance(one.coding, Bins)).astype(type_)
    near = np.concatenate([cuts, np.nextafter(cuts, type_(9)), np.nextafter(cuts, type_(-9)), [-0.0, np.nan]]).astype(
        type_
    )
    return model, pa.table({"x": near, "dose": near.astype(float).round(1).astype(type_)})


def spellings():
    """Outer spaces and Unicode forms; and the values with spaces that a model of 0.1.0 may know."""
    cities = ["Málaga", "Zürich", "A", "B", "a", None]
    rows = pa.table({"city": cities * 40, "y": [at % 6 > at // 48 for at in range(240)]})
    model = dnb.train(rows, "y", structure="nb").fitted
    earlier = replace(model.encoders[0], coding=Vocabulary(pa.array([" B", "A", "Málaga", "Zürich", "a"]), False))
    written = [*cities, "Ma\u0301laga", "\tZu\u0308rich\u3000", " B", "B ", "", " ", "A\n", "b"]
    counts = replace(model.counts, vocabularies={0: earlier.coding.values})
    return dnb.Model(replace(model, encoders=[earlier], counts=counts)), pa.table({"city": written})


def last_instants(unit):
    """The last instant of an hour, a day and a month, before 1970 and after it."""
    rng = np.random.default_rng(0)
    times = pa.array(rng.integers(-(10**9), 2 * 10**9, 5000).astype("M8[s]").astype(f"M8[{unit}]"))
    columns = {"at": times, "zoned": times.cast(pa.timestamp(unit, "UTC")), "day": times.cast(pa.date32(), safe=False)}
    model = dnb.train(
        pa.table(columns | {"y": (times.to_pandas().dt.hour + (rng.random(5000) < 0.3)) % 2}), "y", structure="nb"
    )
    starts = np.array(
        ["1970-01-01", "1969-03-01", "1900-03-01", "2000-03-01", "2024-01-01T10", "2200-01-01"], f"M8[{unit}]"
    )
    starts = np.append(starts, np.datetime64("10000-01-01", "us")) if unit == "us" else starts
    times = pa.array(np.concatenate([starts[:6], starts - 1, [np.datetime64("NaT")]]))
    days = pa.array([date(1969, 12, 31), date(2024, 2, 29), date(9999, 12, 31), None] * 4)[: len(times)]
    return model, pa.table({"at": times, "zoned": times.cast(pa.timestamp(unit, "UTC")), "day": days})


def numbers_as_categories():
    """Decimals that Python writes with an exponent or with spare zeros, negative floats, and dates."""
    rng = np.random.default_rng(0)
    places = rng.integers(12, size=(3, 2000))
    columns = {
        "rate": pa.array([Decimal(f"{at - 2}e-{at % 2 * 8}") for at in range(12)]).take(places[0]),
        "step": places[1] / 10 - 0.5,
        "day": pa.array((places[2] * 100 - 500).astype("M8[D]")),
    }
    rows = pa.table(columns | {"y": np.where(rng.random(2000) < places.sum(axis=0) / 33, -1, 1)})
    return dnb.train(rows, "y", structure="nb", categorical=list(columns)), rows[:100]


def many_classes():
    rows = chain(6000, (40, 30), classes=130)
    return dnb.train(rows, "y", structure="tan"), rows[:100]


def no_terms():
    rows = pa.table({"x": [1.0] * 30, "y": [0, 1, 1] * 10})
    return dnb.train(rows, "y"), rows[:3]


def updated():
    """An update brings new values and a new class."""
    return dnb.train(chain(2000, (9, 9, 9)), "y").update(rows := chain(2000, (12, 9, 11), 3, 0.1, seed=1)), rows[:300]


def business(name):
    rows = pq.read_table(shared(f"data/sets/{name}.parquet"))
    return dnb.train(rows, "class"), rows[:200]


AWKWARD = {
    "auto with a threshold": partial(awkward, "auto", 2, threshold=0.2),
    "auto of three classes": partial(awkward, "auto", 3),
    "nb with costs and pooling": partial(awkward, "nb", 3, alpha=0, max_values=40, costs={ODD[2]: {ODD[0]: 7}}),
    "tan with a prior": partial(awkward, "tan", 2, prior=[0.1, 0.9]),
    "kdb": partial(awkward, "kdb", 2),
    "interactions": interactions,
    "additive and monotone": partial(interactions, max_interaction=1, increasing="a"),
    "doubles at the cuts": partial(edges_of_bins, np.float64),
    "singles at the cuts": partial(edges_of_bins, np.float32),
    "trained on singles": partial(edges_of_bins, np.float32, np.float32),
    "spellings": spellings,
    "last microseconds": partial(last_instants, "us"),
    "last nanoseconds": partial(last_instants, "ns"),
    "numbers as categories": numbers_as_categories,
    "many classes": many_classes,
    "no terms": no_terms,
    "updated": updated,
}
CASES = AWKWARD | {name: partial(business, name) for name in BUSINESS_TABLES}


@cache
def case(name):
    """The model, and the rows to score."""
    return CASES[name]()


def assert_scores(name, probabilities, predictions, tolerance=1e-9):
    """Compare an export's probabilities (row, class) and predictions with dnb's. A tie may fall either way."""
    model, rows = case(name)
    assert_close(probabilities, expected := proba(model, rows), tolerance)
    is_clear = np.diff(np.sort(expected)[:, -2:]).ravel() > 2 * tolerance
    assert np.array(predictions, object)[is_clear].tolist() == model.predict(rows).filter(is_clear).to_pylist()
