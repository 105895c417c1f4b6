"""`tallygram predict`: list the most probable next words."""

from argparse import ArgumentParser, Namespace

from tallygram.cli.options import (
    MODEL_TOKENIZER_HELP,
    add_json_option,
    add_model_argument,
    add_threads_option,
    add_tokenizer_options,
)
lazy from tallygram.cli.library_calls import call_with_options
lazy from tallygram.cli.models import load_model
lazy from tallygram.cli.output import format_table, print_json, print_lines


def add_arguments(parser: ArgumentParser) -> None:
    add_model_argument(parser)
    add = parser.add_argument
    add("context", nargs="+", metavar="CONTEXT", help="preceding words; <s> begins a sentence")
    add("--top", "-k", type=int, metavar="K", help="number of words to list (default: 10)")
    add("--prefix", metavar="TEXT", help="list only words that start with this prefix")
    add_tokenizer_options(parser, MODEL_TOKENIZER_HELP)
    add_json_option(parser)
    add_threads_option(parser)


def run_command(options: Namespace) -> None:
    model = load_model(options)
    predictions = call_with_options(model.predict, options, context=" ".join(options.context))
    if options.json:
        print_json([prediction._asdict() for prediction in predictions])
        return
    rows = [
        (
            prediction.word,
            f"{prediction.prob:.4g}",
            f"{prediction.log10_prob:.4f}",
            str(prediction.matched_length),
        )
        for prediction in predictions
    ]
    print_lines(*format_table([("word", "prob", "log10_prob", "matched_length"), *rows]))
