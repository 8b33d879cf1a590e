import numpy as np
import pytest

import dnb
from tests.support import added, chain, names

TABLE = added(chain(), id=names("id", 600), w=np.ones(600))


@pytest.mark.parametrize(
    ("options", "features"),
    [
        ({"feature": ["x2", "x0"]}, ["x0", "x2"]),
        ({"feature": "x1"}, ["x1"]),
        ({"ignore": ["id", "x1"], "sample_weight": "w"}, ["x0", "x2", "x3"]),
    ],
)
def test_choosing_columns(options, features):
    assert dnb.train(TABLE, "y", structure="nb", **options).features == features


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"structure": "tann"}, "Did you mean 'tan'"),
        ({"structure": "nb", "alhpa": 1}, "Did you mean 'alpha'"),
        ({"structure": "nb", "k": 2}, "--k does not apply"),
        ({"structure": "kdb", "root": "x0"}, "--root does not apply"),
        ({"structure": "kdb", "k": -1}, "--k"),
        ({"structure": "nb", "alpha": -1}, "--alpha"),
        ({"structure": "nb", "alpha": np.nan}, "--alpha"),
        ({"structure": "nb", "max_values": 0}, "--max-values"),
        ({"structure": "nb", "feature": ["y"]}, "both name 'y'"),
        ({"structure": "nb", "numeric": ["w"], "categorical": ["w"]}, "both name 'w'"),
        ({"structure": "nb", "numeric": ["x0"]}, "'x0'.*only numbers"),
        ({"structure": "nb", "ignore": ["xx0"]}, "Did you mean 'x0'"),
        ({"structure": "nb", "ignore": ["id", "w", "x0", "x1", "x2", "x3"]}, "no column to learn from"),
        ({"structure": "nb", "positive": "yes"}, "Choose from 'c000', 'c001'"),
        ({"structure": "nb", "sample_weight": "x0"}, "column of numbers"),
        ({"structure": "tan", "root": "id"}, "--root"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(dnb.DnbError, match=message):
        dnb.train(TABLE, "y", **options)


@pytest.mark.parametrize("weight", [-1.0, np.nan, np.inf, None])
def test_a_bad_weight_is_refused_with_its_row(weight):
    with pytest.raises(dnb.DnbError, match=r"'w'.* row 2 "):
        dnb.train({"x": list("pqp"), "w": [1, 1, weight], "y": [0, 1, 0]}, "y", structure="nb", sample_weight="w")


@pytest.mark.parametrize("labels", [np.linspace(0, 1, 600), np.arange(600) * 1000], ids=["fractions", "prices"])
def test_a_continuous_label_is_refused_unless_declared_categorical(labels):
    table = added(TABLE, y=labels)
    with pytest.raises(dnb.DnbError, match=r"looks continuous.*--categorical y"):
        dnb.train(table, "y", structure="nb")
    assert dnb.train(table, "y", structure="nb", categorical=["y"]).classes == labels.tolist()


@pytest.mark.parametrize("classes", [[0.5, 1.0, 1.5], list(range(150))], ids=["half stars", "150 codes"])
def test_numbers_that_repeat_are_classes(classes):
    assert dnb.train(added(TABLE, y=np.resize(classes, 600)), "y", structure="nb").classes == classes


@pytest.mark.parametrize(("labels", "typed"), [([True, False], "true"), ([1, 2], "1"), ([1.0, 2.0], "1")])
def test_the_positive_class_can_be_typed_as_text(labels, typed):
    model = dnb.train({"x": ["p", "q"], "y": labels}, "y", structure="nb", positive=typed)
    assert model.inspect()["positive"] == labels[0]
