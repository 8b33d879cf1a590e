"""A network as plain values, for people and for JSON."""

from typing import Any

from dnb.counting.information import mutual_information
from dnb.network.columns import Bins, Column
from dnb.network.network import Network
from dnb.network.serial import fingerprint


def describe(network: Network) -> dict[str, Any]:
    """What the model was trained on, its columns from the most informative down, and its edges likewise."""
    labels = network.classes.to_pylist()
    edges: list[dict[str, Any]] = [
        {"parent": network.name_of(parent), "child": network.name_of(family.child), "cmi": cmi}
        for family in network.families
        for parent, cmi in zip(family.parents, family.cmi, strict=True)
    ]
    return {
        "model_version": fingerprint(network),
        "structure": network.structure,
        "alpha": network.alpha,
        "target": network.target.name,
        "sample_weight": network.target.weight,
        "rows": network.facts.rows,
        "unlabelled_rows": network.facts.unlabelled,
        "zero_weight_rows": network.facts.weightless,
        "classes": labels,
        "class_counts": network.class_counts.tolist(),
        "positive": None if network.positive is None else labels[network.positive],
        "columns": sorted(map(_column, network.columns), key=lambda column: -column["mutual_information"]),
        "absent": dict(network.facts.absent),
        "left_out": dict(network.facts.left_out),
        "edges": sorted(edges, key=lambda edge: -edge["cmi"]),
    }


def _column(column: Column) -> dict[str, Any]:
    coding = column.coding
    return {
        "name": column.name,
        **(
            {"kind": "numeric", "cuts": coding.cuts.tolist()}
            if isinstance(coding, Bins)
            else {"kind": "categorical", "values": len(coding.values), "pooled": coding.pooled}
        ),
        "missing": float(column.counts[-1].sum() / column.counts.sum()),
        "mutual_information": mutual_information(column.counts[:-1]),
    }
