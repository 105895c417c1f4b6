"""`tallygram agreement`: measure how far annotators agree, with confidence intervals."""

from argparse import ArgumentParser, Namespace
from functools import partial

from tallygram.cli.options import (
    add_confidence_option,
    add_flag,
    add_result_options,
    add_row_options,
    add_unused_options,
)
lazy from tallygram.api.agreement import agreement
lazy from tallygram.cli.library_calls import call_with_options, resolve_id_columns
lazy from tallygram.cli.output import print_result, validate_output_path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="a file of labels for each annotator; or one table, with a column per annotator or a "
        "row per rating. - is stdin",
    )
    group = parser.add_argument_group("labels", "A blank label is a missing rating.")
    add = group.add_argument
    add(
        "--level",
        choices=("nominal", "ordinal", "interval"),
        help="whether labels are unordered, ordered, or numbers (default: nominal)",
    )
    add(
        "--weights",
        choices=("none", "linear", "quadratic"),
        help="kappa's weights (default: linear for ordinal labels, quadratic for interval ones)",
    )
    add("--labels", metavar="LOW,...,HIGH", help="the labels of an ordinal scale, in order")
    add(
        "--ignore-label",
        action="append",
        metavar="LABEL",
        help="a label that marks a missing rating; may be repeated",
    )
    add_flag(group, "--lowercase", "convert the labels to lower case")

    group = parser.add_argument_group("files", "By default, formats and columns are detected.")
    add = group.add_argument
    add(
        "--column",
        "--value",
        "--system-column",
        dest="columns",
        action="append",
        metavar="NAME|N",
        help="column of labels; in a wide table, repeat it for each annotator",
    )
    add("--by", metavar="COLUMN", help="column that names the annotator, in a long table")
    add(
        "--groups",
        metavar="COLUMN",
        help="column of each item's group, such as a document: the independent sampling unit",
    )
    add_row_options(group)
    add(
        "--allow",
        action="append",
        metavar="CHECK",
        help="accept input that this check rejects; may be repeated: group-spelling, "
        "label-variants, missing-markers, summary-rows",
    )
    add_confidence_option(parser)
    add_unused_options(parser)
    add_result_options(parser)


def run_command(options: Namespace) -> None:
    id_columns = resolve_id_columns(options)
    validate_output_path(options.report, *options.files)
    result = call_with_options(partial(agreement, *options.files), options, id=id_columns)
    print_result(result, options)
