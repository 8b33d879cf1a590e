"""The arguments of each public function, from which its signature, its docstring and its command are made."""

import re
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial, wraps
from inspect import cleandoc, signature
from typing import Annotated, Any, Concatenate, ParamSpec, TypeVar, get_args

from dnb import options
from dnb.errors import listing
from dnb.options import STRUCTURES, Costs, Location, Names, Option, Prior, Threshold, checked, schema

_Parameters = ParamSpec("_Parameters")
_Arguments = TypeVar("_Arguments")
_Result = TypeVar("_Result")
_Self = TypeVar("_Self")

Data = Annotated[Any, Option("A path or URL of Parquet or text; or a pandas, Polars, Arrow, Dask or Spark table.")]
ModelOrPath = Annotated[Any, Option("A `Model`, or a path or URL from which `dnb.load` reads one.")]
Between = Annotated[
    Sequence[Any] | None,
    Option("The two classes to compare (the positive class and the other; with more classes, each row's top two)."),
]


@dataclass(eq=False)
class Rows(options.TextOptions):
    """The arguments of a method that reads rows."""

    data: Data


@dataclass(eq=False)
class Compare(Rows):
    """The arguments of `Model.contributions`, `Model.explain` and `Model.dependence`."""

    between: Between = None


@dataclass(eq=False)
class Reasons(Rows):
    """The arguments of `Model.reasons`."""

    n: Annotated[int, Option("How many reasons to give for each row.", "N", limits=(1, 100))] = 3


@dataclass(eq=False)
class Effects:
    """The arguments of `Model.effects`."""

    between: Annotated[
        Sequence[Any] | None, Option("Give the log-odds of one of these two classes against the other.")
    ] = None


@dataclass(eq=False)
class Job(options.EngineOptions, options.PeriodOptions, Rows):
    """The arguments of `Model.update`, and of every job that makes passes over rows."""


@dataclass(eq=False)
class Train(options.TrainOptions, Job):
    """The arguments of `train`."""


@dataclass(eq=False)
class _OfModel:
    model: ModelOrPath


@dataclass(eq=False)
class Score(options.DecisionOptions, options.ScoreOptions, Job, _OfModel):
    """The arguments of `score`."""

    out: Annotated[Location | None, Option("The folder to write Parquet into.", "DIR")] = None
    overwrite: Annotated[bool, Option("Replace earlier scores in that folder.")] = field(default=False, kw_only=True)


@dataclass(kw_only=True, eq=False)
class _BySegment:
    by: Annotated[str | None, Option("Also give the metrics for each value or period of this column.", "COL")] = None


@dataclass(kw_only=True, eq=False)
class Evaluate(_BySegment, options.DecisionOptions, options.UnseenOptions, options.WeightOptions, Job, _OfModel):
    """The arguments of `evaluate`."""

    report: Annotated[Location | None, Option("Also write a report to this HTML file.", "FILE.html")] = None


@dataclass(eq=False)
class CrossValidate(
    _BySegment, options.DecisionOptions, options.RoleOptions, options.WeightOptions, options.ModelOptions, Job
):
    """The arguments of `cross_validate`."""

    target: Annotated[str | None, Option("The column to predict, unless a model names it.", "COL")] = None
    _: KW_ONLY
    folds: Annotated[int, Option("The number of folds.", "N", limits=(2, 100))] = 5
    structure: Annotated[Names, Option("The structures to compare (auto).", choices=STRUCTURES)] = ()
    model: Annotated[Any, Option("A model, or where to load one, whose options hold unless others are given.")] = None


@dataclass(kw_only=True, eq=False)
class Explain(Rows, _OfModel):
    """The arguments of `explain`."""

    row: Annotated[int, Option("Which row, counted from 0.", "N")] = 0
    between: Between = None


@dataclass(eq=False)
class Ingest(options.EngineOptions, options.TextOptions):
    """The arguments of `ingest`."""

    source: Annotated[Location, Option("A path, glob or URL of Parquet, CSV or JSON Lines.")]
    dest: Annotated[Location, Option("The folder to write into.")]
    _: KW_ONLY
    target: Annotated[str | None, Option("CSV: the column of labels, if their case is to be settled.", "COL")] = None
    categorical: Annotated[Names, Option("CSV: columns that may mix numbers and text.", "COL")] = ()


@dataclass(eq=False)
class Deciding:
    """The arguments of `Model.deciding`."""

    threshold: Threshold = None
    costs: Costs = None
    prior: Prior = None


@dataclass(eq=False)
class Export:
    """The arguments of `Model.to_sql`."""

    table: Annotated[str, Option("The table to score, as name or schema.name.", "NAME")] = "input"
    dialect: Annotated[str, Option("Any of sqlglot's dialects, such as bigquery or postgres.", "NAME")] = "duckdb"
    keep: Annotated[Names, Option("Give only these input columns beside the scores.", "COL")] = ()


def takes(
    arguments: Callable[_Parameters, _Arguments],
) -> Callable[[Callable[[_Arguments], _Result]], Callable[_Parameters, _Result]]:
    """Give a function of one dataclass the parameters of that dataclass, checked and documented."""
    return partial(_with_parameters, arguments, 0)


def method_takes(
    arguments: Callable[_Parameters, _Arguments],
) -> Callable[[Callable[[_Self, _Arguments], _Result]], Callable[Concatenate[_Self, _Parameters], _Result]]:
    """Do for a method what `takes` does for a function."""
    return partial(_with_parameters, arguments, 1)


def _with_parameters(arguments: Any, leading: int, function: Callable[..., Any]) -> Callable[..., Any]:
    own, parameters = signature(function), signature(arguments)
    positional = [name for name, one in parameters.parameters.items() if one.kind is not one.KEYWORD_ONLY]
    required = {name for name, one in parameters.parameters.items() if one.default is one.empty}

    @wraps(function)
    def call(*values: Any, **named: Any) -> Any:
        if not named and len(values) == leading + 1 and required == {"data"}:  # One record cannot wait for checks.
            return function(*values[:leading], arguments(values[leading]))
        by_name = dict(zip(positional, values[leading:], strict=False), **named)
        if len(by_name) < len(values) - leading + len(named) or not required <= by_name.keys():
            parameters.bind(*values[leading:], **named)  # This raises Python's usual TypeError.
        return function(*values[:leading], checked(arguments, by_name))

    typed = [one.replace(annotation=get_args(one.annotation)[0]) for one in parameters.parameters.values()]
    vars(call)["__signature__"] = own.replace(parameters=[*list(own.parameters.values())[:leading], *typed])
    call.__annotations__ = {one.name: one.annotation for one in typed} | {"return": own.return_annotation}
    call.__doc__ = with_parameters_documented(function.__doc__, arguments)
    return call


def with_parameters_documented(docstring: str | None, arguments: Any) -> str:
    """A docstring with an `Args` section, made from the schema, in front of its `Returns` or `Attributes`."""
    meanings = described(arguments)
    lines = "".join(f"    {name}: {meanings[name]}\n" for name in signature(arguments).parameters)
    return re.sub(r"(?m)^(?=Returns:|Attributes:)", lambda _: f"Args:\n{lines}\n", cleandoc(docstring or ""), count=1)


def described(arguments: Any) -> dict[str, str]:
    """What a docstring says of each option of a class."""
    return {
        name: one.description + (f" One of {listing(one.choices)}." if one.choices else "")
        for name, one in schema(arguments).items()
    }
