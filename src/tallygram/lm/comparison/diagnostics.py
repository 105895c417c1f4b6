"""Checks for a test text that would make a ranking misleading. Each returns a warning or None."""

import math

import numpy as np

from tallygram.errors import OptionError
from tallygram.kernels.arrays import Mask, WordIds
from tallygram.lm.model.search import MISSING, find_ngrams_at_tokens
from tallygram.lm.model.trie import make_search_level
from tallygram.lm.training.smoothing.statistics import InMemoryStatistics
from tallygram.stats.ratio import RatioSums, compute_ratio_interval
from tallygram.text.corpus import Corpus, map_tokens_to_vocabulary
from tallygram.text.splits import hash_sentences
from tallygram.text.vocabulary import BOS

# The domain check skips orders whose expected fraction of unseen n-grams is below this.
_MIN_EXPECTED_UNSEEN_FRACTION = 0.05
# A mismatch must exceed the expected unseen fraction both by this odds ratio and by this absolute
# difference. For scale, another novel by the training text's author stays below the odds ratio.
_MIN_ODDS_RATIO = 2.0
_MIN_FRACTION_DIFFERENCE = 0.02
_MISMATCH_CONFIDENCE = 0.99
_MIN_NGRAMS_WITHOUT_INTERVAL = 100  # Required to use the point estimate if there is no interval.


def check_training_overlap(test: Corpus, training: Corpus) -> str | None:
    """Warn if any test sentence occurs in the training text."""
    is_duplicate = _mark_duplicates(test, training)
    if not is_duplicate.any():
        return None
    return (
        f"{is_duplicate.sum():,} of the {len(is_duplicate):,} test sentences "
        f"({is_duplicate.mean():.1%}) also occur in the training text. That favours high orders "
        "and light smoothing; `tallygram split` keeps duplicates in the same split."
    )


def check_dev_overlap(test: Corpus, dev: Corpus) -> str | None:
    """Warn if any test sentence occurs in `dev`, and raise `OptionError` if most do."""
    is_duplicate = _mark_duplicates(test, dev)
    if not is_duplicate.any():
        return None
    overlap_description = (
        f"{is_duplicate.sum():,} of the {len(is_duplicate):,} test sentences also occur in the "
        "development text"
    )
    if is_duplicate.mean() > 0.5:
        raise OptionError(
            f"{overlap_description}, so parameters would be fitted on the test text. Pass "
            "disjoint texts, such as those from `tallygram split`, or omit --dev."
        )
    return f"{overlap_description}, on which parameters are fitted."


def check_domain_mismatch(test_tokens: WordIds, statistics: InMemoryStatistics) -> str | None:
    """Warn if the fraction of unseen test n-grams far exceeds Good-Turing's estimate, N_1 / N.

    `statistics` holds the counts of the training text. The check uses the lowest order above 1 at
    which unseen n-grams are common enough to reveal the domain.
    """
    expected_fractions = [
        max(histogram.get_type_counts(np.array([1]))[0], 1) / (histogram.total + 1)
        for histogram in statistics.counts_of_counts
    ]
    sensitive_order_indices = (
        index
        for index, fraction in enumerate(expected_fractions)
        if index > 0 and fraction >= _MIN_EXPECTED_UNSEEN_FRACTION
    )
    order_index = next(sensitive_order_indices, len(expected_fractions) - 1)
    expected_fraction = expected_fractions[order_index]

    count_levels = statistics.levels[: order_index + 1]
    levels = [make_search_level(level.words, level.child_offsets) for level in count_levels]
    token_indices, is_start = np.arange(len(test_tokens)), test_tokens == BOS
    sentence_positions = token_indices - np.maximum.accumulate(token_indices * is_start)
    ends_ngram = sentence_positions >= order_index
    is_unseen = ends_ngram & (find_ngrams_at_tokens(levels, test_tokens)[-1] == MISSING)
    if not is_unseen.any():
        return None

    start_indices = np.flatnonzero(is_start)
    sums = RatioSums.from_arrays(
        np.add.reduceat(is_unseen, start_indices, dtype=np.int64),
        np.add.reduceat(ends_ngram, start_indices, dtype=np.int64),
    )
    if interval := compute_ratio_interval(sums, _MISMATCH_CONFIDENCE):
        lower_bound = interval[0]
    else:  # With too few sentences for an interval, trust the estimate only for a long text.
        lower_bound = sums.ratio if sums.x > _MIN_NGRAMS_WITHOUT_INTERVAL else -math.inf
    min_odds = _MIN_ODDS_RATIO * expected_fraction / (1 - expected_fraction)
    if lower_bound < max(min_odds / (1 + min_odds), expected_fraction + _MIN_FRACTION_DIFFERENCE):
        return None
    return (
        f"The test text looks like another domain: {sums.ratio:.0%} of its {order_index + 1}-grams "
        "were never seen in training, compared with "
        f"{expected_fraction:.0%} expected in the training domain. The ranking applies to the test "
        "domain, so take --dev from that domain too."
    )


def _mark_duplicates(test: Corpus, other: Corpus) -> Mask:
    """Return a mask of the sentences of `test` that occur in `other`.

    Test words that are not in `other.vocabulary` are replaced with `<unk>` before the comparison.
    """
    return np.isin(
        hash_sentences(map_tokens_to_vocabulary(other.vocabulary, test)),
        hash_sentences(other.tokens),
    )
