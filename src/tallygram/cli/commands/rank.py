"""`tallygram rank`: rank systems from pairwise votes, with confidence intervals."""

from argparse import ArgumentParser, Namespace

from tallygram.cli.options import (
    add_confidence_option,
    add_result_options,
    add_table_options,
    add_unused_options,
)
lazy from tallygram.api.preferences import rank
lazy from tallygram.cli.library_calls import call_with_options
lazy from tallygram.cli.output import print_result, validate_output_path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "votes",
        metavar="VOTES",
        help="a table with a row per vote: two systems and the winner. CSV, TSV, JSON or Parquet; "
        "- is stdin",
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--groups",
        action="append",
        metavar="COLUMN",
        help="column that groups dependent votes; may be repeated (default: the columns of "
        "prompts, voters and ids)",
    )
    add(
        "--no-groups",
        dest="groups",
        action="store_const",
        const=False,
        help="take all votes as independent",
    )
    group = parser.add_argument_group("columns", "By default, they are selected by their names.")
    add = group.add_argument
    add(
        "--system-column",
        dest="system_columns",
        action="append",
        metavar="NAME|N",
        help="column of a compared system; pass it twice",
    )
    add("--winner-column", metavar="NAME|N", help="column that gives the winner, or a tie")
    add(
        "--outcomes",
        metavar="FIRST,SECOND[,TIE]",
        help="the winner column's values, such as 1,0,0.5; or `names` for the systems' names",
    )
    add("--count-column", metavar="NAME|N", help="column with each row's number of votes")
    add_table_options(group)
    add(
        "--allow",
        action="append",
        metavar="CHECK",
        help="accept input that this check rejects; may be repeated: group-spelling, "
        "label-variants",
    )
    add_confidence_option(parser)
    add_unused_options(parser)
    add_result_options(parser)


def run_command(options: Namespace) -> None:
    validate_output_path(options.report, options.votes)
    print_result(call_with_options(rank, options), options)
