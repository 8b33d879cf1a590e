"""A model as a JSON document that names arrays, in format 2. docs/model-format.md describes it."""

import hashlib
import io
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from dnb.counting.counts import counts_from_bytes
from dnb.counting.labels import Target
from dnb.counting.views import View
from dnb.dataset.inputs import Input, TextFormat
from dnb.model.counted.chains import Level, WeightedChains
from dnb.model.counted.families import Families
from dnb.model.decision import Decision
from dnb.model.encoders import Bins, Coding, Encoder, Vocabulary, WordVocabulary
from dnb.model.fitted import FittedModel, Smoothing, TrainingFacts
from dnb.model.terms import Lookup, Term

FORMAT_VERSION = 2
COUNTS_MEMBER = "counts"

Put = Callable[[Any], str]
"""Stores an array, and gives its name."""

_versions: WeakKeyDictionary[FittedModel, str] = WeakKeyDictionary()


def version_of(model: FittedModel) -> str:
    """A model's `model_version`: that of the file it came from, or else a short hash of its content.

    The same rows must give the same version, so the hash leaves out how they were stored. It takes scores in single
    precision, since machines round logarithms differently.
    """

    def digest(array: Any) -> str:
        return hashlib.sha256(array_to_bytes(array)).hexdigest()

    if model.saved_version is None and model not in _versions:
        encoders = [replace(one, input=Input(one.name, one.input.column, one.input.part)) for one in model.encoders]
        facts = replace(model.facts, inputs=(), options={}, absent={}, left_out={}, data=None)
        bare = replace(model, encoders=encoders, facts=facts)
        document = to_document(bare, digest, lambda scores: digest(scores.astype(np.float32)))
        content = json.dumps([document, model.counts.classes.weights.tolist()])
        _versions[model] = hashlib.sha256(content.encode()).hexdigest()[:12]
    return model.saved_version or _versions[model]


def to_document(model: FittedModel, put: Put, put_scores: Put) -> dict[str, Any]:
    """Everything of a model but its counts."""

    def coding(coding: Coding) -> dict[str, Any]:
        if isinstance(coding, Bins):
            return {"cuts": put(coding.cuts)}
        if isinstance(coding, WordVocabulary):
            return {"words": put(coding.values)}
        return {"values": put(coding.values), "pooled": coding.pooled}

    def lookup(one: Lookup) -> dict[str, Any]:
        cells = None if one.cells is None else put(one.cells)
        return {"views": one.views, "gates": one.gates, "cells": cells, "scores": put_scores(one.scores)}

    def smoothing(one: Smoothing) -> dict[str, Any]:
        if isinstance(one, Families):
            return {"alpha": one.alpha, "families": list(one.cmi.items())}
        return {"chains": list(one.weights.items()), "offsets": one.offsets.tolist(), "row_weight": one.row_weight}

    return {
        "classes": put(model.classes),
        "intercept": put_scores(model.intercept),
        "decision": asdict(model.decision),
        "encoders": [
            {"input": asdict(one.input), **coding(one.coding), "unseen_rate": one.unseen_rate} for one in model.encoders
        ],
        "views": [{"encoder": one.column, "size": one.size, "codes": put(one.codes)} for one in model.views],
        "terms": [{"views": term.views, "lookups": list(map(lookup, term.lookups))} for term in model.terms],
        "facts": asdict(model.facts),
        "smoothing": smoothing(model.smoothing),
    }


def from_document(document: Mapping[str, Any], members: Mapping[str, bytes]) -> FittedModel:
    """The model of a document, given the other members of its file by name."""
    get = partial(read_array, members)
    views = [View(entry["encoder"], get(entry["codes"]), entry["size"]) for entry in document["views"]]
    encoders = [
        Encoder(_input(one["input"]), read_coding(one, members), one["unseen_rate"]) for one in document["encoders"]
    ]

    def lookup(entry: Mapping[str, Any]) -> Lookup:
        shape, cells = tuple(views[at].size + 1 for at in entry["views"]), entry["cells"]
        return Lookup(tuple(entry["views"]), shape, cells and get(cells), get(entry["scores"]), tuple(entry["gates"]))

    facts = document["facts"]
    return FittedModel(
        encoders,
        views,
        [Term(tuple(term["views"]), list(map(lookup, term["lookups"]))) for term in document["terms"]],
        get(document["intercept"]),
        get(document["classes"]),
        Decision(**document["decision"]),
        TrainingFacts(**facts | {"target": Target(**facts["target"]), "inputs": list(map(_input, facts["inputs"]))}),
        counts_from_bytes(members[COUNTS_MEMBER]),
        read_smoothing(document["smoothing"], encoders),
        str(document["model_version"]),
    )


def read_coding(entry: Mapping[str, Any], members: Mapping[str, bytes]) -> Coding:
    """The coding in an encoder's entry."""
    if "cuts" in entry:
        return Bins(read_array(members, entry["cuts"]))
    if "words" in entry:
        return WordVocabulary(read_array(members, entry["words"]))
    return Vocabulary(read_array(members, entry["values"]), bool(entry["pooled"]))


def read_smoothing(entry: Mapping[str, Any], encoders: Sequence[Encoder]) -> Smoothing:
    """The smoothing in a document's entry."""
    if "families" in entry:
        return Families(entry["alpha"], {tuple(family): tuple(cmi) for family, cmi in entry["families"]})
    weights = {tuple(Level(*level) for level in chain): weight for chain, weight in entry["chains"]}
    texts = [at for at, encoder in enumerate(encoders) if encoder.is_text]
    return WeightedChains(weights, np.array(entry["offsets"], np.float64), entry["row_weight"], texts)


def array_to_bytes(array: np.ndarray | pa.Array) -> bytes:
    """Numbers in NumPy's format; or values, which keep their type, as an Arrow stream."""
    sink = io.BytesIO()
    if isinstance(array, np.ndarray):
        np.save(sink, np.ascontiguousarray(array), allow_pickle=False)
    else:
        table = pa.table({"values": array.take(np.arange(len(array)))})  # without what a slice leaves over
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write(table)
    return sink.getvalue()


def read_array(members: Mapping[str, bytes], name: str) -> Any:
    """The array in one member of a file."""
    if name.endswith(".npy"):
        return np.load(io.BytesIO(members[name]), allow_pickle=False)
    array = pa.ipc.open_stream(members[name]).read_all()["values"].combine_chunks()
    array.validate(full=True)
    return array


def _input(entry: Mapping[str, Any]) -> Input:
    return Input(**{**entry, "text": entry["text"] and TextFormat(**entry["text"])})
