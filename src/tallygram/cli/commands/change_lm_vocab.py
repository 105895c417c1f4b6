"""`tallygram change-lm-vocab`: change a model's vocabulary, as SRILM's script of that name does."""

from argparse import ArgumentParser, Namespace

from tallygram.cli.commands import ngram
from tallygram.cli.terminal import print_to_stderr
from tallygram.errors import OptionError
lazy from tallygram.compat.srilm.ngram import run_change_lm_vocab


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-subset", action="store_true", help="do not add the new words of -vocab")
    ngram.add_arguments(parser)
    parser.usage = "%(prog)s -vocab FILE -lm IN -write-lm OUT [-subset] [options of ngram]"
    parser.set_defaults(lm="-", write_lm="-")


def run_command(options: Namespace) -> None:
    if options.vocab is None:
        raise OptionError("There is no vocabulary. Pass -vocab FILE.")
    run_change_lm_vocab(ngram.get_ngram_options(options), print_to_stderr, is_subset=options.subset)
