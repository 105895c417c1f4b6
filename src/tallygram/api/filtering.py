"""`filter`: score the documents of a corpus, and keep those in a score range."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tallygram.api.model import Model, load
from tallygram.corpus.filtering import validation
from tallygram.corpus.filtering.document_scores import resolve_unk_types
from tallygram.corpus.filtering.formats import DocumentFormat
from tallygram.corpus.filtering.job import FilterJob
from tallygram.corpus.filtering.local import allow_two_passes, filter_locally
from tallygram.corpus.filtering.path_resolution import make_output_directories, plan_shards
from tallygram.corpus.filtering.rules import DocumentRules, count_by_reason
from tallygram.corpus.filtering.score_ranges import ScoreRange
from tallygram.corpus.filtering.shards import FilterCounts, warn_about_counts
from tallygram.errors import OptionError, validate_integer
from tallygram.execution.threads import resolve_thread_count
from tallygram.files.progress import ProgressOption, report_progress
from tallygram.lm.scoring.loaded_model import LoadedModel, get_common_tokenizer, get_loaded_model
from tallygram.text.sources import FilePath
from tallygram.text.tokenizer import TokenizerOption, get_tokenizer_path
lazy from tallygram.api.index import Index, get_searcher, load_index
lazy from tallygram.corpus.filtering.distributed import filter_on_cluster
lazy from tallygram.corpus.filtering.summary import (
    GroupSummary,
    ScoreQuantile,
    ScoreSummary,
    summarize_scores,
)
lazy from tallygram.corpus.index.excluded_items import ExcludedItems
lazy from tallygram.report.score_summary import write_summary_report

_DEFAULT_OVERLAP_LENGTH, _MAX_OVERLAP_LENGTH = 13, 1_000_000


@dataclass(frozen=True)
class Filtered:
    """The result of `filter`: document counts, and the score range that was applied.

    Attributes:
        documents: Number of documents read.
        kept: Number of documents written to the output. With `summary`, those that pass the rules.
        rejected: Number of documents that a rule or the score range rejected.
        empty: Number of documents without words, which have no perplexity.
        infinite: Number of documents to which a model assigns probability zero.
        ranked_by: Name of the field to which the score range applies, or "" if there is none.
        band: Inclusive lower and upper limits of the score range, or None if there was no range.
        words: Number of words that the first model scored.
        oov: Number of those words that the first model does not know.
        unk_types: For each model, the number of words that shared the probability of `<unk>`.
        rejected_ties: Number of documents whose score equals a limit, but whose rank is outside
            the quantiles.
        formats: Distinct formats of the input files.
        fields: Distinct names of the fields that were scored. Plain text has none.
        skipped_rows: Number of blank lines in JSON Lines, and of title and empty rows in tables.
        skipped_files: Entries of the input directories that were not read.
        reasons: Number of rejected documents by reason: `too_short`, `repetitive`, `overlap`,
            `short_overlap`, `empty`, `below_range` or `above_range`. Reasons that did not occur
            are absent.
        short_items: Number of the items of `exclude_overlap` with fewer than `length` tokens.
        quantiles: With `summary`, the quantiles of the scores, each with sample documents.
        groups: With `by`, the same for each value of that field, in order of appearance.
    """

    documents: int
    kept: int
    rejected: int
    empty: int
    infinite: int
    ranked_by: str
    band: tuple[float, float] | None
    words: int
    oov: int
    unk_types: tuple[int, ...]
    rejected_ties: int
    formats: tuple[str, ...]
    fields: tuple[str, ...]
    skipped_rows: int
    skipped_files: tuple[str, ...]
    reasons: dict[str, int]
    short_items: int
    quantiles: tuple[ScoreQuantile, ...]
    groups: tuple[GroupSummary, ...]


def filter(
    model: Model | FilePath | None,
    documents: FilePath | Iterable[FilePath],
    output: FilePath | None = None,
    *,
    min: float | None = None,
    max: float | None = None,
    quantiles: Sequence[float] | None = None,
    min_words: int | None = None,
    max_repetition: float | None = None,
    exclude_overlap: Index | FilePath | None = None,
    length: int = _DEFAULT_OVERLAP_LENGTH,
    rejects: FilePath | None = None,
    summary: bool = False,
    by: str | None = None,
    report: FilePath | None = None,
    score_field: str | None = None,
    contrast: Model | FilePath | None = None,
    field: str | None = None,
    prefix: str = "",
    format: DocumentFormat | None = None,
    output_format: DocumentFormat | None = None,
    unk_types: int | Sequence[int] | None = None,
    tokenizer: TokenizerOption | None = None,
    lowercase: bool | None = None,
    split_sentences: bool = False,
    language: str = "en",
    keep_blank_lines: bool = False,
    encoding: str = "utf-8",
    model_encoding: str = "utf-8",
    clamp_positive: bool = False,
    temp_dir: FilePath | None = None,
    threads: int | None = None,
    client: Any = None,
    progress: ProgressOption = False,
) -> Filtered:
    """Add each document's perplexity and OOV fraction, and keep the documents in a score range.

    Documents are streamed in batches, and keep their order and all their fields. Without a score
    range or a rule, all are kept.

    Args:
        model: A model, or a path to open with `load`. With None, no score is added, and a score
            range applies to the scores that the documents already have.
        documents: A file of JSON Lines, Parquet, CSV, TSV or plain text, optionally compressed; a
            directory of such files; or several of either.
        output: The file to write, or a directory in which each input keeps its name. Repeating an
            interrupted call skips the files that it finished.
        min: Lowest perplexity to keep.
        max: Highest perplexity to keep.
        quantiles: Instead of `min` and `max`, the quantiles between which to keep: `(0, 0.3)` is
            the best 30% of all the files together. Equal scores are ranked in input order.
            Documents that a rule rejects are not ranked.
        min_words: A rule that rejects documents with fewer words between white space. Each Han or
            kana character counts as a word.
        max_repetition: A rule that rejects documents in which a larger fraction of the words is
            part of a trigram that also occurs in the preceding 2,000 words. Try 0.5.
        exclude_overlap: An index, or its path. It is a rule that rejects documents which share
            `length` consecutive tokens with an indexed item (a line or record). A shorter item
            must occur whole: anywhere if it has 8 tokens or more, as a line if it has 4 or more,
            and otherwise as the entire document.
        length: The number of those tokens, as the index's tokenizer counts them.
        rejects: A file or directory for the rejected documents, which get a `reject_reason`.
        summary: Whether to compute the quantiles of the scores, instead of writing documents.
        by: With `summary`, a field for each of whose values the quantiles are also computed.
        report: With `summary`, an HTML file to write, with a histogram and sample documents.
        score_field: Without a model, the field that holds the scores; `perplexity` by default.
        contrast: A second model, of general text. The range then applies to the first model's
            cross-entropy minus this model's, in bits per token.
        field: Name of the field that contains the text; `text` by default.
        prefix: Prefix for the names of the added fields.
        format: Input format. By default it is detected from each file's suffix and content.
        output_format: Overrides the output's suffix. Plain text can be written as `jsonl`.
        unk_types: Number of words that share the probability of `<unk>`: one value, or one per
            model. By default it is inferred from the model. With `contrast`, the default also adds
            the words that only the other model knows, and penalizes words that neither knows.
        tokenizer: Passed to `load`. Not allowed with a model that is already loaded.
        lowercase: Passed to `load`. Not allowed with a model that is already loaded.
        split_sentences: Whether to split each document into sentences, instead of lines.
        language: Language code for `split_sentences`.
        keep_blank_lines: Whether blank lines within a document count as sentences.
        encoding: Encoding of the documents.
        model_encoding: Encoding of an ARPA file, passed to `load`.
        clamp_positive: Whether `load` replaces an ARPA file's positive log probabilities by 0.
        temp_dir: Directory for the score files that `quantiles` needs between its two passes.
        threads: Number of threads; all cores by default.
        client: A `distributed.Client`, whose workers then process one file per task.
        progress: True to draw a progress bar, or a callable that takes `(label, completed, total)`.

    Returns:
        The document counts, and the score range that was applied.

    Raises:
        OptionError: An argument is invalid, or an output would overwrite an input.
        FileError: A file cannot be read or written, or changes between the two passes.
        TextError: A document is malformed, or already has one of the added fields.
        ModelError: A model is invalid, or a quantile falls among documents of probability zero.
        ClusterError: The workers of `client` cannot access the files.

    Examples:
        >>> import pathlib, tempfile, tallygram
        >>> model = tallygram.train(["red fox", "red hen"], 2, method="witten-bell")
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     source, output = (pathlib.Path(directory, name) for name in ("in.txt", "out.txt"))
        ...     _ = source.write_text("fox red\\nred fox\\n")
        ...     result = filter(model, source, output, quantiles=(0, 0.5))
        ...     print(result.kept, output.read_text().strip())
        1 red fox
    """
    validation.validate_modes(
        has_model=model is not None,
        is_summary=summary,
        model_options={"contrast": contrast, "unk_types": unk_types, "tokenizer": tokenizer}
        | {"lowercase": lowercase or None, "split_sentences": split_sentences or None},
        output_options={"output": output, "rejects": rejects, "scheduler": client}
        | {"min": min, "max": max, "quantiles": quantiles},
        summary_options={"by": by, "report": report},
        score_field=score_field,
    )
    is_perplexity = contrast is None and score_field is None
    score_range, quantile_range = validation.validate_selection(min, max, quantiles, is_perplexity)
    rules = validation.validate_rules(min_words, max_repetition)
    rules = _add_overlap_rule(rules, exclude_overlap, length)
    has_range = score_range is not None or quantile_range is not None
    document_options = validation.validate_document_options(field, format, output_format, encoding)
    threads = resolve_thread_count(threads)
    inputs = [item for item in (model, contrast) if item is not None]
    open_models = [get_loaded_model(item) for item in inputs if isinstance(item, Model)]
    read_paths = [item for item in inputs if not isinstance(item, Model)]
    read_paths += [path for path in [get_tokenizer_path(tokenizer)] if path]
    if rules.excluded_items and (guard := rules.excluded_items.searcher.guard):
        read_paths.append(guard.path)
    shards, skipped_paths = plan_shards(documents, output, rejects, report, read_paths, open_models)
    validation.validate_has_criterion(
        has_range or rules.is_enabled or summary, bool(inputs), rejects is not None
    )
    if score_field is not None and not (has_range or summary):
        raise OptionError(
            f"--score-field {score_field} requires --min, --max, --quantiles or --summary."
        )
    temp_dir = validation.validate_temp_dir(temp_dir)
    added_fields = validation.make_added_fields(prefix, field, len(inputs), rejects is not None)
    if open_models and (tokenizer is not None or lowercase is not None):
        raise OptionError(
            "tokenizer and lowercase cannot be set for a loaded model. Pass them to load."
        )

    with report_progress(progress):
        load_model = partial(
            load,
            tokenizer=tokenizer,
            lowercase=lowercase,
            encoding=model_encoding,
            clamp_positive=clamp_positive,
            threads=threads,
        )
        models = _load_models(inputs, load_model)
        unk_type_counts, unknown_penalty = resolve_unk_types(models, unk_types)
        job = FilterJob(
            models,
            unk_type_counts,
            added_fields,
            document_options,
            keep_blank_lines=bool(keep_blank_lines),
            language=language if split_sentences else None,
            temp_dir=temp_dir,
            threads=threads,
            unknown_penalty=unknown_penalty,
            rules=rules,
            stored_score_field=validation.make_stored_score_field(score_field, prefix)
            if not models and (has_range or summary)
            else None,
        )
        score_summary = None
        if summary:
            with allow_two_passes(job, shards) as (summary_job, shards):
                score_summary = summarize_scores(summary_job, shards, by)
            counts = score_summary.counts
            if report is not None:
                write_summary_report(os.fsdecode(report), score_summary, job.ranked_field_name)
        else:
            make_output_directories(shards)
            run = filter_locally if client is None else partial(filter_on_cluster, client)
            score_range, counts = run(job, shards, score_range, quantile_range)

    warn_about_counts(counts)
    return _make_result(job, counts, score_range, score_summary, skipped_paths)


def _add_overlap_rule(
    rules: DocumentRules, index: Index | FilePath | None, length: int
) -> DocumentRules:
    """Return `rules` with the items of `index` excluded, or unchanged if `index` is None."""
    length = validate_integer("length", length, 1, _MAX_OVERLAP_LENGTH)
    if index is None:
        if length != _DEFAULT_OVERLAP_LENGTH:
            raise OptionError(
                f"--length {length} requires --exclude-overlap. To reject short documents, set "
                "--min-words."
            )
        return rules
    if not isinstance(index, Index):
        index = load_index(validation.validate_path(index))
    return replace(rules, excluded_items=ExcludedItems(get_searcher(index), length))


def _load_models(
    inputs: Sequence[Model | FilePath], load_model: Callable[[FilePath], Model]
) -> tuple[LoadedModel, ...]:
    """Return the models, after loading those given as paths."""
    models = tuple(
        get_loaded_model(item if isinstance(item, Model) else load_model(item)) for item in inputs
    )
    if models:
        get_common_tokenizer(models)  # Raises an error if the models' tokenizers differ.
    return models


def _make_result(
    job: FilterJob,
    counts: FilterCounts,
    score_range: ScoreRange | None,
    score_summary: ScoreSummary | None,
    skipped_paths: Sequence[str],
) -> Filtered:
    excluded_items = job.rules.excluded_items
    return Filtered(
        documents=counts.document_count,
        kept=counts.kept_count,
        rejected=counts.document_count - counts.kept_count,
        empty=counts.empty_count,
        infinite=counts.infinite_count,
        ranked_by=job.ranked_field_name,
        band=score_range and (score_range.low, score_range.high),
        words=counts.word_count,
        oov=counts.oov_count,
        unk_types=job.unk_types,
        rejected_ties=counts.rejected_tie_count,
        formats=counts.formats,
        fields=counts.fields,
        skipped_rows=counts.skipped_row_count,
        skipped_files=tuple(skipped_paths),
        reasons=count_by_reason(counts.reason_counts),
        short_items=excluded_items.short_item_count if excluded_items else 0,
        quantiles=score_summary.quantiles if score_summary else (),
        groups=score_summary.groups if score_summary else (),
    )
