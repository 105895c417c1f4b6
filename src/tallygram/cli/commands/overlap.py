"""`tallygram overlap`: measure how much of a test set occurs in an indexed corpus."""

import os
from argparse import ArgumentParser, Namespace

from tallygram.cli.options import (
    add_confidence_option,
    add_index_argument,
    add_record_options,
    add_result_options,
    add_sentence_options,
    add_text_argument,
    add_threads_option,
)
from tallygram.errors import OptionError
lazy from tallygram.api.index import load_index
lazy from tallygram.cli.inputs import open_text_source, print_inputs_to_stderr, summarize_inputs
lazy from tallygram.cli.library_calls import call_with_options
lazy from tallygram.cli.output import print_json, print_result, validate_output_path
lazy from tallygram.files.writing import is_stdout


def add_arguments(parser: ArgumentParser) -> None:
    add_index_argument(parser)
    add_text_argument(parser)
    parser.add_argument(
        "--length",
        type=int,
        metavar="N",
        help="number of consecutive tokens that count as an overlap (default: 13)",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="write each item's longest match to a .tsv, .csv or .jsonl file, which evaluate "
        "accepts as --tasks",
    )
    parser.add_argument("--id", metavar="COLUMN", help="copy this column of TEXT to the output")
    add_confidence_option(parser)
    add_result_options(parser)
    add_threads_option(parser)
    add_record_options(parser)
    add_sentence_options(parser.add_argument_group("text"))


def run_command(options: Namespace) -> None:
    source = open_text_source(options, options.index)
    validate_output_path(options.output, options.index)
    validate_output_path(options.report, options.index, *source.paths)
    has_rows_on_stdout = options.output is not None and is_stdout(options.output)
    if has_rows_on_stdout and (options.json or options.markdown or options.latex or options.report):
        raise OptionError("With the rows on stdout, no summary is written. Pass a file to -o.")
    paths = [os.path.realpath(path) for path in (options.output, options.report) if path]
    if len(set(paths)) < len(paths):
        raise OptionError("--output and --report name the same file. Pass two different paths.")
    result = call_with_options(load_index(options.index).overlap, options, text=source)
    if options.json and (options.report is None or not is_stdout(options.report)):
        if options.report is not None:
            result.write_report(options.report)
        print_json(result.to_dict() | summarize_inputs(source))
        return
    if not has_rows_on_stdout:
        print_result(result, options)
    print_inputs_to_stderr(source)
