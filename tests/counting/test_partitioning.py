"""The same rows give the same counts, cuts and edges, however they are split and ordered."""

import pickle
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dnb
from dnb.dataset.reduction import Engine
from dnb.progress import log_progress
from tests.support import STRUCTURES, added, assert_close, assert_same_model, chain, column_of, proba, write_split

seeds = st.integers(0, 2**32 - 1)


class ShufflingEngine(Engine):
    """Folds each batch alone, and merges pickled partials in a random tree, an empty one among them."""

    def __init__(self, seed):
        self.random, self.progress = random.Random(seed), log_progress

    def reduce(self, scan, reduction, title):
        batches = [batch for piece in scan.split(3) for batch in piece.batches(use_threads=False)]
        parts = [reduction.fold([]), *(reduction.fold([batch]) for batch in batches)]
        while len(parts) > 1:
            self.random.shuffle(parts)
            some = self.random.randint(2, 4)
            parts = [reduction.combine(pickle.loads(pickle.dumps(parts[:some]))), *parts[some:]]
        return reduction.finalise(parts[0])


def assert_any_layout_gives_the_same_model(table, data, folder, **options):
    expected = dnb.train(table, "y", **options)
    seed = data.draw(seeds, label="seed")
    table = table.take(np.random.default_rng(seed).permutation(len(table)))
    if order := data.draw(st.sampled_from([None, *table.column_names]), label="sorted by"):
        table = table.sort_by(order)
    cuts = data.draw(st.lists(st.integers(0, 40), min_size=1, max_size=6), label="cuts, in fortieths")
    write_split(
        folder,
        table,
        [len(table) * cut // 40 for cut in cuts],
        row_group_size=max(1, len(table) // data.draw(st.integers(1, 12), label="row groups")),
        use_dictionary=data.draw(st.booleans(), label="dictionaries"),
    )
    assert_same_model(dnb.train(folder, "y", **options), expected)
    assert_same_model(dnb.train(folder, "y", cluster=ShufflingEngine(seed), **options), expected)


@given(st.data(), st.sampled_from(STRUCTURES))
@settings(max_examples=60)
def test_small_tables_of_awkward_values(tmp_path_factory, data, structure):
    row = st.fixed_dictionaries(
        {
            "text": st.sampled_from([None, "", "a", "b", "é"]),
            "flag": st.none() | st.booleans(),
            "real": st.none() | st.floats(),
            "whole": st.none() | st.integers(-(2**63), 2**63 - 1),
            "w": st.integers(0, 3),
            "y": st.sampled_from([None, "p", "q", "r"]),
        }
    )
    anchors = [{"text": "a", "flag": True, "real": 0.0, "whole": 0, "w": 1, "y": label} for label in "pq"]
    table = pa.Table.from_pylist(anchors + data.draw(st.lists(row, min_size=5, max_size=30)))
    options = {"structure": structure, "sample_weight": data.draw(st.sampled_from([None, "w"]))}
    options["max_values"] = data.draw(st.sampled_from([2, 100]))
    assert_any_layout_gives_the_same_model(table, data, tmp_path_factory.mktemp("rows"), **options)


NUMBERS = {
    "past the bucket cap": lambda rng, label: rng.normal(label, 1),
    "large integers": lambda rng, label: rng.integers(10**9, size=len(label)) * (label + 1),
    "cluster and outliers": lambda rng, label: np.where(
        rng.random(len(label)) < 0.6, 40.7 + rng.normal(label, 1) * 1e-5, 10 ** rng.uniform(-200, 200, len(label))
    ),
}


@pytest.mark.parametrize("shape", NUMBERS)
@given(data=st.data(), structure=st.sampled_from(STRUCTURES))
@settings(max_examples=8)
def test_numeric_columns(tmp_path_factory, shape, data, structure):
    table = chain(20_000, (3, 4), classes=3, missing=0.05)
    label = np.unique(table["y"].to_pylist(), return_inverse=True)[1]
    table = added(table, number=NUMBERS[shape](np.random.default_rng(data.draw(seeds)), label))
    assert_any_layout_gives_the_same_model(table, data, tmp_path_factory.mktemp("rows"), structure=structure)


@given(st.data(), st.sampled_from(STRUCTURES), st.integers(1, 60))
def test_columns_past_max_values(tmp_path_factory, data, structure, cap):
    keys = pa.array(np.random.default_rng(data.draw(seeds)).zipf(1.3, 600)).cast(pa.string())
    table, folder = added(chain(sizes=(3, 4), classes=3), key=keys), tmp_path_factory.mktemp("rows")
    assert_any_layout_gives_the_same_model(table, data, folder, structure=structure, max_values=cap)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_a_table_big_enough_for_many_tasks(structure, tmp_path):
    """Repeating rows is weighting them. Sorted by class, most tasks meet only one."""
    table = chain(1000, classes=3, missing=0.1)
    big = table.sort_by("y").take(np.repeat(np.arange(1000), 1200))
    expected = dnb.train(added(table, w=[1200] * 1000), "y", structure=structure, sample_weight="w")
    for data in big, write_split(tmp_path, big, [0, 10, 300_000, 300_000, 900_000], row_group_size=100_000):
        model = dnb.train(data, "y", structure=structure)
        assert model.edges == expected.edges
        assert_close(proba(model, table), proba(expected, table), 1e-12)


def test_frequent_values_keep_exact_counts_and_the_rest_are_pooled(tmp_path):
    keys = [str(key) for key in np.random.default_rng(0).zipf(1.3, 5000)]
    labels = [len(key) % 2 for key in keys]
    frequent = {key for key, count in Counter(keys).items() if count > 5000 / 50}
    by_hand = {"key": [key if key in frequent else "rare" for key in keys], "y": labels}
    data = write_split(tmp_path, pa.table({"key": keys, "y": labels}), [100, 3000])
    model, expected = dnb.train(data, "y", structure="nb", max_values=50), dnb.train(by_hand, "y", structure="nb")
    assert column_of(model, "key")["values"] == len(frequent)
    assert_close(proba(model, data), proba(expected, by_hand))
    assert_close(proba(model, {"key": ["never seen"]}), proba(expected, {"key": ["rare"]}))


def test_millions_of_distinct_values_make_a_small_model(tmp_path):
    rows = np.arange(2_200_000)
    hot = rows % 20 == 0
    table = pa.table({"id": pa.array(np.where(hot, -1, rows)).cast(pa.string()), "y": hot})
    model = dnb.train(write_split(tmp_path, table, [1_000_000]), "y", structure="tan")
    assert (column_of(model, "id")["values"], column_of(model, "id")["pooled"]) == (1, True)
    assert model.predict({"id": ["-1", "7"]}).to_pylist() == [True, False]


def test_counts_pass_32_bits():
    table = {"a": list("ppq"), "b": list("uvv"), "w": [2**40, 1, 2**33], "y": [0, 0, 1]}
    assert dnb.train(table, "y", structure="tan", sample_weight="w").inspect()["class_counts"] == [2**40 + 1, 2**33]
