"""The interface between scoring and a model's memory layout.

A layout is a named tuple that registers an implementation of each overloaded function here. All
layouts use the same word ids: `<unk>`, `<s>`, `</s>`, and then the other words.

The flag `as_kenlm` selects the scoring conventions. If it is false, `<s>` resets the history, and a
stored log10 value of -99 or less means zero. If it is true, only `SEPARATOR_ID` resets the history,
`<s>` is an ordinary word, and stored values are used as they are.
"""

import math
from collections.abc import Sequence, Sized
from typing import Protocol

import numpy as np

from tallygram.kernels.arrays import Bytes, Float64s, Int32s, Text, WordIds
from tallygram.kernels.kernel import inlined, kernel, overloaded
from tallygram.kernels.primitives import allocate_on_stack, select
from tallygram.lm.model.search import BATCH_SIZE, MISSING
from tallygram.lm.model.trie import LOG10_ZERO
from tallygram.text.vocabulary import BOS

SEPARATOR_ID = MISSING  # A token that occurs in no n-gram. Its own score is meaningless.

# The values of `as_kenlm`, named because kernels take no keyword arguments.
NATIVE_CONVENTIONS, KENLM_CONVENTIONS = False, True

# Only corrupt files exceed this. The cap keeps sums finite, so that no score is NaN.
_MAX_LOG10_VALUE = 1e20


class Layout(Protocol):
    """A back-off model in any memory layout: unpacked, compact, KenLM probing or KenLM trie."""

    @property
    def levels(self) -> Sized:
        """One entry per order."""

    @property
    def order(self) -> int: ...

    @property
    def ngram_counts(self) -> tuple[int, ...]: ...


@overloaded
def read_next_ids(
    model: Layout, text: Text, position: int, starts: Int32s, ids: Int32s
) -> tuple[int, int]:
    """Look up the next batch of words from `position`, like `vocabulary.scan_next_words`."""
    raise NotImplementedError


@overloaded
def score_ids(
    model: Layout, as_kenlm: bool, tokens: WordIds, log10_probs: Float64s, match_lengths: Bytes
) -> int:
    """Score at most `BATCH_SIZE` tokens, each given the preceding ones.

    Fill `log10_probs`, and `match_lengths` with the length of the n-gram used. If `as_kenlm`,
    return how many of the last tokens can affect the next word's score.
    """
    raise NotImplementedError


@overloaded
def get_stored_id(model: Layout, token: int) -> int:
    """Return the id that the model's file uses for `token`."""
    raise NotImplementedError


@inlined
def get_reset_token(as_kenlm: bool) -> int:
    """Return the token that resets the history."""
    return select(as_kenlm, SEPARATOR_ID, BOS)


@inlined
def sanitize_log10(log10_value: float, as_kenlm: bool) -> float:
    """Return a stored log10 value for scoring: capped, and -inf if it means zero or is NaN."""
    zero_threshold = select(as_kenlm, -math.inf, LOG10_ZERO)
    return select(
        log10_value > zero_threshold,
        select(log10_value < _MAX_LOG10_VALUE, log10_value, _MAX_LOG10_VALUE),
        -math.inf,
    )


def score_vocabulary(model: Layout, context: Sequence[int]) -> Float64s:
    """Return each word's log10 probability after `context`, indexed by word id.

    This scores every word, for layouts that cannot list a history's successors.
    """
    log10_probs = np.empty(model.ngram_counts[0])
    _score_all_words(model, np.array(context, np.uint32), log10_probs)
    log10_probs[BOS] = -math.inf
    return log10_probs


@kernel
def _score_all_words(model: Layout, context: WordIds, word_log10_probs: Float64s) -> None:
    """Score one row of tokens per word: a separator, the context, and the word."""
    tokens, match_lengths = (
        allocate_on_stack(BATCH_SIZE, np.uint32),
        allocate_on_stack(BATCH_SIZE, np.uint8),
    )
    log10_probs = allocate_on_stack(BATCH_SIZE, np.float64)
    stride = len(context) + 2
    rows_per_batch = BATCH_SIZE // stride
    for row in range(rows_per_batch):
        tokens[row * stride] = SEPARATOR_ID
        for i in range(len(context)):
            tokens[row * stride + 1 + i] = context[i]
    for first_word in range(0, len(word_log10_probs), rows_per_batch):
        row_count = min(rows_per_batch, len(word_log10_probs) - first_word)
        for row in range(row_count):
            tokens[(row + 1) * stride - 1] = first_word + row
        score_ids(
            model, NATIVE_CONVENTIONS, tokens[: row_count * stride], log10_probs, match_lengths
        )
        for row in range(row_count):
            word_log10_probs[first_word + row] = log10_probs[(row + 1) * stride - 1]
