import json
import zipfile

import numpy as np
import pytest

import dnb
from tests.support import STRUCTURES, added, assert_close, assert_same_model, chain, proba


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


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda document: document.update(format_version=999), "Upgrade dnb"),
        (lambda document: document.pop("columns"), "corrupt"),
        (lambda document: document["class_counts"].append(1), "corrupt"),
        (lambda document: document["families"][0].update(child=-1), "corrupt"),
        (lambda document: document["features"][0].update(size=1), "corrupt"),
        (lambda document: document.update(positive=7), "corrupt"),
        (lambda document: document.update(alpha="one"), "corrupt"),
    ],
    ids=["newer", "no columns", "class counts", "child", "size", "positive", "alpha"],
)
def test_an_edited_model_is_refused(saved, edit, message):
    with zipfile.ZipFile(saved) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(members["dnb-model.json"])
    edit(document)
    with zipfile.ZipFile(saved, "w") as archive:
        for name, content in (members | {"dnb-model.json": json.dumps(document)}).items():
            archive.writestr(name, content)
    with pytest.raises(dnb.DnbError, match=message):
        dnb.load(saved)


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
