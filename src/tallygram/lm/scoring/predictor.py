"""Predicting and generating words with one model and its tokenizer."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tallygram.errors import validate_integer, validate_real
from tallygram.files.integrity import guard_reader
from tallygram.kernels.arrays import Float64s
from tallygram.lm.model import sampling, successors
from tallygram.lm.model.trie import BackoffModel
from tallygram.lm.scoring.scorer import MAX_EXPONENT, Scorer
from tallygram.text.sources import Sentence
from tallygram.text.vocabulary import EOS

MAX_WORDS = 10_000_000  # Per generated sentence.

_TOKENS_PER_BATCH = 1 << 18


class Prediction(NamedTuple):
    """A candidate next word from `Model.predict`.

    Attributes:
        word: The word.
        prob: Its probability.
        log10_prob: Its log10 probability.
        matched_length: The length of the longest stored n-gram that ends in the word.
    """

    word: str
    prob: float
    log10_prob: float
    matched_length: int


class Predictor:
    """Predicts and samples next words.

    `model` must be the model of `scorer` in the unpacked trie layout, which can list successors.
    """

    def __init__(self, scorer: Scorer, model: BackoffModel) -> None:
        self._scorer, self._model = scorer, model
        self._predict = guard_reader(scorer.guard, successors.predict_top_words.partial(model))
        self._sample = guard_reader(scorer.guard, sampling.sample_sentences.partial(model))
        # Cached for the most recent temperature.
        self._cumulative_mass_cache: dict[float, list[Float64s]] = {}

    def predict(self, context: Sentence, top: int, prefix: str) -> list[Prediction]:
        """Return the `top` most probable words after `context` that start with `prefix`."""
        vocabulary = self._model.vocabulary
        top_words = successors.allocate_top_words(
            min(validate_integer("top", top, 1), vocabulary.size)
        )
        history, scores_by_word = self._scorer.get_history_ids(context), {}
        for token_prefix in self._expand_prefix(prefix):
            count = self._predict(history, top_words, token_prefix.encode())
            for word, *scores in zip(
                *(column[:count].tolist() for column in top_words), strict=True
            ):
                scores_by_word[word] = scores
        ranked = sorted(scores_by_word.items(), key=lambda item: (-item[1][0], item[0]))[:top]
        return [
            Prediction(
                vocabulary.decode_ids([word]),
                10 ** min(log10_prob, MAX_EXPONENT),
                log10_prob,
                length,
            )
            for word, (log10_prob, length) in ranked
        ]

    def _expand_prefix(self, prefix: str) -> set[str]:
        """Return the normalized `prefix` and, for subword models, its form after a space."""
        if prefix == "":
            return {""}
        token_prefixes = {self._scorer.normalize_token(prefix)}
        if self._scorer.tokenizer.subwords and prefix[0] != " ":
            token_prefixes.add(self._scorer.normalize_token(f" {prefix}"))
        return token_prefixes

    def generate(
        self,
        words: Sequence[str],
        count: int,
        prompt: Sentence,
        options: sampling.SamplingOptions,
        seed: int,
    ) -> Iterator[list[str]]:
        """Yield batches of sentences that begin with `prompt`. `words` is the vocabulary."""
        prompt_tokens = self._scorer.split_context(prompt)
        start_index = 1 if prompt_tokens[:1] == ["<s>"] else 0
        prompt_tokens = [self._scorer.normalize_token(word) for word in prompt_tokens[start_index:]]
        context = self._scorer.get_history_ids(["<s>", *prompt_tokens])
        detokenize = self._make_detokenizer(prompt, prompt_tokens)
        rng_state = np.random.SeedSequence(validate_integer("seed", seed, 0)).generate_state(
            1, np.uint64
        )
        top_words = successors.allocate_top_words(options.top_k)
        batch_size = max(_TOKENS_PER_BATCH // (options.max_words + 1), 1)
        cumulative_masses = self._cumulative_mass_cache.pop(
            options.temperature, None
        ) or sampling.allocate_cumulative_masses(self._model)
        for generated_count in range(0, validate_integer("count", count, 0), batch_size):
            sentence_count = min(batch_size, count - generated_count)
            output = np.empty(sentence_count * (options.max_words + 1), np.uint32)
            token_count = self._sample(
                cumulative_masses,
                options,
                context,
                top_words,
                rng_state.view(np.int64),
                sentence_count,
                output,
            )
            tokens = [words[token] for token in output[:token_count].tolist()]
            eos_indices = np.flatnonzero(output[:token_count] == EOS).tolist()
            yield [
                detokenize(prompt_tokens + tokens[previous_end + 1 : end])
                for previous_end, end in zip([-1, *eos_indices], eos_indices, strict=False)
            ]
        self._cumulative_mass_cache = {options.temperature: cumulative_masses}

    def _make_detokenizer(
        self, prompt: Sentence, prompt_tokens: list[str]
    ) -> Callable[[list[str]], str]:
        """Return a function that joins tokens into text, keeping the text of `prompt` verbatim.

        A subword tokenizer would drop any text in the prompt that it cannot encode.
        """
        tokenizer = self._scorer.tokenizer
        if not (tokenizer.subwords and prompt_tokens and isinstance(prompt, str)):
            return tokenizer.join
        decoded_prompt, original_prompt = (
            tokenizer.join(prompt_tokens),
            " ".join(prompt.removeprefix("<s>").split()),
        )
        original_prompt = (original_prompt.lower() if tokenizer.lowercase else original_prompt) + (
            " " if decoded_prompt.endswith(" ") else ""
        )

        def detokenize(tokens: list[str]) -> str:
            text = tokenizer.join(tokens)
            return (
                original_prompt + text.removeprefix(decoded_prompt)
                if text.startswith(decoded_prompt)
                else text
            )

        return detokenize

    def make_sampling_options(
        self, temperature: float, top_k: int | None, top_p: float, max_words: int
    ) -> sampling.SamplingOptions:
        """Validate the arguments of `Model.generate` and return them as sampling options."""
        vocabulary_size = self._model.vocabulary.size
        candidate_count = (
            vocabulary_size
            if top_k is None
            else min(validate_integer("top_k", top_k, 1), vocabulary_size)
        )
        return sampling.SamplingOptions(
            1.0 if temperature == 0 else validate_real("temperature", temperature, 0),
            1 if temperature == 0 else candidate_count,
            validate_real("top_p", top_p, 0, 1),
            validate_integer("max_words", max_words, 1, MAX_WORDS),
        )
