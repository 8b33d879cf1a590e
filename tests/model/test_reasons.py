"""What a reason says, and that it is true of its row."""

import re

import numpy as np
import pandas as pd
import pytest

import dnb
from tests.support import assert_close

ROWS = 20_000


@pytest.fixture(scope="module")
def loans():
    rng = np.random.default_rng(0)
    use, late, income = rng.random(ROWS), rng.poisson(0.7, ROWS), np.exp(rng.normal(10, 0.5, ROWS)).round()
    risk = 2.5 * (use >= 0.85) + 0.9 * late - 1.5 * (np.log(income) - 10) - 3
    income = pd.array(np.where(rng.random(ROWS) < 0.05, np.nan, income), "Int64")
    return pd.DataFrame({"use": use, "late": late, "income": income, "bad": risk + rng.logistic(size=ROWS) > 0})


def stated(reasons):
    """Each reason that was given, as its `text`, `column` and `log_odds`, under its row's index."""
    ranks = [reasons.iloc[:, at : at + 3] for at in range(0, reasons.shape[1], 3)]
    return pd.concat(rank.set_axis(["text", "column", "log_odds"], axis=1) for rank in ranks).dropna()


def assert_true_of_their_rows(reasons, frame):
    for (text, column), rows in stated(reasons).groupby(["text", "column"]):
        values = frame.loc[rows.index, [column]].astype(float)
        condition = text.replace("= (missing)", f"!= {column}").replace(" = ", " == ")
        assert values.eval(condition.replace("≤", "<=").replace("≥", ">=")).all(), text


@pytest.mark.parametrize("structure", ["auto", "nb", "tan", "kdb"])
def test_a_number_is_named_by_one_of_six_round_and_true_ranges(loans, structure):
    reasons = dnb.train(loans, "bad", structure=structure).reasons(loans)
    assert_true_of_their_rows(reasons, loans)
    texts = stated(reasons).query("text != 'income = (missing)'").groupby("column").text.unique()
    assert texts.map(len).max() <= 6
    assert any(re.fullmatch(r"use ≥ 0\.8[3-7]", text) for text in texts["use"])
    assert "late = 2" in texts["late"]
    assert all(int(bound) % 100 == 0 for text in texts["income"] for bound in re.findall(r"\d+", text))


@pytest.mark.filterwarnings("error")
def test_infinite_values_get_true_reasons(loans):
    frame = loans.assign(use=np.select([loans.use < 0.1, loans.use >= 0.85], [-np.inf, np.inf], loans.use))
    frame.loc[frame.use == -np.inf, "bad"] = False
    reasons = dnb.train(frame, "bad", structure="nb").reasons(frame)
    assert_true_of_their_rows(reasons, frame)
    assert (reasons.reason_1_column[frame.use == -np.inf] == "use").all()


def test_a_fraction_is_not_called_a_whole_number(loans):
    odd = loans.head(500).assign(late=loans.late.head(500) + np.resize([0, 0.4, 0.6], 500))
    reasons = dnb.train(loans, "bad", structure="nb").reasons(odd)
    assert_true_of_their_rows(reasons, odd)
    assert {"late = 2", "2 ≤ late < 3"} <= set(stated(reasons).text)


@pytest.mark.parametrize("rule", [{"threshold": 0.1}, {"costs": {True: {False: 9}}}], ids=str)
def test_reasons_speak_for_the_decision_that_was_made(loans, rule, tmp_path):
    model = dnb.train(loans, "bad", structure="nb")
    rows = loans[model.predict_proba(loans)[True].between(0.2, 0.45)].reset_index(drop=True)
    reasons, for_bad = model.deciding(**rule).reasons(rows, 1), model.contributions(rows).drop(columns="intercept")
    assert_close(reasons.reason_1_log_odds, for_bad.max(axis=1))
    assert reasons.reason_1_column.tolist() == for_bad.idxmax(axis=1).tolist()
    dnb.score(model, rows, tmp_path / "out", reasons=1, **rule)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out").iloc[:, -3:], reasons)
    assert model.deciding(**rule).reasons(rows.iloc[3].to_dict(), 1) == reasons.iloc[3].to_dict()


@pytest.mark.parametrize("structure", ["auto", "nb"])
def test_a_stop_word_is_never_a_reason_in_any_language(structure):
    rng = np.random.default_rng(0)
    spam = rng.random(3000) < 0.3
    parts = [(0.1, 0.8, "of the"), (0.5, 0.95, "und"), (0.01, 0.4, "prize")]
    texts = [
        " ".join(
            [*(f"w{at}" for at in rng.integers(300, size=4)), *(w for *p, w in parts if rng.random() < p[is_spam])]
        )
        for is_spam in spam.astype(int)
    ]
    frame = pd.DataFrame({"note": texts, "spam": spam})
    found = stated(dnb.train(frame, "spam", text="note", structure=structure).reasons(frame, 5))
    assert set(found.column) == {"note"}
    words = {text.removeprefix("note has ") for text in found.text}
    assert any("prize" in word for word in words)
    assert not words & {"of", "the", "of the", "und", "the und", "(missing)", "(unseen)"}


@pytest.mark.parametrize("word", ["call", "bill", "fire"])
def test_a_telling_word_is_a_reason_however_common_it_is_in_english(word):
    rng = np.random.default_rng(0)
    urgent = rng.random(2000) < 0.3
    has_word = rng.random(2000) < np.where(urgent, 0.9, 0.4)
    notes = [
        f"this is the w{at} {word * has}"
        for at, has in zip(rng.integers(300, size=2000), has_word.tolist(), strict=True)
    ]
    model = dnb.train(pd.DataFrame({"note": notes, "urgent": urgent}), "urgent", text="note", structure="nb")
    assert model.deciding(threshold=0.2).reasons({"note": f"the {word}"}, 1)["reason_1"] == f"note has {word}"


def test_a_part_of_a_date_is_a_reason_of_its_column():
    days = pd.date_range("2024", periods=700)
    model = dnb.train(pd.DataFrame({"day": days.date, "y": days.day_of_week == 6}), "y", structure="nb")
    found = model.reasons({"day": days.date[6]}, 1)
    assert (found["reason_1"], found["reason_1_column"]) == ("day.weekday = Sun", "day")


def test_at_least_one_reason_must_be_asked_for(loans):
    with pytest.raises(dnb.DnbError, match="`n`"):
        dnb.train(loans, "bad", structure="nb").reasons(loans, 0)
