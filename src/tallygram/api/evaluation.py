"""`evaluate`: scores with confidence intervals, and significance tests of their differences."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal, get_args

from tallygram.api.evaluation_results import Evaluation
from tallygram.errors import OptionError, validate_integer
from tallygram.evaluation import inference
from tallygram.evaluation.analysis_results import ItemDifference
from tallygram.evaluation.arguments import (
    apply_direction,
    parse_allowed_checks,
    rename_systems,
    resolve_system_name,
    validate_item_options,
    validate_metric_options,
    validate_paths,
)
from tallygram.evaluation.design import build_design
from tallygram.evaluation.error_analysis import (
    AnalysisOptions,
    analyze_systems,
    find_differing_items,
)
from tallygram.evaluation.item_metadata import attach_item_metadata
from tallygram.evaluation.metrics.custom import Metric, measure_custom
from tallygram.evaluation.metrics.measurement import (
    IgnoredWords,
    Label,
    MetricOptions,
    Replacements,
)
from tallygram.evaluation.metrics.registry import (
    METRICS,
    Average,
    BleuTokenizer,
    InputCheck,
    MetricName,
    MultiLabelAverage,
    RougeTokenizerName,
)
from tallygram.evaluation.readers.arguments import resolve_sources, split_reference_sets
from tallygram.evaluation.readers.request import (
    FORMATS,
    ColumnSelection,
    EvaluationRequest,
    ItemFormat,
    ItemSource,
    MissingPolicy,
    RepeatPolicy,
    is_path,
    list_columns,
    parse_conditions,
)
from tallygram.evaluation.scores import ShownComparisons
from tallygram.execution.threads import resolve_thread_count
from tallygram.files.progress import ProgressOption, report_progress
from tallygram.report.conclusions import format_conclusion
from tallygram.stats.arguments import validate_choice
from tallygram.stats.ratio import validate_confidence
from tallygram.version import __version__
lazy from tallygram.evaluation.human_scores import read_human_scores

_SHOWN_COMPARISONS: tuple[ShownComparisons, ...] = get_args(ShownComparisons.__value__)


def evaluate(
    metric: MetricName | Metric,
    gold: ItemSource | None = None,
    systems: ItemSource | Mapping[str, ItemSource] | Sequence[os.PathLike[str]] | None = None,
    *,
    names: Sequence[str] | None = None,
    groups: ItemSource | None = None,
    tasks: ItemSource | None = None,
    task_categories: Mapping[str, str] | str | None = None,
    missing: MissingPolicy | None = None,
    repeats: RepeatPolicy | None = None,
    unpaired: bool = False,
    human_scores: ItemSource | Mapping[str, ItemSource] | Sequence[os.PathLike[str]] | None = None,
    baseline: str | None = None,
    lower_is_better: bool = False,
    comparisons: ShownComparisons | None = None,
    top: int | None = None,
    per_group: bool = False,
    confusions: int | None = None,
    items: str | os.PathLike[str] | None = None,
    error_analysis: bool = False,
    confidence: float = 0.95,
    interval: Literal["jackknife", "bootstrap"] = "jackknife",
    resamples: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: ProgressOption = False,
    references: Sequence[ItemSource] | None = None,
    format: ItemFormat | None = None,
    gold_column: ColumnSelection | None = None,
    system_columns: ColumnSelection = (),
    value: ColumnSelection | None = None,
    id: ColumnSelection | Literal[False] | None = None,
    by: str | int | None = None,
    where: Mapping[str, object] | Sequence[str] | str | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
    allow: InputCheck | Collection[InputCheck] | None = None,
    average: Average | MultiLabelAverage | None = None,
    positive: Label | None = None,
    ignore_label: Label | Collection[Label] | None = None,
    label_separator: str | None = None,
    strict: bool | None = None,
    parameters: str | os.PathLike[str] | None = None,
    unparsed: Literal["skip", "miss"] | None = None,
    lowercase: bool | None = None,
    language: str | None = None,
    remove_punctuation: bool | None = None,
    ignore_spaces: bool | None = None,
    remove_markers: bool | None = None,
    merge_subwords: bool | None = None,
    alternatives: bool | None = None,
    error_types: bool | None = None,
    ignore_words: IgnoredWords | None = None,
    replacements: Replacements | None = None,
    split_hyphens: bool | None = None,
    normalize: Callable[[str], str] | None = None,
    tokenizer: BleuTokenizer | RougeTokenizerName | None = None,
    stem: bool | None = None,
    word_order: int | None = None,
    log_base: float | Literal["e"] | None = None,
    bounds: tuple[float, float] | None = None,
    k: int | None = None,
    min_relevance: int | None = None,
) -> Evaluation:
    """Score each system against `gold` with a confidence interval, compare and rank the systems.

    The options from `average` onwards apply only to the metrics that they list. If a boolean
    option is None and its value would change the score, the call raises an error that names it.

    Args:
        metric: The name of a built-in metric, or a `Metric`.
        gold: The gold standard: a path, a sequence of items, a mapping from ids to items, a pandas
            Series or a data frame. `mean` and `perplexity` have none, and take the systems here.
        systems: One system in any form of `gold`, a list of `pathlib.Path`, or a mapping from
            names to systems. None if the gold table holds the outputs too.
        names: Replacements for the systems' names, in order.
        groups: Each item's group, such as its document or speaker, in any form of `gold` or as a
            column name. Groups are then the independent units.
        tasks: Each item's task, in any form of `groups`. Each task gets a score, and `average`
            combines them. Logs name their own tasks.
        task_categories: Each task's category, as a mapping or a column name. The macro average is
            then the mean over categories of the mean of their tasks.
        missing: What to do if systems lack items. `common` uses the items that all have.
            `pairwise` scores each system on its own items, and compares each pair on those that
            it shares. For item scores and retrieval, `zero` counts a missing item as 0. None raises
            an error with the counts.
        repeats: Whether the scores of one system that share an id are averaged (`mean`), or only
            the last is used (`last`), by a `timestamp` column if there is one. In logs, this
            applies to several runs of one task; None raises an error for those.
        unpaired: For `mean`, whether each system's rows are independent runs, such as training
            seeds. They are then compared by Welch's test. In logs, each run gives one score.
        human_scores: For `mean`, people's scores for a random sample of the items, by id, in any
            form of `systems`. The systems' scores are then an automatic judge's, and the result
            estimates the people's mean.
        baseline: The system that all others are compared with. None compares all pairs.
        lower_is_better: Whether a lower score is better, for a metric with no direction of its own.
        comparisons: The pairs to print: all, those with the best system, or none. By default, this
            depends on the number of systems. The result holds every comparison.
        top: The number of best systems to print. The result holds every system.
        per_group: Whether to score each of the `groups` separately.
        confusions: The number of most frequent errors to list for each system, for a metric of
            classes, tags, words or characters.
        items: A `.tsv`, `.csv` or `.jsonl` file to write, with a row for each system and item.
        error_analysis: Whether to compute all that `write_report` can show: the confusions, the
            scores of up to 100 groups, and the items on which two systems differ most.
        confidence: The confidence level of the intervals. Tests use the level 1 - `confidence`.
        interval: The method of the confidence intervals.
        resamples: The number of bootstrap resamples and permutations. By default, it is 10,000,
            and more than 45 pairs get analytic tests instead.
        seed: The seed of the resampling.
        threads: The number of threads; by default, one per available CPU.
        progress: True draws a progress bar on stderr. A callable receives
            `(label, completed, total)`.
        references: For `bleu`, `chrf` and ROUGE, further sets of references.
        format: The format of the input files. None detects it.
        gold_column: The gold column of a table, by name or by number from 1. Several are
            additional references, or the 0/1 columns of multi-label data.
        system_columns: The columns that hold the systems' outputs.
        value: For `mean` and the pass rates, the columns, metrics or scorers. In logs whose tasks
            have different metrics, each task uses the first of these that it has. lm-eval's
            notation `METRIC,FILTER` also selects the filter.
        id: The columns that pair rows across inputs. Rows that share an id are one unit. False
            pairs by position, ignoring ids and the pandas index.
        by: The column that names each row's system, in a long table.
        where: The rows to keep, as `{column: value}`, `"COLUMN=VALUE"` or `"COLUMN!=VALUE"`.
        header: Whether a table's first row names its columns. None detects it.
        encoding: The text encoding of the input files.
        allow: The names of input checks to disable.
        average: For `precision`, `recall`, `f1` (default `macro`) and `spans` (default `micro`),
            how to average over classes. For other metrics, how to average over tasks: `macro`
            (the default) weights tasks equally, and `micro` pools their items.
        positive: For the same metrics, a class to score alone.
        ignore_label: For labels and tags, the gold labels whose items or tokens are skipped.
        label_separator: For multi-label data, the string between the labels of an item. Lists
            and rows of 0/1 indicators need none. `average` may then be `samples`, over items.
        strict: For `spans`, whether to ignore spans that violate the tagging scheme.
        parameters: For `brackets`, an EVALB `.prm` file; by default, Collins's settings.
        unparsed: For `brackets`, whether a sentence without a usable parse is skipped, or has its
            brackets counted as missed.
        lowercase: For labels, tags and text, whether to convert to lower case. ROUGE does by
            default.
        language: The ISO 639 code that selects the rules of `lowercase`, such as `tr`.
        remove_punctuation: For `wer` and `cer`, whether to delete punctuation outside numbers.
        ignore_spaces: For `cer`, whether to delete all white space.
        remove_markers: For text, whether to delete `<s>`, `</s>`, `<pad>` and similar tokens.
            `wer` and `cer` do so by default.
        merge_subwords: For text, whether to merge BPE, SentencePiece, WordPiece or GPT-2 subwords.
        alternatives: For `wer` and `cer`, whether to interpret `{ a / b }` as sclite does. That is
            the default for `trn` files.
        error_types: For `wer` and `cer`, whether to count substitutions, deletions and insertions.
        ignore_words: For `wer` and `cer`, words to delete from both sides: a collection, or a
            file with one word per line.
        replacements: For `wer` and `cer`, words or phrases to replace on both sides: a mapping,
            or a file with two columns or a JSON object.
        split_hyphens: For `wer` and `cer`, whether to replace hyphens by spaces.
        normalize: For `wer` and `cer`, a function that is applied to each reference and output
            before the other normalization options.
        tokenizer: For `bleu`, the sacrebleu tokenizer; by default, `13a`. For ROUGE, `unicode`
            (the default), `ascii` as in rouge-score, or `none` to split only at white space.
        stem: For ROUGE, whether to stem words: by Porter's algorithm, or Snowball's for `language`.
        word_order: For `chrf`, the order of word n-grams; by default, 0. 2 gives chrF++.
        log_base: For `perplexity`, the base of the logarithms, unless a column name states it.
        bounds: For `mean`, the lowest and highest possible scores.
        k: For `pass-at-k` and `pass-all-k`, the number of attempts; by default, 1. For retrieval,
            the number of top results; by default, 10 for precision and recall, and otherwise all.
        min_relevance: For retrieval, the lowest grade of a relevant document; by default, 1.
            `ndcg` gains from every positive grade regardless.

    Returns:
        The scores, the comparisons, and in `inputs` a summary of what was read.

    Raises:
        OptionError: An option is invalid, does not apply to `metric`, or is needed to choose
            between columns.
        TextError: An input is malformed or ambiguous, or does not align with `gold`.
        FileError: A file cannot be read.

    Examples:
        >>> systems = {"old": ["a x"] * 20, "new": ["a b", "a x"] * 10}
        >>> result = evaluate("wer", ["a b"] * 20, systems)
        >>> [(system.name, system.score) for system in result.systems]
        [('old', 0.5), ('new', 0.25)]
        >>> result.comparisons[0].significant
        True
    """
    confidence = validate_confidence(confidence)
    uses_bootstrap = (
        validate_choice("interval", interval, ("jackknife", "bootstrap")) == "bootstrap"
    )
    if resamples is not None:
        resamples = validate_integer("resamples", resamples, 1, inference.MAX_RESAMPLES)
    seed, threads = validate_integer("seed", seed, 0), resolve_thread_count(threads)
    if top is not None:
        top = validate_integer("top", top, 1)
    if comparisons is not None:
        comparisons = validate_choice("comparisons", comparisons, _SHOWN_COMPARISONS)
    if missing is not None:
        missing = validate_choice("missing", missing, get_args(MissingPolicy.__value__))
    if repeats is not None:
        repeats = validate_choice("repeats", repeats, get_args(RepeatPolicy.__value__))
    supported_options: Collection[str]
    if isinstance(metric, Metric):
        metric_name, supported_options, needs_gold = metric.name, (), metric.count is not None
    else:
        metric_name = validate_choice("metric", metric, METRICS)
        spec = METRICS[metric_name]
        supported_options, needs_gold = spec.options, spec.needs_gold
    if human_scores is not None and (isinstance(metric, Metric) or metric_name != "mean"):
        raise OptionError(f"human_scores is for mean, not {metric_name}. Omit it.")
    disabled_checks = parse_allowed_checks(allow)
    analysis_options = AnalysisOptions(bool(per_group), confusions, items, bool(error_analysis))
    has_class_average = "average" in supported_options
    options = MetricOptions(
        average=average if has_class_average else None,
        positive=positive,
        ignore_label=ignore_label,
        strict=strict,
        parameters=parameters,
        unparsed=unparsed,
        lowercase=lowercase,
        language=language,
        remove_punctuation=remove_punctuation,
        ignore_spaces=ignore_spaces,
        remove_markers=remove_markers,
        merge_subwords=merge_subwords,
        alternatives=alternatives,
        error_types=error_types,
        ignore_words=ignore_words,
        replacements=replacements,
        split_hyphens=split_hyphens,
        normalize=normalize,
        keeps_items=analysis_options.is_enabled,
        tokenizer=tokenizer,
        stem=stem,
        label_separator=label_separator,
        word_order=word_order,
        log_base=log_base,
        bounds=bounds,
        k=k,
        min_relevance=min_relevance,
        allow=disabled_checks,
        threads=threads,
    )
    validate_metric_options(metric_name, supported_options, options, references)

    output_columns = [*list_columns(system_columns), *list_columns(value)]
    has_column_options = bool(output_columns or id or by or where)
    has_system_names = isinstance(gold if systems is None else systems, Mapping)
    gold, named_systems, gold_file_system_name = resolve_sources(
        metric_name, needs_gold, gold, systems, has_column_options
    )
    other_references = [references] if is_path(references) else list(references or ())
    if "references" in supported_options:
        gold, *other_references = split_reference_sets(gold, named_systems) + other_references
    elif len(list_columns(gold_column)) > 1 and "label_separator" not in supported_options:
        raise OptionError(f"{metric_name} takes one gold_column, got {gold_column!r:.100}.")
    validate_paths([gold, *named_systems.values(), *other_references])
    option_files = [groups, tasks, parameters, ignore_words, replacements]
    option_files += human_scores if isinstance(human_scores, list | tuple) else [human_scores]
    analysis_options.validate_values(
        inputs=[gold, *named_systems.values(), *other_references, *option_files]
    )
    request = EvaluationRequest(
        gold,
        named_systems,
        gold_file_system_name,
        references=other_references,
        groups=groups,
        tasks=tasks,
        task_categories=task_categories,
        missing=missing,
        repeats=repeats,
        is_unpaired=bool(unpaired),
        format=format and validate_choice("format", format, FORMATS),
        gold_columns=list_columns(gold_column),
        system_columns=output_columns,
        header=header,
        encoding=encoding,
        id_columns=[] if id is False else list_columns(id),
        uses_ids=id is not False,
        by_column=None if by is None else str(by),
        conditions=parse_conditions(where),
        disabled_checks=disabled_checks,
        label_separator=label_separator,
        is_symmetric=metric_name in ("accuracy", "error-rate", "f1", "matthews", "pearson")
        and average != "weighted",
        has_system_names=has_system_names,
        average=average,
    )
    validate_item_options(metric_name, request)

    with report_progress(progress):
        if isinstance(metric, Metric):
            measurement = measure_custom(metric, request, options)
        else:
            measurement = spec.load_function()(metric_name, request, options)
        measurement = attach_item_metadata(measurement, request)
        if names is not None:
            measurement = rename_systems(measurement, names)
        if baseline is not None:
            baseline = resolve_system_name("baseline", str(baseline), measurement.systems)
        measurement = apply_direction(measurement, lower_is_better)
        design = build_design(
            measurement,
            # Unpaired runs from logs were averaged over their tasks as they were read.
            task_average=None
            if has_class_average or "average" in measurement.settings
            else average,
            allows_similar_names=options.is_allowed("group-spelling"),
        )
        inference_options = inference.InferenceOptions(
            confidence, baseline, uses_bootstrap, resamples, seed, threads
        )
        if human_scores is not None:
            inference_options = inference_options._replace(
                human_scores=read_human_scores(human_scores, measurement, design, request, bounds),
                human_bounds=bounds,
            )
        result = inference.run_inference(measurement, design, inference_options)
        scores, differing_items = result.systems, tuple[ItemDifference, ...]()
        if analysis_options.is_enabled:
            scores = analyze_systems(
                measurement, scores, design.groups, confidence, analysis_options
            )
            differing_items = find_differing_items(measurement, scores, baseline)

    settings = {**measurement.settings, **analysis_options.get_settings()}
    if disabled_checks:
        settings["allow"] = disabled_checks
    if missing is not None:
        settings["missing"] = missing
    if repeats is not None:
        settings["repeats"] = repeats
    if design.task_categories and design.is_macro_average:
        settings["task_categories"] = len(design.task_categories.names)
    settings |= {"interval": "bootstrap" if uses_bootstrap else "jackknife", "baseline": baseline}
    return Evaluation(
        metric=metric_name,
        title=measurement.title,
        systems=scores,
        comparisons=result.comparisons,
        conclusion=format_conclusion(
            scores, result.comparisons, measurement.higher_is_better, confidence, baseline
        ),
        higher_is_better=measurement.higher_is_better,
        items=measurement.unit_count,
        units=len(design.groups.names) if design.groups else measurement.unit_count,
        interval_unit="group" if design.groups else measurement.unit,
        confidence=confidence,
        resamples=result.resample_count,
        seed=seed,
        settings=settings,
        inputs=tuple(request.inputs),
        version=__version__,
        paired=measurement.is_paired,
        task_average=design.task_average,
        shown_comparisons=comparisons,
        top=top,
        differing_items=differing_items,
    )
