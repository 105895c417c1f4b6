"""`tallygram lmplz`: train a model with the options and messages of KenLM's `lmplz`."""

import os
from argparse import SUPPRESS, Action, ArgumentError, ArgumentParser, Namespace
from typing import Any

from tallygram.cli.terminal import print_to_stderr
from tallygram.cli.value_parsers import parse_kenlm_boolean, parse_kenlm_size
from tallygram.errors import FileError, OptionError, emit_warning, make_file_error
from tallygram.files.escaping import escape_nonprintable
lazy from tallygram.compat.kenlm.lmplz import LmplzOptions, LmplzResult, run_lmplz
lazy from tallygram.files.reading import validate_readable
lazy from tallygram.files.writing import get_file_identity, validate_output_path

_UNSUPPORTED_OPTION_REASONS = frozendict(
    intermediate="only ARPA files are written",
    renumber="words are always numbered in order of appearance",
    collapse_values="probabilities and back-off weights are always stored separately",
)


class _StoreOnce(Action):
    """Reject a repeated option, as `lmplz` does, where argparse would drop the earlier value."""

    def __call__(
        self, parser: ArgumentParser, options: Namespace, value: Any, flag: str | None = None
    ) -> None:
        seen_options = vars(options).setdefault("seen_options", set())
        if self.dest in seen_options:
            raise ArgumentError(self, "cannot be specified more than once")
        seen_options.add(self.dest)
        setattr(options, self.dest, value)


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s -o N [options] <TEXT >ARPA"
    parser.register("action", None, _StoreOnce)
    add = parser.add_argument
    add("ignored_arguments", action="store", nargs="*", help=SUPPRESS)
    add("-o", "--order", type=int, required=True, metavar="N", help="maximum n-gram length")
    add("--text", default="-", metavar="FILE", help="one sentence per line (default: stdin)")
    add("--arpa", default="-", metavar="FILE", help="model file to write (default: stdout)")
    add(
        "--prune",
        action="extend",
        type=int,
        nargs="+",
        metavar="T",
        help="for each order, drop n-grams that occur at most T times; the last T repeats",
    )
    add(
        "--discount_fallback",
        action="extend",
        type=float,
        nargs="*",
        metavar="D",
        help="discounts for orders where none can be estimated (without values: 0.5 1 1.5)",
    )
    add(
        "--interpolate_unigrams",
        type=parse_kenlm_boolean,
        nargs="?",
        const=True,
        default=True,
        metavar="0|1",
        help="0 assigns all the discounted unigram mass to <unk> (default: 1)",
    )
    add("--skip_symbols", action="store_true", help="drop <s>, </s> and <unk> from the text")
    add("--limit_vocab_file", metavar="FILE", help="drop n-grams with a word not in this file")
    add("--vocab_pad", type=int, default=0, metavar="N", help="assume at least N distinct words")
    add("--verbose_header", action="store_true", help="begin the ARPA file with comments")
    add("--intermediate", help=SUPPRESS)
    add("--renumber", action="store_true", help=SUPPRESS)
    add("--collapse_values", action="store_true", help=SUPPRESS)
    add(
        "-S",
        "--memory",
        type=parse_kenlm_size,
        default="80%",
        metavar="SIZE",
        help="memory limit before n-grams spill to disk: 500M, 4G or 50%% (default: 80%%)",
    )
    add("-T", "--temp_prefix", metavar="PATH", help="directory for temporary files")

    add = parser.add_argument_group(
        "resources", "Accepted for compatibility, and ignored."
    ).add_argument
    add("--minimum_block", type=parse_kenlm_size, metavar="SIZE")
    add("--sort_block", type=parse_kenlm_size, metavar="SIZE")
    add("--vocab_estimate", type=int, metavar="N")
    add("--block_count", type=int, metavar="N")


def run_command(options: Namespace) -> None:
    for name, reason in _UNSUPPORTED_OPTION_REASONS.items():
        if getattr(options, name) not in (None, False):
            raise OptionError(f"--{name} is not supported: {reason}. Omit the option.")
    input_paths = [options.text, *filter(None, [options.limit_vocab_file])]
    if input_paths.count("-") > 1:
        raise OptionError("Stdin (-) can be read only once. Pass the other input as a file.")
    validate_readable(options.text)
    _validate_ignored_arguments(options.ignored_arguments, options.text)
    validate_output_path(options.arpa, map(get_file_identity, input_paths))
    settings = LmplzOptions._make(getattr(options, field) for field in LmplzOptions._fields)
    source_name = (
        "stdin" if options.text == "-" else escape_nonprintable(os.path.abspath(options.text))
    )
    try:
        with run_lmplz(options.text, settings) as result:
            print_to_stderr(*_format_statistics(result))
            result.save(options.arpa, source_name if options.verbose_header else None)
    except FileError as error:
        message = str(error).replace("with --temp-dir.", "with -T.")
        raise make_file_error(message, error.errno, error.filename) from error


def _validate_ignored_arguments(arguments: list[str], text_path: str) -> None:
    """Reject a positional argument that names an unused file, and warn about any other.

    KenLM ignores positional arguments. NeMo passes an empty one, and ESPnet passes `-`.
    """
    for argument in arguments:
        if argument in ("", "-"):
            continue
        if not os.path.isfile(argument):
            emit_warning(f"The positional argument {argument!r} is ignored, as in KenLM.")
        elif get_file_identity(argument) != get_file_identity(text_path):
            raise OptionError(
                f"The positional argument {argument!r} names a file that lmplz would not use. "
                "Pass one text file with --text or on stdin, name the output with --arpa, or "
                "remove the argument."
            )


def _format_statistics(result: LmplzResult) -> list[str]:
    """Return the n-gram counts and discounts of each order, in KenLM's format."""
    lines = [f"Unigram tokens {result.word_count} types {result.unpruned_ngram_counts[0]}"]
    table_lines = ["Statistics:"]
    rows = zip(result.ngram_counts, result.unpruned_ngram_counts, result.discounts, strict=True)
    for order_index, (kept_count, total_count, discounts) in enumerate(rows):
        values = "D1={:g} D2={:g} D3+={:g}".format(*discounts.values)
        if discounts.is_fallback:
            lines.append(f"Substituting fallback discounts for order {order_index}: {values}")
        counts = f"{total_count}" if kept_count == total_count else f"{kept_count}/{total_count}"
        table_lines.append(f"{order_index + 1} {counts} {values}")
    return lines + table_lines
