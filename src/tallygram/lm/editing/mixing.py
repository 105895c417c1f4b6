"""Static interpolation: one back-off model with all the n-grams of its component models.

Each n-gram gets the weighted mean of the components' probabilities, and the back-off weights are
recomputed. The weight of component i after history h is proportional to λ_i · P_i(h)^β, where
P_i(h) is the probability that the component gives to h. β = 0 is linear interpolation, and β = 1
is the Bayesian interpolation of Allauzen and Riley (2011).
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tallygram.execution.chunks import compute_in_chunks
from tallygram.execution.paging import allocate_array
from tallygram.files import progress
from tallygram.kernels.arrays import Array, Float32s, Float64s
from tallygram.lm.editing.model_union import (
    Component,
    ComponentLevel,
    build_union,
    evaluate_component,
)
from tallygram.lm.model.linked_model import (
    HistoryChunk,
    LinkedLevel,
    NgramLinks,
    compute_backoff_weights,
    convert_to_log10,
    map_history_chunks,
    sum_explicit_probs,
)
from tallygram.lm.model.trie import LOG10_ZERO, BackoffModel, Level
from tallygram.text.vocabulary import BOS, Vocabulary

_MIN_LOG_WEIGHT = -600.0  # Keeps the product of a weight and a probability from underflowing.


class MixtureWeights(NamedTuple):
    """The parameters that determine each component's weight after each history."""

    weights: Float64s  # The weights after the empty history. They sum to one.
    context_exponent: float = 0.0  # β.
    # Each component's minimum weight after any history. Only the rest depends on the history.
    min_weight: float = 0.0


class MixtureSums(NamedTuple):
    """The union of the components' n-grams, and weighted sums over the components, by order."""

    vocabulary: Vocabulary
    levels: list[Level]
    links: list[NgramLinks]
    probs: list[Float64s]  # For each n-gram.
    total_masses: list[Float64s]  # For each history, the sum of its distribution.


def mix_models(
    models: list[BackoffModel],
    unk_type_counts: list[int],
    weights: MixtureWeights,
    thread_count: int,
) -> BackoffModel:
    """Interpolate `models` with `weights`, and recompute the back-off weights."""
    sums = sum_components(models, unk_type_counts, weights, thread_count)
    levels = _build_normalized_levels(sums, thread_count)
    return BackoffModel(sums.vocabulary, levels, has_all_suffixes=True)


def sum_components(
    models: list[BackoffModel],
    unk_type_counts: list[int],
    weights: MixtureWeights,
    thread_count: int,
) -> MixtureSums:
    """Return the weighted sums, unnormalized: if β > 0, a history's weights need not sum to 1."""
    with progress.track_task("Mixing", len(models) + 2) as advance:
        union, components = build_union(models, unk_type_counts, thread_count)
        advance(1)
        sums = MixtureSums(
            *union,
            probs=[allocate_array(len(level.words), np.float64) for level in union.levels],
            total_masses=_allocate_history_arrays(union.levels),
        )
        exponent = weights.context_exponent
        floor = weights.min_weight if exponent else 0.0
        base_weights = np.maximum(weights.weights - floor, 0.0)
        evaluate = partial(
            evaluate_component, union, thread_count=thread_count, with_history_probs=bool(exponent)
        )
        # The floor is a fraction of each history's sum of weights, which takes an extra pass.
        weight_sums = _allocate_history_arrays(union.levels if floor else [])

        def weigh_histories(base_weight: float, level: ComponentLevel, rows: slice) -> Array:
            """Return λ · P(h)^β for each history at `rows`, or one number if β = 0."""
            log_factors = exponent * level.log_history_probs[rows] if exponent else 0.0
            values: Array = base_weight * np.exp(np.maximum(log_factors, _MIN_LOG_WEIGHT))
            return values

        def add_weights(
            base_weight: float, order_index: int, level: ComponentLevel, chunk: HistoryChunk
        ) -> None:
            values = weigh_histories(base_weight, level, chunk.histories)
            weight_sums[order_index][chunk.histories] += values / base_weights.sum()

        def add_probs(
            base_weight: float, order_index: int, level: ComponentLevel, chunk: HistoryChunk
        ) -> None:
            histories, rows = chunk
            values = weigh_histories(base_weight, level, histories)
            if floor:
                values += floor * weight_sums[order_index][histories]
            sums.total_masses[order_index][histories] += values * level.total_masses[histories]
            if values.ndim:
                values = values.take(union.links[order_index].parents[rows] - histories.start)
            sums.probs[order_index][rows] += values * level.probs[rows]

        def add_component(
            add_chunk: Callable[..., None], component: Component, base_weight: float
        ) -> None:
            for order_index, level in enumerate(evaluate(component)):
                map_history_chunks(
                    partial(add_chunk, base_weight, order_index, level),
                    _view_level(sums, order_index),
                    thread_count,
                )

        for component, base_weight in zip(components if floor else [], base_weights, strict=False):
            add_component(add_weights, component, base_weight)
        for base_weight in base_weights:
            add_component(add_probs, components.pop(0), base_weight)  # `pop` frees its memory.
            advance(1)
    return sums


def _allocate_history_arrays(levels: list[Level]) -> list[Float64s]:
    return [allocate_array(len(level.child_offsets) - 1, np.float64) for level in levels]


def _view_level(sums: MixtureSums, order_index: int) -> LinkedLevel:
    """Return one order of `sums`. Its `backoff_weights` is a placeholder of the right length."""
    return LinkedLevel(
        sums.links[order_index], sums.probs[order_index], sums.total_masses[order_index]
    )


def _build_normalized_levels(sums: MixtureSums, thread_count: int) -> list[Level]:
    """Normalize the probabilities of `sums` in place, and return them with back-off weights."""
    _, union_levels, links, probs, total_masses = sums

    def normalize_probs(order_index: int, rows: slice) -> Float32s:
        values = probs[order_index][rows]
        divisors = total_masses[order_index].take(links[order_index].parents[rows])
        return convert_to_log10(np.divide(values, divisors, out=values, where=divisors > 0), 1.0)

    def fill_backoffs(order_index: int, log10_backoffs: Float32s, chunk: HistoryChunk) -> None:
        masses = sum_explicit_probs(
            _view_level(sums, order_index), probs[order_index - 1], None, chunk
        )
        weights = compute_backoff_weights(*(1 - masses))
        log10_backoffs[chunk.histories] = convert_to_log10(weights, np.inf)

    levels: list[Level] = []
    for order_index, level in enumerate(union_levels):
        log10_probs = compute_in_chunks(
            partial(normalize_probs, order_index), len(level.words), thread_count
        )
        if order_index:
            log10_backoffs = allocate_array(len(levels[-1].words), np.float32)
            map_history_chunks(
                partial(fill_backoffs, order_index, log10_backoffs),
                _view_level(sums, order_index),
                thread_count,
            )
            levels[-1] = levels[-1]._replace(log10_backoffs=log10_backoffs)
        levels.append(level._replace(log10_probs=log10_probs))
    levels[0].log10_probs[BOS] = LOG10_ZERO
    return levels
