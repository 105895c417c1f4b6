"""Seeded division of a corpus's sentences into splits, such as training and test."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tallygram.kernels.arrays import Array, Int64s, Mask, WordIds
from tallygram.kernels.kernel import kernel
from tallygram.kernels.primitives import multiply_wrapping
from tallygram.text.vocabulary import BOS, EOS

_SHUFFLE_BLOCK_SIZE = 1 << 20  # Sentences are shuffled within blocks of this many.
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D  # The odd constant of the xorshift64* generator.


class SentenceSample(NamedTuple):
    """A seeded subset of sentences: the fractions `[start, stop)` of each shuffled block.

    It includes at least one sentence of every block.
    """

    start: float
    stop: float
    seed: int

    def compute_mask(self, start_index: int, stop_index: int, sentence_count: int) -> Mask:
        """Return which sentences in `[start_index, stop_index)` are in the sample.

        `sentence_count` is the number of sentences in the entire corpus.
        """
        offset = start_index - start_index % _SHUFFLE_BLOCK_SIZE
        block_masks = [
            self._compute_block_mask(block_offset, sentence_count)
            for block_offset in range(offset, stop_index, _SHUFFLE_BLOCK_SIZE)
        ]
        return np.concatenate(block_masks)[start_index - offset : stop_index - offset]

    def _compute_block_mask(self, offset: int, sentence_count: int) -> Mask:
        block_size = min(_SHUFFLE_BLOCK_SIZE, sentence_count - offset)
        start_index = min(round(self.start * block_size), block_size - 1)
        rng = np.random.default_rng([self.seed, offset] if offset else self.seed)
        stop_index = max(round(self.stop * block_size), start_index + 1)
        mask = np.zeros(block_size, np.bool_)
        mask[rng.permutation(block_size)[start_index:stop_index]] = True
        return mask


def compute_sentence_lengths(tokens: Array) -> Int64s:
    """Return each sentence's token count, including both markers. `tokens` is as in `Corpus`."""
    return np.diff(np.flatnonzero(tokens == BOS), append=len(tokens))


def select_sentences(tokens: Array, sentence_mask: Mask) -> WordIds:
    """Return the `Corpus.tokens` of only the sentences that are true in `sentence_mask`."""
    token_mask = np.concatenate(
        ([True], np.repeat(sentence_mask, compute_sentence_lengths(tokens)))
    )
    return tokens[token_mask].astype(np.uint32, copy=False)


def select_sample(tokens: Array, sample: SentenceSample) -> WordIds:
    """Return the `Corpus.tokens` of only the sentences in `sample`."""
    sentence_count = int(np.count_nonzero(tokens == BOS))
    return select_sentences(tokens, sample.compute_mask(0, sentence_count, sentence_count))


def assign_splits(
    sentence_hashes: Int64s, fractions: Sequence[float], block_size: int, seed: int
) -> Int64s:
    """Return each sentence's split, as an index into `fractions`.

    Each group of `block_size` consecutive sentences goes to one split. A duplicate joins the group
    of its first occurrence, so no sentence is in two splits.
    """
    _, first_indices, distinct_ids = np.unique(
        sentence_hashes, return_index=True, return_inverse=True
    )
    block_indices = first_indices // min(block_size, len(sentence_hashes))
    _, distinct_group_ids = np.unique(block_indices, return_inverse=True)
    group_ids = distinct_group_ids[distinct_ids]
    group_sizes = np.bincount(group_ids)
    permutation = np.random.default_rng(seed).permutation(len(group_sizes))
    is_large = group_sizes[permutation] > min(filter(None, fractions)) * len(group_ids) / 2
    if is_large.any():  # These would exceed a small split's size, so assign them to the first.
        permutation = permutation[np.argsort(~is_large, kind="stable")]
    shuffled_sizes = group_sizes[permutation]
    midpoints = (shuffled_sizes.cumsum() - shuffled_sizes / 2) / len(group_ids)
    split_indices = np.empty(len(group_sizes), np.int64)
    split_indices[permutation] = np.cumsum(fractions[:-1]).searchsorted(midpoints, "right")
    return split_indices[group_ids]


def hash_sentences(tokens: Array) -> Int64s:
    """Return a 64-bit hash of each sentence. Callers treat equal hashes as equal sentences."""
    hashes = np.empty(np.count_nonzero(tokens == BOS), np.int64)
    _fill_sentence_hashes(tokens.astype(np.uint32, copy=False), hashes)
    return hashes


@kernel
def _fill_sentence_hashes(tokens: WordIds, hashes: Int64s) -> None:
    sentence_index = hash_value = 0
    for i in range(1, len(tokens)):
        hash_value = multiply_wrapping(hash_value ^ (tokens[i] + 1), _HASH_MULTIPLIER)
        hash_value ^= (hash_value >> 32) & 0xFFFFFFFF
        if tokens[i] == EOS:
            hashes[sentence_index] = hash_value
            sentence_index, hash_value = sentence_index + 1, 0
