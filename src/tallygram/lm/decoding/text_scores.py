"""The kernels that append a label to a hypothesis and update the score of its text.

In natural logarithms, the score of a text is

    alpha * ln P(tokens) + beta * token_count - oov_penalty * oov_count
        + hotword_weight * hotword_count

A token is a word, or for a model of characters or subwords, one of those. An out-of-vocabulary
(OOV) token has the probability OOV_RATE * P(<unk> | context) / P(<unk>) * P(its spelling), which
does not depend on how much probability the model's training reserved for `<unk>`.
"""

import math
from typing import NamedTuple

import numpy as np

from tallygram.kernels.arrays import Bytes, Int32s, Int64s
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import allocate_on_stack, multiply_wrapping, select
from tallygram.lm.decoding.prefix_table import (
    PrefixTable,
    compute_slot_index,
    extend_hash,
    look_up_prefix,
)
from tallygram.lm.decoding.spelling import WORD_BOUNDARY, SpellingModel, append_symbol
from tallygram.lm.decoding.state import Nodes, QueryCache, SearchState, add_node
from tallygram.lm.model.layout import NATIVE_CONVENTIONS, Layout, score_ids
from tallygram.lm.model.search import BATCH_SIZE
from tallygram.lm.model.successors import LN10
from tallygram.text.scanning import SPACE
from tallygram.text.vocabulary import EOS, UNK

OOV_RATE = 0.01
MIN_LOG10_PROB = -20.0  # Replaces lower values, so that probability zero cannot empty the beam.

# The bits of `LabelTable.boundaries`. The last is for scripts without spaces, such as Chinese.
STARTS_WORD, ENDS_WORD, MAY_START_HOTWORD = 1, 2, 4
# The ids in `TextScorer.hotwords`: a hotword is complete at the end of a word, or after any label.
SPACED_HOTWORD, UNSPACED_HOTWORD = 1, 2
NO_MODEL, WORD_TOKENS, LABEL_TOKENS = range(3)  # The values of `TextScorer.token_mode`.
NO_TOKEN = -1

_LOG_OOV_RATE = math.log(OOV_RATE)


class LabelTable(NamedTuple):
    """What each label adds to a text. `factors` and `terms` update hashes; see `hash_suffix`."""

    blank: int
    boundaries: Bytes
    output_offsets: Int64s  # Label i prints as `output_bytes[offsets[i] : offsets[i + 1]]`.
    output_bytes: Bytes
    text_factors: Int64s
    text_terms: Int64s
    word_factors: Int64s  # For the label's characters as the model's vocabulary stores them.
    word_terms: Int64s
    symbol_offsets: Int64s  # Delimits `symbols`, like `output_offsets`.
    symbols: Int32s  # Spelling symbols for `WORD_TOKENS`, and token ids for `LABEL_TOKENS`.
    max_nodes_per_label: int  # An upper bound on the nodes that appending one label adds.


class Weights(NamedTuple):
    alpha: float
    beta: float
    oov_penalty: float
    hotword_weight: float


class TextScorer(NamedTuple):
    """Everything but the model's n-grams that determines the score of a text."""

    labels: LabelTable
    token_mode: int
    space_token: int  # The token between two words, or `NO_TOKEN`.
    unk_log_prob: float  # ln P(<unk>), or -inf if the model's vocabulary is closed.
    lexicon: PrefixTable  # Each prefix's value is the ln probability of its best completion.
    spelling: SpellingModel
    hotwords: PrefixTable  # Each prefix's value is the fraction of a hotword that it covers.
    has_hotwords: bool
    weights: Weights


@inlined
def compute_text_hash(labels: LabelTable, text_hash: int, word_hash: int, label: int) -> int:
    """Return the hash of a text after `label`. The text has one space after each complete word."""
    boundaries = labels.boundaries[label]
    ends_previous_word = (boundaries & STARTS_WORD != 0) & (word_hash != 0)
    text_hash = select(ends_previous_word, extend_hash(text_hash, SPACE), text_hash)
    text_hash = multiply_wrapping(text_hash, labels.text_factors[label]) + labels.text_terms[label]
    return select(boundaries & ENDS_WORD, extend_hash(text_hash, SPACE), text_hash)


@inlined
def append_label(
    model: Layout, scorer: TextScorer, state: SearchState, row: int, label: int
) -> None:
    """Update the scores, word and context of `row` for `label`, but not its text hash."""
    labels, rows = scorer.labels, state.hypotheses
    if labels.boundaries[label] & STARTS_WORD and rows.word_hashes[row]:
        _end_word(model, scorer, state, row)
    factor, term = labels.word_factors[label], labels.word_terms[label]
    symbols = labels.symbols[labels.symbol_offsets[label] : labels.symbol_offsets[label + 1]]
    if scorer.token_mode == LABEL_TOKENS:
        # The space is scored with the word after it, because the text may end instead.
        starts_later_word = term != 0 and rows.word_hashes[row] == 0 and rows.text_hashes[row] != 0
        has_space = starts_later_word and scorer.space_token != NO_TOKEN
        for index in range(select(has_space, -1, 0), len(symbols)):
            token = scorer.space_token if index < 0 else symbols[index]
            _append_token(model, scorer, state, row, token, 0.0)
    if term == 0:  # The label has no characters.
        return
    rows.word_hashes[row] = word_hash = multiply_wrapping(rows.word_hashes[row], factor) + term
    lookahead_score = 0.0
    if scorer.token_mode == WORD_TOKENS:
        ngram, spelling_log_prob = rows.spelling_ngrams[row], rows.spelling_log_probs[row]
        for index in range(len(symbols)):
            ngram = append_symbol(scorer.spelling, ngram, symbols[index])
            spelling_log_prob += scorer.spelling.log_probs[ngram]
        rows.spelling_ngrams[row], rows.spelling_log_probs[row] = ngram, spelling_log_prob
        completion_log_prob, rows.word_ids[row] = look_up_prefix(scorer.lexicon, word_hash)
        oov_score = (
            scorer.weights.alpha * (_LOG_OOV_RATE + spelling_log_prob) - scorer.weights.oov_penalty
        )
        # This is NaN if alpha is 0 and no word has the prefix, which selects `oov_score`.
        known_score = scorer.weights.alpha * completion_log_prob
        lookahead_score = scorer.weights.beta + select(
            known_score > oov_score, known_score, oov_score
        )
    if scorer.has_hotwords:
        phrase_hash, fraction = _match_hotword_prefix(
            scorer.hotwords,
            multiply_wrapping(rows.phrase_hashes[row], factor) + term,
            select(labels.boundaries[label] & MAY_START_HOTWORD, term, word_hash),
        )
        rows.phrase_hashes[row] = phrase_hash
        if look_up_prefix(scorer.hotwords, phrase_hash)[1] == UNSPACED_HOTWORD:
            rows.text_scores[row] += scorer.weights.hotword_weight
            fraction = 0.0
        lookahead_score += scorer.weights.hotword_weight * fraction
    rows.lookahead_scores[row] = lookahead_score
    if labels.boundaries[label] & ENDS_WORD:
        _end_word(model, scorer, state, row)


@inlined
def end_text(model: Layout, scorer: TextScorer, state: SearchState, row: int) -> None:
    """Complete the last word of `row`, and score `</s>`."""
    rows = state.hypotheses
    if rows.word_hashes[row]:
        rows.text_hashes[row] = extend_hash(rows.text_hashes[row], SPACE)
        _end_word(model, scorer, state, row)
    if scorer.token_mode != NO_MODEL:
        rows.text_scores[row] += scorer.weights.alpha * _advance_context(model, state, row, EOS)


@inlined
def _end_word(model: Layout, scorer: TextScorer, state: SearchState, row: int) -> None:
    """Replace the lookahead score of the incomplete word of `row` by its actual score."""
    rows = state.hypotheses
    if scorer.token_mode == WORD_TOKENS:
        ngram = append_symbol(scorer.spelling, rows.spelling_ngrams[row], WORD_BOUNDARY)
        spelling_log_prob = rows.spelling_log_probs[row] + scorer.spelling.log_probs[ngram]
        _append_token(model, scorer, state, row, rows.word_ids[row], spelling_log_prob)
    rows.lookahead_scores[row] = rows.spelling_log_probs[row] = 0.0
    if scorer.has_hotwords:
        hotwords = scorer.hotwords
        phrase_hash, word_hash = rows.phrase_hashes[row], rows.word_hashes[row]
        if (
            look_up_prefix(hotwords, phrase_hash)[1] == SPACED_HOTWORD
            or look_up_prefix(hotwords, word_hash)[1] == SPACED_HOTWORD
        ):
            rows.text_scores[row] += scorer.weights.hotword_weight
        phrase_hash, fraction = _match_hotword_prefix(
            hotwords, extend_hash(phrase_hash, SPACE), extend_hash(word_hash, SPACE)
        )
        rows.phrase_hashes[row] = select(fraction > 0, phrase_hash, 0)
        rows.lookahead_scores[row] = scorer.weights.hotword_weight * fraction
    rows.word_hashes[row] = rows.word_ids[row] = rows.spelling_ngrams[row] = 0


@inlined
def _match_hotword_prefix(
    hotwords: PrefixTable, phrase_hash: int, suffix_hash: int
) -> tuple[int, float]:
    """Return `phrase_hash` if a hotword starts with it, else `suffix_hash`, and its table value."""
    fraction = look_up_prefix(hotwords, phrase_hash)[0]
    if fraction > 0:
        return phrase_hash, fraction
    return suffix_hash, max(look_up_prefix(hotwords, suffix_hash)[0], 0.0)


@inlined
def _append_token(
    model: Layout,
    scorer: TextScorer,
    state: SearchState,
    row: int,
    token: int,
    spelling_log_prob: float,
) -> None:
    """Add the score of `token` to `row`. `spelling_log_prob` applies only if it is `UNK`."""
    log_prob = _advance_context(model, state, row, token)
    context_log_ratio = select(scorer.unk_log_prob > -math.inf, log_prob - scorer.unk_log_prob, 0.0)
    oov_log_prob = _LOG_OOV_RATE + context_log_ratio + spelling_log_prob
    state.hypotheses.text_scores[row] += scorer.weights.beta + select(
        token == UNK,
        scorer.weights.alpha * oov_log_prob - scorer.weights.oov_penalty,
        scorer.weights.alpha * log_prob,
    )


@inlined
def _advance_context(model: Layout, state: SearchState, row: int, token: int) -> float:
    """Append `token` to the context of `row`, and return its natural-log probability."""
    rows, cache = state.hypotheses, state.query_cache
    key = extend_hash(rows.context_hashes[row], token)
    index = compute_slot_index(key, len(cache.keys))
    node = add_node(state, rows.context_nodes[row], token)
    if cache.keys[index] != key:
        cache.keys[index] = key
        _query_model(model, state.nodes, node, rows.context_lengths[row] + 1, cache, index)
    rows.context_nodes[row] = node
    rows.context_hashes[row] = cache.context_hashes[index]
    rows.context_lengths[row] = cache.context_lengths[index]
    return float(cache.log_probs[index])


@kernel
def _query_model(
    model: Layout, nodes: Nodes, node: int, token_count: int, cache: QueryCache, cache_index: int
) -> None:
    """Score the last of the `token_count` tokens that end at `node`, and cache the result."""
    tokens = allocate_on_stack(BATCH_SIZE, np.uint32)
    log10_probs = allocate_on_stack(BATCH_SIZE, np.float64)
    match_lengths = allocate_on_stack(BATCH_SIZE, np.uint8)
    for index in range(token_count - 1, -1, -1):
        tokens[index], node = nodes.values[node], nodes.parents[node]
    score_ids(model, NATIVE_CONVENTIONS, tokens[:token_count], log10_probs, match_lengths)
    context_length, context_hash = min(match_lengths[token_count - 1], len(model.levels) - 1), 0
    for index in range(token_count - context_length, token_count):
        context_hash = extend_hash(context_hash, tokens[index])
    cache.log_probs[cache_index] = LN10 * max(log10_probs[token_count - 1], MIN_LOG10_PROB)
    cache.context_hashes[cache_index] = context_hash
    cache.context_lengths[cache_index] = context_length
