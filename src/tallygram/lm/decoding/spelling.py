"""A character n-gram model of the vocabulary, which scores the spelling of unknown words.

It is a dense table, so that the search pays one array read per character.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tallygram.kernels.arrays import Float32s
from tallygram.kernels.kernel import inlined

# A symbol is a character's index in the table. Rare characters share one symbol.
WORD_BOUNDARY, RARE_CHARACTER = 0, 1

_MAX_SYMBOL_BITS = 6
_MAX_ORDER = 4
_MAX_TABLE_BITS = 20
_PRIOR_COUNT = 10  # The Dirichlet prior's total pseudocount, distributed as the lower order.


class SpellingModel(NamedTuple):
    """Natural-log probabilities, indexed by an n-gram's symbols, the latest in the lowest bits."""

    symbol_bits: int
    log_probs: Float32s


def train_spelling_model(
    words: Sequence[str], alphabet_size: int
) -> tuple[SpellingModel, Mapping[str, int]]:
    """Return the model of `words`, and the symbol of each frequent character.

    Each order has a Dirichlet prior centered on the next lower order. `alphabet_size` is the number
    of characters that the acoustic model's output labels can produce.
    """
    code_points = np.frombuffer(" ".join([*words, ""]).encode("utf-32-le"), np.uint32)
    counts = np.bincount(code_points, minlength=ord(" ") + 1)
    counts[ord(" ")] = 0
    frequent_count = min(int(np.count_nonzero(counts)), (1 << _MAX_SYMBOL_BITS) - 2)
    frequent_code_points = np.argsort(-counts, kind="stable")[:frequent_count]
    symbol_by_code_point = np.full(len(counts), RARE_CHARACTER)
    symbol_by_code_point[frequent_code_points] = np.arange(frequent_count) + 2
    symbol_by_code_point[ord(" ")] = WORD_BOUNDARY
    symbols = symbol_by_code_point[code_points]

    symbol_bits = (frequent_count + 1).bit_length()
    symbol_count = 1 << symbol_bits
    probs = np.where(np.arange(symbol_count) < frequent_count + 2, 1 / (frequent_count + 2), 0)
    ngrams = symbols
    for order in range(1, min(_MAX_ORDER, _MAX_TABLE_BITS // symbol_bits) + 1):
        # The axes are the first symbol, the rest of the history, and the predicted symbol.
        shape = symbol_count if order > 1 else 1, -1, symbol_count
        ngram_counts = np.bincount(ngrams, minlength=symbol_count**order).reshape(shape)
        history_counts = ngram_counts.sum(axis=2, keepdims=True)
        probs = (ngram_counts + _PRIOR_COUNT * probs) / (history_counts + _PRIOR_COUNT)
        probs = probs.reshape(-1, symbol_count)
        # A word's first character has only `WORD_BOUNDARY` symbols, which are 0, as its history.
        histories = np.roll(np.where(symbols == WORD_BOUNDARY, 0, ngrams), 1)
        ngrams = histories << symbol_bits | symbols
    probs[:, RARE_CHARACTER] /= max(alphabet_size - frequent_count, 1)
    with np.errstate(divide="ignore"):  # Unused symbols have probability 0.
        log_probs = np.log(probs.reshape(-1), dtype=np.float32)
    symbol_by_character = {
        chr(code_point): index + 2 for index, code_point in enumerate(frequent_code_points.tolist())
    }
    return SpellingModel(symbol_bits, log_probs), symbol_by_character


@inlined
def append_symbol(model: SpellingModel, ngram: int, symbol: int) -> int:
    """Return the table index of `ngram` followed by `symbol`. `ngram` is 0 at a word's start."""
    return (ngram << model.symbol_bits | symbol) & (len(model.log_probs) - 1)
