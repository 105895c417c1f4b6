"""Preallocated kernel calls for one word or sentence, where call setup would dominate the time."""

import threading
from collections.abc import Callable
from functools import cached_property

import numpy as np

from tallygram.files.integrity import FileGuard, guard_reader
from tallygram.lm.model.layout import Layout
from tallygram.lm.scoring.lines import TokenScores, score_last_word, score_pretokenized_words

MAX_SENTENCE_BYTES = 1 << 13  # The longest sentence that the buffers can hold.


class SingleQueryKernels(threading.local):
    """Thread-local kernels and output buffers. A result is valid until the thread's next call."""

    def __init__(self, model: Layout, guard: FileGuard | None) -> None:
        self._model, self._guard = model, guard

    @cached_property
    def word_kernel(self) -> tuple[Callable[[bytes], float], memoryview]:
        """The bound `score_last_word` kernel, and the buffer that receives the match length."""
        match_length = np.empty(1, np.int32)
        return guard_reader(
            self._guard, score_last_word.bind_as_builtin(self._model, match_length)
        ), match_length.data

    @cached_property
    def sentence_kernel(self) -> tuple[Callable[[bytes, int], int], list[memoryview]]:
        """The bound `score_pretokenized_words` kernel, and a buffer per output field."""
        row_count = MAX_SENTENCE_BYTES // 2 + 1  # At least 2 bytes per word, and a row for `</s>`.
        log10_probs, surprisal_bits = np.empty((2, row_count))
        match_lengths, oov_flags = np.empty((2, row_count), np.uint8)
        token_scores = TokenScores(
            log10_probs, match_lengths, oov_flags, np.empty(row_count, np.int32)
        )
        columns = [
            log10_probs.data,
            surprisal_bits.data,
            match_lengths.data,
            oov_flags.view(np.bool_).data,
        ]
        return guard_reader(
            self._guard, score_pretokenized_words.bind(self._model, token_scores, surprisal_bits)
        ), columns
