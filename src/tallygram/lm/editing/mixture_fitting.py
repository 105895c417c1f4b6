"""Fitting the weights of a mixture to development text, by maximum likelihood.

A *component* is one of the mixed models. Only tokens that are in some component's vocabulary, with
a non-zero probability, are used. Fitting does not process the models in chunks, so reduce them with
`keep_histories_of_text` first.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
lazy from scipy import optimize

from tallygram.execution.chunks import compute_in_chunks
from tallygram.execution.paging import allocate_array, reserve_working_set
from tallygram.kernels.arrays import Array, Float64s, Mask, Uint32s, WordIds
from tallygram.lm.editing.mixing import MixtureWeights
from tallygram.lm.editing.model_union import (
    Component,
    ModelUnion,
    build_union,
    compute_unk_fraction,
    evaluate_component,
)
from tallygram.lm.model.backoff import convert_to_linear, score_text
from tallygram.lm.model.completion import add_missing_suffixes
from tallygram.lm.model.linked_model import (
    LinkedLevel,
    find_parents,
    reserve_search_bytes,
    sum_explicit_probs,
)
from tallygram.lm.model.search import MISSING, find_ngrams_at_tokens
from tallygram.lm.model.selection import select_ngrams
from tallygram.lm.model.trie import LOG10_ZERO, BackoffModel, Level
from tallygram.text.corpus import Corpus, map_tokens_to_vocabulary
from tallygram.text.vocabulary import BOS, UNK, VocabularyBuilder

_MIN_WEIGHT = 1e-6  # Keeps the probability of every component's words above zero.
_MAX_EM_ITERATIONS = 1000
_EM_TOLERANCE = 1e-6
_MIN_MASS = 1e-15  # A smaller remainder of a sum of probabilities is rounding error.
# The working set of fitting: for each n-gram of a model, and for each token under each model.
_BYTES_PER_NGRAM, _BYTES_PER_TOKEN = 20, 150


class _LikelihoodTerms(NamedTuple):
    """The log-likelihood Σ_t counts[t] · log Σ_i weight_i(history of t) · values[i, t]."""

    log_history_probs: Array  # Shape (component, term).
    values: Array  # Shape (component, term).
    counts: Array  # Shape (term,). Negative for the denominator of a back-off weight.


def fit_linear_weights(
    models: list[BackoffModel],
    unk_type_counts: list[int],
    dev: Corpus,
    min_weight: float,
    thread_count: int,
) -> MixtureWeights:
    """Return weights of at least `min_weight`, fitted by expectation maximization (EM)."""
    ngram_count = sum(sum(model.ngram_counts) for model in models)
    reserve_working_set(
        _BYTES_PER_NGRAM * ngram_count + _BYTES_PER_TOKEN * len(models) * len(dev.tokens),
        "fitting the weights to dev",
    )
    builder = VocabularyBuilder()
    for model in models:
        builder.add_words(model.vocabulary.word_bytes)
    word_ids = np.array([map_tokens_to_vocabulary(model.vocabulary, dev) for model in models])
    probs = np.array(  # Shape (model, token).
        [
            convert_to_linear(
                score_text(model.levels, model.has_all_suffixes, model_ids, thread_count)
            )
            * np.where(model_ids == UNK, compute_unk_fraction(model, type_count, builder.size), 1.0)
            for model, type_count, model_ids in zip(models, unk_type_counts, word_ids, strict=True)
        ]
    )
    probs = probs.compress(_mark_predicted_tokens(word_ids.max(axis=0)) & probs.any(axis=0), axis=1)
    weights = np.full(len(models), 1 / len(models))
    for _ in range(_MAX_EM_ITERATIONS if probs.size else 0):
        mixture_probs = np.einsum("k,kn->n", weights, probs)
        expected_counts = weights * np.einsum("kn,n->k", probs, 1 / mixture_probs)
        previous_weights = weights
        weights = _normalize_with_floor(expected_counts, max(min_weight, _MIN_WEIGHT))
        if np.abs(weights - previous_weights).max() < _EM_TOLERANCE:
            break
    return MixtureWeights(weights, min_weight=min_weight)


def fit_context_weights(
    models: list[BackoffModel],
    unk_type_counts: list[int],
    dev: Corpus,
    linear_weights: MixtureWeights,
    thread_count: int,
) -> MixtureWeights:
    """Return the weights and exponent that maximize the likelihood under the back-off mixture.

    Given history h, the weight of component i is proportional to λ_i · p_i(h)^β, where β is the
    exponent, apart from the floor `linear_weights.min_weight`.

    The search starts at `linear_weights`, so the result is at least as good on `dev`.
    """
    floor = linear_weights.min_weight
    free_weight = 1 - len(models) * floor
    if len(models) == 1 or free_weight < _MIN_WEIGHT:
        return linear_weights
    union, components = build_union(models, unk_type_counts, thread_count)
    tokens = map_tokens_to_vocabulary(union.vocabulary, dev)
    terms = _collect_terms(union, components, tokens, thread_count)
    token_count = max(int(_mark_predicted_tokens(tokens).sum()), 1)

    def compute_loss(parameters: Float64s) -> tuple[float, Float64s]:
        """Return the mean negative log-likelihood and its gradient, for (log λ..., β)."""
        fractions = _compute_softmax(
            parameters[:-1, None] + parameters[-1] * terms.log_history_probs
        )
        mean_values = np.einsum("kn,kn->n", fractions, terms.values)
        sums = free_weight * mean_values + floor * terms.values.sum(axis=0)
        logit_gradients = fractions * (terms.values - mean_values) * (terms.counts / sums)
        exponent_gradient = np.einsum("kn,kn->", logit_gradients, terms.log_history_probs)
        gradient = free_weight * np.append(logit_gradients.sum(axis=1), exponent_gradient)
        return -float((terms.counts * np.log(sums)).sum()) / token_count, -gradient / token_count

    initial_logits = np.log(np.maximum(linear_weights.weights - floor, _MIN_WEIGHT))
    parameters = optimize.minimize(
        compute_loss,
        np.append(initial_logits, 0.0),
        jac=True,
        method="L-BFGS-B",
        bounds=[(np.log(_MIN_WEIGHT), 0.0)] * len(models) + [(0.0, 1.0)],
    ).x
    weights = floor + free_weight * _compute_softmax(parameters[:-1])
    return MixtureWeights(weights, float(parameters[-1]), floor)


def _mark_predicted_tokens(tokens: WordIds) -> Mask:
    """Return a mask of the tokens to fit: all but `<unk>`, `<s>` and a corpus's leading `</s>`."""
    is_predicted: Mask = (tokens != UNK) & (tokens != BOS)
    is_predicted[0] = False
    return is_predicted


def _normalize_with_floor(counts: Float64s, floor: float) -> Float64s:
    """Return the most likely distribution for `counts` among those with no value below `floor`."""
    is_at_floor = np.zeros(len(counts), np.bool_)
    while not is_at_floor.all():
        scale = (1 - floor * is_at_floor.sum()) / counts[~is_at_floor].sum()
        weights = np.where(is_at_floor, floor, scale * counts)
        if weights.min() >= floor:
            return weights
        is_at_floor |= weights < floor
    return np.full(len(counts), 1 / len(counts))


def _compute_softmax(logits: Array) -> Array:
    """Return `exp(logits)`, normalized along the first axis."""
    values: Array = np.exp(logits - logits.max(axis=0))
    values /= values.sum(axis=0)
    return values


def keep_histories_of_text(model: BackoffModel, text: Corpus, thread_count: int) -> BackoffModel:
    """Return `model` with only the n-grams whose history occurs in `text`.

    A mixture of such models gives `text` the same probabilities as a mixture of the full models.
    """
    model = add_missing_suffixes(model, thread_count)
    tokens = map_tokens_to_vocabulary(model.vocabulary, text)
    reserve_search_bytes(model.levels, "finding the histories of dev")
    keep_masks: list[Mask | None] = [None]

    def mark_children(level: Level, history_mask: Mask, rows: slice) -> Mask:
        return history_mask.take(find_parents(level, rows))

    for level, nodes in zip(
        model.levels[1:], find_ngrams_at_tokens(model.levels[:-1], tokens), strict=False
    ):
        occurs_in_text = allocate_array(len(level.child_offsets) - 1, np.bool_)
        occurs_in_text[nodes[nodes != MISSING]] = True
        mark_chunk = partial(mark_children, level, occurs_in_text)
        keep_masks.append(compute_in_chunks(mark_chunk, len(level.words), thread_count))
    return select_ngrams(model, keep_masks, thread_count)


def _collect_terms(
    union: ModelUnion, components: list[Component], tokens: WordIds, thread_count: int
) -> _LikelihoodTerms:
    """Return the log-likelihood of `tokens` under the back-off mixture, as a sum of terms.

    A token's probability is that of its longest stored n-gram, times the back-off weight of each
    longer stored history. Such a weight is the ratio of two sums over the words that are not stored
    after the history h: of p(w | h), and of p(w | h'), where h' is h without its first word. The
    n-gram's probability and both sums are linear in the mixture weights.
    """
    nodes_by_order = find_ngrams_at_tokens(union.levels, tokens)
    match_lengths = sum(nodes != MISSING for nodes in nodes_by_order)
    is_predicted = _mark_predicted_tokens(tokens)
    # For each order: the longest matches, and the histories that back off, each with their counts.
    matches, backoffs = [], [_count_nodes(tokens[:0])]
    for order, nodes in enumerate(nodes_by_order, 1):
        matches.append(_count_nodes(nodes[is_predicted & (match_lengths == order)]))
        backoffs.append(_count_nodes(nodes[:-1][(is_predicted & (match_lengths <= order))[1:]]))

    def evaluate_terms(component: Component) -> Array:
        """Return an array of shape (3, term): the fields of `_LikelihoodTerms` for `component`."""
        parts, lower_level = [], None
        levels = evaluate_component(union, component, thread_count, with_history_probs=True)
        for order_index, level in enumerate(levels):
            links, (nodes, counts) = union.links[order_index], matches[order_index]
            parts.append(
                (level.log_history_probs[links.parents[nodes]], level.probs[nodes], counts)
            )
            if lower_level is not None:
                histories, counts = backoffs[order_index]
                suffixes = union.links[order_index - 1].suffixes[histories]
                # `sum_explicit_probs` uses only the length of the back-off weights.
                linked_level = LinkedLevel(links, level.probs, level.total_masses)
                masses, lower_masses = sum_explicit_probs(linked_level, lower_level.probs)
                for source, indices, explicit_masses, sign in [
                    (level, histories, masses[histories], 1),
                    (lower_level, suffixes, lower_masses[histories], -1),
                ]:
                    remainders = np.maximum(
                        source.total_masses[indices] - explicit_masses, _MIN_MASS
                    )
                    parts.append((source.log_history_probs[indices], remainders, sign * counts))
            lower_level = level
        return np.concatenate(parts, axis=1)

    log_history_probs, values, counts = np.stack(list(map(evaluate_terms, components)), axis=1)
    return _LikelihoodTerms(log_history_probs, np.maximum(values, 10**LOG10_ZERO), counts[0])


def _count_nodes(nodes: Uint32s) -> tuple[Uint32s, Array]:
    """Return the distinct `nodes` other than `MISSING`, and how often each occurs."""
    return np.unique(nodes[nodes != MISSING], return_counts=True)
