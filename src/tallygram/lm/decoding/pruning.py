"""The kernels that choose which labels and hypotheses the search keeps."""

import math
from typing import NamedTuple

from tallygram.kernels.arrays import Float64s, Int32s
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import (
    compare_in_range,
    count_trailing_zeros,
    decode_float32,
    encode_float32,
    load_vector,
    select,
)
from tallygram.lm.decoding.prefix_table import extend_hash
from tallygram.lm.decoding.state import (
    FRAME_COUNT,
    HYPOTHESIS_COUNT,
    RECOMBINATION_FRAME,
    SearchState,
    clear_merge_table,
    copy_hypothesis,
    count_merge_slots,
    find_or_insert_row,
)
from tallygram.lm.model.successors import LN10

_VECTOR_LANES = 32
_MAGNITUDE_MASK = (1 << 31) - 1  # A float32 without its sign bit.
_INFINITY_BITS = 0x7F800000
_MIN_FLOAT32 = -3.4028234e38
_END_OF_CHAIN = -1
# `SearchState.min_extension_prob` decays by this factor per pruning while the beam is not full.
_EXTENSION_THRESHOLD_DECAY = 0.9
_MAX_EXTENSION_THRESHOLD = 0.02  # Below 1, so that the best hypothesis is always extended.


class PruningOptions(NamedTuple):
    beam: int  # The maximum number of hypotheses after each frame.
    max_candidate_count: int  # The maximum number of labels per frame.
    label_threshold: float  # Labels this far below the frame's best log probability are skipped.
    min_relative_prob: float  # Hypotheses below this fraction of the best one are dropped.
    # With a full beam, the next frame skips extensions below this multiple of its lowest score.
    extension_factor: float
    recombination_interval: int  # In frames.
    kept_per_state: int  # How many hypotheses of equal state recombination keeps.


@inlined
def find_max_logit(frame: Int32s) -> float:
    """Return the maximum of `frame`, float32s viewed as int32s, or NaN if any is NaN or +inf.

    The comparisons are on integers, which unlike those on floats can be vectorized.
    """
    max_key, max_magnitude = -(1 << 31), 0
    for label in range(len(frame)):
        bits = frame[label]
        # Inverting the magnitude of negative floats makes the integer order match theirs.
        max_key = max(max_key, bits ^ ((bits >> 31) & _MAGNITUDE_MASK))
        max_magnitude = max(max_magnitude, bits & _MAGNITUDE_MASK)
    if max_magnitude > _INFINITY_BITS or max_key == _INFINITY_BITS:
        return math.nan
    return decode_float32(max_key ^ ((max_key >> 31) & _MAGNITUDE_MASK))


@inlined
def select_candidates(
    options: PruningOptions, state: SearchState, frame: Int32s, max_logit: float
) -> int:
    """Fill `state.candidate_labels` with the plausible labels of `frame`; return their count."""
    min_logit = max(max_logit - options.label_threshold, _MIN_FLOAT32)
    # As unsigned integers, the floats of at least `min_logit` are one range of bit patterns.
    low = select(min_logit > 0, encode_float32(min_logit), 0)
    high = select(min_logit > 0, _INFINITY_BITS, encode_float32(min_logit) | (1 << 31))
    labels, count = state.candidate_labels, 0
    for start in range(0, len(frame), _VECTOR_LANES):
        mask = compare_in_range(load_vector(frame, start, _VECTOR_LANES), low, high)
        mask &= (1 << min(len(frame) - start, _VECTOR_LANES)) - 1
        while mask:
            labels[count] = start + count_trailing_zeros(mask)
            count += 1
            mask &= mask - 1
    if count <= options.max_candidate_count:
        return count
    for index in range(count):
        state.selection_buffer[index] = decode_float32(frame[labels[index]])
    min_logit, tie_count = _find_cutoff(state.selection_buffer[:count], options.max_candidate_count)
    kept_count = 0
    for index in range(count):
        labels[kept_count] = label = labels[index]
        logit = decode_float32(frame[label])
        tie_count -= logit == min_logit
        kept_count += (logit > min_logit) | ((logit == min_logit) & (tie_count >= 0))
    return kept_count


@inlined
def prune_hypotheses(options: PruningOptions, state: SearchState, state_has_word: bool) -> None:
    """Drop the hypotheses outside the beam, and rescale the rest so that the best has score 1.

    `state_has_word` is whether a hypothesis's incomplete word can affect its later scores. This
    also updates `state.min_extension_prob`, so that the next frame does not score the many
    extensions that would fall outside a full beam.
    """
    rows, scores, counters = state.hypotheses, state.row_scores, state.counters
    row_count, best_row, best_score = counters[HYPOTHESIS_COUNT], 0, 0.0
    for row in range(row_count):
        scores[row] = score = (rows.blank_probs[row] + rows.label_probs[row]) * rows.weights[row]
        best_row = select(score > best_score, row, best_row)
        best_score = select(score > best_score, score, best_score)
    min_score, tie_count = best_score * options.min_relative_prob, row_count
    if counters[FRAME_COUNT] - counters[RECOMBINATION_FRAME] >= options.recombination_interval:
        counters[RECOMBINATION_FRAME] = counters[FRAME_COUNT]
        _recombine_hypotheses(state, options.kept_per_state, state_has_word)
    extension_threshold = state.min_extension_prob[0] * _EXTENSION_THRESHOLD_DECAY
    if row_count > options.beam:
        selected_count = 0
        for row in range(row_count):
            state.selection_buffer[selected_count] = scores[row]
            selected_count += scores[row] >= min_score
        if selected_count > options.beam:
            min_score, tie_count = _find_cutoff(
                state.selection_buffer[:selected_count], options.beam
            )
            extension_threshold = options.extension_factor * min_score / best_score
    state.min_extension_prob[0] = min(extension_threshold, _MAX_EXTENSION_THRESHOLD)

    best_prob = rows.blank_probs[best_row] + rows.label_probs[best_row]
    prob_scale, weight_scale = 1 / best_prob, 1 / rows.weights[best_row]
    state.log_scale[0] += LN10 * math.log10(best_prob)
    kept_rows, kept_count = state.row_links, 0
    for row in range(row_count):
        kept_rows[kept_count] = row
        is_tie = scores[row] == min_score
        tie_count -= is_tie
        kept_count += (scores[row] > min_score) | (is_tie & (tie_count >= 0) & (min_score > 0))
    for row in range(kept_count):
        if kept_rows[row] != row:
            copy_hypothesis(rows, kept_rows[row], row)
        rows.blank_probs[row] *= prob_scale
        rows.label_probs[row] *= prob_scale
        rows.weights[row] *= weight_scale
    counters[HYPOTHESIS_COUNT] = max(kept_count, 1)


@inlined
def _recombine_hypotheses(state: SearchState, kept_count: int, state_has_word: bool) -> None:
    """Zero the score of each hypothesis that `kept_count` others of the same state outrank.

    The state is what later scores depend on. Without recombination, hypotheses that differ only
    in words outside the model's context would fill the beam.
    """
    rows, scores, next_rows = state.hypotheses, state.row_scores, state.row_links
    row_count = state.counters[HYPOTHESIS_COUNT]
    clear_merge_table(state)
    for row in range(row_count):
        key = extend_hash(rows.context_hashes[row], rows.last_labels[row])
        key = extend_hash(key, select(state_has_word, rows.word_hashes[row], 0))
        key = extend_hash(key, rows.phrase_hashes[row])
        first_row = find_or_insert_row(state, count_merge_slots(row_count), key, row)
        next_rows[row] = _END_OF_CHAIN
        if first_row == row:
            continue
        next_rows[row], next_rows[first_row] = next_rows[first_row], row
        live_count, worst_row, other_row = 0, row, first_row
        while other_row != _END_OF_CHAIN:
            live_count += scores[other_row] > 0
            if 0 < scores[other_row] < scores[worst_row]:
                worst_row = other_row
            other_row = next_rows[other_row]
        if live_count > kept_count:
            scores[worst_row] = 0.0


@kernel
def _find_cutoff(scores: Float64s, kept_count: int) -> tuple[float, int]:
    """Return the least of the `kept_count` largest `scores`, and how many of those equal it.

    This is quickselect, and reorders `scores`.
    """
    start, stop = 0, len(scores)
    while True:
        pivot, equal_start = scores[(start + stop) >> 1], start
        for index in range(start, stop):  # Move the greater scores to the front, without branches.
            score = scores[index]
            scores[index], scores[equal_start] = scores[equal_start], score
            equal_start += score > pivot
        if kept_count <= equal_start:
            stop = equal_start
            continue
        start = equal_start
        for index in range(equal_start, stop):
            score = scores[index]
            scores[index], scores[start] = scores[start], score
            start += not score < pivot
        if kept_count <= start:
            return pivot, kept_count - equal_start
