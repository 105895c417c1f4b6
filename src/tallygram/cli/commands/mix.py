"""`tallygram mix`: interpolate several models into one."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from typing import Any

from tallygram.cli.options import (
    MODEL_TOKENIZER_HELP,
    add_json_option,
    add_model_loading_options,
    add_model_memory_options,
    add_model_output_options,
    add_record_options,
    add_text_options,
    add_threads_option,
)
lazy from tallygram.api.editing import mix
lazy from tallygram.cli.inputs import get_input_paths, open_optional_source
lazy from tallygram.cli.library_calls import call_with_options
lazy from tallygram.cli.models import (
    load_models,
    print_model_summary,
    save_model,
    validate_model_output,
)
lazy from tallygram.cli.output import format_float, format_table
lazy from tallygram.lm.scoring.loaded_model import get_loaded_model


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help="models of any orders and vocabularies")
    add_model_output_options(parser)
    add(
        "--weights",
        type=float,
        nargs="+",
        metavar="W",
        help="one weight per model (default: equal)",
    )
    add("--dev", metavar="TEXT", help="development text on which to fit the weights")
    add(
        "--by-context",
        action=BooleanOptionalAction,
        help="fit weights that depend on the history (default with --dev)",
    )
    add("--min-weight", type=float, metavar="W", help="lowest weight that fitting may give a model")
    add_model_loading_options(parser)
    add_record_options(parser)
    add_text_options(parser, MODEL_TOKENIZER_HELP)
    add_json_option(parser)
    add_threads_option(parser)
    add_model_memory_options(parser)


def run_command(options: Namespace) -> None:
    dev = open_optional_source(options.dev)
    validate_model_output(options, *options.models, *get_input_paths(dev))
    components = load_models(options, options.models)
    mixture = call_with_options(mix, options, models=components, dev=dev)
    description = _format_mixture(
        get_loaded_model(mixture).settings["mix"], options.models, bool(options.dev)
    )
    save_model(mixture, options)
    print_model_summary(mixture, options, description, dev)


def _format_mixture(settings: dict[str, Any], model_paths: list[str], has_dev: bool) -> list[str]:
    """Return a table of the weights and, if `has_dev`, the scores on the development text."""
    header = ["model", "weight"]
    rows = [
        [path, f"{weight:.4f}"]
        for path, weight in zip(model_paths, settings["weights"], strict=True)
    ]
    if not has_dev:
        return format_table([header, *rows])
    header += ["perplexity", "unknown", "on shared words"]
    rows.append(["the mix", ""])
    for index, row in enumerate(rows):
        row.append(format_float(settings["perplexity"][index]))
        row.append(f"{settings['oov'][index]:,}")
        row.append(format_float(settings["shared_perplexity"][index]))
    context_lines = []
    if exponent := settings.get("context_exponent"):
        context_lines = [
            f"After a history h, a model's weight is scaled by its P(h)^{exponent:.3f}."
        ]
    return [
        *format_table([header, *rows]),
        "",
        *context_lines,
        "Measured on the development text. Compare the last column: it uses the union of the",
        "vocabularies, dividing a model's <unk> probability among the words that it lacks.",
    ]
