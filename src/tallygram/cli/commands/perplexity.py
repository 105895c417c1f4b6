"""`tallygram perplexity`: compute a text's perplexity, with a confidence interval."""

from argparse import ArgumentParser, Namespace
lazy from dataclasses import asdict

from tallygram.cli.options import add_confidence_option, add_flag, add_scoring_arguments
lazy from tallygram.cli.inputs import format_inputs, open_text_source, summarize_inputs
lazy from tallygram.cli.library_calls import call_with_options
lazy from tallygram.cli.models import load_model
lazy from tallygram.cli.output import format_float, format_table, print_json, print_lines
lazy from tallygram.lm.scoring.perplexity import Perplexity
lazy from tallygram.stats.ratio import validate_confidence


def add_arguments(parser: ArgumentParser) -> None:
    add_scoring_arguments(parser)
    add_confidence_option(parser)
    add_flag(parser, "--allow-all-unknown", "accept a text in which every word is unknown")


def run_command(options: Namespace) -> None:
    source = open_text_source(options, options.model)
    if options.confidence is not None:  # Fail before loading the model, which can be slow.
        validate_confidence(options.confidence)
    result = call_with_options(load_model(options).perplexity, options, text=source)
    if options.json:
        print_json(asdict(result) | summarize_inputs(source))
    else:
        print_lines(*_format_result(result), *format_inputs(source))


def _format_result(result: Perplexity) -> list[str]:
    interval = " to ".join(map(format_float, result.interval)) if result.interval else "none"
    rows = [
        ("perplexity", format_float(result.perplexity)),
        (f"{100 * result.confidence:g}% interval", interval),
        ("without unknown words", format_float(result.perplexity_without_oov)),
        ("cross-entropy, bits a token", format_float(result.cross_entropy_bits, 4)),
        ("log10 probability", format_float(result.log10_prob)),
        ("sentences", f"{result.sentences:,}"),
        ("tokens, with sentence ends", f"{result.tokens:,}"),
        ("unknown words", f"{result.oov:,} ({result.oov / result.tokens:.1%})"),
        ("zero-probability tokens", f"{result.zero_probability_tokens:,}"),
    ]
    method_note = (
        f"Interval: {result.interval_method}, taking each {result.interval_unit} as independent."
    )
    return [*format_table(rows), "", result.note or method_note]
