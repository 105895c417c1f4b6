"""`tallygram split`: write training, development and test sets."""

import errno
import os
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
lazy from pathlib import Path
lazy from tempfile import TemporaryFile

from tallygram.cli.options import (
    add_json_option,
    add_record_options,
    add_seed_option,
    add_text_argument,
    add_text_options,
    add_threads_option,
)
from tallygram.errors import OptionError, make_file_error
lazy from tallygram.api.splitting import Split, split
lazy from tallygram.cli.inputs import format_inputs, open_text_source, summarize_inputs
lazy from tallygram.cli.library_calls import apply_defaults, call_with_options
lazy from tallygram.cli.output import format_table, print_json, print_lines, validate_output_path
lazy from tallygram.files.reading import count_lines
lazy from tallygram.files.writing import (
    COMPRESSED_SUFFIXES,
    is_stdout,
    translate_write_errors,
    write_atomically,
)
lazy from tallygram.lm.training.splitting import split_into_train_dev_test
lazy from tallygram.text.blocks import TextOptions
lazy from tallygram.text.sources import Source
lazy from tallygram.text.tokenizer import Tokenizer, get_tokenizer_path


def add_arguments(parser: ArgumentParser) -> None:
    add_text_argument(parser)
    add = parser.add_argument
    add(
        "-o",
        "--output",
        metavar="PREFIX",
        help="write PREFIX.train.txt and so on, or train.txt if this is a directory "
        "(default: the input's name, in the current directory)",
    )
    add(
        "--shares",
        type=float,
        nargs=3,
        metavar=("TRAIN", "DEV", "TEST"),
        help="relative sizes of the three sets (default: 0.8 0.1 0.1)",
    )
    add("--block", type=int, metavar="N", help="keep N consecutive lines together (default: 1)")
    add_record_options(parser)
    add_text_options(parser, "whitespace")
    add_seed_option(parser)
    add_json_option(parser)
    add_threads_option(parser)


def run_command(options: Namespace) -> None:
    options.tokenizer = options.tokenizer or None
    options = apply_defaults(split, options)
    source = open_text_source(options)
    paths = dict(zip(Split._fields, _choose_output_paths(options), strict=True))
    for path in paths.values():
        validate_output_path(path, *source.paths, get_tokenizer_path(options.tokenizer))
        if options.output is None and os.path.lexists(path):
            message = f"{path}: the file exists. Set the output prefix with -o."
            raise make_file_error(message, errno.EEXIST, path)
    line_counts = _write_splits(source, paths, options)
    # A file left by an earlier run, for a set that is now empty, would overlap the training text.
    stale_paths = [
        path for name, path in paths.items() if name not in line_counts and os.path.isfile(path)
    ]
    for path in stale_paths:
        with translate_write_errors(path):
            os.unlink(path)
    if options.json:
        files = {name: {"path": paths[name], "lines": count} for name, count in line_counts.items()}
        summary = {**files, "seed": options.seed, "removed_files": stale_paths}
        print_json(summary | summarize_inputs(source))
    else:
        rows = [("portion", "lines", "file")]
        rows += [(name, f"{count:,}", paths[name]) for name, count in line_counts.items()]
        rows += [("removed", "", path) for path in stale_paths]
        print_lines(*format_table(rows, "<><"), *format_inputs(source))


def _write_splits(source: Source, paths: dict[str, str], options: Namespace) -> dict[str, int]:
    """Write each set whose size is nonzero, and return the line counts by set name.

    No file is replaced until all have been written.
    """
    text_options = call_with_options(TextOptions, options)
    tokenizer = Tokenizer(options.tokenizer, options.lowercase)
    line_counts = {name: 0 for name, size in zip(paths, options.shares, strict=True) if size}
    output_directory = os.path.dirname(os.path.abspath(paths["train"]))
    with translate_write_errors(paths["train"]), ExitStack() as stack:
        spill_file = stack.enter_context(TemporaryFile(dir=output_directory))
        batches = split_into_train_dev_test(
            source,
            options.shares,
            options.block,
            options.seed,
            text_options,
            tokenizer,
            options.threads,
            spill_file,
        )
        files = {name: stack.enter_context(write_atomically(paths[name])) for name in line_counts}
        for batch in batches:
            for name, data in zip(paths, batch, strict=True):
                if name in files:
                    files[name].write(data)
                    files[name].flush()
                    line_counts[name] += count_lines(data)
    return line_counts


def _choose_output_paths(options: Namespace) -> list[str]:
    """Return the paths of the training, development and test sets."""
    prefix = options.output
    if prefix is None:
        # The absolute path supplies a name for an input such as `.`.
        input_path = Path(os.path.abspath("stdin" if options.text[0] == "-" else options.text[0]))
        if input_path.suffix.lower() in COMPRESSED_SUFFIXES:
            input_path = input_path.with_suffix("")
        prefix = input_path.stem
    elif not prefix or is_stdout(prefix):
        raise OptionError("split writes three files. Pass a directory or a file name prefix to -o.")
    elif os.path.isdir(prefix) or prefix.endswith(("/", os.sep)):
        return [os.path.join(prefix, f"{name}.txt") for name in Split._fields]
    return [f"{prefix}.{name}.txt" for name in Split._fields]
