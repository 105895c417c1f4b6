"""Running tasks on a Dask cluster, which handles scheduling, transport and retries.

Tasks and their results are small: they hold the paths and sizes of files on shared storage.
"""

import os
import pickle
import socket
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from itertools import takewhile
from typing import Any, NamedTuple

from tallygram.errors import ClusterError, FileError, OptionError
from tallygram.execution import limits, memory
from tallygram.execution.cluster_connection import import_distributed
from tallygram.execution.cluster_output import ClusterOutput
from tallygram.execution.memory import MemoryBudget
from tallygram.execution.spill_files import SpillDirectory
from tallygram.execution.workers import AppendFunction
from tallygram.files.writing import (
    is_replaced_atomically,
    write_atomically,
)
from tallygram.kernels import cache
from tallygram.version import __version__

WORKER_TIMEOUT_SECONDS = 60  # How long to wait for the first worker to connect.

_WORKER_LIMIT_FRACTION = 0.7  # Dask pauses a worker at 0.8 of its memory limit.
_GATHER_INTERVAL_SECONDS = 0.3  # Results that arrive within it are fetched together.


class _WorkerInfo(NamedTuple):
    host: str
    thread_count: int
    dask_limit_bytes: int  # Dask's memory limit for the worker, or 0 if it has none.
    resident_bytes: int
    allocatable_bytes: int
    version: str


class Cluster:
    """`Workers` that run tasks through a Dask client. `limit_bytes` applies to each worker."""

    def __init__(self, client: Any, limit_bytes: int | None) -> None:
        if not isinstance(client, import_distributed().Client):
            raise OptionError(f"client must be a distributed.Client, got {type(client).__name__}.")
        self._client, self._limit_bytes = client, limit_bytes
        self._scheduler_name = client.scheduler.address if client.scheduler else "the scheduler"
        self._preloaded_modules: tuple[str, ...] = ()
        self._workers = self._prepare_workers()
        self.concurrency = sum(worker.thread_count for worker in self._workers)

    def preload_modules(self, module_names: Sequence[str]) -> None:
        """Import modules on every worker, and measure the workers' memory again."""
        if self._preloaded_modules != tuple(module_names):
            self._preloaded_modules = tuple(module_names)
            self._workers = self._prepare_workers()

    def _prepare_workers(self) -> list[_WorkerInfo]:
        with self._translate_errors():
            try:
                self._client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
                replies = self._client.run(
                    _prepare_worker, self._limit_bytes, self._preloaded_modules
                )
            except TimeoutError:
                raise ClusterError(
                    f"{self._scheduler_name}: the scheduler has no workers. "
                    "Start at least one with `dask worker`."
                ) from None
            except ImportError as error:
                raise ClusterError(
                    f"A worker cannot import {error.name}. Install it on every worker."
                ) from error
        workers: list[_WorkerInfo] = list(replies.values())
        if other_versions := {worker.version for worker in workers} - {__version__}:
            raise ClusterError(
                f"A worker has tallygram {other_versions.pop()}, but the client has {__version__}. "
                "Install the same version on every worker."
            )
        return workers

    @property
    def is_open(self) -> bool:
        return bool(self._client.status == "running")

    def validate_shared_paths(self, paths: list[str], remedy: str) -> None:
        """Raise a `ClusterError` unless every worker can read all `paths`.

        `remedy` starts an error sentence that continues "on storage that all workers share".
        """
        with self._translate_errors():
            for address, unreadable_path in self._client.run(
                _find_unreadable_path, paths, on_error="ignore"
            ).items():
                if unreadable_path:
                    raise ClusterError(
                        f"{unreadable_path}: the worker at {address} cannot read this path. "
                        f"{remedy} on storage that all workers share, under the same path and "
                        "user."
                    )

    def allocate_task_budget(self, min_bytes: int) -> MemoryBudget:
        """Return the smallest budget of any worker. Dask alone sets the concurrency."""
        process_counts = Counter(worker.host for worker in self._workers)
        process_counts[socket.gethostname()] += 1

        def compute_budget(worker: _WorkerInfo) -> MemoryBudget:
            default_bytes = (
                memory.DEFAULT_MEMORY_FRACTION
                * worker.allocatable_bytes
                / process_counts[worker.host]
            )
            limit_bytes = self._limit_bytes or worker.resident_bytes + int(default_bytes)
            limit_bytes = min(
                limit_bytes, int(_WORKER_LIMIT_FRACTION * worker.dask_limit_bytes) or limit_bytes
            )
            return MemoryBudget(limit_bytes, worker.resident_bytes, worker.thread_count)

        return min(map(compute_budget, self._workers), key=lambda budget: budget.available_bytes)

    def map[Result](self, task: Callable[[int], Result], task_count: int) -> Iterator[Result]:
        futures: deque[Any] = deque()
        try:
            with self._translate_errors():
                # Pickle the task once. Otherwise the scheduler would traverse it for each index.
                pickled_task = partial(_call_pickled_task, import_module("cloudpickle").dumps(task))
                futures += self._client.map(
                    pickled_task, range(task_count), pure=False, key=_make_task_key(task)
                )
                while futures:
                    with suppress(TimeoutError):  # Let results accumulate, unless all are ready.
                        futures[-1].exception(_GATHER_INTERVAL_SECONDS)
                    # Wait for completion without fetching the result.
                    futures[0].exception()
                    finished_futures = list(
                        takewhile(lambda future: future.status == "finished", futures)
                    )
                    for result in (
                        self._client.gather(finished_futures)
                        if finished_futures
                        else [futures[0].result()]
                    ):
                        yield result
                        futures.popleft()
        finally:
            if futures and self.is_open:
                with suppress(OSError):
                    self._client.cancel(list(futures))

    @contextmanager
    def open_output(self, path: str, spill_directory: SpillDirectory) -> Iterator[AppendFunction]:
        """Yield a function that appends to `path`.

        Workers write directly into the output's temporary file. If `path` is a pipe, this process
        copies their output to it.
        """
        with write_atomically(path, compress=False) as file:
            if is_replaced_atomically(path):
                self.validate_shared_paths([file.name], remedy="Put the output")
            is_single_host = len({worker.host for worker in self._workers}) == 1
            yield ClusterOutput(self, file, path, spill_directory, is_single_host).append

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        distributed = import_distributed()
        try:
            yield
        except distributed.KilledWorker as error:
            raise ClusterError(
                "A task crashed several workers in succession, most likely for lack of memory. "
                "Lower --memory, and check the workers' logs."
            ) from error
        except FileError, BrokenPipeError:
            raise
        except (CancelledError, OSError) as error:
            raise ClusterError(
                f"{self._scheduler_name}: the connection to the scheduler was lost, or it "
                "cancelled the tasks. Check the scheduler, and run again."
            ) from error


def _prepare_worker(
    limit_bytes: int | None, module_names: Sequence[str], dask_worker: Any
) -> _WorkerInfo:
    """Load what tasks need into this worker process, then report its resources."""
    for module_name in module_names:
        import_module(module_name)

    dask_limit_bytes = dask_worker.memory_manager.memory_limit or 0
    cache.load_llvm()
    cache.enable_subprocess_compilation(scope_object=dask_worker)
    candidate_limits = (limit_bytes, int(_WORKER_LIMIT_FRACTION * dask_limit_bytes))
    memory.configure_allocator(min(filter(None, candidate_limits), default=None))
    memory.release_memory()
    return _WorkerInfo(
        host=socket.gethostname(),
        thread_count=dask_worker.state.nthreads,
        dask_limit_bytes=dask_limit_bytes,
        resident_bytes=limits.get_resident_bytes(),
        allocatable_bytes=memory.get_allocatable_bytes(),
        version=__version__,
    )


def _find_unreadable_path(paths: list[str]) -> str | None:
    return next((path for path in paths if not os.access(path, os.R_OK)), None)


def _call_pickled_task(task: bytes, index: int) -> Any:
    return pickle.loads(task)(index)


def _make_task_key(task: Callable[..., object]) -> str:
    """Return a unique key prefix, which names the stage in Dask's dashboard."""
    name = getattr(getattr(task, "func", task), "__name__", "task")
    return f"tallygram_{name.strip('_')}-{os.urandom(8).hex()}"
