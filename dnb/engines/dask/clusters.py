"""Starting a Dask cluster on this machine, or joining one."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from math import ceil
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from dask.system import CPU_COUNT

from dnb.engines.dask.kubernetes import is_kube_cluster, start_kube_cluster
from dnb.engines.timeout import seconds_to_wait
from dnb.errors import DnbError, TransientError, option

if TYPE_CHECKING:
    from distributed import Client

_THREADS_PER_PROCESS = 8
_SECONDS_TO_CONNECT = 10
_ADDRESS_HINT = f"the address is like tcp://host:8786, or leave out {option('cluster')} to use this machine"
_TLS_HINT = "Dask's settings under distributed.comm.tls name the ca-file, client.cert and client.key"
_GATEWAY_HINT = (
    "See the Gateway's log. It calls `dask-scheduler` and `dask-worker`, which recent Dask lacks: use dnb's image, or "
    'on the server set c.ClusterConfig.scheduler_cmd = ["dask", "scheduler"] and worker_cmd = ["dask", "worker"]'
)
_DEFAULT_WORKERS = 2
_SIZED = ("plan", "n_workers", "_adaptive")  # Where cluster classes note the workers that are yet to come.


@contextmanager
def local_cluster() -> Iterator["Client"]:
    """Start a LocalCluster on every core, listening on loopback only, and make its client the active one.

    The kernels release the GIL, so up to 8 cores share this process; a larger machine gets several.

    Yields:
        The Dask client, which jobs use until the block ends.

    Example:
        >>> with dnb.local_cluster():
        ...     dnb.train("walks.csv", "walk", structure="nb").classes
        ['no', 'yes']
    """
    from distributed import Client, LocalCluster

    workers = ceil(CPU_COUNT / _THREADS_PER_PROCESS)
    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=ceil(CPU_COUNT / workers),
            processes=workers > 1,
            host="127.0.0.1",
            protocol="tcp://",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,  # A worker would count the caller's memory as its own, and pause for good.
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@contextmanager
def connect(address: str) -> Iterator["Client"]:
    """Join the scheduler at `address`, and leave it running afterwards."""
    from distributed import Client

    try:
        client = Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise (TransientError if isinstance(error, OSError) else DnbError)(
            f"Cannot reach a Dask scheduler at {address} ({error}). Check that it is running and that "
            f"{_TLS_HINT if address.startswith('tls://') else _ADDRESS_HINT}."
        ) from error
    with client:
        yield client


@contextmanager
def from_factory(name: str, arguments: Mapping[str, Any], workers: int | None = None) -> Iterator["Client"]:
    """Open the cluster that a class such as `dask_kubernetes.operator.KubeCluster` makes, and close it afterwards.

    It is scaled to `workers`, or by default to 2 if a class has asked for none. With 0 it is left as it was made.
    """
    from distributed import Client

    try:
        factory = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise DnbError(f"Cannot import the cluster class {name} ({error}). Install its package.") from error
    seconds_to_wait()  # A bad setting is refused before anything starts.
    with ExitStack() as stack:
        try:
            made = start_kube_cluster(factory, arguments) if is_kube_cluster(factory) else factory(**arguments)
            stack.enter_context(made)
            client = stack.enter_context(Client(made, set_as_default=False))
            # A function may have scaled its cluster in a way that does not show yet.
            is_sized = not isinstance(factory, type) or any(getattr(made, sign, None) for sign in _SIZED)
            if workers is None and not is_sized and not client.nthreads():
                workers = _DEFAULT_WORKERS
            if workers:
                made.scale(workers)
        except (TypeError, ValueError) as error:
            raise DnbError(f"{name} did not take its `arguments`: {error}") from error
        except Exception as error:  # Each cluster manager has errors of its own.
            fix = _GATEWAY_HINT if type(error).__name__ == "GatewayClusterError" else "Check its `arguments`"
            cause = str(error) or getattr(error, "message", repr(error))
            raise TransientError(f"{name} could not start a cluster ({cause}). {fix}.") from error
        yield client


def how_to_get_workers(client: "Client") -> str:
    """Advice for when the client's cluster has no workers."""
    if client.cluster is None:
        return "Start some with `dask worker`"
    if type(client.cluster).__name__ == "GatewayCluster":
        return f"Check that it is scaled. {_GATEWAY_HINT}"
    return "Check that it is scaled, and see its workers' logs"
