import numpy as np
import pyarrow as pa
import pytest
from sklearn.naive_bayes import CategoricalNB
from sklearn.preprocessing import OrdinalEncoder

import dnb
from tests.support import STRUCTURES, added, assert_close, chain, names, proba


def scikit_learn(table, alpha=1, weights=None):
    codes = OrdinalEncoder().fit_transform(table.drop_columns("y").to_pandas().to_numpy())
    peer = CategoricalNB(alpha=alpha).fit(codes, table["y"].to_pylist(), sample_weight=weights)
    return peer, codes


@pytest.mark.parametrize(("classes", "alpha"), [(2, 1), (3, 0.25), (40, 7)])
@pytest.mark.parametrize("weighted", [False, True])
def test_nb_equals_scikit_learn(classes, alpha, weighted):
    table = chain(3000, (3, 300, 2, 9), classes)
    weights = np.random.default_rng(1).uniform(0.1, 3, len(table)) if weighted else None
    data, options = (added(table, w=weights), {"sample_weight": "w"}) if weighted else (table, {})
    model = dnb.train(data, "y", structure="nb", alpha=alpha, **options)
    peer, codes = scikit_learn(table, alpha, weights)
    assert model.edges == []
    assert_close(proba(model, table), peer.predict_proba(codes))
    assert model.predict(table).to_pylist() == peer.predict(codes).tolist()


def test_nb_on_2000_columns_does_not_underflow():
    rng = np.random.default_rng(0)
    values = names("v", 4)
    columns = {f"x{index}": values.take(rng.integers(4, size=200)) for index in range(2000)}
    table = pa.table({**columns, "y": ["a", "b"] * 100})
    peer, codes = scikit_learn(table, alpha=500)
    assert np.exp(peer.predict_joint_log_proba(codes)).max() == 0
    assert_close(proba(dnb.train(table, "y", structure="nb", alpha=500), table), peer.predict_proba(codes))


def test_alpha_0_gives_the_contact_lens_frequencies():
    counts = {"soft": (2, 2, 1), "hard": (2, 1, 1), "none": (4, 5, 6)}
    rows = [
        {"age": age, "lenses": lenses}
        for lenses, by_age in counts.items()
        for age, count in zip(["young", "pre-presbyopic", "presbyopic"], by_age, strict=True)
        for _ in range(count)
    ]
    model = dnb.train(pa.Table.from_pylist(rows), "lenses", structure="nb", alpha=0)
    soft_given_young = model.predict_proba({"age": ["young"]})["soft"][0].as_py()
    young_given_soft = soft_given_young * (8 / 24) / (5 / 24)
    assert young_given_soft == pytest.approx(0.4, abs=1e-12)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_alpha_0_gives_no_nan_where_every_class_is_impossible(structure):
    table = pa.table({"a": list("ppq"), "b": list("uuv"), "c": ["s", "t", None], "y": [0, 0, 1]})
    model = dnb.train(table, "y", structure=structure, alpha=0)
    chances = proba(model, {"a": list("pqpq"), "b": list("uvvu"), "c": ["s", None, "t", "s"]})
    assert_close(chances[:2], [[1, 0], [0, 1]])
    assert_close(chances.sum(axis=1), np.ones(4))


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("cell", [None, "never seen"])
def test_a_row_of_unknowns_gets_the_class_shares(structure, cell):
    table = chain(classes=3)
    model = dnb.train(table, "y", structure=structure)
    shares = table["y"].to_pandas().value_counts(normalize=True).sort_index()
    assert_close(proba(model, {name: [cell] for name in model.features})[0], shares)
