"""The output of `ngram -ppl`: perplexity, and with `-debug` each sentence's and word's score."""

from collections.abc import Iterator, Sequence
from itertools import batched, pairwise
from typing import IO, NamedTuple

import numpy as np

from tallygram.compat.srilm.models import SrilmModel
from tallygram.compat.srilm.text import SrilmText
from tallygram.compat.srilm.words import WordOptions, find_pause_id
from tallygram.kernels.arrays import Array, Float64s, Mask, WordIds
from tallygram.lm.model.backoff import convert_to_linear, score_text
from tallygram.lm.model.layout import SEPARATOR_ID
from tallygram.lm.model.search import MISSING, advance_nodes
from tallygram.lm.scoring.perplexity import compute_power_of_ten
from tallygram.text.scanning import ARPA_SEPARATORS
from tallygram.text.vocabulary import BOS, EOS, UNK

_SENTENCES_PER_WRITE = 1024


class _Totals(NamedTuple):
    """The statistics of a sentence or a file. Tokens of probability zero add no `log10_prob`."""

    sentence_count: float
    word_count: float
    oov_count: float
    zero_prob_count: float  # Tokens of probability zero, other than the unknown word.
    log10_prob: float

    def format_lines(self) -> bytes:
        counts = b"%d sentences, %d words, %d OOVs\n" % self[:3]
        if not (self.sentence_count or self.word_count):
            return counts
        scored_word_count = self.word_count - self.oov_count - self.zero_prob_count
        return counts + b"%d zeroprobs, logprob= %.7g ppl= %s ppl1= %s\n" % (
            self.zero_prob_count,
            self.log10_prob,
            self._format_perplexity(scored_word_count + self.sentence_count),
            self._format_perplexity(scored_word_count),
        )

    def _format_perplexity(self, token_count: float) -> bytes:
        if token_count <= 0:
            return b"undefined"
        return b"%.7g" % compute_power_of_ten(-self.log10_prob / token_count)


class ScoredText:
    """A text, scored by the exact mixture of `models`, which have the same vocabulary."""

    def __init__(
        self,
        text: SrilmText,
        models: Sequence[SrilmModel],
        weights: Sequence[float],
        thread_count: int,
    ) -> None:
        self._lines, self._models = text.lines, models
        self._vocabulary, text_vocabulary = models[0].trie.vocabulary, text.corpus.vocabulary
        tokens = text.corpus.tokens[1:]  # Without the `</s>` that precedes the first sentence.
        if (pause_id := find_pause_id(text_vocabulary)) is not None:
            tokens = tokens[tokens != pause_id]
        model_ids = self._vocabulary.look_up_words(text_vocabulary.word_bytes, ARPA_SEPARATORS)
        self._tokens: WordIds = np.maximum(model_ids, UNK).astype(np.uint32).take(tokens)
        self._bounds = np.append(np.flatnonzero(tokens == BOS), len(tokens))
        self._tokens[self._bounds[:-1][~text.has_bos]] = SEPARATOR_ID
        self._is_scored: Mask = tokens != BOS
        self._is_scored[self._bounds[1:] - 1] = text.has_eos
        self._log10_probs = _score_mixture(models, weights, self._tokens, thread_count)

    def write(
        self, file: IO[bytes], name: bytes, debug_level: int, word_options: WordOptions
    ) -> None:
        """Write the summary of the file `name`, after the details that `debug_level` selects."""
        columns = self._compute_token_statistics()
        if debug_level:
            sentence_sums = (
                np.add.reduceat(column, self._bounds[:-1], dtype=np.float64).tolist()
                for column in columns
            )
            summaries = (_Totals(*sums).format_lines() for sums in zip(*sentence_sums, strict=True))
            details = (
                self._format_tokens(word_options) if debug_level > 1 else [b""] * len(self._lines)
            )
            reports = zip(self._lines, details, summaries, strict=True)
            for batch in batched(reports, _SENTENCES_PER_WRITE, strict=False):
                file.write(b"".join([b"%s\n%s%s\n" % report for report in batch]))
        totals = _Totals(*(float(column.sum()) for column in columns))
        file.write(b"file %s: %s" % (name, totals.format_lines()))

    def _compute_token_statistics(self) -> list[Array]:
        """Return each token's contribution to each field of `_Totals`."""
        is_eos, is_unk = self._tokens == EOS, self._tokens == UNK
        is_zero = self._is_scored & np.isneginf(self._log10_probs)
        return [
            self._is_scored & is_eos,
            self._is_scored & ~is_eos,
            is_zero & is_unk,
            is_zero & ~is_unk,
            np.where(self._is_scored & ~is_zero, self._log10_probs, 0.0),
        ]

    def _format_tokens(self, word_options: WordOptions) -> Iterator[bytes]:
        """Yield, for each sentence, its `p( word | previous word ...)` lines."""
        words = word_options.list_output_words(self._vocabulary)
        match_lengths = np.stack(
            [_compute_match_lengths(model, self._tokens) for model in self._models], axis=1
        )
        max_length = int(match_lengths.max(initial=0))
        tags = [b"[OOV]", *(b"[%dgram]" % length for length in range(1, max_length + 1))]
        for start, stop in pairwise(self._bounds.tolist()):
            rows = slice(start + 1, stop if self._is_scored[stop - 1] else stop - 1)
            history, lines = b"<s> " if self._tokens[start] == BOS else b" ", []
            for word_id, lengths, log10_prob in zip(
                self._tokens[rows].tolist(),
                match_lengths[rows].tolist(),
                self._log10_probs[rows].tolist(),
                strict=True,
            ):
                word, tag = words[word_id], b"".join([tags[length] for length in lengths])
                prob = compute_power_of_ten(log10_prob)
                lines.append(
                    b"\tp( %s | %s) \t= %s %.7g [ %.7g ]\n" % (word, history, tag, prob, log10_prob)
                )
                history = word + b" ..."
            yield b"".join(lines)


def _score_mixture(
    models: Sequence[SrilmModel], weights: Sequence[float], tokens: WordIds, thread_count: int
) -> Float64s:
    """Return each token's log10 probability under the weighted mean of the models."""
    scores = (
        score_text(model.trie.levels, model.trie.has_all_suffixes, tokens, thread_count)
        for model in models
    )
    if len(models) == 1:
        return next(scores)
    probs = np.average(list(map(convert_to_linear, scores)), axis=0, weights=weights)
    with np.errstate(divide="ignore"):
        log10_probs: Float64s = np.log10(probs)
    return log10_probs


def _compute_match_lengths(model: SrilmModel, tokens: WordIds) -> Array:
    """Return the length of the longest n-gram of `model` that ends at each token, or 0."""
    match_lengths = model.has_unigram.take(tokens, mode="clip").astype(np.uint8)
    is_sentence_start = (tokens == BOS) | (tokens == SEPARATOR_ID)
    nodes = tokens
    for length, level in enumerate(model.trie.levels[1:], 2):
        nodes = np.roll(nodes, 1)  # Each token's history.
        nodes[is_sentence_start] = MISSING
        advance_nodes(level, tokens, nodes)
        match_lengths[nodes != MISSING] = length
    return match_lengths
