"""Merging one order of several tries, whose histories and words have different indices."""

from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from tallygram.errors import ModelError
from tallygram.execution.chunks import CHUNK_LENGTH, map_chunks
from tallygram.execution.paging import allocate_array
from tallygram.execution.threads import map_in_order
from tallygram.kernels.arrays import Array, Int64s, Uint32s, WordIds
from tallygram.kernels.integer_arrays import fill_child_offsets
from tallygram.kernels.kernel import kernel
from tallygram.kernels.primitives import select
from tallygram.lm.model.search import MISSING
from tallygram.lm.model.trie import MAX_NGRAM_COUNT, Level, make_search_level


class ChildSource(NamedTuple):
    """One order of a trie, and the mappings that relate it to the union of the tries."""

    level: Level
    union_word_ids: WordIds
    # The trie's node for each history of the union, or `MISSING`. Empty if it lacks this order.
    history_nodes: Uint32s


def merge_children(
    sources: list[ChildSource], history_count: int, thread_count: int
) -> tuple[Level, list[Uint32s]]:
    """Return the level in which each history has the children that any of `sources` gives it.

    Also return, for each source, its node for each n-gram of that level, or `MISSING`.
    """

    def count_children(start: int, stop: int) -> Int64s:
        counts = np.zeros(stop - start, np.int64)
        for source in sources:
            _add_child_counts(source.level, source.history_nodes[start:stop], counts)
        return counts

    def split_chunk(rows: slice) -> list[int]:
        """Split `rows` into ranges of about `CHUNK_LENGTH` children. Return their starts."""
        end_offsets = count_children(rows.start, rows.stop).cumsum()
        cuts = end_offsets.searchsorted(np.arange(CHUNK_LENGTH, end_offsets[-1], CHUNK_LENGTH))
        return [rows.start, *(rows.start + cuts).tolist()]

    def merge_range(bounds: tuple[int, int]) -> tuple[slice, Uint32s, Array]:
        """Return a range of histories, their child offsets from 0, and the children's columns."""
        rows, key_count = slice(*bounds), 0
        keys, origins = np.empty((2, count_children(*bounds).sum()), np.int64)
        for index, source in enumerate(sources):
            source = source._replace(history_nodes=source.history_nodes[rows])
            key_count += _list_children(source, index, keys[key_count:], origins[key_count:])
        # The rows are the parents, the words, and the nodes of each source.
        columns = np.full((2 + len(sources), key_count), MISSING, np.uint32)
        # A stable sort merges the runs that are already sorted.
        count = _merge_equal_keys(keys, origins, keys.argsort(kind="stable"), columns.ravel())
        offsets = np.empty(rows.stop - rows.start, np.uint32)
        fill_child_offsets(columns[0, :count], 0, 0, offsets)
        return rows, offsets, columns[1:, :count]

    starts = chain.from_iterable(map_chunks(split_chunk, history_count, thread_count))
    ranges = pairwise(sorted({*starts, history_count}))
    max_count = sum(len(source.level.words) for source in sources if len(source.history_nodes))
    targets = [allocate_array(max_count, np.uint32) for _ in range(1 + len(sources))]
    child_offsets, ngram_count = allocate_array(history_count + 1, np.uint32), 0
    for histories, offsets, columns in map_in_order(merge_range, ranges, thread_count):
        start, ngram_count = ngram_count, ngram_count + columns.shape[1]
        if ngram_count > MAX_NGRAM_COUNT:
            raise ModelError(
                f"The mixture exceeds the limit of {MAX_NGRAM_COUNT:,} n-grams of one order. "
                "Prune the models first."
            )
        np.add(offsets, np.uint32(start), out=child_offsets[histories])
        for target, column in zip(targets, columns, strict=True):
            target[start:ngram_count] = column
    child_offsets[-1] = ngram_count
    words, *all_nodes = (target[:ngram_count] for target in targets)
    return make_search_level(words, child_offsets), all_nodes


@kernel
def _add_child_counts(level: Level, history_nodes: Uint32s, counts: Int64s) -> None:
    """Add the number of children of each node to `counts`, unless the node is `MISSING`."""
    for i in range(len(history_nodes)):
        is_found = history_nodes[i] != MISSING
        start = select(is_found, history_nodes[i], 0)
        counts[i] += level.child_offsets[start + is_found] - level.child_offsets[start]


@kernel
def _list_children(source: ChildSource, source_index: int, keys: Int64s, origins: Int64s) -> int:
    """Fill `keys` and `origins` for the children of `source.history_nodes`. Return their count.

    In its high and low 32 bits, a key has the history's index and the union's word id, and an
    origin has `source_index` and the child's node.
    """
    level, union_word_ids, history_nodes = source
    count = 0
    for history in range(len(history_nodes)):
        node = history_nodes[history]
        if node != MISSING:
            for child in range(level.child_offsets[node], level.child_offsets[node + 1]):
                keys[count] = history << 32 | union_word_ids[level.words[child]]
                origins[count] = source_index << 32 | child
                count += 1
    return count


@kernel
def _merge_equal_keys(keys: Int64s, origins: Int64s, sort_order: Int64s, columns: Uint32s) -> int:
    """Write one entry per distinct key to `columns`, and return the number of distinct keys.

    `columns` is a flattened array of shape (2 + source count, len(keys)). Its rows receive the
    parent, the word, and the node in each source.
    """
    index = previous_key = -1
    for i in range(len(keys)):
        key, origin = keys[sort_order[i]], origins[sort_order[i]]
        index += key != previous_key
        columns[index], columns[len(keys) + index] = key >> 32, key
        columns[(2 + (origin >> 32)) * len(keys) + index] = origin
        previous_key = key
    return index + 1
