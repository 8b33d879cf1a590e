import doctest
import inspect
import re

import dnb
from docs.write_python_reference import PAGE, page

TEXT = PAGE.read_text(encoding="utf-8")


def section(title):
    return re.search(rf"(?ms)^#+ {re.escape(title)}\n(.*?)(?=^#|\Z)", TEXT)[1]


def test_the_page_is_up_to_date():
    assert page() == TEXT, "Run `make docs`."


def test_it_has_every_public_name():
    members = [f"Model.{name}" for name in vars(dnb.Model) if not name.startswith("_")]
    estimator = [f"BayesClassifier.{name}" for name in ("fit", "partial_fit", "predict", "predict_proba")]
    wanted = {*(f"dnb.{name}" for name in dnb.__all__), *members, *estimator}
    assert wanted - set(re.findall(r"(?m)^#+ (.*)", TEXT)) == set()


def test_every_argument_is_described_in_its_entry_or_in_a_group_that_it_links_to():
    for name in "train", "score", "evaluate", "cross_validate", "ingest", "BayesClassifier":
        entry = section(f"dnb.{name}")
        text = entry + "".join(map(section, re.findall(r"\[([\w ]+ options)\]", entry)))
        assert [one for one in inspect.signature(getattr(dnb, name)).parameters if f"| `{one}` |" not in text] == []
    assert TEXT.count("| `separator` |") == 1


def test_its_opening_makes_what_the_examples_use(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search(r"(?s)```python\n(.*?)```", TEXT)[1], names)
    examples = "".join(re.findall(r"(?s)```pycon\n(.*?)```", section("Model.predict_proba") + section("dnb.score")))
    results = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(examples, names, PAGE.name, None, 0))
    assert (results.failed, results.attempted) == (0, 2)
