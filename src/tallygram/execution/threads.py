"""Parallel maps over threads. Threads are joined before each call ends, so forking is safe."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextvars import copy_context
from functools import cache, partial
from itertools import chain, islice, pairwise
from threading import Thread
lazy from concurrent.futures import Future, ThreadPoolExecutor

from tallygram.errors import validate_integer
from tallygram.execution.allocator import limit_arenas
from tallygram.execution.limits import get_available_virtual_bytes, get_processor_count
from tallygram.execution.paging import release_pages_if_needed

MAX_THREAD_COUNT = 1024

# Under `ulimit -v`, one thread is started per this many bytes, so that stacks use a small fraction.
_VIRTUAL_BYTES_PER_THREAD = 128 << 20


def resolve_thread_count(threads: int | None) -> int:
    """Validate the `threads` option, and return it or by default the available processor count."""
    max_default_count = _fit_threads_to_virtual_memory()
    if threads is not None:
        return validate_integer("threads", threads, 1, MAX_THREAD_COUNT)
    return min(get_processor_count(), max_default_count)


@cache
def _fit_threads_to_virtual_memory() -> int:
    """Limit the address space that threads reserve, and return how many may run by default."""
    if (available_bytes := get_available_virtual_bytes()) is None:
        return MAX_THREAD_COUNT
    limit_arenas(available_bytes // 16)
    return max(1, min(available_bytes // _VIRTUAL_BYTES_PER_THREAD, MAX_THREAD_COUNT))


def map_in_order[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> Iterator[Result]:
    """Yield `function(item)` in input order, with about two items per thread in flight."""
    items, function = iter(items), partial(_run_task, function)
    first_items = list(islice(items, 2 if thread_count > 1 else 0))
    if len(first_items) < 2:
        yield from map(function, chain(first_items, items))
        return
    pool = ThreadPoolExecutor(thread_count)
    pending: deque[Future[Result]] = deque()
    try:
        for item in chain(first_items, items):
            pending.append(pool.submit(copy_context().run, function, item))
            if len(pending) > 2 * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def map_all[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> list[Result]:
    """Return `list(map(function, items))`, computed on up to `thread_count` threads.

    If several items fail, the exception of the earliest is raised; an interrupt takes precedence.
    The calling thread processes items too, which avoids a thread pool's overhead on short stages.
    """
    pending = deque(enumerate(items))
    results: dict[int, Result] = {}
    failures: dict[int, BaseException] = {}  # By item index. An interrupt has the key -1.

    def process_items() -> None:
        while not failures:
            try:
                index, item = pending.popleft()
            except IndexError:
                return
            try:
                results[index] = _run_task(function, item)
            except BaseException as failure:
                failures[index if isinstance(failure, Exception) else -1] = failure

    worker_threads = []
    try:
        for _ in range(min(thread_count, len(pending)) - 1):
            (worker_thread := Thread(target=process_items, context=copy_context())).start()
            worker_threads.append(worker_thread)
        process_items()
    finally:
        pending.clear()
        for worker_thread in worker_threads:
            worker_thread.join()
    if failures:
        raise failures.pop(min(failures))
    release_pages_if_needed()
    return [results[index] for index in range(len(results))]


def map_ranges[Result](
    function: Callable[[int, int], Result], bounds: Iterable[int], thread_count: int
) -> list[Result]:
    """Return `function(start, stop)` for each pair of consecutive `bounds`."""
    return map_all(lambda pair: function(*pair), pairwise(bounds), thread_count)


def split_range(size: int, step: int) -> list[int]:
    """Return the bounds that split `range(size)` into chunks of `step` items."""
    return [*range(0, size, step), size]


def _run_task[Item, Result](function: Callable[[Item], Result], item: Item) -> Result:
    release_pages_if_needed()
    return function(item)
