"""The command line's flags, made from the schema of options."""

import shlex
from collections.abc import Callable, Collection, Iterable
from dataclasses import MISSING
from typing import Any

import click

from dnb.options import Names, Option, schema

_Decorator = Callable[[Callable[..., None]], Callable[..., None]]

_FLAGS = {"costs": "--cost", "header": "--header/--no-header", "day_first": "--day-first/--month-first"}
_ALIASES = {"folds": ["--cv"]}
_TUPLES: dict[str, dict[str, Any]] = {
    "between": {"nargs": 2, "metavar": "LABEL LABEL"},
    "costs": {
        "type": (str, str, float),
        "multiple": True,
        "metavar": "ACTUAL PREDICTED COST",
        "callback": lambda _, __, costs: _costs_by_class(costs),
    },
    "prior": {
        "type": (str, float),
        "multiple": True,
        "metavar": "LABEL SHARE",
        "callback": lambda _, __, shares: dict(shares) or None,
    },
}

as_json = click.option("--json", "as_json", is_flag=True, help="Print everything, as JSON.")


def as_flag(name: str, value: Any = None) -> str:
    """An option as the command line spells it, such as `--no-header` or `--decimal ,`."""
    flag = _flags(name).split("/")[-1 if value is False else 0]
    return flag if value is None or isinstance(value, bool) else f"{flag} {shlex.quote(str(value))}"


def flags_of(*arguments: type, required: Collection[str] = (), but: Collection[str] = ("model", "data")) -> _Decorator:
    """Give a command a flag for each option of some classes. A flag that is not typed gives None."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for name, about in reversed({name: about for one in arguments for name, about in schema(one).items()}.items()):
            if name not in but:
                command = _option(name, about, name in required)(command)
        return command

    return decorate


def _flags(name: str) -> str:
    return _FLAGS.get(name, "--" + name.replace("_", "-"))


def _option(name: str, about: Option, required: bool) -> _Decorator:
    settings: dict[str, Any] = {"metavar": about.metavar, **({"required": True} if required else {"default": None})}
    if about.choices:
        settings["type"] = click.Choice(about.choices)
    elif about.type in (int, float):
        settings["type"] = about.type
    if about.type is bool:
        settings["is_flag"] = True
    else:
        settings |= {"multiple": about.type == Names, **_TUPLES.get(name, {})}

    text = f"{about.description} Repeatable." if settings.get("multiple") else about.description
    if about.default and about.default is not MISSING:
        text += f"  [default: {about.default}]"
    return click.option(_flags(name), *_ALIASES.get(name, ()), name, help=text, **settings)


def _costs_by_class(costs: Iterable[tuple[str, str, float]]) -> dict[str, dict[str, float]] | None:
    by_class: dict[str, dict[str, float]] = {}
    for actual, predicted, cost in costs:
        by_class.setdefault(actual, {})[predicted] = cost
    return by_class or None
