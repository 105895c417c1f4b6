"""Tokenizing displayed (space-separated) words one by one, so that no token spans two words."""

import re
from itertools import filterfalse, pairwise
from typing import NamedTuple

from tallygram.lm.scoring.scorer import Scorer
from tallygram.text.segmenting import SPACE_SYMBOL
from tallygram.text.sources import iterate_sentence_blocks
from tallygram.text.vocabulary import SPECIAL_WORDS, UNK

SENTENCE_MARKERS = SPECIAL_WORDS[1:]

_QUOTATION_MARK = re.compile("['\"‘’“”]")
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")
_OPENING_QUOTES, _CLOSING_QUOTES = str.maketrans("'\"", "‘“"), str.maketrans("'\"", "’”")
_MAX_CACHED_WORD_COUNT = 1 << 17


class TokenizedWord(NamedTuple):
    text: str  # The word as tokenized: its quotation marks may have been replaced.
    tokens: list[str]
    scored_text: str  # The tokens that are not sentence markers, joined by spaces.
    scored_count: int  # The number of those tokens.


class WordTokenizer:
    """Tokenizes words in batches, and caches the results. Safe to share between threads."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer, self._tokenizer = scorer, scorer.tokenizer
        # One cache for each value of `is_sentence_start`.
        self._caches: dict[bool, dict[str, TokenizedWord]] = {False: {}, True: {}}

    def tokenize_sentences(
        self, words: list[str], sentence_offsets: list[int]
    ) -> list[TokenizedWord]:
        """Tokenize `words`. Consecutive `sentence_offsets` delimit the words of a sentence."""
        tokenized_words = self._tokenize_cached(words, is_sentence_start=False)
        # Tokenize each sentence's first word again, without a leading space. If it has no tokens,
        # the next word counts as the first.
        pending = [(start, stop) for start, stop in pairwise(sentence_offsets) if start < stop]
        while pending:
            first_words = self._tokenize_cached(
                [words[start] for start, _ in pending], is_sentence_start=True
            )
            for (start, _), word in zip(pending, first_words, strict=True):
                tokenized_words[start] = word
            pending = [
                (start + 1, stop)
                for start, stop in pending
                if not tokenized_words[start].tokens and start + 1 < stop
            ]
        return tokenized_words

    def split_texts(self, texts: list[str]) -> list[list[str]]:
        """Return the tokens of each text, which has no line break."""
        return [
            list(map(bytes.decode, line.split()))
            for block in iterate_sentence_blocks(texts)
            for line in self._tokenizer.tokenize_block(block).split(b"\n")[:-1]
        ]

    def _tokenize_cached(self, words: list[str], is_sentence_start: bool) -> list[TokenizedWord]:
        if len(cache := self._caches[is_sentence_start]) > _MAX_CACHED_WORD_COUNT:
            # Replace the cache instead of clearing it: another thread may still be using it.
            cache = self._caches[is_sentence_start] = {}
        new_words = list(set(filterfalse(cache.__contains__, words)))
        cache.update(
            zip(new_words, self._tokenize_words(new_words, is_sentence_start), strict=True)
        )
        return list(map(cache.__getitem__, words))

    def _tokenize_words(self, words: list[str], is_sentence_start: bool) -> list[TokenizedWord]:
        """Tokenize each word, changing its quotation marks if that gives fewer OOV tokens."""
        texts = list(map(str.strip, words))
        token_lists = self._split_words(texts, is_sentence_start)
        alternatives = [
            (index, alternative)
            for index, text in enumerate(texts)
            if _QUOTATION_MARK.search(text)
            for alternative in (text.translate(_STRAIGHT_QUOTES), _make_quotes_curly(text))
            if alternative != text
        ]
        alternative_tokens = self._split_words(
            [text for _, text in alternatives], is_sentence_start
        )
        for (index, text), tokens in zip(alternatives, alternative_tokens, strict=True):
            if self._count_oov(tokens) < self._count_oov(token_lists[index]):
                texts[index], token_lists[index] = text, tokens
        tokenized_words = []
        for text, tokens in zip(texts, token_lists, strict=True):
            scored_tokens = _remove_markers(tokens)
            tokenized_words.append(
                TokenizedWord(text, tokens, " ".join(scored_tokens), len(scored_tokens))
            )
        return tokenized_words

    def _split_words(self, texts: list[str], is_sentence_start: bool) -> list[list[str]]:
        """Return each word's tokens, at the start of a sentence or else after a space."""
        if self._tokenizer.name == "chars":
            space = [] if is_sentence_start else [SPACE_SYMBOL]
            characters = map(_remove_markers, self.split_texts(texts))
            return [[*space, *tokens] if tokens else [] for tokens in characters]
        if is_sentence_start or not self._tokenizer.subwords:
            token_lists = self.split_texts(texts)
        else:  # Tokenize after a dummy word, then drop that word's tokens.
            prefix_length = len(self._tokenizer.split("a"))
            token_lists = self.split_texts([f"a {text}" for text in texts])
            token_lists = [tokens[prefix_length:] for tokens in token_lists]
        return [tokens if text else [] for text, tokens in zip(texts, token_lists, strict=True)]

    def _count_oov(self, tokens: list[str]) -> int:
        return list(map(self._scorer.get_word_id, tokens)).count(UNK)


def _remove_markers(tokens: list[str]) -> list[str]:
    if "<s>" in tokens or "</s>" in tokens:
        return [token for token in tokens if token not in SENTENCE_MARKERS]
    return tokens


def _make_quotes_curly(word: str) -> str:
    unquoted = word.lstrip("'\"([")
    opening = word.removesuffix(unquoted)
    return opening.translate(_OPENING_QUOTES) + unquoted.translate(_CLOSING_QUOTES)
