"""Kills and races, on a real S3 server."""

import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import dnb
from dnb.engines.choice import ChosenEngine
from dnb.io.storage.folder import Folder
from dnb.model.file.document import version_of
from dnb.pipeline.config import Config, load_config
from dnb.pipeline.night import Night
from dnb.pipeline.outcome import Status
from dnb.pipeline.run import run_alone
from tests.flows.servers import DRIVER, PATIENCE, Project, parquet
from tests.support import chain

# A run is killed just before the last write that matches each.
STAGES = [
    "store/manifest.json",
    "Put.*cache/counts",
    "Put.*cache/candidates",
    "Put.*models/versions",
    "models/log",
    "Put.*scores/.*parquet",
    "Copy.*scores/",
    "Put.*scores/.*_log/.*json",
    "Put.*_SUCCESS",
]


def run_here(project):
    with Night(load_config(project.config)) as night:
        return run_alone(night)


def test_a_kill_at_any_stage_leaves_a_whole_model_and_the_rerun_makes_the_same_one(s3, s3_shell, tmp_path):
    project = Project(s3, tmp_path, "[run]\nkeep_versions = 1")
    assert run_here(project).status is Status.PUBLISHED
    old, before = dnb.load(project.models).version, project.files("store") | project.files("scores")
    project.add_day(7)

    output = s3_shell.run(*DRIVER, "kill", 0, "run", project.config)
    writes = [line for line in output.splitlines() if line.startswith("write:")]
    new, scores = dnb.load(project.models).version, project.scores()
    assert new != old
    assert len(scores) == 7
    last = {stage: number for number, write in enumerate(writes, 1) for stage in STAGES if re.search(stage, write)}
    assert set(last) == set(STAGES)
    commit = last["models/log"]

    for stage, number in last.items():
        for name in [*project.files("store"), *project.files("scores")]:
            s3.rm_file(name)
        s3.pipe(before)
        s3_shell.run(*DRIVER, "kill", number, "run", project.config, expect=-signal.SIGKILL)
        assert dnb.load(project.models).version == (new if number > commit else old), stage
        assert run_here(project).status is (Status.NOTHING_NEW if number > commit else Status.PUBLISHED), stage
        assert dnb.load(project.models).version == new, stage
        assert [entry.version for entry in project.registry.history()] == [1, 2], stage
        assert project.scores() == scores, stage


def test_eight_racing_publishers_lose_no_version(s3, tmp_path, monkeypatch):
    project, racers = Project(s3, tmp_path, days=0), 8
    start, create = threading.Barrier(racers, timeout=PATIENCE), Folder.create

    def create_together(folder, name, content):
        if name == "log/00000001.json":
            start.wait()
        return create(folder, name, content)

    monkeypatch.setattr(Folder, "create", create_together)
    with ChosenEngine() as engine:
        nights = []
        for seed in range(racers):
            s3.pipe_file(f"{project.root}/data-{seed}/part-{seed}.parquet", parquet(chain(2000, seed=seed)))
            places = {"source": f"s3://{project.root}/data-{seed}", "store": f"s3://{project.root}/store"}
            config = Config(**places, target="y", key="x3", train={"structure": "nb"}, gate={"holdout": 0.5})
            nights.append(Night(config, engine=engine))
        candidates = [version_of(night.train()) for night in nights]
        with ThreadPoolExecutor(racers) as pool:
            outcomes = list(pool.map(Night.publish, nights))

    registry = project.registry
    history, head = registry.history(), registry.head()
    assert len(set(candidates)) == racers
    assert [entry.version for entry in history] == list(range(1, racers + 1))
    assert [version_of(registry.model(head.find(outcome.version))) for outcome in outcomes] == candidates
    assert len(s3.glob(f"{project.root}/store/models/versions/*/model.dnb")) == racers
    for earlier, entry in pairwise(history):
        assert f"version {earlier.current}'s" in entry.reason  # Each loser was gated again, against the winner.
