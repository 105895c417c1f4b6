"""Surprisal per displayed (space-separated) word, summed over the tokens of the word."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain, pairwise, repeat
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from tallygram.errors import TextError
from tallygram.execution.threads import split_range
from tallygram.files.reading import Lines
from tallygram.kernels.arrays import Array, Float64s, Int64s
from tallygram.lm.scoring.lines import LOG2_OF_10
from tallygram.lm.scoring.scorer import Scorer, State, warn_about_unknown_words
from tallygram.lm.scoring.word_tokenizer import SENTENCE_MARKERS, TokenizedWord, WordTokenizer
from tallygram.text.blocks import Block
from tallygram.text.sources import decode_block, iterate_sentence_blocks
from tallygram.text.vocabulary import EOS, UNK
lazy from tallygram.text.sentences import split_sentences

_WORD_PATTERN = re.compile(r"\S+", re.ASCII)
_PROBS_PER_BATCH = 1 << 20  # Bounds the memory of the distributions at word boundaries.


class DisplayedWord(NamedTuple):
    """The score of one space-separated word, conditioned on the words before it.

    Attributes:
        line: The line number, from 1.
        position: The word's position in its line, from 1.
        word: The word as displayed.
        log10_prob: Its log10 probability.
        surprisal_bits: Its negative log2 probability.
        tokens: The number of its tokens.
        oov: The number of its tokens that are out of vocabulary.
    """

    line: int
    position: int
    word: str
    log10_prob: float
    surprisal_bits: float
    tokens: int
    oov: int


class DisplayedBatch(NamedTuple):
    """The fields of `DisplayedWord` for consecutive words, each of shape (word_count,)."""

    lines: Int64s
    positions: Int64s
    words: list[str]
    log10_probs: Float64s
    surprisal_bits: Float64s
    token_counts: Array
    oov_counts: Array

    def iterate_rows(self) -> Iterator[DisplayedWord]:
        columns = [column if isinstance(column, list) else column.tolist() for column in self]
        # Like `DisplayedWord._make` on each row, but faster.
        return map(tuple.__new__, repeat(DisplayedWord), zip(*columns, strict=True))


class DisplayedWordScorer:
    """Scores the space-separated words of a text, each of which may have several tokens."""

    def __init__(self, scorer: Scorer, get_vocabulary: Callable[[], Sequence[str]]) -> None:
        self._scorer, self._tokenizer = scorer, scorer.tokenizer
        self._word_tokenizer = WordTokenizer(scorer)
        # Indexed by token id: 1 if the token implies that the previous word has ended, else 0.
        self._boundary_weights: Float64s | None = None
        if self._tokenizer.subwords or self._tokenizer.name == "chars":
            self._boundary_weights = self._compute_boundary_weights(get_vocabulary())

    def score(self, lines: Iterable[str], language: str | None) -> Iterator[DisplayedWord]:
        """Yield each word's score. If `language` is set, lines are split into sentences."""
        batches = self.score_in_batches(lines, language)
        return chain.from_iterable(map(DisplayedBatch.iterate_rows, batches))

    def score_in_batches(
        self, lines: Iterable[str], language: str | None
    ) -> Iterator[DisplayedBatch]:
        """Yield the results of `score` as columns, in batches that are not empty."""
        token_count = oov_count = 0
        for block in iterate_sentence_blocks(lines):
            text = decode_block(block).replace("\ufeff", "")
            rows = list(map(_split_at_ascii_spaces, text.split("\n")[:-1]))
            if "s>" in text:  # A fast check for `<s>` and `</s>`.
                rows = [[word for word in row if word not in SENTENCE_MARKERS] for row in rows]
            sentences = (
                rows
                if language is None
                else [sentence for row in rows for sentence in _split_into_sentences(row, language)]
            )
            if not (words := list(chain.from_iterable(rows))):
                continue
            sentence_offsets = [0, *accumulate(map(len, sentences))]
            log10_probs, token_counts, oov_counts = self._score_words(words, sentence_offsets)
            row_lengths = np.fromiter(map(len, rows), np.int64)
            row_starts = row_lengths.cumsum() - row_lengths
            yield DisplayedBatch(
                (block.lines.first_line + np.arange(len(rows))).repeat(row_lengths),
                np.arange(1, len(words) + 1) - row_starts.repeat(row_lengths),
                words,
                log10_probs,
                0.0 - log10_probs * LOG2_OF_10,
                token_counts,
                oov_counts,
            )
            token_count += int(token_counts.sum())
            oov_count += int(oov_counts.sum())
        warn_about_unknown_words(oov_count, token_count)

    def _score_words(
        self, words: list[str], sentence_offsets: list[int]
    ) -> tuple[Float64s, Array, Array]:
        """Return each word's log10 probability, token count and OOV token count.

        Sentence i is `words[sentence_offsets[i] : sentence_offsets[i + 1]]`.
        """
        tokenized_words = self._word_tokenizer.tokenize_sentences(words, sentence_offsets)
        if self._tokenizer.subwords:
            self._validate_subwords(words, tokenized_words, sentence_offsets)
        scored_texts = list(map(attrgetter("scored_text"), tokenized_words))
        lines = [" ".join(scored_texts[start:stop]) for start, stop in pairwise(sentence_offsets)]
        data = "\n".join([*lines, ""]).encode()
        scores = self._scorer.score_block(
            Block(Lines(data, "stimuli", 1, len(lines)), tokenized=True, is_utf8=True),
            first_line=1,
            keep_blank_lines=True,
            per_token=True,
        )
        is_not_eos = np.ones(len(scores.tokens.log10_probs), np.bool_)
        is_not_eos[scores.lines.token_counts.cumsum() - 1] = False

        token_counts = np.fromiter(map(attrgetter("scored_count"), tokenized_words), np.intp)
        word_indices = np.arange(len(words)).repeat(token_counts)
        log10_probs = scores.tokens.log10_probs[is_not_eos]
        sums = np.bincount(word_indices, log10_probs, len(words)).astype(np.float64)
        if self._boundary_weights is not None:
            corrections = self._compute_boundary_corrections(
                self._boundary_weights, scored_texts, sentence_offsets
            )
            np.add(sums, corrections, out=sums, where=(token_counts > 0) & (sums > -math.inf))
        is_oov = scores.tokens.oov_flags[is_not_eos] > 0
        return sums, token_counts, np.bincount(word_indices[is_oov], minlength=len(words))

    def _validate_subwords(
        self, words: list[str], tokenized_words: list[TokenizedWord], sentence_offsets: list[int]
    ) -> None:
        """Raise a `TextError` if a sentence's tokens differ from those of its separate words."""
        bounds = list(pairwise(sentence_offsets))
        texts = [
            " ".join([word.text for word in tokenized_words[start:stop] if word.tokens])
            for start, stop in bounds
        ]
        sentences = self._word_tokenizer.split_texts(texts)
        for (start, stop), tokens in zip(bounds, sentences, strict=True):
            if tokens != [token for word in tokenized_words[start:stop] for token in word.tokens]:
                raise TextError(
                    f"{' '.join(words[start:stop])!r:.80}: subword tokens reach across spaces "
                    "here, so the words cannot be scored separately. Use --words to score each "
                    "token."
                )

    def _compute_boundary_corrections(
        self, boundary_weights: Float64s, scored_texts: list[str], sentence_offsets: list[int]
    ) -> Float64s:
        """Return each word's log10 boundary probability minus that of the preceding word.

        The tokenizer attaches a space to the next token, but only that space shows that the word
        `the` has ended and is not a prefix of `there`. So it is attributed to the preceding word.
        """
        history_length = self._scorer.model.order - 1
        # Index 0 is the boundary before a sentence's first token, whose probability is 1.
        index_by_context: dict[State | None, int] = {None: 0}
        indices_before, indices_after = [], []
        for start, stop in pairwise(sentence_offsets):
            tokens, context_index = ["<s>"], 0
            for text in scored_texts[start:stop]:
                indices_before.append(context_index)
                if text:
                    tokens += text.split(" ")
                    context = State(tokens[max(len(tokens) - history_length, 0) :])
                    context_index = index_by_context.setdefault(context, len(index_by_context))
                indices_after.append(context_index)
        contexts = [context for context in index_by_context if context is not None]
        bounds = split_range(len(contexts), _PROBS_PER_BATCH // len(boundary_weights) + 1)
        probs = [
            self._scorer.compute_distributions(contexts[start:stop], threads=1) @ boundary_weights
            for start, stop in pairwise(bounds)
        ]
        with np.errstate(divide="ignore", invalid="ignore"):
            log10_probs: Float64s = np.log10(np.concatenate([[1.0], *probs]))
            return log10_probs[indices_after] - log10_probs[indices_before]

    def _compute_boundary_weights(self, vocabulary: Sequence[str]) -> Float64s:
        """Return, by token id, 1.0 if the token starts a word or ends the sentence, else 0.0."""
        if (space_marker := "".join(self._scorer.tokenize_after_space("a"))[:1]) in ("▁", "Ġ", "␠"):
            starts_word = [token.startswith(space_marker) for token in vocabulary]
        else:  # WordPiece marks continuation pieces instead.
            starts_word = [not token.startswith("##") for token in vocabulary]
        starts_word[UNK] = starts_word[EOS] = True
        return np.array(starts_word, np.float64)


def _split_at_ascii_spaces(line: str) -> list[str]:
    """Return the words of `line`. `str.split` is faster, but also splits at a no-break space."""
    return line.split() if line.isprintable() else _WORD_PATTERN.findall(line)


def _split_into_sentences(words: list[str], language: str) -> list[list[str]]:
    """Split `words` into sentences, ignoring sentence boundaries inside a word."""

    def compute_end_offsets(texts: Iterable[str]) -> Iterator[int]:
        """Yield the end offset of each text in their concatenation, without whitespace."""
        return accumulate(len("".join(text.split())) for text in texts)

    blocks = split_sentences(iterate_sentence_blocks([" ".join(words)]), language)
    sentence_end_offsets = set(
        compute_end_offsets(line for block in blocks for line in decode_block(block).split("\n"))
    )
    boundaries = [
        position
        for position, end in enumerate(compute_end_offsets(words), 1)
        if end in sentence_end_offsets
    ]
    return [words[start:stop] for start, stop in pairwise([0, *boundaries[:-1], len(words)])]
