import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from functools import cache

import pytest

import dnb
from dnb.errors import DnbError, TransientError
from dnb.io.storage.folder import Folder
from dnb.model.file.archive import model_to_bytes
from dnb.pipeline.registry import Registry, Retention
from tests.support import chain, snapshot

NOW = datetime.fromisoformat("2024-03-01T03:00:00+01:00")


@cache
def model(seed):
    return dnb.train(chain(60, seed=seed), "y", structure="nb")


@pytest.fixture(params=["local", "memory"])
def place(request, tmp_path):
    return f"{'memory://' if request.param == 'memory' else ''}{tmp_path}/models"


@pytest.fixture
def registry(tmp_path):
    return Registry(tmp_path)


def stage(registry, seed):
    return registry.stage(model(seed).version, {"model.dnb": model_to_bytes(model(seed).fitted), "report.html": b""})


def add(registry, *published, keep=30, awaited=(), now=NOW):
    """Add a version for each flag. Version n is `model(n)`."""
    for publish in published:
        head = registry.head()
        keeping = Retention(keep, timedelta(400), awaited)
        registry.add(head, stage(registry, head.versions_made + 1), publish=publish, keep=keeping, now=now)


def stored(registry):
    return [version.number for version in registry.head().stored]


def test_a_registry_means_its_current_model_and_any_version_can_be_named(place):
    add(Registry(place), True, True, False)
    assert dnb.load(place).version == dnb.load(place.removesuffix("/models")).version == model(2).version
    for name, number in ("1", 1), ("v3", 3), (model(1).version, 1):
        assert dnb.load(f"{place}@{name}").version == model(number).version
    with pytest.raises(DnbError, match=r"no version 9.*holds 3, 2, 1"):
        dnb.load(f"{place}@9")


def test_a_file_may_have_an_at_sign_in_its_name(tmp_path):
    model(1).save(tmp_path / "model@2")
    assert dnb.load(tmp_path / "model@2").version == model(1).version


def test_a_registry_of_candidates_has_no_current_model_until_one_is_chosen(registry, tmp_path):
    add(registry, False)
    with pytest.raises(DnbError, match="has passed the gate"):
        dnb.load(tmp_path)
    assert registry.rollback(1).reason == "Version 1 is current, and pinned until `dnb resume`."
    assert dnb.load(tmp_path).version == model(1).version


def test_nothing_that_was_written_ever_changes(registry, tmp_path):
    add(registry, True)
    before = snapshot(tmp_path)
    add(registry, True, False)
    registry.rollback()
    registry.resume()
    assert before.items() <= snapshot(tmp_path).items()
    assert sorted(path.name for path in (tmp_path / "log").iterdir()) == [f"0000000{n}.json" for n in range(1, 6)]
    assert registry.history()[0].time == "2024-03-01T02:00:00+00:00"


def test_of_eight_who_saw_the_same_entry_one_writes_the_next(registry):
    head, staged = registry.head(), [stage(registry, seed) for seed in range(8)]
    with ThreadPoolExecutor(8) as pool:
        entries = list(pool.map(lambda one: registry.add(head, one, publish=True, keep=Retention(1), now=NOW), staged))
    assert [entry for entry in entries if entry] == registry.history()
    assert len(registry.history()) == 1


def test_rollback_steps_back_through_published_versions(registry):
    add(registry, True, True, False, True)
    assert [(entry.current, entry.pinned) for entry in (registry.rollback(), registry.rollback())] == [
        (2, True),
        (1, True),
    ]
    with pytest.raises(DnbError, match="no earlier published version"):
        registry.rollback()
    assert registry.rollback(4).current == 4
    assert (registry.resume().current, registry.head().pinned) == (4, False)
    with pytest.raises(DnbError, match="not pinned"):
        registry.resume()


def test_rollback_does_not_return_to_a_version_that_was_rolled_back_from(registry):
    add(registry, True, True)
    registry.rollback()
    registry.resume()
    add(registry, True, keep=1)
    assert registry.rollback().current == 1


def test_retention_keeps_the_newest_the_current_and_the_one_before_it(place):
    registry = Registry(place)
    add(registry, True, True, True, False, False, False, keep=2)
    assert stored(registry) == [2, 3, 5, 6]
    assert len(Folder(place).files("versions")) == 4 * 2
    registry.rollback()
    add(registry, False, keep=1)
    assert (stored(registry), dnb.load(place).version) == ([2, 7], model(2).version)
    assert len(registry.history()) == 8


def test_a_version_that_scored_rows_or_awaits_labels_stays_for_400_days(place):
    registry = Registry(place)
    add(registry, True, True)
    registry.note_scoring(registry.head().find(1), NOW + timedelta(10))
    add(registry, True, True, True, keep=1, awaited=[2])
    assert (
        stored(registry),
        Folder(place).files(f"versions/{registry.head().find(1).folder}").count("report.html"),
    ) == ([1, 2, 4, 5], 0)
    add(registry, True, keep=1, awaited=[2], now=NOW + timedelta(409))
    assert (stored(registry), dnb.load(f"{place}@{model(1).version}").version) == ([1, 5, 6], model(1).version)
    add(registry, True, keep=1, now=NOW + timedelta(411))
    assert stored(registry) == [6, 7]


def test_retention_deletes_what_a_dead_run_left_but_no_work_in_progress_or_strangers_file(registry, tmp_path):
    in_progress = stage(registry, 1).folder
    for folder in f"{int(time.time()) - 2 * 86_400}-0123456789ab", "notes":
        Folder(tmp_path).write(f"versions/{folder}/model.dnb", b"")
    add(registry, True)
    left = {path.name for path in (tmp_path / "versions").iterdir()}
    assert left == {in_progress, "notes", registry.head().find(1).folder}


def test_a_failure_to_delete_does_not_undo_a_publish(registry, monkeypatch, caplog):
    def refuse(*_, **__):
        raise TransientError("The bucket is away.")

    monkeypatch.setattr(Folder, "remove", refuse)
    add(registry, True)
    assert registry.head().current == 1
    assert "The bucket is away." in caplog.text


@pytest.mark.parametrize(
    ("content", "phrase"), [("{", "corrupt"), ("null", "corrupt"), (json.dumps({"format_version": 3}), "Upgrade dnb")]
)
def test_an_entry_that_cannot_be_read_is_never_passed_over(registry, tmp_path, content, phrase):
    add(registry, True)
    (tmp_path / "log" / "00000002.json").write_text(content)
    with pytest.raises(DnbError, match=phrase):
        dnb.load(tmp_path)
