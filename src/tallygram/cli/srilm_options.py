"""SRILM's flag syntax, and the flags that `ngram-count`, `ngram` and `change-lm-vocab` share."""

import math
import os
import sys
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable, Sequence
from typing import NoReturn

from tallygram.cli.terminal import print_to_stderr
from tallygram.errors import OptionError, emit_warning, validate_integer
from tallygram.files import progress
from tallygram.files.escaping import escape_nonprintable
lazy from tallygram.cli.output import disable_progress_on_terminal, validate_output_path
lazy from tallygram.compat.srilm.text import MarkerOptions
lazy from tallygram.compat.srilm.words import WordOptions
lazy from tallygram.files.reading import validate_readable
lazy from tallygram.lm.model.trie import MAX_ORDER

MAX_NUMBERED_FLAG = 9  # Flags such as -gt3min and -mix-lm2 have one digit.
_METHOD_ERROR_STATUS = 2  # SRILM's exit status for conflicting or unavailable methods.


def parse_srilm_flags(parser: ArgumentParser, arguments: Sequence[str]) -> Namespace:
    """Parse flags that have one dash and are never abbreviated. A value may start with a dash."""
    flags, positional_arguments, remaining_arguments = [], [], iter(arguments)
    for argument in remaining_arguments:
        action = parser._option_string_actions.get(argument)
        if action is not None:
            value = None if action.nargs == 0 else next(remaining_arguments, None)
            flags.append(argument if value is None else f"{argument}={value}")
        elif argument.startswith("-maxent"):
            exit_with_method_error(
                f"{argument} is not supported. Kaldi's scripts use it only if the environment "
                "variable LIBLBFGS is set, so unset LIBLBFGS."
            )
        elif argument.startswith("-") and argument != "-":
            parser.error(f"{argument} is not supported")
        else:
            positional_arguments.append(argument)
    return parser.parse_args(flags, Namespace(positional_arguments=positional_arguments))


def exit_with_method_error(message: str) -> NoReturn:
    """Print an error, and exit with SRILM's status for an unusable smoothing method."""
    print_to_stderr(f"tallygram: error: {escape_nonprintable(message)}")
    sys.exit(_METHOD_ERROR_STATUS)


def parse_finite_float(text: str) -> float:
    """Parse a number, rejecting NaN and the infinities."""
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise ArgumentTypeError(f"expected a finite number, got {text!r}")


def add_common_arguments(parser: ArgumentParser) -> None:
    """Add the flags for the order, the vocabulary, sentence markers and pruning."""
    parser.usage = "%(prog)s [options]"
    add = parser.add_argument
    add("-help", action="help", help=SUPPRESS)
    add("-order", type=int, default=3, metavar="N", help="maximum n-gram length (default: 3)")
    add(
        "-debug",
        type=int,
        default=0,
        metavar="N",
        help="1 prints each sentence of -ppl, 2 each word",
    )
    add(
        "-prune",
        type=parse_finite_float,
        default=0.0,
        metavar="THRESHOLD",
        help="remove n-grams that lower perplexity by less than this fraction",
    )
    add("-minprune", type=int, default=2, metavar="N", help="lowest order to prune (default: 2)")
    add = parser.add_argument_group("vocabulary").add_argument
    add("-unk", action="store_true", help="predict the unknown word")
    add("-map-unk", default="<unk>", metavar="NAME", help="the unknown word (default: <unk>)")
    add("-vocab", metavar="FILE", help="the vocabulary, one word per line")
    add("-limit-vocab", action="store_true", help="drop n-grams with other words when reading them")
    add("-write-vocab", metavar="FILE", help="write the vocabulary")
    add("-tolower", action="store_true", help="convert ASCII letters to lower case")
    add("-no-sos", action="store_true", help="do not add <s> to sentences")
    add("-no-eos", action="store_true", help="do not add </s> to sentences")


def prepare_command(
    options: Namespace,
    text_path: str | None,
    other_input_paths: Iterable[str | None],
    output_paths: Iterable[str | None],
) -> None:
    """Validate the common flags and the paths. No output may overwrite `text_path`."""
    validate_integer("-order", options.order, 1, MAX_ORDER)
    if options.prune < 0:
        raise OptionError(f"-prune must be at least 0, got {options.prune:g}.")
    options.minprune = max(options.minprune, 2)
    input_paths = [
        path for path in (text_path, options.vocab, *other_input_paths) if path is not None
    ]
    if input_paths.count("-") > 1:
        raise OptionError("Stdin (-) can be read only once. Pass the other inputs as files.")
    for path in input_paths:
        validate_readable(path)
    for output_path in (*output_paths, options.write_vocab):
        validate_output_path(output_path, text_path)
    for word in filter(None, options.positional_arguments):
        emit_warning(f"The positional argument {word!r} is ignored, as in SRILM.")
    disable_progress_on_terminal()
    if not sys.stderr.isatty():  # Scripts parse stderr, so omit the message about compiling.
        progress.display = None


def get_word_options(options: Namespace) -> WordOptions:
    return WordOptions(
        unk=options.unk,
        map_unk=os.fsencode(options.map_unk),
        tolower=options.tolower,
        vocab=options.vocab,
        limit_vocab=options.limit_vocab,
    )


def get_marker_options(options: Namespace) -> MarkerOptions:
    return MarkerOptions(no_sos=options.no_sos, no_eos=options.no_eos)
