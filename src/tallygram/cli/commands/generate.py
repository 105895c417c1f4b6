"""`tallygram generate`: sample sentences from a model."""

from argparse import ArgumentParser, Namespace
from itertools import chain

from tallygram.cli.options import (
    MODEL_TOKENIZER_HELP,
    add_json_option,
    add_model_argument,
    add_seed_option,
    add_threads_option,
    add_tokenizer_options,
)
lazy from tallygram.cli.library_calls import apply_defaults
lazy from tallygram.cli.models import load_model
lazy from tallygram.cli.output import write_json_array
lazy from tallygram.files.writing import write_atomically
lazy from tallygram.lm.scoring.loaded_model import get_loaded_model


def add_arguments(parser: ArgumentParser) -> None:
    add_model_argument(parser)
    add = parser.add_argument
    add("--count", "-n", type=int, metavar="N", help="number of sentences (default: 1)")
    add("--prompt", metavar="TEXT", help="prefix of each sentence")
    add(
        "--temperature",
        type=float,
        metavar="T",
        help="lower values favour probable words, and 0 is greedy decoding (default: 1)",
    )
    add("--top-k", type=int, metavar="K", help="sample from the K most probable words")
    add(
        "--top-p",
        type=float,
        metavar="P",
        help="sample from the smallest set of words with total probability P (default: 1)",
    )
    add("--max-words", type=int, metavar="N", help="maximum sentence length (default: 200)")
    add_seed_option(parser)
    add_tokenizer_options(parser, MODEL_TOKENIZER_HELP)
    add_json_option(parser)
    add_threads_option(parser)


def run_command(options: Namespace) -> None:
    model = load_model(options)
    options = apply_defaults(model.generate, options)
    batches = get_loaded_model(model).generate_batches(
        options.count,
        options.prompt,
        options.temperature,
        options.top_k,
        options.top_p,
        options.max_words,
        options.seed,
    )
    with write_atomically("-") as stdout:
        if options.json:
            write_json_array(stdout, chain.from_iterable(batches))
        else:
            for batch in batches:
                stdout.write("\n".join([*batch, ""]).encode(errors="surrogateescape"))
