"""The union of several models' n-grams, and the probabilities that each model gives to them.

The models are called components. A component's probability of `<unk>` is divided equally among the
words that it lacks and the word types that its `<unk>` replaced in training. In a history, a word
that the component lacks is `<unk>`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tallygram.execution.chunks import compute_in_chunks, map_chunks
from tallygram.execution.paging import allocate_array
from tallygram.kernels.arrays import Float64s, Int32s, Uint32s, WordIds
from tallygram.kernels.kernel import kernel
from tallygram.kernels.primitives import prefetch, select
from tallygram.lm.editing.level_merging import ChildSource, merge_children
from tallygram.lm.model.completion import add_missing_suffixes
from tallygram.lm.model.linked_model import (
    PREFETCH_DISTANCE,
    LinkedLevel,
    NgramLinks,
    compute_links,
    compute_total_masses,
    link_levels,
    slice_links,
)
from tallygram.lm.model.search import MISSING, advance_nodes
from tallygram.lm.model.selection import is_in_longer_ngram
from tallygram.lm.model.trie import BackoffModel, Level, make_search_level
from tallygram.text.scanning import ARPA_SEPARATORS
from tallygram.text.vocabulary import BOS, UNK, Vocabulary, VocabularyBuilder

# The lowest probability that a word contributes to the probability of a history. With zero, a
# history that no component can generate would have undefined mixture weights.
_MIN_HISTORY_WORD_PROB = 1e-20


class Component(NamedTuple):
    model: BackoffModel
    linked_levels: list[LinkedLevel]
    union_word_ids: WordIds  # The id in the union of each of the model's words.
    unk_type_count: int  # The number of word types that `<unk>` replaced in training.
    # By order, the index in the model's trie level of each n-gram of the union, or `MISSING`.
    nodes: list[Uint32s]


class ModelUnion(NamedTuple):
    """A trie of every component's n-grams and their suffixes. It stores no probabilities."""

    vocabulary: Vocabulary
    levels: list[Level]
    links: list[NgramLinks]


class ComponentLevel(NamedTuple):
    """One component's values for the n-grams of one order of the union."""

    probs: Float64s  # For each n-gram.
    total_masses: Float64s  # For each history, the sum of its distribution.
    # For each history, the natural logarithm of its probability by the chain rule. It may be empty.
    log_history_probs: Float64s


def build_union(
    models: list[BackoffModel], unk_type_counts: list[int], thread_count: int
) -> tuple[ModelUnion, list[Component]]:
    """Return the union of `models`, and the models in the form that `evaluate_component` takes."""
    builder, components = VocabularyBuilder(), []
    for input_model, unk_type_count in zip(models, unk_type_counts, strict=True):
        model = add_missing_suffixes(input_model, thread_count)
        union_word_ids = builder.add_words(model.vocabulary.word_bytes).view(np.uint32)
        linked_levels = link_levels(model.levels, thread_count)
        components.append(Component(model, linked_levels, union_word_ids, unk_type_count, []))
    vocabulary = builder.build_vocabulary()
    levels = _build_union_trie(components, vocabulary.size, thread_count)
    return ModelUnion(vocabulary, levels, compute_links(levels, thread_count)), components


def evaluate_component(
    union: ModelUnion, component: Component, thread_count: int, *, with_history_probs: bool
) -> Iterator[ComponentLevel]:
    """Yield the component's values for each order of `union`, starting with unigrams."""
    model, linked_levels, _, unk_type_count, exact_nodes = component
    has_unk_ngrams = is_in_longer_ngram(model, UNK)
    # For each word of the union, its id in the component; negative if it is absent.
    lookup_ids: Int32s = model.vocabulary.look_up_words(
        union.vocabulary.word_bytes, ARPA_SEPARATORS
    )
    component_word_ids = np.maximum(lookup_ids, UNK).astype(np.uint32)
    component_totals = compute_total_masses(linked_levels, thread_count)
    unk_fraction = compute_unk_fraction(model, unk_type_count, union.vocabulary.size)
    # For each word of the union, its fraction of the probability of the component's word.
    word_fractions = np.where(lookup_ids >= 0, 1.0, unk_fraction)
    word_fractions[UNK] = unk_type_count * unk_fraction

    def evaluate_order(
        order_index: int, history_nodes: Uint32s, lower: ComponentLevel
    ) -> tuple[Uint32s, ComponentLevel]:
        """Return the component's node for each n-gram of one order of the union, and its values."""
        level, links = union.levels[order_index], union.links[order_index]
        history_links, history_count = union.links[order_index - 1], len(history_nodes)
        has_order = order_index < model.order

        def compute_totals(rows: slice) -> Float64s:
            totals = lower.total_masses.take(history_links.suffixes[rows])
            if has_order:
                _overwrite_found(history_nodes[rows], component_totals[order_index], totals)
            return totals

        def find_backoff_weights(rows: slice) -> Float64s:
            weights = np.ones(rows.stop - rows.start)
            if has_order:
                all_weights = linked_levels[order_index].backoff_weights
                _overwrite_found(history_nodes[rows], all_weights, weights)
            return weights

        def compute_log_history_probs(rows: slice) -> Float64s:
            word_log_probs = np.log(np.maximum(lower.probs[rows], _MIN_HISTORY_WORD_PROB))
            return lower.log_history_probs.take(history_links.parents[rows]) + word_log_probs

        totals = compute_in_chunks(compute_totals, history_count, thread_count)
        weights = compute_in_chunks(find_backoff_weights, history_count, thread_count)
        log_history_probs = compute_in_chunks(
            compute_log_history_probs, history_count if with_history_probs else 0, thread_count
        )
        if with_history_probs and order_index == 1:
            log_history_probs[BOS] = 0.0  # Every sentence starts with it.

        def find_nodes_with_unk(rows: slice) -> Uint32s:
            nodes = history_nodes.take(links.parents[rows])
            advance_nodes(model.levels[order_index], component_word_ids[level.words[rows]], nodes)
            return nodes

        nodes = exact_nodes[order_index]
        if has_order and has_unk_ngrams:
            nodes = compute_in_chunks(find_nodes_with_unk, len(level.words), thread_count)
        probs = allocate_array(len(level.words), np.float64)
        stored_probs = linked_levels[order_index].probs if has_order else np.empty(0)

        def fill_probs(rows: slice) -> None:
            _compute_component_probs(
                LinkedLevel(slice_links(links, rows), probs[rows], weights),
                level.words[rows],
                nodes[rows],
                stored_probs if len(stored_probs) else np.zeros(1),
                word_fractions,
                lower.probs,
            )

        map_chunks(fill_probs, len(probs), thread_count)
        return nodes, ComponentLevel(probs, totals, log_history_probs)

    nodes, probs = component_word_ids, linked_levels[0].probs[component_word_ids] * word_fractions
    result = ComponentLevel(probs, component_totals[0], np.zeros(1 if with_history_probs else 0))
    yield result
    for order_index in range(1, len(union.levels)):
        nodes, result = evaluate_order(order_index, nodes, result)
        yield result


def compute_unk_fraction(model: BackoffModel, unk_type_count: int, union_size: int) -> float:
    """Return the fraction of the probability of `<unk>` for each word that `model` lacks."""
    return 1 / (unk_type_count + union_size - model.vocabulary.size)


def _build_union_trie(
    components: list[Component], vocabulary_size: int, thread_count: int
) -> list[Level]:
    """Return the trie of all components' n-grams, without probabilities. Fill their `nodes`."""
    all_word_ids = np.arange(vocabulary_size, dtype=np.uint32)
    levels = [make_search_level(all_word_ids, np.array([0, vocabulary_size], np.uint32))]
    for component in components:
        component.nodes.append(nodes := np.full(vocabulary_size, MISSING, np.uint32))
        nodes[component.union_word_ids] = np.arange(len(component.union_word_ids))
    for order_index in range(1, max(component.model.order for component in components)):
        sources = [
            ChildSource(
                model.levels[min(order_index, model.order - 1)],
                union_word_ids,
                nodes[-1] if order_index < model.order else np.empty(0, np.uint32),
            )
            for model, _, union_word_ids, _, nodes in components
        ]
        level, all_nodes = merge_children(sources, len(levels[-1].words), thread_count)
        levels.append(level)
        for component, nodes in zip(components, all_nodes, strict=True):
            component.nodes.append(nodes)
    return levels


@kernel
def _overwrite_found(nodes: Uint32s, values: Float64s, result: Float64s) -> None:
    """Set `result[i]` to `values[nodes[i]]`, unless that node is `MISSING`."""
    for i in range(len(nodes) if len(values) else 0):
        is_found = nodes[i] != MISSING
        result[i] = select(is_found, values[select(is_found, nodes[i], 0)], result[i])


@kernel
def _compute_component_probs(
    union_level: LinkedLevel,
    union_words: WordIds,
    nodes: Uint32s,
    component_probs: Float64s,
    word_fractions: Float64s,
    lower_probs: Float64s,
) -> None:
    """Fill `union_level.probs` with one component's probabilities, by the back-off rule.

    `nodes` maps the union's n-grams to `component_probs`, with `MISSING` where it has none.
    No array of probabilities may be empty.
    """
    (parents, suffixes), probs, backoff_weights = union_level
    for i in range(len(probs)):
        prefetch_index = min(i + PREFETCH_DISTANCE, len(probs) - 1)
        prefetch(lower_probs, select(nodes[prefetch_index] == MISSING, suffixes[prefetch_index], 0))
        # Whether an n-gram is stored is unpredictable, so both cases are computed.
        is_stored = nodes[i] != MISSING
        stored_prob = component_probs[select(is_stored, nodes[i], 0)]
        lower_prob = lower_probs[select(is_stored, 0, suffixes[i])]
        probs[i] = select(
            is_stored,
            stored_prob * word_fractions[union_words[i]],
            backoff_weights[parents[i]] * lower_prob,
        )
