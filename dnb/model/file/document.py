"""A model as a JSON document that names arrays, in format 2. docs/model-format.md describes it."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from dnb.counting.counts import counts_from_bytes
from dnb.counting.labels import Target
from dnb.counting.views import View
from dnb.dataset.inputs import Input, TextFormat
from dnb.model.counted.chains import Level, WeightedChains
from dnb.model.counted.families import Families
from dnb.model.decision import Decision
from dnb.model.encoders import Bins, Coding, Encoder, Vocabulary, WordVocabulary
from dnb.model.file.arrays import Get, array_reader, array_to_bytes
from dnb.model.fitted import FittedModel, Smoothing, TrainingFacts
from dnb.model.residual import ResidualTerms
from dnb.model.terms import Lookup, Term

FORMAT_VERSION = 2
COUNTS_MEMBER = "counts"

Put = Callable[[Any], Any]
"""Stores an array, and gives what the document calls it."""

_versions: WeakKeyDictionary[FittedModel, str] = WeakKeyDictionary()


def version_of(model: FittedModel) -> str:
    """A model's `model_version`: that of the file it came from, or else a short hash of its content.

    The same rows must give the same version, so the hash leaves out how they were stored. It takes scores in single
    precision, since machines round logarithms differently.
    """

    def digest(array: Any) -> str:
        return hashlib.sha256(array.tobytes() if isinstance(array, np.ndarray) else array_to_bytes(array)).hexdigest()

    if model.saved_version is None and model not in _versions:
        encoders = [replace(one, input=Input(one.name, one.input.column, one.input.part)) for one in model.encoders]
        facts = replace(model.facts, inputs=(), options={}, absent={}, left_out={}, data=None, snapshot=None)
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
            return {"words": put(coding.values), "pairs": coding.pairs}
        return {"values": put(coding.values), "pooled": coding.pooled}

    def lookup(one: Lookup) -> dict[str, Any]:
        cells = None if one.cells is None else put(one.cells)
        return {"views": one.views, "gates": one.gates, "cells": cells, "scores": put_scores(one.scores)}

    def smoothing(one: Smoothing) -> dict[str, Any]:
        if isinstance(one, Families):
            return {"alpha": one.alpha, "families": list(one.cmi.items())}
        by_class = {"offsets": one.offsets.tolist(), "units": one.units.tolist()}
        limits = {"pruning": [one.spare, one.most_numbers], "signs": list(one.signs.items())}
        return {"chains": list(one.weights.items()), **by_class, **limits}

    residual = model.residual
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
        "residual": {
            "weight": residual.weight,
            "first_stacked": residual.first_stacked,
            "effects": put_scores(np.array(residual.effects, np.float64)),
            "words": [(text, put_scores(scores)) for text, scores in residual.words.items()],
        },
    }


def from_document(document: Mapping[str, Any], members: Mapping[str, bytes]) -> FittedModel:
    """The model of a document, given the other members of its file by name."""
    get = array_reader(members)
    views = [View(entry["encoder"], get(entry["codes"]), entry["size"]) for entry in document["views"]]
    encoders = [
        Encoder(_input(one["input"]), read_coding(one, get), one["unseen_rate"]) for one in document["encoders"]
    ]

    def lookup(entry: Mapping[str, Any]) -> Lookup:
        shape, cells = tuple(views[at].size + 1 for at in entry["views"]), entry["cells"]
        return Lookup(tuple(entry["views"]), shape, cells and get(cells), get(entry["scores"]), tuple(entry["gates"]))

    facts, about, counts = document["facts"], document["residual"], counts_from_bytes(members[COUNTS_MEMBER])
    terms = [Term(tuple(one["views"]), list(map(lookup, one["lookups"]))) for one in document["terms"]]
    first_cut = len(counts.views)
    of_cuts = (one for term in terms for one in term.lookups if term.views[0] >= first_cut)
    residual = ResidualTerms(
        views[first_cut:],
        [replace(one, views=tuple(at - first_cut for at in one.views)) for one in of_cuts],
        get(about["effects"]).tolist(),
        {text: get(scores) for text, scores in about["words"]},
        float(about["weight"]),
        about.get("first_stacked"),
    )
    return FittedModel(
        encoders,
        views,
        terms,
        get(document["intercept"]),
        get(document["classes"]),
        Decision(**document["decision"]),
        TrainingFacts(**facts | {"target": Target(**facts["target"]), "inputs": list(map(_input, facts["inputs"]))}),
        counts,
        read_smoothing(document["smoothing"]),
        residual,
        str(document["model_version"]),
    )


def read_coding(entry: Mapping[str, Any], get: Get) -> Coding:
    """The coding in an encoder's entry."""
    if "cuts" in entry:
        return Bins(get(entry["cuts"]))
    if "words" in entry:
        return WordVocabulary(get(entry["words"]), bool(entry.get("pairs")))
    return Vocabulary(get(entry["values"]), bool(entry["pooled"]))


def read_smoothing(entry: Mapping[str, Any]) -> Smoothing:
    """The smoothing in a document's entry."""
    if "families" in entry:
        return Families(entry["alpha"], {tuple(family): tuple(cmi) for family, cmi in entry["families"]})
    weights = {tuple(Level(*level) for level in chain): weight for chain, weight in entry["chains"]}
    offsets, units = (np.array(entry[name], np.float64) for name in ("offsets", "units"))
    spare, most_numbers = entry.get("pruning", (0.0, None))
    return WeightedChains(weights, offsets, units, spare, most_numbers, dict(entry.get("signs", ())))


def _input(entry: Mapping[str, Any]) -> Input:
    return Input(**{**entry, "text": entry["text"] and TextFormat(**entry["text"])})
