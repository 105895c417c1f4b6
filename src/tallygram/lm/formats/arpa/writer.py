"""Writing ARPA files in the dialect that KenLM, Kaldi, IRSTLM and PocketSphinx all accept."""

from collections.abc import Iterable
from typing import IO

import numpy as np

from tallygram.execution.threads import map_in_order
from tallygram.files import progress
from tallygram.kernels.arrays import Bytes, Float32s, Int64s, WordIds, allocate_empty
from tallygram.kernels.kernel import kernel
from tallygram.kernels.primitives import (
    allocate_on_stack,
    load_vector,
    prefetch,
    select,
    store_8_bytes,
    store_vector,
)
from tallygram.lm.formats.metadata import CLOSED_VOCABULARY_KEY, Metadata, format_arpa_comments
from tallygram.lm.model.completion import add_missing_suffixes, ensure_bigram_level
from tallygram.lm.model.enumeration import iterate_chunk_ranges, list_ngrams
from tallygram.lm.model.trie import LOG10_ZERO, BackoffModel, Level
from tallygram.text import decimals
from tallygram.text.decimals import format_float32_batch, write_float32
from tallygram.text.scanning import ARPA_SEPARATORS, LF, TAB
from tallygram.text.vocabulary import SPECIAL_WORDS, UNK, Vocabulary

END_MARKER = b"\n\\end\\\n"

_BATCH_SIZE = 256  # The number of values that are formatted together.
_BATCH_TEXT_LENGTH = 2 * _BATCH_SIZE  # The text of each value occupies two int64 items.
_PREFETCH_DISTANCE = 24  # In rows.


def write_arpa(
    model: BackoffModel, file: IO[bytes], thread_count: int, metadata: Metadata | None = None
) -> None:
    """Write the model sorted, with every prefix and suffix, and back-offs below the top order."""
    levels = ensure_bigram_level(add_missing_suffixes(model, thread_count).levels)
    write_arpa_levels(
        respell_special_words(model.vocabulary, metadata), levels, file, thread_count, metadata
    )


def write_arpa_levels(
    vocabulary: Vocabulary,
    levels: list[Level],
    file: IO[bytes],
    thread_count: int,
    metadata: Metadata | None = None,
    *,
    seven_digits: bool = False,
) -> None:
    """Write exactly `levels`, except for the `<unk>` of a closed vocabulary.

    The hash table of `vocabulary` is not used. `seven_digits` rounds negative values as SRILM does.
    """
    formatter = ArpaLineFormatter(vocabulary, seven_digits=seven_digits)
    is_closed = metadata is not None and metadata.settings.get(CLOSED_VOCABULARY_KEY) is True
    omitted_count = 1 if is_closed and levels[0].log10_probs[UNK] <= LOG10_ZERO else 0

    def format_range(task: tuple[int, int, int]) -> list[bytes | memoryview]:
        order, start, stop = task
        first_row = max(start, omitted_count) if order == 1 else start
        chunks = formatter.format_lines(levels[:order], first_row, stop)
        return [format_section_heading(order), *chunks] if start == 0 else chunks

    unigram_count, *higher_counts = (len(level.words) for level in levels)
    file.write(format_header([unigram_count - omitted_count, *higher_counts], metadata))
    tasks = []
    for order, level in enumerate(levels, 1):
        tasks += [
            (order, start, stop) for start, stop in list(iterate_chunk_ranges(level)) or [(0, 0)]
        ]
    with progress.track_task("Writing", len(tasks)) as advance:
        for chunks in map_in_order(format_range, tasks, thread_count):
            file.writelines(chunks)
            advance(1)
    file.write(END_MARKER)


def format_header(ngram_counts: Iterable[int], metadata: Metadata | None) -> bytes:
    """Return any metadata comments, the `\\data\\` line and the `ngram N=COUNT` lines."""
    comments = format_arpa_comments(metadata) if metadata else b""
    count_lines = b"".join(b"ngram %d=%d\n" % row for row in enumerate(ngram_counts, 1))
    return comments + b"\\data\\\n" + count_lines


def format_section_heading(order: int) -> bytes:
    return b"\n\\%d-grams:\n" % order


def respell_special_words(vocabulary: Vocabulary, metadata: Metadata | None) -> Vocabulary:
    """Give each special word its recorded form, such as `<UNK>`, unless that is an ordinary word.

    The result is for formatting only: its hash table is not updated.
    """
    if not (forms := metadata.special_word_forms if metadata else {}):
        return vocabulary
    special_words = []
    for word in SPECIAL_WORDS:
        form = f"{forms.get(word, word)} ".encode()
        is_available = vocabulary.look_up_words(form, ARPA_SEPARATORS)[0] < 0
        special_words.append(form if is_available else f"{word} ".encode())
    word_bytes, offsets, slots = vocabulary
    lengths = np.diff(offsets, prepend=np.uint32(0))
    lengths[1 : 1 + len(special_words)] = list(map(len, special_words))
    special_bytes = np.frombuffer(b"".join(special_words), np.uint8)
    word_bytes = np.concatenate((special_bytes, word_bytes[offsets[len(special_words)] :]))
    return Vocabulary(word_bytes, lengths.cumsum(dtype=np.uint32), slots)


class ArpaLineFormatter:
    """Formats n-grams over one vocabulary as ARPA entries."""

    def __init__(self, vocabulary: Vocabulary, *, seven_digits: bool = False) -> None:
        self._max_word_bytes = int(np.diff(vocabulary.offsets).max())
        word_cache = allocate_empty(16 * vocabulary.size, np.uint8)
        _fill_word_cache(vocabulary, word_cache)
        self._format_rows = _format_rows.partial(vocabulary, word_cache, seven_digits)

    def format_lines(self, levels: list[Level], start: int, stop: int) -> list[bytes | memoryview]:
        """Return the lines for n-grams [start, stop) of `levels[-1]`, as chunks of bytes."""
        order, level = len(levels), levels[-1]
        columns = list_ngrams(levels, order, start, stop)
        probs, backoffs = level.log10_probs[start:stop], level.log10_backoffs[start:stop]
        max_line_bytes = 2 * decimals.MAX_NUMBER_BYTES + order * self._max_word_bytes + 16
        next_row = np.zeros(1, np.int64)
        chunks: list[bytes | memoryview] = []
        while next_row[0] < len(probs):
            # The size assumes typical lines. If they are longer, the loop allocates again.
            output = np.empty(len(probs) * (24 + 8 * order) + max_line_bytes, np.uint8)
            byte_count = self._format_rows(
                columns, probs, backoffs, max_line_bytes, next_row, output
            )
            chunks.append(output[:byte_count].data)
        return chunks


@kernel
def _fill_word_cache(vocabulary: Vocabulary, word_cache: Bytes) -> None:
    """Fill 16 bytes per word: the word and a space, then their length (0 if it exceeds 15)."""
    word_bytes, offsets, _ = vocabulary
    for word_id in range(len(offsets) - 1):
        length = offsets[word_id + 1] - offsets[word_id]
        store_vector(word_cache, 16 * word_id, load_vector(word_bytes, offsets[word_id], 16))
        word_cache[16 * word_id + 15] = select(length < 16, length, 0)


@kernel
def _format_rows(
    vocabulary: Vocabulary,
    word_cache: Bytes,
    seven_digits: bool,
    columns: list[WordIds],
    log10_probs: Float32s,
    log10_backoffs: Float32s,
    max_line_bytes: int,
    next_row: Int64s,
    output: Bytes,
) -> int:
    """Fill `output` with lines from `next_row[0]`, advance that, and return the byte count."""
    prob_texts = allocate_on_stack(_BATCH_TEXT_LENGTH, np.int64)
    prob_lengths = allocate_on_stack(_BATCH_SIZE, np.int64)
    backoff_texts = allocate_on_stack(_BATCH_TEXT_LENGTH, np.int64)
    backoff_lengths = allocate_on_stack(_BATCH_SIZE, np.int64)
    start_row, offset, last_row = next_row[0], 0, len(log10_probs) - 1
    while start_row <= last_row and offset + max_line_bytes <= len(output):
        batch_size = min(
            min(_BATCH_SIZE, len(log10_probs) - start_row), (len(output) - offset) // max_line_bytes
        )
        format_float32_batch(
            log10_probs[start_row : start_row + batch_size], seven_digits, prob_texts, prob_lengths
        )
        if len(log10_backoffs):
            format_float32_batch(
                log10_backoffs[start_row : start_row + batch_size],
                seven_digits,
                backoff_texts,
                backoff_lengths,
            )
        for i in range(batch_size):
            row = start_row + i
            store_8_bytes(output, offset, prob_texts[2 * i])
            store_8_bytes(output, offset + 8, prob_texts[2 * i + 1])
            offset += prob_lengths[i]
            if not prob_lengths[i]:  # The value is outside the batch formatter's range.
                offset = write_float32(output, offset, min(max(log10_probs[row], LOG10_ZERO), 0.0))
            output[offset] = TAB
            offset += 1
            prefetch_row = min(row + _PREFETCH_DISTANCE, last_row)
            for column in range(len(columns)):
                prefetch(word_cache, 16 * columns[column][prefetch_row])
                word_id = columns[column][row]
                length = word_cache[16 * word_id + 15]
                store_vector(output, offset, load_vector(word_cache, 16 * word_id, 16))
                if not length:  # The word is too long for the cache.
                    start = vocabulary.offsets[word_id]
                    length = vocabulary.offsets[word_id + 1] - start
                    for copied_bytes in range(0, length, 16):
                        store_vector(
                            output,
                            offset + copied_bytes,
                            load_vector(vocabulary.word_bytes, start + copied_bytes, 16),
                        )
                offset += length
            if len(log10_backoffs):
                output[offset - 1] = TAB
                store_8_bytes(output, offset, backoff_texts[2 * i])
                store_8_bytes(output, offset + 8, backoff_texts[2 * i + 1])
                offset += backoff_lengths[i]
                if not backoff_lengths[i]:
                    offset = write_float32(output, offset, max(log10_backoffs[row], LOG10_ZERO))
                offset += 1
            output[offset - 1] = LF
        start_row += batch_size
    next_row[0] = start_row
    return offset
