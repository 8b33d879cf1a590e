"""How `auto` samples, holds out and weighs rows, and that its model does not depend on where it is trained."""

import numpy as np
import pyarrow as pa
import pytest
from distributed import Client, LocalCluster
from scipy.special import expit

import dnb
from tests.support import added, assert_close, assert_same_model, chain, column_of, names, proba, write_split


@pytest.fixture(params=["whole", "sampled"])
def _either_path(request, monkeypatch):
    if request.param == "sampled":
        monkeypatch.setattr("dnb.learn.auto.rows.SCORED_ROWS", 4000)
        monkeypatch.setattr("dnb.learn.auto.rows.COUNTED_ROWS", 8000)


either_path = pytest.mark.usefixtures("_either_path")


def cross_entropy(chance, claimed):
    return -np.mean(chance * np.log(claimed) + (1 - chance) * np.log1p(-claimed))


def excess_loss(model, table, chance):
    """The share by which the expected log loss is above that of the true probabilities."""
    return cross_entropy(chance, proba(model, table)[:, 1]) / cross_entropy(chance, chance) - 1


@either_path
@pytest.mark.parametrize("order", ["y", "day"])
def test_sorted_rows_do_not_bias_the_sample(order, tmp_path):
    """Only the later rows hold an XOR, and only the earlier ones a plain effect, so each end alone would mislead."""
    rng, day = np.random.default_rng(0), np.arange(40_000) // 400
    a, b, c = rng.random((3, len(day))) < 0.5
    late = day >= 50
    chance = np.where(late, np.where(a ^ b, 0.6, 0.1), np.where(c, 0.4, 0.05))
    columns = {name: pa.array(x, mask=gap) for name, x, gap in [("a", a, ~late), ("b", b, ~late), ("c", c, late)]}
    table = pa.table({**columns, "day": day, "y": rng.random(len(day)) < chance})
    model = dnb.train(write_split(tmp_path, table.sort_by(order), [5000, 20_000, 36_000]), "y", ignore=["day"])
    assert excess_loss(model, table, chance) < 0.01
    assert proba(model, table)[:, 1].mean() == pytest.approx(chance.mean(), abs=0.015)


def kindred(seed, groups=300, rows_each=50):
    """Rows in groups that share their luck. `tag` names a group, and says nothing of the next one to bear it."""
    rng, group = np.random.default_rng(seed), np.repeat(np.arange(groups), rows_each)
    x, luck = rng.integers(4, size=len(group)), rng.normal(0, 1.5, groups)
    label = rng.random(len(group)) < expit(x - 1.5 + luck[group])
    chance = expit(np.arange(4)[:, None] - 1.5 + rng.normal(0, 1.5, 100_000)).mean(axis=1)[x]
    return pa.table({"x": names("x", 4).take(x), "tag": names("t", groups).take(group), "y": label}), group, chance


@either_path
@pytest.mark.parametrize("option", ["time", "key"])
@pytest.mark.parametrize("parts", [False, True], ids=["one column", "two columns together"])
def test_holding_out_days_or_customers_defeats_what_memorises_them(option, parts):
    (train, group, _), (test, _, chance) = kindred(seed=1), kindred(seed=2)
    if parts:
        tags = {"tag": names("t", 15).take(group // 20), "other": names("o", 20).take(group % 20)}
        train, test = added(train, **tags), added(test, **tags)
    marks = np.datetime64("2024-01-01") + group if option == "time" else names("customer", 300).take(group)
    model = dnb.train(added(train, mark=marks), "y", **{option: "mark"})
    assert {*model.features, *model.inspect()["left_out"]} == set(train.column_names) - {"y"}
    assert excess_loss(model, test, chance) < 0.01
    assert excess_loss(dnb.train(train, "y"), test, chance) > 0.1


@pytest.mark.parametrize("option", ["time", "key"])
def test_the_time_or_key_is_a_feature_when_named(option):
    table = added(chain(), mark=np.arange(600) // 10)
    assert dnb.train(table, "y", feature=["x0", "mark"], **{option: "mark"}).features == ["mark", "x0"]


@pytest.mark.parametrize("option", ["time", "key"])
def test_a_single_day_or_customer_cannot_be_held_out(option):
    with pytest.raises(dnb.DnbError, match="'mark' has too few values"):
        dnb.train(added(chain(), mark=np.ones(600, int)), "y", **{option: "mark"})


@either_path
@pytest.mark.parametrize("unit", [1, 0.001, 1000])
def test_row_weights_shift_the_odds_whatever_their_unit(unit):
    rng = np.random.default_rng(3)
    a, b = rng.random((2, 20_000)) < 0.5
    label = rng.random(len(a)) < 0.3
    weight = np.where(label & (a ^ b), 5.0, 1.0) * unit
    table = pa.table({"a": a, "b": b, "y": label, "w": weight})
    model = dnb.train(table, "y", sample_weight="w")
    assert model.features == ["a", "b"]
    assert_close(proba(model, table)[:, 1], np.where(a ^ b, 1.5 / (1.5 + 0.7), 0.3), 0.03)


def test_a_heavy_row_does_not_vouch_for_itself():
    rng = np.random.default_rng(4)
    tag, label = names("t", 500).take(rng.integers(500, size=5000)), rng.random(5000) < 0.5
    table = pa.table({"tag": tag, "y": label, "w": rng.choice([1.0, 50.0], 5000, p=[0.8, 0.2])})
    assert excess_loss(dnb.train(table, "y", sample_weight="w"), table, np.full(5000, 0.5)) < 0.01


def test_rows_of_no_weight_teach_nothing():
    table = added(chain(3000), w=np.ones(3000))
    wrong = added(table, y=table["y"][::-1], w=np.zeros(3000))
    padded, expected = (dnb.train(rows, "y", sample_weight="w") for rows in (pa.concat_tables([table, wrong]), table))
    assert_close(proba(padded, table), proba(expected, table), 1e-6)


@pytest.fixture(scope="module")
def remote():
    """A client, not the active one, of two worker processes."""
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, memory_limit=0, **loopback) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def varied(rows):
    rng, table = np.random.default_rng(5), chain(rows, classes=3, missing=0.05)
    number = rng.normal(size=rows) + (table["y"].to_numpy() == "c000")
    return added(table, number=number, customer=rng.integers(900, size=rows).astype(str))


@pytest.mark.parametrize(("rows", "options"), [(3000, {}), (300_000, {}), (300_000, {"key": "customer"})])
def test_the_same_files_give_the_same_model_on_threads_and_on_a_cluster(rows, options, remote, tmp_path, monkeypatch):
    monkeypatch.setattr("dnb.learn.auto.rows.SCORED_ROWS", 4000)
    data = write_split(tmp_path, varied(rows), [5, rows // 2, rows // 2])
    on_cluster = dnb.train(data, "y", cluster=remote, **options)
    monkeypatch.setattr("dnb.engines.choice.ChosenEngine.driver_threads", 5)
    assert on_cluster.edges
    assert_same_model(on_cluster, dnb.train(data, "y", **options))
    assert_same_model(on_cluster, dnb.train(varied(rows)[::-1], "y", **options))


@either_path
def test_a_saved_model_loads_as_itself(tmp_path):
    table = varied(6000)
    model = dnb.train(table, "y", key="customer")
    model.save(tmp_path / "model.dnb")
    loaded = dnb.load(tmp_path / "model.dnb")
    assert model.edges
    assert loaded.edges == model.edges
    assert_same_model(loaded, model)
    assert_close(proba(loaded, table), proba(model, table), 0)


def test_a_column_that_only_names_an_entity_gets_no_weight():
    (train, group, _), (test, _, chance) = kindred(seed=1), kindred(seed=2)
    thrice = [added(table, x2=table["x"], x3=table["x"]) for table in (train, test)]  # so that naive Bayes will not do
    model = dnb.train(added(thrice[0], customer=group), "y", key="customer")
    assert excess_loss(model, thrice[1], chance) < 0.01
    assert column_of(model, "tag")["effect"] == 0
