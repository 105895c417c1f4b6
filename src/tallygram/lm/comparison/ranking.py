"""Ranks trials by perplexity, with confidence intervals and a paired test against the best.

A trial is one model scored on one test text. Its losses are negative log10 probabilities.
"""

import math
from collections.abc import Sequence

import numpy as np

from tallygram.errors import format_quantity
from tallygram.lm.comparison.results import Example, Ranking, RankingEntry
from tallygram.lm.comparison.trials import FoldResult, Trial, select_example
from tallygram.lm.scoring.lines import LOG2_OF_10
from tallygram.lm.scoring.perplexity import compute_power_of_ten
from tallygram.stats.paired import apply_holm_correction, compute_paired_p_value
from tallygram.stats.ratio import RatioSums, compute_ratio_interval
from tallygram.text.corpus import Corpus

# Sentence log10 probabilities that differ by no more than this differ only by float32 rounding.
_LOSS_TOLERANCE = 1e-5
_MAX_NAMED_TIES = 4  # The conclusion lists at most this many models that tie with the best.


def build_ranking(
    fold_results: list[FoldResult],
    fold_count: int | None,
    confidence: float,
    seed: int,
    *,
    are_pretrained: bool,
) -> Ranking:
    """Pool the folds and rank the models. Warnings and the example come from the first fold.

    `fold_count` is None unless the folds come from cross-validation.
    """
    sentence_count = sum(result.test.sentence_count for result in fold_results)
    token_count = sentence_count + sum(result.test.word_count for result in fold_results)
    trials_by_model = list(zip(*(result.trials for result in fold_results), strict=True))
    entries = _rank_models(trials_by_model, token_count, confidence)
    first_fold = fold_results[0]
    example_trials = [
        trial
        for trial in first_fold.trials
        if are_pretrained or trial.model.method == entries[0].method
    ]
    return Ranking(
        entries=entries,
        conclusion=_format_conclusion(entries, confidence),
        ranked_on="words known to any model" if are_pretrained else "known words",
        sentences=sentence_count,
        tokens=token_count,
        folds=fold_count,
        notices=first_fold.warnings,
        counts=first_fold.count_summary,
        example=_make_example(first_fold.test, example_trials),
        confidence=confidence,
        seed=seed,
    )


def _rank_models(
    trials_by_model: Sequence[Sequence[Trial]], token_count: int, confidence: float
) -> list[RankingEntry]:
    """Return an entry for each model, best first. Each model has one trial per fold."""
    token_counts = np.concatenate([trial.token_counts for trial in trials_by_model[0]])
    losses = [np.concatenate([trial.losses for trial in trials]) for trials in trials_by_model]
    ranked_indices = sorted(range(len(losses)), key=lambda index: losses[index].sum())
    best_index, *other_indices = ranked_indices
    tested_indices = [index for index in other_indices if math.isfinite(losses[index].sum())]
    difference_sums = {}
    for index in tested_indices:
        differences = losses[index] - losses[best_index]
        if not np.abs(differences).max() > _LOSS_TOLERANCE:
            differences = np.zeros_like(differences)
        difference_sums[index] = RatioSums.from_arrays(differences, token_counts)
    p_values = {index: compute_paired_p_value(sums) for index, sums in difference_sums.items()}
    # The best model was selected on the same text, so Holm's adjustment must cover all pairs.
    # The pairs that do not include the best model enter with a p-value of 1.
    untested_p_values = [1.0] * math.comb(len(tested_indices), 2)
    adjusted_p_values = dict(
        zip(
            tested_indices,
            apply_holm_correction([*p_values.values(), *untested_p_values]),
            strict=False,
        )
    )

    def make_entry(index: int) -> RankingEntry:
        trials, sums = trials_by_model[index], RatioSums.from_arrays(losses[index], token_counts)
        model, oov_count = trials[0].model, sum(trial.oov_count for trial in trials)
        ratio = ratio_bounds = seconds = None
        if index in difference_sums:
            ratio = compute_power_of_ten(difference_sums[index].ratio)
            ratio_bounds = _exponentiate_bounds(
                compute_ratio_interval(difference_sums[index], confidence)
            )
        if model.seconds is not None:
            seconds = sum(trial.model.seconds or 0 for trial in trials)
        log10_prob = sum(trial.log10_prob for trial in trials)
        log10_prob_without_oov = sum(trial.log10_prob_without_oov for trial in trials)
        return RankingEntry(
            name=model.name,
            method=model.method,
            order=model.order,
            perplexity=compute_power_of_ten(sums.ratio),
            interval=_exponentiate_bounds(
                compute_ratio_interval(sums, confidence), min_exponent=0.0
            ),
            ratio=ratio,
            ratio_interval=ratio_bounds,
            p_value=p_values.get(index),
            p_adjusted=adjusted_p_values.get(index),
            perplexity_with_oov=compute_power_of_ten(-log10_prob / token_count),
            perplexity_without_oov=compute_power_of_ten(
                -log10_prob_without_oov / (token_count - oov_count)
            ),
            oov=oov_count,
            zero_probability_tokens=sum(trial.zero_probability_count for trial in trials),
            ngrams=sum(trial.model.ngram_count for trial in trials) // len(trials),
            seconds=seconds,
            fold_perplexities=[trial.perplexity for trial in trials],
            parameters=model.parameters,
        )

    return [make_entry(index) for index in ranked_indices]


def _format_conclusion(entries: list[RankingEntry], confidence: float) -> str:
    best, *others = entries
    if math.isinf(best.perplexity):
        return "Every model gives some token probability zero, so none can be ranked."
    if not others:
        return f"There is no model to compare {best.name} with."
    caveat = "This holds only for text like the test text."
    tied_names = [entry.name for entry in others if (entry.p_adjusted or 0) >= 1 - confidence]
    if not tied_names:
        return f"{best.name} is best, and the data support its lead over every other. {caveat}"
    if len(tied_names) > _MAX_NAMED_TIES:
        named_count = _MAX_NAMED_TIES - 1
        tied_names[named_count:] = [format_quantity(len(tied_names) - named_count, "other")]
    names = " or ".join(filter(None, [", ".join(tied_names[:-1]), tied_names[-1]]))
    return f"{best.name} scores best, but the data do not show that it beats {names}. {caveat}"


def _make_example(test: Corpus, trials: Sequence[Trial]) -> Example:
    words = test.vocabulary.decode_ids(test.tokens[select_example(test)].tolist()).split(" ")
    # Subtracting from 0.0 avoids the negative zero that negation would produce.
    surprisal_bits = {
        trial.model.name: (0.0 - trial.example_log10_probs * LOG2_OF_10).tolist()
        for trial in trials
    }
    return Example(words, surprisal_bits)


def _exponentiate_bounds(
    log10_bounds: tuple[float, float] | None, min_exponent: float = -math.inf
) -> tuple[float, float] | None:
    if log10_bounds is None:
        return None
    low, high = log10_bounds
    return compute_power_of_ten(max(low, min_exponent)), compute_power_of_ten(high)
