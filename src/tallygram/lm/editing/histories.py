"""The probability of each history, which weights the cost of pruning its n-grams.

`compute_chain_rule_probs` and `compute_stationary_probs` each return one array per history length,
starting with the empty history.
"""

from functools import partial

import numpy as np

from tallygram.execution.chunks import compute_in_chunks, map_chunks
from tallygram.execution.paging import allocate_array
from tallygram.files import progress
from tallygram.kernels.arrays import Float64s, Uint32s, WordIds
from tallygram.kernels.kernel import kernel
from tallygram.kernels.primitives import prefetch, select
from tallygram.lm.model.linked_model import PREFETCH_DISTANCE, LinkedLevel, scatter_in_parallel
from tallygram.lm.model.trie import Level
from tallygram.text.vocabulary import BOS, EOS

_EXTRA_ITERATIONS = 4  # Power iterations after those needed to reach the longest histories.


def compute_chain_rule_probs(
    linked_levels: list[LinkedLevel], thread_count: int = 1
) -> list[Float64s]:
    """Return SRILM's estimate: the product of the model's probabilities of the history's words."""
    history_probs = [np.ones(1), _compute_unigram_history_probs(linked_levels)]

    def extend_histories(level: LinkedLevel, rows: slice) -> Float64s:
        return history_probs[-1].take(level.links.parents[rows]) * level.probs[rows]

    for level in linked_levels[1:-1]:
        history_probs.append(
            compute_in_chunks(partial(extend_histories, level), len(level.probs), thread_count)
        )
    return history_probs


def compute_stationary_probs(
    linked_levels: list[LinkedLevel], trie_levels: list[Level], thread_count: int
) -> list[Float64s]:
    """Return the frequency of each history in text sampled from the model, by power iteration.

    The lower orders of Kneser-Ney do not estimate that frequency, so the chain rule is biased.
    """
    chain = _MarkovChain(linked_levels, trie_levels, thread_count)
    iteration_count = len(linked_levels) + _EXTRA_ITERATIONS
    with progress.track_task("Weighing histories", iteration_count) as advance:
        for iteration in range(iteration_count):
            chain.apply_transition(max_length=iteration + 1)
            advance(1)
    return chain.convert_to_history_probs()


def _compute_unigram_history_probs(linked_levels: list[LinkedLevel]) -> Float64s:
    """Return the unigram probabilities, with that of `</s>` moved to `<s>`."""
    probs = linked_levels[0].probs.copy()
    probs[BOS], probs[EOS] = probs[EOS], 0.0
    return probs


class _MarkovChain:
    """A distribution over states. A state is the longest stored history that matches the text."""

    def __init__(
        self, levels: list[LinkedLevel], trie_levels: list[Level], thread_count: int
    ) -> None:
        self._levels, self._trie_levels, self._thread_count = levels, trie_levels, thread_count
        # Each list has one array per history length.
        state_counts = [len(level.backoff_weights) for level in levels]
        self._state_probs = [allocate_array(count, np.float64) for count in state_counts]
        self._state_probs[1][:] = _compute_unigram_history_probs(levels)
        # For each state hw (history h, then word w), the mass that backed off to h from longer
        # histories with an explicit n-gram for w. That mass cannot generate w at h. The array of
        # the longest states interleaves a second value: the mass of the top-order n-grams whose
        # suffix is hw. All values are zero between transitions.
        self._extension_masses = [
            allocate_array(count, np.float64)
            for count in (*state_counts[:-1], 2 * state_counts[-1])
        ]

    def apply_transition(self, max_length: int) -> None:
        """Advance by one word. No state that is longer than `max_length` has any mass yet.

        Histories are processed from the longest, and the mass that backs off from each is added to
        its suffix.
        """
        top_length, end_mass = len(self._levels) - 1, 0.0
        if max_length >= top_length:
            self._sum_extensions(top_length)
        for length in range(min(max_length + 1, top_length), 0, -1):
            if length <= max_length:
                self._add_to_suffixes(length, self._levels[length].backoff_weights)
            if length > 1:
                self._sum_extensions(length - 1)
            end_mass += self._update_states(length)
        self._state_probs[0][0] = 0.0
        self._state_probs[1][BOS] += end_mass  # After `</s>`, the chain restarts at `<s>`.

    def convert_to_history_probs(self) -> list[Float64s]:
        """Return the probability of each history, which overwrites the distribution."""
        # A history also occurs whenever a longer history that ends with it does.
        for length in range(len(self._levels) - 1, 0, -1):
            self._add_to_suffixes(length, np.empty(0))
        total = float(self._state_probs[0][0]) or 1

        def normalize_chunk(probs: Float64s, rows: slice) -> None:
            probs[rows] /= total

        for probs in self._state_probs:
            map_chunks(partial(normalize_chunk, probs), len(probs), self._thread_count)
        return self._state_probs

    def _add_to_suffixes(self, length: int, weights: Float64s) -> None:
        suffixes = self._levels[length - 1].links.suffixes
        lower_probs, probs = self._state_probs[length - 1 : length + 1]
        scatter = _scatter_add.partial(suffixes, probs, weights, lower_probs)
        scatter_in_parallel(scatter, suffixes, self._thread_count)

    def _sum_extensions(self, length: int) -> None:
        level = self._levels[length]
        scatter = _scatter_extension_masses.partial(
            level,
            self._state_probs[length],
            length == len(self._levels) - 1,
            self._extension_masses[length],
        )
        scatter_in_parallel(scatter, level.links.suffixes, self._thread_count)

    def _update_states(self, length: int) -> float:
        """Advance the probabilities of the states of `length` words. Return the `</s>` mass."""
        history_probs, probs = self._state_probs[length - 1 : length + 1]
        update = _fill_next_probs.partial(
            self._levels[length - 1],
            self._trie_levels[length - 1].words,
            history_probs,
            self._extension_masses[length],
            probs,
        )
        return sum(
            map_chunks(lambda rows: update(rows.start, rows.stop), len(probs), self._thread_count)
        )


@kernel
def _scatter_extension_masses(
    level: LinkedLevel, history_probs: Float64s, is_top_order: bool, masses: Float64s, rows: Uint32s
) -> None:
    """Add the n-grams at `rows` to the `_extension_masses` of their suffixes."""
    parents, suffixes = level.links
    stride = select(is_top_order, 2, 1)
    for j in range(len(rows)):
        prefetch(masses, stride * suffixes[rows[min(j + PREFETCH_DISTANCE, len(rows) - 1)]])
        i = rows[j]
        parent, index = parents[i], stride * suffixes[i]
        masses[index] += history_probs[parent] * level.backoff_weights[parent]
        if is_top_order:
            masses[index + 1] += history_probs[parent] * level.probs[i]


@kernel
def _fill_next_probs(
    level: LinkedLevel,
    words: WordIds,
    history_probs: Float64s,
    extension_masses: Float64s,
    next_probs: Float64s,
    start: int,
    stop: int,
) -> float:
    """Fill `next_probs[start:stop]`, and clear their `extension_masses`.

    A state that ends with `</s>` gets zero. Return the sum of the masses of those states.
    """
    stride, end_mass = select(len(extension_masses) > len(next_probs), 2, 1), 0.0
    for i in range(start, stop):
        history_prob = history_probs[level.links.parents[i]]
        prob = max(history_prob - extension_masses[stride * i], 0.0) * level.probs[i]
        extension_masses[stride * i] = 0.0
        if stride == 2:
            prob += extension_masses[2 * i + 1]
            extension_masses[2 * i + 1] = 0.0
        end_mass += select(words[i] == EOS, prob, 0.0)
        next_probs[i] = select(words[i] == EOS, 0.0, prob)
    return end_mass


@kernel
def _scatter_add(
    indices: Uint32s, values: Float64s, weights: Float64s, sums: Float64s, rows: Uint32s
) -> None:
    """Add `values[i] * weights[i]` to `sums[indices[i]]` for i in `rows`. Empty `weights` are 1."""
    for j in range(len(rows)):
        prefetch(sums, indices[rows[min(j + PREFETCH_DISTANCE, len(rows) - 1)]])
        i = rows[j]
        sums[indices[i]] += values[i] * (weights[i] if len(weights) else 1.0)
