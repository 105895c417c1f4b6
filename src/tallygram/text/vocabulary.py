"""Words and their ids, as flat arrays that can be searched directly in a mapped file."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tallygram.errors import TextError
from tallygram.kernels.arrays import (
    LOW_32_BITS,
    Bytes,
    Int32s,
    Int64s,
    Mask,
    Text,
    Uint32s,
    WordIds,
    allocate_zeros,
    ensure_capacity,
)
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import (
    allocate_on_stack,
    load_8_bytes,
    multiply_wrapping,
    prefetch,
    select,
)
from tallygram.text.scanning import (
    ARPA_SEPARATORS,
    LF,
    SPACE,
    WORD_BATCH_SIZE,
    find_words,
    get_word_length,
)

SPECIAL_WORDS = ("<unk>", "<s>", "</s>")
UNK, BOS, EOS = range(3)

MAX_WORDS = 1 << 30
LINE_END = (1 << 31) - 1  # The pseudo-id that lookups return for an LF.

_MAX_SHORT_WORD_BYTES = 11  # A word of up to this many bytes is stored directly in its key.
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D  # The odd constant of the xorshift64* generator.
_PREFETCH_DISTANCE = 8  # In words.


class Vocabulary(NamedTuple):
    """A mapping between words and ids.

    Attributes:
        word_bytes: The UTF-8 words in id order, each followed by a space.
        offsets: Word i is `word_bytes[offsets[i] : offsets[i + 1] - 1]`.
        slots: A hash table with linear probing. A slot is two int64 values: the 96 bits of a
            word's key, then its id in the top 32 bits. An empty slot is all zeros.
    """

    word_bytes: Bytes
    offsets: Uint32s
    slots: Int64s

    @property
    def size(self) -> int:
        return len(self.offsets) - 1

    def decode_words(self) -> list[str]:
        """Return all words in id order. Invalid UTF-8 bytes become lone surrogates."""
        return self.word_bytes.tobytes().decode(errors="surrogateescape").split(" ")[:-1]

    def decode_ids(self, ids: Iterable[int]) -> str:
        """Return the words with these `ids`, joined by spaces."""
        parts = (self.word_bytes[self.offsets[i] : self.offsets[i + 1]].tobytes() for i in ids)
        return b"".join(parts)[:-1].decode(errors="replace")

    def look_up_words(self, text: Text, separators: int) -> Int32s:
        """Return each word's id, `~offset` for an unknown word, and `LINE_END` for each LF."""
        ids = np.empty(len(text), np.int32)
        return ids[: _look_up_all(self, separators, ids, text)]

    def look_up_offsets(
        self, text: Text, separators: int, starts: Int32s, next_starts: Int32s
    ) -> None:
        """Replace each byte offset in `starts` with the result of `look_up_words` for that word.

        `next_starts` holds the offset of the word or LF that follows each word.
        """
        _look_up_offsets(self, separators, starts, next_starts, text)

    def select_words(self, mask: Mask) -> tuple[Vocabulary, WordIds]:
        """Return the vocabulary of the words in `mask`, and each old id's new id, or `UNK`."""
        lengths = np.diff(self.offsets)
        offsets = np.concatenate(([0], np.cumsum(lengths[mask]))).astype(np.uint32)
        new_ids = np.where(mask, np.cumsum(mask) - 1, UNK).astype(np.uint32)
        word_bytes = self.word_bytes[np.repeat(mask, lengths)]
        return _build_indexed_vocabulary(word_bytes, offsets), new_ids


class VocabularyBuilder:
    """Assigns ids to words in order of first appearance, after the special words."""

    def __init__(self) -> None:
        self._storage = Vocabulary(
            np.empty(0, np.uint8), np.zeros(1, np.uint32), np.zeros(2, np.int64)
        )
        self.size = 0
        self.add_words(" ".join((*SPECIAL_WORDS, "")).encode())

    @property
    def word_bytes(self) -> Bytes:
        return self._get_used_arrays()[0]

    def add_words(self, text: Text, separators: int = ARPA_SEPARATORS) -> Int32s:
        """Add the words of `text`, and return its ids as `Vocabulary.look_up_words` does."""
        ids = self._storage.look_up_words(text, separators)
        self.add_unknown_words(text, ids, separators)
        return ids

    def add_unknown_words(self, text: Text, ids: Int32s, separators: int) -> int:
        """Add the words that are unknown in `ids`, the result of a lookup of `text`.

        Replace those entries of `ids` with the words' ids, and return the number replaced.
        """
        unknown_indices = np.flatnonzero(ids < 0)
        processed_count = 0
        while processed_count < len(unknown_indices):
            self._ensure_capacity(len(text))
            size = np.array([self.size], np.int64)
            processed_count += _add_words(
                self._storage, size, separators, unknown_indices[processed_count:], ids, text
            )
            self.size = int(size[0])
        return len(unknown_indices)

    def create_snapshot(self) -> Vocabulary:
        """Return the current vocabulary, which other threads can search while words are added."""
        return Vocabulary(*self._get_used_arrays(), self._storage.slots.copy())

    def build_vocabulary(self) -> Vocabulary:
        """Return the current vocabulary, with a hash table sized for exactly its words."""
        return _build_indexed_vocabulary(*self._get_used_arrays())

    def _get_used_arrays(self) -> tuple[Bytes, Uint32s]:
        offsets = self._storage.offsets[: self.size + 1]
        return self._storage.word_bytes[: offsets[-1]], offsets

    def _ensure_capacity(self, additional_bytes: int) -> None:
        """Grow the storage to fit at least one more word, and `additional_bytes` of word bytes."""
        word_bytes, offsets, slots = self._storage
        used_bytes = int(offsets[self.size])
        if used_bytes + additional_bytes > LOW_32_BITS or self.size >= MAX_WORDS:
            raise TextError(
                "The distinct words exceed the limit of 4 GiB, or 2^30 words. "
                "Check that the input is text with spaces between its words."
            )
        if self.size + 1 == len(offsets):
            capacity = min(max(3 * self.size, 4096), MAX_WORDS)
            offsets = np.append(offsets, np.zeros(capacity + 1 - len(offsets), np.uint32))
            slots = _build_indexed_vocabulary(*self._get_used_arrays(), capacity).slots
        word_bytes = ensure_capacity(word_bytes, used_bytes, used_bytes + additional_bytes)
        self._storage = Vocabulary(word_bytes, offsets, slots)


def _build_indexed_vocabulary(word_bytes: Bytes, offsets: Uint32s, capacity: int = 0) -> Vocabulary:
    """Return a vocabulary whose hash table is at most two thirds full with `capacity` words.

    `capacity` is raised to the actual word count if it is lower.
    """
    word_count = max(capacity, len(offsets) - 1)
    slot_count = word_count + word_count // 2 + 1
    vocabulary = Vocabulary(word_bytes, offsets, allocate_zeros(2 * slot_count, np.int64))
    _index_words(vocabulary)
    return vocabulary


@kernel
def scan_next_words(
    vocabulary: Vocabulary,
    text: Text,
    text_offset: int,
    separators: int,
    starts: Int32s,
    ids: Int32s,
) -> tuple[int, int]:
    """Call `find_words`, and write those words' ids to `ids` as `Vocabulary.look_up_words` does."""
    word_count, text_offset = find_words(text, text_offset, separators, starts)
    starts[word_count] = 0  # The offset after the last word is not known yet.
    _look_up_batch(vocabulary, text, separators, starts[:word_count], starts[1:], ids)
    return word_count, text_offset


@kernel
def _look_up_all(vocabulary: Vocabulary, separators: int, ids: Int32s, text: Text) -> int:
    """Write the result of `Vocabulary.look_up_words` to `ids`, and return its length."""
    starts = allocate_on_stack(WORD_BATCH_SIZE, np.int32)
    text_offset = total_count = 0
    while text_offset < len(text):
        word_count, text_offset = scan_next_words(
            vocabulary, text, text_offset, separators, starts, ids[total_count:]
        )
        total_count += word_count
    return total_count


@kernel
def _look_up_offsets(
    vocabulary: Vocabulary, separators: int, starts: Int32s, next_starts: Int32s, text: Text
) -> None:
    for batch_start in range(0, len(starts), WORD_BATCH_SIZE):
        batch = starts[batch_start : batch_start + WORD_BATCH_SIZE]
        _look_up_batch(vocabulary, text, separators, batch, next_starts[batch_start:], batch)


@kernel
def _look_up_batch(
    vocabulary: Vocabulary,
    text: Text,
    separators: int,
    starts: Int32s,
    next_starts: Int32s,
    ids: Int32s,
) -> None:
    """Look up one batch of words, in separate loops that vectorize and allow prefetching.

    The fast path assumes that a word is short, is in its initial slot, and is followed by one
    separator. An overestimated length includes white space, so it cannot match another word. Words
    that miss are then looked up in full.
    """
    slots = vocabulary.slots
    key_heads, key_tails = (
        allocate_on_stack(WORD_BATCH_SIZE, np.int64),
        allocate_on_stack(WORD_BATCH_SIZE, np.int64),
    )
    initial_slots, lengths = (
        allocate_on_stack(WORD_BATCH_SIZE, np.int64),
        allocate_on_stack(WORD_BATCH_SIZE, np.int64),
    )
    missed_indices = allocate_on_stack(WORD_BATCH_SIZE, np.int32)
    for i in range(len(starts)):
        key_heads[i], key_tails[i] = (
            load_8_bytes(text, starts[i]),
            load_8_bytes(text, starts[i] + 8),
        )
        lengths[i] = next_starts[i] - starts[i] - (text[next_starts[i]] != LF)
    for i in range(len(starts)):
        length = select((lengths[i] > 0) & (lengths[i] <= _MAX_SHORT_WORD_BYTES), lengths[i], 0)
        key_head, key_tail = _compute_short_key(key_heads[i], key_tails[i], length)
        lengths[i] = select(key_heads[i] & 0xFF == LF, LINE_END, 0)  # Reused as an LF flag.
        key_heads[i], key_tails[i], initial_slots[i] = (
            key_head,
            key_tail | (length == 0),
            _compute_initial_slot(key_head, key_tail, len(slots)),
        )
    for i in range(len(starts)):
        prefetch(slots, initial_slots[i])
    miss_count = 0
    for i in range(len(starts)):
        entry = slots[initial_slots[i] + 1]
        word_id = (entry >> 32) & LOW_32_BITS
        key_difference = (slots[initial_slots[i]] ^ key_heads[i]) | (
            (entry & LOW_32_BITS) ^ key_tails[i]
        )
        is_found = (key_difference == 0) & (word_id < len(vocabulary.offsets) - 1)
        word_id = select(lengths[i], LINE_END, select(is_found, word_id, ~starts[i]))
        ids[i], missed_indices[miss_count] = word_id, i
        miss_count += word_id < 0

    for j in range(miss_count):
        start = ~ids[missed_indices[j]]
        lengths[j] = get_word_length(text, start, separators)
        key_heads[j], key_tails[j], initial_slots[j] = _compute_key(
            text, start, lengths[j], len(slots)
        )
        prefetch(slots, initial_slots[j])
    for j in range(miss_count):
        start = ~ids[missed_indices[j]]
        word_id, _ = _probe_table(
            vocabulary, text, start, lengths[j], key_heads[j], key_tails[j], initial_slots[j]
        )
        ids[missed_indices[j]] = select(word_id < 0, ~start, word_id)


@kernel
def _add_words(
    storage: Vocabulary,
    size: Int64s,
    separators: int,
    unknown_indices: Int64s,
    ids: Int32s,
    text: Text,
) -> int:
    """Assign ids to the words at `unknown_indices` until `storage` is full. Return how many.

    `size` has one element, the vocabulary size, which is updated.
    """
    for processed_count in range(len(unknown_indices)):
        if size[0] + 1 == len(storage.offsets):
            return processed_count
        prefetch_start = ~ids[
            unknown_indices[min(processed_count + _PREFETCH_DISTANCE, len(unknown_indices) - 1)]
        ]
        length = get_word_length(text, prefetch_start, separators)
        prefetch(storage.slots, _compute_key(text, prefetch_start, length, len(storage.slots))[2])

        start = ~ids[unknown_indices[processed_count]]
        length = get_word_length(text, start, separators)
        key_head, key_tail, initial_slot = _compute_key(text, start, length, len(storage.slots))
        word_id, slot = _probe_table(storage, text, start, length, key_head, key_tail, initial_slot)
        if word_id < 0:
            word_id = size[0]
            size[0] = word_id + 1
            offset = storage.offsets[word_id]
            for i in range(length):
                storage.word_bytes[offset + i] = text[start + i]
            storage.word_bytes[offset + length] = SPACE
            storage.offsets[word_id + 1] = offset + length + 1
            storage.slots[slot], storage.slots[slot + 1] = key_head, key_tail | (word_id << 32)
        ids[unknown_indices[processed_count]] = word_id
    return len(unknown_indices)


@kernel
def _index_words(vocabulary: Vocabulary) -> None:
    """Insert every word into `vocabulary.slots`, which must be all zeros."""
    word_bytes, offsets, slots = vocabulary
    key_heads, key_tails = (
        allocate_on_stack(WORD_BATCH_SIZE, np.int64),
        allocate_on_stack(WORD_BATCH_SIZE, np.int64),
    )
    initial_slots = allocate_on_stack(WORD_BATCH_SIZE, np.int64)
    for batch_start in range(0, len(offsets) - 1, WORD_BATCH_SIZE):
        batch_size = min(WORD_BATCH_SIZE, len(offsets) - 1 - batch_start)
        for i in range(batch_size):
            start = offsets[batch_start + i]
            length = offsets[batch_start + i + 1] - start - 1
            key_heads[i], key_tails[i], initial_slots[i] = _compute_key(
                word_bytes, start, length, len(slots)
            )
            prefetch(slots, initial_slots[i])
        for i in range(batch_size):
            slot = initial_slots[i]
            while slots[slot + 1]:
                slot = select(slot + 2 == len(slots), 0, slot + 2)
            slots[slot], slots[slot + 1] = key_heads[i], key_tails[i] | ((batch_start + i) << 32)


@inlined
def _compute_key(text: Text, start: int, length: int, table_length: int) -> tuple[int, int, int]:
    """Return a word's key, as a 64-bit head and a 32-bit tail, and its initial slot index.

    A short word's key is its bytes and length. A longer word's key is a hash and its length.
    """
    if length <= _MAX_SHORT_WORD_BYTES:
        key_head, key_tail = _compute_short_key(
            load_8_bytes(text, start), load_8_bytes(text, start + 8), length
        )
    else:
        key_head = load_8_bytes(text, start + length - 8)
        for text_offset in range(start, start + length - 8, 8):
            key_head = _mix_bits(key_head) ^ load_8_bytes(text, text_offset)
        key_tail = (length & 0xFFFFFF) | (0xFF << 24)
    return key_head, key_tail, _compute_initial_slot(key_head, key_tail, table_length)


@inlined
def _compute_short_key(low_bytes: int, high_bytes: int, length: int) -> tuple[int, int]:
    """Return the key of a short word, from the 16 bytes at its start."""
    key_head = low_bytes & select(length < 8, (1 << ((8 * length) & 63)) - 1, -1)
    return key_head, (high_bytes & ((1 << (8 * max(length - 8, 0))) - 1)) | (length << 24)


@inlined
def _compute_initial_slot(key_head: int, key_tail: int, table_length: int) -> int:
    """Return the index in `slots` at which probing for a key starts."""
    hash_value = (_mix_bits(_mix_bits(key_head) ^ key_tail) >> 32) & LOW_32_BITS
    return 2 * ((hash_value * (table_length >> 1)) >> 32)


@inlined
def _probe_table(
    vocabulary: Vocabulary,
    text: Text,
    start: int,
    length: int,
    key_head: int,
    key_tail: int,
    slot: int,
) -> tuple[int, int]:
    """Return a word's id, or -1, and the last slot probed. This is safe on corrupt arrays."""
    word_bytes, offsets, slots = vocabulary
    for _ in range(len(slots) >> 1):
        entry = slots[slot + 1]
        word_id = (entry >> 32) & LOW_32_BITS
        key_difference = (slots[slot] ^ key_head) | ((entry & LOW_32_BITS) ^ key_tail)
        if key_difference == 0 and word_id < len(offsets) - 1:
            if length <= _MAX_SHORT_WORD_BYTES:
                return word_id, slot
            offset = offsets[word_id]
            difference = load_8_bytes(text, start + length - 8) ^ load_8_bytes(
                word_bytes, offset + length - 8
            )
            for i in range(0, length - 8, 8):
                difference |= load_8_bytes(text, start + i) ^ load_8_bytes(word_bytes, offset + i)
            if difference == 0:
                return word_id, slot
        if entry == 0:
            break
        slot = select(slot + 2 == len(slots), 0, slot + 2)
    return -1, slot


@inlined
def _mix_bits(bits: int) -> int:
    bits = multiply_wrapping(bits, _HASH_MULTIPLIER)
    return bits ^ ((bits >> 32) & LOW_32_BITS)
