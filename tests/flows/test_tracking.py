"""Logging the nights to a real MLflow server."""

import json
import re
import secrets
import socket
import subprocess
import sys
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import mlflow
import pytest

import dnb
from benchmarks.servers import mlflow_tracking
from dnb.errors import TransientError
from dnb.pipeline.config import Config, load_config
from dnb.pipeline.monitoring.status import status_of
from dnb.pipeline.night import Night
from dnb.pipeline.registry import Registry
from dnb.pipeline.run import run_alone
from tests.flows.servers import DNB, Project
from tests.pipeline.support import NOW, Pipeline, assert_ended, rows
from tests.support import assert_close, proba


@pytest.fixture(scope="module")
def server():
    with mlflow_tracking() as url:
        yield url


class Experiment:
    """An experiment of one test's own."""

    def __init__(self, server):
        self.client, self.name = mlflow.MlflowClient(server), uuid.uuid4().hex
        self.settings = {"tracking_uri": server, "experiment": self.name}

    def runs(self):
        """Oldest first."""
        found = self.client.get_experiment_by_name(self.name)
        return self.client.search_runs([found.experiment_id], order_by=["start_time ASC"]) if found else []

    def summary(self):
        return [(run.data.tags["dnb.outcome"], run.info.status, self.artifacts(run)) for run in self.runs()]

    def artifacts(self, run):
        return sorted(one.path for one in self.client.list_artifacts(run.info.run_id))


@pytest.fixture
def experiment(server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)  # MLflow's client looks for the artifacts there.
    return Experiment(server)


@pytest.fixture
def pipeline(tmp_path, experiment):
    score = {"source": str(tmp_path / "data"), "out": str(tmp_path / "scores")}
    pipeline = Pipeline(tmp_path, mlflow=experiment.settings, score=score, run={"retry_delay": "0 seconds"})
    pipeline.put_days(range(6))
    return pipeline


@contextmanager
def answering(answer):
    """A server on which `answer(request, body)` gives each status and content."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            status, content = answer(self, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = respond  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listening.server_port}"
        finally:
            listening.shutdown()


def hours_later(hours):
    return NOW.replace(hour=hours)


def tracking_warning(outcome):
    (message,) = [warning.message for warning in outcome.warnings if warning.kind == "tracking"]
    return message


EVERYTHING = ["model", "outcome.json", "report.html"]


def test_a_night_is_logged_once_though_a_step_and_a_request_are_retried(pipeline, experiment, server, monkeypatch):
    add, lost = Registry.add, {"runs/create": [1]}

    def add_and_fail(*arguments, **options):
        add(*arguments, **options)
        raise TransientError("The answer was lost.")

    def relay(request, body):
        headers = {"Content-Type": request.headers.get("Content-Type", "")}
        answer = httpx.request(request.command, server + request.path, content=body, headers=headers, timeout=60)
        if (left := lost.get(request.path.rpartition("mlflow/")[2])) and left.pop():
            return 503, b""
        return answer.status_code, answer.content

    monkeypatch.setattr(Registry, "add", add_and_fail)
    with answering(relay) as url:
        outcome = pipeline.run(mlflow=experiment.settings | {"tracking_uri": url})
    assert (lost, outcome.warnings) == ({"runs/create": []}, [])
    assert experiment.summary() == [(outcome.status, "FINISHED", EVERYTHING)]

    (run,), model, metrics = experiment.runs(), dnb.load(pipeline.store), pipeline.registry.head().metrics
    for name in ("rows", "log_loss", "prior_log_loss", "auc"):
        assert run.data.metrics[name] == pytest.approx(metrics[name])
    assert run.data.tags["dnb.model_version"] == model.version
    assert mlflow.artifacts.load_dict(f"{run.info.artifact_uri}/outcome.json")["reason"] == outcome.reason
    (report,) = pipeline.store.glob("models/versions/*/report.html")
    assert mlflow.artifacts.load_text(f"{run.info.artifact_uri}/report.html") == report.read_text()
    scores = mlflow.pyfunc.load_model(f"runs:/{run.info.run_id}/model").predict(rows(9).to_pandas())
    assert_close(scores.iloc[:, 1:].to_numpy(), proba(model, rows(9)))


def test_nights_that_could_not_be_logged_do_their_work_warn_and_are_logged_later(
    pipeline, experiment, dead_address, monkeypatch, capfd
):
    def through(url, **settings):
        return experiment.settings | {"tracking_uri": url} | settings

    outcome = pipeline.run(mlflow=through(f"http://{dead_address}"))
    assert_ended(outcome, "published")
    assert "Connection refused" in tracking_warning(outcome)
    assert list(pipeline.folder.glob("scores/**/*.parquet"))
    assert "tracking" in [warning["kind"] for warning in status_of(pipeline.store, NOW)["warnings"]]

    pipeline.put_days([6])
    with socket.create_server(("127.0.0.1", 0)) as silent:
        slow = through(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout="1 second")
        outcome = pipeline.run(now=hours_later(1), mlflow=slow, gate={"min_auc": 1})
    assert_ended(outcome, "kept the current model")
    assert "longer than `mlflow.timeout`" in tracking_warning(outcome)

    def refuse(request, _):
        heard.append(request.headers["Authorization"])
        return 401, json.dumps({"error_code": "UNAUTHENTICATED", "message": f"Bad: {heard[-1]}"}).encode()

    token, heard = secrets.token_hex(20), []
    with monkeypatch.context() as patch, answering(refuse) as url:
        patch.setenv("MLFLOW_TRACKING_TOKEN", token)
        outcome = pipeline.run(now=hours_later(2), mlflow=through(url), target="absent")
    assert set(heard) == {f"Bearer {token}"}
    assert re.search("status 401.*Check MLFLOW_TRACKING_TOKEN", tracking_warning(outcome))
    written = b"".join(file.read_bytes() for file in pipeline.store.rglob("*") if file.is_file())
    assert token not in f"{outcome}{capfd.readouterr()}{written}"

    pipeline.put_days([7])
    with pipeline.night(now=hours_later(3)) as killed:
        assert_ended(killed.publish(), "published")

    assert experiment.runs() == []
    assert "tracking" not in [warning.kind for warning in pipeline.run(now=hours_later(4)).warnings]
    assert experiment.summary() == [
        ("published", "FINISHED", EVERYTHING),
        ("kept the current model", "FINISHED", ["outcome.json", "report.html"]),
        ("broken", "FAILED", ["outcome.json"]),
        ("unfinished", "KILLED", EVERYTHING),
        ("nothing new", "FINISHED", ["outcome.json"]),
    ]
    assert not (pipeline.store / "monitoring/mlflow").exists()


def test_a_replay_and_a_night_with_no_server_send_nothing(pipeline, experiment, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    monkeypatch.delattr(subprocess, "run")
    with Night(Config(**pipeline.settings, train={"structure": "nb"}), "2024-01-06") as replay:
        assert_ended(run_alone(replay), "kept the current model", "replay")
    assert not pipeline.store.exists()
    assert_ended(pipeline.run(mlflow=None), "published")
    assert not (pipeline.store / "monitoring/mlflow").exists()


def test_the_pipeline_does_not_import_mlflow():
    script = "import sys, dnb.pipeline.run; assert not [name for name in sys.modules if 'mlflow' in name]"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("uri", "phrase"),
    [
        ("http://me:s3/cret@127.0.0.1", "holds a credential"),
        ("http://127.0.0.1?token=s3cret", "holds a credential"),
        ("127.0.0.1:5000", "give the server's URL"),
    ],
)
def test_a_bad_uri_is_refused_and_not_repeated(uri, phrase, tmp_path):
    (config := tmp_path / "dnb.toml").write_text(f'source="a"\ntarget="y"\nstore="b"\n[mlflow]\ntracking_uri="{uri}"')
    with pytest.raises(dnb.DnbError, match=f"mlflow.tracking_uri: .*{phrase}") as refusal:
        load_config(config)
    assert "cret" not in str(refusal.value)


def test_the_flows_log_one_run_a_night(s3, shell, api, experiment, tmp_path):
    table = "".join(f'{key} = "{value}"\n' for key, value in experiment.settings.items())
    project = Project(s3, tmp_path, f"[mlflow]\n{table}")
    shell.run(*DNB, "run", project.config)
    assert experiment.summary() == [("published", "FINISHED", EVERYTHING)]

    project.add_day(7)
    shell.run(sys.executable, "-c", f"from dnb_flows.flows import publish; publish({str(project.config)!r})")
    assert [run.data.tags["dnb.version"] for run in experiment.runs()] == ["1", "2"]


def test_an_estimator_is_logged_with_the_scikit_learn_flavour(experiment):
    frame = rows(0).to_pandas()
    labels = frame.pop("y")
    classifier = dnb.BayesClassifier("nb").fit(frame, labels)
    with mlflow.start_run(experiment_id=experiment.client.create_experiment(experiment.name)):
        logged = mlflow.sklearn.log_model(classifier, name="model", **classifier.mlflow_options())
    assert mlflow.pyfunc.load_model(logged.model_uri).predict(frame).equals(classifier.predict(frame))
