import os
import signal
import threading
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.local import LocalFileSystem

import dnb
from tests.support import added, chain, run, write

TABLE = chain(rows=200)


@pytest.fixture(scope="module")
def model():
    return dnb.train(TABLE, "y", structure="nb")


def test_links_to_files_and_folders_are_followed(tmp_path, model):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/file.parquet").symlink_to(write(tmp_path / "real/a.parquet", TABLE))
    (tmp_path / "in/folder").symlink_to(write(tmp_path / "other/b.parquet", TABLE).parent)
    assert dnb.evaluate(model, tmp_path / "in").rows == 400


@pytest.mark.parametrize("target", ["2024", "."])
def test_a_link_that_would_count_rows_twice_is_refused(tmp_path, model, target):
    write(tmp_path / "2024/a.parquet", TABLE)
    (tmp_path / "latest").symlink_to(target)
    with pytest.raises(dnb.DnbError, match="count twice"):
        dnb.evaluate(model, tmp_path)


@pytest.mark.parametrize("tail", ["", "/*/*.parquet"])
def test_a_folder_that_cannot_be_listed_stops_the_job(tmp_path, model, monkeypatch, tail):
    for folder in "ab":
        write(tmp_path / folder / "part.parquet", TABLE)
    scandir = os.scandir

    def denying(path):  # File modes do not bind root, whom tests may run as.
        if path.endswith("/b"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", denying)
        with pytest.raises(dnb.DnbError, match="/b was denied"):
            dnb.evaluate(model, f"{tmp_path}{tail}")


@pytest.mark.parametrize("marker", ["_delta_log/0.json", ".hoodie/hoodie.properties", "metadata/v1.metadata.json"])
@pytest.mark.parametrize("tail", ["", "/day=1", "/*/*.parquet"])
def test_no_path_into_a_table_format_is_read(tmp_path, model, marker, tail):
    data = tmp_path / "data" if marker.startswith("metadata") else tmp_path
    write(data / "day=1/part.parquet", TABLE)
    (tmp_path / marker).parent.mkdir()
    (tmp_path / marker).write_text("{}")
    with pytest.raises(dnb.DnbError, match="deleted rows" if tail or "delta" not in marker else "Delta table"):
        dnb.evaluate(model, f"{data}{tail}")


def test_scores_may_lie_beside_a_glob_but_not_where_it_would_find_them(tmp_path, model):
    write(tmp_path / "a.parquet", TABLE)
    with pytest.raises(dnb.DnbError, match="overlaps"):
        dnb.score(model, f"{tmp_path}/**/*.parquet", tmp_path / "scores")
    assert dnb.score(model, f"{tmp_path}/*.parquet", tmp_path / "scores").rows == 200


def test_a_column_that_some_files_lack_is_reported(tmp_path):
    write(tmp_path / "in/new.parquet", TABLE)
    write(tmp_path / "in/old.parquet", TABLE.slice(0, 50).drop_columns("x1"))
    model = tmp_path / "model.dnb"
    for command in (
        ["train", "--target", "y", "--out", model],
        ["score", model, "--out", tmp_path / "out"],
        ["evaluate", model],
    ):
        assert "'x1' is not in the files that hold 50 of the rows" in run(*command, tmp_path / "in").stdout


def test_a_kept_uuid_stays_one(tmp_path, model):
    ids = pa.array([uuid.UUID(int=row).bytes for row in range(200)], pa.uuid())
    dnb.score(model, write(tmp_path / "a.parquet", added(TABLE, id=ids)), tmp_path / "out", keep="id")
    assert pq.read_table(tmp_path / "out")["id"].to_pylist() == [uuid.UUID(int=row) for row in range(200)]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGALRM])
def test_ctrl_c_at_every_step_of_replacing_scores_leaves_them_whole(number, tmp_path, model, monkeypatch):
    for day in range(6):
        write(tmp_path / f"in/day={day}/a.parquet", TABLE)
    dnb.score(model, tmp_path / "in", tmp_path / "out")
    remove, ended = LocalFileSystem.rm_file, threading.Event()

    def stop(*_):
        if not ended.is_set():
            raise KeyboardInterrupt

    def interrupting(filesystem, path):
        remove(filesystem, path)
        if not ended.is_set():
            signal.pthread_kill(threading.main_thread().ident, number)
            ended.wait(0.05)  # The job gets its chance to act on it.

    monkeypatch.setattr(LocalFileSystem, "rm_file", interrupting)
    usual = signal.signal(number, stop)
    try:
        with pytest.raises(KeyboardInterrupt):
            dnb.score(model, tmp_path / "in", tmp_path / "out", overwrite=True)
        assert (tmp_path / "out/_SUCCESS").exists()
        assert signal.getsignal(number) is stop
    finally:
        ended.set()
        signal.signal(number, usual)
    assert len(pq.read_table(tmp_path / "out")) == 6 * 200
    assert not list((tmp_path / "out").glob("_dnb-staging-*"))


def test_damaged_pandas_metadata_names_the_file(tmp_path, model):
    path = write(tmp_path / "bad.parquet", TABLE.replace_schema_metadata({"pandas": "{oops"}))
    with pytest.raises(dnb.DnbError, match=r"bad\.parquet is corrupt"):
        dnb.evaluate(model, path)


def test_many_columns_of_one_bin_leave_the_tree_its_real_edges():
    noise = {f"z{index:02}": np.full(200, 1.5) for index in range(70)}
    assert set(dnb.train(TABLE, "y", structure="tan").edges) < set(
        dnb.train(added(TABLE, **noise), "y", structure="tan").edges
    )
