import json
import sys
from dataclasses import replace
from datetime import date, time, timedelta
from decimal import Decimal

import numpy as np
import onnx
import pyarrow as pa
import pytest

import dnb
from benchmarks.runtime import feed, session_of
from dnb.dataset.inputs import PART_VALUES, Input
from dnb.dataset.spellings import SPACES
from dnb.export.compact import compact
from dnb.export.onnx import model as onnx_model
from dnb.export.onnx.dates import part_of
from dnb.export.onnx.graph import Graph
from tests.export.cases import AWKWARD, CASES, assert_scores, case
from tests.support import assert_close, assert_refused, chain, invoke, proba, run


def scores(model, rows):
    """The predictions and probabilities, for a caller that strips text as the graph's documentation says."""
    onnx.checker.check_model(graph := model.to_onnx(), full_check=True)
    inputs = feed(session := session_of(graph), rows)
    for one in onnx.load_from_string(graph).graph.input:
        if "strips white space" in one.doc_string:
            texts = [text if repr(text) in one.doc_string else text.strip(SPACES) for text in inputs[one.name]]
            inputs[one.name] = np.array(texts, object)
    return session.run(["prediction", "probabilities"], inputs)


def assert_as_dnb(model, rows):
    predictions, probabilities = scores(model, rows)
    assert_close(probabilities, proba(model, rows))
    assert predictions.tolist() == model.predict(rows).to_pylist()


def of_values(values, **options):
    """A model in which each value of `x`, and a missing one, has its own probability."""
    x = pa.concat_arrays([values, pa.nulls(1, values.type)])
    places = np.repeat(np.arange(len(x)), len(x) + 2)
    labels = np.tile(np.arange(len(x) + 2), len(x)) <= places
    return dnb.train(pa.table({"x": x.take(places), "y": labels}), "y", structure="nb", **options), x


@pytest.mark.parametrize("name", CASES)
def test_the_graph_scores_as_dnb_does(name):
    predictions, probabilities = scores(*case(name))
    assert_scores(name, probabilities, predictions)


@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.parametrize("count", [0, 1])
def test_no_rows_and_one_row(name, count):
    model, rows = case(name)
    predictions, probabilities = scores(model, rows[:count])
    assert predictions.shape == (count,)
    assert probabilities.shape == (count, len(model.classes))
    assert_close(probabilities, proba(model, rows)[:count])


@pytest.mark.parametrize("name", ["interactions", "auto of three classes"])
@pytest.mark.parametrize("count", [2**15, 30_011])
def test_a_long_batch_is_scored_in_blocks(name, count):
    model, rows = case(name)
    assert_as_dnb(model, rows.take(np.arange(count) % len(rows)))


@pytest.mark.parametrize("options", [{"threshold": 0.25, "positive": 1}, {"costs": {1: {0: 9}, 2: {0: 0.1}}}])
def test_the_decision_rule_overrides_the_likeliest_of_three_classes(options):
    rng = np.random.default_rng(0)
    rows = pa.table({"x": (x := rng.normal(size=3000)), "y": np.digitize(x + rng.normal(size=3000), [-0.5, 0.5])})
    model = dnb.train(rows, "y", structure="nb", **options)
    assert model.predict(rows).to_pylist() != proba(model, rows).argmax(axis=1).tolist()
    assert_as_dnb(model, rows)


@pytest.mark.parametrize(
    ("known", "unseen", "form"),
    [
        (pa.array([True, False]), [], "1 for true"),
        (pa.array([-3, 0, 7]), [1, 2**40], "Numbers"),
        (pa.array([2**53, 2**53 + 1, -5]), [2**53 + 2], "decimal digits"),
        (pa.array([0.1, 0.0, -2.5, 1e300]), [np.nextafter(0.1, 1), -np.inf, np.inf], "Numbers"),
        (pa.array([Decimal("0.10"), Decimal("19.99")]), [Decimal("0.11")], "Numbers"),
        (pa.array([date(1969, 1, 1), date(2024, 2, 29)]), [date(2024, 3, 1)], "since 1970"),
        (pa.array([0, 1500], pa.timestamp("ms", "Asia/Tokyo")), [1501], "UTC"),
        (pa.array([time(0), time(9, 30)]), [time(9)], "since midnight"),
        (pa.array([timedelta(0), timedelta(seconds=1.5)]), [timedelta(1)], "Durations"),
    ],
)
def test_categories_of_every_type(known, unseen, form):
    model, x = of_values(known, categorical="x")
    assert form in onnx.load_from_string(model.to_onnx()).graph.input[0].doc_string
    assert_as_dnb(model, pa.table({"x": pa.concat_arrays([x, pa.array(unseen, x.type)])}))


@pytest.mark.parametrize("values", [[time(hour, 59) for hour in range(24)], [timedelta(0, at / 4) for at in range(24)]])
def test_times_of_day_and_durations(values):
    model, x = of_values(pa.array(values))
    rows = pa.table({"x": x})
    assert len(np.unique(proba(model, rows), axis=0)) > 2
    assert_as_dnb(model, rows)


def test_many_integers_match_only_whole_numbers():
    model, _ = of_values(pa.array(range(-150, 150)), categorical="x")
    assert_as_dnb(model, pa.table({"x": [*range(-152, 152), 0.5, -7.25, 1e300, np.inf, None]}))


@pytest.mark.parametrize("part", PART_VALUES)
def test_every_day_of_eight_centuries_is_taken_apart(part):
    days = np.arange(np.datetime64("1600-01-01"), np.datetime64("2401-01-01"))
    graph, doubles = Graph([]), onnx.helper.make_tensor_type_proto(onnx.TensorProto.DOUBLE, [None])
    ends = [[onnx.helper.make_value_info(name, doubles)] for name in ("x", part_of(graph, "x", part))]
    whole = onnx.helper.make_graph(graph.nodes, "dates", *ends, graph.constants)
    model = onnx.helper.make_model(whole, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 16)])
    (found,) = session_of(model.SerializeToString()).run(None, {"x": days.astype(float) * 86_400 + 86_399})
    assert found.tolist() == Input("x", "x", part).read({"x": pa.array(days)}).indices.to_pylist()


def noise(columns, values, count=4000, seed=0):
    """With nothing to learn, probabilities stay away from 0 and 1, where a wrong score would not show."""
    rng = np.random.default_rng(seed)
    cells = {f"x{at}": rng.integers(values, size=count).astype(str) for at in range(columns)}
    return pa.table(cells | {"y": rng.integers(2, size=count)})


@pytest.mark.parametrize(("k", "least_cells"), [(3, 2**24), (6, 2**53)])
def test_sparse_tables_take_room_for_their_scores_only(k, least_cells):
    model = dnb.train(rows := noise(k + 1, 250), "y", structure="kdb", k=k)
    assert max(table.size for table in compact(model.fitted, "ONNX").tables) > least_cells
    assert len(model.to_onnx()) < 10_000_000
    assert_as_dnb(model, pa.concat_tables([rows[:200], noise(k + 1, 250, 200, seed=1)]))


def test_a_wide_model_grows_with_its_columns_and_no_faster():
    small, large = (dnb.train(noise(columns, 5), "y", structure="tan") for columns in (60, 240))
    assert len(large.to_onnx()) < 5 * len(small.to_onnx())
    for count in (0, 1, 1000):
        assert_as_dnb(large, noise(240, 6, count, seed=1))


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([False, True],) * 2,
        ([-1, 2**62 + 1],) * 2,
        ([date(2024, 1, 1), date(2025, 1, 1)], ["2024-01-01", "2025-01-01"]),
    ],
)
def test_the_graph_documents_itself(labels, expected):
    rows = pa.table({"x": ["a", "b"] * 20, "y": labels * 20})
    graph = onnx.load_from_string((model := dnb.train(rows, "y")).to_onnx())
    metadata = {one.key: one.value for one in graph.metadata_props}
    assert (json.loads(metadata["classes"]), metadata["model_version"]) == (expected, model.version)
    assert repr(scores(model, rows[:2])[0].tolist()) == repr(expected)
    assert "white space" in graph.doc_string
    assert {(one.domain, one.version) for one in graph.opset_import} == {("", 16), ("ai.onnx.ml", 3)}


def test_every_column_is_an_input_whatever_its_name():
    names = ["dnb_0", "dnb_1", "dnb_9", "rows"]
    model = dnb.train(
        rows := chain().rename_columns({f"x{at}": name for at, name in enumerate(names)}), "y", structure="nb"
    )
    assert_as_dnb(model, rows)
    one_term = dnb.Model(replace(model.fitted, terms=model.fitted.terms[:1]))
    assert [one.name for one in session_of(one_term.to_onnx()).get_inputs()] == names


def test_columns_of_different_lengths_are_an_error():
    model, rows = case("interactions")
    inputs = feed(session := session_of(model.to_onnx()), rows[:6])
    with pytest.raises(Exception, match="Concat"):
        session.run(None, inputs | {"a": inputs["a"][:5], "b": np.append(inputs["b"], 0)})


@pytest.mark.parametrize("name", ["prediction", "probabilities"])
def test_a_column_with_the_name_of_an_output_is_refused(name):
    with pytest.raises(dnb.DnbError, match=f"column '{name}' as an input"):
        dnb.train(chain().rename_columns({"x0": name}), "y", structure="nb").to_onnx()


def test_free_text_is_refused():
    rows = pa.table({"note": ["good day", "bad day"] * 30, "y": [0, 1] * 30})
    with pytest.raises(dnb.DnbError, match="ONNX cannot split column 'note' into words"):
        dnb.train(rows, "y", structure="nb", text="note").to_onnx()


def test_a_column_of_bytes_is_refused():
    with pytest.raises(dnb.DnbError, match="column 'x' holds bytes"):
        of_values(pa.array([b"a", b"\xff"]))[0].to_onnx()


def test_categories_that_are_one_double_are_refused():
    model, _ = of_values(pa.array([Decimal(1), Decimal("1.00000000000000000001")]), categorical="x")
    with pytest.raises(dnb.DnbError, match="column 'x' as doubles"):
        model.to_onnx()


def test_a_graph_past_the_limit_of_a_file_is_refused(monkeypatch):
    monkeypatch.setattr(onnx_model, "_MOST_BYTES", 1000)
    with pytest.raises(dnb.DnbError, match=r"2 GiB.*max_size"):
        case("interactions")[0].to_onnx()


def test_the_error_names_the_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(dnb.DnbError, match="extra `onnx`"):
        case("no terms")[0].to_onnx()


def test_the_command_writes_a_graph_over_nothing_but_another(tmp_path):
    (model := case("kdb")[0]).save(saved := tmp_path / "model.dnb")
    for _ in range(2):
        run("export", saved, "--format", "onnx", "--out", tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").read_bytes() == model.to_onnx()
    assert_refused(invoke("export", saved, "--format", "onnx", "--out", saved), "is not a dnb graph")
    assert_refused(invoke("export", saved, "--format", "onnx"), "--out")
