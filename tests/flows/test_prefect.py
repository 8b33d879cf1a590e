"""The flows, on a real Prefect server and a real S3 server. The schedule and the worker run behind the tests."""

import json
import shutil
import signal
import sys
import sysconfig
import threading
import venv
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import dnb
from benchmarks.servers import free_ports
from dnb.pipeline.config import load_config
from dnb.pipeline.night import Night
from tests.flows.servers import BUCKET, DNB, DRIVER, PATIENCE, ROOT, Project

QUICK_RETRIES = '[run]\nretries = 2\nretry_delay = "0 seconds"'
STEPS = ["dnb-ingest", "dnb-train", "dnb-evaluate", "dnb-publish", "dnb-batch-score"]


def post(api, path, **body):
    return api.post(path, json=body).raise_for_status().json()


def runs(api, project):
    """A project's flow runs, oldest first, each with the name of its flow."""
    found = post(api, "flow_runs/filter", sort="EXPECTED_START_TIME_ASC")
    names = {flow["id"]: flow["name"] for flow in post(api, "flows/filter")}
    ours = [run for run in found if run["parameters"].get("config") == str(project.config)]
    return [run | {"flow": names[run["flow_id"]]} for run in ours]


def states(api, project):
    return {run["flow"]: run["state_type"] for run in runs(api, project)}


def artifacts(api, project):
    """The newest of each key."""
    ids = [run["id"] for run in runs(api, project)]
    found = post(api, "artifacts/filter", artifacts={"flow_run_id": {"any_": ids}}, sort="CREATED_DESC")
    return {artifact["key"]: artifact["data"] for artifact in reversed(found)}


def finished(api, project):
    """The first run of the pipeline to have ended."""
    ended = (run for run in runs(api, project) if run["state_type"] in ("COMPLETED", "FAILED", "CRASHED"))
    return next((run for run in ended if run["flow"] == "dnb-pipeline"), None)


def assert_one_run_at_a_time(api, deployment):
    later = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2999-01-01T00:00:00Z"}}
    ids = [post(api, f"deployments/{deployment}/create_flow_run", state=later)["id"] for _ in range(2)]
    answers = [post(api, f"flow_runs/{run}/set_state", state={"type": "PENDING"}) for run in ids]
    assert [answer["state"]["type"] for answer in answers] == ["PENDING", "CANCELLED"]


@pytest.fixture(scope="module", autouse=True)
def scheduled(s3, shell, tmp_path_factory):
    project = Project(s3, tmp_path_factory.mktemp("scheduled"), '[run]\ncron = "* * * * *"\ntimezone = "Asia/Tokyo"')
    with shell.start(*DNB, "schedule", project.config) as process:
        yield project, process


@pytest.fixture(scope="module")
def installed(shell, tmp_path_factory):
    """The Python of a new environment that has dnb from its wheel, and borrows this one's dependencies."""
    uv = shutil.which("uv", path=ROOT / ".tools/bin") or shutil.which("uv") or pytest.skip("needs uv")
    tmp_path = tmp_path_factory.mktemp("wheel")
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    python, (packages,) = home / "bin/python", home.glob("lib/*/site-packages")
    shell.run(uv, "build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path, ROOT)
    shell.run(uv, "pip", "install", "--python", python, "--no-deps", "--no-index", *tmp_path.glob("*.whl"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    origins = shell.run(python, "-c", "import dnb, dnb_flows; print(dnb.__file__); print(dnb_flows.__file__)")
    assert [Path(origin).parents[1] for origin in origins.splitlines()] == [packages] * 2
    return python


@pytest.fixture(scope="module", autouse=True)
def deployed(s3, shell, api, installed, tmp_path_factory):
    """prefect.yaml deployed to a worker, with a run under way on a Dask cluster."""
    (port,), tmp_path = free_ports(1), tmp_path_factory.mktemp("deployed")
    project = Project(s3, tmp_path, f'[cluster]\naddress = "tcp://127.0.0.1:{port}"')
    dask, loopback = (
        (installed, "-m", "dask"),
        ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
    )
    prefect = installed, "-m", "prefect"
    shell = shell.having(
        DNB_CONFIG=str(project.config),
        PATH=f"{installed.parent}:{shell.environment['PATH']}",
        PREFECT_WORKER_QUERY_SECONDS="1",
    )
    with (
        shell.start(*dask, "scheduler", "--port", port, *loopback) as scheduler,
        shell.start(*dask, "worker", f"tcp://127.0.0.1:{port}", "--no-nanny", *loopback),
        shell.start(
            *prefect, "worker", "start", "--pool", "dnb", "--type", "process", "--install-policy", "never"
        ) as worker,
    ):
        worker.until(lambda: api.get("work_pools/dnb").is_success)
        shell.run(
            *prefect,
            "--no-prompt",
            "deploy",
            "--all",
            "--prefect-file",
            shutil.copy(ROOT / "flows/prefect.yaml", tmp_path),
        )
        deployment = api.get("deployments/name/dnb-pipeline/nightly").raise_for_status().json()
        post(api, f"deployments/{deployment['id']}/pause_deployment")  # Or a test at 02:00 would see two runs.
        post(api, f"deployments/{deployment['id']}/create_flow_run")
        yield project, deployment, worker, scheduler


@pytest.fixture(scope="module")
def pages(shell, api):
    """What a webhook receives once the example's rules are in place."""
    received = []

    class Pager(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Pager) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        kind = api.get("block_types/slug/custom-webhook").raise_for_status().json()["id"]
        schema, *_ = post(api, "block_schemas/filter", block_schemas={"block_type_id": {"any_": [kind]}})
        hook = {"name": "pager", "url": f"http://127.0.0.1:{server.server_port}", "json_data": {"text": "{{body}}"}}
        post(api, "block_documents/", name="pager", data=hook, block_type_id=kind, block_schema_id=schema["id"])
        shell.run(sys.executable, ROOT / "flows/examples/paging.py", "custom-webhook/pager", 15 / 3600)
        yield received
        server.shutdown()


@pytest.fixture(scope="module")
def published(s3, shell, pages, tmp_path_factory):
    project = Project(s3, tmp_path_factory.mktemp("published"))
    return project, shell.having(PREFECT_LOGGING_LEVEL="DEBUG").run(*DNB, "run", project.config)


@pytest.fixture(scope="module")
def broken(s3, shell, pages, tmp_path_factory):
    project = Project(s3, tmp_path_factory.mktemp("broken"), QUICK_RETRIES)
    project.add_day(7, b"PAR1, and no more")
    return project, shell.run(*DNB, "run", project.config, expect=1)


def test_a_run_is_a_flow_run_with_a_subflow_for_each_step(api, published):
    project, output = published
    assert "Version 1: published" in output
    assert states(api, project) == dict.fromkeys(["dnb-pipeline", *STEPS], "COMPLETED")
    versions = [row["model_version"] for rows in project.scores().values() for row in rows]
    assert versions == [dnb.load(project.models).version] * 3600


def test_artifacts_show_the_data_the_metrics_and_the_decision(api, published):
    project, _ = published
    shown, logged = artifacts(api, project), project.registry.head().metrics
    assert [row["rows"] for row in json.loads(shown["dnb-data"])] == [600] * 6
    assert json.loads(shown["dnb-metrics"])[0] == {
        "metric": "log_loss",
        "candidate": logged["log_loss"],
        "current": None,
        "prior": logged["prior_log_loss"],
    }
    assert shown["dnb-decision"].startswith("## published (candidate version 1)")


def test_each_flow_runs_alone(s3, shell, api, tmp_path):
    project = Project(s3, tmp_path)
    script = """
import sys, s3fs
from dnb_flows import flows
for name in "ingest", "train", "evaluate", "publish", "batch_score":
    getattr(flows, name)(sys.argv[1])
    print("after:", *s3fs.S3FileSystem(use_listings_cache=False).find(sys.argv[2]))
"""
    output = shell.run(sys.executable, "-c", script, project.config, project.root)
    listings = [line for line in output.splitlines() if line.startswith("after:")]
    traces = "store/manifest.json", "cache/candidates", "models/log", "/scores/"
    assert [sum(trace in listing for trace in traces) for listing in listings] == [1, 2, 2, 3, 4]
    assert states(api, project) == dict.fromkeys(STEPS, "COMPLETED")
    assert set(artifacts(api, project)) == {"dnb-data", "dnb-metrics", "dnb-decision"}


def test_keeping_the_current_model_and_finding_nothing_new_are_not_failures(s3, shell, api, tmp_path):
    project = Project(s3, tmp_path)
    with Night(load_config(project.config)) as night:
        night.publish()
    project.add_day(7)
    project.config.write_text(project.config.read_text() + "[gate]\nmin_auc = 1.0")
    for status in "kept the current model", "nothing new":
        assert status in shell.run(*DNB, "run", project.config).splitlines()[-1]
        assert artifacts(api, project)["dnb-decision"].startswith(f"## {status}")
    assert [run["state_type"] for run in runs(api, project)] == ["COMPLETED"] * 12


def test_bad_data_fails_the_flow_run_and_is_not_retried(api, broken):
    project, output = broken
    assert "date=2024-01-07/part.parquet" in output.splitlines()[-1]
    assert "Retry 1/2" not in output
    assert states(api, project) == {"dnb-pipeline": "FAILED", "dnb-ingest": "FAILED", "dnb-batch-score": "COMPLETED"}
    assert "date=2024-01-07/part.parquet" in finished(api, project)["state"]["message"]
    assert artifacts(api, project)["dnb-decision"].startswith("## broken")


def test_a_passing_fault_is_retried(s3, shell, api, published, tmp_path):
    project = Project(s3, tmp_path, QUICK_RETRIES)
    output = shell.run(*DRIVER, "disconnect", "model.dnb", "run", project.config)
    assert output.count("Retry 1/2") == 1
    assert set(states(api, project).values()) == {"COMPLETED"}
    assert dnb.load(project.models).version == dnb.load(published[0].models).version


def test_a_run_that_hangs_is_broken_by_its_time_limit(s3, shell, api, tmp_path):
    project = Project(s3, tmp_path, '[run]\ntime_limit = "4 seconds"')
    output = shell.run(*DRIVER, "hang", 1, "run", project.config, expect=1)
    assert "The run is broken. The run passed its `time_limit`" in output
    assert finished(api, project)["state_type"] == "FAILED"
    assert "RUNNING" not in states(api, project).values()
    assert "time\\_limit" in artifacts(api, project)["dnb-decision"]


@pytest.mark.parametrize("wrong", ["address", "password"])
def test_a_server_that_cannot_be_used_is_one_line(shell, published, dead_address, wrong):
    setting, value = {
        "address": ("PREFECT_API_URL", f"http://{dead_address}/api"),
        "password": ("PREFECT_API_AUTH_STRING", "admin:mistyped"),
    }[wrong]
    (line,) = shell.having(**{setting: value}).run(*DNB, "run", published[0].config, expect=1).splitlines()
    assert line.startswith("Error: ")
    assert setting in line


def test_a_broken_run_pages_once_and_a_good_one_does_not(api, pages, published, broken, scheduled):
    def about(project):
        name = finished(api, project)["name"]
        return [page for page in pages if page.startswith(f"{name}:")]

    scheduled[1].until(lambda: about(broken[0]))
    assert [page for page in pages if "date=2024-01-07/part.parquet" in page] == about(broken[0])[:1]
    assert about(published[0]) == []


def test_a_pipeline_that_stops_running_pages_by_its_store_though_others_go_on(pages, published, broken, scheduled):
    for project, _ in published, broken:
        said = f"No run for the store s3://{project.root}/store."
        assert scheduled[1].until(lambda: [page for page in pages if page.startswith(said)])  # noqa: B023


def test_a_cron_tick_publishes_and_runs_never_overlap(api, scheduled):
    project, process = scheduled
    run = process.until(lambda: finished(api, project))
    assert (run["state_type"], run["auto_scheduled"]) == ("COMPLETED", True), process.output
    assert project.registry.head().current == 1

    def deployment():
        return api.get(f"deployments/{run['deployment_id']}").json()

    (schedule,) = deployment()["schedules"]
    assert (schedule["schedule"]["cron"], schedule["schedule"]["timezone"]) == ("* * * * *", "Asia/Tokyo")
    post(api, f"deployments/{run['deployment_id']}/pause_deployment")
    process.until(lambda: not {"PENDING", "RUNNING"} & {run["state_type"] for run in runs(api, project)})
    process.popen.send_signal(signal.SIGTERM)
    process.popen.wait(PATIENCE)
    assert_one_run_at_a_time(api, run["deployment_id"])


def test_a_worker_runs_the_deployment_from_the_installed_wheel(api, deployed):
    project, deployment, worker, scheduler = deployed
    assert [one["schedule"]["cron"] for one in deployment["schedules"]] == ["0 2 * * *"]
    assert worker.until(lambda: finished(api, project))["state_type"] == "COMPLETED", worker.output
    assert "Receive client connection" in scheduler.output
    assert project.registry.head().current == 1
    worker.until(
        lambda: api.get(f"deployments/{deployment['id']}").json()["global_concurrency_limit"]["active_slots"] == 0
    )
    assert_one_run_at_a_time(api, deployment["id"])


def test_no_secret_is_in_the_store_the_logs_or_the_database(s3, shell, api, published, broken):
    places = {
        "store": s3.cat(s3.find(BUCKET)).values(),
        "logs": [log.read_bytes() for log in shell.folder.glob("*.log")],
        "database": [file.read_bytes() for file in (shell.folder / "prefect").rglob("*") if file.is_file()],
    }
    for place, contents in places.items():
        assert any(b"Its log loss is" in content for content in contents), f"The search cannot read the {place}."
        for secret in shell.environment["AWS_SECRET_ACCESS_KEY"], api.password:
            assert not any(secret.encode() in content for content in contents), place
