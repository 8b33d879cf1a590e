"""The command line's flags, made from the schema of options."""

import shlex
from collections.abc import Callable, Collection
from dataclasses import MISSING
from typing import Any

import click

from dnb.options import Names, Option, schema

_Decorator = Callable[[Callable[..., None]], Callable[..., None]]

_FLAGS = {"costs": "--cost", "header": "--header/--no-header", "day_first": "--day-first/--month-first"}
_TUPLES: dict[str, dict[str, Any]] = {
    "between": {"nargs": 2, "metavar": "LABEL LABEL"},
    "costs": {
        "type": (str, str, float),
        "multiple": True,
        "metavar": "ACTUAL PREDICTED COST",
        "callback": lambda _, __, costs: (
            {one: {to: cost for of, to, cost in costs if of == one} for one, *_ in costs} or None
        ),
    },
    "prior": {
        "type": (str, float),
        "multiple": True,
        "metavar": "LABEL SHARE",
        "callback": lambda _, __, all_: dict(all_) or None,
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
    if about.choices or about.type in (int, float):
        settings["type"] = click.Choice(about.choices) if about.choices else about.type
    settings |= {"is_flag": True} if about.type is bool else {"multiple": about.type == Names} | _TUPLES.get(name, {})
    default = f"  [default: {about.default}]" if about.default and about.default is not MISSING else ""
    text = about.description + " Repeatable." * settings.get("multiple", False) + default
    return click.option(_flags(name), *["--cv"] * (name == "folds"), name, help=text, **settings)
