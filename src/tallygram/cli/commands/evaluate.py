"""`tallygram evaluate`: score system outputs, with confidence intervals and paired tests."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from os.path import realpath
lazy from pathlib import PurePath

from tallygram.cli.options import (
    add_confidence_option,
    add_flag,
    add_result_options,
    add_row_options,
    add_seed_option,
    add_threads_option,
)
from tallygram.errors import OptionError
from tallygram.evaluation.metrics.registry import CHECKS, METRICS
lazy from tallygram.api.evaluation import evaluate
lazy from tallygram.cli.library_calls import call_with_options, resolve_id_columns
lazy from tallygram.cli.output import print_result, validate_output_path
lazy from tallygram.files.writing import is_stdout


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("metric", metavar="METRIC", help=", ".join(METRICS))
    add(
        "files",
        nargs="+",
        metavar="FILE",
        help="the gold standard, then each system's output; or files that contain both. "
        "mean and perplexity take no gold standard. - is stdin",
    )
    add(
        "--name",
        dest="names",
        action="append",
        metavar="NAME",
        help="system name, once per system in order (default: its file or column name)",
    )

    add(
        "--comparisons",
        metavar="NAME",
        help="pairs to print: all, best or none (default: chosen by the number of systems)",
    )
    add("--top", type=int, metavar="N", help="print only the N best systems")

    group = parser.add_argument_group("inference")
    add = group.add_argument
    add(
        "--groups",
        metavar="FILE|COLUMN",
        help="each item's group, such as a document or speaker: the independent sampling unit",
    )
    add(
        "--tasks",
        metavar="FILE|COLUMN",
        help="each item's task: score each task, and combine the scores by --average",
    )
    add(
        "--task-categories",
        metavar="COLUMN",
        help="average the tasks within each category, and then the categories",
    )
    add(
        "--missing",
        metavar="NAME",
        help="if systems lack items: common uses the items that all have; pairwise compares each "
        "pair on the items that it shares; zero counts a missing score as 0",
    )
    add("--repeats", metavar="NAME", help="repeated scores, or repeated runs in logs: mean or last")
    add_flag(group, "--unpaired", "mean: each row or logged run is independent, as with seeds")
    add(
        "--human-scores",
        action="append",
        metavar="FILE",
        help="mean: people's scores for a random sample of the ids, which correct an automatic "
        "judge's; one table, or one file per system",
    )
    add_flag(group, "--lower-is-better", "mean: rank the lowest score first")
    add("--baseline", metavar="NAME", help="compare only with this system (default: all pairs)")
    add("--interval", metavar="NAME", help="jackknife or bootstrap (default: jackknife)")
    add(
        "--resamples",
        type=int,
        metavar="N",
        help="resamples for the test and the bootstrap (default: 10000, and analytic "
        "tests for more than 45 pairs)",
    )
    _add_error_analysis_options(parser)
    _add_metric_options(parser)

    group = parser.add_argument_group("files", "By default, formats and columns are detected.")
    add = group.add_argument
    add(
        "--gold-column",
        action="append",
        metavar="NAME|N",
        help="column with the gold standard; repeat it for additional references, or for the "
        "0/1 columns of multi-label data",
    )
    add(
        "--system-column",
        dest="system_columns",
        action="append",
        metavar="NAME|N",
        help="column with a system's output; may be repeated",
    )
    add(
        "--value",
        action="append",
        metavar="NAME",
        help="mean, pass-*: the column, metric or scorer",
    )
    add(
        "--by",
        metavar="COLUMN",
        help="one system per value of this column (default: a column named system or model)",
    )
    add_row_options(group)
    add_seed_option(parser)
    add_threads_option(parser)
    add_confidence_option(parser)
    add_result_options(parser)


def run_command(options: Namespace) -> None:
    id_columns = resolve_id_columns(options)
    input_paths = [
        *options.files,
        *(options.references or []),
        *(options.human_scores or []),
        options.groups,
        options.tasks,
        options.parameters,
        options.ignore_words,
        options.replacements,
    ]
    validate_output_path(options.report, *input_paths)
    writes_items_to_stdout = _validate_items_option(options)
    system_paths = list(options.files)
    metric = METRICS.get(options.metric.lower())
    gold_path = None if metric and not metric.needs_gold else system_paths.pop(0)
    metric_options = {
        name: value
        for name, value in vars(options).items()
        if any(name in entry.options for entry in METRICS.values())
    }
    result = call_with_options(
        evaluate,
        options,
        gold=gold_path,
        systems=[PurePath(path) for path in system_paths] or None,
        id=id_columns,
        human_scores=options.human_scores and list(map(PurePath, options.human_scores)),
        error_analysis=options.report is not None,
        **metric_options,
    )
    if not writes_items_to_stdout:
        print_result(result, options)
    elif options.report is not None:
        result.write_report(options.report)


def _validate_items_option(options: Namespace) -> bool:
    """Raise if --items shares its file with another output. Return whether it is stdout."""
    if options.items is None:
        return False
    uses_stdout = is_stdout(options.items)
    if uses_stdout and (options.json or options.markdown or options.latex):
        raise OptionError("--items and the result cannot share stdout. Pass a file to --items.")
    if options.report is not None and realpath(options.report) == realpath(options.items):
        raise OptionError(f"--items and --report are both {options.items!r}. Use two files.")
    return uses_stdout


def _add_error_analysis_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group(
        "error analysis",
        "--report also shows the groups, the confusions, and the items on which two systems "
        "differ most.",
    )
    add_flag(group, "--per-group", "score each group of --groups separately")
    group.add_argument(
        "--confusions",
        type=int,
        metavar="N",
        help="list each system's N most frequent confusions of classes, tags, words or characters",
    )
    group.add_argument(
        "--items",
        metavar="FILE",
        help="write each item's counts, score and alignment to a .tsv, .csv or .jsonl file",
    )


def _add_metric_options(parser: ArgumentParser) -> None:
    """Add the options that apply only to the metrics named at the start of their help text."""
    group = parser.add_argument_group("metrics")
    add = group.add_argument
    add(
        "--average",
        metavar="NAME",
        help="over classes: macro, micro or weighted (default: macro; micro for spans); or "
        "samples, over multi-label items. For other metrics, over tasks: macro or micro "
        "(default: macro)",
    )
    add(
        "--label-separator",
        metavar="TEXT",
        help="labels: split each item into a set of labels at this text, such as |",
    )
    add("--positive", metavar="LABEL", help="precision, recall, f1, spans: score only this class")
    add_flag(group, "--strict", "spans: ignore spans that violate the tagging scheme")
    add("--parameters", metavar="FILE.prm", help="brackets: EVALB settings (default: Collins's)")
    add(
        "--unparsed",
        choices=("skip", "miss"),
        help="brackets: skip sentences without a usable parse, or count them as missed",
    )
    add(
        "--lowercase",
        action=BooleanOptionalAction,
        help="classification, tagging and text metrics: convert to lower case",
    )
    add(
        "--language",
        metavar="CODE",
        help="language for --lowercase and --stem, such as tr for Turkish",
    )
    add(
        "--ignore-label",
        action="append",
        metavar="LABEL",
        help="classification, tagging, spans: skip the items or tokens with this gold label; "
        "may be repeated",
    )
    add_flag(group, "--remove-punctuation", "wer, cer: delete punctuation outside numbers")
    add("--ignore-words", metavar="FILE", help="wer, cer: delete these words, listed one per line")
    add(
        "--replacements",
        metavar="FILE",
        help="wer, cer: replace words or phrases; each line has a phrase, a tab and a replacement",
    )
    add_flag(group, "--split-hyphens", "wer, cer: replace hyphens by spaces")
    add("--ignore-spaces", action=BooleanOptionalAction, help="cer: delete all whitespace")
    add(
        "--remove-markers",
        action=BooleanOptionalAction,
        help="wer, cer, bleu, chrf: delete <s>, </s>, <pad> and similar tokens "
        "(the default for wer and cer)",
    )
    add(
        "--merge-subwords",
        action=BooleanOptionalAction,
        help="wer, cer, bleu, chrf: merge BPE, SentencePiece, WordPiece or GPT-2 subwords",
    )
    add(
        "--alternatives",
        action=BooleanOptionalAction,
        help="wer, cer: interpret { a / b } as sclite does (the default for trn files)",
    )
    add(
        "--allow",
        action="append",
        choices=CHECKS,
        metavar="CHECK",
        help=f"disable this input validation check; may be repeated: {', '.join(CHECKS)}",
    )
    add_flag(group, "--error-types", "wer, cer: count substitutions, deletions and insertions")
    add(
        "--reference",
        dest="references",
        action="append",
        metavar="FILE",
        help="bleu, chrf, rouge: an additional reference; may be repeated",
    )
    add(
        "--tokenizer",
        metavar="NAME",
        help="bleu: 13a (the default), intl, zh, char, none, ja-mecab or ko-mecab. "
        "rouge: unicode (the default), ascii or none",
    )
    add_flag(group, "--stem", "rouge: stem the words, by --language (default: en)")
    add(
        "--word-order",
        type=int,
        metavar="N",
        help="chrf: word n-gram order; 2 is chrF++ (default: 0)",
    )
    add("--k", type=int, metavar="K", help="metrics at k: the number of samples or of top results")
    add(
        "--min-relevance",
        type=int,
        metavar="N",
        help="retrieval: the lowest relevant grade (default: 1)",
    )
    add(
        "--bounds",
        type=float,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="mean: range of possible scores",
    )
    add(
        "--log-base", metavar="B", help="perplexity: e, 2 or 10, unless the file's header states it"
    )
