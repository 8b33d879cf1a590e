"""What can be checked of infra/ with no Docker engine and no cluster."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from dnb.pipeline.config import load_config
from tests.flows.servers import ROOT, program

DOCKERFILE = (ROOT / "infra/Dockerfile").read_text()
SECRETS = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "PREFECT_API_AUTH_STRING"]


def call(*command, succeeds=True):
    environment = {name: value for name, value in os.environ.items() if name not in SECRETS}
    done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, check=False)
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done.stdout if succeeds else done.stdout + done.stderr


def copy_of_infra(folder):
    return shutil.copytree(ROOT / "infra", folder / "infra", ignore=shutil.ignore_patterns(".env"))


@pytest.fixture(scope="module")
def infra(tmp_path_factory):
    folder = copy_of_infra(tmp_path_factory.mktemp("with-credentials"))
    call(folder / "make-env")
    return folder


@pytest.fixture(scope="module")
def services(infra):
    return json.loads(call(program("docker-compose"), "-f", infra / "compose.yaml", "config", "--format=json"))[
        "services"
    ]


@pytest.fixture(scope="module")
def resources(infra):
    return list(yaml.safe_load_all(call(program("kustomize"), "build", infra)))


@pytest.fixture(scope="module")
def pods(resources):
    """Each pod's spec, by the name of its service in compose."""
    (cluster,) = of_kind(resources, "DaskCluster").values()
    workloads = of_kind(resources, "Deployment") | of_kind(resources, "Job")
    dask = {f"dask-{role}": cluster["spec"][role]["spec"] for role in ("scheduler", "worker")}
    return dask | {name: workload["spec"]["template"]["spec"] for name, workload in workloads.items()}


def of_kind(resources, kind):
    return {resource["metadata"]["name"]: resource for resource in resources if resource["kind"] == kind}


@pytest.mark.parametrize(
    "path", [*sorted(ROOT.glob("flows/examples/*.toml")), ROOT / "infra/dnb.toml"], ids=lambda path: path.name
)
def test_example_configs_load(path):
    assert load_config(path).target == tomllib.loads(path.read_text())["target"]


def test_the_image_is_not_root_and_has_telemetry_off():
    final = DOCKERFILE.rpartition("\nFROM ")[2]
    assert re.findall(r"^USER (.*)", final, re.MULTILINE) == ["10001:10001"]
    switches = re.findall(r'"(\w+)": "(1|false)"', (ROOT / "flows/dnb_flows/__init__.py").read_text())
    assert len(switches) == 5
    for name, value in switches:
        assert f" {name}={value}" in final


def test_the_build_context_is_just_what_the_image_copies():
    copied = {
        path for line in re.findall(r"^COPY (?!--from)(.*)", DOCKERFILE, re.MULTILINE) for path in line.split()[:-1]
    }
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    assert rules[0] == "*"
    assert copied == {rule[1:] for rule in rules if rule.startswith("!")}
    assert all((ROOT / path).exists() for path in copied)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert copied >= {project["project"]["readme"], *project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]}


def test_credentials_are_random_private_and_never_replaced(infra, tmp_path):
    other, lines = copy_of_infra(tmp_path), (infra / ".env").read_text().splitlines()
    call(other / "make-env")
    assert not set(lines) & set((other / ".env").read_text().splitlines())
    assert (infra / ".env").stat().st_mode & 0o077 == 0
    assert "exists already" in call(infra / "make-env", succeeds=False)
    assert (infra / ".env").read_text().splitlines() == lines


@pytest.mark.parametrize("name", SECRETS)
def test_compose_has_no_default_for_a_credential(tmp_path, name):
    folder = copy_of_infra(tmp_path)
    (folder / ".env").write_text("".join(f"{other}=given\n" for other in SECRETS if other != name))
    assert name in call(program("docker-compose"), "-f", folder / "compose.yaml", "config", succeeds=False)


def test_kustomize_has_no_default_credentials(tmp_path):
    assert ".env" in call(program("kustomize"), "build", copy_of_infra(tmp_path), succeeds=False)


def test_compose_publishes_only_what_asks_for_a_password_and_only_on_loopback(services):
    published = {(name, port.get("host_ip")) for name, one in services.items() for port in one.get("ports", [])}
    assert published == {("s3", "127.0.0.1"), ("prefect-server", "127.0.0.1")}
    assert services["s3"]["environment"]["AWS_SECRET_ACCESS_KEY"]
    password = services["prefect-server"]["environment"]["PREFECT_SERVER_API_AUTH_STRING"]
    assert password == services["prefect-worker"]["environment"]["PREFECT_API_AUTH_STRING"]


def test_seaweedfs_knows_its_flags_and_has_telemetry_off(services):
    weed, flags = program("weed"), services["s3"]["command"][1:]
    usage = subprocess.run([weed, "server", "-h"], capture_output=True, text=True, check=False)
    known = set(re.findall(r"^\s+(-[\w.]+)", usage.stdout + usage.stderr, re.MULTILINE))
    assert {flag.partition("=")[0] for flag in flags} <= known
    assert {"-master.telemetry=false", "-ip.bind=127.0.0.1"} <= set(flags)


def test_the_manifests_meet_the_kubernetes_schemas(resources, pods, tmp_path):
    # The validator has no schema for a DaskCluster, so its parts are checked as the objects that they become.
    (cluster,) = of_kind(resources, "DaskCluster").values()
    parts = [
        ("Pod", pods["dask-scheduler"]),
        ("Pod", pods["dask-worker"]),
        ("Service", cluster["spec"]["scheduler"]["service"]),
    ]
    documents = [resource for resource in resources if resource is not cluster]
    documents += [
        {"apiVersion": "v1", "kind": kind, "metadata": {"name": "dask"}, "spec": spec} for kind, spec in parts
    ]
    validate, file = Path(sys.executable).with_name("kubernetes-validate"), tmp_path / "all.yaml"
    file.write_text(yaml.safe_dump_all(documents))
    assert call(validate, "--strict", file).count("INFO") == len(documents)
    file.write_text(yaml.safe_dump(documents[-1]).replace("selector:", "selecter:"))
    assert "selecter" in call(validate, "--strict", file, succeeds=False)


def test_kubernetes_runs_what_compose_runs(services, pods, resources):
    assert set(pods) == set(services)
    maps = of_kind(resources, "ConfigMap")
    for name, pod in pods.items():
        (container,), service = pod["containers"], services[name]
        given = {variable["name"] for variable in container.get("env", [])}
        given |= {
            key for source in container.get("envFrom", []) for key in maps[source["configMapRef"]["name"]]["data"]
        }
        assert given == set(service.get("environment", {})), name
        if name == "s3":
            assert (container["image"], container["command"]) == (service["image"], ["weed", *service["command"]])
        else:
            assert container["image"].startswith("registry.example.com/dnb:"), name
            assert name.startswith("dask") or container["command"] == service["command"], name


def test_pods_are_unprivileged_and_refer_to_what_exists(pods, resources):
    keys = of_kind(resources, "Secret")["credentials"]["data"]
    for name, pod in pods.items():
        (container,) = pod["containers"]
        assert pod["securityContext"]["runAsNonRoot"], name
        assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}, name
        assert {mount["name"] for mount in container["volumeMounts"]} == {one["name"] for one in pod["volumes"]}, name
        for variable in container.get("env", []):
            if re.search("KEY|AUTH", variable["name"]):
                assert variable["valueFrom"]["secretKeyRef"]["key"] in keys, name
    for service in of_kind(resources, "Service").values():
        deployment = of_kind(resources, "Deployment")[service["metadata"]["name"]]
        assert service["spec"]["selector"] == deployment["spec"]["template"]["metadata"]["labels"]
        assert service["spec"].get("type", "ClusterIP") == "ClusterIP"


def test_the_config_names_the_scheduler_of_both(services, resources):
    (cluster,) = of_kind(resources, "DaskCluster")
    address = load_config(ROOT / "infra/dnb.toml").cluster.address
    assert address == f"tcp://{cluster}-scheduler:8786"
    assert address in services["dask-worker"]["command"]
