"""A trial: the scores of one model on one test text."""

import time
from typing import NamedTuple

import numpy as np

from tallygram.kernels.arrays import Array, Float64s, Mask, WordIds
from tallygram.lm.comparison.results import CountSummary
from tallygram.lm.model.backoff import score_text
from tallygram.lm.scoring.perplexity import compute_power_of_ten
from tallygram.lm.training.methods.registry import find_method
from tallygram.lm.training.smoothing.estimation import estimate_levels
from tallygram.lm.training.smoothing.plan import Parameters
from tallygram.lm.training.smoothing.statistics import InMemoryStatistics
from tallygram.text.corpus import Corpus
from tallygram.text.splits import compute_sentence_lengths
from tallygram.text.vocabulary import BOS, UNK

_PREFERRED_EXAMPLE_TOKENS = 20
_MAX_EXAMPLE_TOKENS = 60


class ModelDescription(NamedTuple):
    name: str
    method: str | None
    order: int
    ngram_count: int
    seconds: float | None  # The time to estimate the model from counts. None if already trained.
    parameters: dict[str, object]


class Trial(NamedTuple):
    """The scores of one model on one test text.

    Models are compared on a subset of the tokens, by default those that are not OOV.
    """

    model: ModelDescription
    losses: Float64s  # For each sentence, the negative log10 probability of its compared tokens.
    token_counts: Array  # For each sentence, the number of its compared tokens.
    log10_prob: float  # The sum over all tokens.
    log10_prob_without_oov: float  # The sum over the tokens that are not OOV.
    oov_count: int
    zero_probability_count: int
    example_log10_probs: Float64s  # For each token of the example sentence.

    @property
    def perplexity(self) -> float:
        """The perplexity of the compared tokens."""
        return compute_power_of_ten(self.losses.sum() / self.token_counts.sum())


class FoldResult(NamedTuple):
    """The trials of all models on one test text."""

    trials: list[Trial]
    test: Corpus
    warnings: list[str]
    count_summary: CountSummary | None = None


def run_trial(
    statistics: InMemoryStatistics,
    method: str,
    order: int,
    test_tokens: WordIds,
    example_slice: slice,
) -> Trial:
    """Estimate a model from the training counts in `statistics`, as `train` would, and score it.

    OOV tokens are not compared.
    """
    start_time = time.perf_counter()
    plan = find_method(method).make_plan(statistics, order, Parameters())
    levels = estimate_levels(
        statistics.levels[:order], plan, [None] * order, statistics.thread_count
    )
    seconds = time.perf_counter() - start_time

    has_all_suffixes = True  # No n-gram has been pruned.
    log10_probs = score_text(levels, has_all_suffixes, test_tokens, statistics.thread_count)
    ngram_count = sum(len(level.words) for level in levels)
    name = f"{method} {order}-gram"
    model = ModelDescription(name, method, order, ngram_count, seconds, plan.parameters)
    is_oov = test_tokens == UNK
    return make_trial(model, test_tokens, log10_probs, is_oov, ~is_oov, example_slice)


def make_trial(
    model: ModelDescription,
    test_tokens: Array,
    log10_probs: Float64s,
    is_oov: Mask,
    is_compared: Mask,
    example_slice: slice,
    oov_penalty: float = 0.0,
) -> Trial:
    """Sum token scores by sentence.

    The arrays have one entry per test token. `log10_probs` is set to 0 in place at the tokens that
    are not predicted: each `<s>`, and the leading `</s>`. `oov_penalty` is in log10 units.
    """
    start_indices = np.flatnonzero(test_tokens == BOS)
    log10_probs[0] = log10_probs[start_indices] = 0.0
    token_losses = oov_penalty * is_oov - log10_probs
    # `token_counts` subtracts 1 for each sentence's `<s>`.
    return Trial(
        model,
        losses=np.add.reduceat(np.where(is_compared, token_losses, 0.0), start_indices),
        token_counts=np.add.reduceat(is_compared, start_indices, dtype=np.int64) - 1,
        log10_prob=float(log10_probs.sum()),
        log10_prob_without_oov=float(log10_probs[~is_oov].sum()),
        oov_count=int(np.count_nonzero(is_oov)),
        zero_probability_count=int(np.count_nonzero(np.isinf(log10_probs))),
        example_log10_probs=0.0 - token_losses[example_slice],
    )


def select_example(test: Corpus) -> slice:
    """Return the slice of `test.tokens` with the predicted tokens of a medium-length sentence."""
    lengths = compute_sentence_lengths(test.tokens)
    sentence_index = int(np.abs(lengths - _PREFERRED_EXAMPLE_TOKENS).argmin())
    start = int(lengths[:sentence_index].sum()) + 2  # Skip the leading `</s>`, and `<s>`.
    return slice(start, start + min(int(lengths[sentence_index]) - 1, _MAX_EXAMPLE_TOKENS))
