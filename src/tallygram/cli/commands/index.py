"""`tallygram index`: build a suffix array of a corpus."""

from argparse import ArgumentParser, Namespace
from contextlib import closing

from tallygram.cli.options import (
    add_json_option,
    add_record_options,
    add_resource_options,
    add_sentence_options,
    add_text_argument,
    add_threads_option,
    add_tokenizer_options,
)
from tallygram.errors import OptionError
lazy from tallygram.api.index import build_index
lazy from tallygram.cli.inputs import format_inputs, open_text_source, summarize_inputs
lazy from tallygram.cli.library_calls import call_with_options, choose_temp_dir, open_cluster_client
lazy from tallygram.cli.output import format_table, print_json, print_lines, validate_output_path
lazy from tallygram.files.writing import is_stdout
lazy from tallygram.text.tokenizer import get_tokenizer_path


def add_arguments(parser: ArgumentParser) -> None:
    add_text_argument(parser)
    parser.add_argument(
        "-o", "--output", required=True, metavar="INDEX", help="index file, such as corpus.tgi"
    )
    add_json_option(parser)
    add_threads_option(parser)
    add_record_options(parser)
    group = parser.add_argument_group("text")
    add_tokenizer_options(group, "whitespace")
    add_sentence_options(group)
    add_resource_options(parser)


def run_command(options: Namespace) -> None:
    source = open_text_source(options)
    validate_output_path(options.output, *source.paths, get_tokenizer_path(options.tokenizer))
    if is_stdout(options.output) and options.json:
        raise OptionError("The index and --json cannot share stdout. Write the index to a file.")
    with open_cluster_client(options) as client:
        temp_dir = choose_temp_dir(options, options.output)
        index = call_with_options(
            build_index, options, text=source, temp_dir=temp_dir, client=client
        )
        with closing(index):
            byte_count = index.save(options.output)
    counts = {
        "tokens": index.tokens,
        "lines": index.lines,
        "documents": index.documents,
        "shards": index.shards,
        "bytes": byte_count,
    }
    if options.json:
        settings = {"tokenizer": index.tokenizer, "lowercase": index.lowercase}
        print_json(counts | settings | summarize_inputs(source))
    elif not is_stdout(options.output):
        rows = [(name, f"{count:,}") for name, count in counts.items()]
        print_lines(*format_table(rows), *format_inputs(source))
