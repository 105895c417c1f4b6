"""Sampling sentences from a model. `<s>` and `<unk>` are never drawn.

Rejection sampling avoids visiting the whole vocabulary. It draws a history (a suffix of the
context) in proportion to its successors' total mass times its back-off weight, then one of those
successors. The word is rejected if it is also a successor of a longer history, or is outside the
`top_p` nucleus. With `top_k`, at very low temperatures and after repeated rejections, the most
probable words are enumerated instead.

The mass of a word is exp(`log_scale` * log10 probability), with `log_scale` = ln 10 / temperature.
"""

import math
from typing import NamedTuple

import numpy as np

from tallygram.kernels.arrays import Bytes, Float64s, Int64s, WordIds
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import allocate_on_stack, multiply_wrapping
from tallygram.lm.model.layout import NATIVE_CONVENTIONS, sanitize_log10
from tallygram.lm.model.successors import (
    LN10,
    ContextState,
    TopWords,
    compute_log10_prob,
    extend_context,
    find_top_words,
    has_longer_match,
    reset_context,
    sum_higher_ranked_mass,
)
from tallygram.lm.model.trie import MAX_ORDER, BackoffModel, Level
from tallygram.text.vocabulary import BOS, EOS, UNK

_BLOCK_BITS = 4  # Cumulative masses are cached for every 16th n-gram.
_MAX_ATTEMPTS = 64  # Draws per word in `_draw_by_rejection`.
_MAX_NUCLEUS_ATTEMPTS = 8  # Calls of `_draw_by_rejection` to find a word within `top_p`.
_MIN_REJECTION_TEMPERATURE = 0.1  # Below this temperature, unscaled masses could underflow.
_NEGLIGIBLE_MASS = 1e-12


class SamplingOptions(NamedTuple):
    """The validated arguments of `Model.generate`."""

    temperature: float
    top_k: int  # Equals the vocabulary size if top-k filtering is disabled.
    top_p: float
    max_words: int


def allocate_cumulative_masses(model: BackoffModel) -> list[Float64s]:
    """Return a zeroed cache of cumulative masses for each level.

    Entry k is the total mass of the n-grams before index `k << _BLOCK_BITS` with the same history.
    `sample_sentences` fills it on demand, so it is valid for one temperature and one thread.
    """
    return [np.zeros((len(level.words) >> _BLOCK_BITS) + 1) for level in model.levels]


@kernel
def sample_sentences(
    model: BackoffModel,
    cumulative_masses: list[Float64s],
    options: SamplingOptions,
    prompt: WordIds,
    top_words: TopWords,
    rng_state: Int64s,
    sentence_count: int,
    output: WordIds,
) -> int:
    """Write each sentence's words after `prompt`, then `</s>`, and return the token count.

    `top_words` must have capacity for `top_k` words. `rng_state[0]` is updated in place.
    """
    context = ContextState(
        allocate_on_stack(MAX_ORDER, np.int64),
        allocate_on_stack(MAX_ORDER, np.int64),
        allocate_on_stack(MAX_ORDER, np.float64),
    )
    uses_rejection_sampling = (
        options.top_k >= len(model.levels[0].words)
        and options.temperature >= _MIN_REJECTION_TEMPERATURE
    )
    token_count = 0
    for _ in range(sentence_count):
        reset_context(model.levels, context)
        for i in range(len(prompt)):
            extend_context(model.levels, context, prompt[i])
        for _ in range(options.max_words):
            word = (
                _draw_from_nucleus(model.levels, cumulative_masses, context, options, rng_state)
                if uses_rejection_sampling
                else -1
            )
            if word < 0:
                word = _draw_from_top_words(
                    model,
                    context,
                    options,
                    top_words,
                    allocate_on_stack(1, np.uint8)[:0],
                    rng_state,
                )
            if word == EOS:
                break
            output[token_count] = word
            token_count += 1
            extend_context(model.levels, context, word)
        output[token_count] = EOS
        token_count += 1
    return token_count


@inlined
def _draw_from_nucleus(
    levels: list[Level],
    cumulative_masses: list[Float64s],
    context: ContextState,
    options: SamplingOptions,
    rng_state: Int64s,
) -> int:
    """Return a word from the smallest set whose mass reaches `top_p`, or -1 if all draws fail."""
    nucleus_mass = _compute_nucleus_mass(levels, context, options.top_p)
    for _ in range(_MAX_NUCLEUS_ATTEMPTS):
        word = _draw_by_rejection(
            levels, cumulative_masses, context, LN10 / options.temperature, rng_state
        )
        if (
            word < 0
            or options.top_p >= 1
            or sum_higher_ranked_mass(levels, context, word, nucleus_mass) < nucleus_mass
        ):
            return word
    return -1


@kernel
def _draw_by_rejection(
    levels: list[Level],
    cumulative_masses: list[Float64s],
    context: ContextState,
    log_scale: float,
    rng_state: Int64s,
) -> int:
    """Return a word, or -1 if `_MAX_ATTEMPTS` draws were rejected."""
    order_masses, cumulative_order_masses = (
        allocate_on_stack(MAX_ORDER, np.float64),
        allocate_on_stack(MAX_ORDER, np.float64),
    )
    total_mass = 0.0
    for order_index in range(len(levels)):
        start, stop = context.start_indices[order_index], context.stop_indices[order_index]
        order_masses[order_index] = _sum_masses(
            levels[order_index], cumulative_masses[order_index], start, stop, log_scale
        )
        total_mass += order_masses[order_index] * math.exp(
            log_scale * context.log10_backoff_sums[order_index]
        )
        cumulative_order_masses[order_index] = total_mass
    for _ in range(_MAX_ATTEMPTS if 0 < total_mass < math.inf else 0):
        order_index, target_mass = 0, _draw_uniform(rng_state) * total_mass
        while cumulative_order_masses[order_index] <= target_mass and order_index + 1 < len(levels):
            order_index += 1
        level = levels[order_index]
        start = context.start_indices[order_index]
        stop = context.stop_indices[order_index]
        index = _find_by_cumulative_mass(
            level,
            cumulative_masses[order_index],
            start,
            stop,
            log_scale,
            _draw_uniform(rng_state) * order_masses[order_index],
        )
        word = level.words[index] if index < stop else UNK
        if BOS < word < len(levels[0].words) and not has_longer_match(
            levels, context, order_index, word
        ):
            return int(word)
    return -1


@inlined
def _sum_masses(
    level: Level, cumulative_masses: Float64s, start: int, stop: int, log_scale: float
) -> float:
    """Return the mass of the n-grams `start:stop`, using and filling `cumulative_masses`."""
    last_block, total_mass, resume_index = (stop - 1) >> _BLOCK_BITS, 0.0, start
    if last_block << _BLOCK_BITS > start and cumulative_masses[last_block] > 0:
        total_mass, resume_index = cumulative_masses[last_block], last_block << _BLOCK_BITS
    for i in range(resume_index, stop):
        if i > resume_index and i & ((1 << _BLOCK_BITS) - 1) == 0:
            cumulative_masses[i >> _BLOCK_BITS] = total_mass
        total_mass += _compute_mass(level, i, log_scale)
    return total_mass


@inlined
def _find_by_cumulative_mass(
    level: Level,
    cumulative_masses: Float64s,
    start: int,
    stop: int,
    log_scale: float,
    target_mass: float,
) -> int:
    """Return the index at which the cumulative mass exceeds `target_mass`, or `stop`."""
    low, high = start >> _BLOCK_BITS, (stop - 1) >> _BLOCK_BITS
    while low < high:
        middle = (low + high + 1) >> 1
        low, high = (
            (middle, high) if cumulative_masses[middle] <= target_mass else (low, middle - 1)
        )
    index, total_mass = start, 0.0
    if low << _BLOCK_BITS > start:
        index, total_mass = low << _BLOCK_BITS, cumulative_masses[low]
    while index < stop:
        total_mass += _compute_mass(level, index, log_scale)
        if total_mass > target_mass:
            break
        index += 1
    return index


@inlined
def _compute_mass(level: Level, index: int, log_scale: float) -> float:
    """Return the tempered probability of n-gram `index`, or 0 if it ends in `<unk>` or `<s>`."""
    log10_prob = sanitize_log10(level.log10_probs[index], NATIVE_CONVENTIONS)
    return math.exp(log_scale * log10_prob) if level.words[index] > BOS else 0.0


@kernel
def _draw_from_top_words(
    model: BackoffModel,
    context: ContextState,
    options: SamplingOptions,
    top_words: TopWords,
    empty_prefix: Bytes,
    rng_state: Int64s,
) -> int:
    """Draw from the most probable words, or return `</s>` if no word is possible.

    The candidate list grows until it reaches `top_k` or `top_p`, or the remaining mass is
    negligible.
    """
    log_scale, requested_count, kept_count, is_complete = LN10 / options.temperature, 0, 0, False
    nucleus_mass = _compute_nucleus_mass(model.levels, context, options.top_p)
    while not is_complete:
        requested_count = min(max(8 * requested_count, 64), options.top_k)
        candidates = TopWords(
            top_words.words[:requested_count],
            top_words.log10_probs[:requested_count],
            top_words.match_lengths[:requested_count],
        )
        candidate_count = find_top_words(model, context, EOS, empty_prefix, candidates)
        kept_count, covered_mass = 0, 0.0
        while kept_count < candidate_count and (covered_mass < nucleus_mass or kept_count == 0):
            covered_mass += math.exp(LN10 * top_words.log10_probs[kept_count])
            kept_count += 1
        if not kept_count:
            return EOS
        min_relative_mass = math.exp(
            log_scale * (top_words.log10_probs[kept_count - 1] - top_words.log10_probs[0])
        )
        is_complete = (
            kept_count < requested_count
            or requested_count == options.top_k
            or min_relative_mass * options.top_k < _NEGLIGIBLE_MASS
        )
    cumulative_masses = top_words.log10_probs  # Reuse the buffer.
    total_mass, max_log10_prob = 0.0, top_words.log10_probs[0]
    for i in range(kept_count):
        total_mass += math.exp(log_scale * (top_words.log10_probs[i] - max_log10_prob))
        cumulative_masses[i] = total_mass
    index, target_mass = 0, _draw_uniform(rng_state) * total_mass
    while index + 1 < kept_count and cumulative_masses[index] <= target_mass:
        index += 1
    return int(top_words.words[index])


@inlined
def _compute_nucleus_mass(levels: list[Level], context: ContextState, top_p: float) -> float:
    """Return `top_p` times the probability of all words but `<unk>`, or infinity for no limit."""
    if top_p >= 1:
        return math.inf
    return top_p * (1 - math.exp(LN10 * compute_log10_prob(levels, context, UNK)))


@inlined
def _draw_uniform(rng_state: Int64s) -> float:
    """Return a number in [0, 1) from SplitMix64, whose constants are written as signed integers."""
    rng_state[0] = bits = rng_state[0] - 0x61C8864680B583EB
    bits = multiply_wrapping(bits ^ ((bits >> 30) & ((1 << 34) - 1)), -0x40A7B892E31B1A47)
    bits = multiply_wrapping(bits ^ ((bits >> 27) & ((1 << 37) - 1)), -0x6B2FB644ECCEEE15)
    bits ^= (bits >> 31) & ((1 << 33) - 1)
    return float((bits >> 11) & ((1 << 53) - 1)) / (1 << 53)
