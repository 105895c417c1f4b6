"""`tallygram convert`: write a model in another format, or with another vocabulary or order."""

from argparse import ArgumentParser, Namespace

from tallygram.cli.options import (
    MODEL_TOKENIZER_HELP,
    add_json_option,
    add_model_argument,
    add_model_memory_options,
    add_model_output_options,
    add_threads_option,
    add_tokenizer_options,
)
lazy from tallygram.api.editing import convert
lazy from tallygram.cli.library_calls import call_with_options
lazy from tallygram.cli.models import (
    format_model,
    load_model,
    print_model_summary,
    save_model,
    validate_model_output,
)


def add_arguments(parser: ArgumentParser) -> None:
    add_threads_option(parser)
    add_model_argument(parser)
    add_model_output_options(parser)
    add_json_option(parser)
    add = parser.add_argument_group("editing", "The result is renormalized.").add_argument
    add(
        "--vocab",
        metavar="FILE",
        help="remove the words that are not in FILE, and add its new words",
    )
    add("--vocab-column", metavar="N|NAME|all", help="column of --vocab that contains the words")
    add("--order", type=int, metavar="N", help="remove the n-grams of more than N words")
    group = parser.add_argument_group("text", "The tokenization to record in the output.")
    add_tokenizer_options(group, MODEL_TOKENIZER_HELP)
    add_model_memory_options(parser)


def run_command(options: Namespace) -> None:
    validate_model_output(options, options.model, options.vocab)
    model = load_model(options)
    edit_options = (options.vocab, options.vocab_column, options.order)
    if is_edited := any(value is not None for value in edit_options):
        model = call_with_options(convert, options, model=model)
    save_model(model, options)
    if is_edited or options.json:
        print_model_summary(model, options, format_model(model))
