import json
from itertools import product
from math import log

import numpy as np
import pandas as pd
import pytest

import dnb
from tests.support import added, assert_close, assert_refused, chain, invoke, run, write

ALL = ["auto", "nb", "tan", "kdb"]


def rows_of(tables):
    """Rows from {class: {(a, b, ...): count}}."""
    rows = [(*cell, label) for label, cells in tables.items() for cell, count in cells.items() for _ in range(count)]
    return pd.DataFrame(rows, columns=[*"abcd"[: len(rows[0]) - 1], "y"]).astype(str)


def pair(same, different):
    return {(0, 0): same, (1, 1): same, (0, 1): different, (1, 0): different}


def counted_dd(frame, row, child, parents, label):
    """P(x | parents, c) / P(x | c), straight from the rows."""
    of_class = frame[frame.y == label]
    alike = of_class[(of_class[parents] == row[parents]).all(axis=1)]
    return (alike[child] == row[child]).mean() / (of_class[child] == row[child]).mean()


@pytest.mark.parametrize("structure", ["tan", "kdb"])
def test_dd_ddr_and_df_equal_probabilities_counted_from_the_rows(structure):
    frame = chain(rows=4000, sizes=(2, 3, 2, 3)).to_pandas()
    model = dnb.train(frame, "y", structure=structure, alpha=0, positive="c000")
    some = frame.head(12)
    lines, odds = model.explain(some), model.dependence(some)
    for place, row in some.iterrows():
        log_df = 0.0
        for line in lines[(lines.row == place) & (lines.kind == "dependence")].itertuples():
            parents = [parent for parent, child in model.edges if child == line.column]
            plus, minus = (counted_dd(frame, row, line.column, parents, label) for label in ("c000", "c001"))
            assert_close(
                [line.dd_plus, line.dd_minus, line.ddr, line.log_odds], [plus, minus, plus / minus, log(plus / minus)]
            )
            log_df += log(plus / minus)
        shares = [(frame[frame.y == label].drop(columns="y") == row.drop("y")).mean() for label in ("c000", "c001")]
        log_f_nb = log((frame.y == "c000").sum() / (frame.y == "c001").sum()) + np.log(shares[0] / shares[1]).sum()
        assert_close(
            odds.loc[place, ["log_f_nb", "log_df", "log_f_b"]].astype(float), [log_f_nb, log_df, log_f_nb + log_df]
        )


def test_auto_reports_dd_as_the_rows_give_it():
    frame = rows_of({"+": pair(300, 100), "-": pair(150, 450)})
    lines = dnb.train(frame, "y").explain(frame.head(1)).query("kind == 'dependence'").dropna(subset="ddr")
    assert len(lines)
    assert_close(lines[["dd_plus", "dd_minus", "ddr"]], [[1.5, 0.5, 3.0]] * len(lines))


def test_strong_but_even_dependence_gives_a_factor_of_one():
    frame = rows_of({"+": pair(90, 10), "-": pair(180, 20)})
    model = dnb.train(frame, "y", structure="tan", alpha=0)
    assert_close(model.explain(frame.head(1)).query("kind == 'dependence'")[["dd_plus", "dd_minus"]], [[1.8, 1.8]])
    assert_close(model.dependence(frame).log_df, np.zeros(len(frame)))
    analysis = dnb.evaluate(model, frame).dependence
    assert analysis["agreement"] == 1
    assert analysis["verdict"].startswith("Yes")
    assert "evenly" in analysis["verdict"]
    (edge,) = analysis["edges"]
    assert_close([edge["cmi"], edge["decides"]], [0.9 * log(1.8) + 0.1 * log(0.2), 0])


def test_opposite_dependences_cancel():
    def both(first, second):
        return {(*ab, *cd): first[ab] * second[cd] for ab, cd in product(first, second)}

    frame = rows_of({"+": both(pair(3, 1), pair(1, 3)), "-": both(pair(1, 3), pair(3, 1))})
    model = dnb.train(frame, "y", structure="tan", alpha=0, positive="+")
    row = frame.head(1)  # a = b and c = d
    assert_close(sorted(model.explain(row).query("kind == 'dependence'").ddr), [1 / 3, 1, 3])
    assert_close(model.dependence(row).log_df, [0])
    # The two cancel in the rows where both pairs agree or both differ: 3/4 · 1/4 + 1/4 · 3/4 of them.
    assert_close(dnb.evaluate(model, frame).dependence["cancellation"], 3 / 8)


def test_uneven_dependence_flips_the_decision():
    frame = rows_of({"+": pair(90, 10), "-": pair(20, 180)})
    model = dnb.train(frame, "y", structure="tan", alpha=0)
    assert_close(model.dependence(frame.head(1))[["log_f_nb", "log_df", "log_f_b"]], np.log([[0.5, 9, 4.5]]))
    analysis = dnb.evaluate(model, frame).dependence
    flipped = 220 / 600
    assert_close([analysis["agreement"], analysis["edges"][0]["decides"]], [1 - flipped, flipped])
    assert_close([analysis["nb_accuracy"], analysis["accuracy"]], [2 / 3, 0.9])
    assert_close([analysis["log_df"]["0.05"], analysis["log_df"]["0.95"]], [-log(9), log(9)])
    assert analysis["verdict"].startswith("No")


@pytest.fixture(scope="module", params=product(ALL, [2, 4]), ids=str)
def trained(request):
    structure, classes = request.param
    table = chain(rows=3000, classes=classes, missing=0.1)
    noise = np.random.default_rng(1).normal(size=3000)
    frame = added(table, n=noise + (table["y"].to_numpy() == "c001")).to_pandas()
    return dnb.train(frame, "y", structure=structure), frame


def test_the_lines_add_up_to_the_prediction(trained):
    model, frame = trained
    some = frame.head(200).set_axis(range(400, 200, -1)).replace({"x0": {"v000": "never seen"}})
    lines, odds, chances = model.explain(some), model.dependence(some), model.predict_proba(some)
    naive = dnb.train(frame, "y", structure="nb").predict_proba(some)
    for table, name in ((chances, "log_f_b"), (naive, "log_f_nb")):
        assert_close(
            odds[name], [log(table.loc[at, row.plus] / table.loc[at, row.minus]) for at, row in odds.iterrows()]
        )
    assert_close(lines.groupby("row").log_odds.sum(), odds.log_f_b)
    assert_close(lines[lines.kind.isin(["prior", "naive"])].groupby("row").log_odds.sum(), odds.log_f_nb)
    assert lines.index.unique().tolist() == some.index.tolist()
    if len(model.classes) > 2:
        ranked = np.array(model.classes)[np.argsort(-chances.to_numpy(), axis=1, kind="stable")]
        assert odds[["plus", "minus"]].to_numpy().tolist() == ranked[:, :2].tolist()


def test_any_two_classes_can_be_compared(trained):
    model, frame = trained
    first, last = model.classes[0], model.classes[-1]
    chances, lines = model.predict_proba(frame.head(50)), model.explain(frame.head(50), between=(first, last))
    assert_close(lines.groupby("row").log_odds.sum(), np.log(chances[first] / chances[last]))


def test_the_command_shows_names_and_ranges(tmp_path):
    table = {"town": ["[red]Oslo", "Rome"] * 20, "age": [10, 30] * 20, "y": ["a", "b"] * 20}
    write(tmp_path / "in/0.parquet", table, row_group_size=7)
    write(tmp_path / "in/1.parquet", {"town": [None], "age": [99], "y": ["b"]})
    run("train", tmp_path / "in", "--target", "y", "--structure", "tan", "--out", tmp_path / "m")
    explain = ["explain", tmp_path / "m", tmp_path / "in", "--row"]
    shown = run(*explain, 22).stdout
    assert all(text in shown for text in ("predicted 'a'", "[red]Oslo", "< 20", "log f_nb", "log DF"))
    assert shown.index("net effect") < shown.index("naive evidence")
    found = json.loads(run(*explain, 40, "--json").stdout)
    lines, net = found["lines"], found["contributions"]
    assert {one["column"]: one["value"] for one in net} == {"age": 99, "town": None}
    assert_close(found["intercept"] + sum(one["log_odds"] for one in net), found["log_f_b"])
    assert [(line["value"], line["ddr"]) for line in lines[1:]] == [(">= 60", None), *[("(missing)", None)] * 2]
    assert_refused(invoke(*explain, 41), "no row 41")
    assert_refused(invoke(*explain, 0, "--between", "a", "z"), "'z'", "not a class")


@pytest.mark.parametrize("structure", ["auto", "nb"])
def test_a_column_that_gives_the_label_away_is_pointed_out(structure, caplog):
    table = chain(rows=2000)
    left = table["y"].to_numpy() == "c001"
    table = added(table, left_on=np.where(left, np.arange(2000.0), np.nan), id=np.arange(2000).astype(str))
    described = dnb.train(table, "y", structure=structure).inspect()
    assert described["giveaways"] == ["left_on"]
    assert "'left_on' alone gives the label away" in caplog.text


def test_inspect_ranks_by_effect():
    frame = rows_of({"+": pair(90, 10), "-": pair(20, 180)}).assign(c="same")
    described = dnb.train(frame, "y", structure="tan", alpha=0).inspect()
    assert [column["name"] for column in described["columns"]] == ["a", "b", "c"]
    assert_close([edge["effect"] for edge in described["edges"]], [log(9), 0])


def test_the_command_shows_values_as_they_were_written_and_no_progress(tmp_path, caplog):
    frame = pd.DataFrame({"use": np.float32([0.36, 0.7] * 5), "town": ["(missing)", "Oslo"] * 5, "y": [0, 1] * 5})
    frame.to_parquet(tmp_path / "in")
    dnb.train(frame, "y", structure="nb").save(tmp_path / "m")
    found = run("explain", tmp_path / "m", tmp_path / "in", "--row", 0)
    net_effects = found.stdout.partition("The same sum")[0].split()
    assert {"0.36", "'(missing)'"} <= set(net_effects)
    assert "Predicting" not in found.stderr + caplog.text
