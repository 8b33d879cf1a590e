"""Writes the files beside it. Run it in an empty folder, with the release whose files are to be kept installed."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import dnb
from dnb.cli import main

MODELS = {
    "nb": {"structure": "nb", "text": ["note"], "max_values": 50, "sample_weight": "weight", "threshold": 0.3},
    "tan": {"structure": "tan", "ignore": ["note", "weight", "shop"], "prior": {"no": 0.2, "yes": 0.8}},
    "kdb": {"structure": "kdb", "k": 4, "feature": ["shop", "till", "kind", "when", "call.seconds"]},
    "auto": {"text": ["note"], "ignore": ["weight"], "costs": {"yes": {"no": 3}}},
}
CONFIG = """source = "days"
target = "y"
store = "store"
[train]
structure = "tan"
feature = ["kind", "till", "amount"]
[score]
source = "days"
out = "scores"
"""


def rows(count, seed):
    rng = np.random.default_rng(seed)
    kind, till, amount = rng.integers(3, size=count), rng.integers(12, size=count), rng.normal(size=count).round(2)
    label = rng.random(count) < np.where((kind == 0) ^ (till < 6), 0.85, 0.1) + amount / 10
    return pa.table(
        {
            "kind": pa.array(np.char.add("k", (kind + 3 * (rng.random(count) < seed / 200)).astype(str))),
            "till": pa.array(np.char.add("t", till.astype(str)), mask=rng.random(count) < 0.05),
            "shop": np.char.add("s", (rng.zipf(1.2, count) % 200).astype(str)),
            "amount": pa.array(amount + label, mask=rng.random(count) < 0.05),
            "call.seconds": rng.integers(8, size=count) + label,
            "when": (rng.integers(365, size=count) * 24 + rng.integers(9, size=count) + 4 * label)
            .astype("M8[h]")
            .astype("M8[us]"),
            "note": np.char.add(rng.choice(["red ", "late ", "big "], count), np.where(label, "back", "kept")),
            "weight": rng.integers(1, 4, count) / 2,
            "y": np.where(label ^ (rng.random(count) < 0.1), "yes", "no"),
        }
    )


def write(folder):
    new, expected = rows(40, 20), {}
    pq.write_table(new, folder / "rows.parquet")
    for name, options in MODELS.items():
        model = dnb.train(rows(900, 0), "y", **options)
        model.save(folder / f"{name}.dnb")
        expected[name] = {
            "version": model.version,
            "prediction": model.predict(new).to_pylist(),
            "yes": model.predict_proba(new)["yes"].to_pylist(),
            "log_df": model.dependence(new)["log_df"].to_pylist(),
            "yes_after_update": model.update(new).predict_proba(new)["yes"].to_pylist(),
        }

    (folder / "dnb.toml").write_text(CONFIG)
    for day in range(1, 7):
        (partition := folder / f"days/date=2024-01-0{day}").mkdir(parents=True)
        pq.write_table(rows(200, day).select(["kind", "till", "amount", "y"]), partition / "rows.parquet")
        if day > 4:
            main(["run", str(folder / "dnb.toml")], standalone_mode=False)
    for number in (1, 2):
        model = dnb.load(folder / f"store@{number}")
        expected[f"store@{number}"] = {"version": model.version, "yes": model.predict_proba(new)["yes"].to_pylist()}
    for report in folder.rglob("report.html"):  # Nothing reads them, and older versions wrote 5 MB each.
        report.unlink()
    (folder / "expected.json").write_text(json.dumps(expected))
    shutil.make_archive(f"dnb-{dnb.__version__}", "zip", folder)
    shutil.rmtree(folder)


if __name__ == "__main__":
    Path("pipeline").mkdir()
    write(Path("pipeline"))
