"""`tallygram score`: write the scores of each line, token or displayed word."""

from argparse import ArgumentParser, Namespace

from tallygram.cli.options import add_flag, add_scoring_arguments
from tallygram.errors import OptionError
lazy from tallygram.cli.inputs import open_text_source, print_inputs_to_stderr
lazy from tallygram.cli.library_calls import apply_defaults, call_with_options
lazy from tallygram.cli.models import load_model
lazy from tallygram.cli.output import disable_progress_on_terminal, validate_output_path
lazy from tallygram.cli.stimuli import write_displayed_scores
lazy from tallygram.files.writing import write_atomically


def add_arguments(parser: ArgumentParser) -> None:
    add_scoring_arguments(parser)
    group = parser.add_mutually_exclusive_group()
    add_flag(group, "--words", "one row per token, with its surprisal and matched n-gram length")
    add_flag(group, "--displayed", "one row per whitespace-separated word, with its surprisal")
    parser.add_argument(
        "--column",
        metavar="NAME",
        help="for --displayed: TEXT is a CSV or TSV table with the stimuli in this column, and "
        "its other columns are copied to the output",
    )


def run_command(options: Namespace) -> None:
    source = open_text_source(options, options.model)
    validate_output_path("-", *source.paths)
    if options.column is not None and not (options.displayed and len(source.paths) == 1):
        raise OptionError("--column requires --displayed and exactly one table of stimuli.")
    model = load_model(options)
    disable_progress_on_terminal()
    with write_atomically("-") as stdout:
        if options.displayed:
            options = apply_defaults(model.write_scores, options)
            write_displayed_scores(model, source.paths, stdout, options)
        else:
            call_with_options(model.write_scores, options, text=source, file=stdout)
    print_inputs_to_stderr(source)
