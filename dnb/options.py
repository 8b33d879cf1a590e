"""The one schema of options, which gives the command line, the Python signatures, the config and the estimator.

Each option is a field of a dataclass, annotated with its help and its limits. A default in
brackets is what None stands for. An interface inherits the ones it takes.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from datetime import date
from functools import cache
from itertools import combinations, product
from math import inf, isfinite
from numbers import Integral, Real
from typing import Annotated, Any, TypeVar, cast, get_args

from dnb.errors import DnbError, listing, option, suggestion

STRUCTURES = ("auto", "nb", "tan", "kdb")
DEFAULT_ALPHA, DEFAULT_K, DEFAULT_MAX_VALUES = 1.0, 2, 100_000

_K = 0, 6  # A family's cells are numbered in 63 bits.

Location = str | os.PathLike[str]
Moment = str | date
Names = str | Sequence[Any]

_Options = TypeVar("_Options")


@dataclass(frozen=True)
class Option:
    """What the schema says of an option."""

    help: str
    metavar: str | None = None  # COL marks the names of columns.
    choices: Sequence[str] = ()
    limits: tuple[float, float] | None = None
    structures: Sequence[str] = STRUCTURES  # those that it applies to
    type: Any = None  # `schema` fills this in, less any `| None`
    default: Any = None  # and this

    @property
    def description(self) -> str:
        """The help, with the structures that the option is for."""
        return self.help if self.structures == STRUCTURES else f"{self.help} For {', '.join(self.structures)} only."


Structure = Annotated[str, Option("Which dependences between columns to learn.", choices=STRUCTURES)]
Threshold = Annotated[float | None, Option("Predict the positive class from this probability up.", "P", limits=(0, 1))]
Costs = Annotated[
    Mapping[Any, Mapping[Any, float]] | Sequence[Sequence[float]] | None,
    Option("Predict the class of least expected cost. A mistake that is not named costs 1."),
]
Prior = Annotated[
    Mapping[Any, float] | Sequence[float] | None,
    Option("Each class's share where the model will be used (as in training)."),
]


@dataclass(kw_only=True, eq=False)
class ModelOptions:
    """Which columns a model learns from, and how."""

    k: Annotated[int | None, Option("The most parents of a column (2).", "N", limits=_K, structures=["kdb"])] = None
    alpha: Annotated[
        float | None,
        Option("The smoothing, added to every count (1).", "A", limits=(0, inf), structures=STRUCTURES[1:]),
    ] = None
    root: Annotated[str | None, Option("The root of the tree (the first by name).", "COL", structures=["tan"])] = None
    max_size: Annotated[
        int | None,
        Option("The most numbers that the model's tables may hold.", "N", limits=(1, inf), structures=["auto"]),
    ] = None
    max_interaction: Annotated[
        int | None,
        Option("The most columns in one term. At 1 the model is additive.", "N", limits=(1, inf), structures=["auto"]),
    ] = None
    increasing: Annotated[
        Names, Option("The positive class never gets less likely as these columns rise.", "COL", structures=["auto"])
    ] = ()
    decreasing: Annotated[
        Names, Option("The positive class never gets more likely as these columns rise.", "COL", structures=["auto"])
    ] = ()
    feature: Annotated[Names, Option("Use only these columns.", "COL")] = ()
    ignore: Annotated[Names, Option("Do not use these columns.", "COL")] = ()
    categorical: Annotated[Names, Option("Take the values of these columns as categories.", "COL")] = ()
    numeric: Annotated[Names, Option("Take the values of these columns as numbers.", "COL")] = ()
    text: Annotated[Names, Option("Take these columns as free text, and learn from their words.", "COL")] = ()
    positive: Annotated[Any, Option("The class of interest (1 or true, or else the rarer of two).", "LABEL")] = None
    max_values: Annotated[
        int | None,
        Option(f"Pool a column's rare values past this many ({DEFAULT_MAX_VALUES:,}).", "N", limits=(1, inf)),
    ] = None


@dataclass(kw_only=True, eq=False)
class RoleOptions:
    """The columns that say which rows are related."""

    time: Annotated[str | None, Option("When each row happened. Give it if you will predict the future.", "COL")] = None
    key: Annotated[str | None, Option("Whom each row is about, such as a customer with several rows.", "COL")] = None


@dataclass(kw_only=True, eq=False)
class WeightOptions:
    """How much each row counts."""

    sample_weight: Annotated[str | None, Option("A column that says how much each row counts.", "COL")] = None


@dataclass(kw_only=True, eq=False)
class RuleOptions:
    """How probabilities become a prediction."""

    threshold: Threshold = None
    costs: Costs = None


@dataclass(kw_only=True, eq=False)
class DecisionOptions(RuleOptions):
    """The decision rule, and the prior that it starts from."""

    prior: Prior = None


@dataclass(kw_only=True, eq=False)
class TextOptions:
    """How to read text files. What is not given is found from the file, or else is as it was in training."""

    header: Annotated[bool | None, Option("CSV: whether the first row names the columns.")] = None
    separator: Annotated[str | None, Option("CSV: the character between the columns, or tab.", "CHAR")] = None
    encoding: Annotated[str | None, Option("CSV and JSON Lines: such as utf-8 or shift-jis.", "NAME")] = None
    decimal: Annotated[str | None, Option("CSV: the decimal mark.", choices=[".", ","])] = None
    day_first: Annotated[bool | None, Option("Whether a date such as 01/02/2024 starts with the day.")] = None
    label_case: Annotated[str | None, Option("CSV: whether Yes and yes differ.", choices=["keep", "lower"])] = None


@dataclass(kw_only=True, eq=False)
class PeriodOptions:
    """Which dates to use."""

    since: Annotated[Moment | None, Option("The first date to use, by date partition or time column.", "DATE")] = None
    until: Annotated[Moment | None, Option("The last date to use.", "DATE")] = None


@dataclass(kw_only=True, eq=False)
class EngineOptions:
    """Where a job runs."""

    engine: Annotated[str | None, Option("What runs the job (as the data suggests).", choices=["dask", "spark"])] = None
    cluster: Annotated[Any, Option("A Dask or Spark address, client or session (this machine).", "ADDRESS")] = None


@dataclass(kw_only=True, eq=False)
class UnseenOptions:
    """What to do about a column whose coding seems to have changed."""

    allow_unseen: Annotated[bool, Option("Go on though nearly all of a column's values are new.")] = False


@dataclass(kw_only=True, eq=False)
class ScoreOptions(UnseenOptions):
    """What goes into the scores."""

    keep: Annotated[Names, Option("Copy these input columns into the scores.", "COL")] = ()
    reasons: Annotated[int, Option("Add this many of each row's strongest reasons.", "N", limits=(0, 100))] = 0


@dataclass(eq=False)
class TrainOptions(TextOptions, DecisionOptions, RoleOptions, WeightOptions, ModelOptions):
    """Everything that decides which model is learned from some rows."""

    target: Annotated[str, Option("The column to predict. Rows without a label are reported and left out.", "COL")]
    structure: Structure = field(default="auto", kw_only=True)

    def named(self, name: str) -> Sequence[str]:
        """The columns that an option names."""
        value = getattr(self, name)
        return [value] if isinstance(value, str) else value or []

    def recorded(self) -> dict[str, Any]:
        """The options that were given, as JSON holds them."""

        def plain(value: Any) -> Any:
            if isinstance(value, Mapping):
                return {str(key): plain(one) for key, one in value.items()}
            if isinstance(value := value.tolist() if hasattr(value, "tolist") else value, list | tuple):
                return list(map(plain, value))
            return value if isinstance(value, str | int | float) else str(value)

        return dict(plain(given(self)))

    def check_together(self) -> None:
        """Raise if one option contradicts another."""
        for name in given(self):
            if self.structure not in (structures := schema(cast(Any, type(self)))[name].structures):
                raise DnbError(
                    f"{option(name)} does not apply to the structure {self.structure!r}. Leave it out, or set "
                    f"{option('structure')} to {' or '.join(structures)}."
                )
        for exclusive in (
            ("target", "sample_weight", "feature", "ignore"),
            ("categorical", "numeric", "text"),
            ("target", "numeric", "text"),
            ("root", "ignore"),
            *product(("increasing", "decreasing"), ("ignore", "target", "sample_weight", "categorical")),
            ("target", "time", "key"),
        ):
            for first, second in combinations(exclusive, 2):
                if both := sorted(set(self.named(first)) & set(self.named(second))):
                    raise DnbError(f"{option(first)} and {option(second)} both name {listing(both)}. Keep just one.")


@cache
def schema(options: Any) -> dict[str, Option]:
    """The options of a class, by name."""
    found = {}
    for one in fields(options):
        type_, about = get_args(one.type)
        plain = next((simple for simple in (bool, int, float, str) if type_ == simple | None), type_)
        found[one.name] = replace(about, type=plain, default=one.default)
    return found


def given(options: Any) -> dict[str, Any]:
    """The options that differ from their defaults."""
    values = ((name, getattr(options, name), one.default) for name, one in schema(options.__class__).items())
    return {name: one for name, one, usual in values if one is not None and (type(one), one) != (type(usual), usual)}


def checked(options: type[_Options], values: Mapping[str, Any]) -> _Options:
    """Make options from values as people write them: None for a default, and one name for a list of one."""
    known = schema(cast(Any, options))
    for name in values:
        if name not in known:
            raise DnbError(f"There is no option {name!r}. {suggestion(name, list(known))}")
    present = (name for name, value in values.items() if value is not None or known[name].default is MISSING)
    made = options(**{name: _checked_value(name, values[name], known[name]) for name in present})
    if isinstance(made, TrainOptions):
        made.check_together()
    return made


def picked(options: type[_Options], *holders: object) -> _Options:
    """Make options from the attributes of the same names in other objects, such as the tables of a config."""
    names = schema(cast(Any, options))
    return checked(options, {name: getattr(one, name) for one in holders for name in names if hasattr(one, name)})


def _checked_value(name: str, value: Any, about: Option) -> Any:
    if about.type == Names:
        names = (value,) if isinstance(value, str) else tuple(map(str, value))
        return tuple(_checked_value(name, one, replace(about, type=str)) for one in names)
    if about.metavar == "COL":
        if not isinstance(value, str | Integral):
            raise DnbError(f"{option(name)} takes the name of a column, such as 'y', not its values.")
        return str(value)
    if about.choices and value not in about.choices:
        raise DnbError(f"{option(name)} cannot be {value!r}. {suggestion(str(value), about.choices)}")
    if about.limits:
        (least, most), is_whole = about.limits, about.type is int
        is_number = isinstance(value, Integral if is_whole else Real) and isfinite(value)
        if not (is_number and least <= value <= most):
            limits = f"of {least} or more" if most == inf else f"from {least} to {most}"
            raise DnbError(f"{option(name)} is a {'whole' if is_whole else 'finite'} number {limits}, not {value!r}.")
    if name == "separator":
        value = "\t" if value in ("\\t", "tab") else value
        if not (isinstance(value, str) and len(value) == 1 and value.isascii()):
            raise DnbError(f"{option(name)} is one ASCII character, or tab; not {value!r}.")
    return value.tolist() if about.type is not Any and hasattr(value, "tolist") else value
