"""`tallygram ngram-count`: count and train with the flags of SRILM's `ngram-count`."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from typing import Any

from tallygram.cli.srilm_options import (
    MAX_NUMBERED_FLAG,
    add_common_arguments,
    exit_with_method_error,
    get_marker_options,
    get_word_options,
    parse_finite_float,
    prepare_command,
)
from tallygram.errors import OptionError
lazy from tallygram.compat.srilm.ngram_count import NgramCountOptions, run_ngram_count
lazy from tallygram.compat.srilm.smoothing import DiscountError, OrderOptions, SrilmMethod

_METHODS: tuple[SrilmMethod, ...] = (
    "kndiscount",
    "ukndiscount",
    "wbdiscount",
    "cdiscount",
    "addsmooth",
)
# SRILM's defaults for -gtNmin and -gtNmax, from order 1. The last value repeats.
_DEFAULT_MIN_COUNTS = (1, 1, 2)
_DEFAULT_MAX_COUNTS = (1, 7)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-text", metavar="FILE", help="text to count, one sentence per line")
    add("-read", metavar="FILE", help="count file to add")
    add("-lm", metavar="FILE", help="ARPA model to write")
    add("-sort", action="store_true", help="sort the counts, which is always done")
    _add_per_order(
        parser, "-write{}", "count file to write; -writeN has only order N", metavar="FILE"
    )
    add_common_arguments(parser)

    group = parser.add_argument_group(
        "smoothing", "The default is Katz. A digit restricts a flag to one order: -wbdiscount1."
    )
    switch: dict[str, Any] = {"action": "store_const", "const": True}
    _add_per_order(group, "-kndiscount{}", "modified Kneser-Ney", **switch)
    _add_per_order(group, "-ukndiscount{}", "Kneser-Ney with one discount", **switch)
    _add_per_order(group, "-wbdiscount{}", "Witten-Bell", **switch)
    _add_per_order(
        group, "-cdiscount{}", "absolute discounting", type=parse_finite_float, metavar="D"
    )
    _add_per_order(
        group, "-addsmooth{}", "additive smoothing", type=parse_finite_float, metavar="D"
    )
    _add_per_order(group, "-interpolate{}", "interpolate with the lower order", **switch)
    _add_per_order(
        group,
        "-gt{}min",
        "as -gtNmin, the lowest count to keep at order N (default: 1, and 2 from order 3)",
        type=parse_finite_float,
        metavar="COUNT",
    )
    _add_per_order(
        group,
        "-gt{}max",
        "as -gtNmax, the highest count that Katz discounts (default: 1, and 7 from order 2)",
        type=int,
        metavar="COUNT",
    )
    group.add_argument(
        "-kn-modify-counts-at-end", action="store_true", help="estimate discounts from raw counts"
    )


def run_command(options: Namespace) -> None:
    if options.text is None and options.read is None:
        raise OptionError("There is no input. Pass -text FILE or -read FILE; - is stdin.")
    count_outputs = {
        length: path
        for length in (None, *range(1, MAX_NUMBERED_FLAG + 1))
        if (path := getattr(options, f"write{length or ''}")) is not None
    }
    if not count_outputs and options.lm is None and options.write_vocab is None:
        count_outputs = {None: "-"}
    prepare_command(options, options.text, [options.read], [options.lm, *count_outputs.values()])
    command_options = NgramCountOptions(
        text=options.text,
        read=options.read,
        lm=options.lm,
        count_outputs=count_outputs,
        write_vocab=options.write_vocab,
        options_by_order=[
            _get_order_options(options, order) for order in range(1, options.order + 1)
        ],
        prune=options.prune,
        minprune=options.minprune,
        word_options=get_word_options(options),
        marker_options=get_marker_options(options),
    )
    try:
        run_ngram_count(command_options)
    except DiscountError as error:
        options.failure_line = f"error in discount estimator for order {error.order}"
        raise


def _add_per_order(group: Any, flag_format: str, description: str, **settings: Any) -> None:
    """Add a flag to a parser or group, and its variants with each order's digit in the `{}`."""
    group.add_argument(flag_format.format(""), help=description, **settings)
    for order in range(1, MAX_NUMBERED_FLAG + 1):
        group.add_argument(flag_format.format(order), help=SUPPRESS, **settings)


def _get_order_options(options: Namespace, order: int) -> OrderOptions:
    """Return the smoothing of one order. A method with its digit overrides one without."""
    values, digit = vars(options), str(order) if order <= MAX_NUMBERED_FLAG else ""
    method: SrilmMethod = "katz"
    parameter = 0.0
    for suffix in ("", digit):
        methods = [name for name in _METHODS if values[name + suffix] is not None]
        if len(methods) > 1:
            flags = " and ".join(f"-{name}{suffix}" for name in methods)
            exit_with_method_error(f"{flags} are conflicting methods. Pass only one.")
        if methods:
            method, parameter = methods[0], float(values[methods[0] + suffix])
    min_count, max_count = values[f"gt{digit}min"], values[f"gt{digit}max"]
    return OrderOptions(
        method,
        parameter,
        interpolate=bool(options.interpolate or values[f"interpolate{digit}"]),
        min_count=_DEFAULT_MIN_COUNTS[:order][-1] if min_count is None else min_count,
        max_count=_DEFAULT_MAX_COUNTS[:order][-1] if max_count is None else max_count,
        discounts_from_raw_counts=options.kn_modify_counts_at_end,
    )
