"""Upper bounds on the memory of each training stage. tests/execution/test_memory.py checks them."""

from collections.abc import Iterable, Iterator

import numpy as np

from tallygram.errors import OptionError
from tallygram.execution.memory import MemoryBudget
from tallygram.execution.workers import Workers
from tallygram.files.reading import LongLinePolicy
from tallygram.kernels.arrays import Array, WordIds
from tallygram.lm.training.smoothing.statistics import FITTING_TOKEN_COUNT
from tallygram.text.blocks import Block, TextOptions
from tallygram.text.corpus import MAX_TOKENS, Corpus, TokenStream
from tallygram.text.segmenting import LINE_SPLIT_PATTERNS
from tallygram.text.tokenizer import Tokenizer
from tallygram.text.vocabulary import Vocabulary, VocabularyBuilder

MIN_TASK_BYTES = 16 * 10**6
MAX_TASK_BYTES = 10**9  # Larger slices are no faster, and must stay far below 2^32 n-grams.

# Per vocabulary word: the hash table during a resize, and the threads' snapshots of it.
_BYTES_PER_WORD = 240
_TASK_BYTES_PER_WORD = 40  # A task may hold several arrays with one item per word.
# Counting in memory holds the tokens and two arrays of sort items with their keys.
_BYTES_PER_TOKEN = 28
_COUNTING_BYTES_PER_NGRAM = 20
# An n-gram with its counts and probabilities, or in a model plus a KenLM hash table.
_MODEL_BYTES_PER_NGRAM = 44
_BYTES_PER_LINE_BYTE = 16  # A tokenizer's copies of a line that cannot be split.
_COUNT_LEVEL_BYTES_PER_NGRAM = 16  # The four uint32 arrays of a `CountLevel`.
_CORPUS_BYTES_PER_TOKEN = 16
_RETAINED_BYTES_PER_TOKEN = 8  # Text that is kept in memory after counting.
# Parameter fitting. An event is one held-out token at one order.
_EM_BYTES_PER_EVENT = 110
_OPTIMIZER_BYTES_PER_EVENT = 280
_SCIPY_BYTES = 50 * 10**6  # Importing `scipy.optimize`.
# Additional input that is read to estimate the final vocabulary size.
_LOOK_AHEAD_BYTES = 1 << 30


def estimate_vocabulary_bytes(word_count: int, word_byte_count: int) -> int:
    """Return the peak bytes of a growing vocabulary, plus the minimum for one task."""
    return _BYTES_PER_WORD * word_count + 4 * word_byte_count + MIN_TASK_BYTES


def estimate_corpus_bytes(token_count: int) -> int:
    """Return the bytes of an in-memory corpus, encoded with its own ids and with the model's."""
    return _CORPUS_BYTES_PER_TOKEN * token_count


def estimate_fitting_bytes(dev: Corpus | None, order: int) -> int:
    """Return the bytes to fit parameters on `dev` with SciPy, or else on a training sample."""
    sample_token_count = FITTING_TOKEN_COUNT * 9 // 8  # A sample may exceed its target size.
    if dev is None:
        return _EM_BYTES_PER_EVENT * order * sample_token_count
    word_array_bytes = _TASK_BYTES_PER_WORD * dev.vocabulary.size
    event_count = order * min(len(dev.tokens), sample_token_count)
    optimizer_bytes = _SCIPY_BYTES + _OPTIMIZER_BYTES_PER_EVENT * event_count
    return estimate_corpus_bytes(len(dev.tokens)) + word_array_bytes + optimizer_bytes


def may_fit_in_memory(
    budget: MemoryBudget, stream: TokenStream, order: int, token_count: int
) -> bool:
    """Return whether `token_count` is small enough to attempt counting in memory."""
    required_bytes = (_BYTES_PER_TOKEN + _COUNTING_BYTES_PER_NGRAM * (order > 1)) * token_count
    required_bytes += estimate_vocabulary_bytes(stream.builder.size, len(stream.builder.word_bytes))
    return required_bytes <= budget.available_bytes and token_count <= MAX_TOKENS


def compute_max_ngram_count(budget: MemoryBudget, vocabulary: Vocabulary, token_count: int) -> int:
    """Return the maximum number of n-grams that can be counted, estimated and saved in memory."""
    available_bytes = (
        budget.available_bytes
        - estimate_vocabulary_bytes(vocabulary.size, len(vocabulary.word_bytes)) // 2
    )
    max_counted_ngrams = (
        available_bytes - _BYTES_PER_TOKEN * token_count
    ) // _COUNTING_BYTES_PER_NGRAM
    retained_bytes = _RETAINED_BYTES_PER_TOKEN * token_count
    max_model_ngrams = (available_bytes - retained_bytes) // _MODEL_BYTES_PER_NGRAM
    return min(max_counted_ngrams, max_model_ngrams)


def estimate_model_bytes(ngram_count: int) -> int:
    """Return the bytes that a model needs in addition to its counts."""
    return (_MODEL_BYTES_PER_NGRAM - _COUNT_LEVEL_BYTES_PER_NGRAM) * ngram_count


def compute_task_bytes(workers: Workers, vocabulary: Vocabulary) -> int:
    """Return the bytes that one task may use for its slice or chunk."""
    fixed_bytes = _TASK_BYTES_PER_WORD * vocabulary.size + len(vocabulary.word_bytes)
    budget = workers.allocate_task_budget(2 * fixed_bytes + MIN_TASK_BYTES)
    budget.require_bytes(
        2 * fixed_bytes + MIN_TASK_BYTES // 2, f"a vocabulary of {vocabulary.size:,} words"
    )
    return min(budget.available_bytes - fixed_bytes, MAX_TASK_BYTES)


def compute_chunk_token_count(task_bytes: int, order: int) -> int:
    """Return the maximum number of tokens in a chunk that one task counts."""
    bytes_per_token = 100 + 2 * order  # An empirical upper bound.
    return max(task_bytes // bytes_per_token, 1)


def estimate_slice_bytes(row_counts: Array) -> Array:
    """Return the peak bytes per partition, given `row_counts` of shape (order, partitions).

    The peak is the larger of merging one order and holding all orders.
    """
    # The factors are empirical upper bounds, in bytes per row.
    merging_bytes = 64 * row_counts.max(axis=0)
    all_orders_bytes = 24 * row_counts.sum(axis=0) + 16 * row_counts.max(axis=0)
    sizes: Array = np.maximum(merging_bytes, all_orders_bytes)
    return sizes


def make_long_line_policy(
    budget: MemoryBudget, tokenizer: Tokenizer, text_options: TextOptions
) -> LongLinePolicy:
    """Return the policy that splits long lines, or rejects those that exceed `budget`."""

    def make_error(source_name: str, line_bytes: int) -> OptionError:
        purpose = f"a line of {line_bytes / 1e6:,.0f} MB in {source_name}"
        return budget.make_memory_error(
            _BYTES_PER_LINE_BYTE * line_bytes, purpose, "Or put one sentence on each line."
        )

    split_pattern = (
        None if text_options.split_sentences else LINE_SPLIT_PATTERNS.get(tokenizer.name)
    )
    return LongLinePolicy(split_pattern, budget.available_bytes // _BYTES_PER_LINE_BYTE, make_error)


def limit_count_blocks(budget: MemoryBudget, count_blocks: Iterable[Block]) -> Iterator[Block]:
    """Yield the blocks of count files, and raise an error once their total exceeds `budget`."""
    required_bytes, blocks = MIN_TASK_BYTES, iter(count_blocks)
    for block in blocks:
        required_bytes += _estimate_count_block_bytes(block)
        if required_bytes > budget.available_bytes:
            required_bytes += sum(map(_estimate_count_block_bytes, blocks))
            raise budget.make_memory_error(
                required_bytes,
                "these count files",
                "Or train on the text, which has no size limit.",
            )
        yield block


def validate_vocabulary_size(
    budget: MemoryBudget, builder: VocabularyBuilder, is_complete: bool
) -> None:
    """Raise an error if the vocabulary exceeds `budget`. `is_complete`: all input was read."""
    if estimate_vocabulary_bytes(builder.size, len(builder.word_bytes)) > budget.available_bytes:
        raise _make_vocabulary_error(budget, builder.size, len(builder.word_bytes), is_complete)


def enforce_vocabulary_budget(budget: MemoryBudget, stream: TokenStream) -> None:
    """Make `stream` raise an error once its vocabulary exceeds `budget`.

    The error suggests a memory limit for the estimated final vocabulary size.
    """

    def validate_batches(token_batches: Iterator[WordIds]) -> Iterator[WordIds]:
        for token_batch in token_batches:
            word_count, word_byte_count = stream.builder.size, len(stream.builder.word_bytes)
            if estimate_vocabulary_bytes(word_count, word_byte_count) > budget.available_bytes:
                new_word_count, new_byte_count = stream.estimate_new_words(_LOOK_AHEAD_BYTES)
                raise _make_vocabulary_error(
                    budget,
                    word_count + new_word_count,
                    word_byte_count + new_byte_count,
                    stream.is_exhausted,
                )
            yield token_batch

    stream.token_batches = validate_batches(stream.token_batches)


def _make_vocabulary_error(
    budget: MemoryBudget, word_count: int, word_byte_count: int, is_complete: bool
) -> OptionError:
    return budget.make_memory_error(
        estimate_vocabulary_bytes(word_count, word_byte_count),
        f"a vocabulary of {'about' if is_complete else 'over'} "
        f"{round(word_count, -3) or word_count:,} words",
        "" if is_complete else "The unread part of the text may increase the requirement.",
    )


def _estimate_count_block_bytes(block: Block) -> int:
    """Return the peak bytes to parse a block of a count file: 100 per line, and two copies."""
    return 100 * block.lines.count + 2 * len(block.lines.data)
