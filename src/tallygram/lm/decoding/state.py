"""The arrays of one beam search. They persist between kernel calls, so audio can come in chunks.

A hypothesis is a text together with its last label. Its probability is the sum over the alignments
(one label per frame) that produce it.
"""

from typing import Any, NamedTuple

import numpy as np

from tallygram.kernels.arrays import LOW_32_BITS, Array, Float64s, Int32s, Int64s, get_item_dtype
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import count_leading_zeros
from tallygram.lm.decoding.prefix_table import compute_slot_index
from tallygram.text.vocabulary import BOS

ROOT_NODE = 0  # Starts every path. As a language model token, it is `<s>`.
NO_LABEL = -1

# Indices in `SearchState.counters`.
(
    HYPOTHESIS_COUNT,
    NODE_COUNT,
    FRAME_COUNT,  # Frames of the current utterance so far.
    SOLE_LABEL,  # The previous frame's only candidate label, or `NO_LABEL` if it had several.
    RECOMBINATION_FRAME,  # The value of `FRAME_COUNT` at the last recombination.
    MERGE_GENERATION,  # Marks the valid entries of `SearchState.merge_slots`.
    INPUT_FRAME_INDEX,  # The kernel's next input frame, from which an interrupted call resumes.
    UTTERANCE_INDEX,  # Likewise, the utterance.
    OUTPUT_BYTE_COUNT,
    REQUIRED_HYPOTHESIS_CAPACITY,
    REQUIRED_NODE_CAPACITY,
) = range(_COUNTER_COUNT := 11)

_INITIAL_HYPOTHESIS_CAPACITY = 1 << 9
_INITIAL_NODE_CAPACITY = 1 << 14
_QUERY_CACHE_SIZE = 1 << 12


class Hypotheses(NamedTuple):
    """One row per hypothesis. Acoustic probabilities and weights are relative to the best row."""

    blank_probs: Float64s  # The probability of the alignments that end in a blank.
    label_probs: Float64s  # The probability of those that end in the last label.
    next_label_probs: Float64s  # `label_probs` after the current frame, while it is being summed.
    weights: Float64s  # Proportional to exp(`text_scores` + `lookahead_scores`).
    text_scores: Float64s  # The weighted score of the complete tokens and hotwords.
    lookahead_scores: Float64s  # An estimate of what the incomplete word and hotword will add.
    spelling_log_probs: Float64s  # Of the incomplete word, under the spelling model.
    text_hashes: Int64s
    word_hashes: Int64s  # Of the incomplete word; 0 between words.
    phrase_hashes: Int64s  # Of the suffix of the text that may be the start of a hotword.
    context_hashes: Int64s  # Of the tokens that can affect the next token's probability.
    context_lengths: Int32s  # The number of those tokens.
    context_nodes: Int32s  # The end of the path of language model tokens.
    label_nodes: Int32s  # The end of the path of labels.
    last_labels: Int32s
    word_ids: Int32s  # The id of the incomplete word if it ended here, or `UNK`.
    spelling_ngrams: Int32s  # The spelling model's index of the last characters.


class Nodes(NamedTuple):
    """A tree in which each path from the root is a sequence of labels or of tokens.

    A parent's index is always lower than its child's.
    """

    parents: Int32s
    values: Int32s  # A label, or a token id.
    start_frames: Int32s  # For a label, its range of frames.
    stop_frames: Int32s
    new_indices: Int32s  # Scratch space for `_collect_garbage`.


class QueryCache(NamedTuple):
    """A direct-mapped cache of language model queries."""

    keys: Int64s  # The hash of the context and the token.
    log_probs: Float64s
    context_hashes: Int64s  # Of the context after the token.
    context_lengths: Int32s


class SearchState(NamedTuple):
    counters: Int64s
    log_scale: Float64s  # One item: what to add to the log of a relative acoustic probability.
    # One item: extensions below this fraction of the best hypothesis are skipped before scoring.
    min_extension_prob: Float64s
    hypotheses: Hypotheses
    nodes: Nodes
    query_cache: QueryCache
    # A hash table of hypothesis rows, each stored as `MERGE_GENERATION` << 32 | row.
    merge_slots: Int64s
    row_keys: Int64s  # Each row's key in `merge_slots`.
    row_scores: Float64s  # Each row's rank value during pruning, and its total score at the end.
    row_links: Int32s  # Chains the rows that recombination compares.
    selection_buffer: Float64s
    candidate_labels: Int32s  # The current frame's labels that are worth extending.
    frame_probs: Float64s  # By label, relative to the frame's best. 0 unless it is a candidate.


def allocate_search_state(label_count: int) -> SearchState:
    """Return a state with the initial capacities. The search kernel initializes its contents."""
    return SearchState(
        counters=np.zeros(_COUNTER_COUNT, np.int64),
        log_scale=np.zeros(1),
        min_extension_prob=np.zeros(1),
        nodes=_allocate_columns(Nodes, _INITIAL_NODE_CAPACITY),
        query_cache=_allocate_columns(QueryCache, _QUERY_CACHE_SIZE),
        candidate_labels=np.zeros(label_count, np.int32),
        frame_probs=np.zeros(label_count),
        **_allocate_rows(_INITIAL_HYPOTHESIS_CAPACITY, label_count),
    )


def grow_search_state(state: SearchState) -> SearchState:
    """Return a copy of `state` with the capacities that its counters require."""
    row_count = 1 << int(state.counters[REQUIRED_HYPOTHESIS_CAPACITY]).bit_length()
    node_count = 1 << int(state.counters[REQUIRED_NODE_CAPACITY]).bit_length()
    grown = state
    if row_count > len(state.row_keys):
        grown = grown._replace(**_allocate_rows(row_count, len(state.frame_probs)))
        _copy_columns(state.hypotheses, grown.hypotheses)
    if node_count > len(state.nodes.parents):
        grown = grown._replace(nodes=_allocate_columns(Nodes, node_count))
        _copy_columns(state.nodes, grown.nodes)
    return grown


def _allocate_rows(row_count: int, label_count: int) -> dict[str, Any]:
    """Return the fields of `SearchState` that depend on `row_count`, a power of two."""
    return {
        "hypotheses": _allocate_columns(Hypotheses, row_count),
        "merge_slots": np.zeros(4 * row_count, np.int64),
        "row_keys": np.zeros(row_count, np.int64),
        "row_scores": np.zeros(row_count),
        "row_links": np.zeros(row_count, np.int32),
        "selection_buffer": np.zeros(max(row_count, label_count)),
    }


def _allocate_columns[Columns](columns_class: type[Columns], row_count: int) -> Columns:
    """Return a named tuple of zeroed arrays, each of the dtype that its annotation states."""
    annotations = columns_class.__annotations__.values()
    return columns_class(*(np.zeros(row_count, get_item_dtype(alias)) for alias in annotations))


def _copy_columns(source: tuple[Array, ...], target: tuple[Array, ...]) -> None:
    for source_column, target_column in zip(source, target, strict=True):
        target_column[: len(source_column)] = source_column


@inlined
def start_utterance(state: SearchState) -> None:
    """Make the empty text the only hypothesis."""
    counters, rows = state.counters, state.hypotheses
    counters[HYPOTHESIS_COUNT] = counters[NODE_COUNT] = 1
    counters[FRAME_COUNT] = counters[RECOMBINATION_FRAME] = 0
    counters[SOLE_LABEL] = NO_LABEL
    state.log_scale[0] = state.min_extension_prob[0] = 0.0
    state.nodes.parents[ROOT_NODE], state.nodes.values[ROOT_NODE] = ROOT_NODE, BOS
    rows.blank_probs[0] = rows.weights[0] = 1.0
    rows.label_probs[0] = rows.text_scores[0] = 0.0
    rows.lookahead_scores[0] = rows.spelling_log_probs[0] = 0.0
    rows.text_hashes[0] = rows.word_hashes[0] = rows.phrase_hashes[0] = 0
    rows.context_hashes[0], rows.context_lengths[0] = BOS + 1, 1  # The hash of `<s>` alone.
    rows.context_nodes[0] = rows.label_nodes[0] = ROOT_NODE
    rows.last_labels[0] = NO_LABEL
    rows.word_ids[0] = rows.spelling_ngrams[0] = 0


@inlined
def copy_hypothesis(rows: Hypotheses, source: int, target: int) -> None:
    """Copy every column but `next_label_probs`."""
    rows.blank_probs[target] = rows.blank_probs[source]
    rows.label_probs[target] = rows.label_probs[source]
    rows.weights[target] = rows.weights[source]
    rows.text_scores[target] = rows.text_scores[source]
    rows.lookahead_scores[target] = rows.lookahead_scores[source]
    rows.spelling_log_probs[target] = rows.spelling_log_probs[source]
    rows.text_hashes[target] = rows.text_hashes[source]
    rows.word_hashes[target] = rows.word_hashes[source]
    rows.phrase_hashes[target] = rows.phrase_hashes[source]
    rows.context_hashes[target] = rows.context_hashes[source]
    rows.context_lengths[target] = rows.context_lengths[source]
    rows.context_nodes[target] = rows.context_nodes[source]
    rows.label_nodes[target] = rows.label_nodes[source]
    rows.last_labels[target] = rows.last_labels[source]
    rows.word_ids[target] = rows.word_ids[source]
    rows.spelling_ngrams[target] = rows.spelling_ngrams[source]


@inlined
def add_node(state: SearchState, parent: int, value: int) -> int:
    """Add a child of `parent` at the current frame, and return its index."""
    node, nodes = state.counters[NODE_COUNT], state.nodes
    state.counters[NODE_COUNT] = node + 1
    nodes.parents[node], nodes.values[node] = parent, value
    nodes.start_frames[node] = state.counters[FRAME_COUNT]
    nodes.stop_frames[node] = state.counters[FRAME_COUNT] + 1
    return int(node)


@inlined
def ensure_capacity(state: SearchState, new_row_count: int, new_node_count: int) -> bool:
    """Return whether the new rows and nodes fit. If not, set the counters of required capacity."""
    counters, node_capacity = state.counters, len(state.nodes.parents)
    required_row_count = counters[HYPOTHESIS_COUNT] + new_row_count
    required_node_count = counters[NODE_COUNT] + new_node_count
    if required_node_count > node_capacity:
        rows, row_count = state.hypotheses, counters[HYPOTHESIS_COUNT]
        counters[NODE_COUNT] = _collect_garbage(
            state.nodes,
            counters[NODE_COUNT],
            rows.label_nodes[:row_count],
            rows.context_nodes[:row_count],
        )
        # With half of the nodes free, garbage collection takes amortized constant time per node.
        required_node_count = 2 * (counters[NODE_COUNT] + new_node_count)
    counters[REQUIRED_HYPOTHESIS_CAPACITY] = required_row_count
    counters[REQUIRED_NODE_CAPACITY] = required_node_count
    return bool(required_row_count <= len(state.row_keys) and required_node_count <= node_capacity)


@kernel
def _collect_garbage(
    nodes: Nodes, node_count: int, label_nodes: Int32s, context_nodes: Int32s
) -> int:
    """Keep only the paths to `label_nodes` and `context_nodes`, and return the new node count."""
    is_reachable = new_indices = nodes.new_indices
    for node in range(node_count):
        is_reachable[node] = 0
    for row in range(len(label_nodes)):
        is_reachable[label_nodes[row]] = is_reachable[context_nodes[row]] = 1
    for node in range(node_count - 1, ROOT_NODE, -1):
        is_reachable[nodes.parents[node]] |= is_reachable[node]
    new_indices[ROOT_NODE], kept_count = ROOT_NODE, 1
    for node in range(1, node_count):
        if is_reachable[node]:
            new_indices[node] = kept_count
            nodes.parents[kept_count] = new_indices[nodes.parents[node]]
            nodes.values[kept_count] = nodes.values[node]
            nodes.start_frames[kept_count] = nodes.start_frames[node]
            nodes.stop_frames[kept_count] = nodes.stop_frames[node]
            kept_count += 1
    for row in range(len(label_nodes)):
        label_nodes[row] = new_indices[label_nodes[row]]
        context_nodes[row] = new_indices[context_nodes[row]]
    return kept_count


@inlined
def clear_merge_table(state: SearchState) -> None:
    """Invalidate every entry of `merge_slots`."""
    state.counters[MERGE_GENERATION] += 1


@inlined
def find_or_insert_row(state: SearchState, slot_count: int, key: int, new_row: int) -> int:
    """Return the row with `key`. If there is none, record `new_row` as that row and return it.

    Only the first `slot_count` slots are used, a power of two that exceeds the number of keys.
    """
    generation, slots = state.counters[MERGE_GENERATION] << 32, state.merge_slots
    index = compute_slot_index(key, slot_count)
    while slots[index] & ~LOW_32_BITS == generation:
        if state.row_keys[slots[index] & LOW_32_BITS] == key:
            return int(slots[index] & LOW_32_BITS)
        index = (index + 1) & (slot_count - 1)
    slots[index], state.row_keys[new_row] = generation | new_row, key
    return new_row


@inlined
def count_merge_slots(key_count: int) -> int:
    """Return a power of two from two to four times `key_count`."""
    return 1 << (65 - count_leading_zeros(max(key_count - 1, 1)))
