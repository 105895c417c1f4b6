"""`tallygram kenlm-filter`: restrict an ARPA file to a vocabulary, as KenLM's `filter` does."""

from argparse import ArgumentParser, Namespace

from tallygram.errors import OptionError
lazy from tallygram.compat.kenlm.filter import filter_arpa

_USAGE = "single|union [threads:N] model:ARPA|vocab:FILE OUTPUT"
_UNSUPPORTED_KEYWORDS = ("copy", "multiple", "phrase", "context", "raw")


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = f"%(prog)s {_USAGE}"
    add = parser.add_argument
    add(
        "keywords",
        nargs="+",
        metavar="MODE",
        help="`single` keeps the n-grams whose words are all in the vocabulary, and `union` those "
        "whose words are all on one of its lines. `threads:N` sets the number of threads",
    )
    add(
        "input",
        metavar="INPUT",
        help="`model:ARPA` with the vocabulary on stdin, or `vocab:FILE` with the model on stdin",
    )
    add("output", metavar="OUTPUT", help="uncompressed ARPA file, which is not renormalized")


def run_command(options: Namespace) -> None:
    modes, threads = [], None
    for keyword in options.keywords:
        name, _, value = keyword.partition(":")
        if keyword in ("single", "union"):
            modes.append(keyword)
        elif name == "threads" and value.isdecimal() and len(value) < 10:
            threads = int(value)
        elif keyword in _UNSUPPORTED_KEYWORDS:
            raise OptionError(f"`{keyword}` is not supported. The arguments are: {_USAGE}.")
        # `arpa` is the default format, and the batch size does not affect the result.
        elif keyword != "arpa" and not (name == "batch_size" and value.isdecimal()):
            raise OptionError(f"{keyword!r} is not a valid argument. The arguments are: {_USAGE}.")
    if len(modes) != 1:
        raise OptionError(f"Exactly one of `single` and `union` is required, got {len(modes)}.")
    if options.input.startswith("vocab:"):
        model_path, vocabulary_path = "-", options.input.removeprefix("vocab:")
    else:
        model_path, vocabulary_path = options.input.removeprefix("model:"), "-"
    if model_path in ("", vocabulary_path) or not vocabulary_path:
        raise OptionError(
            f"INPUT must name a file, got {options.input!r}. Stdin is the other input."
        )
    filter_arpa(modes[0], model_path, vocabulary_path, options.output, threads)
