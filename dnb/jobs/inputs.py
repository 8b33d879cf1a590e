"""Opening DATA for a job, which knows some of the types that text files leave open."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pyarrow as pa

from dnb.data.dates import split_part
from dnb.data.opening import open_source
from dnb.data.periods import Moment
from dnb.data.source import Source
from dnb.data.text.reading import Reading, Wanted
from dnb.jobs.options import TrainOptions
from dnb.jobs.predict import column_types
from dnb.network.network import Network


def open_to_train(data: Any, options: TrainOptions, since: Moment | None = None, until: Moment | None = None) -> Source:
    """The rows to train on."""
    return open_source(data, since, until, options.time, wanted_to_train(options))


def open_to_predict(
    data: Any, network: Network, reading: Reading, since: Moment | None = None, until: Moment | None = None
) -> Source:
    """The rows to apply a network to."""
    return open_source(data, since, until, network.time, wanted_to_predict(network, reading))


def wanted_to_train(options: TrainOptions) -> Wanted:
    """How to read text files for a training."""
    numbers = [*options.numeric, *options.named("sample_weight")]
    types = dict.fromkeys(options.text, pa.string()) | dict.fromkeys(numbers, pa.float64())
    roles = [name for role in ("target", "sample_weight", "time") for name in options.named(role)]
    only = [*options.feature, *_dates_behind(options.feature), *roles] if options.feature else []
    labels = [*options.categorical, *options.named("key")]
    return Wanted(Reading(**options.reading or {}), options.target, types, labels, only, options.ignore)


def wanted_to_predict(network: Network, reading: Reading) -> Wanted:
    """How to read text files for a network: with its types, and unless told otherwise, its case of labels."""
    types, trained = column_types(network), network.facts.options.get("reading", {})
    types = dict.fromkeys(_dates_behind(types), pa.timestamp("us")) | types
    types[network.target.name] = network.classes.type
    reading = replace(reading, label_case=reading.label_case or trained.get("label_case") or "keep")
    return Wanted(reading, network.target.name, types, only=types)


def _dates_behind(names: Iterable[str]) -> list[str]:
    """`day` for a name such as `day.weekday`."""
    return [whole for whole, _ in filter(None, map(split_part, names))]
