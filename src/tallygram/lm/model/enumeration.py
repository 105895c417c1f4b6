"""Listing a model's n-grams in chunks."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from tallygram.execution.threads import split_range
from tallygram.kernels.arrays import Uint32s, WordIds
from tallygram.kernels.integer_arrays import compute_parent_indices
from tallygram.kernels.kernel import kernel
from tallygram.lm.model.trie import Level

NGRAMS_PER_CHUNK = 1 << 15  # Small enough for a chunk's arrays to stay in the CPU cache.


def iterate_chunk_ranges(level: Level) -> Iterator[tuple[int, int]]:
    """Return the (start, stop) index range of each chunk of the level."""
    return pairwise(split_range(len(level.words), NGRAMS_PER_CHUNK))


def list_ngrams(levels: list[Level], length: int, start: int, stop: int) -> list[WordIds]:
    """Return the n-grams `start:stop` of order `length`. Array k holds their k-th words."""
    columns = [levels[length - 1].words[start:stop]]
    if stop <= start:
        return columns * length
    # The index of each n-gram's prefix in the current level.
    ancestors = np.arange(start, stop, dtype=np.uint32)
    for order_index in range(length - 1, 0, -1):
        parents = compute_parent_indices(levels[order_index].child_offsets, start, stop)
        columns.append(np.empty(len(ancestors), np.uint32))
        _ascend_level(parents, start, levels[order_index - 1].words, ancestors, columns[-1])
        start, stop = int(parents[0]), int(parents[-1]) + 1
    return columns[::-1]


@kernel
def _ascend_level(
    parents: Uint32s, start: int, parent_words: WordIds, nodes: Uint32s, words: WordIds
) -> None:
    """Replace each of `nodes` by `parents[node - start]`, and set `words` to that parent's word."""
    for i in range(len(nodes)):
        parent = parents[nodes[i] - start]
        nodes[i], words[i] = parent, parent_words[parent]
