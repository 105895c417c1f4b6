"""Connecting a Dask client to a scheduler, or to a local cluster that is started for it."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tallygram.errors import ClusterError, OptionError, require_extra
lazy from tallygram.execution.local_cluster import start_local_cluster

CONNECT_TIMEOUT_SECONDS = 5


@contextmanager
def connect_client(scheduler: str, worker_count: int) -> Iterator[Any]:
    """Yield a Dask client for the address `scheduler`.

    If `scheduler` is "local", a cluster of `worker_count` processes is started for the block.
    """
    if not scheduler:
        raise OptionError("scheduler must be the address of a Dask scheduler or `local`, got ''.")
    distributed = import_distributed()
    with ExitStack() as stack:
        if scheduler == "local":
            address, security = stack.enter_context(start_local_cluster(worker_count))
        else:
            address, security = scheduler, distributed.Security()
            if address.startswith("tls://") and not security.tls_ca_file:
                raise ClusterError(
                    f"{scheduler}: TLS is not configured. Set `distributed.comm.tls.ca-file` and "
                    "the client's certificate and key in Dask's configuration."
                )
        try:
            asyncio.run(
                asyncio.wait_for(_check_connection(address, security), CONNECT_TIMEOUT_SECONDS)
            )
            client = distributed.Client(
                address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False, security=security
            )
        except (OSError, ValueError) as error:
            cause = f" ({error})" if str(error) else ""
            raise ClusterError(
                f"{scheduler}: cannot connect to a Dask scheduler{cause}. Start one with "
                "`dask scheduler`, and pass the address that it prints."
            ) from error
        stack.callback(client.close)
        yield client


def import_distributed() -> Any:
    """Return the module `distributed`, or raise an error that names the extra to install."""
    return require_extra("distributed", extra_name="cluster", feature_name="A cluster")


async def _check_connection(address: str, security: Any) -> None:
    """Connect once. A client would block forever on a port that accepts and never replies."""
    connection_options = security.get_connection_args("client")
    await (await import_distributed().comm.connect(address, **connection_options)).close()
