"""Caching kernels' machine code on disk, and loading it into this process."""

import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from typing import Any
lazy from concurrent.futures import ThreadPoolExecutor

import numpy as np
import xxhash
lazy import llvmlite
lazy from llvmlite import binding
lazy from platformdirs import user_cache_dir

from tallygram.files import progress
from tallygram.kernels.cache_directory import CacheDirectory
from tallygram.version import __version__

IS_BOUNDS_CHECKED = os.environ.get("NUMBA_BOUNDSCHECK", "0") not in ("", "0")

_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_DIRECTORIES_WITHOUT_KERNELS = ("__pycache__", "api", "cli", "report")
_NUMBA_CONFIG_FILE = ".numba_config.yaml"  # Numba reads it from the working directory.
# Every other NUMBA_ variable is assumed to change the machine code.
_IGNORED_VARIABLE_PREFIXES = (
    "NUMBA_CACHE_",
    "NUMBA_CUDA_",
    "NUMBA_DISABLE_JIT",
    "NUMBA_NUM_THREADS",
    "NUMBA_THREADING_",
)

_lock = threading.RLock()
_addresses: dict[str, int] = {}
_subprocess_compilation_scopes: weakref.WeakValueDictionary[int, object] = (
    weakref.WeakValueDictionary()
)

if hasattr(os, "register_at_fork"):  # A child must not inherit the lock from another thread.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def load_function(symbol: str, compile_function: Callable[[str], bytes]) -> int:
    """Return the address of the function `symbol`, loading its code on first use.

    On a cache miss, `compile_function(symbol)` supplies the object code.
    """
    with _lock:
        if symbol not in _addresses:
            code = _read_code(symbol) or _compile_code(symbol, compile_function)
            engine = _get_engine()
            engine.add_object_file(_get_llvm().ObjectFileRef.from_data(code))
            engine.finalize_object()
            _addresses[symbol] = engine.get_function_address(symbol)
        return _addresses[symbol]


def enable_subprocess_compilation(scope_object: object) -> None:
    """Compile kernels in a subprocess for as long as `scope_object` is alive.

    This keeps Numba's memory out of a process that has a memory limit. The scope is an object's
    lifetime because a model on disk still runs kernels after the call that trained it returns.
    """
    _subprocess_compilation_scopes[id(scope_object)] = scope_object


def is_subprocess_compilation_enabled() -> bool:
    return len(_subprocess_compilation_scopes) > 0


def load_llvm() -> None:
    """Initialize LLVM now, so that a memory budget computed afterwards accounts for it."""
    _get_engine()


def create_target_machine() -> Any:
    """Return an LLVM target machine for JIT code on this processor."""
    target = _get_llvm().Target.from_triple(_get_llvm().get_process_triple())
    relocation = {"x86": "static", "ppc": "pic"}.get(target.name[:3], "default")
    cpu, features = _get_processor()
    return target.create_target_machine(
        cpu=cpu, features=features, opt=3, reloc=relocation, codemodel="jitdefault", jit=True
    )


def _read_code(symbol: str) -> bytes | None:
    return next(filter(None, (cache.read(symbol) for cache in _iterate_cache_directories())), None)


def _compile_code(symbol: str, compile_function: Callable[[str], bytes]) -> bytes:
    directory = next(filter(CacheDirectory.create, _iterate_cache_directories()), None)
    progress.report_compilation(cached=directory is not None)

    # LLVM's callbacks into Python would swallow Ctrl-C, so compile outside the main thread.
    with ThreadPoolExecutor(1) as pool:
        code = pool.submit(compile_function, symbol).result()
    if directory is not None:
        directory.write(symbol, code)
        directory.evict_old_siblings()
    return code


def _iterate_cache_directories() -> Iterator[CacheDirectory]:
    """Yield the candidate directories in order of preference."""
    key = _compute_cache_key()
    if configured_path := os.environ.get("NUMBA_CACHE_DIR"):
        yield (directory := CacheDirectory(os.path.join(configured_path, "tallygram"), key))
        if directory.create():
            return
    yield CacheDirectory(os.path.join(_PACKAGE_DIRECTORY, "__pycache__"), key)

    # Without a home directory, `user_cache_dir` raises RuntimeError or returns an unexpanded `~`.
    with suppress(RuntimeError):
        if os.path.isabs(user_path := user_cache_dir("tallygram", appauthor=False)):
            yield CacheDirectory(user_path, key)


def _compute_cache_key() -> str:
    """Return the cache key: a digest of everything that affects the machine code."""
    variables = sorted(
        (name, os.environ[name])
        for name in os.environ
        if name.startswith("NUMBA_") and not name.startswith(_IGNORED_VARIABLE_PREFIXES)
    )
    settings = (variables, _read_optional_file(_NUMBA_CONFIG_FILE), IS_BOUNDS_CHECKED)
    return xxhash.xxh3_64_hexdigest(ascii((_hash_installation(), settings)).encode())


@functools.cache
def _hash_installation() -> str:
    """Return a digest of the processor, the package's source and the compilers' versions."""
    llvm, numba_spec = _get_llvm(), find_spec("numba")  # Importing Numba would slow start-up.
    numba_directory = os.path.dirname(numba_spec.origin or "") if numba_spec else ""
    versions = (
        __version__,  # A zipped package has no source files to hash.
        sys.version_info[:2],
        np.__version__,
        llvmlite.__version__,
        llvm.llvm_version_info,
        _read_optional_file(os.path.join(numba_directory, "_version.py")),
    )
    sources = sorted(_iterate_source_versions(_PACKAGE_DIRECTORY))
    state = (versions, llvm.get_process_triple(), _get_processor(), sources)
    return xxhash.xxh3_64_hexdigest(ascii(state).encode())


def _iterate_source_versions(directory: str) -> Iterator[tuple[str, int, int]]:
    """Yield the name, size and modification time of each source file that a kernel may use.

    Python validates its own bytecode cache in the same way, and reading the files would slow
    start-up. Times are in whole seconds, which container images preserve.
    """
    with suppress(NotADirectoryError), os.scandir(directory) as entries:  # It may be in a zip file.
        for entry in entries:
            if entry.name.endswith((".py", ".pyc")):
                yield entry.name, (status := entry.stat()).st_size, int(status.st_mtime)
            elif entry.name not in _DIRECTORIES_WITHOUT_KERNELS and entry.is_dir():
                yield from _iterate_source_versions(entry.path)


def _read_optional_file(path: str) -> bytes | None:
    with suppress(OSError), open(path, "rb") as file:
        return file.read()
    return None


@functools.cache
def _get_processor() -> tuple[str, str]:
    """Return LLVM's name for the target processor, and its feature string."""
    if name := os.environ.get("NUMBA_CPU_NAME"):
        return name, os.environ.get("NUMBA_CPU_FEATURES", "")
    try:
        features = _get_llvm().get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every platform.
        features = ""
    return _get_llvm().get_host_cpu_name(), features


@functools.cache
def _get_engine() -> Any:
    return _get_llvm().create_mcjit_compiler(
        _get_llvm().parse_assembly(""), create_target_machine()
    )


@functools.cache
def _get_llvm() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding
