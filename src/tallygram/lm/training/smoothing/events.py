"""The training counts of held-out tokens at one order, looked up once for repeated fitting."""

from functools import partial

import numpy as np

from tallygram.kernels.arrays import Array, Float64s, Mask
from tallygram.lm.training.smoothing.plan import CountArray, HistorySums
from tallygram.lm.training.smoothing.statistics import ABSENT, TrainingStatistics


class HeldOutEvents:
    """The tokens of `statistics.sample` that are in `token_mask` and whose history was seen.

    `token_indices`, `counts` (c(hw)) and `totals` (c(h)) have one item per such token.
    """

    def __init__(
        self,
        statistics: TrainingStatistics,
        order_index: int,
        counts: CountArray,
        token_mask: Mask | bool = True,
    ) -> None:
        sample = statistics.sample
        self._sum_successors = partial(statistics.sum_successors, order_index, counts)
        self.token_indices = np.flatnonzero((sample.histories[order_index] != ABSENT) & token_mask)
        self._nodes, self._history_indices = np.unique(
            sample.histories[order_index][self.token_indices], return_inverse=True
        )
        ngrams = sample.ngrams[order_index][self.token_indices]
        # The training count of each token's n-gram.
        self.counts = np.zeros(len(ngrams))
        self.counts[ngrams != ABSENT] = counts[ngrams[ngrams != ABSENT]]
        self.totals = self.sum_histories(np.zeros(1)).totals
        # Subtract the sample's own occurrences from the counts.
        if sample.is_in_training_text:
            _, ngram_indices, sample_counts = np.unique(
                ngrams, return_inverse=True, return_counts=True
            )
            self.counts -= sample_counts[ngram_indices]
            self.totals -= np.bincount(self._history_indices)[self._history_indices]
        is_seen = self.totals > 0
        self.token_indices = self.token_indices[is_seen]
        self._history_indices = self._history_indices[is_seen]
        self.counts, self.totals = self.counts[is_seen], self.totals[is_seen]

    def sum_histories(self, discounts: Float64s) -> HistorySums:
        """Return the sums of each token's history, given `discounts` indexed by count."""
        sums = self._sum_successors(self._nodes, discounts)
        return HistorySums(self._nodes[self._history_indices], *sums[:, self._history_indices])

    def look_up_discounts(self, discounts: Float64s) -> Array:
        """Return the discount of each token's n-gram, given `discounts` indexed by count."""
        return discounts[np.minimum(self.counts, len(discounts) - 1).astype(np.intp)]
