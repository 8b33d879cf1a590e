"""Reading format 1, which held only counts. Its terms are derived from them on loading."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dnb.counting.counts import Counts
from dnb.counting.labels import ClassCounts, Target
from dnb.counting.tables import ContingencyTable
from dnb.counting.views import Axes, View
from dnb.dataset.inputs import Input, TextFormat
from dnb.model.decision import Decision
from dnb.model.encoders import Encoder, open_vocabularies
from dnb.model.file.arrays import array_reader
from dnb.model.file.checks import check_counts
from dnb.model.file.document import read_coding, read_smoothing
from dnb.model.fitted import FittedModel, TrainingFacts


def from_format_1(document: Mapping[str, Any], members: Mapping[str, bytes]) -> FittedModel:
    """The model of a document in format 1, under the `model_version` that it had then."""
    get, facts, fitted = array_reader(members), document["facts"], document["fitted"]
    options = dict(facts["options"])
    options |= (reading := options.pop("reading", {}))
    text = TextFormat(**reading) if reading else None

    def input_(name: str) -> Input:
        column, part = name.rsplit(".", 1) if name in facts["derived"] else (name, None)
        return Input(name, column, part, text=text)

    def table(entry: Mapping[str, Any], axes: Axes) -> ContingencyTable:
        return ContingencyTable(tuple(views[at].size + 1 for at in axes), get(entry["cells"]), get(entry["counts"]))

    encoders = [Encoder(input_(entry["name"]), read_coding(entry, get)) for entry in document["columns"]]
    views = [View(one["column"], get(one["codes"]), one["size"], one["others"]) for one in document["features"]]
    smoothing: dict[str, Any]
    if fitted is None:
        tables = {(*entry["parents"], entry["child"]): entry for entry in document["families"]}
        smoothing = {"alpha": document["alpha"], "families": [(axes, entry["cmi"]) for axes, entry in tables.items()]}
    else:
        tables = {tuple(entry["features"]): entry for entry in fitted["groups"]}
        chains = [(chain["levels"], chain["weight"]) for chain in fitted["chains"]]
        smoothing = {"chains": chains, "offsets": fitted["bias"], "units": [fitted["row_weight"]] * len(fitted["bias"])}
    rows = facts["rows"], facts["unlabelled"], facts["weightless"]
    counts = Counts(
        ClassCounts(get(document["classes"]), np.array(document["class_counts"], np.float64), *rows),
        open_vocabularies(encoders),
        {at: get(entry["counts"]) for at, entry in enumerate(document["columns"])},
        views,
        {axes: table(entry, axes) for axes, entry in tables.items()},
    )
    check_counts(counts, encoders)

    target, time, key = Target(**document["target"]), document["time"], document["key"]
    inputs = [input_(name) for name in (*target.columns, time, key) if name is not None]
    model = FittedModel.from_counts(
        encoders,
        counts,
        read_smoothing(smoothing),
        Decision(document["positive"], **document["decision"]),
        TrainingFacts(
            document["structure"],
            target,
            time,
            key,
            inputs,
            options,
            facts["absent"],
            facts["left_out"],
            data=facts["data"],
        ),
    )
    return replace(model, saved_version=_version(document, members))


def _version(document: Mapping[str, Any], members: Mapping[str, bytes]) -> str:
    """A hash of the file's members, with the facts left blank."""
    blank = {name: type(value)() for name, value in document["facts"].items()} | {"data": None}
    content = json.dumps({**document, "facts": blank}, indent=1).encode() + b"".join(members.values())
    return hashlib.sha256(content).hexdigest()[:12]
