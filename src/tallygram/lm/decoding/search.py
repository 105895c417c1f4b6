"""CTC prefix beam search (Hannun et al. 2014), over a batch of utterances or a part of one.

Probabilities are summed in the linear domain, relative to each frame's best label and to the best
hypothesis. So the logits need no softmax, and the inner loop needs no logarithm.
"""

import math

from tallygram.kernels.arrays import Bytes, Int32s, Int64s
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import decode_float32, select
from tallygram.lm.decoding.prefix_table import extend_hash
from tallygram.lm.decoding.pruning import (
    PruningOptions,
    find_max_logit,
    prune_hypotheses,
    select_candidates,
)
from tallygram.lm.decoding.state import (
    FRAME_COUNT,
    HYPOTHESIS_COUNT,
    INPUT_FRAME_INDEX,
    NO_LABEL,
    OUTPUT_BYTE_COUNT,
    ROOT_NODE,
    SOLE_LABEL,
    UTTERANCE_INDEX,
    Nodes,
    SearchState,
    add_node,
    clear_merge_table,
    copy_hypothesis,
    count_merge_slots,
    ensure_capacity,
    find_or_insert_row,
    start_utterance,
)
from tallygram.lm.decoding.text_scores import (
    LABEL_TOKENS,
    LabelTable,
    TextScorer,
    append_label,
    compute_text_hash,
    end_text,
)
from tallygram.lm.model import backoff  # noqa: F401  # Registers `BackoffModel` as a `Layout`.
from tallygram.lm.model.layout import Layout
from tallygram.lm.model.successors import LN10
from tallygram.text.scanning import LF, SPACE

FINISHED, NEEDS_CAPACITY, INVALID_FRAME = range(3)  # The results of `run_search`.

_MAX_SCORE_CHANGE = 200.0  # Per label, so that no weight overflows or becomes 0.
_NODES_PER_ENDING = 2  # The last word and `</s>`.


@kernel
def run_search(
    model: Layout,
    scorer: TextScorer,
    state: SearchState,
    options: PruningOptions,
    logit_bits: Int32s,
    utterance_stops: Int64s,
    output: Bytes,
) -> int:
    """Search the frames from `counters[INPUT_FRAME_INDEX]`, and return why the search stopped.

    `logit_bits` is a flattened float32 array of shape (frame count, label count), and
    `utterance_stops` has the frame index at which each utterance ends. Each one's best text and an
    LF are appended to `output`, unless that is empty. The search of the last utterance can be
    continued by a later call. After `NEEDS_CAPACITY`, call again with a larger state.
    """
    counters, label_count = state.counters, len(state.frame_probs)
    while True:
        if counters[HYPOTHESIS_COUNT] == 0:
            start_utterance(state)
        is_last_utterance = counters[UTTERANCE_INDEX] >= len(utterance_stops) - 1
        stop = len(logit_bits) // label_count
        if not is_last_utterance:
            stop = utterance_stops[counters[UTTERANCE_INDEX]]
        while counters[INPUT_FRAME_INDEX] < stop:
            frame = logit_bits[counters[INPUT_FRAME_INDEX] * label_count :][:label_count]
            max_logit = find_max_logit(frame)
            if not max_logit > -math.inf:
                return INVALID_FRAME
            if not _search_frame(model, scorer, options, state, frame, max_logit):
                return NEEDS_CAPACITY
            state.log_scale[0] += max_logit
            counters[FRAME_COUNT] += 1
            counters[INPUT_FRAME_INDEX] += 1
        if len(utterance_stops) == 0:
            return FINISHED
        row_count = counters[HYPOTHESIS_COUNT]
        if not ensure_capacity(state, row_count, _NODES_PER_ENDING * row_count):
            return NEEDS_CAPACITY
        best_node = state.hypotheses.label_nodes[_end_hypotheses(model, scorer, state)]
        if len(output):
            counters[OUTPUT_BYTE_COUNT] += _write_text(
                scorer.labels, state.nodes, best_node, output[counters[OUTPUT_BYTE_COUNT] :]
            )
        if is_last_utterance:
            return FINISHED
        counters[UTTERANCE_INDEX] += 1
        counters[HYPOTHESIS_COUNT] = 0


@inlined
def _search_frame(
    model: Layout,
    scorer: TextScorer,
    options: PruningOptions,
    state: SearchState,
    frame: Int32s,
    max_logit: float,
) -> bool:
    """Advance the hypotheses by one frame. Return False, and change nothing, if `state` is full."""
    counters, rows, blank = state.counters, state.hypotheses, scorer.labels.blank
    row_count = counters[HYPOTHESIS_COUNT]
    candidates = state.candidate_labels[: select_candidates(options, state, frame, max_logit)]
    sole_label = select(len(candidates) == 1, candidates[0], NO_LABEL)
    # Most frames have a single candidate. If it is a blank or a repeat, no text changes.
    if sole_label == blank:
        for row in range(select(counters[SOLE_LABEL] == blank, 0, row_count)):
            rows.blank_probs[row] += rows.label_probs[row]
            rows.label_probs[row] = 0.0
    elif sole_label != NO_LABEL and sole_label == counters[SOLE_LABEL]:
        for row in range(row_count):
            state.nodes.stop_frames[rows.label_nodes[row]] = counters[FRAME_COUNT] + 1
    else:
        extension_count = row_count * len(candidates)
        node_count = extension_count * scorer.labels.max_nodes_per_label
        if not ensure_capacity(state, extension_count, node_count):
            return False
        for index in range(len(candidates)):
            logit = decode_float32(frame[candidates[index]])
            relative_prob = 1.0 if logit == max_logit else math.exp(logit - max_logit)
            state.frame_probs[candidates[index]] = relative_prob
        _extend_hypotheses(model, scorer, options, state, candidates)
        for index in range(len(candidates)):
            state.frame_probs[candidates[index]] = 0.0
        prune_hypotheses(options, state, scorer.token_mode != LABEL_TOKENS)
    counters[SOLE_LABEL] = sole_label
    return True


@inlined
def _extend_hypotheses(
    model: Layout,
    scorer: TextScorer,
    options: PruningOptions,
    state: SearchState,
    candidates: Int32s,
) -> None:
    """Extend each hypothesis by each candidate, and merge those of equal text and last label."""
    rows, labels, frame_probs = state.hypotheses, scorer.labels, state.frame_probs
    row_count = parent_count = state.counters[HYPOTHESIS_COUNT]
    slot_count = count_merge_slots(parent_count * (len(candidates) + 1))
    clear_merge_table(state)
    for row in range(parent_count):
        last_label = rows.last_labels[row]
        # The empty text has `NO_LABEL`, but also a label probability of 0.
        rows.next_label_probs[row] = rows.label_probs[row] * frame_probs[max(last_label, 0)]
        find_or_insert_row(state, slot_count, extend_hash(rows.text_hashes[row], last_label), row)

    blank_prob = frame_probs[labels.blank]
    min_prob = max(options.min_relative_prob, state.min_extension_prob[0])
    for index in range(len(candidates)):
        label = candidates[index]
        for parent in range(select(label == labels.blank, 0, parent_count)):
            # A label that equals the last one is a new label only after a blank.
            prob = frame_probs[label] * (
                rows.blank_probs[parent]
                + select(rows.last_labels[parent] == label, 0.0, rows.label_probs[parent])
            )
            if not prob * rows.weights[parent] > min_prob:
                continue
            text_hash = compute_text_hash(
                labels, rows.text_hashes[parent], rows.word_hashes[parent], label
            )
            row = find_or_insert_row(state, slot_count, extend_hash(text_hash, label), row_count)
            if row == row_count:
                row_count += 1
                copy_hypothesis(rows, parent, row)
                old_score = rows.text_scores[row] + rows.lookahead_scores[row]
                append_label(model, scorer, state, row, label)
                change = rows.text_scores[row] + rows.lookahead_scores[row] - old_score
                if change != 0:
                    change = min(max(change, -_MAX_SCORE_CHANGE), _MAX_SCORE_CHANGE)
                    rows.weights[row] *= math.exp(change)
                rows.text_hashes[row], rows.last_labels[row] = text_hash, label
                rows.blank_probs[row] = rows.label_probs[row] = rows.next_label_probs[row] = 0.0
            # The most probable alignment determines the frames of the labels.
            total_prob = rows.blank_probs[row] + rows.label_probs[row]
            if prob > rows.next_label_probs[row] + total_prob * blank_prob:
                rows.label_nodes[row] = add_node(state, rows.label_nodes[parent], label)
            rows.next_label_probs[row] += prob

    for row in range(row_count):
        rows.blank_probs[row] = (rows.blank_probs[row] + rows.label_probs[row]) * blank_prob
        rows.label_probs[row] = rows.next_label_probs[row]
    for row in range(parent_count):
        node = select(
            rows.label_probs[row] > rows.blank_probs[row], rows.label_nodes[row], ROOT_NODE
        )
        state.nodes.stop_frames[node] = state.counters[FRAME_COUNT] + 1
    state.counters[HYPOTHESIS_COUNT] = row_count


@inlined
def _end_hypotheses(model: Layout, scorer: TextScorer, state: SearchState) -> int:
    """Score the n hypotheses as complete texts in rows n to 2n, and return the best such row.

    A row's `blank_probs` is its text's probability, and its `row_scores` the total score without
    `log_scale`. That score is -inf if the row was added to another with the same text.
    """
    rows, scores, row_count = state.hypotheses, state.row_scores, state.counters[HYPOTHESIS_COUNT]
    clear_merge_table(state)
    for row in range(row_count, 2 * row_count):
        copy_hypothesis(rows, row - row_count, row)
        end_text(model, scorer, state, row)
        prob = rows.blank_probs[row] + rows.label_probs[row]
        rows.blank_probs[row] = 0.0
        first_row = find_or_insert_row(
            state, count_merge_slots(row_count), rows.text_hashes[row], row
        )
        if prob > rows.blank_probs[first_row]:
            rows.label_nodes[first_row] = rows.label_nodes[row]
        rows.blank_probs[first_row] += prob
    best_row = row_count
    for row in range(row_count, 2 * row_count):
        scores[row] = LN10 * math.log10(rows.blank_probs[row]) + rows.text_scores[row]
        best_row = select(scores[row] > scores[best_row], row, best_row)
    return int(best_row)


@kernel
def _write_text(labels: LabelTable, nodes: Nodes, node: int, output: Bytes) -> int:
    """Write the text of the path to `node` and an LF, and return the byte count.

    Words are separated by single spaces. The text is written backwards, and then reversed.
    """
    length = 0
    while node != ROOT_NODE:
        label, node = nodes.values[node], nodes.parents[node]
        for index in range(labels.output_offsets[label + 1], labels.output_offsets[label], -1):
            output[length] = byte = labels.output_bytes[index - 1]
            length += byte != SPACE or (length > 0 and output[length - 1] != SPACE)
    length -= length > 0 and output[length - 1] == SPACE
    for index in range(length >> 1):
        output[index], output[length - 1 - index] = output[length - 1 - index], output[index]
    output[length] = LF
    return length + 1
