"""`tallygram find`: count a phrase in an index, and show its first occurrences."""

from argparse import ArgumentParser, Namespace

from tallygram.cli.options import add_index_argument, add_json_option
from tallygram.errors import emit_warning, format_quantity
lazy from tallygram.api.index import load_index
lazy from tallygram.cli.library_calls import call_with_options
lazy from tallygram.cli.output import print_json, print_lines
lazy from tallygram.files.escaping import escape_nonprintable


def add_arguments(parser: ArgumentParser) -> None:
    add_index_argument(parser)
    parser.add_argument("phrase", metavar="PHRASE", help="text, which the index's tokenizer splits")
    parser.add_argument(
        "--limit", type=int, metavar="N", help="number of occurrences to show (default: 10)"
    )
    parser.add_argument(
        "--context",
        type=int,
        metavar="N",
        help="maximum number of tokens to show on each side (default: 500)",
    )
    add_json_option(parser)


def run_command(options: Namespace) -> None:
    index = load_index(options.index)
    count, matches = index.count(options.phrase), call_with_options(index.find, options)
    # A byte-level subword tokenizer has different pieces for a word after a space.
    is_word_start = index.tokenizer == "huggingface" and not options.phrase[0].isspace()
    if is_word_start and (spaced_count := index.count(f" {options.phrase}")) not in (0, count):
        emit_warning(
            f"With a leading space, the phrase has other tokens and "
            f"{format_quantity(spaced_count, 'occurrence')}. Start PHRASE with a space to see them."
        )
    if options.json:
        print_json({"count": count, "matches": [match._asdict() for match in matches]})
        return
    summary = format_quantity(count, "occurrence")
    print_lines(
        *(escape_nonprintable(f"{match.file}:{match.line}: {match.text}") for match in matches),
        f"{summary}, of which {len(matches):,} shown" if len(matches) < count else summary,
    )
