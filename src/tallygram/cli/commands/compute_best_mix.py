"""`tallygram compute-best-mix`: fit mixture weights, as SRILM's script of that name does."""

from argparse import ArgumentParser, Namespace

from tallygram.cli.terminal import print_to_stderr
from tallygram.errors import OptionError, validate_real
lazy from tallygram.cli.output import print_lines
lazy from tallygram.compat.srilm.best_mix import compute_best_mix

_DEFAULT_SETTINGS = frozendict({"lambda": "0.5", "precision": "0.001"})


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = '%(prog)s [lambda="W1 W2 ..."] [precision=0.001] FILE...'
    parser.add_argument(
        "arguments",
        nargs="+",
        metavar="FILE",
        help="the output of `ngram -ppl TEXT -debug 2` for each model. lambda= sets the initial "
        "weights, and precision= the largest change in a weight at which to stop",
    )


def run_command(options: Namespace) -> None:
    settings, paths = dict(_DEFAULT_SETTINGS), []
    for argument in options.arguments:
        name, separator, value = argument.partition("=")
        if separator and name in settings:
            settings[name] = value
        else:
            paths.append(argument)
    if not paths:
        raise OptionError("There are no files. Pass each model's output of `ngram -debug 2`.")
    try:
        initial_weights = list(map(float, settings["lambda"].split()))
        precision = float(settings["precision"])
    except ValueError:
        raise OptionError(
            "lambda must be numbers separated by spaces, and precision one number, "
            f"got lambda={settings['lambda']!r} and precision={settings['precision']!r}."
        ) from None
    precision = validate_real("precision", precision, 0)
    print_lines(*compute_best_mix(paths, initial_weights, precision, print_to_stderr))
