"""Starting a KubeCluster, which by itself calls commands that recent Dask lacks."""

import asyncio
import getpass
import os
import uuid
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from importlib import import_module
from pathlib import Path
from typing import Any

import dask.config

from dnb.engines.timeout import WAIT_SETTING, seconds_to_wait

# Recent Dask has only the subcommands, and every supported one has them.
_COMMANDS = {"dask-scheduler": ["dask", "scheduler"], "dask-worker": ["dask", "worker"]}
# KubeCluster's arguments that shape its spec, and the settings that they default to.
_SETTINGS = {
    "name": "name",
    "image": "image",
    "n_workers": "count.start",
    "resources": "resources",
    "env": "env",
    "worker_command": "worker-command",
    "scheduler_service_type": "scheduler-service-type",
    "idle_timeout": "idle-timeout",
    "jupyter": "scheduler-jupyter",
}


def is_kube_cluster(factory: Any) -> bool:
    """Whether it is dask-kubernetes' own class. A subclass may take other arguments."""
    return isinstance(factory, type) and factory.__module__.startswith("dask_kubernetes.")


def start_kube_cluster(factory: Any, arguments: Mapping[str, Any]) -> Any:
    """Like `factory(**arguments)`, with commands that exist and a limit on the wait for the scheduler."""
    spec = _spec(arguments)
    for role in ("scheduler", "worker"):
        for container in spec["spec"][role]["spec"]["containers"]:
            for key in ("command", "args"):
                if words := container.get(key):
                    container[key] = [*_COMMANDS.get(words[0], words[:1]), *words[1:]]
    seconds = seconds_to_wait()

    class KubeCluster(factory):  # type: ignore[misc]
        async def _start(self) -> None:
            # Left alone, it waits for ever on an image that cannot be pulled, and a failed start leaves its pods.
            try:
                async with asyncio.timeout(seconds) as limit:
                    await super()._start()
            except ValueError:
                raise  # Nothing was made, and a cluster of that name may be someone else's.
            except Exception as error:
                with suppress(Exception):
                    await self._close()
                if limit.expired():
                    raise TimeoutError(
                        f"no scheduler after {seconds:g} s: see if its image can be pulled, or raise {WAIT_SETTING}"
                    ) from error
                raise

    replicas = spec["spec"]["worker"].get("replicas", 1)
    return KubeCluster(**{**arguments, "custom_cluster_spec": spec, "n_workers": replicas})


def _spec(arguments: Mapping[str, Any]) -> Any:
    """The spec that KubeCluster would submit."""
    if custom := dask.config.get("kubernetes.custom-cluster-spec", override_with=arguments.get("custom_cluster_spec")):
        is_path = isinstance(custom, str)
        return import_module("yaml").safe_load(Path(custom).read_bytes()) if is_path else deepcopy(custom)
    given = {
        name: dask.config.get(f"kubernetes.{setting}", override_with=arguments.get(name))
        for name, setting in _SETTINGS.items()
    }
    given["name"] = given["name"].format(user=getpass.getuser(), uuid=str(uuid.uuid4())[:10], **os.environ)
    return import_module("dask_kubernetes.operator").make_cluster_spec(**given)
