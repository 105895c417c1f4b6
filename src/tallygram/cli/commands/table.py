"""`tallygram table`: tabulate results of `evaluate`, with significance marks."""

from argparse import ArgumentParser, Namespace

from tallygram.cli.options import add_result_options
lazy from tallygram.api.results_table import table
lazy from tallygram.cli.library_calls import call_with_options
lazy from tallygram.cli.output import print_result, validate_output_path


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("results", nargs="+", metavar="FILE", help="output of `evaluate --json`, one per column")
    add(
        "--heading",
        dest="headings",
        action="append",
        metavar="TEXT",
        help="column heading, once per column in order (default: its metric)",
    )
    add(
        "--decimals",
        type=int,
        metavar="N",
        help="decimal places of each score (default: chosen from its interval's width)",
    )
    add(
        "--no-intervals",
        dest="intervals",
        action="store_const",
        const=False,
        help="print only the scores",
    )
    add(
        "--no-tasks",
        dest="tasks",
        action="store_const",
        const=False,
        help="print only the average of a result with tasks",
    )
    add(
        "--no-sort",
        dest="sort",
        action="store_const",
        const=False,
        help="keep the systems in input order (default: sorted by the first result)",
    )
    add("--top", type=int, metavar="N", help="print only the N best systems of the first result")
    add_result_options(parser)


def run_command(options: Namespace) -> None:
    validate_output_path(options.report, *options.results)
    options.markdown = not options.latex  # Plain text cannot show the best scores in bold.
    print_result(call_with_options(table, options), options)
