"""BLEU (Papineni et al. 2002) and chrF (Popović 2015), with sacrebleu's defaults."""

import functools
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
lazy import sacrebleu.metrics.bleu as sacrebleu_bleu

from tallygram.errors import OptionError, validate_integer
from tallygram.evaluation.metrics.measurement import Measurement, MetricOptions, SystemStatistics
from tallygram.evaluation.metrics.ngram_overlap import count_matches, count_ngrams
from tallygram.evaluation.metrics.normalization import get_lowercase_function
from tallygram.evaluation.metrics.references import ReferenceInputs
from tallygram.evaluation.metrics.registry import TOKENIZERS
from tallygram.evaluation.metrics.text_inputs import (
    validate_word_boundaries,
)
from tallygram.evaluation.readers.request import EvaluationRequest
from tallygram.evaluation.sequences import (
    EncodedLines,
    SymbolSequences,
    count_in_chunks,
    encode_characters,
    encode_words,
)
from tallygram.kernels.arrays import Array
from tallygram.stats.arguments import validate_choice
from tallygram.stats.sufficient_statistics import Formula, SufficientStatistics, divide_or_zero

_BLEU_ORDER, _CHARACTER_ORDER = 4, 6  # The maximum n-gram orders of BLEU and chrF.
_BETA = 2  # chrF weights recall this many times as much as precision.
_UNSEGMENTED_REMEDY = (
    "Pass --tokenizer zh (Chinese), ja-mecab (Japanese) or char (any script), or --tokenizer 13a "
    "to split at spaces and punctuation only."
)

type _ChunkCounter = Callable[[list[Sequence[str]]], Array]  # Takes [output, *references].
type _LowercaseFunction = Callable[[str], str] | None


def measure_bleu(metric: str, request: EvaluationRequest, options: MetricOptions) -> Measurement:
    """Compute each system's per-sentence BLEU statistics."""
    name = validate_choice("tokenizer", options.tokenizer or "13a", TOKENIZERS)
    count_chunk = functools.partial(
        _count_bleu, name, _load_tokenizer(name), get_lowercase_function(options)
    )
    settings = {"tokenizer": name, "smoothing": "exp"}
    return _measure_translation(
        "BLEU", BLEU, count_chunk, _compute_bleu_details, request, options, settings
    )


def measure_chrf(metric: str, request: EvaluationRequest, options: MetricOptions) -> Measurement:
    """Compute each system's per-sentence chrF statistics."""
    max_order = validate_integer("word_order", options.word_order or 0, 0, 8)
    count_chunk = functools.partial(_count_chrf, max_order, get_lowercase_function(options))
    settings = {"char_order": _CHARACTER_ORDER, "word_order": max_order, "beta": _BETA}
    return _measure_translation(
        "chrF" + "+" * max_order, CHRF, count_chunk, lambda _: {}, request, options, settings
    )


def _measure_translation(
    title: str,
    formula: Formula,
    count_chunk: _ChunkCounter,
    compute_details: Callable[[Array], dict[str, Any]],
    request: EvaluationRequest,
    options: MetricOptions,
    settings: dict[str, Any],
) -> Measurement:
    """Read and check the inputs, and apply `count_chunk` to each system and the references."""
    inputs, systems = ReferenceInputs(request, options), {}
    checks_segmentation = formula is BLEU and not (
        options.tokenizer or options.is_allowed("unsegmented")
    )
    for name, output in inputs.iterate_outputs():
        if checks_segmentation:
            validate_word_boundaries(inputs.gold, output, _UNSEGMENTED_REMEDY)
        statistics = SufficientStatistics.from_columns(
            count_in_chunks(count_chunk, inputs.list_texts(output), options.threads)
        )
        systems[name] = SystemStatistics(
            statistics,
            compute_details(statistics.compute_sums()[:, 0]),
            output=output.values if options.keeps_items else None,
        )
    count_names = _list_count_names(formula, options.word_order or 0)
    return inputs.build_measurement(title, formula, systems, settings, "sentence", count_names)


def _list_count_names(formula: Formula, word_order: int) -> tuple[str, ...]:
    """Return the name of each column of the statistics of `BLEU` or `CHRF`."""
    if formula is BLEU:
        orders = range(1, _BLEU_ORDER + 1)
        names = (f"{kind}_{order}grams" for kind in ("matching", "output") for order in orders)
        return ("reference_length", *names)
    ngram_names = [f"char_{order}grams" for order in range(1, _CHARACTER_ORDER + 1)]
    ngram_names += [f"word_{order}grams" for order in range(1, word_order + 1)]
    return tuple(
        f"{kind}_{name}" for kind in ("matching", "output", "reference") for name in ngram_names
    )


def _load_tokenizer(name: str) -> Callable[[str], str]:
    try:
        tokenize: Callable[[str], str] = sacrebleu_bleu.BLEU(tokenize=name).tokenizer
    except RuntimeError:
        raise OptionError(
            f"The tokenizer {name} needs MeCab. Run: pip install 'sacrebleu[{name[:2]}]'"
        ) from None
    return tokenize


def _count_bleu(
    tokenizer_name: str,
    tokenize: Callable[[str], str],
    lowercase: _LowercaseFunction,
    texts: list[Sequence[str]],
) -> Array:
    """Return BLEU's statistics, with one column per line.

    The rows are the closest reference length, the match counts of orders 1 to 4, and the output's
    n-gram counts of orders 1 to 4.
    """

    def tokenize_text(text: str) -> str:
        text = lowercase(text) if lowercase else text
        if tokenizer_name == "13a" and text.isalnum():
            return text
        return tokenize(text.rstrip())

    # 13a joins a word that is hyphenated across a line break. Otherwise it can be applied per word.
    lines = (line for text in texts if not isinstance(text, EncodedLines) for line in text)
    if tokenizer_name == "13a" and not any("-\n" in line for line in lines):
        output, *references = encode_words(texts, tokenize_text)
    else:
        output, *references = encode_words([list(map(tokenize_text, text)) for text in texts])
    lengths = np.sort([text.lengths for text in references], axis=0)  # Ties select the shorter.
    closest_lengths = np.take_along_axis(
        lengths, abs(lengths - output.lengths).argmin(axis=0)[None], 0
    )
    match_counts = count_matches(output, references, _BLEU_ORDER)
    return np.vstack([closest_lengths, match_counts, count_ngrams(output, _BLEU_ORDER)])


def _compute_bleu(sums: Array) -> Array:
    """Return BLEU with NIST's smoothing: the k-th order without a match gets a count of 2^-k."""
    match_counts, ngram_counts = sums[1 : 1 + _BLEU_ORDER], sums[1 + _BLEU_ORDER :]
    if not match_counts.all():
        match_counts = np.where(
            match_counts > 0, match_counts, 0.5 ** (match_counts == 0).cumsum(axis=0)
        ) * match_counts.any(axis=0)
    precision = divide_or_zero(match_counts, ngram_counts).prod(axis=0) ** (1 / _BLEU_ORDER)
    score: Array = 100 * precision * _compute_brevity_penalty(sums)
    return score


def _compute_brevity_penalty(sums: Array) -> Array:
    penalty: Array = np.exp(np.minimum(1 - sums[0] / np.maximum(sums[1 + _BLEU_ORDER], 1e-9), 0))
    return penalty


def _compute_bleu_details(sums: Array) -> dict[str, Any]:
    return {
        "precisions": (
            100 * divide_or_zero(sums[1 : 1 + _BLEU_ORDER], sums[1 + _BLEU_ORDER :])
        ).tolist(),
        "brevity_penalty": float(_compute_brevity_penalty(sums)),
        "length": int(sums[1 + _BLEU_ORDER]),
        "reference_length": int(sums[0]),
    }


def _count_chrf(
    max_word_order: int, lowercase: _LowercaseFunction, texts: list[Sequence[str]]
) -> Array:
    """Return each order's match, output and reference n-gram counts, for the best reference."""
    if lowercase:
        texts = [list(map(lowercase, text)) for text in texts]
    # Each level is the encoded texts and their maximum order: characters, then optionally words.
    levels = [(list(map(encode_characters, texts)), _CHARACTER_ORDER)]
    if max_word_order:
        levels.append((encode_words(texts, _split_punctuation), max_word_order))
    candidates = [
        np.hstack(
            [
                _count_overlap(encoded[0], encoded[reference_index], max_order)
                for encoded, max_order in levels
            ]
        )
        for reference_index in range(1, len(texts))
    ]
    counts = np.array(candidates).reshape(len(candidates), -1, len(texts[0]))
    if len(counts) > 1:
        best_indices = np.array(list(map(_compute_chrf, counts))).argmax(axis=0)
        counts = np.take_along_axis(counts, best_indices[None, None], 0)
    return np.asarray(counts[0])


def _count_overlap(output: SymbolSequences, reference: SymbolSequences, max_order: int) -> Array:
    """Return the match, output and reference n-gram counts, shaped (3, max_order, lines)."""
    reference_counts = count_ngrams(reference, max_order)
    return np.array(
        [
            count_matches(output, [reference], max_order),
            count_ngrams(output, max_order) * (reference_counts > 0),
            reference_counts,
        ]
    )


def _split_punctuation(text: str) -> str:
    """Split one punctuation mark off each word, as chrF++ does: the last, or else the first."""
    parts = []
    for word in text.split():
        split_index = -1 if word[-1] in string.punctuation else int(word[0] in string.punctuation)
        parts += [word[:split_index], word[split_index:]]
    return " ".join(parts)


def _compute_chrf(sums: Array) -> Array:
    match_counts, output_counts, reference_counts = sums.reshape(3, len(sums) // 3, *sums.shape[1:])
    order_count = ((output_counts > 0) & (reference_counts > 0)).sum(axis=0)
    precision = divide_or_zero(divide_or_zero(match_counts, output_counts).sum(axis=0), order_count)
    recall = divide_or_zero(divide_or_zero(match_counts, reference_counts).sum(axis=0), order_count)
    return 100 * divide_or_zero((1 + _BETA**2) * precision * recall, _BETA**2 * precision + recall)


BLEU = Formula(_compute_bleu, 0.0, 100.0)
CHRF = Formula(_compute_chrf, 0.0, 100.0)
