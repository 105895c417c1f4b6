"""`tallygram compare`: rank smoothing methods and orders, or trained models."""

import os
from argparse import ArgumentParser, Namespace
lazy from dataclasses import asdict

from tallygram.cli.options import (
    add_confidence_option,
    add_corpus_options,
    add_json_option,
    add_model_loading_options,
    add_report_option,
    add_seed_option,
    add_threads_option,
)
from tallygram.errors import OptionError
from tallygram.files.escaping import escape_nonprintable
from tallygram.lm.training.methods.registry import METHODS
lazy from tallygram.api.comparison import compare
lazy from tallygram.cli.inputs import (
    format_inputs,
    get_input_paths,
    open_optional_source,
    open_text_source,
    summarize_inputs,
)
lazy from tallygram.cli.library_calls import call_with_options
lazy from tallygram.cli.models import load_models
lazy from tallygram.cli.output import format_table, print_json, print_lines, validate_output_path
lazy from tallygram.files.reading import open_input
lazy from tallygram.files.signatures import detect_model_format
lazy from tallygram.files.writing import is_stdout
lazy from tallygram.lm.comparison.results import Ranking
lazy from tallygram.report import comparison_tables
lazy from tallygram.text.tokenizer import get_tokenizer_path


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("text", nargs="+", metavar="TRAIN", help="training text or counts; or trained models")
    add("--test", metavar="TEXT", help="test text on which to rank the models")
    add("--folds", type=int, metavar="K", help="cross-validate on the training text instead")
    add("--dev", metavar="TEXT", help="development text on which to fit each method's parameters")
    add(
        "--methods",
        "--method",
        nargs="+",
        action="extend",
        metavar="NAME",
        help=f"smoothing methods, from {', '.join(METHODS)} (default: all)",
    )
    add(
        "--orders",
        "--order",
        type=int,
        nargs="+",
        action="extend",
        metavar="N",
        help="n-gram orders (default: 1 2 3 4 5)",
    )
    add_report_option(parser)
    add_confidence_option(parser)
    add_model_loading_options(parser)
    add_corpus_options(parser)
    add_seed_option(parser)
    add_json_option(parser)
    add_threads_option(parser)


def run_command(options: Namespace) -> None:
    source = open_text_source(options, options.vocab, options.dev, options.test)
    dev, test = open_optional_source(options.dev), open_optional_source(options.test)
    input_paths = [options.vocab, *get_input_paths(source, dev, test)]
    validate_output_path(options.report, *input_paths, get_tokenizer_path(options.tokenizer))
    if options.report is not None and is_stdout(options.report):
        raise OptionError(
            "The report and the ranking cannot share stdout. Pass a file to --report."
        )
    models = None
    if all(map(_is_model_file, options.text)):
        models = dict(zip(options.text, load_models(options, options.text), strict=True))
    ranking = call_with_options(
        compare,
        options,
        train=models or source,
        test=test,
        dev=dev,
        tokenizer=options.tokenizer or None,
    )
    if options.json:
        print_json(asdict(ranking) | summarize_inputs(source, dev, test))
    else:
        conclusion = escape_nonprintable(ranking.conclusion)
        print_lines(*_format_ranking(ranking), *format_inputs(source, dev, test), "", conclusion)


def _format_ranking(ranking: Ranking) -> list[str]:
    lines = format_table(comparison_tables.format_ranking_rows(ranking))
    lines += ["", *comparison_tables.describe_ranking_method(ranking)]
    if ranking.counts:
        lines += ["", *format_table(comparison_tables.format_bin_rows(ranking.counts))]
        lines += ["", *comparison_tables.describe_bin_method(ranking.counts)]
    return lines


def _is_model_file(path: str) -> bool:
    if not os.path.isfile(path):  # A pipe can be read only once.
        return False
    with open_input(path) as source:
        return bool(detect_model_format(source.head))
