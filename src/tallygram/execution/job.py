"""The memory budget, temporary files and workers of one API call.

A stage is a set of independent tasks, which are identified by their index.
"""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import Any

from tallygram.execution import paging
from tallygram.execution.memory import MemoryBudget, parse_size
from tallygram.execution.spill_files import SpillDirectory, SpillFiles
from tallygram.execution.temporary import validate_temp_dir
from tallygram.execution.workers import ThreadWorkers, Workers
from tallygram.files import progress
from tallygram.kernels import cache
lazy from tallygram.execution.cluster import Cluster

_MAX_BATCH_SIZE = 8  # The maximum number of short tasks that are combined into one Dask task.
_MIN_BYTES_PER_THREAD = 24 * 10**6  # With a smaller budget per thread, fewer threads are used.
# With fewer available bytes than this, Numba compiles kernels in a subprocess.
_MIN_BYTES_TO_COMPILE_IN_PROCESS = 3 * 10**9


class Job:
    """Runs stages of tasks within a memory limit, on threads or on a Dask cluster.

    Its temporary files are removed when it is garbage collected. As a context manager, it also
    removes them if the block raises an exception.
    """

    def __init__(
        self,
        memory: int | str | None,
        temp_dir: str | os.PathLike[str] | None,
        client: Any,
        thread_count: int,
    ) -> None:
        limit_bytes, self._parent_directory = parse_size(memory), validate_temp_dir(temp_dir)
        self._cluster: Cluster | None = None
        if client is not None:
            self._cluster = Cluster(client, limit_bytes)
        cache.load_llvm()
        self.budget = MemoryBudget.from_limit(limit_bytes)
        if self.budget.available_bytes < _MIN_BYTES_TO_COMPILE_IN_PROCESS:
            cache.enable_subprocess_compilation(scope_object=self)
        self.thread_count = max(
            min(thread_count, self.budget.available_bytes // _MIN_BYTES_PER_THREAD), 1
        )
        self._thread_workers = ThreadWorkers(self.thread_count, self.budget.limit_bytes)

    def __enter__(self) -> Job:
        return self

    def __exit__(self, exception_type: type | None, *_: object) -> None:
        if exception_type is not None:
            self.remove_files()

    @property
    def cluster(self) -> Cluster | None:
        """The Dask cluster, or None if there is none or its client has been closed."""
        return self._cluster if self._cluster and self._cluster.is_open else None

    @property
    def workers(self) -> Workers:
        return self.cluster or self._thread_workers

    @cached_property
    def spill_directory(self) -> SpillDirectory:
        """The job's temporary directory, created on first use."""
        directory = SpillDirectory(self._parent_directory)
        if self.cluster:
            try:
                self.cluster.validate_shared_paths([directory.path], remedy="Choose a --temp-dir")
            except BaseException:
                directory.remove()
                raise
        return directory

    def reserve_bytes(self, byte_count: int) -> None:
        """Subtract `byte_count` from the memory that is available to tasks."""
        self.budget = self.budget._replace(used_bytes=self.budget.used_bytes + byte_count)
        self._thread_workers.reserved_bytes += byte_count

    def limit_concurrency(self, counting_task_bytes: int) -> MemoryBudget:
        """Run only as many tasks at once as fit in memory, and return the budget of each.

        `counting_task_bytes` is the peak memory of one task that counts n-grams.
        """
        return self.workers.allocate_task_budget(estimate_post_counting_bytes(counting_task_bytes))

    def limit_memory(self, thread_count: int) -> AbstractContextManager[int]:
        """Return `paging.limit_memory` with this job's limit, for work in this process."""
        return paging.limit_memory(
            self.budget.limit_bytes, self._parent_directory, min(thread_count, self.thread_count)
        )

    def preload_modules(self, module_names: Sequence[str]) -> None:
        """Import modules on the cluster's workers, so that task budgets allow for their memory."""
        if self.cluster:
            self.cluster.preload_modules(module_names)

    def create_files(self, name: str) -> SpillFiles:
        """Create an empty set of temporary files, in a subdirectory prefixed with `name`."""
        return self.spill_directory.create_files(name)

    def remove_files(self) -> None:
        if "spill_directory" in vars(self):
            self.spill_directory.remove()

    def iterate_stage[Result](
        self, label: str, task: Callable[[int], Result], task_count: int
    ) -> Iterator[Result]:
        """Yield `task(i)` for each i in `range(task_count)`, and report progress as `label`."""
        with progress.track_task(label, task_count) as advance:
            for result in self.workers.map(task, task_count):
                advance(1)
                yield result

    def run_stage[Result](
        self, label: str, task: Callable[[int], Result], task_count: int
    ) -> list[Result]:
        return list(self.iterate_stage(label, task, task_count))

    def run_batched_stage(self, label: str, task: Callable[[int], None], task_count: int) -> None:
        """Run short tasks. On Dask they are batched, to amortize the scheduling overhead."""
        tasks_per_worker = math.ceil(task_count / self.workers.concurrency)
        batch_size = min(tasks_per_worker, _MAX_BATCH_SIZE) if self.cluster else 1
        batch_count = math.ceil(task_count / batch_size)
        self.run_stage(label, partial(_run_batch, task, task_count, batch_count), batch_count)


def estimate_post_counting_bytes(counting_task_bytes: int) -> int:
    """Return the bytes that a task needs after n-grams are counted: 75% of the peak of counting."""
    return counting_task_bytes - counting_task_bytes // 4


def _run_batch(
    task: Callable[[int], None], task_count: int, batch_count: int, batch_index: int
) -> None:
    for task_index in range(batch_index, task_count, batch_count):
        task(task_index)
