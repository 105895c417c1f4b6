"""The options and output that `decode` and `rescore` share."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Mapping
from typing import Any

from tallygram.cli.options import (
    MODEL_TOKENIZER_HELP,
    add_confidence_option,
    add_flag,
    add_json_option,
    add_seed_option,
    add_threads_option,
    add_tokenizer_options,
)
from tallygram.errors import OptionError, TextError
lazy from tallygram.api.tuning import Tuning
lazy from tallygram.cli.output import format_json, validate_output_path
lazy from tallygram.files.writing import write_atomically


def add_transcript_options(parser: ArgumentParser, development_metavar: str) -> None:
    add = parser.add_argument
    add(
        "--tune",
        nargs=2,
        metavar=(development_metavar, "DEV_REFERENCES"),
        help="fit the weights on a development set, and report its error rates on stderr",
    )
    add_flag(parser, "--remove-punctuation", "ignore punctuation when --tune counts errors")
    add("-o", "--output", metavar="FILE", help="file for the transcripts (default: stdout)")
    add("--encoding", metavar="NAME", help="encoding of the text files (default: utf-8)")
    add_tokenizer_options(parser, MODEL_TOKENIZER_HELP)
    add_confidence_option(parser)
    add_seed_option(parser)
    add_json_option(parser)
    add_threads_option(parser)


def validate_transcript_paths(options: Namespace, *input_paths: str | None) -> None:
    """Raise an error if stdin is used twice, or if --output would replace an input."""
    paths = [options.model, *input_paths, *(options.tune or ())]
    if paths.count("-") > 1:
        raise OptionError("Stdin (-) can be read only once. Pass the other input as a file.")
    validate_output_path(options.output, *paths)


def write_lines(lines: Iterable[str], options: Namespace) -> None:
    """Write `lines` to --output, or to stdout."""
    with write_atomically(options.output or "-") as file:
        for line in lines:
            file.write(f"{line}\n".encode(errors="surrogateescape"))


def write_json(value: Mapping[str, Any], options: Namespace) -> None:
    write_lines([format_json(value)], options)


def format_transcript(utterance_id: str, text: str) -> str:
    """Return an `id text` line, which `evaluate` reads."""
    if utterance_id.split() != [utterance_id]:
        raise TextError(
            f"The id {utterance_id!r:.60} is empty or contains white space, so it cannot start an "
            "`id text` line. Rename the utterance, or use --json."
        )
    return f"{utterance_id} {text}".rstrip()


def report_tuning(tuning: Tuning | None, options: Namespace) -> None:
    """Print the report of --tune to stderr, unless the JSON output includes it."""
    if tuning is not None and not options.json:
        print(tuning, file=sys.stderr)


def summarize_tuning(tuning: Tuning | None) -> dict[str, Any] | None:
    return None if tuning is None else tuning.evaluation.to_dict()
