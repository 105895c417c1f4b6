"""A progress bar on stderr."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from tallygram.files.escaping import escape_nonprintable

_INITIAL_DELAY_SECONDS = 0.5  # Shorter calls show no bar, and so never import Rich.
_REFRESH_INTERVAL_SECONDS = 0.1


@dataclass(eq=False)
class _TaskState:
    label: str
    total: int | None
    completed_count: int = 0


class ProgressBar:
    """Draws the newest unfinished task from a background thread, if stderr is a terminal."""

    def __init__(self) -> None:
        self._tasks: list[_TaskState] = []
        self._visible_bar: Progress | None = None
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._refresh_thread = threading.Thread(target=self._refresh_until_closed, daemon=True)
        if sys.stderr is not None and sys.stderr.isatty():
            self._refresh_thread.start()

    @contextmanager
    def track_task(self, label: str, total: int | None) -> Iterator[Callable[[int], None]]:
        """Show a task during the `with` block. Yield a function that adds completed steps."""
        state = _TaskState(label, total)

        def advance(step_count: int) -> None:
            state.completed_count += step_count

        with self._lock:
            self._tasks.append(state)
        try:
            yield advance
        finally:
            with self._lock:
                self._tasks = [other for other in self._tasks if other is not state]
                if not self._tasks:
                    self._erase_bar()

    def report_compilation(self, cached: bool) -> None:
        """Do nothing: compilation has no steps to count."""

    @contextmanager
    def hide_bar(self) -> Iterator[None]:
        """Erase the bar, and hold its lock so that the `with` block can write to stderr."""
        with self._lock:
            self._erase_bar()
            yield

    def close(self) -> None:
        """Erase the bar and stop drawing it."""
        self._closed.set()
        if self._refresh_thread.is_alive():
            self._refresh_thread.join()
        self._erase_bar()

    def _refresh_until_closed(self) -> None:
        timeout = _INITIAL_DELAY_SECONDS
        while not self._closed.wait(timeout):
            timeout = _REFRESH_INTERVAL_SECONDS
            with self._lock:
                if self._tasks:
                    self._draw_bar(self._tasks[-1])

    def _draw_bar(self, state: _TaskState) -> None:
        if self._visible_bar is None:
            self._visible_bar = Progress(
                TextColumn("{task.description}", markup=False),
                BarColumn(),
                TaskProgressColumn(),
                console=Console(stderr=True),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._visible_bar.start()
        for task_id in self._visible_bar.task_ids:
            self._visible_bar.remove_task(task_id)
        self._visible_bar.add_task(
            escape_nonprintable(state.label), total=state.total, completed=state.completed_count
        )

    def _erase_bar(self) -> None:
        if self._visible_bar is not None:
            self._visible_bar.stop()
            self._visible_bar = None
