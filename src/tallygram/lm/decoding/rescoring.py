"""Reranking n-best lists by adding a language model's weighted scores."""

import math
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache
from itertools import groupby

import numpy as np

from tallygram.errors import TextError
from tallygram.execution.threads import map_in_order
from tallygram.kernels.arrays import Float64s, Int64s
from tallygram.lm.decoding.text_scores import MIN_LOG10_PROB
from tallygram.lm.editing.unknown_words import count_unk_types
from tallygram.lm.model.successors import LN10
from tallygram.lm.scoring.loaded_model import LoadedModel
from tallygram.text.blocks import Block
from tallygram.text.sources import iterate_sentence_blocks
from tallygram.text.tokenizer import Tokenizer
from tallygram.text.vocabulary import UNK

_WORDS_TOKENIZER = Tokenizer("words")
_MIN_CHECKED_WORD_COUNT = 20  # Among this many words, more than half OOV is an error.


class Rescorer:
    """N-best lists with their language model scores, which can be ranked for any weights."""

    def __init__(
        self,
        model: LoadedModel,
        texts: Sequence[str],
        scores: Float64s,
        list_starts: Int64s,
        source_name: str,
        thread_count: int,
    ) -> None:
        """Score `texts`, of which each utterance's are consecutive from its `list_starts` index."""
        self._texts, self._scores, self._list_starts = texts, scores, list_starts
        self._list_lengths = np.diff(list_starts, append=len(scores))

        def compute_features(block: Block) -> Float64s:
            block_scores = model.scorer.score_block(
                block, first_line=1, keep_blank_lines=True, per_token=True
            )
            token_counts = block_scores.lines.token_counts  # Including `</s>`.
            log10_probs = np.maximum(block_scores.tokens.log10_probs, MIN_LOG10_PROB)
            sums = np.add.reduceat(log10_probs, token_counts.cumsum() - token_counts)
            return np.stack([LN10 * sums, token_counts - 1, block_scores.lines.oov_counts])

        def score_texts(texts: Sequence[str]) -> Float64s:
            """Return the natural-log probabilities, token counts and OOV counts, as three rows."""
            blocks = iterate_sentence_blocks(texts)
            return np.hstack(list(map_in_order(compute_features, blocks, thread_count)))

        features = score_texts(texts)
        self._log_probs, self._token_counts, self._oov_counts = features
        oov_rows = np.flatnonzero(self._oov_counts).tolist()
        normalized_texts = {}
        if oov_rows and not model.tokenizer.subwords:
            normalize_word = _make_word_normalizer(model)
            for row in oov_rows:
                text = " ".join(filter(None, map(normalize_word, texts[row].split())))
                if text != texts[row]:
                    normalized_texts[row] = text
        if normalized_texts:
            features[:, list(normalized_texts)] = score_texts(list(normalized_texts.values()))
        self.normalized_count = len(normalized_texts)
        _validate_oov_rate(int(self._oov_counts.sum()), int(self._token_counts.sum()), source_name)
        # An OOV token gets one word's share of the probability of `<unk>`.
        self._log_probs -= self._oov_counts * math.log(count_unk_types(model))

    def choose_texts(
        self, alpha: float = 0.0, beta: float = 0.0, oov_penalty: float = 0.0
    ) -> list[str]:
        """Return the text with the highest total in each list, or the first of several."""
        totals = self._scores + alpha * self._log_probs
        totals += beta * self._token_counts - oov_penalty * self._oov_counts
        best_totals = np.maximum.reduceat(totals, self._list_starts).repeat(self._list_lengths)
        best_rows = np.flatnonzero(totals == best_totals)
        first_best_rows = best_rows[best_rows.searchsorted(self._list_starts)]
        return [self._texts[row] for row in first_best_rows.tolist()]


def _make_word_normalizer(model: LoadedModel) -> Callable[[str], str]:
    """Return a function that rewrites an OOV word in the model's letter case and punctuation.

    Otherwise `Walter,` would be OOV for a model of `WALTER`, and the ranking would depend on which
    hypothesis has fewer capitals and commas. Punctuation that the model has becomes a token.
    """
    tokenizer = model.tokenizer
    letters = "".join(filter(str.isalpha, model.vocabulary))  # Excludes words such as `<unk>`.
    convert_case = str.upper if letters.isupper() else str.lower if letters.islower() else str
    is_character_model = tokenizer.name == "chars"

    def is_known(token: str) -> bool:
        return model.scorer.get_word_id(tokenizer.normalize_text(token)) != UNK

    def is_punctuation(token: str) -> bool:
        return unicodedata.category(token[0]).startswith("P")

    @cache
    def normalize_word(word: str) -> str:
        if is_known(word):
            return word
        word = word if tokenizer.lowercase else convert_case(word)
        if word.isalnum() or is_known(word):
            return word
        if is_character_model:
            return "".join(char for char in word if not is_punctuation(char) or is_known(char))
        tokens, parts = _WORDS_TOKENIZER.split(word), list[str]()
        for is_punctuation_run, run in groupby(tokens, is_punctuation):
            if is_punctuation_run:
                parts += filter(is_known, run)
            else:  # Joining restores a Chinese word, which the tokenizer splits into characters.
                parts.append("".join(run))
        return word if tokenizer.name == "words" and parts == tokens else " ".join(parts)

    return normalize_word


def _validate_oov_rate(oov_count: int, token_count: int, source_name: str) -> None:
    if oov_count == token_count > 0 or 2 * oov_count > token_count >= _MIN_CHECKED_WORD_COUNT:
        raise TextError(
            f"{source_name}: {oov_count / token_count:.0%} of the words are unknown to the model, "
            "so it cannot rank the hypotheses. Use a model with their language, case and "
            "tokenizer (--lowercase, --tokenizer)."
        )
