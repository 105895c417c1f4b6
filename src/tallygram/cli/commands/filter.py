"""`tallygram filter`: add perplexities to documents, and keep those in a score range."""

import math
import sys
from argparse import ArgumentParser, Namespace
from functools import partial
lazy from dataclasses import asdict

from tallygram.cli.options import (
    MODEL_TOKENIZER_HELP,
    add_json_option,
    add_model_loading_options,
    add_scheduler_option,
    add_text_options,
    add_threads_option,
)
from tallygram.errors import OptionError
lazy from tallygram.api.filtering import Filtered, filter
lazy from tallygram.cli.library_calls import call_with_options, open_cluster_client
lazy from tallygram.cli.output import (
    disable_progress_on_terminal,
    format_table,
    print_json,
    print_lines,
)
lazy from tallygram.files.writing import is_stdout

_DOCUMENT_FORMATS = ("jsonl", "parquet", "csv", "tsv", "text")
_GROUP_QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
_SAMPLE_CHARACTERS = 70


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        help="a native (.tgm), ARPA or KenLM file; or none, to apply only the rules and the scores "
        "that the documents already have",
    )
    add_model_loading_options(parser)
    add(
        "documents",
        nargs="+",
        metavar="DOCUMENTS",
        help="files or directories of JSON Lines, Parquet, CSV, TSV, or text with one document "
        "per line; optionally compressed; - is stdin",
    )
    add(
        "-o",
        "--output",
        metavar="OUT",
        help="a file, - for stdout, or a directory in which each input keeps its name",
    )
    add("--rejects", metavar="OUT", help="also write the rejected documents, with a reject_reason")
    add("--temp-dir", metavar="DIRECTORY", help="directory for the score files of --quantiles")
    add_json_option(parser)
    add_threads_option(parser)
    add_scheduler_option(parser)

    add = parser.add_argument_group(
        "score range", "Without one, all documents are kept."
    ).add_argument
    add("--min", type=float, metavar="X", help="lowest perplexity to keep")
    add("--max", type=float, metavar="X", help="highest perplexity to keep")
    add(
        "--quantiles",
        type=float,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="keep the documents between these quantiles: 0 0.3 keeps the lowest 30%%",
    )
    add(
        "--contrast",
        metavar="MODEL",
        help="a model of general text: the range then applies to the first model's cross-entropy "
        "minus this model's, in bits per token",
    )

    add(
        "--score-field",
        metavar="NAME",
        help="with MODEL none, the field that holds the scores (default: perplexity)",
    )

    add = parser.add_argument_group(
        "rules", "These reject a document whatever its score."
    ).add_argument
    add("--min-words", type=int, metavar="N", help="lowest number of words to keep")
    add(
        "--max-repetition",
        type=float,
        metavar="FRACTION",
        help="highest fraction of words in repeated trigrams to keep; try 0.5",
    )
    add(
        "--exclude-overlap",
        metavar="INDEX",
        help="reject documents that share --length consecutive tokens with the text of this index, "
        "or contain a shorter item of it whole",
    )
    add("--length", type=int, metavar="N", help="number of those tokens (default: 13)")

    add = parser.add_argument_group("summary").add_argument
    add(
        "--summary",
        action="store_true",
        default=None,
        help="write no documents: print the quantiles of the scores, with a sample at each",
    )
    add("--by", metavar="FIELD", help="also summarize each value of this field")
    add("--report", metavar="FILE.html", help="write the summary as a page, with a histogram")

    add = parser.add_argument_group("documents").add_argument
    add("--field", metavar="NAME", help="field that contains the text (default: text)")
    add("--prefix", metavar="TEXT", help="prefix for the names of the added fields")
    add(
        "--format",
        "--input-format",
        choices=_DOCUMENT_FORMATS,
        help="input format (default: detected from each file's suffix or content)",
    )
    add(
        "--output-format",
        choices=_DOCUMENT_FORMATS,
        help="output format (default: inferred from the output's suffix, else the input format)",
    )
    add(
        "--unk-types",
        type=int,
        nargs="+",
        metavar="N",
        help="number of words that share the probability of <unk> (default: inferred per model)",
    )
    add_text_options(parser, MODEL_TOKENIZER_HELP)


def run_command(options: Namespace) -> None:
    uses_stdout = any(path and is_stdout(path) for path in (options.output, options.rejects))
    if uses_stdout and options.json:
        raise OptionError(
            "--json and the documents cannot share stdout. Write the documents to a file."
        )
    if uses_stdout:
        disable_progress_on_terminal()
    with open_cluster_client(options) as client:
        model = None if options.model.lower() == "none" else options.model
        result = call_with_options(partial(filter, model=None), options, model=model, client=client)
    if options.json:
        print_json(asdict(result))
    elif uses_stdout:
        print(*_format_result(result), sep="\n", file=sys.stderr, flush=True)
    else:
        print_lines(*_format_result(result))


def _format_result(result: Filtered) -> list[str]:
    rows = [
        ("documents", f"{result.documents:,}"),
        ("kept", f"{result.kept:,}"),
        ("rejected", f"{result.rejected:,}"),
    ]
    if result.ranked_by:
        rows.append(("empty", f"{result.empty:,}"))
    if result.infinite:
        rows.append(("infinite", f"{result.infinite:,}"))
    for label, limit in zip(("lowest", "highest"), result.band or (), strict=False):
        if math.isfinite(limit):  # At full precision, so that it can be passed to --min or --max.
            rows.append((f"{label} {result.ranked_by} allowed", repr(float(limit))))
    rows += [(f"rejected as {reason}", f"{count:,}") for reason, count in result.reasons.items()]
    if result.short_items:
        rows.append(("short indexed items, matched only whole", f"{result.short_items:,}"))
    if result.rejected_ties:
        rows.append(("rejected, though equal to a limit", f"{result.rejected_ties:,}"))
    if result.unk_types:
        rows += [("words", f"{result.words:,}"), ("unknown words", f"{result.oov:,}")]
    if max(result.unk_types, default=1) > 1:
        type_counts = " and ".join(f"{type_count:,}" for type_count in result.unk_types)
        rows.append(("words that share <unk>", type_counts))
    rows.append(("format", ", ".join(result.formats)))
    if result.fields:
        rows.append(("field", ", ".join(result.fields)))
    if result.skipped_rows:
        rows.append(("title or blank rows skipped", f"{result.skipped_rows:,}"))
    skipped_lines = [f"Skipped {path!r}" for path in result.skipped_files]
    return [*format_table(rows), *skipped_lines, *_format_summary(result)]


def _format_summary(result: Filtered) -> list[str]:
    """Return the tables of the quantiles, overall and by group, if there is a summary."""
    if not result.quantiles:
        return []
    rows = [("quantile", result.ranked_by, "sample")]
    rows += [
        (f"{row.quantile:.0%}", f"{row.score:.6g}", _shorten_text(row.samples[0].text))
        for row in result.quantiles
    ]
    lines = ["", *format_table(rows, ">><")]
    if result.groups:
        group_rows = [("group", "documents", *(f"{value:.0%}" for value in _GROUP_QUANTILES))]
        for group in result.groups:
            scores = {row.quantile: f"{row.score:.6g}" for row in group.quantiles}
            cells = (scores.get(quantile, "") for quantile in _GROUP_QUANTILES)
            group_rows.append((_shorten_text(group.name), f"{group.documents:,}", *cells))
        lines += ["", *format_table(group_rows)]
    return lines


def _shorten_text(text: str) -> str:
    ellipsis = "..." if len(text) > _SAMPLE_CHARACTERS else ""
    return text[:_SAMPLE_CHARACTERS] + ellipsis
