"""One directory of cached machine code: access checks, checksums and eviction."""

import os
import re
import stat
import time
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple
lazy import shutil

import xxhash

from tallygram.files.writing import write_atomically

MAX_DIRECTORY_COUNT = 8  # Several installations and processor types may share one parent.
MAX_UNUSED_SECONDS = 30 * 24 * 60 * 60

_CHECKSUM_BYTES = 8
_IS_POSIX = os.name == "posix"


class CacheDirectory(NamedTuple):
    """The object files for one cache key. They are executed, so other users must not write them.

    The checksum covers the key and the symbol, so a user who can write to `parent` cannot
    substitute other code by renaming directories.
    """

    parent: str
    key: str

    @property
    def path(self) -> str:
        return os.path.join(self.parent, f"kernels-{self.key}")

    def read(self, symbol: str) -> bytes | None:
        """Return the code for `symbol`, or None if it is missing, damaged or not trusted."""
        with suppress(OSError), ExitStack() as stack:
            name, descriptor = os.path.join(self.path, f"{symbol}.o"), None
            if _IS_POSIX:  # Open the file in the directory that is checked, even if it is renamed.
                name, descriptor = f"{symbol}.o", os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
                stack.callback(os.close, descriptor)
                if not _is_trusted(descriptor):
                    return None
            with open(name, "rb", opener=partial(os.open, dir_fd=descriptor)) as file:
                checksum, code = file.read(_CHECKSUM_BYTES), file.read()
                if _is_trusted(file.fileno()) and checksum == self._compute_checksum(symbol, code):
                    with suppress(OSError):  # Eviction takes the modification time as the last use.
                        os.utime(self.path)
                    return code
        return None

    def create(self) -> bool:
        """Create the directory if necessary, and return whether it is trusted and writable."""
        try:
            os.makedirs(self.path, 0o755, exist_ok=True)
            if not _is_trusted(self.path):
                return False
            # On Windows, `os.access` ignores a directory's permissions.
            os.mkdir(probe := os.path.join(self.path, os.urandom(6).hex()))
            os.rmdir(probe)
        except OSError:
            return False
        return True

    def write(self, symbol: str, code: bytes) -> None:
        """Store `code`. A failure is ignored, since it only causes recompilation."""
        path = os.path.join(self.path, f"{symbol}.o")
        with suppress(OSError), write_atomically(path, mode=0o644) as file:
            file.write(self._compute_checksum(symbol, code) + code)

    def evict_old_siblings(self) -> None:
        """Delete other keys' directories beyond `MAX_DIRECTORY_COUNT` or `MAX_UNUSED_SECONDS`."""
        with suppress(OSError), os.scandir(self.parent) as entries:
            siblings = [
                (entry.stat(follow_symlinks=False).st_mtime, entry.path)
                for entry in entries
                if re.fullmatch("kernels-[0-9a-f]{16}", entry.name) and entry.path != self.path
            ]
            # Rank by most recent use. This directory has rank 1.
            for rank, (last_use_time, path) in enumerate(sorted(siblings, reverse=True), start=2):
                if rank > MAX_DIRECTORY_COUNT or time.time() - last_use_time > MAX_UNUSED_SECONDS:
                    shutil.rmtree(path, ignore_errors=True)

    def _compute_checksum(self, symbol: str, code: bytes) -> bytes:
        return xxhash.xxh3_64_digest(f"{self.key}/{symbol}/".encode() + code)


def _is_trusted(file: str | int) -> bool:
    """Return whether only this user, root or the owner of this package can write to `file`."""
    if not _IS_POSIX:
        return True
    status = os.stat(file)
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):  # With an ACL, the group bits are its mask.
        return False
    return status.st_uid in (0, os.geteuid()) or status.st_uid == os.stat(__file__).st_uid
