"""A training corpus, as one array of word ids."""

import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tallygram.errors import TextError
from tallygram.execution.threads import map_in_order
from tallygram.files.reading import BLOCK_BYTES
from tallygram.kernels.arrays import Array, Bytes, Int32s, WordIds, allocate_empty, ensure_capacity
from tallygram.text import framing
from tallygram.text.blocks import Block
from tallygram.text.scanning import TEXT_SEPARATORS
from tallygram.text.sources import validate_text
from tallygram.text.tokenizer import WHITESPACE_TOKENIZER, Tokenizer
from tallygram.text.vocabulary import EOS, UNK, Vocabulary, VocabularyBuilder

MAX_TOKENS = (1 << 32) - 2  # Token positions and counts are stored as uint32.

_SAMPLING_PERIOD = 64  # `estimate_new_words` stores one distinct word in this many, chosen by hash.
_INITIAL_SLICE_BYTES = 1 << 14  # Each later slice is a quarter longer, up to two blocks.
_SEPARATOR_PATTERN = re.compile(rb"[ \t\r\n]")  # Separates words for every value of `separators`.


class Corpus(NamedTuple):
    """A tokenized text.

    `tokens` holds one `</s>`, and then `<s> ... </s>` for each sentence. Its dtype is uint8 if all
    ids fit, and otherwise uint32.
    """

    tokens: Array
    vocabulary: Vocabulary
    sentence_count: int

    @property
    def word_count(self) -> int:
        """The number of tokens other than sentence markers."""
        return len(self.tokens) - 1 - 2 * self.sentence_count


class _TextSlice(NamedTuple):
    """The part of a block that one worker thread looks up."""

    block: Block
    text: Bytes  # A slice of the block's tokenized text that ends at a separator.


class TokenStream:
    """Converts blocks to batches of token ids, and adds their words to `builder`.

    Worker threads look words up in a snapshot of the vocabulary. Only the caller's thread adds the
    words that the snapshot lacks, in text order, so that ids do not depend on the thread count.

    Attributes:
        token_batches: An iterator of uint32 arrays of ids, including sentence markers.
        is_exhausted: Whether all blocks have been read.
    """

    def __init__(
        self,
        blocks: Iterable[Block],
        keep_blank_lines: bool,
        tokenizer: Tokenizer,
        builder: VocabularyBuilder,
        threads: int,
        separators: int = TEXT_SEPARATORS,
    ) -> None:
        self.builder, self.is_exhausted = builder, False
        self._snapshot, self._separators = builder.create_snapshot(), separators
        self._marker_state = np.zeros(framing.STATE_SIZE, np.int64)

        def tokenize_block(block: Block) -> tuple[Block, bytes]:
            text = tokenizer.tokenize_block(block)
            # A partial line ends in a space instead of an LF, so that its sentence continues.
            return block, text[:-1] + b" " if block.lines.ends_mid_line else text

        def look_up_slice(text_slice: _TextSlice) -> tuple[_TextSlice, Int32s]:
            return text_slice, self._snapshot.look_up_words(text_slice.text, separators)

        texts = map_in_order(
            tokenize_block, blocks, 1 if tokenizer == WHITESPACE_TOKENIZER else threads
        )
        self._looked_up_slices = map_in_order(look_up_slice, _split_into_slices(texts), threads)
        self.token_batches = self._iterate_token_batches(
            keep_blank_lines, is_validated=tokenizer != WHITESPACE_TOKENIZER
        )

    @property
    def sentence_count(self) -> int:
        return int(self._marker_state[framing.SENTENCE_COUNT_INDEX])

    @property
    def misplaced_marker_count(self) -> int:
        return int(self._marker_state[framing.MISPLACED_MARKER_COUNT_INDEX])

    def read_tokens(self, text_bytes: int, is_within_limit: Callable[[int], bool]) -> Array:
        """Return tokens as in `Corpus`, until the text ends or `is_within_limit(count)` is false.

        `text_bytes` is the expected size of the text, which determines the initial capacity.
        """
        buffer = _TokenBuffer(text_bytes)
        for batch in self.token_batches:
            buffer.extend(batch, self.builder.size)
            if not is_within_limit(buffer.count):
                break
        return buffer.array[: buffer.count]

    def build_vocabulary(self) -> Vocabulary:
        """Return the vocabulary and release the builder, which uses much more memory."""
        vocabulary = self.builder.build_vocabulary()
        del self.builder
        return vocabulary

    def build_corpus(self, source_name: str, tokens: Array) -> Corpus:
        """Return the validated corpus. `tokens` must be all of the stream's tokens."""
        corpus = Corpus(tokens, self.build_vocabulary(), self.sentence_count)
        validate_corpus_counts(source_name, corpus.word_count, self.misplaced_marker_count)
        return corpus

    def estimate_new_words(self, max_bytes: int) -> tuple[int, int]:
        """Consume about `max_bytes` more of the text without adding words to the vocabulary.

        Return the estimated number of distinct new words there, and their total size in bytes.
        """
        self._snapshot, sampled_words = self.builder.build_vocabulary(), set()
        for text_slice, _ in self._looked_up_slices:
            local_builder = VocabularyBuilder()
            local_builder.add_words(text_slice.text, self._separators)
            words = local_builder.word_bytes.tobytes().split(b" ")
            ids = self._snapshot.look_up_words(local_builder.word_bytes, self._separators)
            new_words = (words[index] for index in np.flatnonzero(ids < 0).tolist())
            sampled_words |= {
                word for word in new_words if zlib.crc32(word) % _SAMPLING_PERIOD == 0
            }
            if (max_bytes := max_bytes - len(text_slice.text)) < 0:
                break
        else:
            self.is_exhausted = True
        sampled_bytes = sum(map(len, sampled_words)) + len(sampled_words)
        return _SAMPLING_PERIOD * len(sampled_words), _SAMPLING_PERIOD * sampled_bytes

    def _iterate_token_batches(
        self, keep_blank_lines: bool, is_validated: bool
    ) -> Iterator[WordIds]:
        """Yield each slice's ids. `is_validated` is true if the tokenizer checked the UTF-8."""
        builder, no_source_indices = self.builder, np.empty(0, np.int32)
        miss_count = 0
        for text_slice, ids in self._looked_up_slices:
            previous_byte_count = len(builder.word_bytes)
            miss_count += builder.add_unknown_words(text_slice.text, ids, self._separators)
            # Known words were validated earlier, so only new words can make a block invalid.
            if not (is_validated or _is_plain_text(builder.word_bytes[previous_byte_count:])):
                validate_text(text_slice.block)
            if 2 * miss_count > builder.size:  # Misses now cost more than taking a new snapshot.
                self._snapshot, miss_count = builder.create_snapshot(), 0
            tokens = np.empty(2 * len(ids) + framing.OUTPUT_PADDING, np.uint32)
            token_count = framing.add_sentence_markers(
                ids, keep_blank_lines, self._marker_state, tokens, no_source_indices
            )
            yield tokens[:token_count]
        self.is_exhausted = True
        del self._snapshot


def _is_plain_text(data: Bytes) -> bool:
    """Return whether `data` is valid UTF-8 without NUL bytes."""
    try:
        return "\0" not in str(data.data, "utf-8")
    except UnicodeDecodeError:
        return False


def validate_corpus_counts(source_name: str, word_count: int, misplaced_marker_count: int) -> None:
    """Raise a `TextError` if a text has no words, and warn if it has misplaced sentence markers."""
    if word_count == 0:
        raise TextError(f"{source_name}: there are no words. Expected one sentence per line.")
    framing.warn_misplaced_markers(misplaced_marker_count)


def map_tokens_to_vocabulary(vocabulary: Vocabulary, corpus: Corpus) -> WordIds:
    """Return `corpus.tokens` as ids in `vocabulary`. Words that it lacks become `UNK`."""
    mapped_ids = vocabulary.look_up_words(corpus.vocabulary.word_bytes, TEXT_SEPARATORS)
    tokens: WordIds = np.maximum(mapped_ids, UNK).astype(np.uint32)[corpus.tokens]
    return tokens


class _TokenBuffer:
    """A growable array of ids: uint8 while the vocabulary has at most 256 words, then uint32."""

    def __init__(self, text_bytes: int) -> None:
        # Untouched pages use no memory, so avoid copies by allocating for the densest
        # usual text: slightly more than one token for every two bytes, up to 2^28 tokens.
        self.array: Array = allocate_empty(min(text_bytes * 9 // 16 + 1, 1 << 28), np.uint8)
        self.array[0], self.count = EOS, 1

    def extend(self, ids: WordIds, vocabulary_size: int) -> None:
        if vocabulary_size > 256 and self.array.dtype == np.uint8:
            uint8_array, self.array = self.array, allocate_empty(len(self.array), np.uint32)
            self.array[: self.count] = uint8_array[: self.count]
        self.array = ensure_capacity(self.array, self.count, self.count + len(ids))
        self.array[self.count : self.count + len(ids)] = ids
        self.count += len(ids)


def _split_into_slices(texts: Iterable[tuple[Block, bytes]]) -> Iterator[_TextSlice]:
    """Split texts at white space, so that even one long line is processed in parallel.

    The first slices are small: most of their words are new, and a single thread adds those.
    """
    slice_bytes = _INITIAL_SLICE_BYTES
    for block, text in texts:
        start = 0
        while start < len(text):
            separator = _SEPARATOR_PATTERN.search(text, start + slice_bytes)
            stop = separator.end() if separator else len(text)
            yield _TextSlice(block, np.frombuffer(text, np.uint8)[start:stop])
            start, slice_bytes = stop, min(slice_bytes + slice_bytes // 4, 2 * BLOCK_BYTES)
