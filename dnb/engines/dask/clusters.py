"""Starting a Dask cluster on this machine, or joining one."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import ceil
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from dask.system import CPU_COUNT

from dnb.errors import DnbError, TransientError, option

if TYPE_CHECKING:
    from distributed import Client

_THREADS_PER_PROCESS = 8
_SECONDS_TO_CONNECT = 10
_ADDRESS_HINT = f"the address is like tcp://host:8786, or leave out {option('cluster')} to use this machine"
_TLS_HINT = "Dask's settings under distributed.comm.tls name the ca-file, client.cert and client.key"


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
def from_factory(name: str, arguments: Mapping[str, Any]) -> Iterator["Client"]:
    """Open the cluster that a class such as `dask_kubernetes.operator.KubeCluster` makes, and close it afterwards."""
    from distributed import Client

    try:
        factory = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise DnbError(f"Cannot import the cluster class {name} ({error}). Install its package.") from error
    try:
        cluster = factory(**arguments)
    except (TypeError, ValueError) as error:
        raise DnbError(f"{name} did not take its `arguments`: {error}") from error
    except (OSError, RuntimeError) as error:
        raise TransientError(f"{name} could not start a cluster ({error}). Check its `arguments`.") from error
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client
