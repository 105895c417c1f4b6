"""Progress reporting. Nothing is reported unless a caller or a program selects a display."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from contextvars import ContextVar
from typing import Protocol
lazy from threading import Lock

from tallygram.errors import OptionError
lazy from tallygram.files.progress_bar import ProgressBar

type ProgressOption = bool | Callable[[str, int, int | None], object]
type AdvanceCallback = Callable[[int], None]  # Adds a number of completed steps to a task.


class ProgressDisplay(Protocol):
    """A receiver of progress reports."""

    def track_task(
        self, label: str, total: int | None
    ) -> AbstractContextManager[AdvanceCallback]: ...

    def report_compilation(self, cached: bool) -> None: ...


display: ProgressDisplay | None = None  # The process-wide default, which the command line sets.
_context_display: ContextVar[ProgressDisplay | None] = ContextVar("progress_display", default=None)


@contextmanager
def report_progress(progress: ProgressOption) -> Iterator[None]:
    """Select how the tasks that start inside the `with` block report their progress.

    The selection is a context variable, so concurrent calls do not affect each other.

    Args:
        progress: False keeps the current display. True draws a bar on stderr, if that is a
            terminal. A callable receives `(label, completed, total)` when a task starts and
            whenever it advances; `total` is None if unknown. It may be called from a worker
            thread, but never from two at once. An exception that it raises ends the call.
    """
    if not (isinstance(progress, bool) or callable(progress)):
        raise OptionError(
            "progress must be True, False or a callable that takes (label, completed, total), "
            f"got {progress!r:.100}."
        )
    with ExitStack() as stack:
        if callable(progress):
            stack.enter_context(_context_display.set(_CallbackDisplay(progress)))
        elif progress and not isinstance(_get_display(), ProgressBar):
            progress_bar = stack.enter_context(closing(ProgressBar()))
            stack.enter_context(_context_display.set(progress_bar))
        try:
            yield
        except _CallbackFailure as failure:
            raise failure.error from failure.error.__cause__


@contextmanager
def track_task(label: str, total: int | None = None) -> Iterator[AdvanceCallback]:
    """Yield a function that reports newly completed steps, out of `total` if that is known."""
    if (current_display := _get_display()) is None:
        yield lambda step_count: None
    else:
        with current_display.track_task(label, total) as advance:
            yield advance


def report_compilation(cached: bool) -> None:
    """Report that a kernel is being compiled, and whether the result will be cached."""
    if (current_display := _get_display()) is not None:
        current_display.report_compilation(cached)


def _get_display() -> ProgressDisplay | None:
    return _context_display.get() or display


class _CallbackFailure(BaseException):
    """Wraps a callback's exception, so that `except Exception` cannot turn it into a file error."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class _CallbackDisplay:
    """Passes each task's cumulative step count to a callback, one call at a time."""

    def __init__(self, callback: Callable[[str, int, int | None], object]) -> None:
        self._callback = callback
        self._lock = Lock()

    @contextmanager
    def track_task(self, label: str, total: int | None) -> Iterator[AdvanceCallback]:
        completed_count = 0

        def advance(step_count: int) -> None:
            nonlocal completed_count
            # Library calls made by the callback must not report back to it.
            with self._lock, _context_display.set(None):
                completed_count += int(step_count)
                try:
                    self._callback(label, completed_count, None if total is None else int(total))
                except Exception as error:
                    raise _CallbackFailure(error) from None

        advance(0)
        yield advance

    def report_compilation(self, cached: bool) -> None:
        """Do nothing: compilation has no steps to count."""
