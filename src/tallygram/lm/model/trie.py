"""The model's arrays: a trie with one level per order.

Training produces these arrays, the scorer searches them, and the native file is a copy of them.
"""

from typing import NamedTuple

import numpy as np

from tallygram.kernels.arrays import Float32s, Uint32s, WordIds
from tallygram.text.vocabulary import Vocabulary

MAX_ORDER = 32
MAX_NGRAM_COUNT = (1 << 32) - 2  # Per order.

LOG10_ZERO = -99.0  # As in ARPA files, a log10 value this low or lower means zero.

NO_VALUES: Float32s = np.empty(0, np.float32)  # For a level without probabilities or back-offs.

SKIP_INDEX_BITS = 4  # Each skip index layer holds every 16th entry of the layer below.


class Level(NamedTuple):
    """The n-grams of one order, sorted by word ids from left to right. Unigram i is word i."""

    words: WordIds  # Each n-gram's last word.
    log10_probs: Float32s
    log10_backoffs: Float32s  # Empty at the highest order.
    # The n-grams that extend entry h of the level below: child_offsets[h]:child_offsets[h + 1].
    child_offsets: Uint32s
    # Layer k holds every 16^(k + 1)-th entry of `words`, to search wide ranges.
    skip_index: list[WordIds]


class BackoffModel(NamedTuple):
    """A model in the unpacked trie layout.

    Every n-gram's prefix is in the model. `<unk>`, `<s>` and `</s>` are words 0, 1 and 2.
    """

    vocabulary: Vocabulary
    levels: list[Level]
    has_all_suffixes: bool  # True only if every n-gram's suffix is known to be in the model.

    @property
    def order(self) -> int:
        return len(self.levels)

    @property
    def ngram_counts(self) -> tuple[int, ...]:
        return tuple(len(level.words) for level in self.levels)


def make_level(
    words: WordIds, log10_probs: Float32s, log10_backoffs: Float32s, child_offsets: Uint32s
) -> Level:
    """Return a level with these arrays, and a skip index built from `words`."""
    skip_index, sampled_words = [], words
    for _ in compute_skip_index_lengths(len(words)):
        sampled_words = np.ascontiguousarray(sampled_words[:: 1 << SKIP_INDEX_BITS])
        skip_index.append(sampled_words)
    return Level(words, log10_probs, log10_backoffs, child_offsets, skip_index)


def make_search_level(words: WordIds, child_offsets: Uint32s) -> Level:
    """Return a level without probabilities or back-off weights, which supports only lookups."""
    return make_level(words, NO_VALUES, NO_VALUES, child_offsets)


def compute_skip_index_lengths(entry_count: int) -> list[int]:
    """Return the length of each skip index layer, densest first, for `entry_count` n-grams."""
    lengths = []
    while entry_count > 1 << SKIP_INDEX_BITS:
        entry_count = -(-entry_count >> SKIP_INDEX_BITS)
        lengths.append(entry_count)
    return lengths
