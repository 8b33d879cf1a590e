"""Write python.md from the docstrings of the public API. `make docs` runs this."""

import inspect
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from textwrap import dedent
from typing import Any

import dnb
from dnb import options
from dnb.api.arguments import described

PAGE = Path(__file__).with_name("python.md")

# Many functions take all of one of these groups, which the page therefore describes once.
_SHARED = {
    "Model options": options.ModelOptions,
    "Time and key options": options.RoleOptions,
    "Decision options": options.DecisionOptions,
    "Text file options": options.TextOptions,
    "Date options": options.PeriodOptions,
    "Engine options": options.EngineOptions,
}
_FIRST = ("train", "load", "evaluate", "cross_validate", "score", "explain", "ingest", "local_cluster", "Model")
_INTRODUCTION = """\
<!-- `make docs` writes this page from the docstrings. Edit those, and not this file. -->

# Python reference

This page describes everything that `import dnb` offers. Train a model with `dnb.train`, and predict with the `Model`
that it returns. For scikit-learn's pipelines and searches, use `dnb.BayesClassifier`. Every example starts from this:

```python
import dnb
import pandas as pd

walks = pd.DataFrame({"sky": ["sun", "rain"] * 4, "wind": [3, 25, 3, 25, 3, 25, 9, 9], "walk": ["yes", "no"] * 4})
walks.to_csv("walks.csv", index=False)
model = dnb.train(walks, "walk", structure="nb")
```

A *record* is one row, as a dict of single values. In the description of an option, brackets hold what applies if you
leave it out. Options that many functions take are described once, under [Shared options](#shared-options)."""


def page() -> str:
    """The whole page, as Markdown."""
    names = [*_FIRST, *(name for name in dnb.__all__ if name not in _FIRST)]
    blocks = [_INTRODUCTION, _table(["name", "what it is for"], _contents(names))]
    for name in names:
        blocks += _entry(f"dnb.{name}", public := getattr(dnb, name), "##")
        for member in _members(public):
            blocks += _entry(f"{name}.{member}", getattr(public, member), "###")
    blocks += [
        "## Shared options",
        "Give these by keyword. [The reference](reference.md) has their command-line flags.",
    ]
    for title, group in _SHARED.items():
        blocks += [f"### {title}", _sections(group)[""], _name_table("option", described(group))]
    return "\n\n".join(blocks) + "\n"


def _contents(names: list[str]) -> Iterator[tuple[str, str]]:
    for name in names:
        yield _link(f"`dnb.{name}`"), _sections(getattr(dnb, name))[""].splitlines()[0]


def _members(public: Any) -> list[str]:
    """A class's own public methods and properties, without those that scikit-learn adds to it."""
    own = vars(public).items() if inspect.isclass(public) else ()
    functions = {name: one.fget if isinstance(one, property) else inspect.unwrap(one) for name, one in own}
    return [
        name
        for name, one in functions.items()
        if not name.startswith("_") and inspect.isfunction(one) and one.__module__ == public.__module__
    ]


def _entry(title: str, public: Any, level: str) -> Iterator[str]:
    sections = _sections(public)
    arguments = _items(sections.get("Args", ""))
    yield f"{level} {title}"
    groups: list[str] = []
    if inspect.isroutine(public) or arguments:
        parameters = [one for one in inspect.signature(public).parameters.values() if one.name != "self"]
        groups = _groups_of({one.name: arguments.get(one.name) for one in parameters if one.kind is one.KEYWORD_ONLY})
        shared = {name for group in groups for name in described(_SHARED[group])}
        arguments = {name: text for name, text in arguments.items() if name not in shared}
        own = [one.replace(annotation=one.empty) for one in parameters if one.name not in shared]
        rest = [inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD)] * bool(groups)
        yield f"`{title}{inspect.Signature([*own, *rest])}`"
    yield sections.pop("")
    if groups:
        arguments["**options"] = ", ".join(map(_link, groups))
    for heading, text in sections.items():
        if heading in ("Args", "Attributes"):
            yield _name_table("argument", arguments) if heading == "Args" else _name_table("attribute", _items(text))
        else:
            yield f"```pycon\n{text}\n```" if heading == "Example" else f"**{heading}:** {text}"


def _groups_of(keywords: Mapping[str, str | None]) -> list[str]:
    return [title for title, group in _SHARED.items() if described(group).items() <= keywords.items()]


def _sections(public: Any) -> dict[str, str]:
    """A docstring's sections by heading, with the opening text under "". The pages that it names become links."""
    text = re.sub(r"\bdocs/([\w-]+\.md)", r"[\1](\1)", inspect.cleandoc(public.__doc__))
    opening, *rest = re.split(r"(?m)^(\w+):\n", text)
    return {"": opening.strip()} | {
        name: dedent(body).strip() for name, body in zip(rest[::2], rest[1::2], strict=True)
    }


def _items(section: str) -> dict[str, str]:
    """The entries of a section such as Args, each of which may go on over indented lines."""
    return {name: " ".join(text.split()) for name, text in re.findall(r"(?m)^(\w+): (.*(?:\n .*)*)", section)}


def _name_table(kind: str, meanings: Mapping[str, str]) -> str:
    return _table([kind, "meaning"], ((f"`{name}`", meaning) for name, meaning in meanings.items()))


def _table(headings: list[str], rows: Iterator[tuple[str, str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [headings, ["---"] * len(headings), *rows])


def _link(heading: str) -> str:
    anchor = re.sub(r"[^\w ]", "", heading).lower().replace(" ", "-")
    return f"[{heading}](#{anchor})"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
