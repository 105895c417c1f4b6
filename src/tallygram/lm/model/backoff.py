"""The back-off rule on a forward trie, whose children extend an n-gram to the right.

A word's probability is that of the longest matching n-gram, times the back-off weights of all
longer histories.
"""

import math

import numpy as np

from tallygram.execution.threads import map_ranges, split_range
from tallygram.kernels.arrays import Bytes, Float32s, Float64s, Int32s, Text, Uint32s, WordIds
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import (
    allocate_on_stack,
    compare_in_range,
    count_trailing_zeros,
    load_vector,
    select,
)
from tallygram.lm.model import layout
from tallygram.lm.model.layout import (
    NATIVE_CONVENTIONS,
    SEPARATOR_ID,
    get_reset_token,
    sanitize_log10,
)
from tallygram.lm.model.levels import (
    find_child_nodes,
    get_log10_backoff,
    get_log10_prob,
    has_children,
    prefetch_backoff,
    prefetch_prob,
)
from tallygram.lm.model.search import BATCH_SIZE, MISSING
from tallygram.lm.model.trie import LOG10_ZERO, BackoffModel, Level
from tallygram.text.scanning import TEXT_SEPARATORS
from tallygram.text.vocabulary import BOS, UNK, scan_next_words

_HISTORY_BUFFER_SIZE = BATCH_SIZE + 1  # The size of a stack array must be a named constant.


def score_text(
    levels: list[Level], has_all_suffixes: bool, tokens: WordIds, threads: int
) -> Float64s:
    """Return each token's log10 probability, given the preceding tokens back to the last `<s>`."""
    log10_probs = np.empty(len(tokens))
    score_range = _score_range.partial(
        levels, has_all_suffixes, NATIVE_CONVENTIONS, BOS, tokens, log10_probs
    )
    map_ranges(score_range, split_range(len(tokens), 1 << 16), threads)
    return log10_probs


@kernel
def _score_range(
    levels: list[Level],
    has_all_suffixes: bool,
    as_kenlm: bool,
    reset_token: int,
    tokens: WordIds,
    log10_probs: Float64s,
    start: int,
    stop: int,
) -> None:
    """Fill `log10_probs[start:stop]`, in batches that overlap by a full history."""
    batch_log10_probs, match_lengths = (
        allocate_on_stack(BATCH_SIZE, np.float64),
        allocate_on_stack(BATCH_SIZE, np.uint8),
    )
    while start < stop:
        batch_start = max(start - len(levels), 0)
        batch_stop = min(batch_start + BATCH_SIZE, stop)
        _score_batch(
            levels,
            has_all_suffixes,
            as_kenlm,
            reset_token,
            tokens[batch_start:batch_stop],
            batch_log10_probs,
            match_lengths,
        )
        for i in range(start, batch_stop):
            log10_probs[i] = batch_log10_probs[i - batch_start]
        start = batch_stop


@inlined
def _score_ids(
    model: BackoffModel,
    as_kenlm: bool,
    tokens: WordIds,
    log10_probs: Float64s,
    match_lengths: Bytes,
) -> int:
    reset_token = get_reset_token(as_kenlm)
    return _score_batch(
        model.levels,
        model.has_all_suffixes,
        as_kenlm,
        reset_token,
        tokens,
        log10_probs,
        match_lengths,
    )


@inlined
def _read_next_ids(
    model: BackoffModel, text: Text, position: int, starts: Int32s, ids: Int32s
) -> tuple[int, int]:
    return scan_next_words(model.vocabulary, text, position, TEXT_SEPARATORS, starts, ids)


@inlined
def _get_stored_id(model: BackoffModel, token: int) -> int:
    return token


def register_forward_layout[LayoutClass: type](layout_class: LayoutClass) -> LayoutClass:
    """Register the `Layout` functions for a class with the fields of `BackoffModel`.

    Its levels may be of any `TrieLevel` class.
    """
    layout.score_ids.register(layout_class)(_score_ids)
    layout.read_next_ids.register(layout_class)(_read_next_ids)
    layout.get_stored_id.register(layout_class)(_get_stored_id)
    return layout_class


register_forward_layout(BackoffModel)


@kernel
def _score_batch(
    levels: list[Level],
    has_all_suffixes: bool,
    as_kenlm: bool,
    reset_token: int,
    tokens: WordIds,
    log10_probs: Float64s,
    match_lengths: Bytes,
) -> int:
    """Implement `score_ids`. All tokens advance together, one order at a time.

    `reset_token` is scored without a history.
    """
    token_count, context_length = len(tokens), 0
    # The longest n-gram found that ends at each token.
    longest_nodes = allocate_on_stack(BATCH_SIZE, np.uint32)
    # The n-gram that ends just before each token.
    histories = allocate_on_stack(_HISTORY_BUFFER_SIZE, np.uint32)
    nodes, pending_indices = (
        allocate_on_stack(BATCH_SIZE, np.uint32),
        allocate_on_stack(BATCH_SIZE, np.int32),
    )
    keys = allocate_on_stack(BATCH_SIZE, np.uint32)  # Each token's search key in the next level.
    histories[0] = MISSING
    for i in range(token_count):
        longest_nodes[i] = select(tokens[i] == SEPARATOR_ID, UNK, tokens[i])
        histories[i + 1] = tokens[i]
        keys[i], match_lengths[i], log10_probs[i] = tokens[i], 1, 0.0

    # To hide memory latency, back-off weights are prefetched after one search and added after the
    # next.
    history_level, pending_count = levels[0], 0
    pending_histories = allocate_on_stack(BATCH_SIZE, np.uint32)
    for length in range(2, len(levels) + 1):
        if as_kenlm and _is_relevant_history(
            levels[length - 2], levels[length - 1], histories[token_count]
        ):
            context_length = length - 1
        for i in range(token_count):
            is_suffix_missing = (has_all_suffixes != 0) & (histories[i + 1] == MISSING)
            nodes[i] = select(is_suffix_missing | (tokens[i] == reset_token), MISSING, histories[i])
        find_child_nodes(levels[length - 1], keys, nodes[:token_count])

        _add_backoffs(
            history_level, as_kenlm, pending_histories, pending_indices[:pending_count], log10_probs
        )
        history_level, pending_count = levels[length - 2], 0
        # Find, 64 at a time, the tokens whose history matched but whose n-gram did not.
        for start in range(0, token_count, 64):
            unmatched_mask = compare_in_range(load_vector(nodes, start, 64), MISSING, MISSING)
            unmatched_mask &= ~compare_in_range(load_vector(histories, start, 64), MISSING, MISSING)
            unmatched_mask &= select(token_count - start < 64, (1 << (token_count - start)) - 1, -1)
            while unmatched_mask:
                pending_indices[pending_count] = i = start + count_trailing_zeros(unmatched_mask)
                pending_histories[pending_count] = histories[i]
                prefetch_backoff(history_level, histories[i])
                pending_count += 1
                unmatched_mask &= unmatched_mask - 1  # Clear the lowest set bit.

        is_any_found = False
        for i in range(token_count):
            is_found = nodes[i] != MISSING
            longest_nodes[i] = select(is_found, nodes[i], longest_nodes[i])
            match_lengths[i] = select(is_found, length, match_lengths[i])
            log10_probs[i] = select(is_found, 0.0, log10_probs[i])
            histories[i + 1] = nodes[i]
            is_any_found |= is_found
        if not is_any_found:
            break

    for i in range(len(tokens)):
        prefetch_prob(levels[match_lengths[i] - 1], longest_nodes[i])
    _add_backoffs(
        history_level, as_kenlm, pending_histories, pending_indices[:pending_count], log10_probs
    )
    for i in range(len(tokens)):
        log10_probs[i] += sanitize_log10(
            get_log10_prob(levels[match_lengths[i] - 1], longest_nodes[i]), as_kenlm
        )
    return context_length


@inlined
def _add_backoffs(
    level: Level, as_kenlm: bool, nodes: Uint32s, token_indices: Int32s, log10_probs: Float64s
) -> None:
    """Add the log10 back-off weight of `nodes[j]` to `log10_probs[token_indices[j]]`."""
    for j in range(len(token_indices)):
        log10_probs[token_indices[j]] += sanitize_log10(
            get_log10_backoff(level, nodes[j]), as_kenlm
        )


@inlined
def _is_relevant_history(level: Level, next_level: Level, node: int) -> bool:
    """Return whether the n-gram `node`, as a history, changes any word's probability."""
    return node != MISSING and (
        get_log10_backoff(level, node) != 0 or has_children(next_level, node)
    )


def score_ngrams(levels: list[Level], columns: list[WordIds], as_kenlm: bool) -> Float64s:
    """Return the log10 probability of each n-gram's last word, given its other words.

    `columns[k]` holds the n-grams' k-th words. The n-grams need not be in the model, and `<s>`
    does not reset the history. Unless `as_kenlm`, a stored -99 or less means probability 0.
    """
    length = len(columns)
    tokens = np.stack(columns, axis=1).reshape(-1)
    log10_probs = np.empty(len(tokens))
    has_all_suffixes = False  # Always safe: it only disables a shortcut.
    # The n-grams are concatenated in `tokens`. Using only `length` levels limits each last word's
    # history to its own n-gram.
    _score_range(
        levels[:length],
        has_all_suffixes,
        as_kenlm,
        SEPARATOR_ID,
        tokens,
        log10_probs,
        0,
        len(tokens),
    )
    return log10_probs[length - 1 :: length]


def convert_to_linear(log10_values: Float32s | Float64s) -> Float64s:
    """Return 10 to the power of each value, and 0 for values of `LOG10_ZERO` or less."""
    with np.errstate(over="ignore", invalid="ignore"):
        linear_values: Float64s = np.exp(np.multiply(log10_values, math.log(10), dtype=np.float64))
    linear_values[~(log10_values > LOG10_ZERO)] = 0.0
    return linear_values
