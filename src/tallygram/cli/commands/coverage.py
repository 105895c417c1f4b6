"""`tallygram coverage`: compute how often an interval contains the true rate."""

from argparse import ArgumentParser, Namespace

from tallygram.cli.options import add_confidence_option, add_result_options
from tallygram.cli.value_parsers import parse_count, parse_fraction
lazy from tallygram.api.probabilities import coverage
lazy from tallygram.cli.library_calls import call_with_options
lazy from tallygram.cli.output import print_result


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("n", type=parse_count, metavar="N", help="number of trials")
    add("p", nargs="?", type=parse_fraction, metavar="P", help="true rate (default: all rates)")
    add(
        "--interval",
        metavar="NAME",
        help="exact, wilson, jeffreys, agresti-coull, wald or percentile (default: exact)",
    )
    add_confidence_option(parser)
    add_result_options(parser)


def run_command(options: Namespace) -> None:
    print_result(call_with_options(coverage, options), options)
