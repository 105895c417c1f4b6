"""`tallygram query`: score stdin with the options and output format of KenLM's `query`."""

import sys
from argparse import ArgumentParser, Namespace

from tallygram.errors import OptionError
lazy from tallygram.cli.output import disable_progress_on_terminal
lazy from tallygram.compat.kenlm.query import run_query
lazy from tallygram.compat.kenlm.query_output import QueryVerbosity
lazy from tallygram.files.writing import get_file_identity, validate_output_path

_OUTPUT_LEVELS = ("summary", "sentence", "word")  # -v N selects the first N + 1.


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] MODEL <TEXT"
    add = parser.add_argument
    add("model", metavar="MODEL", help="a KenLM binary, ARPA or native file")
    add("-n", dest="omit_markers", action="store_true", help="do not add <s> and </s>")
    add(
        "-b", dest="unbuffered", action="store_true", help="score each line before reading the next"
    )
    add(
        "-v",
        dest="verbosity",
        action="append",
        choices=("word", "sentence", "summary", "0", "1", "2"),
        help="output level; may be repeated: 0 prints the summary, 1 adds sentences, 2 adds words "
        "(default: 2)",
    )
    group = parser.add_argument_group("resources", "Accepted for compatibility, and ignored.")
    group.add_argument("-l", choices=("lazy", "populate", "read", "parallel"))


def run_command(options: Namespace) -> None:
    levels: set[str] = set()
    for value in options.verbosity or ["2"]:  # A number replaces the earlier values.
        levels = set(_OUTPUT_LEVELS[: int(value) + 1]) if value.isdigit() else levels | {value}
    if options.model == "-":
        raise OptionError(
            "MODEL cannot be -, because stdin holds the text. Pass the model as a file."
        )
    validate_output_path("-", [get_file_identity("-"), get_file_identity(options.model)])
    disable_progress_on_terminal()
    verbosity = QueryVerbosity(
        word="word" in levels, sentence="sentence" in levels, summary="summary" in levels
    )
    run_query(
        options.model, verbosity, not options.omit_markers, options.unbuffered or sys.stdin.isatty()
    )
