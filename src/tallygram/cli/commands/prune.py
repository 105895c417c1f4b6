"""`tallygram prune`: reduce a model by relative-entropy pruning."""

from argparse import ArgumentParser, Namespace

from tallygram.cli.options import (
    add_json_option,
    add_model_argument,
    add_model_memory_options,
    add_model_output_options,
    add_threads_option,
)
lazy from tallygram.api.editing import prune
lazy from tallygram.cli.library_calls import call_with_options
lazy from tallygram.cli.models import (
    load_model,
    print_model_summary,
    validate_model_output,
)
lazy from tallygram.cli.output import format_table


def add_arguments(parser: ArgumentParser) -> None:
    add_model_argument(parser)
    add_model_output_options(parser)
    add = parser.add_argument
    add(
        "--threshold",
        type=float,
        metavar="T",
        help="drop each n-gram whose removal changes perplexity by a fraction below T "
        "(default: 1e-7)",
    )
    add(
        "--target-ngrams",
        type=int,
        metavar="N",
        help="instead of --threshold: keep at most N n-grams",
    )
    add(
        "--target-size",
        metavar="SIZE",
        help="instead, keep the largest model whose output file has at most SIZE bytes, such as 2M",
    )
    add(
        "--rule",
        choices=("stationary", "srilm"),
        help="how history probabilities are computed (default: stationary)",
    )
    add_json_option(parser)
    add_threads_option(parser)
    add_model_memory_options(parser)


def run_command(options: Namespace) -> None:
    validate_model_output(options, options.model)
    model = load_model(options)
    pruned_model = call_with_options(prune, options, model=model)  # It also writes --output.
    counts_before, counts_after = model.ngram_counts, pruned_model.ngram_counts
    rows = [("order", "n-grams", "kept")]
    for order, (before, after) in enumerate(zip(counts_before, counts_after, strict=True), 1):
        rows.append((str(order), f"{before:,}", f"{after:,}"))
    rows.append(("all", f"{sum(counts_before):,}", f"{sum(counts_after):,}"))
    print_model_summary(pruned_model, options, format_table(rows, ">>>"))
