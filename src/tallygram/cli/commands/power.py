"""`tallygram power`: compute a sample size, a detectable difference or a test's power."""

from argparse import ArgumentParser, Namespace

from tallygram.cli.options import add_confidence_option, add_result_options
from tallygram.cli.value_parsers import parse_count, parse_fraction
lazy from tallygram.api.power_analysis import power
lazy from tallygram.cli.library_calls import call_with_options
lazy from tallygram.cli.output import print_result


def add_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group(
        "query",
        "Set one of these to compute the sample size or the detectable difference. Set "
        "both --difference and --size to compute the power.",
    )
    add = group.add_argument
    add("--width", type=parse_fraction, metavar="W", help="full interval width: 0.04 is ±0.02")
    add("--difference", type=parse_fraction, metavar="D", help="true difference to detect")
    add("--size", type=parse_count, metavar="N", help="number of items")

    add = parser.add_argument_group("assumptions").add_argument
    add(
        "--rate",
        type=parse_fraction,
        metavar="P",
        help="rate of the first system (default: 0.5, the worst case)",
    )
    add("--threshold", type=parse_fraction, metavar="P", help="test one rate against this value")
    add(
        "--disagreement",
        type=parse_fraction,
        metavar="Q",
        help="for systems on the same items: fraction of items on which exactly one is correct",
    )
    add(
        "--standard-deviation",
        type=float,
        metavar="S",
        help="for means: standard deviation of an item's score, or of the paired difference",
    )
    add(
        "--power",
        type=parse_fraction,
        metavar="P",
        help="probability of detecting the difference (default: 0.8)",
    )
    add_confidence_option(parser)
    add_result_options(parser)


def run_command(options: Namespace) -> None:
    print_result(call_with_options(power, options), options)
