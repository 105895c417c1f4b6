"""`tallygram binomial`: compute exact binomial probabilities and quantiles."""

from argparse import ArgumentParser, Namespace

from tallygram.cli.options import add_confidence_option, add_result_options
from tallygram.cli.value_parsers import parse_count, parse_fraction
lazy from tallygram.api.probabilities import binomial
lazy from tallygram.cli.library_calls import call_with_options
lazy from tallygram.cli.output import print_result


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("n", type=parse_count, metavar="N", help="number of trials")
    add("p", type=parse_fraction, metavar="P", help="probability of success in each trial")

    add = parser.add_argument_group(
        "query", "Default: the equal-tailed interval of the number of successes, at --confidence."
    ).add_argument
    add("--exactly", type=parse_count, metavar="K", help="probability of K successes")
    add(
        "--between",
        type=parse_count,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="probability of LOW to HIGH successes, inclusive",
    )
    add("--at-most", type=parse_count, metavar="K", help="probability of K or fewer successes")
    add("--at-least", type=parse_count, metavar="K", help="probability of K or more successes")
    add(
        "--quantile",
        type=parse_fraction,
        metavar="Q",
        help="smallest K whose cumulative probability is at least Q",
    )
    add_confidence_option(parser)
    add_result_options(parser)


def run_command(options: Namespace) -> None:
    print_result(call_with_options(binomial, options), options)
