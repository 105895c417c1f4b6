"""Detection of the documents that contain an indexed item, for `filter`'s overlap rule.

An item is a document of the index. One with fewer than `length` tokens cannot share that many, so
it must occur whole. The shorter it is, the more likely that is to be chance, so the stricter the
required context: anywhere in a document, as a whole line, or as the whole document.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tallygram.corpus.index.file import count_documents
from tallygram.corpus.index.searcher import Searcher, find_document_bounds, remove_sentence_markers
from tallygram.corpus.index.shards import Shard, get_position, get_token
from tallygram.kernels.arrays import Int32s, Int64s
from tallygram.kernels.hashing import INITIAL_HASH, mix_hash
from tallygram.kernels.kernel import kernel
from tallygram.text.blocks import Block
from tallygram.text.vocabulary import EOS

# The fewest tokens of an item that matches anywhere, and as a line. They rise to a half and a
# quarter of `length`, which is larger if tokens are characters.
_MIN_EMBEDDED_LENGTH, _MIN_LINE_LENGTH = 8, 4


class DocumentOverlaps(NamedTuple):
    """Boolean masks with one value per document. `has_long_match` takes precedence."""

    has_long_match: NDArray[np.bool_]
    has_short_item: NDArray[np.bool_]


class _ShortItems(NamedTuple):
    sorted_hashes: Int64s  # One per nonempty item of fewer than `length` tokens.
    lengths: list[int]  # Their distinct token counts.


class ExcludedItems:
    """The items of an index, and the number of consecutive tokens that count as an overlap."""

    def __init__(self, searcher: Searcher, length: int) -> None:
        self.searcher, self.length = searcher, length

    @property
    def short_item_count(self) -> int:
        """The number of nonempty items with fewer than `length` tokens."""
        return len(self._short_items.sorted_hashes)

    def find_overlaps(self, block: Block) -> DocumentOverlaps:
        """Test each line or record of an untokenized block. This is thread-safe."""
        ids = remove_sentence_markers(self.searcher.look_up_block(block))
        bounds = find_document_bounds(ids)
        match_lengths = self.searcher.find_match_lengths(ids, self.length)
        longest_matches = np.maximum.reduceat(match_lengths, bounds[:-1])
        has_long_match = longest_matches >= self.length
        # A match only shows that a run is part of some item. Its hash shows that it is all of one.
        has_short_item = np.zeros_like(has_long_match)
        indices = np.flatnonzero(longest_matches == np.diff(bounds) - 1)
        has_short_item[indices] = self._is_item(ids, bounds[indices], bounds[indices + 1] - 1)

        min_length = max(_MIN_EMBEDDED_LENGTH, self.length // 2)
        stops = np.flatnonzero(match_lengths >= min_length) + 1
        stops = stops[~has_long_match[bounds.searchsorted(stops) - 1]]
        for item_length in self._short_items.lengths:
            if item_length >= min_length:
                stops = stops[match_lengths[stops - 1] >= item_length]
                item_stops = stops[self._is_item(ids, stops - item_length, stops)]
                has_short_item[bounds.searchsorted(item_stops) - 1] = True

        if block.record_starts is not None and self.short_item_count:
            is_item = self._find_item_lines(block)
            has_short_item |= np.logical_or.reduceat(is_item, block.record_starts)
        return DocumentOverlaps(has_long_match, has_short_item)

    def _find_item_lines(self, block: Block) -> NDArray[np.bool_]:
        """Return whether each line of `block` is a short item that is long enough to count."""
        # The lines are tokenized again, since a subword tokenizer's output depends on their joins.
        lines = block._replace(record_starts=None)
        ids = remove_sentence_markers(self.searcher.look_up_block(lines))
        bounds = find_document_bounds(ids)
        token_counts, min_length = np.diff(bounds) - 1, max(_MIN_LINE_LENGTH, self.length // 4)
        indices = np.flatnonzero((token_counts >= min_length) & (token_counts < self.length))
        is_item = np.zeros(len(token_counts), bool)
        is_item[indices] = self._is_item(ids, bounds[indices], bounds[indices + 1] - 1)
        return is_item

    def _is_item(self, ids: Int32s, starts: Int64s, stops: Int64s) -> NDArray[np.bool_]:
        """Return whether each `ids[starts[i] : stops[i]]` has the 64-bit hash of a short item."""
        _hash_ranges(ids, starts, stops, hashes := np.empty(len(starts), np.int64))
        item_hashes = self._short_items.sorted_hashes
        return item_hashes.searchsorted(hashes) < item_hashes.searchsorted(hashes, "right")

    @cached_property
    def _short_items(self) -> _ShortItems:
        hash_parts, lengths = [], set()
        with self.searcher.guard_file():
            for shard in self.searcher.stored.shards:
                item_count = min(max(count_documents(shard), 0), shard.token_count)
                hashes, token_counts = np.empty((2, item_count), np.int64)
                short_count = _hash_short_items(shard, self.length, hashes, token_counts)
                hash_parts.append(hashes[:short_count].copy())
                lengths.update(np.unique(token_counts[:short_count]).tolist())
        return _ShortItems(np.sort(np.concatenate(hash_parts)), sorted(lengths))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.searcher, self.length)


@kernel
def _hash_short_items(shard: Shard, length: int, hashes: Int64s, token_counts: Int64s) -> int:
    """Write the hash and token count of each short item, and return the number of those items."""
    start = short_count = 0
    for item_index in range(len(hashes)):
        # The suffixes that start with `EOS` are the ends of the items, in text order.
        stop = get_position(shard, shard.bucket_offsets[EOS] + item_index)
        if 0 < stop - start < length:
            item_hash = INITIAL_HASH
            for position in range(start, stop):
                item_hash = mix_hash(item_hash, get_token(shard, position))
            hashes[short_count], token_counts[short_count] = item_hash, stop - start
            short_count += 1
        start = stop + 1
    return short_count


@kernel
def _hash_ranges(ids: Int32s, starts: Int64s, stops: Int64s, hashes: Int64s) -> None:
    """Write the hash of each range of `ids`, as `_hash_short_items` computes it."""
    for index in range(len(hashes)):
        range_hash = INITIAL_HASH
        for position in range(starts[index], stops[index]):
            range_hash = mix_hash(range_hash, ids[position])
        hashes[index] = range_hash
