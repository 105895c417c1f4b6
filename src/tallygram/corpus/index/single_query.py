"""Preallocated kernel calls for one short query, where call setup would dominate the time."""

import threading
from collections.abc import Callable
from functools import cached_property

import numpy as np

from tallygram.corpus.index.search import QueryBuffers, count_phrases, find_match_lengths
from tallygram.corpus.index.shards import Shard
from tallygram.corpus.index.token_ids import parse_marshalled_sequence
from tallygram.files.integrity import FileGuard, guard_reader
from tallygram.kernels.arrays import Int32s, Text
from tallygram.kernels.kernel import kernel
from tallygram.kernels.primitives import allocate_on_stack
from tallygram.text.scanning import TEXT_SEPARATORS, WORD_BATCH_SIZE
from tallygram.text.vocabulary import BOS, EOS, LINE_END, Vocabulary, scan_next_words

MAX_QUERY_BYTES = 1 << 15

_MAX_ID_COUNT = MAX_QUERY_BYTES // 2 + 2

type QueryFunction = Callable[[bytes], float]


class IndexQueryKernels(threading.local):
    """Thread-local bindings of `_run_query`, for text and for token ids.

    Attributes:
        lengths: The result of the last search for longest matches on this thread.
    """

    def __init__(
        self,
        shards: list[Shard],
        vocabulary: Vocabulary,
        get_id_map: Callable[[], Int32s],
        guard: FileGuard | None,
    ) -> None:
        self._get_id_map, self._guard = get_id_map, guard
        ids, lengths = np.empty((2, _MAX_ID_COUNT), np.int32)
        self._arguments = (shards, vocabulary, QueryBuffers.allocate(_MAX_ID_COUNT), ids)
        self._lengths_array, self.lengths = lengths, lengths.data

    @cached_property
    def count_text(self) -> QueryFunction:
        return self._bind_kernel(has_ids=False, finds_matches=False)

    @cached_property
    def count_ids(self) -> QueryFunction:
        return self._bind_kernel(has_ids=True, finds_matches=False)

    @cached_property
    def match_text(self) -> QueryFunction:
        return self._bind_kernel(has_ids=False, finds_matches=True)

    @cached_property
    def match_ids(self) -> QueryFunction:
        return self._bind_kernel(has_ids=True, finds_matches=True)

    def _bind_kernel(self, has_ids: bool, finds_matches: bool) -> QueryFunction:
        empty_array = np.empty(0, np.int32)
        id_map = self._get_id_map() if has_ids else empty_array
        lengths = self._lengths_array if finds_matches else empty_array
        return guard_reader(
            self._guard, _run_query.bind_as_builtin(*self._arguments, has_ids, id_map, lengths)
        )


@kernel
def _run_query(
    shards: list[Shard],
    vocabulary: Vocabulary,
    buffers: QueryBuffers,
    ids: Int32s,
    has_ids: bool,
    id_map: Int32s,
    lengths: Int32s,
    query: Text,
) -> float:
    """Return the corpus count of `query`, or find its longest matches if `lengths` is nonempty.

    The latter writes each token's match length to `lengths`, and returns the number of tokens.

    `query` is tokenized text that ends in a space, or with `has_ids`, a marshalled list of ids.
    Return -1 if it needs the general path: it is empty, too long, or has a sentence marker, an LF,
    or an id outside `id_map`.
    """
    if len(query) > MAX_QUERY_BYTES:
        return -1.0
    id_count = 0
    if has_ids:
        id_count = parse_marshalled_sequence(query, 0, ids)
        for index in range(id_count):
            ids[index] = id_map[ids[index]] if 0 <= ids[index] < len(id_map) else BOS
    else:
        starts, offset = allocate_on_stack(WORD_BATCH_SIZE, np.int32), 0
        while offset < len(query):
            word_count, offset = scan_next_words(
                vocabulary, query, offset, TEXT_SEPARATORS, starts, ids[id_count:]
            )
            id_count += word_count
    needs_general_path = id_count <= 0
    for index in range(id_count):
        needs_general_path |= (ids[index] == BOS) | (ids[index] == EOS) | (ids[index] == LINE_END)
    if needs_general_path:
        return -1.0
    if len(lengths):
        find_match_lengths(shards, buffers, id_count, ids[:id_count], lengths)
        return float(id_count)
    ids[id_count] = LINE_END
    counts = allocate_on_stack(1, np.int64)
    count_phrases(shards, buffers, ids[: id_count + 1], counts, counts[:0])
    return float(counts[0])
