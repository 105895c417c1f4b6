"""Adding the prefixes and suffixes that a truncated list of n-gram counts lacks."""

from typing import NamedTuple

import numpy as np

from tallygram.kernels.arrays import Array, WordIds


class NgramCounts(NamedTuple):
    """N-grams of one length, in any order. The counts of duplicate n-grams are summed."""

    columns: list[WordIds]  # Column k holds each n-gram's k-th word.
    counts: Array  # uint32, or int64 if a count needs it.


def add_missing_ngrams(ngrams_by_order: list[NgramCounts]) -> int:
    """Extend each order, in place, so that every n-gram's prefix and suffix have a count.

    A missing n-gram gets the lowest count that is consistent with the next order: the sum over
    its left or its right extensions, whichever is higher. Return how many n-grams were added.
    """
    added_count = 0
    for length in range(len(ngrams_by_order) - 1, 0, -1):
        lower, higher = ngrams_by_order[length - 1 : length + 1]
        # The lower order's n-grams, then the higher order's prefixes, then its suffixes.
        columns = [
            np.concatenate(parts)
            for parts in zip(lower.columns, higher.columns[:-1], higher.columns[1:], strict=True)
        ]
        # Assign equal n-grams the same group id, refining the ids by one word at a time.
        group_ids = np.zeros(len(columns[0]), np.int64)
        for column in columns:
            keys = group_ids << 32 | column
            _, first_indices, group_ids = np.unique(keys, return_index=True, return_inverse=True)
        groups = np.split(group_ids, np.cumsum([len(lower.counts), len(higher.counts)]))
        explicit_counts, *extension_sums = (
            np.bincount(group, ngrams.counts, len(first_indices))
            for group, ngrams in zip(groups, (lower, higher, higher), strict=True)
        )
        min_counts = np.maximum(*extension_sums).astype(np.int64)
        is_missing = (explicit_counts == 0) & (min_counts > 0)
        rows = np.append(np.arange(len(lower.counts)), first_indices[is_missing])
        ngrams_by_order[length - 1] = NgramCounts(
            [column[rows] for column in columns], np.append(lower.counts, min_counts[is_missing])
        )
        added_count += int(is_missing.sum())
    return added_count
