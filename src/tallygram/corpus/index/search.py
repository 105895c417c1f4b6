"""Binary searches of a suffix array. Many advance together, so that their cache misses overlap.

A query is an array of ids as `Vocabulary.look_up_words` returns it, without sentence markers: a
negative id is an unknown word, and `LINE_END` follows each phrase or document.
"""

from typing import NamedTuple

import numpy as np

from tallygram.corpus.index.shards import KEY_BITS, SAMPLE_STRIDE, Shard, get_position, get_token
from tallygram.kernels.arrays import Bytes, Int32s, Int64s, Uint32s, WordIds
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import (
    allocate_on_stack,
    compare_in_range,
    count_leading_zeros,
    count_trailing_zeros,
    load_8_bytes,
    load_vector,
    prefetch,
    select,
)
from tallygram.lm.model.compact.bit_columns import BitColumn, read_bits, write_values
from tallygram.text.vocabulary import BOS, EOS, LINE_END

_BATCH_SIZE = 64  # The number of concurrent searches.
_SEARCH_STORAGE_SIZE = 8 * _BATCH_SIZE  # For the eight arrays of `_Searches`.
_MAX_LATENCY_BOUND_COUNT = 4  # Up to this many searches leave the memory system mostly idle.
_VECTOR_SIZE = 16  # This many keys are compared at once.
_BITS_PER_LOAD = 57  # The bits that an 8-byte load holds at any bit offset.
_RECIPROCAL_BITS = 16  # The precision of the fixed-point division by `token_bits`.
_MIN_FIRST_PASS_COUNT = 16  # The first pass of `find_match_lengths` has at least this many starts.


class QueryBuffers(NamedTuple):
    """Scratch arrays for a query, each with room for all of its ids."""

    tokens: WordIds  # The ids, with `BOS` for those that cannot match. No shard contains `BOS`.
    packed_tokens: Bytes  # The same, packed like `Shard.tokens`.
    match_stops: Int32s  # For each start index, the end of the longest match.

    @classmethod
    def allocate(cls, id_count: int) -> QueryBuffers:
        return cls(
            np.empty(id_count, np.uint32),
            np.empty(4 * id_count + 16, np.uint8),
            np.empty(id_count + 1, np.int32),
        )


class _Searches(NamedTuple):
    """The state of concurrent searches, each for the query's tokens `starts[i]:stops[i]`."""

    starts: Int64s
    stops: Int64s
    lows: Int64s  # The result lies from `lows[i]` to `highs[i]`, which are suffix array indices.
    highs: Int64s
    end_lows: Int64s  # Bounds on the first suffix that sorts after all that start with the phrase.
    end_highs: Int64s
    known_lengths: Int64s  # The tokens that the phrase shares with every suffix in the range.
    match_lengths: Int64s  # The most tokens that it shares with a suffix that was compared.


@kernel
def count_phrases(
    shards: list[Shard], buffers: QueryBuffers, ids: Int32s, counts: Int64s, first_ranks: Int64s
) -> None:
    """Write each phrase's number of occurrences to `counts`. An empty phrase has none.

    Unless it is empty, `first_ranks` receives the index of each phrase's first occurrence in the
    last shard's suffix array.
    """
    _pack_query(ids, shards[0].token_bits, buffers)
    searches = _make_searches(allocate_on_stack(_SEARCH_STORAGE_SIZE, np.int64))
    start = phrase_index = 0
    while start < len(ids):
        search_count = 0
        while start < len(ids) and search_count < _BATCH_SIZE:
            stop = start
            while ids[stop] != LINE_END:
                stop += 1
            searches.starts[search_count], searches.stops[search_count] = start, stop
            counts[phrase_index + search_count] = 0
            start, search_count = stop + 1, search_count + 1
        for shard_index in range(len(shards)):
            _find_lower_bounds(shards[shard_index], buffers, searches, search_count)
            for i in range(search_count):  # Set up the search for the end of the occurrences.
                counts[phrase_index + i] -= searches.lows[i]
                if len(first_ranks):
                    first_ranks[phrase_index + i] = searches.lows[i]
                length = searches.stops[i] - searches.starts[i]
                is_found = searches.match_lengths[i] == length
                end_low = max(searches.lows[i] + 1, searches.end_lows[i])
                searches.highs[i] = select(is_found, searches.end_highs[i], searches.lows[i])
                searches.lows[i], searches.known_lengths[i] = min(end_low, searches.highs[i]), 1
            _run_searches(shards[shard_index], buffers.packed_tokens, searches, search_count, 1)
            for i in range(search_count):
                counts[phrase_index + i] += searches.lows[i]
        phrase_index += search_count


@kernel
def find_match_lengths(
    shards: list[Shard], buffers: QueryBuffers, max_length: int, ids: Int32s, lengths: Int32s
) -> None:
    """For each id, write the length of the longest match that ends there, up to `max_length`.

    One search gives the end of the longest match from one start. That end never decreases with the
    start, so starts are searched at halving strides, and skipped between two with the same end.
    This keeps a long copied passage from taking quadratic time.
    """
    _pack_query(ids, shards[0].token_bits, buffers)
    searches = _make_searches(allocate_on_stack(_SEARCH_STORAGE_SIZE, np.int64))
    match_stops, stride = buffers.match_stops, 1
    match_stops[len(ids)] = len(ids)
    while 2 * stride * _MIN_FIRST_PASS_COUNT <= len(ids):
        stride *= 2
    first_start, step = 0, stride
    while stride:
        search_count = 0
        for start in range(first_start, len(ids), step):
            left_stop = match_stops[start - stride] if first_start else 0
            is_known = first_start > 0 and left_stop == match_stops[min(start + stride, len(ids))]
            match_stops[start] = max(left_stop, start)
            searches.starts[search_count] = start
            searches.stops[search_count] = min(start + max_length, len(ids))
            search_count += not is_known
            if search_count == _BATCH_SIZE or start + step >= len(ids):
                _extend_matches(shards, buffers, searches, search_count)
                search_count = 0
        first_start, step, stride = stride // 2, stride, stride // 2
    start = 0
    for index in range(len(ids)):
        while start <= index and match_stops[start] <= index:
            start += 1
        lengths[index] = index + 1 - start


@kernel
def add_next_token_counts(
    shard: Shard, context_length: int, start: int, stop: int, counts: Int64s
) -> None:
    """Add to `counts[id]` how many of the suffixes `start:stop` have `id` after their context."""
    while start < stop:
        token = get_token(shard, get_position(shard, start) + context_length)
        low, high = start + 1, start + 1  # Gallop to the end of this token's run, then bisect.
        while high < stop and get_token(shard, get_position(shard, high) + context_length) == token:
            low, high = high + 1, min(2 * high - start + 1, stop)
        while low < high:
            middle = (low + high) >> 1
            is_equal = get_token(shard, get_position(shard, middle) + context_length) == token
            low, high = select(is_equal, middle + 1, low), select(is_equal, high, middle)
        if token < len(counts):
            counts[token] += low - start
        start = low


@kernel
def locate_document(shard: Shard, position: int, bounds: Int64s) -> int:
    """Return the index of the document at `position`, and write its start and end to `bounds`.

    The suffixes that start with `EOS` are in text order, so they are the ends of the documents.
    """
    first_rank = low = shard.bucket_offsets[EOS]
    high = shard.bucket_offsets[EOS + 1]
    while low < high:
        middle = (low + high) >> 1
        is_before = get_position(shard, middle) < position
        low, high = select(is_before, middle + 1, low), select(is_before, high, middle)
    bounds[0] = get_position(shard, low - 1) + 1 if low > first_rank else 0
    bounds[1] = get_position(shard, low)
    return int(low - first_rank)


@kernel
def unpack_values(data: Bytes, width: int, start: int, values: Uint32s) -> None:
    """Fill `values` with the packed integers of `data` from index `start`."""
    for index in range(len(values)):
        values[index] = read_bits(data, (start + index) * width, width)


@inlined
def _make_searches(storage: Int64s) -> _Searches:
    size = _BATCH_SIZE
    return _Searches(
        storage[:size],
        storage[size : 2 * size],
        storage[2 * size : 3 * size],
        storage[3 * size : 4 * size],
        storage[4 * size : 5 * size],
        storage[5 * size : 6 * size],
        storage[6 * size : 7 * size],
        storage[7 * size :],
    )


@kernel
def _pack_query(ids: Int32s, token_bits: int, buffers: QueryBuffers) -> None:
    for index in range(len(ids)):
        buffers.tokens[index] = select((ids[index] < 0) | (ids[index] == LINE_END), BOS, ids[index])
    no_blocks = allocate_on_stack(1, np.int64)[:0]
    write_values(
        buffers.tokens[: len(ids)], BitColumn(token_bits, no_blocks, buffers.packed_tokens)
    )


@kernel
def _extend_matches(
    shards: list[Shard], buffers: QueryBuffers, searches: _Searches, search_count: int
) -> None:
    """Raise `buffers.match_stops` at each search's start to the end of its longest match."""
    for shard_index in range(len(shards)):
        _find_lower_bounds(shards[shard_index], buffers, searches, search_count)
        for i in range(search_count):
            start = searches.starts[i]
            stop = start + searches.match_lengths[i]
            buffers.match_stops[start] = max(buffers.match_stops[start], stop)


@kernel
def _find_lower_bounds(
    shard: Shard, buffers: QueryBuffers, searches: _Searches, search_count: int
) -> None:
    """Set `lows` to the first suffix that does not sort before each phrase.

    Of all suffixes, that one or its predecessor has the longest common prefix with the phrase.
    """
    _search_samples(shard, buffers.tokens, searches, search_count)
    _run_searches(shard, buffers.packed_tokens, searches, search_count, 0)


@kernel
def _search_samples(shard: Shard, query: WordIds, searches: _Searches, search_count: int) -> None:
    """Initialize each search from `bucket_offsets` and `sample_keys`, without reading the text."""
    starts, stops, lows, highs, end_lows, end_highs, known_lengths, match_lengths = searches
    keys, token_bits = shard.sample_keys, shard.token_bits
    key_length = KEY_BITS // token_bits
    # The samples from `first_samples` up to `end_samples` start with the phrase, as far as keys
    # show. Their keys are from `min_keys` up to `end_keys`.
    min_keys = allocate_on_stack(_BATCH_SIZE, np.int64)
    end_keys = allocate_on_stack(_BATCH_SIZE, np.int64)
    first_samples = allocate_on_stack(_BATCH_SIZE, np.int64)
    end_samples = allocate_on_stack(_BATCH_SIZE, np.int64)
    sizes = allocate_on_stack(_BATCH_SIZE, np.int64)
    for i in range(search_count):
        token, key = query[starts[i]], 0
        highs[i] = min(shard.bucket_offsets[token + 1], shard.token_count)
        lows[i] = min(shard.bucket_offsets[token], highs[i])
        for index in range(starts[i] + 1, starts[i] + 1 + key_length):
            key = (key << token_bits) | query[min(index, stops[i] - 1)]
        padding_mask = ~(-1 << (max(starts[i] + 1 + key_length - stops[i], 0) * token_bits))
        min_keys[i], end_keys[i] = key & ~padding_mask, (key | padding_mask) + 1
        first_samples[i] = _find_next_sample(_find_next_sample(lows[i]))
        sizes[i] = _find_next_sample(_find_next_sample(highs[i])) - first_samples[i]
    # `first_samples` holds indices into `skip_keys` until the next loop converts them.
    _bisect_keys(shard.skip_keys, min_keys, first_samples, sizes[:search_count])
    for i in range(search_count):
        stop = min(first_samples[i] * SAMPLE_STRIDE, _find_next_sample(highs[i]))
        first_samples[i] = max((first_samples[i] - 1) * SAMPLE_STRIDE, _find_next_sample(lows[i]))
        sizes[i] = stop - first_samples[i]
        prefetch(keys, first_samples[i])
        prefetch(keys, stop - 1)
    _bisect_keys(keys, min_keys, first_samples, sizes[:search_count])
    for i in range(search_count):
        first = end_samples[i] = first_samples[i]
        prefetch(shard.positions, first * SAMPLE_STRIDE * shard.position_bits >> 3)
        size = _find_next_sample(highs[i]) - first
        # The end is usually no later than the next skip key.
        skip_index = min(_find_next_sample(first), len(shard.skip_keys) - 1)
        near_size = min(size, _find_next_sample(first) * SAMPLE_STRIDE - first)
        sizes[i] = select(shard.skip_keys[skip_index] < end_keys[i], size, near_size)
    _bisect_keys(keys, end_keys, end_samples, sizes[:search_count])
    # The bits that a neighboring key shares with the phrase give their common prefix.
    reciprocal, unused_bits = _compute_reciprocal(token_bits), 64 - key_length * token_bits
    for i in range(search_count):
        first, end, length = first_samples[i], end_samples[i], stops[i] - starts[i]
        low, high = lows[i], highs[i]
        is_key_complete = length <= 1 + key_length
        high_sample = select(is_key_complete, first, end)
        low_difference = keys[max(first - 1, 0)] ^ min_keys[i]
        high_difference = keys[min(high_sample, len(keys) - 1)] ^ min_keys[i]
        low_bits = max(count_leading_zeros(low_difference) - unused_bits, 0)
        high_bits = max(count_leading_zeros(high_difference) - unused_bits, 0)
        lows[i] = max((first - 1) * SAMPLE_STRIDE + 1, low)
        highs[i] = select(length == 1, low, min(high_sample * SAMPLE_STRIDE, high))
        low_length = select(lows[i] > low, low_bits * reciprocal >> _RECIPROCAL_BITS, 0)
        high_length = select(highs[i] < high, high_bits * reciprocal >> _RECIPROCAL_BITS, 0)
        known_lengths[i] = min(1 + min(low_length, high_length), length)
        match_lengths[i] = select(low < high, min(1 + max(low_length, high_length), length), 0)
        end_low = select(is_key_complete, (end - 1) * SAMPLE_STRIDE + 1, low)
        end_lows[i] = select(length == 1, high, end_low)
        end_highs[i] = min(end * SAMPLE_STRIDE, high)


@kernel
def _bisect_keys(keys: Int64s, targets: Int64s, indices: Int64s, sizes: Int64s) -> None:
    """Advance each of `indices` past the keys below its target, among the next `sizes[i]` keys."""
    active_indices, active_count = allocate_on_stack(_BATCH_SIZE, np.int64), 0
    for i in range(len(sizes)):
        prefetch(keys, indices[i] + (sizes[i] >> 1))
        active_indices[active_count] = i
        active_count += sizes[i] > _VECTOR_SIZE
    while active_count:
        for j in range(active_count):
            i = active_indices[j]
            index, half = indices[i], sizes[i] >> 1
            index += select(keys[index + half] < targets[i], sizes[i] - half, 0)
            prefetch(keys, index + (half >> 1))
            indices[i], sizes[i] = index, half
        previous_count, active_count = active_count, 0
        for j in range(previous_count):
            i = active_indices[active_count] = active_indices[j]
            active_count += sizes[i] > _VECTOR_SIZE
    for i in range(len(sizes)):
        next_keys = load_vector(keys, indices[i], _VECTOR_SIZE)
        not_below_mask = compare_in_range(next_keys, targets[i], 1 << KEY_BITS)
        indices[i] += count_trailing_zeros(not_below_mask | (1 << sizes[i]))


@inlined
def _find_next_sample(index: int) -> int:
    """Return the first sample at or after `index` of the suffix array, or of `sample_keys`."""
    return (index + SAMPLE_STRIDE - 1) // SAMPLE_STRIDE


@inlined
def _compute_reciprocal(token_bits: int) -> int:
    """Return r such that `n * r >> _RECIPROCAL_BITS` is `n // token_bits`, for n up to 64."""
    return (1 << _RECIPROCAL_BITS) // token_bits + 1


@kernel
def _run_searches(
    shard: Shard, query: Bytes, searches: _Searches, search_count: int, min_order: int
) -> None:
    """Narrow each range to the first suffix whose order is at least `min_order`.

    A suffix's order is 0 if it starts with the phrase, and else negative if it sorts before it.
    """
    starts, stops, lows, highs, _, end_highs, known_lengths, match_lengths = searches
    active_indices = allocate_on_stack(_BATCH_SIZE, np.int64)
    bit_offsets = allocate_on_stack(_BATCH_SIZE, np.int64)
    # A phrase's window is its tokens after `known_lengths` that one load holds. It decides most
    # comparisons. A sentinel is the first bit after a window.
    windows = allocate_on_stack(_BATCH_SIZE, np.int64)
    sentinels = allocate_on_stack(_BATCH_SIZE, np.int64)
    token_bits, active_count = shard.token_bits, 0
    window_length, reciprocal = _BITS_PER_LOAD // token_bits, _compute_reciprocal(token_bits)
    for i in range(search_count):
        prefetch(shard.positions, ((lows[i] + highs[i]) >> 1) * shard.position_bits >> 3)
        start = starts[i] + known_lengths[i]
        windows[i] = _load_bits(query, start * token_bits)
        sentinels[i] = 1 << (min(stops[i] - start, window_length) * token_bits)
        active_indices[active_count] = i
        active_count += lows[i] < highs[i]
    while active_count:
        for j in range(active_count):
            i = active_indices[j]
            position = get_position(shard, (lows[i] + highs[i]) >> 1)
            bit_offsets[j] = (position + known_lengths[i]) * token_bits
            prefetch(shard.tokens, bit_offsets[j] >> 3)
            prefetch(shard.tokens, (bit_offsets[j] >> 3) + 7)
        if active_count <= _MAX_LATENCY_BOUND_COUNT:
            for j in range(active_count):
                _prefetch_candidates(shard, lows[active_indices[j]], highs[active_indices[j]])
        previous_count, active_count = active_count, 0
        for j in range(previous_count):
            i = active_indices[j]
            suffix_bits, phrase_bits = _load_bits(shard.tokens, bit_offsets[j]), windows[i]
            difference = (suffix_bits ^ phrase_bits) | sentinels[i]
            equal_count = count_trailing_zeros(difference) * reciprocal >> _RECIPROCAL_BITS
            length, phrase_length = known_lengths[i] + equal_count, stops[i] - starts[i]
            while equal_count == window_length and length < phrase_length:
                bit_offsets[j] += window_length * token_bits
                suffix_bits = _load_bits(shard.tokens, bit_offsets[j])
                phrase_bits = _load_bits(query, (starts[i] + length) * token_bits)
                sentinel = 1 << (min(phrase_length - length, window_length) * token_bits)
                difference = (suffix_bits ^ phrase_bits) | sentinel
                equal_count = count_trailing_zeros(difference) * reciprocal >> _RECIPROCAL_BITS
                length += equal_count
            token_mask = ~(-1 << token_bits) << (equal_count * token_bits)
            order = select(
                length == phrase_length, 0, (suffix_bits & token_mask) - (phrase_bits & token_mask)
            )
            middle = (lows[i] + highs[i]) >> 1
            low = select(order < min_order, middle + 1, lows[i])
            high = select(order < min_order, highs[i], middle)
            prefetch(shard.positions, ((low + high) >> 1) * shard.position_bits >> 3)
            lows[i], highs[i], end_highs[i] = low, high, select(order > 0, middle, end_highs[i])
            match_lengths[i] = max(match_lengths[i], length)
            active_indices[active_count] = i
            active_count += low < high


@inlined
def _prefetch_candidates(shard: Shard, low: int, high: int) -> None:
    """Prefetch for both outcomes of the current step, so that two steps share one cache miss."""
    middle = (low + high) >> 1
    for start, stop in ((low, middle), (middle + 1, high)):
        rank = (start + stop) >> 1
        prefetch(shard.tokens, (get_position(shard, rank) + 2) * shard.token_bits >> 3)
        prefetch(shard.positions, ((start + rank) >> 1) * shard.position_bits >> 3)
        prefetch(shard.positions, ((rank + 1 + stop) >> 1) * shard.position_bits >> 3)


@inlined
def _load_bits(data: Bytes, bit_offset: int) -> int:
    """Return an integer whose low `_BITS_PER_LOAD` bits are those from `bit_offset`."""
    return load_8_bytes(data, bit_offset >> 3) >> (bit_offset & 7)
