"""Scores trained models, whose vocabularies may differ, on a common set of tokens."""

import copy
import math
from collections.abc import Mapping, Sequence

import numpy as np

from tallygram.errors import TextError
from tallygram.lm.comparison.trials import ModelDescription, Trial, make_trial, select_example
from tallygram.lm.scoring.loaded_model import LoadedModel
from tallygram.lm.scoring.perplexity import compute_power_of_ten
from tallygram.text.corpus import Corpus
from tallygram.text.sources import iterate_sentence_blocks
from tallygram.text.vocabulary import BOS, EOS, SPECIAL_WORDS


def run_model_trials(
    models: Mapping[str, LoadedModel], test: Corpus, thread_count: int
) -> list[Trial]:
    """Score each model on the tokens of `test` that are in at least one model's vocabulary.

    A small vocabulary must not lower perplexity by mapping most words to `<unk>`. So a model's
    probability of `<unk>` is divided by k + 1, where k is the number of words that are only in the
    other models' vocabularies, and the 1 represents all words that are in none.
    """
    words = np.array(test.vocabulary.decode_words(), object)
    start_indices = np.flatnonzero(test.tokens == BOS)
    sentences = [
        sentence[1:-1].tolist() for sentence in np.split(words[test.tokens], start_indices)[1:]
    ]
    union_vocabulary_size = len(set().union(*(model.vocabulary for model in models.values())))
    # Shape (model, test word id).
    is_known = np.array([[model.has_word(word) for word in words] for model in models.values()])
    if not is_known[:, len(SPECIAL_WORDS) :].any():
        raise TextError(
            "No model knows any word of the text, so there is nothing to compare them on. Check "
            "that the text matches their case, tokenizer and language."
        )
    is_known[:, [BOS, EOS]] = True
    is_compared = np.logical_or.reduce(is_known)[test.tokens]
    example_slice, trials = select_example(test), []
    for (name, model), is_known_to_model in zip(models.items(), is_known, strict=True):
        block_log10_probs = model.scorer.score_stream(
            iterate_sentence_blocks(sentences),
            lambda scored: scored.tokens.log10_probs,
            keep_blank_lines=True,
            per_token=True,
            threads=thread_count,
        )
        log10_probs = np.zeros(len(test.tokens))
        log10_probs[1:][test.tokens[1:] != BOS] = np.concatenate(list(block_log10_probs))
        description = ModelDescription(
            name=str(name),
            method=model.settings.get("method"),
            order=len(model.ngram_counts),
            ngram_count=sum(model.ngram_counts),
            seconds=None,
            parameters=copy.deepcopy(model.settings),
        )
        is_oov = ~is_known_to_model[test.tokens]
        oov_penalty = math.log10(1 + union_vocabulary_size - len(model.vocabulary))
        trials.append(
            make_trial(
                description,
                test.tokens,
                log10_probs,
                is_oov,
                is_compared,
                example_slice,
                oov_penalty,
            )
        )
    return trials


def measure_perplexities(
    models: Sequence[LoadedModel], test: Corpus, thread_count: int
) -> dict[str, list[float]]:
    """Return each model's `perplexity`, `oov` count and `shared_perplexity` on `test`.

    `shared_perplexity` is the perplexity from `run_model_trials`, comparable across models.
    """
    named_models = {str(index): model for index, model in enumerate(models)}
    trials = run_model_trials(named_models, test, thread_count)
    token_count = test.word_count + test.sentence_count
    return {
        "perplexity": [compute_power_of_ten(-trial.log10_prob / token_count) for trial in trials],
        "oov": [trial.oov_count for trial in trials],
        "shared_perplexity": [trial.perplexity for trial in trials],
    }
