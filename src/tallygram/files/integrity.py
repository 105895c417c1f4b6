"""Content digests of model files, and detection of writes to a file while it is mapped."""

import os
import stat
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import Any, NamedTuple

import xxhash
lazy from platformdirs import user_cache_dir

from tallygram.errors import ModelError
from tallygram.files.writing import write_atomically

ALWAYS_HASHED_BYTES = 32 << 20  # Hashing a file of this size takes a few milliseconds.

# The minimum time between checks, for files of at most and of more than `ALWAYS_HASHED_BYTES`.
# Each is shorter than the time needed to truncate and rewrite such a file.
_SMALL_CHECK_INTERVAL_SECONDS, _LARGE_CHECK_INTERVAL_SECONDS = 25e-6, 250e-6
# Upper bounds on the resolution of file timestamps, with and without fractions of a second.
_FINE_RESOLUTION_NS, _COARSE_RESOLUTION_NS = 50_000_000, 2_000_000_000

type HashFunction = Callable[[memoryview], int]

_cached_digests: dict[FileVersion, int] = {}


class FileVersion(NamedTuple):
    """File metadata that changes with every write: unlike mtime, ctime cannot be restored."""

    device: int
    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int

    @classmethod
    def from_status(cls, status: os.stat_result) -> FileVersion:
        return cls(
            status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        )


class FileGuard:
    """Raises `ModelError` once the content of a mapped file has changed.

    A memory map reflects later writes to its file, and reading it past the end of a truncated file
    raises SIGBUS. So a reader calls `verify_unchanged` both before and after it reads.
    Renaming, unlinking or replacing the file does not affect the mapping, and is not an error.
    """

    def __init__(self, path: str, descriptor: int) -> None:
        self.path = path
        self._real_path = os.path.realpath(path)
        self._descriptor = os.dup(descriptor)
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self._status = os.fstat(descriptor)
        self._content_and_digest: tuple[memoryview, int] | None = None
        self.next_check_time = 0.0
        self._has_changed = False

    def verify_unchanged(self) -> None:
        check_time, status, previous = perf_counter(), os.fstat(self._descriptor), self._status
        if (
            status.st_ctime_ns != previous.st_ctime_ns
            or status.st_mtime_ns != previous.st_mtime_ns
            or status.st_size != previous.st_size
        ):
            if not (self._has_changed or self._has_same_content(status)):
                self._has_changed = True
            self._status = status
        if self._has_changed:
            raise ModelError(
                f"{self.path}: the file changed while the model was in use. Load it again. To "
                "update a model that is in use, write a new file and rename it over the old one."
            )
        is_large = status.st_size > ALWAYS_HASHED_BYTES
        interval = _LARGE_CHECK_INTERVAL_SECONDS if is_large else _SMALL_CHECK_INTERVAL_SECONDS
        self.next_check_time = check_time + interval

    def wrap_reader[Reader: Callable[..., Any]](self, reader: Reader) -> Reader:
        """Return `reader` with rate-limited checks before and after each call."""

        def read_verified(*arguments: Any) -> Any:
            if perf_counter() > self.next_check_time:
                self.verify_unchanged()
            result = reader(*arguments)
            if perf_counter() > self.next_check_time:
                self.verify_unchanged()
            return result

        return read_verified  # type: ignore[return-value]

    def get_digest(
        self,
        content: memoryview,
        hash_content: HashFunction | None = None,
    ) -> int:
        """Return the XXH3 digest of `content`, which must be the same mapped bytes in every call.

        The digest of a large file is cached for its `FileVersion`, in the user's cache directory.
        `hash_content`, if set, computes the digest instead of `xxhash.xxh3_64_intdigest`.
        """
        self.verify_unchanged()
        if self._content_and_digest is None:
            version = FileVersion.from_status(self._status)
            is_cacheable = _is_cacheable(version)
            digest = _read_cached_digest(self._real_path, version) if is_cacheable else None
            if digest is None:
                digest = compute_digest(content, None, hash_content)
                self.verify_unchanged()
                if is_cacheable:
                    _write_cached_digest(self._real_path, version, digest)
            self._content_and_digest = content, digest
        return self._content_and_digest[1]

    def is_at_original_path(self) -> bool:
        try:
            return os.path.samestat(os.stat(self._real_path), self._status)
        except OSError:
            return False

    def _has_same_content(self, status: os.stat_result) -> bool:
        previous = self._status
        if status.st_size != previous.st_size:
            return False
        if self._content_and_digest is not None:
            content, digest = self._content_and_digest
            return xxhash.xxh3_64_intdigest(content) == digest
        # Without a digest, accept a new ctime only if a rename or an attribute change explains it.
        attributes = ("st_nlink", "st_mode", "st_uid", "st_gid")
        return status.st_mtime_ns == previous.st_mtime_ns and (
            any(getattr(status, name) != getattr(previous, name) for name in attributes)
            or not self.is_at_original_path()
        )


def guard_reader[Reader: Callable[..., Any]](guard: FileGuard | None, reader: Reader) -> Reader:
    """Return `reader` with the checks of `guard`, or unchanged if `guard` is None."""
    return reader if guard is None else guard.wrap_reader(reader)


def compute_digest(
    content: memoryview,
    guard: FileGuard | None,
    hash_content: HashFunction | None = None,
) -> int:
    if guard is not None:
        return guard.get_digest(content, hash_content)
    return (hash_content or xxhash.xxh3_64_intdigest)(content)


def _is_cacheable(version: FileVersion) -> bool:
    """Return whether the file is large, and any later write is certain to change its `version`.

    A write within the timestamp resolution of the previous one can leave ctime as it was.
    On Windows, ctime is the creation time.
    """
    resolution_ns = _FINE_RESOLUTION_NS if version.ctime_ns % 10**9 else _COARSE_RESOLUTION_NS
    return (
        os.name == "posix"
        and version.size > ALWAYS_HASHED_BYTES
        and time.time_ns() - version.ctime_ns > resolution_ns
    )


def _read_cached_digest(path: str, version: FileVersion) -> int | None:
    """Return the cached digest, ignoring a record that another user could have written."""
    if version in _cached_digests:
        return _cached_digests[version]
    with suppress(OSError, ValueError), open(_get_record_path(path), "rb") as record:
        status = os.fstat(record.fileno())
        is_trusted = status.st_uid == os.geteuid() and not status.st_mode & (
            stat.S_IWGRP | stat.S_IWOTH
        )
        *fields, digest = map(int, record.read(256).split())
        if is_trusted and tuple(fields) == version:
            return digest
    return None


def _write_cached_digest(path: str, version: FileVersion, digest: int) -> None:
    _cached_digests[version] = digest
    with suppress(OSError):
        record_path = _get_record_path(path)
        os.makedirs(os.path.dirname(record_path), mode=0o700, exist_ok=True)
        with suppress(FileNotFoundError):
            os.unlink(record_path)  # `write_atomically` would follow a symbolic link.
        with write_atomically(record_path, mode=0o600) as record:
            record.write(" ".join(map(str, (*version, digest))).encode())


def _get_record_path(path: str) -> str:
    """Return the cache file for `path`. A new version overwrites it, which bounds the cache."""
    directory = ""
    with suppress(RuntimeError):
        directory = user_cache_dir("tallygram", appauthor=False)
    if not os.path.isabs(directory):
        raise FileNotFoundError("the user has no home directory")
    return os.path.join(directory, "digests", xxhash.xxh3_128_hexdigest(os.fsencode(path)))
