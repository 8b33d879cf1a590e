import inspect
import pickle

import numpy as np
import pyarrow as pa
import pytest

import dnb
from dnb.cli import main
from tests.pipeline.support import Pipeline, assert_ended
from tests.support import added, assert_close, assert_refused, chain, invoke, names, proba, run, write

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
        ({"structure": "nb", "k": 2}, "`k` does not apply"),
        ({"structure": "kdb", "root": "x0"}, "`root` does not apply"),
        ({"structure": "kdb", "k": -1}, "`k`"),
        ({"structure": "nb", "alpha": -1}, "`alpha`"),
        ({"structure": "nb", "alpha": np.nan}, "`alpha`"),
        ({"structure": "nb", "max_values": 0}, "`max_values`"),
        ({"structure": "nb", "feature": ["y"]}, "both name 'y'"),
        ({"structure": "nb", "numeric": ["w"], "categorical": ["w"]}, "both name 'w'"),
        ({"structure": "nb", "numeric": ["x0"]}, "'x0'.*only numbers"),
        ({"structure": "nb", "ignore": ["xx0"]}, "Did you mean 'x0'"),
        ({"structure": "nb", "ignore": ["id", "w", "x0", "x1", "x2", "x3"]}, "no column to learn from"),
        ({"structure": "nb", "positive": "yes"}, "Choose from 'c000', 'c001'"),
        ({"structure": "nb", "sample_weight": "x0"}, "column of numbers"),
        ({"structure": "tan", "root": "id"}, "`root`"),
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
    with pytest.raises(dnb.DnbError, match=r"looks continuous.*`categorical='y'`"):
        dnb.train(table, "y", structure="nb")
    assert dnb.train(table, "y", structure="nb", categorical=["y"]).classes == labels.tolist()


@pytest.mark.parametrize("classes", [[0.5, 1.0, 1.5], list(range(150))], ids=["half stars", "150 codes"])
def test_numbers_that_repeat_are_classes(classes):
    assert dnb.train(added(TABLE, y=np.resize(classes, 600)), "y", structure="nb").classes == classes


@pytest.mark.parametrize(("labels", "typed"), [([True, False], "true"), ([1, 2], "1"), ([1.0, 2.0], "1")])
def test_the_positive_class_can_be_typed_as_text(labels, typed):
    model = dnb.train({"x": ["p", "q"], "y": labels}, "y", structure="nb", positive=typed)
    assert model.inspect()["positive"] == labels[0]


def test_an_error_from_a_worker_names_the_option_as_each_caller_spells_it(tmp_path):
    path = write(tmp_path / "rows.parquet", chain())
    with pytest.raises(dnb.DnbError, match="train without `numeric`") as raised:
        dnb.train(path, "y", numeric="x0")
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)
    assert_refused(
        invoke("train", path, "--target", "y", "--numeric", "x0", "--out", tmp_path / "m"), "without --numeric."
    )
    assert_ended(Pipeline(tmp_path, source=str(path)).run(train={"numeric": "x0"}), "broken", "without `train.numeric`")
    with pytest.raises(dnb.DnbError, match="`class_prior` needs a share above 0"):
        dnb.BayesClassifier("nb", class_prior=[0, 1]).fit([[1], [2]], [0, 1])


def test_a_name_that_looks_like_a_flag_is_left_alone(tmp_path):
    (tmp_path / "dnb.toml").write_text('source = "a"\nstore = "b"\ntarget = "--my-y"\n[train]\nignore = "--my-y"\n')
    assert_refused(invoke("run", tmp_path / "dnb.toml"), "`target` and `train.ignore` both name '--my-y'")


@pytest.mark.parametrize(
    ("command", "functions"),
    [
        ("train", [dnb.train]),
        ("update", [dnb.Model.update]),
        ("score", [dnb.score]),
        ("evaluate", [dnb.evaluate, dnb.cross_validate]),
        ("explain", [dnb.explain]),
        ("export", [dnb.Model.to_sql]),
        ("ingest", [dnb.ingest]),
    ],
)
def test_a_command_and_its_function_take_the_same_named_and_documented_options(command, functions):
    parameters = {}
    for function in functions:
        own = {name: one for name, one in inspect.signature(function).parameters.items() if name != "self"}
        assert all(one.kind is not one.VAR_KEYWORD and one.annotation is not one.empty for one in own.values())
        assert all(f"    {name}: " in function.__doc__ for name in own)
        parameters |= own
    typed = {parameter.name for parameter in main.commands[command].params}
    assert typed ^ parameters.keys() <= {"model", "data", "paths", "out", "as_json", "format"}


def test_arguments_are_bound_as_in_any_function():
    assert dnb.train(data=TABLE, target="y", structure="nb", k=None).classes == ["c000", "c001"]
    for values, named in ((TABLE,), {}), ((TABLE, "y", "nb"), {}), ((TABLE, "y"), {"target": "y"}):
        with pytest.raises(TypeError):
            dnb.train(*values, **named)


def test_a_prior_as_flags_equals_one_in_python(tmp_path):
    path = write(tmp_path / "rows.parquet", chain())
    run("train", path, "--target", "y", "--out", tmp_path / "m", "--prior", "c000", 0.1, "--prior", "c001", 0.9)
    assert_close(proba(dnb.load(tmp_path / "m"), path), proba(dnb.train(path, "y").deciding(prior=[0.1, 0.9]), path))


def test_the_update_command_counts_more_rows(tmp_path):
    dnb.train(chain(), "y", structure="nb").save(tmp_path / "m")
    run("update", tmp_path / "m", write(tmp_path / "rows.parquet", chain(seed=1)), "--out", tmp_path / "m")
    whole = dnb.train(pa.concat_tables([chain(), chain(seed=1)]), "y", structure="nb")
    assert dnb.load(tmp_path / "m").version == whole.version


def test_cross_validation_takes_dates_and_a_models_options():
    table = added(chain(), t=np.arange(600).astype("M8[D]"))
    model = dnb.train(table, "y", structure="kdb", k=1, time="t")
    found = dnb.cross_validate(table, model=model, since="1970-04-11", folds=4)["kdb"]
    expected = dnb.cross_validate(table[100:], "y", structure="kdb", k=1, time="t", folds=4)["kdb"]
    assert (found.rows, found.log_loss) == (400, pytest.approx(expected.log_loss))


def test_one_record_is_explained_like_its_row():
    model, record = dnb.train(chain(), "y", structure="tan"), chain().to_pylist()[7]
    assert model.explain(record) == model.explain(chain()[7:8])
    assert model.dependence(record) == model.dependence(chain()[7:8])
    assert dnb.explain(model, record) | {"row": 7} == dnb.explain(model, chain(), row=7)
