"""Word-by-word scoring by KenLM's conventions, with one kernel call per word.

A context is `MAX_ORDER` uint32 values as bytes: the word count, the word ids from most to least
recent, then zero padding.
"""

import math
import threading
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from tallygram.files.integrity import FileGuard, guard_reader
from tallygram.kernels.arrays import LOW_32_BITS, Text, Uint32s
from tallygram.kernels.kernel import kernel
from tallygram.kernels.primitives import (
    allocate_on_stack,
    decode_float32,
    encode_float32,
    load_8_bytes,
    select,
)
from tallygram.lm.model.layout import KENLM_CONVENTIONS, Layout, read_next_ids, score_ids
from tallygram.lm.model.search import BATCH_SIZE
from tallygram.lm.model.trie import MAX_ORDER
from tallygram.lm.scoring.kenlm_scorer import convert_to_bytes
from tallygram.lm.scoring.lines import has_byte, look_up_first_word
from tallygram.text.scanning import TEXT_SEPARATORS, get_word_length
from tallygram.text.tokenizer import WHITESPACE_TOKENIZER, Tokenizer
from tallygram.text.vocabulary import BOS, UNK

_CONTEXT_BYTES = 4 * MAX_ORDER
# The kernel's `results` array holds the next context, and then the values at these indices.
_MATCH_LENGTH_INDEX = MAX_ORDER
_OOV_INDEX = MAX_ORDER + 1
_WORD_CACHE_SIZE = 1 << 12

NO_CONTEXT = bytes(_CONTEXT_BYTES)
SENTENCE_START = np.array([1, BOS], np.uint32).tobytes().ljust(_CONTEXT_BYTES, b"\0")


class StatefulScorer(threading.local):
    """Scores a word after a context. Buffers are thread-local and valid until the next call."""

    def __init__(self, model: Layout, tokenizer: Tokenizer, guard: FileGuard | None = None) -> None:
        results = np.empty(_OOV_INDEX + 1, np.uint32)
        self._results, self._tokenizer = results.data, tokenizer
        self._score = guard_reader(
            guard, _score_next_word.bind_as_builtin(model, model.ngram_counts[0], results)
        )
        self._get_context = results[:MAX_ORDER].data.tobytes
        encode = (
            str.encode if tokenizer == WHITESPACE_TOKENIZER else partial(_normalize_word, tokenizer)
        )
        # The fast path: `score(context + encode(word) + b" ")` returns the word's log10
        # probability, or NaN if `score_word` is needed. `get_context()` returns the next context.
        self.fast_path = encode, self._score, self._get_context

    def score_word(self, context: bytes, word: str) -> tuple[float, int, bool, bytes]:
        """Return the word's log10 probability, match length and OOV flag, and the next context."""
        log10_prob = self._score(context + _normalize_word(self._tokenizer, word) + b" ")
        return (
            log10_prob,
            self._results[_MATCH_LENGTH_INDEX],
            bool(self._results[_OOV_INDEX]),
            self._get_context(),
        )


def make_vocabulary_test(
    model: Layout, tokenizer: Tokenizer, guard: FileGuard | None = None
) -> Callable[[str | bytes], bool]:
    """Return a cached function that tests whether a word is in the vocabulary."""
    look_up_word = guard_reader(guard, look_up_first_word.bind(model))

    @lru_cache(_WORD_CACHE_SIZE)
    def is_known(word: str | bytes) -> bool:
        text = _normalize_word(tokenizer, word) + b" "
        return look_up_word(text, len(text)) != UNK

    return is_known


def _normalize_word(tokenizer: Tokenizer, word: str | bytes) -> bytes:
    """Encode `word` as KenLM's module does: NUL ends it, and white space makes it `<unk>`."""
    data = convert_to_bytes(word).partition(b"\0")[0]
    if tokenizer.lowercase or tokenizer.name != WHITESPACE_TOKENIZER.name:
        data = tokenizer.normalize_text(
            tokenizer.escape_token(data.decode(errors="replace"))
        ).encode()
    return data if data.split() == [data] else b"<unk>"


@kernel
def _score_next_word(model: Layout, vocabulary_size: int, results: Uint32s, text: Text) -> float:
    """Return the word's log10 probability at float32 precision, or NaN if it needs normalizing.

    `text` is a context, a word and a space. `results` receives the next context, the match length
    and the OOV flag. Out-of-range ids, as from another model's context, are read as `UNK`.
    """
    word = text[_CONTEXT_BYTES:]
    if not 0 < get_word_length(word, 0, TEXT_SEPARATORS) == len(word) - 1 or has_byte(word, 0):
        return math.nan
    word_offsets, ids = (
        allocate_on_stack(BATCH_SIZE, np.int32),
        allocate_on_stack(BATCH_SIZE, np.int32),
    )
    read_next_ids(model, word, 0, word_offsets, ids)
    tokens, match_lengths = (
        allocate_on_stack(BATCH_SIZE, np.uint32),
        allocate_on_stack(BATCH_SIZE, np.uint8),
    )
    log10_probs = allocate_on_stack(BATCH_SIZE, np.float64)
    word_index = min(
        load_8_bytes(text, 0) & LOW_32_BITS, MAX_ORDER - 1
    )  # The context's word count.
    for i in range(word_index):
        token = load_8_bytes(text, 4 * (word_index - i)) & LOW_32_BITS
        tokens[i] = select(token < vocabulary_size, token, UNK)
    tokens[word_index] = max(ids[0], UNK)
    context_length = score_ids(
        model, KENLM_CONVENTIONS, tokens[: word_index + 1], log10_probs, match_lengths
    )
    for i in range(MAX_ORDER):
        results[i] = 0
    for i in range(context_length):
        results[1 + i] = tokens[word_index - i]
    results[0] = context_length
    results[_MATCH_LENGTH_INDEX] = match_lengths[word_index]
    results[_OOV_INDEX] = tokens[word_index] == UNK
    return decode_float32(encode_float32(log10_probs[word_index]))
