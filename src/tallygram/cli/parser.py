"""The registry of commands, and the argument parsers built from their modules."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import NoReturn

from tallygram.files.escaping import escape_nonprintable
from tallygram.version import __version__
lazy from tallygram.cli.srilm_options import parse_srilm_flags

_KENLM_COMMANDS = frozendict(
    lmplz="train as KenLM's lmplz does: text to ARPA",
    build_binary="write a probing file or a trie, as KenLM's build_binary does",
    query="score stdin as KenLM's query does",
    **{"kenlm-filter": "restrict an ARPA file to a vocabulary, as KenLM's filter does"},
)

# The SRILM programs that take flags. `compute-best-mix` has only positional arguments.
_SRILM_COMMANDS = frozendict(
    {
        "ngram-count": "count or train as SRILM's ngram-count does",
        "ngram": "score, mix or prune as SRILM's ngram does",
        "change-lm-vocab": "change a vocabulary as SRILM's change-lm-vocab does",
    }
)

# Maps each command to its summary. Its module is `tallygram.cli.commands.NAME`, with `_` for `-`.
COMMANDS = frozendict(
    train="train a model on text or counts",
    perplexity="compute a text's perplexity, with a confidence interval",
    score="score each line, or each word, as TSV",
    convert="convert a model to another format, vocabulary or order",
    inspect="show a model's sizes, settings and vocabulary",
    demo="train and score a small model on the Python manual",
    count="count n-grams, or summarize their counts",
    split="split text into training, development and test sets",
    compare="rank smoothing methods and orders, or trained models",
    predict="list the most probable next words",
    generate="sample sentences from a model",
    decode="turn CTC logits into transcripts, by beam search with a model",
    rescore="rerank n-best lists with a model",
    mix="interpolate several models into one",
    prune="remove the n-grams that affect perplexity least",
    filter="add perplexities to documents, and keep those in a score range",
    index="build an index of a corpus, for n-grams of any length",
    find="count a phrase in an index, and show where it occurs",
    overlap="measure how much of a test set occurs in an indexed corpus",
    evaluate="score system outputs, with confidence intervals and paired tests",
    table="tabulate results of evaluate, with significance marks",
    rank="rank systems from pairwise votes, with intervals",
    agreement="measure how far annotators agree, with intervals",
    estimate="estimate a rate or a mean, with an interval",
    test="test a rate against a threshold, or against another rate",
    power="compute a sample size, detectable difference or power",
    binomial="compute exact binomial probabilities and quantiles",
    coverage="compute how often an interval contains the true rate",
    **_KENLM_COMMANDS,
    **_SRILM_COMMANDS,
    **{"compute-best-mix": "fit mixture weights as SRILM's compute-best-mix does"},
    completion="print a shell script for tab completion",
)

_MULTIVALUED_KENLM_OPTIONS = ("--prune", "--discount_fallback")


class _Parser(ArgumentParser):
    """A parser that reports a usage error in one line."""

    usage_error_status = 2

    def error(self, message: str) -> NoReturn:
        line = f"tallygram: error: {escape_nonprintable(message)}. See `{self.prog} --help`.\n"
        self.exit(self.usage_error_status, line)


class _CompatibleParser(_Parser):
    """A parser for another toolkit's program, with that toolkit's exit status."""

    usage_error_status = 1


def parse_arguments(arguments: Sequence[str]) -> Namespace:
    """Parse a command line. The result's `run_command` attribute is the command's handler."""
    if arguments and arguments[0] in _SRILM_COMMANDS:
        return parse_srilm_flags(_build_compatible_parser(arguments[0]), arguments[1:])
    return parse_kenlm_arguments(arguments) or build_parser(arguments).parse_args(arguments)


def build_parser(arguments: Sequence[str] | None = None) -> ArgumentParser:
    """Return the parser for all commands, or only as much of it as `arguments` require.

    With `arguments`, only the modules of the commands named in them are imported.
    """
    parser = _Parser(
        prog="tallygram",
        description="Fast n-gram language models, and scores with error bars. "
        "Try `tallygram demo`.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"tallygram {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in arguments[:1] if arguments and arguments[0] in COMMANDS else COMMANDS:
        subparser = subparsers.add_parser(name, help=COMMANDS[name], allow_abbrev=False)
        if arguments is None or name in arguments:
            _load_command(subparser, name)
    return parser


def parse_kenlm_arguments(arguments: Sequence[str]) -> Namespace | None:
    """Parse the command line of one of KenLM's programs; return None for any other.

    As in KenLM, options may be abbreviated, mixed with file names, and written as `--prune=0 1`.
    """
    if not arguments or arguments[0] not in _KENLM_COMMANDS:
        return None
    normalized_arguments: list[str] = []
    for argument in arguments[1:]:
        if normalized_arguments[-1:] == ["-u"]:  # In `-u -1e2`, argparse reads -1e2 as a flag.
            normalized_arguments[-1] += argument
        elif argument.startswith("--") and any(
            option.startswith(argument.partition("=")[0]) for option in _MULTIVALUED_KENLM_OPTIONS
        ):
            normalized_arguments += argument.split("=", 1)
        else:
            normalized_arguments.append(argument)
    return _build_compatible_parser(arguments[0]).parse_intermixed_args(normalized_arguments)


@cache
def _build_compatible_parser(name: str) -> ArgumentParser:
    parser = _CompatibleParser(f"tallygram {name}")
    _load_command(parser, name)
    return parser


def _load_command(parser: ArgumentParser, name: str) -> None:
    """Import the module of command `name`, and add its arguments and handler to `parser`."""
    module = import_module(f"tallygram.cli.commands.{name.replace('-', '_')}")
    summary = COMMANDS[name]
    parser.description = f"{summary[0].upper()}{summary[1:]}."
    parser.set_defaults(run_command=module.run_command)
    module.add_arguments(parser)
