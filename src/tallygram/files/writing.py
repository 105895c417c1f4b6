"""Atomic file output, with compression and early validation of the path."""

import errno
import io
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import IO, Any, cast

from tallygram.errors import FileError, make_file_error
from tallygram.files.compression import open_compressor
from tallygram.files.escaping import TerminalWriter
from tallygram.files.permissions import copy_permissions

COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")

type FileIdentity = tuple[int, int | str]  # The device, and the inode or else the real path.

_IS_WINDOWS = os.name == "nt"
_DESCRIPTOR_PATH_PATTERN = re.compile(r"/dev/std(out|err)|/(dev|proc/self)/fd/\d+")


class ByteCounter(io.RawIOBase):
    """A file object that discards its input and counts the bytes."""

    byte_count = 0

    def write(self, data: Any) -> int:
        self.byte_count += (byte_count := memoryview(data).nbytes)
        return byte_count


@contextmanager
def write_atomically(
    path: str, compress: bool = True, mode: int | None = None
) -> Iterator[IO[bytes]]:
    """Open `path` for writing, compressed according to its suffix. `-` is stdout.

    The bytes go to a temporary file in the same directory, which replaces `path` only on success.
    If `mode` is None, an existing file's permissions are kept; otherwise the new file has `mode`,
    restricted by the umask. On a terminal, control characters are escaped.
    """
    with (
        translate_write_errors(path),
        _open_destination(path, mode) as file,
        compress_stream(file, path if compress else "") as stream,
    ):
        yield stream


@contextmanager
def compress_stream(file: IO[bytes], path: str) -> Iterator[IO[bytes]]:
    """Wrap `file` in the compressor for the suffix of `path`, if it has one.

    The output of several calls can be concatenated, and then decompresses as one stream.
    """
    suffix = os.path.splitext(path)[1].lower()
    if suffix in COMPRESSED_SUFFIXES:
        with open_compressor(file, suffix[1:]) as compressed:
            yield compressed
    else:
        yield file


def is_replaced_atomically(path: str) -> bool:
    """Return whether `write_atomically` replaces `path` by renaming, i.e. it is not a stream."""
    return not (is_stdout(path) or _is_device(path))


def validate_output_path(path: str, inputs: Iterable[FileIdentity | None] = ()) -> None:
    """Raise a `FileError` if `path` is not writable, or is the same file as one of `inputs`."""
    if not path:
        raise FileError("The output path is empty. Pass a file name.")
    # Writing goes to the real path, which exists even where `absent/../file` does not.
    name, real_path = ("stdout", 1) if is_stdout(path) else (path, os.path.realpath(path))
    output_identity = get_file_identity(real_path)
    if output_identity is not None and output_identity in inputs:
        raise FileError(f"{name}: the output is also an input. Choose another output path.")
    if is_stdout(path):
        return

    def make_error(error_number: int, cause: str) -> FileError:
        return make_file_error(f"{path}: {cause}", error_number, path)

    if os.path.isdir(path) or path.endswith(("/", os.sep)):
        raise make_error(errno.EISDIR, "this is a directory. The output path must name a file.")
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise make_error(errno.EACCES, "the file is read-only. Choose another output path.")
    if _is_device(path):
        return
    directory = _get_parent_directory(path)
    if not os.path.isdir(directory):
        error_number = errno.ENOTDIR if os.path.exists(directory) else errno.ENOENT
        cause = f"the directory {directory} does not exist. Create it first."
        raise make_error(error_number, cause)
    if not os.access(directory, os.W_OK | os.X_OK):
        cause = f"the directory {directory} is read-only. Choose another output path."
        raise make_error(errno.EACCES, cause)
    # Create a temporary file now, to find out whether a replacement can keep the file's owner.
    if output_identity is not None:
        with translate_write_errors(path), _create_temporary_file(os.path.realpath(path), None):
            pass


def is_stdout(path: str) -> bool:
    return path in ("-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1")


def get_file_identity(path: str | int) -> FileIdentity | None:
    """Return a key that is equal for all names of one regular file, or None for other paths.

    `path` may be a file descriptor, or `-` for stdin.
    """
    try:
        status = os.stat(0 if path == "-" else path)
    except OSError, ValueError:
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    # Some network drives on Windows report inode 0 for every file.
    return status.st_dev, status.st_ino or os.path.normcase(os.path.realpath(str(path)))


@contextmanager
def translate_write_errors(path: str) -> Iterator[None]:
    """Convert an `OSError` from writing `path` to a `FileError` with the location and a remedy."""
    try:
        yield
    except FileError, BrokenPipeError:
        raise
    except OSError as error:
        if is_stdout(path):
            if _IS_WINDOWS and error.errno == errno.EINVAL:  # Windows's errno for a closed pipe.
                raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from error
            message = f"stdout: {error.strerror}. Send the output elsewhere."
            raise make_file_error(message, error.errno) from error
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free disk space there" if is_full else "Check that directory"
        raise make_file_error(
            f"{path}: cannot write in {_get_parent_directory(path)}: {error.strerror}. "
            f"{remedy}, or choose another path.",
            error.errno,
            path,
        ) from error


@contextmanager
def _open_destination(path: str, mode: int | None) -> Iterator[IO[bytes]]:
    if is_stdout(path):
        sys.stdout.flush()
        with _escape_if_terminal(sys.stdout.buffer) as stream:
            yield stream
        sys.stdout.buffer.flush()
    elif _is_device(path):
        with open(path, "ab") as file, _escape_if_terminal(file) as stream:
            yield stream
    else:
        with _create_temporary_file(target := os.path.realpath(path), mode) as temporary:
            yield temporary
            if os.path.exists(target):  # Without fsync, a power failure could lose both versions.
                temporary.flush()
                os.fsync(temporary.fileno())
            temporary.close()
            _replace_file(temporary.name, target)


def _escape_if_terminal(file: IO[bytes]) -> AbstractContextManager[IO[bytes]]:
    return cast(IO[bytes], TerminalWriter(file)) if file.isatty() else nullcontext(file)


@contextmanager
def _create_temporary_file(target: str, mode: int | None) -> Iterator[IO[bytes]]:
    """Create a file to replace `target`, and delete it on exit unless it has been renamed."""
    path = os.path.join(os.path.dirname(target), f".tallygram-{os.urandom(6).hex()}.tmp")
    copies_permissions = mode is None and os.path.exists(target)
    if mode is None:
        mode = 0o600 if copies_permissions else 0o666
    try:
        with open(path, "xb", opener=partial(os.open, mode=mode)) as file:
            if copies_permissions:
                copy_permissions(target, file.fileno())
            yield file
    finally:
        with suppress(OSError):
            os.unlink(path)


def _replace_file(temporary_path: str, target_path: str) -> None:
    try:
        os.replace(temporary_path, target_path)
    except PermissionError as error:
        if not _IS_WINDOWS:
            raise
        raise make_file_error(
            f"{target_path}: Windows cannot replace a file that is open, as it is while a model "
            "loaded from it is in use. The file is unchanged. Choose another output path.",
            error.errno,
            target_path,
        ) from error


def _is_device(path: str) -> bool:
    """Return whether `path` is a pipe, a device or a file descriptor, which cannot be replaced."""
    return bool(_DESCRIPTOR_PATH_PATTERN.fullmatch(path)) or (
        os.path.exists(path) and not os.path.isfile(path)
    )


def _get_parent_directory(path: str) -> str:
    return os.path.dirname(os.path.realpath(path))
