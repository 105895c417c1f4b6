"""The successors of a context: the full next-word distribution, or the most probable words.

All reads and writes stay in bounds, even if the model's arrays are corrupt.
"""

import math
from typing import NamedTuple

import numpy as np

from tallygram.kernels.arrays import Float32s, Float64s, Int32s, Int64s, Text, WordIds
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import allocate_on_stack, load_8_bytes, select
from tallygram.lm.model.layout import NATIVE_CONVENTIONS, sanitize_log10
from tallygram.lm.model.trie import MAX_ORDER, BackoffModel, Level
from tallygram.text.vocabulary import BOS, LINE_END, UNK, Vocabulary

LN10 = math.log(10)

_BLOCK_SIZE = 64  # The number of successors per vectorized threshold test.


class ContextState(NamedTuple):
    """A context, with one array element per order index k.

    `start_indices[k]:stop_indices[k]` is the range in level k of the n-grams whose history is the
    context's last k words. The range is empty if that history is not in the model.
    """

    start_indices: Int64s
    stop_indices: Int64s
    # The sum of the log10 back-off weights of the histories longer than k words.
    log10_backoff_sums: Float64s


class TopWords(NamedTuple):
    """Output buffers for the most probable words.

    During the search they form a min-heap, with the lowest-ranked word at index 0.
    """

    words: Int64s
    log10_probs: Float64s
    match_lengths: Int64s


def allocate_top_words(word_count: int) -> TopWords:
    return TopWords(
        np.empty(word_count, np.int64), np.empty(word_count), np.empty(word_count, np.int64)
    )


@kernel
def fill_distributions(
    levels: list[Level], unigram_probs: Float64s, contexts: Int32s, probs: Float64s
) -> None:
    """Fill `probs`, a flattened (context count, vocabulary size) array of probabilities.

    `contexts` holds word ids, negative if unknown, and `LINE_END` after each context.
    """
    state = ContextState(
        allocate_on_stack(MAX_ORDER, np.int64),
        allocate_on_stack(MAX_ORDER, np.int64),
        allocate_on_stack(MAX_ORDER, np.float64),
    )
    reset_context(levels, state)
    vocabulary_size, row_start = len(unigram_probs), 0
    for i in range(len(contexts)):
        if contexts[i] != LINE_END:
            extend_context(levels, state, max(contexts[i], UNK))
            continue
        row = probs[row_start : row_start + vocabulary_size]
        backoff_weight = math.exp(LN10 * state.log10_backoff_sums[0])
        for word in range(vocabulary_size):
            row[word] = backoff_weight * unigram_probs[word]
        for order_index in range(1, len(levels)):
            level = levels[order_index]
            for j in range(state.start_indices[order_index], state.stop_indices[order_index]):
                log10_prob = state.log10_backoff_sums[order_index] + sanitize_log10(
                    level.log10_probs[j], NATIVE_CONVENTIONS
                )
                row[min(level.words[j], vocabulary_size - 1)] = math.exp(LN10 * log10_prob)
        row[BOS], row_start = 0.0, row_start + vocabulary_size
        reset_context(levels, state)


@kernel
def predict_top_words(
    model: BackoffModel, context: WordIds, top_words: TopWords, prefix: Text
) -> int:
    """Run `find_top_words` after the words in `context`, with `<unk>` among the candidates."""
    state = ContextState(
        allocate_on_stack(MAX_ORDER, np.int64),
        allocate_on_stack(MAX_ORDER, np.int64),
        allocate_on_stack(MAX_ORDER, np.float64),
    )
    reset_context(model.levels, state)
    for i in range(len(context)):
        extend_context(model.levels, state, context[i])
    return find_top_words(model, state, UNK, prefix, top_words)


@kernel
def reset_context(levels: list[Level], state: ContextState) -> None:
    """Set `state` to the empty context."""
    for order_index in range(len(levels)):
        state.start_indices[order_index] = state.stop_indices[order_index] = 0
        state.log10_backoff_sums[order_index] = 0.0
    state.stop_indices[0] = len(levels[0].words)


@kernel
def extend_context(levels: list[Level], state: ContextState, word: int) -> None:
    """Append `word` to the context in `state`. `<s>` discards the preceding words."""
    for order_index in range(len(levels) - 1, 0, -1):
        node = word if order_index == 1 else -1
        if order_index > 1 and word != BOS:
            node = _find_child(
                levels[order_index - 1],
                state.start_indices[order_index - 1],
                state.stop_indices[order_index - 1],
                word,
            )
        level, log10_backoff_sum = levels[order_index], state.log10_backoff_sums[order_index]
        state.start_indices[order_index] = state.stop_indices[order_index] = 0
        if node >= 0:
            state.start_indices[order_index] = level.child_offsets[node]
            state.stop_indices[order_index] = min(level.child_offsets[node + 1], len(level.words))
            log10_backoff_sum += sanitize_log10(
                levels[order_index - 1].log10_backoffs[node], NATIVE_CONVENTIONS
            )
        state.log10_backoff_sums[order_index - 1] = log10_backoff_sum


@kernel
def find_top_words(
    model: BackoffModel, state: ContextState, min_word_id: int, prefix: Text, top_words: TopWords
) -> int:
    """Fill `top_words` by descending probability, ties by id, and return the number of words.

    A candidate has a nonzero probability, starts with `prefix`, has an id of at least
    `min_word_id`, and is not `<s>`.
    """
    word_count, threshold = 0, -math.inf
    for order_index in range(len(model.levels) - 1, -1, -1):
        level, log10_backoff_sum = model.levels[order_index], state.log10_backoff_sums[order_index]
        for start in range(
            state.start_indices[order_index], state.stop_indices[order_index], _BLOCK_SIZE
        ):
            block = level.log10_probs[
                start : min(start + _BLOCK_SIZE, state.stop_indices[order_index])
            ]
            for i in range(
                len(block) if _reaches_threshold(block, log10_backoff_sum, threshold) else 0
            ):
                word = level.words[start + i]
                log10_prob = log10_backoff_sum + sanitize_log10(block[i], NATIVE_CONVENTIONS)
                if (
                    log10_prob > -math.inf
                    and (
                        word_count < len(top_words.words)
                        or _ranks_lower(top_words, 0, log10_prob, word)
                    )
                    and min_word_id <= word < len(model.levels[0].words)
                    and word != BOS
                    and _has_prefix(model.vocabulary, word, prefix)
                    and not has_longer_match(model.levels, state, order_index, word)
                ):
                    if word_count < len(top_words.words):
                        _sift_up(top_words, word_count, word, log10_prob, order_index + 1)
                        word_count += 1
                    else:
                        _sift_down(top_words, word_count, word, log10_prob, order_index + 1)
                    threshold = select(
                        word_count == len(top_words.words), top_words.log10_probs[0], threshold
                    )
    # Heapsort: move the lowest-ranked word to the end of the remaining entries.
    for last in range(word_count - 1, 0, -1):
        word, log10_prob, match_length = (
            top_words.words[last],
            top_words.log10_probs[last],
            top_words.match_lengths[last],
        )
        _move_entry(top_words, 0, last)
        _sift_down(top_words, last, word, log10_prob, match_length)
    return word_count


@kernel
def sum_higher_ranked_mass(
    levels: list[Level], state: ContextState, word: int, mass_limit: float
) -> float:
    """Return the total probability of the words that rank above `word`, excluding `<unk>`.

    The ranking is that of `find_top_words`. Summation stops on reaching `mass_limit`.
    """
    threshold, mass = compute_log10_prob(levels, state, word), 0.0
    for order_index in range(len(levels) - 1, -1, -1):
        level, log10_backoff_sum = levels[order_index], state.log10_backoff_sums[order_index]
        for start in range(
            state.start_indices[order_index], state.stop_indices[order_index], _BLOCK_SIZE
        ):
            block = level.log10_probs[
                start : min(start + _BLOCK_SIZE, state.stop_indices[order_index])
            ]
            for i in range(
                len(block) if _reaches_threshold(block, log10_backoff_sum, threshold) else 0
            ):
                other_word = level.words[start + i]
                log10_prob = log10_backoff_sum + sanitize_log10(block[i], NATIVE_CONVENTIONS)
                if (
                    (log10_prob > threshold or (log10_prob == threshold and other_word < word))
                    and other_word > BOS
                    and not has_longer_match(levels, state, order_index, other_word)
                ):
                    mass += math.exp(LN10 * log10_prob)
            if mass >= mass_limit:
                return mass
    return mass


@kernel
def compute_log10_prob(levels: list[Level], state: ContextState, word: int) -> float:
    """Return the log10 probability of `word` after the context in `state`."""
    for order_index in range(len(levels) - 1, -1, -1):
        index = _find_child(
            levels[order_index],
            state.start_indices[order_index],
            state.stop_indices[order_index],
            word,
        )
        if index >= 0:
            log10_prob = sanitize_log10(levels[order_index].log10_probs[index], NATIVE_CONVENTIONS)
            return float(state.log10_backoff_sums[order_index] + log10_prob)
    return -math.inf


@kernel
def has_longer_match(levels: list[Level], state: ContextState, order_index: int, word: int) -> bool:
    """Return whether a level above `order_index` has `word` as a successor of the context."""
    for higher_index in range(order_index + 1, len(levels)):
        if (
            _find_child(
                levels[higher_index],
                state.start_indices[higher_index],
                state.stop_indices[higher_index],
                word,
            )
            >= 0
        ):
            return True
    return False


@inlined
def _reaches_threshold(log10_probs: Float32s, log10_backoff_sum: float, threshold: float) -> bool:
    """Return whether any of `log10_probs`, plus `log10_backoff_sum`, is at least `threshold`.

    The loop has no early exit, which would prevent vectorization.
    """
    reached_count = 0
    for i in range(len(log10_probs)):
        reached_count += log10_probs[i] + log10_backoff_sum >= threshold
    return reached_count > 0


@inlined
def _find_child(level: Level, start: int, stop: int, word: int) -> int:
    """Return the index of `word` in `level.words[start:stop]`, or -1."""
    remaining_count = stop - start
    if remaining_count <= 0:
        return -1
    while remaining_count > 1:
        half = remaining_count >> 1
        start = start + select(level.words[start + half] <= word, half, 0)
        remaining_count = remaining_count - half
    return start if level.words[start] == word else -1


@inlined
def _has_prefix(vocabulary: Vocabulary, word: int, prefix: Text) -> bool:
    """Return whether the bytes of `word` start with `prefix`.

    A space terminates each word's bytes, so a match cannot continue into the next word.
    """
    for i in range(len(prefix)):
        if load_8_bytes(vocabulary.word_bytes, vocabulary.offsets[word] + i) & 0xFF != prefix[i]:
            return False
    return True


@inlined
def _sift_up(
    top_words: TopWords, index: int, word: int, log10_prob: float, match_length: int
) -> None:
    """Add an entry to a heap that has `index` entries."""
    while index and not _ranks_lower(top_words, (index - 1) >> 1, log10_prob, word):
        _move_entry(top_words, (index - 1) >> 1, index)
        index = (index - 1) >> 1
    top_words.words[index] = word
    top_words.log10_probs[index] = log10_prob
    top_words.match_lengths[index] = match_length


@kernel
def _sift_down(
    top_words: TopWords, heap_size: int, word: int, log10_prob: float, match_length: int
) -> None:
    """Replace the root of the heap by a new entry."""
    index, child = 0, 1
    while child < heap_size:
        if child + 1 < heap_size:
            child += _ranks_lower(
                top_words, child + 1, top_words.log10_probs[child], top_words.words[child]
            )
        if not _ranks_lower(top_words, child, log10_prob, word):
            break
        _move_entry(top_words, child, index)
        index, child = child, 2 * child + 1
    top_words.words[index] = word
    top_words.log10_probs[index] = log10_prob
    top_words.match_lengths[index] = match_length


@inlined
def _ranks_lower(top_words: TopWords, index: int, log10_prob: float, word: int) -> bool:
    """Return whether the entry at `index` ranks below `word`."""
    entry_log10_prob = top_words.log10_probs[index]
    return bool(
        (entry_log10_prob < log10_prob)
        | ((entry_log10_prob == log10_prob) & (top_words.words[index] > word))
    )


@inlined
def _move_entry(top_words: TopWords, source: int, target: int) -> None:
    top_words.words[target] = top_words.words[source]
    top_words.match_lengths[target] = top_words.match_lengths[source]
    top_words.log10_probs[target] = top_words.log10_probs[source]
