"""Writing to stderr: messages always, and progress bars if it is a terminal."""

import sys
from contextlib import suppress

from tallygram.files.escaping import escape_controls, escape_nonprintable
from tallygram.files.progress_bar import ProgressBar

_NO_CACHE_ADVICE = (
    "No cache directory is both private and writable: set NUMBA_CACHE_DIR to compile once."
)


class Terminal(ProgressBar):
    """A progress bar that also prints warnings, errors and the compilation message."""

    def __init__(self) -> None:
        super().__init__()
        self._printed_messages: set[str] = set()

    def print_message(self, message: str) -> None:
        """Print `message` to stderr, unless it has already been printed."""
        with self.hide_bar():
            if message not in self._printed_messages:
                self._printed_messages.add(message)
                print_to_stderr(f"tallygram: {escape_nonprintable(message)}")

    def report_compilation(self, cached: bool) -> None:
        advice = "Later runs use the cache." if cached else _NO_CACHE_ADVICE
        self.print_message(f"compiling for this machine, which takes some seconds. {advice}")


def print_to_stderr(*lines: str) -> None:
    """Print lines with their control characters escaped. Ignore a closed or full stderr."""
    with suppress(OSError):
        print(*map(escape_controls, lines), sep="\n", file=sys.stderr, flush=True)
