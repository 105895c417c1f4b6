"""`Searcher`: the queries on an index, over all of its shards."""

import io
import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import accumulate, batched, pairwise
from typing import Any, NamedTuple

import numpy as np

from tallygram.corpus.index import search
from tallygram.corpus.index.file import (
    StoredIndex,
    count_documents,
    make_inconsistency_error,
    view_index,
    write_index,
)
from tallygram.corpus.index.search import QueryBuffers
from tallygram.corpus.index.shards import Shard
from tallygram.corpus.index.single_query import IndexQueryKernels
from tallygram.corpus.index.token_ids import build_id_map, is_id_sequence, look_up_sequences
from tallygram.errors import ModelError, OptionError
from tallygram.execution.threads import split_range
from tallygram.files.integrity import FileGuard
from tallygram.files.reading import open_input
from tallygram.files.signatures import INDEX_MAGIC
from tallygram.kernels.arrays import Array, Bytes, Int32s, Int64s, Uint32s
from tallygram.lm.formats.container import concatenate_chunks, map_or_read, read_checksum
from tallygram.text.blocks import Block
from tallygram.text.input_formats import is_records
from tallygram.text.records import join_record_lines
from tallygram.text.scanning import TEXT_SEPARATORS
from tallygram.text.sources import iterate_sentence_blocks, validate_text
from tallygram.text.vocabulary import BOS, EOS, LINE_END

_UNLIMITED_LENGTH = 1 << 31
_ID_BATCH_SIZE = 1 << 12  # In sequences.
_POSITION_BATCH_SIZE = 1 << 20


class Match(NamedTuple):
    """One occurrence of a phrase in an index.

    Attributes:
        file: The input's path, as it was given when the index was built.
        line: The document's number in that input, from 1: that of its line, or of its record.
        position: The number of the document's tokens before the phrase.
        text: The phrase with its context in the document, joined from the tokens.
    """

    file: str
    line: int
    position: int
    text: str


class Searcher:
    """Searches an index for queries in the form that `search` describes.

    One that is mapped from a file is pickled as that file's path and checksum.
    """

    def __init__(
        self,
        stored: StoredIndex,
        name: str = "the index",
        guard: FileGuard | None = None,
        data: Bytes | None = None,
    ) -> None:
        """`data` is the bytes of the index's file, if it has one."""
        self.stored, self.name, self.guard, self._data = stored, name, guard, data
        self._real_path = os.path.realpath(guard.path) if guard else None
        self.get_id_map = cache(partial(build_id_map, stored.vocabulary, stored.tokenizer))
        self.kernels = IndexQueryKernels(stored.shards, stored.vocabulary, self.get_id_map, guard)
        self._count_phrases = search.count_phrases.partial(stored.shards)
        self._find_match_lengths = search.find_match_lengths.partial(stored.shards)
        self._file_offsets = [0, *accumulate(file.document_count for file in stored.files)]

    @property
    def document_count(self) -> int:
        return self._file_offsets[-1]

    @property
    def checksum(self) -> int | None:
        """The checksum of the index's file, or None if it was not loaded from one."""
        return None if self._data is None else read_checksum(self._data)

    @contextmanager
    def guard_file(self) -> Iterator[None]:
        """Raise `ModelError` if the mapped file is overwritten before or within the context."""
        if self.guard:
            self.guard.verify_unchanged()
        try:
            yield
        finally:
            if self.guard:
                self.guard.verify_unchanged()

    def look_up_block(self, block: Block) -> Int32s:
        """Return the ids of an untokenized block, with `LINE_END` after each line or record."""
        block = join_record_lines(block)
        validate_text(block)
        text = self.stored.tokenizer.tokenize_block(block)
        with self.guard_file():
            return self.stored.vocabulary.look_up_words(text, TEXT_SEPARATORS)

    def tokenize_string(self, text: str) -> bytes:
        """Return the tokens of one document, each followed by a space."""
        block = join_record_lines(next(iterate_sentence_blocks([text])))
        validate_text(block)
        return self.stored.tokenizer.tokenize_block(block)[:-1] + b" "

    def look_up_items(self, items: Sequence[Any]) -> Int32s:
        """Return the ids of strings, token lists or sequences of token ids, as `look_up_block`."""
        if is_id_sequence(next((item for item in items if _is_nonempty(item)), None)):
            with self.guard_file():
                return look_up_sequences(items, self.get_id_map(), self.stored.tokenizer)
        return np.concatenate(list(map(self.look_up_block, iterate_sentence_blocks(items))))

    def count_phrases(self, ids: Int32s) -> Int64s:
        """Return the number of occurrences of each phrase."""
        counts = np.empty(np.count_nonzero(ids == LINE_END), np.int64)
        with self.guard_file():
            self._count_phrases(QueryBuffers.allocate(len(ids)), ids, counts, counts[:0])
        return counts

    def find_match_lengths(self, ids: Int32s, max_length: int = _UNLIMITED_LENGTH) -> Int32s:
        """Return the length of the longest match that ends at each id; 0 at a `LINE_END`."""
        lengths = np.empty(len(ids), np.int32)
        with self.guard_file():
            self._find_match_lengths(QueryBuffers.allocate(len(ids)), max_length, ids, lengths)
        return lengths

    def count_next_tokens(self, context: Int32s, min_count: int) -> tuple[int, Int64s, Int64s]:
        """Return the length of the longest suffix of `context` with `min_count` occurrences.

        Also return the ids that follow that suffix and their counts, the most frequent first.
        `context` has no `LINE_END`.
        """

        def is_too_rare(length: int) -> bool:
            phrase = np.append(context[-length:], np.int32(LINE_END))
            return bool(self.count_phrases(phrase)[0] < min_count)

        length = int(self.find_match_lengths(context)[-1]) if len(context) else 0
        if min_count > 1:
            length = bisect_left(range(1, length + 1), True, key=is_too_rare)
        counts = np.zeros(self.stored.vocabulary.size, np.int64)
        with self.guard_file():
            for shard in self.stored.shards:
                if length:
                    ranks = _find_rank_range(shard, context[-length:])
                    search.add_next_token_counts(shard, length, *ranks, counts)
                else:
                    counts += np.diff(shard.bucket_offsets)
        ids = np.flatnonzero(counts)
        ids = ids[np.argsort(-counts[ids], kind="stable")]
        return length, ids, counts[ids]

    def find_matches(self, phrase: Int32s, limit: int, context_length: int) -> list[Match]:
        """Return the first `limit` occurrences of `phrase`, which has no `LINE_END`."""
        matches: list[Match] = []
        first_document = 0
        with self.guard_file():
            for shard in self.stored.shards:
                if len(matches) == limit:
                    break
                ranks = _find_rank_range(shard, phrase)
                matches += [
                    self._make_match(shard, first_document, position, len(phrase), context_length)
                    for position in _find_first_positions(shard, *ranks, limit - len(matches))
                ]
                first_document += count_documents(shard)
        return matches

    def find_first_match(self, phrase: Int32s) -> Match:
        """Return the first occurrence of a phrase that is known to occur, without context."""
        if not (matches := self.find_matches(phrase, limit=1, context_length=0)):
            raise make_inconsistency_error(self.name)
        return matches[0]

    def decode_ids(self, ids: Array) -> list[str]:
        """Return the tokens with these word ids."""
        with self.guard_file():
            if not len(ids):
                return []
            vocabulary = self.stored.vocabulary
            if ids.max() < vocabulary.size:
                tokens = vocabulary.decode_ids(ids.tolist()).split(" ")
                if len(tokens) == len(ids):
                    return tokens
            raise make_inconsistency_error(self.name)

    def _make_match(
        self, shard: Shard, first_document: int, position: int, length: int, context_length: int
    ) -> Match:
        bounds = np.empty(2, np.int64)
        document = first_document + search.locate_document(shard, position, bounds)
        document_start, document_stop = bounds.tolist()
        start = max(position - context_length, document_start)
        stop = min(position + length + context_length, document_stop)
        ids = _unpack_range(shard.tokens, shard.token_bits, start, max(start, stop))
        file_index = bisect_right(self._file_offsets, document) - 1
        if not 0 <= document < self.document_count:
            raise make_inconsistency_error(self.name)
        return Match(
            self.stored.files[file_index].name,
            document - self._file_offsets[file_index] + 1,
            position - document_start,
            self.stored.tokenizer.join(self.decode_ids(ids)),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        if self.guard and self.guard.is_at_original_path():
            return _reopen_index, (self._real_path, self.checksum)
        with self.guard_file():
            write_index(self.stored, file := io.BytesIO())
        return _restore_index, (file.getvalue(),)


def open_index(path: str) -> Searcher:
    """Memory-map an index file, or read it into memory if it is compressed or a pipe."""
    with open_input(path) as source:
        if not source.head.startswith(INDEX_MAGIC):
            raise ModelError(
                f"{source.name}: this is not an index. Build one with `tallygram index`, or check "
                "the order of the arguments."
            )
        data, guard = map_or_read(path, source)
    return Searcher(view_index(source.name, data, guard), source.name, guard, data)


def remove_sentence_markers(ids: Int32s) -> Int32s:
    """Return `ids` without `<s>` and `</s>`, which indexing drops from a corpus too."""
    is_marker = (ids == BOS) | (ids == EOS)
    return ids[~is_marker] if is_marker.any() else ids


def validate_phrases(ids: Int32s, parameter_name: str, allows_empty: bool = False) -> Int32s:
    """Return `ids`, or raise an `OptionError` if a phrase is empty or has a sentence marker."""
    if len(remove_sentence_markers(ids)) < len(ids):
        raise OptionError(
            f"{parameter_name} contains <s> or </s>, which an index does not store. Remove it."
        )
    if not allows_empty and (np.diff(find_document_bounds(ids)) == 1).any():
        raise OptionError(f"{parameter_name} has no tokens. Pass at least one.")
    return ids


def find_document_bounds(ids: Int32s) -> Int64s:
    """Return the index of each document's first id, followed by `len(ids)`."""
    return np.append(0, np.flatnonzero(ids == LINE_END) + 1)


def split_items(items: Any, parameter_name: str) -> Iterable[Any]:
    """Split queries into batches for `Searcher.look_up_items`."""
    if isinstance(items, str | bytes) or not isinstance(items, Iterable) or is_records(items):
        raise OptionError(
            f"{parameter_name} must be a list or another iterable of queries, "
            f"got {type(items).__name__}."
        )
    if isinstance(items, list | np.ndarray):
        return (items[slice(*rows)] for rows in pairwise(split_range(len(items), _ID_BATCH_SIZE)))
    return batched(items, _ID_BATCH_SIZE, strict=False)


def _is_nonempty(item: Any) -> bool:
    return not hasattr(item, "__len__") or len(item) > 0


def _find_rank_range(shard: Shard, phrase: Int32s) -> tuple[int, int]:
    """Return the range of the suffix array whose suffixes start with `phrase`."""
    ids, (count, first_rank) = np.append(phrase, np.int32(LINE_END)), np.empty((2, 1), np.int64)
    search.count_phrases([shard], QueryBuffers.allocate(len(ids)), ids, count, first_rank)
    return int(first_rank[0]), int(first_rank[0] + count[0])


def _find_first_positions(shard: Shard, start_rank: int, stop_rank: int, limit: int) -> list[int]:
    """Return the `limit` lowest positions in a range of the suffix array, in ascending order."""
    positions = np.empty(0, np.uint32)
    for start in range(start_rank, stop_rank, _POSITION_BATCH_SIZE):
        stop = min(start + _POSITION_BATCH_SIZE, stop_rank)
        positions = np.append(
            positions, _unpack_range(shard.positions, shard.position_bits, start, stop)
        )
        if len(positions) > limit:
            positions = np.partition(positions, limit)[:limit]
    return sorted(positions.tolist())


def _unpack_range(data: Bytes, width: int, start: int, stop: int) -> Uint32s:
    values = np.empty(stop - start, np.uint32)
    search.unpack_values(data, width, start, values)
    return values


def _reopen_index(path: str, checksum: int) -> Searcher:
    if (searcher := open_index(path)).checksum != checksum:
        raise ModelError(
            f"{path}: the file has changed since the index was pickled. Load it again."
        )
    return searcher


def _restore_index(data: bytes) -> Searcher:
    return Searcher(view_index("the index", concatenate_chunks([data]), None))
