import io
import json
import re
import subprocess
import sys
import zipfile
from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import pyarrow as pa
import pytest

import dnb
from dnb.model.score_columns import ScoreColumns
from tests.support import STRUCTURES, added, assert_close, assert_same_model, chain, proba

ROWS = np.arange(600)
AWKWARD = added(
    chain(sizes=(3, 40, 80, 70, 120), classes=3, missing=0.1),
    number=pa.array(ROWS % 7 / 2, mask=ROWS % 11 == 0),
    when=pa.array((ROWS * 37).astype("M8[h]").astype("M8[s]"), mask=ROWS % 13 == 0),
    note=[f"Word{row % 5} and word{row % 3}" for row in ROWS],
)


@pytest.fixture
def saved(tmp_path):
    dnb.train(chain(), "y", structure="tan").save(tmp_path / "model.dnb")
    return tmp_path / "model.dnb"


@pytest.mark.parametrize("structure", STRUCTURES)
def test_a_loaded_model_is_the_one_that_was_saved(structure, tmp_path):
    table = added(chain(sizes=(3, 4, 90), missing=0.1), number=np.arange(600) % 7 / 2)
    model = dnb.train(table, "y", structure=structure, max_values=20, alpha=0.5)
    model.save(tmp_path / "new" / "model.dnb")
    loaded = dnb.load(tmp_path / "new" / "model.dnb")
    assert_same_model(loaded, model)
    assert_close(proba(loaded, table), proba(model, table), 0)


def test_a_model_replaces_a_model_and_no_other_file(saved, tmp_path):
    other = dnb.train(chain(seed=1), "y", structure="nb")
    other.save(saved)
    assert dnb.load(saved).version == other.version
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(dnb.DnbError, match="not a dnb model"):
        other.save(tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.dnb", "notes"]


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    return json.loads(members.pop("dnb-model.json")), members


def rewrite(path, document, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in {"dnb-model.json": json.dumps(document), **members}.items():
            archive.writestr(name, content)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda document: document.update(format_version=999), "Upgrade dnb"),
        (lambda document: document.pop("encoders"), "corrupt"),
        (lambda document: document["encoders"].pop(), "corrupt"),
        (lambda document: document["encoders"][0]["input"].update(part="century"), "corrupt"),
        (lambda document: document["terms"][-1]["lookups"][0].update(views=[-1, 0]), "corrupt"),
        (lambda document: document["terms"][0]["lookups"][0].update(gates=[99]), "corrupt"),
        (lambda document: document["views"][0].update(size=1), "corrupt"),
        (lambda document: document["decision"].update(positive=7), "corrupt"),
        (lambda document: document["decision"].update(threshold=float("nan")), "corrupt"),
        (lambda document: document["smoothing"].update(alpha="one"), "corrupt"),
    ],
    ids=["newer", "no encoders", "too few", "part", "view", "gate", "size", "positive", "threshold", "alpha"],
)
def test_an_edited_model_is_refused(saved, edit, message):
    document, members = members_of(saved)
    edit(document)
    rewrite(saved, document, members)
    with pytest.raises(dnb.DnbError, match=message):
        dnb.load(saved)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda a: a[:-1],
        lambda a: a * np.nan,
        lambda a: a - np.inf,
        lambda a: a.astype(np.float32),
        lambda a: a.astype(np.int8),
    ],
    ids=["short", "nan", "infinite", "narrow", "bytes"],
)
def test_every_array_of_numbers_is_checked(spoil, tmp_path):
    dnb.train(AWKWARD, "y", structure="kdb", k=3, text="note").save(path := tmp_path / "model.dnb")
    document, members = members_of(path)
    for name in [name for name in members if name.endswith(".npy")]:
        array = np.load(io.BytesIO(members[name]))
        if len(array):
            with np.errstate(invalid="ignore"):
                np.save(spoilt := io.BytesIO(), spoil(array))
            rewrite(path, document, members | {name: spoilt.getvalue()})
            with pytest.raises(dnb.DnbError, match="corrupt"):
                dnb.load(path)


def read_as_the_format_page_says(path, row):
    """The probabilities of one row, from the file alone and with none of dnb's code."""
    document, members = members_of(path)

    def array(place):
        if isinstance(place, str):
            return pa.ipc.open_stream(members[place]).read_all()["values"].to_pylist()
        name, start, shape = place
        return np.load(io.BytesIO(members[name]))[start:][: np.prod(shape, dtype=int)].reshape(shape)

    def codes(encoder):
        value, part = row[encoder["input"]["column"]], encoder["input"]["part"]
        if "words" in encoder:
            words = array(encoder["words"])
            found = re.findall(r"\w\w+", (value or "").lower())
            found += [" ".join(pair) for pair in pairwise(found) if encoder["pairs"]]
            return [words.index(word) for word in found if word in words]
        if part and value is not None:
            value = value.hour if part == "hour" else value.strftime({"weekday": "%a", "month": "%b"}[part])
        if "cuts" in encoder:
            return [len(array(encoder["cuts"])) + 1 if value is None else sum(array(encoder["cuts"]) <= value)]
        values = array(encoder["values"])
        size = len(values) + encoder["pooled"]
        return [size if value is None else values.index(value) if value in values else size + 1 - 2 * encoder["pooled"]]

    views, scores = document["views"], array(document["intercept"])
    seen = [array(view["codes"])[codes(document["encoders"][view["encoder"]])] for view in views]
    for lookup in (lookup for term in document["terms"] for lookup in term["lookups"]):
        if all(seen[gate][0] < views[gate]["size"] for gate in lookup["gates"]):
            table = array(lookup["scores"])
            rows = dict(zip(array(lookup["cells"]) if lookup["cells"] else range(len(table)), table, strict=True))
            for own in product(*(seen[view] for view in lookup["views"])):
                scores = scores + rows.get(
                    np.ravel_multi_index(own, [views[at]["size"] + 1 for at in lookup["views"]]), 0
                )
    return np.exp(scores) / np.exp(scores).sum()


@pytest.mark.parametrize("structure", [*STRUCTURES, "auto"])
def test_the_file_alone_gives_the_probabilities(structure, tmp_path):
    options = {"k": 3} if structure == "kdb" else {}
    model = dnb.train(
        AWKWARD[:550], "y", structure=structure, text="note", max_values=85, prior=[0.1, 0.2, 0.7], **options
    )
    model.save(tmp_path / "model.dnb")
    new = added(AWKWARD[550:570], x0=["never seen", *AWKWARD["x0"][551:570].to_pylist()])
    assert_close(
        [read_as_the_format_page_says(tmp_path / "model.dnb", row) for row in new.to_pylist()], proba(model, new)
    )


@pytest.mark.parametrize("structure", ["kdb", "auto"])
def test_prediction_and_sql_read_no_counts(structure):
    model = dnb.train(table := AWKWARD.drop_columns("note"), "y", structure=structure)
    bare = replace(model.fitted, facts=None, counts=None, smoothing=None, saved_version=model.version)
    cells = {name: table[name].combine_chunks() for name in table.column_names}
    assert ScoreColumns(bare, 0).table(cells, len(table)) == ScoreColumns(model.fitted, 0).table(cells, len(table))
    assert dnb.Model(replace(bare, facts=model.fitted.facts)).to_sql() == model.to_sql()  # Its errors name the target.


@pytest.mark.parametrize("record", [{"x0": "v001", "when": None}, {"x0": 1.5}], ids=["a date", "a mistake"])
def test_loading_and_scoring_a_record_import_neither_dask_nor_jinja_nor_the_learners(record, tmp_path):
    dnb.train(AWKWARD.select([*record, "y"]), "y").save(tmp_path / "model.dnb")
    program = f"""
import contextlib, sys, dnb
model = dnb.load(sys.argv[1])
model.predict_proba({{"x0": "v000", "when": None}})
with contextlib.suppress(dnb.DnbError):
    model.predict({record})
print([name for name in sys.modules if name.startswith(("dask", "distributed", "jinja2", "dnb.learn"))])
"""
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path / "model.dnb"], text=True) == "[]\n"


def test_a_damaged_byte_is_refused_or_harmless(saved):
    content, version = saved.read_bytes(), dnb.load(saved).version
    outcomes = set()
    for position in range(0, len(content), 11):
        saved.write_bytes(content[:position] + bytes([content[position] ^ 0x55]) + content[position + 1 :])
        try:
            outcomes.add(dnb.load(saved).version)
        except dnb.DnbError:
            outcomes.add("refused")
    assert outcomes - {version} == {"refused"}
