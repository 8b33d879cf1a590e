import doctest
import os
import re
import shlex
import sys
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient

import dnb
from tests.support import added, chain, run, write

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readmes_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = added(chain(), customer_id=range(600)).rename_columns({"y": "churned"})
    for name in ("customers", "held-out", "today"):
        write(tmp_path / name / "part.parquet", table)
    commands = [line for block in examples("README.md", "sh") for line in block.splitlines() if line.startswith("dnb ")]
    assert len(commands) >= 3
    for command in commands:
        run(*shlex.split(command, comments=True)[1:])
    assert (tmp_path / "scores/_SUCCESS").exists()


@pytest.mark.parametrize("page", ["README.md", "docs/tools.md"])
def test_the_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(examples(page, "python")), names)
    assert len(names["model"].classes) == 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_nothing_installs_by_name(page):
    text = page.read_text()
    assert [link for link in re.findall(r"\]\((?!http)([^)#]+)", text) if not (page.parent / link).exists()] == []
    assert not re.search(r"pip install ['\"]?dnb(-bayes)?(?![-/\w]|.* @ )", text)
    assert page.name == "README.md" or f"docs/{page.name}" in PAGES[0].read_text()


@pytest.mark.parametrize("name", sorted(path.name for path in ROOT.glob("notebooks/*.ipynb")))
def test_the_notebook_runs(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for variable in ("IPYTHONDIR", "PREFECT_HOME"):
        monkeypatch.setenv(variable, str(tmp_path))
    notebook = nbformat.read(ROOT / "notebooks" / name, 4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    assert sum(bool(cell.get("outputs")) for cell in notebook.cells) >= 2


def public_objects():
    found = {name: getattr(dnb, name) for name in dnb.__all__ if name not in ("DnbError", "ScoreSummary")}
    return found | {f"Model.{name}": one for name, one in vars(dnb.Model).items() if callable(one) and name[0] != "_"}


@pytest.mark.parametrize("name", public_objects())
def test_the_example_in_a_public_docstring_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    walks = pd.DataFrame({"sky": ["sun", "rain"] * 4, "wind": [3, 25, 3, 25, 3, 25, 9, 9], "walk": ["yes", "no"] * 4})
    walks.to_csv("walks.csv", index=False)
    names = {"dnb": dnb, "pd": pd, "walks": walks, "model": dnb.train(walks, "walk", structure="nb")}
    example = doctest.DocTestParser().get_doctest(public_objects()[name].__doc__, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(example)
    assert (failed, attempted > 0) == (0, True)
