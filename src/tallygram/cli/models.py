"""Loading, saving and describing models, for the commands that read or write them."""

from argparse import Namespace
from typing import Any

from tallygram.api.model import Model, load
from tallygram.cli.inputs import format_inputs, summarize_inputs
from tallygram.cli.library_calls import call_with_options
from tallygram.cli.output import format_table, print_json, print_lines, validate_output_path
from tallygram.errors import OptionError
from tallygram.files.writing import is_stdout
from tallygram.lm.scoring.loaded_model import get_loaded_model
from tallygram.text.sources import Source
from tallygram.text.tokenizer import get_tokenizer_path
lazy from tallygram.lm.formats.output_options import make_output_options


def load_model(options: Namespace, path: str | None = None) -> Model:
    """Load the model at `path`, or by default the MODEL argument."""
    return call_with_options(
        load, options, path=path or options.model, encoding=options.model_encoding
    )


def load_models(options: Namespace, paths: list[str]) -> list[Model]:
    """Load models to be used together.

    Raises OptionError if --tokenizer or --lowercase differs from the tokenizer stored in a model.
    """
    models = [load_model(options, path) for path in paths]
    for path, model in zip(paths, models, strict=True):
        storage = get_loaded_model(model).storage.open()
        recorded_tokenizer = storage.training_tokenizer
        if recorded_tokenizer is not None and recorded_tokenizer != storage.metadata.tokenizer:
            raise OptionError(
                f"{path}: this model was trained with "
                f"{recorded_tokenizer.format_flags() or 'no options'}, which conflicts with "
                "--tokenizer or --lowercase. Use models that were trained with the same options."
            )
    return models


def validate_model_output(options: Namespace, *input_paths: str | None) -> None:
    """Raise an error before any long computation if the model could not be saved to --output."""
    if is_stdout(options.output) and getattr(options, "json", False):
        raise OptionError("The model and --json cannot share stdout. Write the model to a file.")
    tokenizer_path = get_tokenizer_path(getattr(options, "tokenizer", None))
    validate_output_path(options.output, *input_paths, tokenizer_path)
    call_with_options(make_output_options, options, path=options.output)


def save_model(model: Model, options: Namespace) -> None:
    call_with_options(model.save, options, path=options.output)


def print_model_summary(
    model: Model, options: Namespace, description: list[str], *sources: Source | None
) -> None:
    """Print the JSON summary or the `description`, unless the model itself went to stdout."""
    if options.json:
        print_json(summarize_model(model) | (summarize_inputs(*sources) if any(sources) else {}))
    elif not is_stdout(options.output):
        print_lines(*description, *format_inputs(*sources))


def summarize_model(model: Model) -> dict[str, Any]:
    """Return the model's metadata as a JSON object."""
    return {
        "order": model.order,
        "ngrams": model.ngram_counts,
        "vocabulary_size": model.ngram_counts[0],
        "tokenizer": model.tokenizer,
        "lowercase": model.lowercase,
        "settings": model.settings,
    }


def format_model(model: Model) -> list[str]:
    """Return a table of the model's settings, followed by a table with one row per order."""
    settings = {"order": model.order, "tokenizer": model.tokenizer, "lowercase": model.lowercase}
    if model.compact:
        settings["layout"] = "compact"
    columns: dict[str, Any] = {"order": range(1, model.order + 1), "n-grams": model.ngram_counts}
    for name, value in get_loaded_model(model).settings.items():
        if isinstance(value, dict):
            settings |= {f"{name} {key}": item for key, item in value.items()}
        elif isinstance(value, list) and len(value) == model.order:
            columns[name] = value
        else:
            settings[name] = value
    order_rows = [list(map(_format_setting, row)) for row in zip(*columns.values(), strict=True)]
    return [
        *format_table([(name, _format_setting(value)) for name, value in settings.items()], "<<"),
        "",
        *format_table([list(columns), *order_rows], ">" * len(columns)),
    ]


def _format_setting(value: Any) -> str:
    if value is None:
        return "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return " ".join(map(_format_setting, value))
    if isinstance(value, float):
        return f"{value:.4f}" if value == 0 or abs(value) >= 0.01 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
