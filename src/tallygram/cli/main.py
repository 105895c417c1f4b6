"""The entry points: run a command, and convert each error to one message and an exit status."""

import gc
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NoReturn

from tallygram.cli.parser import parse_arguments
from tallygram.cli.terminal import Terminal, print_to_stderr
from tallygram.errors import TallygramError, TallygramWarning
from tallygram.execution.limits import get_processor_count
from tallygram.execution.temporary import remove_temporary_directories
from tallygram.files import progress

_INTERRUPTED_STATUS, _BROKEN_PIPE_STATUS = 130, 141  # As for SIGINT and SIGPIPE.
_TERMINATION_SIGNALS = (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM))
_OUT_OF_MEMORY_MESSAGE = "Out of memory. Use less text or a lower order, or a larger machine."


def run(*command: str) -> NoReturn:
    """Configure the process, run `main` on `command` followed by `sys.argv`, and exit."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Idle OpenBLAS threads busy-wait.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # Our threads call `tokenizers`.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Releases memory to the OS.
    os.environ.setdefault("OMP_NUM_THREADS", str(get_processor_count()))  # Sizes Arrow's pool.
    gc.disable()  # Commands create few reference cycles, and collection slows every import.
    for signal_number in _TERMINATION_SIGNALS:
        if signal.getsignal(signal_number) == signal.SIG_DFL:  # Raise SystemExit to run cleanup.
            signal.signal(signal_number, lambda number, _: sys.exit(128 + number))
    _replace_closed_streams()
    try:
        status = main([*command, *sys.argv[1:]])
    except KeyboardInterrupt:
        status = _INTERRUPTED_STATUS
    except SystemExit as exit_request:
        if exit_request.code:
            raise
        status = 0  # --help exits with 0. The flush below then ignores a closed pipe.
    finally:
        # Ignore signals, so that they cannot interrupt the cleanup.
        for signal_number in (signal.SIGINT, *_TERMINATION_SIGNALS):
            signal.signal(signal_number, signal.SIG_IGN)
        remove_temporary_directories()
    # A shell aborts its script only if the child was killed by SIGINT, not on exit status 130.
    if status == _INTERRUPTED_STATUS and os.name == "posix":
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    with suppress(OSError):  # Already reported, or a closed pipe.
        sys.stdout.flush()
    os._exit(status)  # Skip Python and LLVM teardown, which can take longer than a small job.


# The entry points of the drop-in replacements for KenLM's and SRILM's programs.
lmplz, build_binary, query = (partial(run, name) for name in ("lmplz", "build_binary", "query"))
kenlm_filter = partial(run, "kenlm-filter")
ngram_count, ngram = partial(run, "ngram-count"), partial(run, "ngram")
compute_best_mix = partial(run, "compute-best-mix")
change_lm_vocab = partial(run, "change-lm-vocab")


def _replace_closed_streams() -> None:
    """Open the null device for each closed standard stream, so that no file reuses its descriptor.

    Stdin is opened write-only and stdout read-only, so that using them still fails.
    """
    for name, mode, flags in [
        ("stdin", "r", os.O_WRONLY),
        ("stdout", "w", os.O_RDONLY),
        ("stderr", "w", os.O_WRONLY),
    ]:
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, flags), mode))


def main(arguments: Sequence[str]) -> int:
    """Run a command line, and return its exit status."""
    options = parse_arguments(arguments)
    progress.display = terminal = Terminal()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", TallygramWarning)
            warnings.showwarning = lambda message, *_, **__: terminal.print_message(
                f"notice: {message}"
            )
            options.run_command(options)
    except BrokenPipeError:
        return _BROKEN_PIPE_STATUS
    except KeyboardInterrupt:
        return _INTERRUPTED_STATUS
    except (TallygramError, MemoryError) as error:
        terminal.print_message(
            f"error: {_OUT_OF_MEMORY_MESSAGE if isinstance(error, MemoryError) else error}"
        )
        if failure_line := getattr(options, "failure_line", None):  # build_binary prints ERROR.
            print_to_stderr(failure_line)
        return 1
    finally:
        terminal.close()
        progress.display = None
    return 0
