"""Private temporary directories, whose removal is completed at exit if a signal interrupts it."""

import atexit
import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
lazy import shutil
lazy import tempfile

from tallygram.errors import FileError, OptionError, make_file_error
lazy from tallygram.execution.limits import is_memory_backed

_DISK_BACKED_DIRECTORY = "/var/tmp"

# The PID of the process that created each directory. An entry stays until removal has finished.
_creator_ids: dict[str, int] = {}


@contextmanager
def open_temporary_directory(parent: str | None) -> Iterator[str]:
    """Yield the path of a new temporary directory, and remove it afterwards."""
    directory = create_temporary_directory(parent)
    try:
        yield directory
    finally:
        remove_temporary_directory(directory)


def create_temporary_directory(parent: str | None) -> str:
    """Create a directory that only this user can access, by default in `get_default_parent()`."""
    if parent is None:
        parent = get_default_parent()
    directory = os.path.join(os.path.abspath(parent), f"tallygram-{os.urandom(6).hex()}")
    _creator_ids[directory] = os.getpid()
    with translate_temporary_errors(directory):
        os.mkdir(directory, 0o700)
    return directory


def get_default_parent() -> str:
    """Return the system's temporary directory, or /var/tmp if that is in memory."""
    parent = tempfile.gettempdir()
    if os.access(_DISK_BACKED_DIRECTORY, os.W_OK) and is_memory_backed(os.path.realpath(parent)):
        return _DISK_BACKED_DIRECTORY
    return parent


def validate_temp_dir(directory: str | os.PathLike[str] | None) -> str | None:
    """Return the absolute path of `directory`, or raise an error if it is not writable."""
    if directory is None:
        return None
    if not isinstance(directory, str | os.PathLike):
        raise OptionError(f"temp_dir must be a string or a Path, got {type(directory).__name__}.")
    if not (os.path.isdir(directory) and os.access(directory, os.W_OK | os.X_OK)):
        error_number = errno.ENOTDIR if os.path.exists(directory) else errno.ENOENT
        raise make_file_error(
            f"{os.fsdecode(directory)}: not a writable directory. "
            "Create it, or choose another directory with --temp-dir.",
            errno.EACCES if os.path.isdir(directory) else error_number,
            os.fsdecode(directory),
        )
    return os.path.abspath(os.fsdecode(directory))


def remove_temporary_directory(directory: str) -> None:
    """Remove a directory that this process created. In a forked child, do nothing."""
    if _creator_ids.get(directory) == os.getpid():
        delete_tree(directory)
        _creator_ids.pop(directory, None)


@atexit.register
def remove_temporary_directories() -> None:
    """Remove every remaining directory, including any whose removal was interrupted."""
    for directory in list(_creator_ids):
        remove_temporary_directory(directory)


def delete_tree(directory: str) -> None:
    """Delete `directory`, or resume an interrupted deletion.

    It is first renamed, so that running tasks cannot add files to it.
    """
    renamed_path = f"{directory}.old"
    with suppress(OSError):
        os.rename(directory, renamed_path)
    for path in (renamed_path, directory):
        shutil.rmtree(path, ignore_errors=True)


@contextmanager
def translate_temporary_errors(directory: str) -> Iterator[None]:
    """Convert an `OSError` in a temporary directory to a `FileError` that names its parent."""
    try:
        yield
    except FileError:
        raise
    except OSError as error:
        parent = os.path.dirname(directory)
        raise make_file_error(
            f"{parent}: cannot keep temporary files there: {error.strerror}. "
            "Check that directory and its free space, or choose another with --temp-dir.",
            error.errno,
            parent,
        ) from error
