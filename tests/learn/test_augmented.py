import json
import logging
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

import dnb
from benchmarks.workloads import SHAPES, Network, Workloads
from tests.brute_force import BruteForce
from tests.support import added, assert_close, assert_same_model, chain, names, proba, shared, write_split

TABLES = {
    "dense": {"rows": 800, "sizes": (3, 4, 2, 5, 3, 7)},
    "missing": {"rows": 800, "sizes": (3, 4, 2, 5, 3), "classes": 3, "missing": 0.2},
    "sparse": {"rows": 2000, "sizes": (90, 110, 100, 3), "classes": 3, "missing": 0.05},
}


def assert_brute_force(model, brute, edges, table, alpha=1):
    assert sorted(model.edges) == sorted(edges)
    for edge in model.inspect()["edges"]:
        assert edge["cmi"] == pytest.approx(brute.cmi[edge["parent"], edge["child"]], abs=1e-9)
    seen = table.slice(0, 100)
    fresh = added(seen, x0=table["x0"].slice(100, 100), x1=["new", None, *table["x1"].to_pylist()[:2]] * 25)
    rows = pa.concat_tables([seen, fresh])
    assert_close(proba(model, rows), brute.posteriors(rows, edges, alpha))


@pytest.mark.parametrize("shape", TABLES)
@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize(
    "options",
    [
        {"structure": "tan"},
        {"structure": "tan", "root": "x2", "alpha": 0.3},
        {"structure": "kdb", "k": 1},
        {"structure": "kdb"},
        {"structure": "kdb", "k": 3, "alpha": 0.01},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_edges_cmi_and_posteriors_equal_a_brute_force_count(shape, weight, options, tmp_path):
    table = chain(**TABLES[shape])
    if weight:
        table = added(table, w=np.random.default_rng(1).uniform(-0.3, 3, len(table)).clip(0))
    model = dnb.train(write_split(tmp_path, table, [70, 500]), "y", sample_weight=weight, **options)
    brute = BruteForce(table, weight=weight)
    edges = (
        brute.tree(options.get("root")) if options["structure"] == "tan" else brute.k_dependence(options.get("k", 2))
    )
    assert_brute_force(model, brute, edges, table, options.get("alpha", 1))


@pytest.mark.parametrize("structure", ["tan", "kdb"])
def test_pairs_counted_in_many_tiles_equal_a_brute_force_count(structure, caplog):
    table = chain(4000, (200, 3, 220, 180, 5, 240, 190, 210, 2), classes=25, missing=0.03)
    with caplog.at_level(logging.INFO, "dnb"):
        model = dnb.train(table, "y", structure=structure)
    assert caplog.text.count("Counting pairs") >= 3
    brute = BruteForce(table)
    assert_brute_force(model, brute, brute.tree() if structure == "tan" else brute.k_dependence(2), table)


def test_small_columns_packed_together_equal_a_brute_force_count():
    """Packs grow with the rows, so the table is repeated, which the brute force takes as a weight."""
    table = chain(500, (2, 3, 2, 4, 2, 5, 3, 2, 12, 40), missing=0.1)
    model = dnb.train(pa.concat_tables([table] * 600), "y", structure="tan")
    brute = BruteForce(added(table, w=[600] * 500), weight="w")
    assert_brute_force(model, brute, brute.tree(), table)


@pytest.mark.parametrize("options", [{"structure": "kdb", "k": 0}, {"structure": "tan", "feature": ["x1"]}])
def test_without_edges_it_is_nb(options):
    table = chain()
    naive = dnb.train(table, "y", structure="nb", feature=options.get("feature"))
    assert_close(proba(dnb.train(table, "y", **options), table), proba(naive, table))


def test_ties_break_by_column_name_whatever_the_column_order():
    source = chain()
    table = pa.table({"c": source["x0"], "a": source["x0"], "y": source["y"], "b": source["x0"]})
    model = dnb.train(table, "y", structure="tan")
    assert model.edges == [("a", "b"), ("a", "c")]
    assert_same_model(dnb.train(table.select(["y", "b", "a", "c"]), "y", structure="tan"), model)


@pytest.mark.parametrize("structure", ["tan", "kdb"])
def test_an_id_column_takes_no_edges(structure):
    table = chain()
    model = dnb.train(added(table, id=names("id", len(table))), "y", structure=structure)
    assert "id" in model.features
    assert model.edges == dnb.train(table, "y", structure=structure).edges


def test_tan_recovers_the_edges_planted_by_the_benchmarks(tmp_path):
    table = Workloads(tmp_path, scale=0.3).table("categorical")
    model = dnb.train(table.path, "class", structure="tan")
    assert model.inspect()["rows"] == 3_000_000
    assert sorted(model.edges) == sorted(Network(SHAPES["categorical"]).edges)


def test_tan_recovers_the_edges_planted_by_the_shared_workload(tmp_path):
    script = shared("make_workload.py")
    subprocess.run([sys.executable, script, "categorical", tmp_path / "data", "--rows", "3000000"], check=True)
    planted = json.loads((tmp_path / "data.edges.json").read_text())
    assert sorted(dnb.train(tmp_path / "data", "class", structure="tan").edges) == sorted(map(tuple, planted))
