"""`tallygram estimate`: estimate a rate or a mean, with an interval."""

from argparse import ArgumentParser, Namespace

from tallygram.cli.options import add_confidence_option, add_result_options, add_row_options
from tallygram.cli.value_parsers import parse_count, parse_number_list
from tallygram.errors import OptionError
lazy from tallygram.api.estimates import estimate
lazy from tallygram.cli.library_calls import call_with_options, resolve_id_columns
lazy from tallygram.cli.output import print_result, validate_output_path


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("count", nargs="?", type=parse_count, metavar="X", help="number of successes")
    add("total", nargs="?", type=parse_count, metavar="N", help="number of trials")
    add(
        "--counts",
        nargs="+",
        type=parse_count,
        metavar="X",
        help="instead of X and N: the counts of all outcomes",
    )
    add(
        "--sample",
        metavar="FILE",
        help="instead of X and N: values whose mean and standard deviation to estimate",
    )
    add(
        "--column",
        "--value",
        "--system-column",
        metavar="NAME|N",
        help="column of --sample, if it is a table",
    )
    add(
        "--interval",
        metavar="NAME",
        help="exact (the default), wilson, jeffreys, agresti-coull, wald or percentile; or "
        "credible, the default with a prior",
    )
    add(
        "--estimator",
        metavar="NAME",
        help="mle (maximum likelihood), map (posterior mode) or bayes (posterior mean) "
        "(default: mle)",
    )
    add_row_options(parser.add_argument_group("rows of --sample"))

    add = parser.add_argument_group("prior").add_argument
    add(
        "--alpha",
        type=parse_number_list,
        metavar="A",
        help="prior parameter of each outcome (default: 1); or A,B,... with --counts",
    )
    add("--beta", type=float, metavar="B", help="prior parameter of failure (default: --alpha)")
    add(
        "--categories",
        type=parse_count,
        metavar="V",
        help="number of possible outcomes (default: 2)",
    )
    add_confidence_option(parser)
    add_result_options(parser)


def run_command(options: Namespace) -> None:
    id_columns = resolve_id_columns(options)
    if options.counts is not None and options.count is not None:
        raise OptionError("X and N cannot be combined with --counts. Pass one of them, not both.")
    validate_output_path(options.report, options.sample)
    count = options.counts or options.count
    print_result(call_with_options(estimate, options, count=count, id=id_columns), options)
