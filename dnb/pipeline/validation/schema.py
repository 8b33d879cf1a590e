"""Whether a model can still read the source, and what to change in the config if it cannot."""

from collections.abc import Iterator

import pyarrow as pa

from dnb.dataset.source import Source
from dnb.dataset.types import Kind, kind_of
from dnb.model.fitted import FittedModel
from dnb.names import folded
from dnb.pipeline.config import Config
from dnb.pipeline.ingest.ingested import Ingested
from dnb.pipeline.ingest.selection import is_used
from dnb.pipeline.outcome import FaultError


def unreadable_columns(model: FittedModel, source: Source, target: str) -> dict[str, str]:
    """The model's columns that the source has dropped or retyped, its target included, and what became of each."""
    types = {model.facts.target.name: model.classes.type, **model.column_types}
    # A model reads as numbers any column that was named in `numeric`, whatever its type then.
    as_then = {
        one.input.column
        for one in model.encoders
        if source.has(one.input.column) and one.input.type == str(source.type_of(one.input.column))
    }
    found = dict(_changes({name: type_ for name, type_ in types.items() if name not in as_then}, source))
    if folded(target) != folded(model.facts.target.name):
        found.setdefault(model.facts.target.name, "is no longer the target")
    return found


def check_schema(current: FittedModel, ingested: Ingested, config: Config) -> None:
    """Raise if the current model can no longer read the source, unless the config shows that this is known."""
    options, source, target = config.train_options(), ingested.source, current.facts.target.name
    if folded(target) != folded(config.target) and source.has(target):
        raise FaultError("schema", f"The store's model predicts {target!r}. Use a new store for a new target.")
    named = {folded(name) for name in (*options.categorical, *options.numeric, *options.text, *config.ingest.accept)}
    for name, change in unreadable_columns(current, source, config.target).items():
        if name == target and folded(name) == folded(config.target) and folded(name) not in named:
            fix = f'To train on the new labels, add "{name}" to `accept` under [ingest].'
        elif name == target or folded(name) in named or not is_used(options, name):
            continue
        elif source.has(name):
            fix = f'To go on, add "{name}" to `categorical`, `numeric` or `ignore` under [train].'
        else:
            fix = f'To go on without it, add "{name}" to `ignore` under [train].'
            for new in ingested.new_columns[:1]:
                way = "numeric" if kind_of(source.type_of(new)) is Kind.NUMBER else "categorical"
                fix += f' If it was renamed to {new!r}, also add "{new}" to `{way}`.'
        raise FaultError("schema", f"Column {name!r}, which the current model uses, {change}. {fix}")


def _changes(types: dict[str, pa.DataType], source: Source) -> Iterator[tuple[str, str]]:
    for name, then in types.items():
        if not source.has(name):
            yield name, "is gone from every file"
            continue
        now, before = kind_of(source.type_of(name)), kind_of(then)
        if now is not before and Kind.EMPTY not in (now, before) and {now, before} != {Kind.TEXT, Kind.STRING_LIST}:
            yield name, f"holds {now.value} now, and held {before.value}"
