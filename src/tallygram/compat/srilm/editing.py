"""Mixing, renormalizing and pruning by SRILM's rules.

SRILM may omit an n-gram's suffix, whereas the library's mixer and pruner need every suffix. So the
editor adds the missing ones with their backed-off probabilities, and masks the *explicit* n-grams:
those that SRILM would store.
"""

from collections.abc import Sequence

import numpy as np

from tallygram.compat.srilm.models import SrilmModel, select_explicit_ngrams
from tallygram.kernels.arrays import Float32s, Mask
from tallygram.lm.editing.histories import compute_chain_rule_probs
from tallygram.lm.editing.mixing import MixtureWeights, sum_components
from tallygram.lm.editing.pruning import compute_costs, mark_srilm_histories
from tallygram.lm.model.backoff import convert_to_linear
from tallygram.lm.model.completion import add_missing_suffixes
from tallygram.lm.model.linked_model import (
    LinkedLevel,
    compute_links,
    convert_to_log10,
    descend_to_children,
    link_levels,
    sum_explicit_probs,
)
from tallygram.lm.model.trie import LOG10_ZERO, BackoffModel
from tallygram.lm.training.smoothing.interpolation import (
    add_srilm_unigram_leftover,
    compute_srilm_backoff_weights,
)
from tallygram.text.vocabulary import BOS


class ModelEditor:
    """A model with every suffix, and the mask of each order's explicit n-grams.

    Args:
        trie: The model, which must have every suffix.
        sources: Models with the same vocabulary. Their n-grams are the explicit ones.
        event_mask: The words that may receive leftover unigram mass, indexed by word id.
    """

    def __init__(
        self, trie: BackoffModel, sources: Sequence[SrilmModel], event_mask: Mask, thread_count: int
    ) -> None:
        self._vocabulary, self._levels = trie.vocabulary, list(trie.levels)
        self._event_mask, self._thread_count = event_mask, thread_count
        self._links = compute_links(self._levels, thread_count)
        self._masks = [np.zeros(len(level.words), np.bool_) for level in self._levels]
        for source in sources:
            self._mark_explicit(source)
        mark_srilm_histories(self._links, self._masks)

    @classmethod
    def from_model(cls, model: SrilmModel, event_mask: Mask, thread_count: int) -> ModelEditor:
        """Return an editor of `model`."""
        return cls(
            add_missing_suffixes(model.trie, thread_count), [model], event_mask, thread_count
        )

    @classmethod
    def from_mixture(
        cls,
        models: Sequence[SrilmModel],
        weights: Sequence[float],
        event_mask: Mask,
        thread_count: int,
    ) -> ModelEditor:
        """Return an editor of the static mixture of `models`, which have the same vocabulary."""
        # With one vocabulary no model lacks a word, so `<unk>` is not divided among other words.
        sums = sum_components(
            [model.trie for model in models],
            unk_type_counts=[1] * len(models),
            weights=MixtureWeights(np.divide(weights, sum(weights))),
            thread_count=thread_count,
        )
        levels = [
            level._replace(log10_probs=convert_to_log10(probs, maximum=1.0))
            for level, probs in zip(sums.levels, sums.probs, strict=True)
        ]
        trie = BackoffModel(sums.vocabulary, levels, has_all_suffixes=True)
        del sums
        editor = cls(trie, models, event_mask, thread_count)
        editor.renormalize()
        return editor

    def build_model(self) -> SrilmModel:
        """Return the explicit n-grams, with any of their histories that were removed."""
        trie = BackoffModel(self._vocabulary, self._levels, has_all_suffixes=True)
        return select_explicit_ngrams(trie, self._links, self._masks, self._thread_count)

    def renormalize(self) -> None:
        """Distribute any leftover unigram mass, and then recompute the back-off weights."""
        levels = self._levels
        lower_probs = convert_to_linear(levels[0].log10_probs)
        lower_probs[BOS] = 0.0
        add_srilm_unigram_leftover(lower_probs, self._event_mask)
        levels[0] = levels[0]._replace(log10_probs=convert_to_log10(lower_probs, maximum=1.0))
        self._masks[0] |= self._event_mask
        for order_index in range(1, len(levels)):
            level, links, mask = (
                levels[order_index],
                self._links[order_index],
                self._masks[order_index],
            )
            probs = convert_to_linear(level.log10_probs)
            unit_weights = np.ones(len(lower_probs))
            sums = sum_explicit_probs(LinkedLevel(links, probs, unit_weights), lower_probs, mask)
            weights, scales = compute_srilm_backoff_weights(*sums)
            if (scales != 1).any():
                probs *= scales[links.parents]
                level = level._replace(log10_probs=convert_to_log10(probs, maximum=1.0))
            log10_backoffs = convert_to_log10(weights, maximum=np.inf)
            levels[order_index - 1] = levels[order_index - 1]._replace(
                log10_backoffs=log10_backoffs
            )
            levels[order_index] = level
            self._update_implicit_ngrams(
                order_index, self._compute_backed_off_log10_probs(order_index)
            )
            probs[~mask] = convert_to_linear(levels[order_index].log10_probs[~mask])
            lower_probs = probs

    def prune_by_entropy(self, threshold: float, min_order: int) -> None:
        """Remove the n-grams from `min_order` up that lower perplexity by less than `threshold`."""
        if len(self._levels) > 1:
            linked_levels = link_levels(self._levels, self._thread_count)
            history_probs = compute_chain_rule_probs(linked_levels)
            costs = compute_costs(linked_levels, history_probs, self._thread_count, self._masks)
            for mask, level_costs in list(zip(self._masks, costs, strict=True))[min_order - 1 :]:
                mask &= level_costs >= np.log10(1 + threshold)
            mark_srilm_histories(self._links, self._masks)
        self.renormalize()

    def prune_low_probs(self) -> None:
        """Remove the n-grams that are less probable than by backing off, until there are none."""
        is_changed = True
        while is_changed:
            is_changed = False
            for order_index in range(1, len(self._levels)):
                backed_off_log10_probs = self._compute_backed_off_log10_probs(order_index)
                is_low = self._masks[order_index] & (
                    self._levels[order_index].log10_probs < backed_off_log10_probs
                )
                self._masks[order_index] &= ~is_low
                self._update_implicit_ngrams(order_index, backed_off_log10_probs)
                is_changed |= bool(is_low.any())
            self.renormalize()

    def _compute_backed_off_log10_probs(self, order_index: int) -> Float32s:
        """Return the log10 probability that each n-gram of an order would have by backing off."""
        lower_level, (parents, suffixes) = self._levels[order_index - 1], self._links[order_index]
        log10_weights = lower_level.log10_backoffs.take(parents)
        lower_log10_probs = lower_level.log10_probs.take(suffixes)
        is_zero = np.minimum(log10_weights, lower_log10_probs) <= LOG10_ZERO
        return np.where(is_zero, np.float32(LOG10_ZERO), log10_weights + lower_log10_probs)

    def _update_implicit_ngrams(self, order_index: int, backed_off_log10_probs: Float32s) -> None:
        """Set the log10 probabilities of an order's n-grams that are not explicit."""
        level = self._levels[order_index]
        log10_probs = np.where(self._masks[order_index], level.log10_probs, backed_off_log10_probs)
        self._levels[order_index] = level._replace(log10_probs=log10_probs)

    def _mark_explicit(self, source: SrilmModel) -> None:
        """Add the n-grams of `source` to the masks."""
        self._masks[0] |= source.has_unigram
        node_indices = source.trie.levels[0].words
        for order_index, level in enumerate(source.trie.levels[1:], 1):
            parent_indices = np.repeat(node_indices, np.diff(level.child_offsets))
            node_indices = descend_to_children(
                self._levels[order_index], parent_indices, level.words, self._thread_count
            )
            self._masks[order_index][node_indices] = True
