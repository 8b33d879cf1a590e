from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import dnb
from dnb.counting.counts import counts_to_bytes
from dnb.model.encoders import Bins
from tests.support import STRUCTURES, added, assert_close, chain, proba, write_split

every_structure = pytest.mark.parametrize("structure", [*STRUCTURES, "auto"])


def with_number(table, seed):
    rng = np.random.default_rng(seed)
    number = rng.normal(1.0 * (table["y"].to_numpy() == "c001") + (table["x0"].to_numpy() == "v001"))
    return added(table, number=pa.array(number, mask=table["x1"].is_null().to_numpy()))


OLD = with_number(chain(3000, (3, 12, 2, 5)), 0)
NEW = with_number(chain(2000, (4, 14, 2, 5), classes=3, missing=0.1, seed=1), 1)
NEW = added(NEW, y=[{"c002": "a first"}.get(label, label) for label in NEW["y"].to_pylist()])


def code(column, cell):
    if cell is None:
        return column.coding.size
    if isinstance(column.coding, Bins):
        return sum(cut <= cell for cut in column.coding.cuts.tolist())
    return column.coding.values.to_pylist().index(cell)


def assert_counts(model, table):
    """Every table of the model, against a count in plain Python."""
    labels = [model.classes.to_pylist().index(label) for label in table["y"].to_pylist()]
    codes = [[code(column, cell) for cell in table[column.name].to_pylist()] for column in model.encoders]
    assert dict(enumerate(model.counts.classes.weights)) == Counter(labels)
    for counts, own in zip(model.counts.columns.values(), codes, strict=True):
        assert {at: n for at, n in np.ndenumerate(counts) if n} == Counter(zip(own, labels, strict=True))
    tables = model.counts.tables
    assert tables or model.facts.structure == "nb"
    for group, counts in tables.items():
        views = [model.views[feature] for feature in group]
        rows = zip(*(view.codes[codes[view.column]] for view in views), labels, strict=True)
        known = [row for row in rows if all(at < view.size for at, view in zip(row, views, strict=False))]
        cells = list(zip(*counts.codes(), strict=True))
        assert {(*cells[at], label): n for (at, label), n in np.ndenumerate(counts.counts) if n} == Counter(known)


@every_structure
def test_it_counts_new_values_classes_and_missing_cells(structure, tmp_path):
    model = dnb.train(OLD, "y", structure=structure)
    version = model.version
    updated = model.update(write_split(tmp_path / "new", NEW, [0, 3, 900]))
    assert_counts(updated.fitted, pa.concat_tables([OLD, NEW]))
    assert list(updated.classes) == ["a first", "c000", "c001"]
    assert updated.edges == model.edges
    assert np.array_equal(updated.fitted.encoders[0].coding.cuts, model.fitted.encoders[0].coding.cuts)
    assert structure != "auto" or updated.fitted.smoothing.weights == model.fitted.smoothing.weights
    assert model.version == version

    updated.save(tmp_path / "model.dnb")
    assert np.array_equal(proba(dnb.load(tmp_path / "model.dnb"), NEW), proba(updated, NEW))
    assert dnb.evaluate(updated, NEW)["log_loss"] < np.log(3)


@every_structure
def test_two_updates_count_as_one(structure):
    model = dnb.train(OLD, "y", structure=structure)
    twice, once = model.update(NEW[:5]).update(NEW[5:]), model.update(NEW)
    assert counts_to_bytes(twice.fitted.counts) == counts_to_bytes(once.fitted.counts)
    assert twice.version == once.version or model.fitted.residual.lookups


@every_structure
def test_rows_without_labels_change_no_answer(structure):
    model = dnb.train(OLD, "y", structure=structure)
    updated = model.update(added(NEW, y=pa.nulls(len(NEW), pa.string())))
    assert updated.fitted.counts.classes.unlabelled == len(NEW)
    assert_close(proba(updated, NEW), proba(model, NEW))


@pytest.mark.parametrize("labels", [["a", "b", "c"], [30, 10, 20]])
def test_nb_on_categories_equals_training_on_all_rows(labels):
    def table(classes, values, seed):
        rng = np.random.default_rng(seed)
        return pa.table({"x": rng.choice(values, 99), "w": rng.integers(3, size=99), "y": rng.choice(classes, 99)})

    old, new = table(labels[:2], [5, 7], 0), table(labels, [6, 7, 1], 1)
    options = {"structure": "nb", "categorical": ["x"], "sample_weight": "w", "positive": labels[0]}
    whole = dnb.train(pa.concat_tables([old, new]), "y", **options)
    assert dnb.train(old, "y", **options).update(new).version == whole.version


def test_a_pool_takes_the_new_values():
    model = dnb.train(OLD, "y", structure="nb", max_values=10)
    before, after = model.fitted.encoders[2], (updated := model.update(NEW)).fitted.encoders[2]
    assert after.coding.pooled
    assert after.coding.values == before.coding.values
    assert updated.fitted.counts.columns[2].sum() == len(OLD) + len(NEW)


@pytest.mark.parametrize(
    ("table", "name"),
    [
        (NEW.drop_columns("x1"), "x1"),
        (NEW.drop_columns("y"), "y"),
        (added(NEW, x1=np.arange(len(NEW))), "x1"),
        (added(NEW, y=np.arange(len(NEW)) % 2), "y"),
    ],
)
def test_a_column_that_is_absent_or_of_another_kind_is_refused(table, name):
    with pytest.raises(dnb.DnbError, match=f"'{name}'"):
        dnb.train(OLD, "y", structure="tan").update(table)


def test_a_label_that_the_classes_type_cannot_hold_is_refused():
    model = dnb.train(pa.table({"x": ["p", "q"] * 5, "y": [True, False] * 5}), "y", structure="nb")
    with pytest.raises(dnb.DnbError, match="another kind of value"):
        model.update(pa.table({"x": ["p", "q", "p"], "y": [0, 1, 2]}))
