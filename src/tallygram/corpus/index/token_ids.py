"""Documents and queries that are given as integer token ids.

With a subword tokenizer, an id is one of its pieces. With any other, it is its decimal string.
"""

import io
import marshal
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import batched, chain, pairwise
from numbers import Integral
from typing import Any

import numpy as np

from tallygram.errors import OptionError, TextError
from tallygram.execution.threads import split_range
from tallygram.kernels.arrays import Array, Int32s, Int64s, Text, WordIds
from tallygram.kernels.integer_arrays import remap_ids
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import load_8_bytes
from tallygram.text.input_formats import is_records
from tallygram.text.scanning import TEXT_SEPARATORS
from tallygram.text.tokenizer import Tokenizer
from tallygram.text.vocabulary import EOS, LINE_END, Vocabulary, VocabularyBuilder

MAX_ID_COUNT = 1 << 22  # Without a subword tokenizer, which has its own limit.

_BATCH_ID_COUNT = 1 << 18
_BATCH_DOCUMENT_COUNT = 1 << 10

# In this version of `marshal`, a list, a tuple and a small integer each start with a 5-byte record:
# a type code, then the length or the value as a little-endian int32.
MARSHAL_VERSION, _RECORD_BYTES = 2, 5
_LIST_CODE, _TUPLE_CODE, _INTEGER_CODE = b"[(i"


class IdStream:
    """Converts documents of token ids to batches of word ids, like `TokenStream` for text.

    Attributes:
        token_batches: An iterator of uint32 arrays, with `EOS` after each document.
    """

    def __init__(self, documents: Any, end_id: int | None, tokenizer: Tokenizer) -> None:
        """`documents` is an iterable of sequences of ids, or one flat array if `end_id` is set."""
        self.builder = VocabularyBuilder()
        self._tokenizer, self._end_id = tokenizer, end_id
        self._id_map: Int32s = np.empty(0, np.int32)
        if is_id_sequence(documents):
            if end_id is None:
                raise OptionError(
                    "A flat sequence of token ids needs end_id, the id that ends each document. "
                    "Set it, or pass one sequence of ids for each document."
                )
            self.token_batches = self._iterate_flat_batches(documents)
        else:
            self.token_batches = self._iterate_document_batches(documents)

    def build_vocabulary(self) -> Vocabulary:
        return self.builder.build_vocabulary()

    def _iterate_flat_batches(self, ids: Any) -> Iterator[WordIds]:
        for start, stop in pairwise(split_range(len(ids), _BATCH_ID_COUNT)):
            yield self._convert_ids(_convert_to_array(ids[start:stop]))
        if ids[-1] != self._end_id:
            yield np.array([EOS], np.uint32)

    def _iterate_document_batches(self, documents: Iterable[Any]) -> Iterator[WordIds]:
        for batch in batched(documents, _BATCH_DOCUMENT_COUNT, strict=False):
            ids, stops = flatten_sequences(batch)
            tokens = self._convert_ids(ids)
            has_end_id = np.diff(stops, prepend=0) > 0
            has_end_id[has_end_id] = tokens[stops[has_end_id] - 1] == EOS
            yield np.insert(tokens, stops[~has_end_id], EOS)

    def _convert_ids(self, ids: Array) -> WordIds:
        """Return the word ids of `ids`. The vocabulary gains every token id up to the largest."""
        if (id_count := validate_ids(ids, self._tokenizer)) > len(self._id_map):
            words = _format_words(self._tokenizer, len(self._id_map), id_count)
            self._id_map = np.append(self._id_map, self.builder.add_words(words, TEXT_SEPARATORS))
            if self._end_id is not None and self._end_id < len(self._id_map):
                self._id_map[self._end_id] = EOS
        remap_ids(tokens := ids.astype(np.uint32), self._id_map.view(np.uint32))
        return tokens


def detect_ids(text: Any) -> tuple[bool, Any]:
    """Return whether `text` holds token ids, and `text` with any items that were consumed."""
    is_iterable = isinstance(text, Iterable) and not isinstance(text, str | bytes | io.IOBase)
    if not is_iterable or is_records(text):
        return False, text
    if hasattr(text, "to_pylist"):
        text = text.to_pylist()
    if is_id_sequence(text):
        return True, text
    items, first_items = iter(text), []
    for item in items:
        first_items.append(item)
        if not (isinstance(item, list | tuple | np.ndarray) and len(item) == 0):
            break
    has_ids = any(map(is_id_sequence, first_items))
    return has_ids, chain(first_items, items) if items is text else text


def is_id_sequence(item: Any) -> bool:
    """Return whether `item` is a nonempty list, tuple or one-dimensional array of integers."""
    if isinstance(item, list | tuple):
        return bool(item) and isinstance(item[0], Integral)
    if getattr(item, "ndim", None) != 1 or not len(item) or hasattr(item, "iloc"):
        return False
    return np.asarray(item[:1]).dtype.kind in "iu"


def build_id_map(vocabulary: Vocabulary, tokenizer: Tokenizer) -> Int32s:
    """Return the word id of each token id, negative if `vocabulary` lacks it."""
    if tokenizer.subwords:
        id_count = len(tokenizer.subwords.words_by_id)
    else:
        words = vocabulary.word_bytes.tobytes().split()
        ids = (
            int(word) for word in words if word.isdigit() and len(word) <= len(str(MAX_ID_COUNT))
        )
        id_count = 1 + max((token_id for token_id in ids if token_id < MAX_ID_COUNT), default=0)
    return vocabulary.look_up_words(_format_words(tokenizer, 0, id_count), TEXT_SEPARATORS).copy()


def look_up_sequences(sequences: Sequence[Any], id_map: Int32s, tokenizer: Tokenizer) -> Int32s:
    """Return the word ids of `sequences` of token ids, with `LINE_END` after each."""
    ids, stops = flatten_sequences(sequences)
    validate_ids(ids, tokenizer)
    word_ids = np.empty(len(ids) + len(stops), np.int32)
    _look_up_ids(np.ascontiguousarray(ids, np.int32), stops, id_map, word_ids)
    return word_ids


def flatten_sequences(sequences: Sequence[Any]) -> tuple[Array, Int64s]:
    """Return the concatenated integers of `sequences`, and the index at which each one ends."""
    if isinstance(sequences, np.ndarray) and sequences.ndim == 2:
        row_count, column_count = sequences.shape
        stops = np.arange(1, row_count + 1, dtype=np.int64) * column_count
        return _convert_to_array(sequences.ravel()), stops
    if isinstance(sequences[0], list | tuple):
        with suppress(ValueError):  # Three times as fast as NumPy at reading Python's integers.
            data = marshal.dumps(list(sequences), MARSHAL_VERSION)
            ids = np.empty(len(data) // _RECORD_BYTES, np.int32)
            if _parse_marshalled(ids, stops := np.empty(len(sequences), np.int64), data):
                return ids[: stops[-1]], stops
    try:
        stops = np.fromiter(map(len, sequences), np.int64, len(sequences)).cumsum()
        nonempty_sequences = [sequence for sequence in sequences if len(sequence)]
        all_ids = np.concatenate(nonempty_sequences) if nonempty_sequences else stops[:0]
    except TypeError, ValueError:
        raise _make_type_error() from None
    return _convert_to_array(all_ids), stops


def validate_ids(ids: Array, tokenizer: Tokenizer) -> int:
    """Raise a `TextError` if an id is out of range. Return the largest id plus 1."""
    id_limit = len(tokenizer.subwords.words_by_id) if tokenizer.subwords else MAX_ID_COUNT
    lowest, highest = int(ids.min(initial=0)), int(ids.max(initial=0))
    if lowest < 0 or highest >= id_limit:
        raise TextError(
            f"Token ids must be integers from 0 to {id_limit - 1:,}, got "
            f"{lowest if lowest < 0 else highest}. Remove any padding, and use the tokenizer that "
            "produced the ids."
        )
    return highest + 1


def _convert_to_array(ids: Any) -> Array:
    try:
        result: Array = np.asarray(ids)
    except ValueError:
        raise _make_type_error() from None
    if result.dtype.kind not in "iu" or result.ndim != 1:
        raise _make_type_error()
    return result


def _format_words(tokenizer: Tokenizer, start_id: int, stop_id: int) -> bytes:
    """Return the words of a range of token ids, each followed by a space."""
    subwords = tokenizer.subwords
    words = subwords.words_by_id[start_id:stop_id] if subwords else range(start_id, stop_id)
    return " ".join([*map(str, words), ""]).encode()


def _make_type_error() -> TextError:
    return TextError(
        "Some items are sequences of integer token ids and others are not. Pass only ids, or only "
        "strings and lists of strings."
    )


@kernel
def _parse_marshalled(ids: Int32s, stops: Int64s, data: Text) -> bool:
    """Fill the results of `flatten_sequences`. Return false unless `data` has only such lists."""
    offset, id_count = _RECORD_BYTES, 0
    for index in range(len(stops)):
        length = parse_marshalled_sequence(data, offset, ids[id_count:])
        if length < 0:
            return False
        offset, id_count = offset + (1 + length) * _RECORD_BYTES, id_count + length
        stops[index] = id_count
    return offset == len(data)


@inlined
def parse_marshalled_sequence(data: Text, offset: int, ids: Int32s) -> int:
    """Copy the list or tuple at `offset` to `ids`. Return its length, or -1 for other data."""
    record = load_8_bytes(data, offset)
    length = (record << 24) >> 32
    is_sequence = record & 0xFF == _LIST_CODE or record & 0xFF == _TUPLE_CODE
    if not is_sequence or offset + (1 + length) * _RECORD_BYTES > len(data):
        return -1
    for index in range(length):
        record = load_8_bytes(data, offset + (1 + index) * _RECORD_BYTES)
        if record & 0xFF != _INTEGER_CODE:
            return -1
        ids[index] = (record << 24) >> 32
    return length


@kernel
def _look_up_ids(ids: Int32s, stops: Int64s, id_map: Int32s, word_ids: Int32s) -> None:
    start = 0
    for sequence_index in range(len(stops)):
        for index in range(start, stops[sequence_index]):
            word_ids[index + sequence_index] = (
                id_map[ids[index]] if ids[index] < len(id_map) else -1
            )
        start = stops[sequence_index]
        word_ids[start + sequence_index] = LINE_END
