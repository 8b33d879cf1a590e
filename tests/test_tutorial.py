"""The tutorial, and the pages whose examples go on from its files, print what they show."""

import doctest
import re
import shlex
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from tests.support import run, working_in

DOCS = Path(__file__).resolve().parents[1] / "docs"
PAGES = ["auto.md", "evaluation.md", "explanations.md", "reference.md"]

VERSION = r"\b[0-9a-f]{12}\b"
FIGURE = r"(?<![\w.-])-?\d+(?:,\d{3})*(?:\.\d+)?%?(?![\w-])"


def is_close(shown, printed):
    """Another CPU may round its way to a slightly different model."""
    slack = 2 if shown.endswith("%") else 0.02 if "." in shown else 0
    shown, printed = (float(text.rstrip("%").replace(",", "")) for text in (shown, printed))
    return printed == pytest.approx(shown, rel=0.05, abs=slack)


def agrees(shown, printed):
    """Whether the words are the same and the figures are close. A line of `...` stands for any lines."""
    pattern = ""
    for line in filter(None, map(str.strip, shown.splitlines())):
        pattern += r"(?:.*\n)*?" if line == "..." else pattern_of(" ".join(line.split())) + r"\n"
    lines = "".join(" ".join(line.split()) + "\n" for line in printed.splitlines() if line.strip())
    match = re.fullmatch(pattern, lines)
    figures = re.findall(FIGURE, re.sub(VERSION, "", shown))
    return bool(match) and all(is_close(*pair) for pair in zip(figures, match.groups(), strict=True))


def pattern_of(line):
    return VERSION.join(f"({FIGURE})".join(map(re.escape, re.split(FIGURE, part))) for part in re.split(VERSION, line))


class Checker(doctest.OutputChecker):
    def check_output(self, want, got, optionflags):
        return agrees(want, got)


def output_of(command):
    program, *arguments = shlex.split(command, comments=True)
    if program == "dnb":
        return run(*arguments).stdout
    return subprocess.run([program, *arguments], capture_output=True, text=True, check=True).stdout


def follow(page):
    """Do as a page says, and return how many of its outputs were compared."""
    names, compared = {}, 0
    for language, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (DOCS / page).read_text(encoding="utf-8")):
        if language == "python":
            exec(block, names)
        elif language == "toml":
            Path("dnb.toml").write_text(block, encoding="utf-8")
        elif language == "pycon":
            example = doctest.DocTestParser().get_doctest(block, names, page, None, 0)
            assert doctest.DocTestRunner(Checker()).run(example, clear_globs=False).failed == 0
            names, compared = example.globs, compared + 1
        else:
            assert language == "console"
            for step in re.split(r"(?m)^\$ ", block)[1:]:
                command, _, shown = step.partition("\n")
                printed = output_of(command)
                assert agrees(shown, printed), f"{page} is out of date. `{command}` prints:\n{printed}"
                compared += 1
    return compared


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    whole_tables = pd.option_context("display.max_columns", None, "display.width", 200)  # in any terminal
    with working_in(tmp_path_factory.mktemp("tutorial")), whole_tables:
        yield follow("tutorial.md")


def test_the_tutorial_prints_what_it_shows(tutorial):
    assert tutorial >= 10
    assert list(Path("nightly-scores").rglob("*.parquet"))


@pytest.mark.parametrize("page", PAGES)
@pytest.mark.usefixtures("tutorial")
def test_a_page_that_goes_on_from_the_tutorial_prints_what_it_shows(page):
    assert follow(page) >= 1


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("Model 0123456789ab has  1,005 rows.\nmore\nloss 0.51 in 2013-06-07\n", True),
        ("Model 0123456789ab has 1,005 rows.\nloss 0.61 in 2013-06-07\n", False),
        ("Model 0123456789ab has 2,000 rows.\nloss 0.50 in 2013-06-07\n", False),
        ("Model 0123456789ab has 1,000 cells.\nloss 0.50 in 2013-06-07\n", False),
        ("Model 0123456789ab has 1,000 rows.\nloss 0.50 in 2013-06-08\n", False),
        ("Model 0123456789ab has 1,000 rows.\nloss 0.50 in 2013-06-07\nmore\n", False),
    ],
)
def test_only_small_differences_pass(printed, expected):
    assert agrees("Model ba9876543210 has 1,000 rows.\n...\nloss 0.50 in 2013-06-07\n", printed) is expected
