"""Finding the input files, and choosing and validating their output paths."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from tallygram.corpus.filtering.formats import get_output_format
from tallygram.corpus.filtering.shards import DocumentShard
from tallygram.corpus.filtering.validation import validate_path
from tallygram.errors import OptionError
from tallygram.files.directories import list_data_files, validate_distinct_files
from tallygram.files.reading import validate_readable
from tallygram.files.writing import (
    get_file_identity,
    is_stdout,
    translate_write_errors,
    validate_output_path,
)
from tallygram.lm.scoring.loaded_model import LoadedModel
from tallygram.text.sources import FilePath


def plan_shards(
    documents: FilePath | Iterable[FilePath],
    output: FilePath | None,
    rejects: FilePath | None,
    report: FilePath | None,
    model_files: Iterable[FilePath | None],
    open_models: Iterable[LoadedModel],
) -> tuple[list[DocumentShard], list[str]]:
    """Return a shard for each input file, and the entries skipped in input directories.

    Every input must be readable. No output may overwrite an input, another output, one of
    `model_files` (models and tokenizers; None is skipped), or a file of one of `open_models`.
    If `output` is None, the shards have no output path.
    """
    if isinstance(documents, str | os.PathLike) or not isinstance(documents, Iterable):
        documents = [documents]
    input_paths = list(map(validate_path, documents))
    if not input_paths:
        raise OptionError("documents is empty. Pass at least one file to filter.")
    files, skipped_paths = _find_document_files(input_paths)
    document_paths = [path for path, _ in files]
    read_paths = document_paths + [validate_path(path) for path in model_files if path is not None]
    if read_paths.count("-") > 1:
        raise OptionError("Stdin (-) can be read only once. Pass the other input as a file.")
    for path in read_paths:
        validate_readable(path)
    input_identities = {get_file_identity(path) for path in read_paths}
    for model in open_models:
        input_identities.update(model.input_files)
        if mapped_path := model.storage.open().mapped_path:
            input_identities.add(get_file_identity(mapped_path))

    if report is not None:
        validate_output_path(validate_path(report), input_identities)
    if output is None:
        return [DocumentShard(path, output_path="") for path in document_paths], skipped_paths
    destinations = list(map(validate_path, [output] if rejects is None else [output, rejects]))
    path_lists = [
        _resolve_output_paths(destination, input_paths, files) for destination in destinations
    ]
    used_paths: set[str] = set()
    for destination, output_paths in zip(destinations, path_lists, strict=True):
        for path in output_paths:
            # A missing directory inside the destination is created later.
            if path == destination or os.path.isdir(os.path.dirname(os.path.realpath(path))):
                validate_output_path(path, input_identities)
            real_path = "-" if is_stdout(path) else os.path.realpath(path)
            if real_path in used_paths:
                raise OptionError(f"{path}: two outputs would have this path. Use distinct paths.")
            if real_path != os.path.realpath(os.devnull):
                used_paths.add(real_path)
    shards = [DocumentShard(*paths) for paths in zip(document_paths, *path_lists, strict=True)]
    return shards, skipped_paths


def make_output_directories(shards: Iterable[DocumentShard]) -> None:
    for shard in shards:
        for path in shard.output_paths:
            with translate_write_errors(path):
                os.makedirs(os.path.dirname(path) or ".", exist_ok=True)


def _find_document_files(paths: Sequence[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """Return each data file with its path within an output directory, and the paths skipped.

    The relative output path is the basename for a file argument, or the path relative to a
    directory argument. On a collision, all output paths are relative to the files' common ancestor.
    """
    files, skipped_paths = [], []
    for path in paths:
        if path != "-" and os.path.isdir(path):
            listing = list_data_files(path)
            files += [(file, os.path.relpath(file, path)) for file in listing.data_paths]
            skipped_paths += listing.skipped_paths
        else:
            files.append((path, os.path.basename(path)))
    validate_distinct_files(file for file, _ in files)
    absolute_paths = [os.path.abspath(file) for file, _ in files]
    # Paths on two drives have no common directory; their equal output paths are refused later.
    has_one_drive = len({os.path.splitdrive(path)[0] for path in absolute_paths}) == 1
    if has_one_drive and len({name for _, name in files}) < len(files):
        root = os.path.commonpath(absolute_paths)
        files = [(file, os.path.relpath(file, root)) for file, _ in files]
    explicit_paths = set(map(os.path.abspath, paths))
    return files, [path for path in skipped_paths if os.path.abspath(path) not in explicit_paths]


def _resolve_output_paths(
    destination: str, input_paths: Sequence[str], files: Sequence[tuple[str, str]]
) -> list[str]:
    """Return the output path of each of `files`: `destination` itself, or a path inside it."""
    is_single_file = [path for path, _ in files] == list(input_paths[:1])
    is_directory = os.path.isdir(destination) or destination.endswith(("/", os.sep))
    uses_standard_stream = "-" in (destination, *input_paths)
    if is_single_file and (not is_directory or uses_standard_stream):
        return [destination]
    is_file = not is_directory and (
        is_stdout(destination) or os.path.exists(destination) or get_output_format(destination)
    )
    if "-" in input_paths:
        raise OptionError("Stdin (-) cannot be combined with other input files. Pass it as a file.")
    if uses_standard_stream or not destination or is_file:
        raise OptionError(
            f"Multiple input files need a directory as the output, got {destination!r}. Pass an "
            "output directory, such as kept/."
        )
    for directory in filter(os.path.isdir, input_paths):
        if Path(os.path.realpath(destination)).is_relative_to(os.path.realpath(directory)):
            raise OptionError(
                f"{destination}: this is inside {directory}, so a later run would read it as "
                "documents. Choose an output directory outside it."
            )
    return [os.path.join(destination, name) for _, name in files]
