"""Statistics of training counts and held-out text, from which smoothing methods are fitted."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence, Sized
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from tallygram.errors import OptionError
from tallygram.execution.threads import map_all, map_in_order, split_range
from tallygram.kernels.arrays import Array, Float64s, Int64s, Uint32s, WordIds, allocate_zeros
from tallygram.kernels.integer_arrays import WideCounts, add_to_histogram, get_wide_count
from tallygram.kernels.kernel import kernel
from tallygram.kernels.primitives import select
from tallygram.lm.counts.ngrams import CountLevel
from tallygram.lm.model.trie import Level, make_search_level
from tallygram.lm.training.smoothing.plan import CountArray
from tallygram.text.vocabulary import BOS
lazy from tallygram.lm.model.search import MISSING, find_ngrams_at_tokens
lazy from tallygram.stats.frequencies import CountsOfCounts, HeldOutCounts
lazy from tallygram.text.splits import SentenceSample, compute_sentence_lengths, select_sample

ABSENT = -1  # The index of an n-gram that is not in the trie.
HELD_OUT_FRACTION = 0.1  # The fraction of training sentences that is held out if `dev` is None.
FITTING_TOKEN_COUNT = 1 << 16  # The target sample size: enough to fit dozens of parameters.
# Held-out tables have one row for each count below this, and one for all other counts.
MAX_HELD_OUT_COUNT = 64

_HISTOGRAM_SIZE = 1 << 16  # Lower counts are tabulated in a histogram, and higher ones by sorting.
_CHUNK_SIZE = 1 << 17
# A development sentence is a copy of a training sentence if it has this many singleton n-grams, and
# no unseen one. `dev` is rejected if its copied tokens exceed both `_MAX_COPIED_*` limits.
_MIN_SINGLETONS_IN_COPY = 5
_MAX_COPIED_FRACTION = 0.15
_MAX_COPIED_TOKEN_COUNT = 100


class OrderCounts(Protocol):
    """The n-grams of one order, in memory or on disk."""

    @property
    def counts(self) -> CountArray: ...


class FittingSample(NamedTuple):
    """The predicted tokens of held-out text, and the trie indices of their n-grams."""

    words: WordIds
    histories: list[Int64s]  # For each order, the n-gram before each token, or `ABSENT`.
    ngrams: list[Int64s]  # For each order, the n-gram that ends at each token, or `ABSENT`.
    is_in_training_text: bool  # Whether the counts include these tokens.


class TrainingStatistics(ABC):
    """Training statistics, computed on demand and cached for use by several methods and orders.

    Smoothing methods process entire orders only through this class, so the counts may be on disk.
    `dev` holds the tokens of the development text, if there is one.
    """

    def __init__(
        self,
        levels: Sequence[OrderCounts],
        text: Sized | None,
        dev: WordIds | None,
        seed: int,
        thread_count: int,
    ) -> None:
        self.levels = levels
        self.text = text  # The training tokens, or None if only counts are available.
        self.dev = dev
        self.seed = seed
        self.thread_count = thread_count
        # V: the number of words, excluding `<s>`.
        self.predicted_word_count = len(levels[0].counts) - 1

    @cached_property
    def counts(self) -> list[CountArray]:
        """The counts of each order, with 0 for the unigram `<s>`, which is never predicted."""
        return [self._get_predicted_unigram_counts(), *(level.counts for level in self.levels[1:])]

    @cached_property
    def counts_of_counts(self) -> list[CountsOfCounts]:
        """For each order, the number of n-grams that have each count r > 0."""

        def tabulate_order(counts: CountArray) -> CountsOfCounts:
            tables = self.map_count_chunks(_compute_counts_of_counts, counts)
            r, types = map(np.concatenate, zip(*tables, strict=True))
            r, row_indices = np.unique(r, return_inverse=True)
            return CountsOfCounts(r, np.bincount(row_indices, types, len(r)).astype(np.int64))

        return map_all(tabulate_order, self.counts, self.thread_count)

    @cached_property
    def sample(self) -> FittingSample:
        """The text to fit parameters on: a sample of `dev`, or else of the training text."""
        if self.dev is None:
            assert self.text is not None, "methods that need the text are rejected without it"
            sentence_sample = SentenceSample(
                0, min(HELD_OUT_FRACTION, FITTING_TOKEN_COUNT / len(self.text)), self.seed
            )
            tokens = self._select_training_sample(sentence_sample, 2 * FITTING_TOKEN_COUNT)
        else:
            sentence_sample = SentenceSample(
                0, min(1.0, FITTING_TOKEN_COUNT / len(self.dev)), self.seed
            )
            tokens = select_sample(self.dev, sentence_sample)
        tokens = tokens[1 : 2 * FITTING_TOKEN_COUNT]
        predicted_indices = np.flatnonzero(tokens != BOS)
        nodes_by_order = self._find_ngrams(tokens)
        histories = [
            np.zeros(len(predicted_indices), np.int64),
            *(nodes[predicted_indices - 1] for nodes in nodes_by_order[:-1]),
        ]
        ngrams = [nodes[predicted_indices] for nodes in nodes_by_order]
        if self.dev is not None:
            self._validate_dev_is_disjoint(tokens, nodes_by_order[-1])
        return FittingSample(
            tokens[predicted_indices], histories, ngrams, is_in_training_text=self.dev is None
        )

    def _validate_dev_is_disjoint(self, tokens: WordIds, ngrams: Int64s) -> None:
        """Raise an error if much of `dev` is training text, which would cause overfitting.

        A sentence with several singleton n-grams and no unseen one is almost certainly a copy.
        """
        order_index, starts = len(self.levels) - 1, np.flatnonzero(tokens == BOS)
        counts = np.zeros(len(tokens))
        counts[ngrams != ABSENT] = self.counts[order_index][ngrams[ngrams != ABSENT]]
        singleton_counts, unseen_counts = (
            np.add.reduceat(counts == r, starts, dtype=np.int64) for r in (1, 0)
        )
        # No n-gram of the highest order ends within a sentence's first `order_index` tokens.
        is_copied = (singleton_counts >= _MIN_SINGLETONS_IN_COPY) & (unseen_counts <= order_index)
        copied_token_count = int(compute_sentence_lengths(tokens)[is_copied].sum())
        max_copied_token_count = max(_MAX_COPIED_FRACTION * len(tokens), _MAX_COPIED_TOKEN_COUNT)
        if order_index and copied_token_count > max_copied_token_count:
            raise OptionError(
                f"About {copied_token_count / len(tokens):.0%} of the development text is also in "
                "the training text, so parameters fitted on it would overfit. Use disjoint texts, "
                "such as those from `tallygram split`, or omit --dev."
            )

    @cached_property
    def held_out_counts(self) -> list[HeldOutCounts]:
        """Held-out statistics per order, on `dev` or else on a sample of the training text."""
        return self.count_held_out(
            SentenceSample(0, HELD_OUT_FRACTION, self.seed) if self.dev is None else self.dev
        )

    @cached_property
    def deleted_estimation_counts(self) -> list[HeldOutCounts]:
        """Held-out statistics per order of each half of the training text on the other, pooled."""
        return self.count_held_out(SentenceSample(0, 0.5, self.seed), is_symmetric=True)

    def map_count_chunks[Result](
        self, function: Callable[[Array], Result], counts: CountArray
    ) -> Iterable[Result]:
        """Return the result of `function` for each of one or more chunks that cover `counts`."""
        return [function(counts[:])]

    @abstractmethod
    def count_held_out(
        self, text: WordIds | SentenceSample, is_symmetric: bool = False
    ) -> list[HeldOutCounts]:
        """Return, per order, how often the n-grams of each training count occur in `text`.

        If `text` is a sample of the training text, it is subtracted from the training counts.
        If `is_symmetric`, the statistics with the two texts exchanged are added.
        """

    @abstractmethod
    def compute_lower_order_counts(
        self, order_index: int, count_predecessors: bool = False
    ) -> CountArray:
        """Return one order's counts, unchanged only for the n-grams that begin with `<s>`.

        The others get zero, or with `count_predecessors` their number of distinct preceding words.
        """

    @abstractmethod
    def sum_successors(
        self, order_index: int, counts: CountArray, nodes: Int64s, discounts: Float64s
    ) -> Array:
        """Return `compute_successor_sums` for the histories at the ascending indices `nodes`."""

    @abstractmethod
    def _get_predicted_unigram_counts(self) -> CountArray:
        """Return the unigram counts, with 0 for `<s>`."""

    @abstractmethod
    def _select_training_sample(self, sentence_sample: SentenceSample, token_limit: int) -> WordIds:
        """Return the tokens of a training sample, possibly truncated after `token_limit`."""

    @abstractmethod
    def _find_ngrams(self, tokens: WordIds) -> list[Int64s]:
        """Return, per order, the index of the n-gram that ends at each token, or `ABSENT`."""


class InMemoryStatistics(TrainingStatistics):
    """`TrainingStatistics` for counts and training tokens that are arrays in memory."""

    levels: list[CountLevel]
    text: Array | None

    def __init__(
        self,
        levels: list[CountLevel],
        text: Array | None,
        dev: WordIds | None,
        seed: int,
        thread_count: int,
    ) -> None:
        super().__init__(levels, text, dev, seed, thread_count)

    def count_held_out(
        self, text: WordIds | SentenceSample, is_symmetric: bool = False
    ) -> list[HeldOutCounts]:
        tokens = select_sample(self._get_text(), text) if isinstance(text, SentenceSample) else text
        held_out_counts = self._count_occurrences(tokens)
        lengths = compute_sentence_lengths(tokens)

        def tabulate_order(order_index: int) -> HeldOutCounts:
            total = int(np.maximum(lengths - max(order_index, 1), 0).sum())
            counts = self.counts[order_index][:]
            return tabulate_held_out_counts(
                counts,
                held_out_counts[order_index],
                total,
                isinstance(text, SentenceSample),
                is_symmetric,
            )

        return map_all(tabulate_order, range(len(self.levels)), self.thread_count)

    def compute_lower_order_counts(
        self, order_index: int, count_predecessors: bool = False
    ) -> CountArray:
        level = self.levels[order_index]
        counts: Array = allocate_zeros(len(level.counts), np.uint32)
        if count_predecessors:
            add_to_histogram(self.levels[order_index + 1].suffixes, counts)
        counts = counts.astype(level.counts.dtype, copy=False)
        counts[level.sentence_starts] = self.counts[order_index][level.sentence_starts]
        return counts

    def sum_successors(
        self, order_index: int, counts: CountArray, nodes: Int64s, discounts: Float64s
    ) -> Array:
        return compute_successor_sums(
            counts[:], self.levels[order_index].child_offsets, nodes, discounts
        )

    def _get_predicted_unigram_counts(self) -> CountArray:
        unigrams = self.levels[0].counts.copy()
        unigrams[BOS] = 0
        return unigrams

    def _select_training_sample(self, sentence_sample: SentenceSample, token_limit: int) -> WordIds:
        return select_sample(self._get_text(), sentence_sample)

    def _find_ngrams(self, tokens: WordIds) -> list[Int64s]:
        nodes_by_order = find_ngrams_at_tokens(self._trie, tokens)
        return [
            np.where(nodes == MISSING, ABSENT, nodes.astype(np.int64)) for nodes in nodes_by_order
        ]

    def _count_occurrences(self, tokens: WordIds) -> list[Uint32s]:
        """Return, per order, how often each n-gram of the trie is predicted in `tokens`."""
        counts = [allocate_zeros(len(level.words), np.uint32) for level in self.levels]

        def find_chunk_ngrams(start: int) -> list[Uint32s]:
            context_length = min(start, len(self.levels))
            nodes_by_order = find_ngrams_at_tokens(
                self._trie, tokens[start - context_length : start + _CHUNK_SIZE]
            )
            return [
                nodes[context_length:][nodes[context_length:] != MISSING]
                for nodes in nodes_by_order
            ]

        starts = [start + 1 for start in split_range(len(tokens) - 1, _CHUNK_SIZE)[:-1]]
        for nodes_by_order in map_in_order(find_chunk_ngrams, starts, self.thread_count):
            for nodes, histogram in zip(nodes_by_order, counts, strict=True):
                add_to_histogram(nodes, histogram)
        counts[0][BOS] = 0
        return counts

    @cached_property
    def _trie(self) -> list[Level]:
        return [make_search_level(level.words, level.child_offsets) for level in self.levels]

    def _get_text(self) -> Array:
        assert self.text is not None, "methods that need the text are rejected without it"
        return self.text


def tabulate_held_out_counts(
    counts: Array,
    held_out_counts: Array,
    held_out_total: int,
    is_in_training_text: bool,
    is_symmetric: bool,
) -> HeldOutCounts:
    """Tabulate N_r, the number of n-grams with training count r, and T_r, their held-out total.

    `counts` and `held_out_counts` have one item per n-gram. Results for disjoint sets of n-grams
    can be added.
    """
    training_total = int(counts.sum()) - held_out_total * is_in_training_text
    types, occurrences = np.zeros((2, MAX_HELD_OUT_COUNT + 1))
    _accumulate_held_out_counts(
        WideCounts.from_array(counts),
        WideCounts.from_array(held_out_counts),
        is_in_training_text,
        is_symmetric,
        types,
        occurrences,
    )
    if is_symmetric:
        training_total = held_out_total = training_total + held_out_total
    occurrences[0] = held_out_total - occurrences[1:].sum()
    return HeldOutCounts(types, occurrences, training_total, held_out_total)


def compute_successor_sums(
    counts: Array, child_offsets: Uint32s, nodes: Int64s, discounts: Float64s
) -> Array:
    """Return sums over the successors of each history in `nodes`, with shape (3, len(nodes)).

    The rows are the total count, the number of successors with a non-zero count, and the total
    discount. `discounts[r]` applies to count r, and its last item also to all higher counts.
    """
    sums = np.empty((3, len(nodes)))
    _accumulate_successor_sums(
        WideCounts.from_array(counts), child_offsets, nodes, discounts, *sums
    )
    return sums


def _compute_counts_of_counts(counts: Array) -> CountsOfCounts:
    histogram, high_counts = np.zeros(_HISTOGRAM_SIZE + 1, np.uint32), []
    for start in range(0, len(counts), _CHUNK_SIZE):
        chunk = counts[start : start + _CHUNK_SIZE]
        add_to_histogram(
            np.minimum(chunk, _HISTOGRAM_SIZE).astype(np.uint32, copy=False), histogram
        )
        high_counts.append(chunk[chunk >= _HISTOGRAM_SIZE])
    r = np.flatnonzero(histogram[1:-1]) + 1
    high_r, high_types = np.unique(np.concatenate([counts[:0], *high_counts]), return_counts=True)
    return CountsOfCounts(np.append(r, high_r), np.append(histogram[r], high_types))


@kernel
def _accumulate_held_out_counts(
    counts: WideCounts,
    held_out_counts: WideCounts,
    is_in_training_text: bool,
    is_symmetric: bool,
    types: Float64s,
    occurrences: Float64s,
) -> None:
    """Add each n-gram to `types` (N_r) and `occurrences` (T_r) at its training count r."""
    for i in range(len(counts.low)):
        held_out_count = get_wide_count(held_out_counts, i)
        training_count = get_wide_count(counts, i) - select(is_in_training_text, held_out_count, 0)
        types[min(training_count, MAX_HELD_OUT_COUNT)] += 1
        occurrences[min(training_count, MAX_HELD_OUT_COUNT)] += held_out_count
        if is_symmetric:
            types[min(held_out_count, MAX_HELD_OUT_COUNT)] += 1
            occurrences[min(held_out_count, MAX_HELD_OUT_COUNT)] += training_count


@kernel
def _accumulate_successor_sums(
    counts: WideCounts,
    child_offsets: Uint32s,
    nodes: Int64s,
    discounts: Float64s,
    totals: Float64s,
    successor_counts: Float64s,
    discount_sums: Float64s,
) -> None:
    """Fill the three rows of `compute_successor_sums`, with one item for each of `nodes`."""
    for j in range(len(nodes)):
        total, successor_count, discount = 0, 0, 0.0
        for i in range(child_offsets[nodes[j]], child_offsets[nodes[j] + 1]):
            count = get_wide_count(counts, i)
            total, successor_count = total + count, successor_count + (count > 0)
            discount += discounts[min(count, len(discounts) - 1)]
        totals[j], successor_counts[j], discount_sums[j] = total, successor_count, discount
