"""`tallygram inspect`: show a model's sizes, settings and vocabulary, and validate it."""

from argparse import ArgumentParser, Namespace
lazy from dataclasses import asdict

from tallygram.cli.options import (
    add_flag,
    add_json_option,
    add_model_argument,
    add_model_memory_options,
    add_threads_option,
)
from tallygram.errors import ModelError
lazy from tallygram.cli.library_calls import call_with_options
lazy from tallygram.cli.models import format_model, load_model, summarize_model
lazy from tallygram.cli.output import print_json, print_lines
lazy from tallygram.files.writing import write_atomically


def add_arguments(parser: ArgumentParser) -> None:
    add_threads_option(parser)
    add_model_argument(parser)
    add_json_option(parser)
    add_flag(parser, "--check", "verify the checksum, and that every distribution sums to one")
    add_flag(parser, "--vocabulary", "list all words, one per line")
    add_model_memory_options(parser)


def run_command(options: Namespace) -> None:
    model = load_model(options)
    check = call_with_options(model.check, options) if options.check else None
    if options.json:
        summary = summarize_model(model) | {"compact": model.compact}
        if options.vocabulary:
            summary["vocabulary"] = model.vocabulary
        if check:
            summary["check"] = asdict(check)
        print_json(summary)
    elif options.vocabulary:
        with write_atomically("-") as stdout:
            stdout.write("\n".join([*model.vocabulary, ""]).encode(errors="surrogateescape"))
    else:
        print_lines(*format_model(model))
        if check and check.normalized:
            error = abs(check.worst_sum - 1)
            print_lines(
                "",
                f"Check passed: {check.contexts:,} distributions sum to one, within {error:.1g}.",
            )
    if check and not check.normalized:
        context = f"after `{check.worst_context}`" if check.worst_context else "of the unigrams"
        raise ModelError(
            f"{options.model}: the probabilities {context} sum to {check.worst_sum:.6g}, not one. "
            "Its perplexities are not directly comparable with those of normalized models."
        )
