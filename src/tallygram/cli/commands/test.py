"""`tallygram test`: test a rate against a threshold, or against another rate."""

from argparse import ArgumentParser, Namespace

from tallygram.cli.options import add_confidence_option, add_result_options
from tallygram.cli.value_parsers import parse_count, parse_fraction
lazy from tallygram.api import rate_tests
lazy from tallygram.cli.library_calls import call_with_options
lazy from tallygram.cli.output import print_result


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("count", type=parse_count, metavar="X", help="number of successes")
    add("total", type=parse_count, metavar="N", help="number of trials")
    add("--above", type=parse_fraction, metavar="P", help="test whether the rate is above P")
    add("--below", type=parse_fraction, metavar="P", help="test whether the rate is below P")
    add(
        "--differs-from",
        type=parse_fraction,
        metavar="P",
        help="test whether the rate differs from P",
    )
    add(
        "--against",
        nargs=2,
        type=parse_count,
        metavar=("X2", "N2"),
        help="successes and trials of an independent sample to compare with",
    )
    add(
        "--alternative",
        metavar="NAME",
        help="for --against: two-sided (the default), greater or less",
    )
    add_confidence_option(parser)
    add_result_options(parser)


def run_command(options: Namespace) -> None:
    print_result(call_with_options(rate_tests.test, options), options)
