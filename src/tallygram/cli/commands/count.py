"""`tallygram count`: write n-gram counts, or a summary of their frequencies."""

from argparse import ArgumentParser, Namespace
from contextlib import closing
lazy from dataclasses import asdict

from tallygram.cli.options import (
    add_corpus_options,
    add_flag,
    add_json_option,
    add_order_option,
    add_resource_options,
    add_seed_option,
    add_text_argument,
    add_threads_option,
)
from tallygram.errors import OptionError
lazy from tallygram.api.counts import count
lazy from tallygram.cli.inputs import (
    format_inputs,
    get_input_paths,
    open_optional_source,
    open_text_source,
    print_inputs_to_stderr,
    summarize_inputs,
)
lazy from tallygram.cli.library_calls import call_with_options, choose_temp_dir, open_cluster_client
lazy from tallygram.cli.output import format_table, print_json, print_lines, validate_output_path
lazy from tallygram.files.writing import is_stdout
lazy from tallygram.lm.comparison.results import CountSummary
lazy from tallygram.report import comparison_tables
lazy from tallygram.text.tokenizer import get_tokenizer_path


def add_arguments(parser: ArgumentParser) -> None:
    add_text_argument(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="count file (default: stdout)")
    add_order_option(parser)
    add_flag(
        parser,
        "--summary",
        "instead of the counts, print totals, counts of counts (N_r) and adjusted counts (r*)",
    )
    parser.add_argument(
        "--test",
        metavar="TEXT",
        help="held-out text on which --summary measures r* (default: a random tenth of TEXT)",
    )
    add_corpus_options(parser)
    add_resource_options(parser)
    add_seed_option(parser)
    add_json_option(parser)
    add_threads_option(parser)


def run_command(options: Namespace) -> None:
    source = open_text_source(options, options.vocab, options.test)
    test = open_optional_source(options.test)
    needs_summary = options.summary or options.json or options.test is not None
    output_path = options.output if options.output is not None or needs_summary else "-"
    input_paths = [
        options.vocab,
        *get_input_paths(source, test),
        get_tokenizer_path(options.tokenizer),
    ]
    validate_output_path(output_path, *input_paths)
    if needs_summary and output_path is not None and is_stdout(output_path):
        raise OptionError("The counts and their summary cannot share stdout. Pass a file to -o.")
    with open_cluster_client(options) as client:
        counts = call_with_options(
            count,
            options,
            text=source,
            tokenizer=options.tokenizer or None,
            temp_dir=choose_temp_dir(options, output_path),
            client=client,
        )
        with closing(counts):
            summary = (
                call_with_options(counts.summary, options, test=test) if needs_summary else None
            )
            if output_path is not None:
                counts.save(output_path)
    if summary is None:
        print_inputs_to_stderr(source)
    elif options.json:
        print_json(asdict(summary) | summarize_inputs(source, test))
    else:
        print_lines(*_format_summary(summary), *format_inputs(source, test))


def _format_summary(summary: CountSummary) -> list[str]:
    lines = format_table(comparison_tables.format_bin_rows(summary))
    lines += ["", *comparison_tables.describe_bin_method(summary)]
    for order_summary in summary.orders:
        if order_summary.total:
            title = f"Order {order_summary.order}: r*, the expected count of an n-gram seen r times"
            lines += ["", title, *format_table(comparison_tables.format_r_star_rows(order_summary))]
    return lines
