"""The model file: a zip of one JSON document and the arrays that it names. It holds data only."""

import hashlib
import io
import json
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import asdict, replace
from math import prod
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from dnb.counting.groups import GroupCounts
from dnb.counting.labels import Target
from dnb.errors import DnbError
from dnb.network.columns import Bins, Coding, Column, Feature, Vocabulary, Words
from dnb.network.decision import Decision
from dnb.network.families import Family
from dnb.network.groups import Fitted, longest
from dnb.network.network import Network, TrainingFacts
from dnb.network.shares import Level

FORMAT_VERSION = 1
_DOCUMENT = "dnb-model.json"

_fingerprints: WeakKeyDictionary[Network, str] = WeakKeyDictionary()


def to_bytes(network: Network) -> bytes:
    """The file's content."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in _members(network).items():
            # A bare ZipInfo has a fixed date, so equal models make equal files.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=1)
    return buffer.getvalue()


def fingerprint(network: Network) -> str:
    """A short hash of everything that decides the model's answers."""
    if network not in _fingerprints:
        content = b"".join(_members(replace(network, facts=TrainingFacts())).values())
        _fingerprints[network] = hashlib.sha256(content).hexdigest()[:12]
    return _fingerprints[network]


def starts_a_model(head: bytes) -> bool:
    """Whether a file's first 64 bytes are those of a model."""
    return head.startswith(b"PK") and _DOCUMENT.encode() in head


def from_bytes(content: bytes, name: str) -> Network:
    """Read a file's content. `name` is for messages."""
    if not starts_a_model(content[:64]):
        raise DnbError(f"{name} is not a dnb model. Give the file that `dnb train --out` wrote.")
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            document = json.loads(archive.read(_DOCUMENT))
            if document["format_version"] > FORMAT_VERSION:
                raise DnbError(
                    f"{name} has model format {document['format_version']}, and this dnb reads up to "
                    f"{FORMAT_VERSION}. Upgrade dnb."
                )
            network = _network(document, lambda member: _read_array(member, archive.read(member)))
        _check(network)
    except DnbError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise DnbError(f"The model {name} is corrupt ({error}). Copy it again, or retrain.") from error
    return network


def _members(network: Network) -> dict[str, bytes]:
    arrays: dict[str, bytes] = {}

    def put(array: np.ndarray | pa.Array) -> str:
        sink = io.BytesIO()
        if isinstance(array, np.ndarray):
            name = f"{len(arrays)}.npy"
            np.save(sink, np.ascontiguousarray(array), allow_pickle=False)
        else:
            name = f"{len(arrays)}.arrows"
            table = pa.table({"values": array.take(np.arange(len(array)))})  # without what a slice leaves over
            with pa.ipc.new_stream(sink, table.schema) as writer:
                writer.write(table)
        arrays[name] = sink.getvalue()
        return name

    def coding(coding: Coding) -> dict[str, Any]:
        if isinstance(coding, Bins):
            return {"cuts": put(coding.cuts)}
        if isinstance(coding, Words):
            return {"words": put(coding.values)}
        return {"values": put(coding.values), "pooled": coding.pooled}

    def table(counts: GroupCounts) -> dict[str, str]:
        return {"cells": put(counts.cells), "counts": put(counts.counts)}

    def fitted(fitted: Fitted) -> dict[str, Any]:
        return {
            "bias": fitted.bias.tolist(),
            "row_weight": fitted.row_weight,
            "chains": [{"levels": chain, "weight": weight} for chain, weight in fitted.weights.items()],
            "groups": [{"features": group, **table(counts)} for group, counts in fitted.counts.items()],
        }

    document = {
        "format_version": FORMAT_VERSION,
        "structure": network.structure,
        "alpha": network.alpha,
        "target": asdict(network.target),
        "time": network.time,
        "key": network.key,
        "classes": put(network.classes),
        "class_counts": network.class_counts.tolist(),
        "positive": network.positive,
        "decision": asdict(network.decision),
        "facts": asdict(network.facts),
        "columns": [
            {"name": column.name, **coding(column.coding), "counts": put(column.counts)} for column in network.columns
        ],
        "features": [
            {"column": feature.column, "size": feature.size, "others": feature.others, "codes": put(feature.codes)}
            for feature in network.features
        ],
        "families": [
            {
                "parents": family.parents,
                "child": family.child,
                "cmi": family.cmi,
                **table(family.counts),
            }
            for family in network.families
        ],
        "fitted": network.fitted and fitted(network.fitted),
    }
    return {_DOCUMENT: json.dumps(document, indent=1).encode(), **arrays}


def _read_array(name: str, content: bytes) -> Any:
    if name.endswith(".npy"):
        return np.load(io.BytesIO(content), allow_pickle=False)
    array = pa.ipc.open_stream(content).read_all()["values"].combine_chunks()
    array.validate(full=True)
    return array


def _network(document: dict[str, Any], get: Callable[[str], Any]) -> Network:
    def column(entry: dict[str, Any]) -> Column:
        if "words" in entry:
            return Column(entry["name"], Words(get(entry["words"])), get(entry["counts"]))
        coding = Bins(get(entry["cuts"])) if "cuts" in entry else Vocabulary(get(entry["values"]), entry["pooled"])
        return Column(entry["name"], coding, get(entry["counts"]))

    def counts(entry: dict[str, Any], group: list[int]) -> GroupCounts:
        shape = tuple(features[feature].size + 1 for feature in group)
        return GroupCounts(shape, get(entry["cells"]), get(entry["counts"]))

    def fitted(entry: dict[str, Any]) -> Fitted:
        weights = {tuple(Level(*level) for level in chain["levels"]): chain["weight"] for chain in entry["chains"]}
        groups = {tuple(group["features"]): counts(group, group["features"]) for group in entry["groups"]}
        return Fitted(np.array(entry["bias"], np.float64), entry["row_weight"], weights, groups)

    features = tuple(
        Feature(entry["column"], get(entry["codes"]), entry["size"], entry["others"]) for entry in document["features"]
    )
    return Network(
        structure=document["structure"],
        alpha=document["alpha"],
        target=Target(**document["target"]),
        time=document["time"],
        key=document["key"],
        classes=get(document["classes"]),
        class_counts=np.array(document["class_counts"], np.float64),
        positive=document["positive"],
        columns=tuple(map(column, document["columns"])),
        features=features,
        families=tuple(
            Family(
                tuple(entry["parents"]),
                entry["child"],
                tuple(entry["cmi"]),
                counts(entry, [*entry["parents"], entry["child"]]),
            )
            for entry in document["families"]
        ),
        fitted=document["fitted"] and fitted(document["fitted"]),
        decision=Decision(**document["decision"]),
        facts=TrainingFacts(**document["facts"]),
    )


def _check(network: Network) -> None:
    """Kernels trust their indices, so a file that was edited by hand must not get that far."""

    def within(indices: Any, limit: int) -> bool:
        return bool(np.all((np.asarray(indices) >= 0) & (np.asarray(indices) < limit)))

    classes, columns = len(network.classes), network.columns
    fitted = network.fitted or Fitted(np.zeros(classes), 1.0, {}, {})
    tables = network.tables
    consistent = (
        network.class_counts.shape == fitted.bias.shape == (classes,)
        and 0 <= network.alpha < np.inf
        and network.positive in (None, *range(classes))
        and all(column.counts.shape == (column.coding.size + 1, classes) for column in columns)
        and all(
            feature.codes.shape == (columns[feature.column].coding.size + 2,)
            and within(np.append(feature.codes, feature.others or 0), feature.size + 1)
            for feature in network.features
        )
        and all(
            within(group, len(network.features))
            and within(table.cells, prod(table.shape))
            and table.counts.shape == (len(table.cells), classes)
            for group, table in tables.items()
        )
        and within([level.feature for chain in fitted.weights for level in chain], len(network.features))
        and set(longest(fitted.weights)) <= set(tables)
    )
    if not consistent:
        raise ValueError("its tables do not fit together")
