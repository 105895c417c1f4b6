"""The results of `Counts.summary` and `compare`. Their fields are the commands' JSON keys."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class OrderSummary:
    """Statistics of one n-gram order. A bin is one of the V^n n-grams over V words.

    Attributes:
        order: The n-gram length, n.
        total: N, the number of n-gram tokens.
        bins: B, the number of possible n-grams.
        filled: The number of distinct n-grams that occur.
        empty_share: The fraction of the bins with count 0.
        expected_unseen_share: Good-Turing's estimate of the fraction of unseen n-grams in new
            text, N_1 / N.
        unseen_share: The fraction of the n-grams in the held-out text that are unseen.
        counts_of_counts: N_r, the number of distinct n-grams with each count r.
        r_star: For each estimator, the adjusted count r* of each count r up to 9.
    """

    order: int
    total: int
    bins: int
    filled: int
    empty_share: float
    expected_unseen_share: float | None
    unseen_share: float | None
    counts_of_counts: dict[int, int] = field(repr=False)
    r_star: dict[str, dict[int, float]] = field(repr=False)


@dataclass(frozen=True)
class CountSummary:
    """The result of `Counts.summary`.

    Attributes:
        vocabulary_size: V, the number of predictable words, including `</s>` and `<unk>`.
        orders: The statistics of each order, starting with unigrams.
        empirical_from: The text on which the `empirical` r* and `unseen_share` are measured.
        seed: The random seed that selected the held-out sentences.
    """

    vocabulary_size: int
    orders: list[OrderSummary]
    empirical_from: str | None
    seed: int


@dataclass(frozen=True)
class RankingEntry:
    """One model's row in a `Ranking`.

    Attributes:
        name: The method and order, or the name that the caller gave a trained model.
        method: The smoothing method, if known.
        order: The length of the longest n-grams.
        perplexity: The perplexity of the tokens that `Ranking.ranked_on` describes.
        interval: The confidence interval of `perplexity`.
        ratio: `perplexity` divided by the best model's. None for the best model, and if infinite.
        ratio_interval: The confidence interval of `ratio`.
        p_value: The p-value of the paired test against the best model.
        p_adjusted: `p_value` after Holm's adjustment.
        perplexity_with_oov: The perplexity of all tokens, as from `Model.perplexity`.
        perplexity_without_oov: The perplexity of the tokens in this model's vocabulary.
        oov: The number of out-of-vocabulary tokens.
        zero_probability_tokens: The number of tokens with probability 0.
        ngrams: The number of n-grams in the model, averaged over folds.
        seconds: The time to estimate the model from counts, summed over folds.
        fold_perplexities: `perplexity` for each fold.
        parameters: The method's parameters on the first fold, or a trained model's settings.
    """

    name: str
    method: str | None
    order: int
    perplexity: float
    interval: tuple[float, float] | None
    ratio: float | None
    ratio_interval: tuple[float, float] | None
    p_value: float | None
    p_adjusted: float | None
    perplexity_with_oov: float
    perplexity_without_oov: float
    oov: int
    zero_probability_tokens: int
    ngrams: int
    seconds: float | None
    fold_perplexities: list[float] = field(repr=False)
    parameters: dict[str, object] = field(repr=False)


@dataclass(frozen=True)
class Example:
    """One test sentence, with the surprisal of each word under some of the models.

    Attributes:
        words: The predicted tokens of the sentence.
        surprisal_bits: For each model name, the surprisal of each token.
    """

    words: list[str]
    surprisal_bits: dict[str, list[float]]


@dataclass(frozen=True)
class Ranking:
    """The result of `compare`.

    Attributes:
        entries: The models, by ascending perplexity.
        conclusion: A sentence that states whether the best model is significantly better.
        ranked_on: A description of the tokens whose perplexity is ranked.
        sentences: The number of test sentences.
        tokens: The number of test tokens, including `</s>`.
        folds: The number of cross-validation folds, or None with a test text.
        notices: The warnings that `compare` emitted.
        counts: The summary of the training counts (of the first fold). None for trained models.
        example: One test sentence with its surprisals.
        confidence: The confidence level of the intervals.
        seed: The random seed.
        interval_method: The method of the confidence intervals.
        interval_unit: The unit that is treated as independent.
        test_method: The significance test.
    """

    entries: list[RankingEntry] = field(repr=False)
    conclusion: str
    ranked_on: str
    sentences: int
    tokens: int
    folds: int | None
    notices: list[str]
    counts: CountSummary | None = field(repr=False)
    example: Example = field(repr=False)
    confidence: float
    seed: int
    interval_method: str = "Student's t for a ratio of sums"
    interval_unit: str = "sentence"
    test_method: str = "paired t, with Holm's adjustment for all pairs"

    @property
    def best(self) -> RankingEntry:
        """The entry with the lowest perplexity."""
        return self.entries[0]
