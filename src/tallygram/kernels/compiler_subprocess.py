"""Compilation in a subprocess, which keeps Numba's memory out of this process."""

import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from importlib import import_module

from tallygram.kernels.declarations import KernelDeclaration
lazy from tallygram.kernels.compiler import compile_kernel

_IDLE_TIMEOUT_SECONDS = 5.0


class CompilerSubprocess:
    """A compiler process that starts on demand and exits after an idle timeout."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._timer: threading.Timer | None = None
        self._lock = threading.Lock()

    def compile_kernel(
        self, module_name: str, function_name: str, protocol_class: type | None, symbol: str
    ) -> bytes | None:
        """Return a kernel's object code, or None if the subprocess failed."""
        with self._lock:
            if self._timer:
                self._timer.cancel()
            try:
                process = self._process = self._process or _start_process()
                assert process.stdin is not None
                assert process.stdout is not None
                pickle.dump((module_name, function_name, protocol_class, symbol), process.stdin)
                process.stdin.flush()
                code: bytes | None = pickle.load(process.stdout)
            except OSError, EOFError, pickle.PickleError:
                code = None
            self._timer = threading.Timer(_IDLE_TIMEOUT_SECONDS, self.stop)
            self._timer.daemon = True
            self._timer.start()
            return code

    def stop(self) -> None:
        with self._lock:
            if self._process:
                # The compiler sees no EOF while a forked child holds its stdin pipe open.
                with suppress(OSError, subprocess.TimeoutExpired):
                    self._process.communicate(timeout=_IDLE_TIMEOUT_SECONDS)
                self._process = None


@cache
def get_compiler_subprocess(process_id: int) -> CompilerSubprocess:
    """Return the instance for `process_id`, so that a forked child does not share its parent's."""
    return CompilerSubprocess()


def _start_process() -> subprocess.Popen[bytes]:
    program = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as m; m._serve_requests()"
    return subprocess.Popen(
        [sys.executable, "-c", program, *sys.path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )


def _serve_requests() -> None:
    """Answer pickled requests from standard input with pickled object code, until end of file."""
    while True:
        try:
            module_name, function_name, protocol_class, symbol = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        declaration = getattr(import_module(module_name), function_name)
        if protocol_class is not None:
            declaration = KernelDeclaration(declaration.function, protocol_class)
        code = compile_kernel(declaration, symbol)
        pickle.dump(code, sys.stdout.buffer)
        sys.stdout.buffer.flush()
