"""The interface for running a stage's tasks, and its implementation on threads."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import IO, Protocol

from tallygram.execution import memory
from tallygram.execution.memory import MemoryBudget
from tallygram.execution.spill_files import SpillDirectory
from tallygram.execution.threads import map_in_order
from tallygram.files import progress
from tallygram.files.writing import write_atomically

# Writes one segment (a contiguous part of an output file), given the file and a thread count.
SegmentWriter = Callable[[IO[bytes], int], object]
# Appends literal bytes, or the output of each segment in order, to an output file.
AppendFunction = Callable[[bytes | Sequence[SegmentWriter]], None]


class Workers(Protocol):
    @property
    def concurrency(self) -> int:
        """The number of tasks that run at the same time."""

    def allocate_task_budget(self, min_bytes: int) -> MemoryBudget:
        """Return the budget per task. Concurrency may be reduced so that each has `min_bytes`."""

    def map[Result](self, task: Callable[[int], Result], task_count: int) -> Iterator[Result]:
        """Yield `task(i)` for each i in `range(task_count)`. `task` may be pickled and retried."""

    def open_output(
        self, path: str, spill_directory: SpillDirectory
    ) -> AbstractContextManager[AppendFunction]:
        """Yield a function that appends to `path`, which is written atomically."""


class ThreadWorkers:
    """`Workers` that run tasks on this process's threads."""

    def __init__(self, thread_count: int, limit_bytes: int) -> None:
        self.concurrency = self._thread_count = thread_count
        self._limit_bytes = limit_bytes
        self.reserved_bytes = 0  # Memory that this process will need for other work.

    def allocate_task_budget(self, min_bytes: int) -> MemoryBudget:
        memory.release_memory()
        budget = MemoryBudget.from_limit(self._limit_bytes)
        budget = budget._replace(used_bytes=budget.used_bytes + self.reserved_bytes)
        self.concurrency = max(min(self._thread_count, budget.available_bytes // min_bytes), 1)
        return budget._replace(task_count=self.concurrency)

    def map[Result](self, task: Callable[[int], Result], task_count: int) -> Iterator[Result]:
        yield from map_in_order(task, range(task_count), self.concurrency)
        memory.release_memory()

    @contextmanager
    def open_output(self, path: str, spill_directory: SpillDirectory) -> Iterator[AppendFunction]:
        def append(content: bytes | Sequence[SegmentWriter]) -> None:
            if isinstance(content, bytes):
                file.write(content)
                return
            with progress.track_task("Writing", len(content)) as advance:
                for write_segment in content:
                    write_segment(file, self._thread_count)
                    advance(1)
            memory.release_memory()

        with write_atomically(path) as file:
            yield append
