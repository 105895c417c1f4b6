"""`tallygram rescore`: rerank n-best lists with a language model."""

import sys
from argparse import ArgumentParser, Namespace
from itertools import starmap

from tallygram.cli import transcripts
from tallygram.cli.options import add_flag, add_model_argument
lazy from tallygram.api.rescoring import rescore
lazy from tallygram.cli.library_calls import call_with_options
lazy from tallygram.cli.models import load_model
lazy from tallygram.files.table import format_names


def add_arguments(parser: ArgumentParser) -> None:
    add_model_argument(parser)
    add = parser.add_argument
    add("nbest", metavar="NBEST", help="a table with the columns id, score and text, or -")
    add("--alpha", type=float, metavar="A", help="weight of the model (required without --tune)")
    add("--beta", type=float, metavar="B", help="bonus per token (default: 0, or tuned)")
    add(
        "--oov-penalty",
        type=float,
        metavar="P",
        help="penalty per unknown token (default: 0, or tuned)",
    )
    add_flag(parser, "--lower-is-better", "the scores are costs, not log probabilities")
    transcripts.add_transcript_options(parser, "DEV_NBEST")


def run_command(options: Namespace) -> None:
    transcripts.validate_transcript_paths(options, options.nbest)
    result = call_with_options(rescore, options, model=load_model(options))
    if options.json:
        summary = {name: value for name, value in vars(result).items() if name != "texts"}
        summary["tuning"] = transcripts.summarize_tuning(result.tuning)
        summary["transcripts"] = [{"id": key, "text": text} for key, text in result.texts.items()]
        transcripts.write_json(summary, options)
        return
    transcripts.write_lines(starmap(transcripts.format_transcript, result.texts.items()), options)
    transcripts.report_tuning(result.tuning, options)
    message = (
        f"Read {result.hypotheses:,} hypotheses as {result.format.upper()}. The model changed "
        f"{result.changed:,} of {len(result.texts):,} transcripts."
    )
    if result.normalized:
        message += f" Scored in the model's case and punctuation: {result.normalized:,}."
    if result.ignored_columns:
        message += f" Columns not used: {format_names(result.ignored_columns)}."
    if result.skipped_rows:
        message += f" Title or empty rows skipped: {result.skipped_rows:,}."
    print(message, file=sys.stderr)
