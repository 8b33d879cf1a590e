import html
import re

import numpy as np
import pyarrow as pa
import pytest

import dnb
from tests.pipeline.support import Pipeline, assert_ended, rows
from tests.report.browser import chromium
from tests.support import added, assert_refused, chain, invoke, proba, run, write

MARKUP = "</style><img src=x onerror=\"document.title='run'\"><b>"
PHONE = {"width": 360, "height": 700, "phone": True}


def page_of(model, table, folder, **options):
    dnb.evaluate(model, table, report=folder / "report.html", **options)
    return (folder / "report.html").read_text()


def words_of(page):
    return " ".join(html.unescape(re.sub(r"(?s)<style>.*?</style>|<[^>]*>", " ", page)).replace("−", "-").split())


def sections_of(page):
    return re.findall(r'<section id="(\w+)"', page)


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """A report with every section, whose names are markup or have nowhere to break."""
    table, folder = chain(rows=2000), tmp_path_factory.mktemp("report")
    labels = pa.array([MARKUP if label == "c001" else "W" * 90 for label in table["y"].to_pylist()])
    table = added(table, y=labels, x3=labels.take([*range(1, 2000), 0])).rename_columns({"x0": MARKUP, "x1": "W" * 90})
    page_of(dnb.train(table, "y", structure="tan"), table, folder, by="x3")
    return folder / "report.html"


def test_names_stay_text_and_nothing_else_is_loaded(tab, awkward):
    tab.open(awkward)
    assert len(tab.value("[...document.querySelectorAll('h2')].map(one => one.innerText)")) == 8
    assert f"{MARKUP} importance" in tab.value("document.body.innerText")
    assert tab.value("[document.title, document.images.length, document.scripts.length]") == ["y: dnb report", 0, 0]
    requests = [event["params"] for event in tab.events if event.get("method") == "Network.requestWillBeSent"]
    assert [one["request"]["url"] for one in requests] == [awkward.as_uri()]


def test_on_a_phone_it_fits_and_a_swipe_over_a_chart_scrolls(tab, awkward):
    tab.open(awkward, **PHONE)
    assert tab.value("document.documentElement.scrollWidth") == PHONE["width"]
    before = tab.value("document.querySelector('svg').scrollIntoView({block: 'center'}); scrollY")
    assert tab.value("document.elementFromPoint(180, 350).closest('svg') !== null")
    tab.swipe_up(180, 350, 200)
    assert tab.value("scrollY") > before + 100


@pytest.mark.parametrize("screen", [{}, PHONE], ids=["desktop", "phone"])
def test_no_bar_leaves_its_cell(tab, awkward, screen):
    tab.open(awkward, **screen)
    edges = "[one, one.parentNode].map(part => part.getBoundingClientRect()).flatMap(box => [box.left, box.right])"
    left, right, start, end = np.array(tab.value(f"[...document.querySelectorAll('.bar i')].map(one => {edges})")).T
    assert (right - left).max() > 25
    assert ((left > start - 1) & (right < end + 1)).all()


def test_it_prints_within_the_width_of_a_page(tab, awkward):
    tab.open(awkward, width=700)
    assert 3 <= len(re.findall(rb"/Type /Page\b", tab.pdf())) <= 8
    tab.call("Emulation.setEmulatedMedia", media="print")
    overflow = tab.value("document.documentElement.scrollWidth - document.documentElement.clientWidth")
    tab.call("Emulation.setEmulatedMedia", media="")
    assert overflow == 0


def test_a_shape_is_what_the_model_predicts(tmp_path):
    """Small gains speak against the class, though gains as a whole speak for it."""
    rng = np.random.default_rng(0)
    gain = rng.integers(1, 41, 20_000) * (rng.random(20_000) < 0.4)
    chance = np.select([gain > 10, gain > 0], [0.6 + 0.3 * np.sin(gain), 0.02], 0.2)
    table = pa.table({"gain": gain, "y": rng.random(20_000) < chance})
    model = dnb.train(table, "y")
    tips = re.findall(r"<title>([^<]*): ([-+][\d.]+)</title>", page_of(model, table, tmp_path))
    chances = proba(model, table)
    log_odds = np.log(chances[:, 1] / chances[:, 0])
    assert len(tips) > 12
    for label, shown in tips:
        own = log_odds[gain == int(re.search(r"\d+", label)[0])]
        assert float(shown) == pytest.approx(own[0] - log_odds.mean(), abs=0.011)


def test_words_are_the_strongest_with_the_evidence_that_the_model_gives_them(tmp_path):
    rng = np.random.default_rng(0)
    label = rng.random(2000) < 0.2
    filler = [" ".join(f"word{one}" for one in some) for some in rng.integers(40, size=(2000, 6))]
    texts = [
        text + (" prize" if spam else " lunch") * (at % 20 == 0)
        for at, (text, spam) in enumerate(zip(filler, label, strict=True))
    ]
    table = pa.table({"text": texts, "y": label})
    model = dnb.train(table, "y", structure="nb", text="text")
    shown = re.findall(r"(\w+) [\d.]+% ([-+]\d\.\d\d)", words_of(page_of(model, table, tmp_path)))
    assert (shown[0][0], shown[-1][0], len(shown)) == ("prize", "lunch", 30)
    for word, log_odds in shown:
        alone, without = (np.diff(np.log(proba(model, pa.table({"text": [text]}))))[0, 0] for text in (word, "?"))
        assert float(log_odds) == pytest.approx(alone - without, abs=0.006)


def test_a_pair_is_shown_value_against_value(tmp_path):
    rng = np.random.default_rng(0)
    first, second = rng.integers(2, size=(2, 4000))
    columns = {"door": np.array(["open", "shut"])[first], "lamp": np.array(["off", "on"])[second]}
    table = pa.table({**columns, "y": (first == second) ^ (rng.random(4000) < 0.1)})
    words = words_of(page_of(dnb.train(table, "y", structure="tan"), table, tmp_path))
    cells = re.search(r"off on open (\S+) (\S+) shut (\S+) (\S+)", words).groups()
    assert list(map(float, cells)) == pytest.approx(np.log(9) * np.array([1, -1, -1, 1]), abs=0.2)


def test_it_has_the_terminals_notes_and_no_empty_section(tmp_path):
    dnb.train({"x": list("pppq"), "y": list("aaab")}, "y", structure="nb").save(tmp_path / "m")
    data = write(tmp_path / "a.parquet", {"x": ["p", "q", "p", "p", "new"], "y": ["a", "b", None, "other", "a"]})
    output = run("evaluate", tmp_path / "m", data, "--report", tmp_path / "r.html").stdout
    notes = output.partition("Evaluated on")[2].splitlines()[1:4]
    page = (tmp_path / "r.html").read_text()
    assert ["no label" in notes[0], "never saw" in notes[1], "'x'" in notes[2]] == [True] * 3
    assert " ".join(notes) in words_of(page)
    assert sections_of(page) == ["quality", "threshold", "columns", "drift"]


def test_it_states_the_constraints_and_marks_the_column_that_drifted(tmp_path):
    rng = np.random.default_rng(0)
    use, gain = rng.random(2000), rng.lognormal(7, 1, 2000) * (rng.random(2000) < 0.05)
    table = pa.table({"use": use, "gain": gain, "y": rng.random(2000) < use})
    model = dnb.train(table, "y", increasing="use", max_interaction=1)
    words = words_of(page_of(model, added(table, gain=gain * 100), tmp_path))
    assert "The probability of True never falls as 'use' grows. It is additive" in words
    assert re.search(r"1 column is beyond what chance alone gives.* drift gain ", words)


def test_rows_of_one_class_have_a_report(tmp_path):
    table = chain()
    page = page_of(
        dnb.train(table, "y", structure="tan"), table.filter(np.array(table["y"]) == "c000"), tmp_path, by="x0"
    )
    assert "threshold" not in sections_of(page)
    assert "ROC AUC How often a row of the class outranks another. Higher is better. –" in words_of(page)


def test_many_classes_and_columns_stay_small_and_name_the_confusions(tmp_path):
    rng = np.random.default_rng(0)
    code, names = np.arange(3000) % 100, np.array([f"{'a long name ' * 20}{at}" for at in range(100)])
    table = pa.table({**{f"x{at}": names[(code + at) % 100] for at in range(60)}, "y": names[code]})
    mistaken = added(table, y=names[np.where((code == 7) & (rng.random(3000) < 0.5), 8, code)])
    page = page_of(dnb.train(table, "y", structure="nb"), mistaken, tmp_path)
    assert len(page.encode()) < 500_000
    assert re.search(r"actual → predicted rows of the class [a-z …]+ 8 → [a-z …]+ 7 ", words_of(page))


def test_a_nights_report_shows_the_replaced_model_and_the_drift(tmp_path):
    def drifting(number):
        return added(table := rows(number, 1000), x3=np.where(np.arange(1000) % 2 * (number == 9), "v000", table["x3"]))

    pipeline = Pipeline(tmp_path)
    for days in range(8), range(8, 10):
        pipeline.put_days(days, drifting)
        assert_ended(pipeline.run(), "published")
    folder = pipeline.store / "models/versions" / pipeline.registry.head().find(2).folder
    words = words_of((folder / "report.html").read_text())
    assert "this model replaced model baseline" in words
    assert f"{pipeline.document(2)['current_evaluation']['brier']:.4f}" in words
    assert "current" not in words
    assert re.search(r"column period distance x3 \S*2024-01-10", words)


def test_a_report_replaces_only_a_report(tmp_path):
    data = write(tmp_path / "a.parquet", chain())
    dnb.train(data, "y", structure="nb").save(tmp_path / "m")
    for _ in range(2):
        dnb.evaluate(tmp_path / "m", data, report=tmp_path / "report.html")
    assert_refused(invoke("evaluate", tmp_path / "m", data, "--report", data), "not a dnb report")


def test_notebooks_show_models_and_evaluations_as_escaped_html():
    table = chain().rename_columns({"x0": MARKUP})
    model = dnb.train(table, "y", structure="nb")
    result = dnb.evaluate(model, table, by=MARKUP)
    for view in model._repr_html_(), result._repr_html_():
        assert "&lt;/style&gt;" in view
        assert "<img" not in view
    older = dnb.Evaluation({key: result[key] for key in result.keys() - {"intervals", "ks", "by", "segments"}})
    for one in result, older:
        assert f"{result.log_loss:.4f}" in one._repr_html_()


def test_a_pair_of_columns_that_are_nearly_always_missing_is_shown(tmp_path):
    known = [(a, b, int(a != b)) for a in "pq" for b in "pq"] * 10
    a, b, y = zip(*known, *[(None, None, 0), (None, None, 1)] * 20_000, strict=True)
    table = pa.table({"a": a, "b": b, "y": y})
    words = words_of(page_of(dnb.train(table, "y", structure="tan", alpha=1), table, tmp_path))
    assert f"p q p {-np.log(11):+.2f} {np.log(11):+.2f} q {np.log(11):+.2f} {-np.log(11):+.2f}" in words
