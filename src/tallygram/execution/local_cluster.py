"""A Dask cluster on this machine that only the process that starts it can use.

Any local user can connect to a loopback port. So every connection requires a TLS certificate that
is generated for this cluster, and Dask's unauthenticated HTTP servers are not started.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask
from distributed import Nanny, Scheduler, Security, SpecCluster, Worker

from tallygram.errors import require_extra
from tallygram.execution.temporary import open_temporary_directory

_MONITORING_CONFIG = {  # The dashboard is disabled, so profile and poll less to save CPU time.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "10s",
}


class _WithoutHttpServer:
    def start_http_server(self, *arguments: Any, **options: Any) -> None:
        """Do nothing. Dask has no setting that disables the server."""


class _Scheduler(_WithoutHttpServer, Scheduler):
    pass


class _Worker(_WithoutHttpServer, Worker):
    pass


@contextmanager
def start_local_cluster(worker_count: int) -> Iterator[tuple[str, Security]]:
    """Start single-threaded worker processes. Yield the scheduler's address and the credentials."""
    require_extra("cryptography", extra_name="cluster", feature_name="A local cluster")
    security = Security.temporary()  # type: ignore[no-untyped-call]
    options = {"host": "127.0.0.1", "protocol": "tls://", "security": security, "dashboard": False}
    worker_options = {
        "worker_class": _Worker,
        "nthreads": 1,
        "memory_limit": 0,
        "silence_logs": logging.CRITICAL,
    }
    with (
        # Workers import modules from their scratch directory, which by default is shared.
        open_temporary_directory(None) as scratch_directory,
        dask.config.set(_MONITORING_CONFIG | {"temporary-directory": scratch_directory}),
        SpecCluster(  # type: ignore[no-untyped-call]
            scheduler={"cls": _Scheduler, "options": options | {"port": 0}},
            workers={
                index: {"cls": Nanny, "options": options | worker_options}
                for index in range(worker_count)
            },
            security=security,
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster.scheduler_address, security
