"""What `auto` learns and what it must not. The yardstick is the probability that each label was drawn with."""

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import expit

import dnb
from tests.support import added, assert_close, names, proba, shared

ROWS = 10_000


def drawn(rng, chance, **columns):
    """The columns, a label `y` that is true with each row's chance, and that chance."""
    return pa.table({**columns, "y": rng.random(len(chance)) < chance, "chance": chance})


def fit(table, **options):
    return dnb.train(table.drop_columns("chance"), "y", **options)


def cross_entropy(chance, claimed):
    return -np.mean(chance * np.log(claimed) + (1 - chance) * np.log1p(-claimed))


def loss(model, table):
    """The expected log loss, which is free of the noise in the test labels."""
    return cross_entropy(table["chance"].to_numpy(), proba(model, table)[:, 1].clip(1e-15, 1 - 1e-15))


def least_loss(table):
    return cross_entropy(table["chance"].to_numpy(), table["chance"].to_numpy())


def business(rows, seed):
    """Two categories that interact, a third on its own, and a number."""
    rng = np.random.default_rng(seed)
    a, b, c, x = *rng.integers(4, size=(3, rows)), rng.normal(size=rows)
    chance = expit(0.6 * a - 0.4 * c + 1.5 * (a == b) + 0.8 * x - 1.2)
    return drawn(rng, chance, a=names("a", 4).take(a), b=names("b", 4).take(b), c=names("c", 4).take(c), x=x)


@cache
def plain(rows=ROWS):
    """A training table, a test table, and the loss with no trap."""
    train, test = business(rows, seed=0), business(ROWS, seed=1)
    return train, test, loss(fit(train), test)


def with_ids(table, kind=str, start=0):
    return added(table, id=(start + np.random.default_rng(2).permutation(len(table))).astype(kind))


def twice(table):
    return pa.concat_tables([table, table])


def test_auto_is_the_default_and_comes_near_the_true_probabilities():
    train, test, auto_loss = plain()
    assert fit(train).inspect()["structure"] == "auto"
    assert auto_loss < 1.02 * least_loss(test) < loss(fit(train, structure="nb"), test)


@pytest.mark.parametrize("kind", [str, int])
@pytest.mark.parametrize(
    "trap",
    [
        pytest.param(with_ids, id="once"),
        pytest.param(lambda table, kind: twice(with_ids(table, kind)), id="twice with the same ID"),
        pytest.param(lambda table, kind: with_ids(twice(table), kind), id="twice with a fresh ID"),
    ],
)
def test_a_unique_id_changes_nothing(trap, kind):
    train, test, expected = plain()
    model = fit(trap(train, kind))
    assert loss(model, with_ids(test, kind)) == pytest.approx(expected, rel=0.01)
    assert loss(model, with_ids(test, kind, start=10 * ROWS)) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("rows", [2000, ROWS])
def test_every_row_twice_changes_nothing(rows):
    train, test, expected = plain(rows)
    assert loss(fit(twice(train)), test) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("rows", [ROWS, 200_000])
def test_a_random_column_of_100_000_values_changes_nothing(rows):
    (train, test, expected), rng = plain(rows), np.random.default_rng(3)
    train, test = (added(table, noise=rng.integers(100_000, size=len(table)).astype(str)) for table in (train, test))
    assert loss(fit(train), test) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("name", ["a", "x"])
@pytest.mark.parametrize("missing", [0, 0.01], ids=["exact", "with gaps"])
def test_ten_copies_of_a_column_change_nothing(name, missing):
    (train, test, expected), rng = plain(), np.random.default_rng(4)

    def copied(table):
        rows = [pa.array(np.arange(len(table)), mask=rng.random(len(table)) < missing) for _ in range(10)]
        return added(table, **{f"copy{at}": table[name].take(kept) for at, kept in enumerate(rows)})

    assert loss(fit(copied(train)), copied(test)) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_label_that_two_columns_decide_for_certain(classes):
    """Probabilities come within single precision of 1, where the curvature is hard to keep positive."""
    rng = np.random.default_rng(0)
    a, b = rng.integers(classes, size=(2, 15_000))
    noise = {f"x{at}": rng.normal(size=15_000) for at in range(5)}
    table = pa.table({"a": a.astype(str), "b": b.astype(str), **noise, "y": (a + b) % classes})
    assert dnb.train(table, "y").predict(table).to_pylist() == table["y"].to_pylist()


@pytest.mark.parametrize("noise", [0, 60])
@pytest.mark.parametrize("numeric", [False, True], ids=["categories", "numbers"])
def test_an_xor_of_two_columns_is_learned(noise, numeric):
    rng = np.random.default_rng(5)
    values = rng.normal(size=(2 + noise, 8000))
    columns = {f"x{at}": column if numeric else column > 0 for at, column in enumerate(values)}
    table = drawn(rng, np.where((values[noise // 2] > 0) ^ (values[-1] > 0), 0.9, 0.1), **columns)
    model, test = fit(table[:6000]), table[6000:]
    assert loss(model, test) < least_loss(test) + (0.05 if numeric else 0.01)  # a cut may miss zero a little
    assert {f"x{noise // 2}", f"x{noise + 1}"} in map(set, model.edges)


@pytest.mark.parametrize("sample_rows", [1 << 20, 5000], ids=["whole", "sampled"])
def test_a_class_of_1_in_10_000_is_learned_and_calibrated(sample_rows, monkeypatch):
    monkeypatch.setattr("dnb.learn.auto.rows.SCORED_ROWS", sample_rows)
    rng = np.random.default_rng(6)
    risk, noise = rng.integers(100, size=(2, 600_000))
    chance = np.where(risk == 0, 0.008, 0.002 / 99)
    table = drawn(rng, chance, risk=risk == 0, noise=names("n", 5).take(noise % 5))
    claimed, label = proba(fit(table), table)[:, 1], table["y"].to_numpy()
    assert claimed.mean() == pytest.approx(label.mean(), rel=0.15)
    assert claimed[risk == 0].mean() == pytest.approx(label[risk == 0].mean(), rel=0.2)
    assert claimed[risk > 0].mean() == pytest.approx(label[risk > 0].mean(), rel=0.5)


@pytest.mark.parametrize(
    ("name", "rows"),
    [("vote", 326), ("soybean", 512), ("vote", 100), ("adult", 100), ("credit-g", 100), ("car", 100), ("splice", 100)],
)
def test_a_small_table_is_no_worse_than_naive_bayes_beyond_noise(name, rows):
    table = pq.read_table(shared(f"data/sets/{name}.parquet"))

    def excess(seed):
        shuffled = table.take(np.random.RandomState(seed).permutation(len(table)))
        auto, naive = (
            dnb.evaluate(
                dnb.train(shuffled[:rows], "class", structure=structure), shuffled[rows : rows + 1000]
            ).log_loss
            for structure in ("auto", "nb")
        )
        return auto - naive

    # On so few rows most of the noise is in which rows were drawn for training.
    excesses = np.array([excess(seed) for seed in range(6)])
    assert excesses.mean() <= excesses.std(ddof=1) / np.sqrt(len(excesses))


def test_labels_that_are_noise_get_the_prior():
    rng = np.random.default_rng(7)
    table = drawn(rng, np.full(2000, 0.3), **{f"x{at}": rng.integers(6, size=2000).astype(str) for at in range(20)})
    assert loss(fit(table[:1000]), table[1000:]) < 1.02 * least_loss(table)


def fitted_probabilities(**columns):
    table = pa.table(columns)
    probabilities = proba(dnb.train(table, "y"), table)
    assert_close(probabilities.sum(axis=1), np.ones(len(table)))
    assert probabilities.min() > 0
    return probabilities


@pytest.mark.parametrize("x", [["a", "b"], [1.5, 2.5], ["a", "a"]])
def test_two_rows_give_a_cautious_model(x):
    own = fitted_probabilities(x=x, y=[0, 1]).diagonal()
    assert own.min() > 0.499
    assert own.max() < 0.9


def test_constant_columns_give_the_class_shares():
    probabilities = fitted_probabilities(text=["a"] * 200, number=[1.5] * 200, y=[0] * 150 + [1] * 50)
    assert_close(probabilities, np.tile([0.75, 0.25], (200, 1)), 0.01)


def test_a_class_with_one_row_stays_rare_and_spoils_nothing():
    train, test, expected = plain()
    labels = train["y"].to_numpy().astype(int)
    labels[0] = 2
    model = fit(added(train, y=labels))
    assert model.classes == [0, 1, 2]
    assert 0.1 / ROWS < proba(model, test)[:, 2].mean() < 10 / ROWS
    assert loss(model, test) == pytest.approx(expected, rel=0.01)


def test_a_class_whose_features_are_all_missing_is_known_by_that():
    rng, label = np.random.default_rng(8), np.arange(400) % 2
    text, number = (pa.array(x, mask=label == 1) for x in (rng.choice(["a", "b"], 400), rng.normal(size=400)))
    assert fitted_probabilities(text=text, number=number, y=label)[np.arange(400), label].min() > 0.95


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("kind", [str, float])
def test_separable_classes_are_told_apart_without_certainty(classes, kind):
    label = np.arange(400) % classes
    assert fitted_probabilities(x=label.astype(kind), y=label)[np.arange(400), label].min() > 0.95


def test_penalties_give_way_where_labels_have_no_noise():
    rng = np.random.default_rng(0)
    a, b, c = rng.integers(6, size=(3, 1500))
    table = pa.table(
        {"a": a.astype(str), "b": b.astype(str), "c": c.astype(str), "x": rng.normal(size=1500), "y": (a + b) % 2}
    )
    assert dnb.evaluate(dnb.train(table[:500], "y", max_size=100), table[500:]).log_loss < 0.005
