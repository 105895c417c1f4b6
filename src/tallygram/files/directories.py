"""Finding the data files in a directory."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tallygram.errors import FileError, OptionError, make_file_error
from tallygram.files.rows import ROW_FORMAT_SUFFIXES, get_suffix

DATA_SUFFIXES = (*ROW_FORMAT_SUFFIXES, ".txt")

# Files that accompany a data set and have a data file's suffix.
_METADATA_NAME = re.compile(
    r"(readme|licen[cs]e|copying|notice|changelog)\.txt|(dataset_(infos?|dict)|state)\.json"
)


class DirectoryListing(NamedTuple):
    """Every file below a directory, sorted by path."""

    data_paths: list[str]
    skipped_paths: list[str]  # A skipped subdirectory is listed instead of its files.


def list_data_files(
    directory: str, suffixes: Sequence[str] = DATA_SUFFIXES, hidden_name: str = r"[._].*"
) -> DirectoryListing:
    """Partition the files below `directory` into data files and skipped files.

    A data file has one of `suffixes`, optionally followed by a compression suffix.
    Names that match the regular expression `hidden_name` are skipped. By default, as in Spark and
    Arrow, those are the names that start with `.` or `_`.
    """
    listing = DirectoryListing([], [])
    for path, is_candidate in sorted(_walk_directory(directory, hidden_name, frozenset())):
        is_data = is_candidate and get_suffix(path) in suffixes
        (listing.data_paths if is_data else listing.skipped_paths).append(path)
    if not listing.data_paths:
        raise FileError(
            f"{directory}: no file in this directory has the suffix of a data file "
            f"({', '.join(suffixes)}). Pass the paths of the files instead."
        )
    return listing


def validate_distinct_files(paths: Iterable[str]) -> None:
    """Raise an `OptionError` if two of the paths resolve to the same file."""
    paths_by_target: dict[str, str] = {}
    for path in paths:
        if (target := os.path.realpath(path)) in paths_by_target:
            raise OptionError(
                f"{path}: this is the same file as {paths_by_target[target]}, so its documents "
                "would be read twice. Pass each file once."
            )
        paths_by_target[target] = path


def _walk_directory(
    directory: str, hidden_name: str, ancestors: frozenset[str]
) -> Iterator[tuple[str, bool]]:
    """Yield each path, and whether it is a file that is neither hidden nor metadata.

    `ancestors` holds the real paths of the enclosing directories, to detect symbolic link cycles.
    """
    ancestors |= {os.path.realpath(directory)}
    try:
        entries = [(entry, entry.is_dir()) for entry in os.scandir(directory)]
    except OSError as error:
        message = f"{directory}: {error.strerror}. The directory must be readable."
        raise make_file_error(message, error.errno, directory) from error
    for entry, is_directory in entries:
        if re.fullmatch(hidden_name, entry.name) or _METADATA_NAME.fullmatch(entry.name.lower()):
            yield entry.path, False
        elif is_directory and os.path.realpath(entry.path) not in ancestors:
            yield from _walk_directory(entry.path, hidden_name, ancestors)
        else:
            yield entry.path, not is_directory
