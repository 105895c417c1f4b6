"""Assigning new ids to the words of a trie, which reorders, merges or drops its n-grams."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tallygram.kernels.arrays import Array, Int64s, Uint32s, WordIds
from tallygram.lm.counts.child_offsets import compute_child_offsets
from tallygram.lm.counts.ngrams import CountLevel
from tallygram.lm.model.trie import Level
from tallygram.text.vocabulary import Vocabulary

DROPPED = -1  # The new id of a word whose n-grams are removed.


class RenumberedLevel(NamedTuple):
    """The structure of one order after renumbering."""

    source_indices: Array  # For each n-gram, its index in the original level.
    words: WordIds
    child_offsets: Uint32s


def renumber_ngrams(
    levels: Sequence[Level | CountLevel], new_ids: Int64s, vocabulary_size: int, thread_count: int
) -> Iterator[RenumberedLevel]:
    """Yield each order above the unigrams, sorted by `new_ids`, which is indexed by old word id.

    Of several n-grams that become equal, the last is kept.
    """
    new_indices, history_count = new_ids, vocabulary_size
    for level in levels[1:]:
        # A key is (the parent's new index << 32) | the last word's new id. It is negative if
        # either is `DROPPED`.
        keys = np.repeat(new_indices << 32, np.diff(level.child_offsets))
        keys |= new_ids.take(level.words)
        sort_order = keys.argsort(kind="stable")  # Fast, since most keys are in sorted runs.
        keys = keys.take(sort_order)
        dropped_count = int(keys.searchsorted(0))
        keys, sort_order = keys[dropped_count:], sort_order[dropped_count:]
        is_last = np.ones(len(keys), np.bool_)
        np.not_equal(keys[:-1], keys[1:], out=is_last[:-1])
        if level is not levels[-1]:
            new_indices = np.full(len(level.words), DROPPED, np.int64)
            new_indices[sort_order] = np.cumsum(is_last) - is_last
        if not is_last.all():
            keys, sort_order = keys[is_last], sort_order[is_last]
        parents = (keys >> 32).astype(np.uint32)
        child_offsets = compute_child_offsets(parents, history_count, thread_count)
        yield RenumberedLevel(sort_order, keys.astype(np.uint32), child_offsets)
        history_count = len(keys)


class SortedWords(NamedTuple):
    """A vocabulary in byte order, in which the special words do not have their usual ids."""

    vocabulary: Vocabulary  # For formatting only: it has no hash table.
    old_ids: Int64s  # Indexed by new id.
    new_ids: Int64s  # Indexed by old id.


def sort_words(words: list[bytes], word_ids: Array) -> SortedWords:
    """Sort the `words` at the indices `word_ids` by bytes. Other words get the id `DROPPED`."""
    old_ids = sorted(word_ids.tolist(), key=words.__getitem__)
    new_ids = np.full(len(words), DROPPED, np.int64)
    new_ids[old_ids] = np.arange(len(old_ids))
    word_bytes = np.frombuffer(b" ".join([*map(words.__getitem__, old_ids), b""]), np.uint8)
    offsets = np.append(0, np.flatnonzero(word_bytes == ord(" ")) + 1).astype(np.uint32)
    vocabulary = Vocabulary(word_bytes, offsets, slots=np.zeros(2, np.int64))
    return SortedWords(vocabulary, np.array(old_ids, np.int64), new_ids)
