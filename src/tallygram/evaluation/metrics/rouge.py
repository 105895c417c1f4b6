"""ROUGE-1, ROUGE-2 and ROUGE-L (Lin 2004): the mean over items of an F1 score of token overlap."""

import functools
from collections.abc import Sequence

import numpy as np

from tallygram.errors import TextError
from tallygram.evaluation.metrics.measurement import Measurement, MetricOptions, SystemStatistics
from tallygram.evaluation.metrics.ngram_overlap import count_matches, count_ngrams
from tallygram.evaluation.metrics.references import ReferenceInputs
from tallygram.evaluation.metrics.rouge_tokens import RougeTokenizer
from tallygram.evaluation.metrics.subsequences import compute_lcs_lengths
from tallygram.evaluation.readers.request import EvaluationRequest
from tallygram.evaluation.sequences import SymbolSequences, count_in_chunks
from tallygram.kernels.arrays import Array
from tallygram.stats.sufficient_statistics import (
    Formula,
    SufficientStatistics,
    compute_ratio,
    divide_or_zero,
)

# The n-gram order of each metric. None selects the longest common subsequence.
_ORDERS = frozendict(rouge1=1, rouge2=2, rougeL=None)
_MAX_LENGTH_PRODUCT = 10**11  # ROUGE-L takes a few seconds for a pair of such token counts.


def measure_rouge(metric: str, request: EvaluationRequest, options: MetricOptions) -> Measurement:
    """Compute each system's per-item F1. With several references, an item's best one counts."""
    tokenizer = RougeTokenizer(options)
    options = options._replace(lowercase=options.lowercase is not False)
    count_chunk = functools.partial(_count_chunk, tokenizer, _ORDERS[metric])
    inputs, systems = ReferenceInputs(request, options), {}
    for name, output in inputs.iterate_outputs():
        counts = count_in_chunks(count_chunk, inputs.list_texts(output), options.threads)
        match_counts, output_counts, reference_counts = counts
        scores = _compute_f1(counts)
        details = {
            "precision": float(divide_or_zero(match_counts, output_counts).mean()),
            "recall": float(divide_or_zero(match_counts, reference_counts).mean()),
        }
        systems[name] = SystemStatistics(
            SufficientStatistics.from_columns([scores, np.ones(len(scores))]),
            details,
            output=output.values if options.keeps_items else None,
        )
    return inputs.build_measurement(
        f"ROUGE-{metric[-1]}",
        Formula(compute_ratio, 0.0, 1.0),
        systems,
        settings={"tokenizer": tokenizer.name, "stem": bool(options.stem)},
        unit="item",
        count_names=("f1", "items"),
    )


def _count_chunk(tokenizer: RougeTokenizer, order: int | None, texts: list[Sequence[str]]) -> Array:
    """Return `_count_overlap` for each line's best reference. `texts` starts with the output."""
    output, *references = tokenizer.encode_texts(texts)
    counts = np.array([_count_overlap(output, reference, order) for reference in references])
    best_indices = np.array(list(map(_compute_f1, counts))).argmax(axis=0)
    return np.asarray(np.take_along_axis(counts, best_indices[None, None], 0)[0])


def _count_overlap(output: SymbolSequences, reference: SymbolSequences, order: int | None) -> Array:
    """Return the numbers of matching, output and reference n-grams or tokens, shaped (3, lines)."""
    if order is not None:
        ngram_counts = [count_ngrams(text, order)[-1] for text in (output, reference)]
        return np.array([count_matches(output, [reference], order)[-1], *ngram_counts])
    index = int((output.lengths * reference.lengths).argmax())
    if output.lengths[index] * reference.lengths[index] > _MAX_LENGTH_PRODUCT:
        raise TextError(
            f"An output of {output.lengths[index]:,} tokens has a reference of "
            f"{reference.lengths[index]:,}, and rougeL limits their product to 10^11. Put each "
            "item on its own line."
        )
    return np.array([compute_lcs_lengths(output, reference), output.lengths, reference.lengths])


def _compute_f1(counts: Array) -> Array:
    match_counts, output_counts, reference_counts = counts
    return divide_or_zero(2.0 * match_counts, output_counts + reference_counts)
