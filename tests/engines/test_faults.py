"""Whatever befalls the workers, the result is that of an undisturbed run, or an error that names the cause."""

import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import Client, Future, LocalCluster

import dnb
from dnb.engines.dask.engine import DaskEngine
from dnb.engines.spark.engine import SparkEngine
from dnb.errors import SourceChangedError
from tests.engines.support import LOOPBACK, TABLE, Meddled, assert_undisturbed, train_on, until
from tests.support import assert_same_model, snapshot, write

pytestmark = pytest.mark.usefixtures("_small_pieces")


@pytest.fixture(params=["remote", "spark"])
def engine(request):
    return (DaskEngine if request.param == "remote" else SparkEngine)(request.getfixturevalue(request.param))


def test_a_worker_is_killed_in_every_pass_and_in_scoring(engine, files, tmp_path):
    def killing(number, fold):
        def fold_and_die_once(batches):
            partial = fold(batches)  # A score task has written its files by now.
            try:
                (tmp_path / f"killed-{number}").touch(exist_ok=False)
            except FileExistsError:
                return partial
            return os.kill(os.getpid(), signal.SIGKILL)

        return fold_and_die_once

    assert_undisturbed(meddled := Meddled(engine, killing), files, "kdb", tmp_path)
    assert len(list(tmp_path.glob("killed-*"))) == meddled.passes >= 5


def test_a_partial_that_is_lost_once_finished_is_not_taken_for_the_result(remote, files, monkeypatch):
    """Whether a worker dies in just that moment is up to chance, so here the futures say that it did."""
    status = Future.status.fget

    def lost(future):
        return "lost" if "dnb-fold" in str(future.key) and status(future) == "finished" else status(future)

    monkeypatch.setattr(Future, "status", property(lost))
    assert_same_model(train_on(DaskEngine(remote), files, "nb"), dnb.train(files, "y", structure="nb"))


@pytest.mark.parametrize("structure", ["kdb", "auto"])
def test_every_task_is_run_twice(structure, files, tmp_path):
    def twice(_, fold):
        return lambda batches: [fold(held) for held in [list(batches)] * 2][1]

    assert_undisturbed(Meddled(DaskEngine(), twice), files, structure, tmp_path)


def test_workers_join_midway(files, tmp_path):
    def waiting_for_another(_, fold):
        def wait_and_fold(batches):
            (tmp_path / f"thread-{threading.get_ident()}").touch()
            until(lambda: len(list(tmp_path.glob("thread-*"))) > 1)
            return fold(batches)

        return wait_and_fold

    with (
        LocalCluster(n_workers=0, threads_per_worker=1, processes=False, memory_limit=0, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        job = pool.submit(assert_undisturbed, Meddled(DaskEngine(client), waiting_for_another), files, "tan", tmp_path)
        until(lambda: cluster.scheduler.tasks or job.done())
        cluster.scale(1)
        until(lambda: list(tmp_path.glob("thread-*")) or job.done())
        cluster.scale(2)
        job.result()


@pytest.mark.parametrize("change", ["replaced", "removed"])
def test_a_file_that_changes_between_passes_stops_the_job_by_name(change, engine, files, tmp_path):
    data = shutil.copytree(files, tmp_path / "data")

    def changing(number, fold):
        if number == 2:
            file = data / "part-003.parquet"
            file.unlink() if change == "removed" else write(file, TABLE.slice(0, 400))
        return fold

    with pytest.raises(SourceChangedError, match=r"part-003\.parquet (changed|is gone)"):
        train_on(Meddled(engine, changing), data, "tan")


def test_a_failed_overwrite_keeps_the_earlier_scores_whole(files, tmp_path):
    def failing(_, fold):
        def fold_and_fail(batches):
            fold(batches)
            raise MemoryError

        return fold_and_fail

    model = dnb.train(files, "y", structure="nb")
    dnb.score(model, files, tmp_path)
    before = snapshot(tmp_path)
    with pytest.raises(MemoryError):
        dnb.score(model, files, tmp_path, cluster=Meddled(DaskEngine(), failing), overwrite=True)
    assert snapshot(tmp_path) == before
