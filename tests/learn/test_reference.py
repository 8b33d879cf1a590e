"""Against answers from scikit-learn, bnlearn and e1071."""

import pandas as pd
import pyarrow.parquet as pq
import pytest

import dnb
from dnb.engines.dask.engine import DaskEngine
from dnb.io.opening import open_source
from dnb.learn.edges import PairSummary, cmi_matrix
from dnb.learn.passes import Passes
from tests.support import assert_close, matrix, proba, shared

COMPLETE = ["contact-lenses", "car", "nursery", "kr-vs-kp", "splice"]


def assert_reference_posteriors(model, data, name):
    expected = pq.read_table(shared(f"data/reference/{name}.parquet"))
    assert model.classes == expected.column_names
    assert_close(proba(model, data), matrix(expected))


@pytest.mark.parametrize("name", [*COMPLETE, "vote", "soybean"])
def test_nb_posteriors(name):
    data = shared(f"data/sets/{name}.parquet")
    assert_reference_posteriors(dnb.train(data, "class", structure="nb"), data, f"{name}.nb")


@pytest.mark.parametrize("name", COMPLETE)
def test_tan_edges_and_posteriors(name):
    data = shared(f"data/sets/{name}.parquet")
    model = dnb.train(data, "class", structure="tan", root=pq.read_schema(data).names[0])
    edges = pd.read_csv(shared(f"data/reference/{name}.edges.csv"))
    assert sorted(model.edges) == sorted(edges.itertuples(index=False, name=None))
    assert_reference_posteriors(model, data, f"{name}.tan")


@pytest.mark.parametrize("name", COMPLETE)
def test_cmi_of_every_pair(name):
    data = shared(f"data/sets/{name}.parquet")
    model = dnb.train(data, "class", structure="nb")
    fitted, size = model.fitted, len(model.features)
    passes = Passes(open_source(data), DaskEngine(), fitted.facts.target, fitted.encoders, fitted.counts)
    cmi = cmi_matrix(list(passes.pairs(range(size), PairSummary.of_tile)), size)
    expected, index = pd.read_csv(shared(f"data/reference/{name}.cmi.csv")), model.features.index
    assert len(expected) == len(cmi) * (len(cmi) - 1) // 2
    assert_close(cmi[expected.a.map(index), expected.b.map(index)], expected.cmi)
