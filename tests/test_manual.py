import doctest
import os
import re
import shlex
import sys
import tomllib
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient

import dnb
from dnb.cli import main
from dnb.pipeline.config import load_config
from tests.support import added, chain, invoke, run, write

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)

# The examples on these pages share one table of orders, and are run from top to bottom.
PAGES_ON_ORDERS = (
    *("operation", "incremental", "monitoring", "batch-scoring", "deployment"),
    *("clusters", "stores", "data", "models", "model-format"),
)
NEEDS_A_SERVER = re.compile(r"://|^dnb schedule|^factory =|\bspark\.table|^c\.ClusterConfig", re.MULTILINE)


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


def orders(day, rows=400):
    rng = np.random.default_rng(day)
    category, price = rng.choice(["books", "shoes", "toys"], rows), rng.integers(5, 200, rows)
    returned = rng.random(rows) < 0.05 + 0.4 * (category == "shoes") + price / 1000
    columns = {"order_id": np.arange(rows) + day * 1000, "category": category, "price": price, "returned": returned}
    return pd.DataFrame(columns)


def assert_shown(shown, printed):
    """Each line that a page shows was printed, though its figures and spacing may differ."""

    def loosely(text):
        return re.sub(r"\d[\d.,]*\d|\d", "0", " ".join(text.split()))

    assert [line for line in shown.splitlines() if loosely(line) not in loosely(printed)] == [], printed


class Reader:
    """Follows a page's examples in the working folder, where a day of orders arrives after each run."""

    def __init__(self):
        self.days, self.names, self.config = 0, {}, None
        for _ in range(10):
            self.add_day()
        orders(40).assign(date="2025-03-12").drop(columns="returned").to_csv("new-orders.csv", index=False)
        Path("exports").mkdir()
        orders(41).assign(date="01/03/2025").to_csv("exports/orders.csv", index=False)

    def add_day(self, rows=400):
        self.days += 1
        write(Path(f"orders/date=2025-03-{self.days:02}/part.parquet"), orders(self.days, rows))
        Path(f"orders/date=2025-03-{self.days:02}/_SUCCESS").touch()
        unlabelled = orders(self.days + 1).drop(columns="returned")
        write(Path(f"incoming/date=2025-03-{self.days + 1:02}/part.parquet"), unlabelled)

    def catch_up(self):
        """Have what the first page leaves, which is a config and two versions, and a model file."""
        self.toml(examples("docs/operation.md", "toml")[0])
        self.sh("dnb run dnb.toml\ndnb run dnb.toml\ndnb train orders --target returned --out model.dnb")

    def follow(self, page):
        for language, block in FENCED.findall((ROOT / page).read_text()):
            if language not in ("", "text"):
                getattr(self, language)(block)

    def command(self, line):
        name, *arguments = shlex.split(line, comments=True)[1:]
        if NEEDS_A_SERVER.search(line):
            main.commands[name].make_context(name, arguments)
            return ""
        printed = run(name, *arguments).stdout
        if name == "run":
            self.add_day()
        return printed

    def sh(self, block):
        for line in re.findall(r"^dnb .*", block, re.MULTILINE):
            self.command(line)

    def console(self, block):
        for line, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
            assert_shown(shown, self.command(line))

    def python(self, block):
        code = compile(block, "example", "exec")
        if not NEEDS_A_SERVER.search(block):
            exec(code, self.names)

    def toml(self, block):
        """Save a whole config. Add a part of one to the first page's and run it; only a page's first part stays."""
        config, is_part = Path("dnb.toml"), "target" not in tomllib.loads(block)
        config.write_text(examples("docs/operation.md", "toml")[0] * is_part + block)
        load_config(config)
        if is_part and not NEEDS_A_SERVER.search(block):
            self.command("dnb run dnb.toml")
            self.config = self.config or config.read_text()
            config.write_text(self.config)


@pytest.fixture
def reader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    return Reader()


@pytest.mark.parametrize("name", PAGES_ON_ORDERS)
def test_the_examples_on_orders_run(name, reader):
    if name != "operation":
        reader.catch_up()
    reader.follow(f"docs/{name}.md")


def test_a_short_day_gives_the_error_that_is_shown_and_the_config_below_it_mends_the_run(reader):
    reader.toml(examples("docs/operation.md", "toml")[0])
    reader.command("dnb run dnb.toml")
    reader.add_day(rows=80)
    assert_shown(examples("docs/monitoring.md", "text")[0], invoke("run", "dnb.toml").stderr)
    reader.toml(examples("docs/monitoring.md", "toml")[0])


def anchors(page):
    """What GitHub calls each heading."""
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    def leads_somewhere(link):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!http)([^)]+)\)", FENCED.sub("", page.read_text()))
    assert [link for link in links if not leads_somewhere(link)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_is_listed_and_nothing_installs_by_name(page):
    text = page.read_text()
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
