"""The counts of `ngram-count`: counting `-text`, adding those of `-read`, and `-write`."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from tallygram.compat.srilm.memory import make_memory_error, measure_budget
from tallygram.compat.srilm.renumbering import renumber_ngrams, sort_words
from tallygram.compat.srilm.text import MarkerOptions, SrilmText, iterate_blocks, read_text
from tallygram.compat.srilm.words import WordOptions
from tallygram.files.reading import Lines, count_lines
from tallygram.files.writing import write_atomically
from tallygram.kernels.arrays import Mask, WordIds
from tallygram.kernels.integer_arrays import remap_ids
from tallygram.lm.counts.ngrams import CountLevel, NgramLimitError, count_ngrams
from tallygram.lm.training.count_store import mark_allowed_ngrams
from tallygram.lm.training.memory_estimates import compute_max_ngram_count
from tallygram.text.blocks import Block
from tallygram.text.corpus import Corpus, validate_corpus_counts
from tallygram.text.splits import compute_sentence_lengths
from tallygram.text.tokenizer import WHITESPACE_TOKENIZER
from tallygram.text.vocabulary import BOS, EOS, SPECIAL_WORDS, UNK, Vocabulary, VocabularyBuilder
from tallygram.text.vocabulary_limits import VocabularyLimits
lazy from tallygram.lm.formats.counts.reader import read_counts
lazy from tallygram.lm.formats.counts.writer import iterate_count_file_chunks


class CountTrie(NamedTuple):
    """A vocabulary, and the counts of each order. An n-gram with a count of 0 is absent."""

    vocabulary: Vocabulary
    levels: list[CountLevel]


class CountReader(NamedTuple):
    """Builds a `CountTrie` with SRILM's conventions for words and sentence markers."""

    order: int
    word_options: WordOptions
    marker_options: MarkerOptions
    thread_count: int

    def read(self, text_path: str | None, count_path: str | None) -> CountTrie:
        """Return the sum of the counts of a text and those in a count file. Either may be None."""
        parts = [] if text_path is None else self._count_text(text_path)
        if count_path is None and len(parts) == 1:
            return parts[0]
        file_blocks = [] if count_path is None else self._read_count_blocks(count_path)
        blocks = chain(*map(self._format_blocks, parts), file_blocks)
        return self._parse_counts(blocks, count_path or "-text", maps_unlisted_words=True)

    def _count_text(self, path: str) -> list[CountTrie]:
        """Return the counts of the sentences that end in `</s>`, and of those that do not."""
        builder = self.word_options.create_builder()
        allowed_word_count = None if self.word_options.vocab is None else builder.size
        budget = measure_budget()
        text = read_text(
            path, self.word_options, self.marker_options, builder, budget, self.thread_count
        )
        del builder
        validate_corpus_counts(
            "stdin" if path == "-" else path, text.corpus.word_count, misplaced_marker_count=0
        )
        text = text._replace(corpus=_renumber_in_byte_order(text.corpus, allowed_word_count))
        parts = []
        for has_eos in np.unique(text.has_eos).tolist():
            tokens = _select_sentences(text, text.has_eos == has_eos)
            corpus = text.corpus._replace(tokens=tokens)
            max_ngram_count = compute_max_ngram_count(budget, corpus.vocabulary, len(tokens))
            try:
                levels = count_ngrams(corpus, self.order, self.thread_count, max_ngram_count)
            except NgramLimitError:
                description = f"the n-grams of {path} at -order {self.order}"
                raise make_memory_error(budget, description) from None
            if not has_eos:
                for level in levels:
                    level.counts[level.words == EOS] = 0
            parts.append(CountTrie(text.corpus.vocabulary, levels))
        return parts

    def _read_count_blocks(self, path: str) -> Iterator[Block]:
        """Return the lines of a count file, without any n-grams that `-limit-vocab` drops."""
        convert_input = self.word_options.convert_input
        blocks = (
            block._replace(lines=block.lines._replace(data=convert_input(block.lines.data)))
            for block in iterate_blocks(path)
        )
        if not self.word_options.limit_vocab:
            return blocks
        self.word_options.validate_limit()
        trie = self._parse_counts(blocks, path, maps_unlisted_words=False)
        is_listed = np.arange(trie.vocabulary.size) < self.word_options.create_builder().size
        for level, mask in zip(
            trie.levels, mark_allowed_ngrams(is_listed, trie.levels), strict=True
        ):
            level.counts[~mask] = 0
        return self._format_blocks(trie)

    def _parse_counts(
        self, blocks: Iterable[Block], name: str, *, maps_unlisted_words: bool
    ) -> CountTrie:
        """Sum the lines of count files. Words outside `-vocab` are mapped to `<unk>`, or added."""
        builder = self.word_options.create_builder()
        is_limited = maps_unlisted_words and self.word_options.vocab is not None
        limits = VocabularyLimits(allowed_word_count=builder.size if is_limited else None)
        counts = read_counts(
            blocks, name, self.order, WHITESPACE_TOKENIZER, builder, limits, self.thread_count
        )
        return CountTrie(counts.vocabulary, counts.levels)

    def _format_blocks(self, trie: CountTrie) -> Iterator[Block]:
        """Yield `trie` as the lines of a count file, which is how tries are summed."""
        for chunk in map(bytes, iterate_count_file_chunks(*trie, self.thread_count)):
            lines = Lines(chunk, "the counts", first_line=1, count=count_lines(chunk))
            yield Block(lines, tokenized=True, is_utf8=True)


def write_counts(
    path: str, trie: CountTrie, length: int | None, word_options: WordOptions, thread_count: int
) -> None:
    """Write a count file in byte order, with all n-grams or only those of `length` words."""
    levels, word_ids = trie.levels[:length], trie.levels[0].words
    words = sort_words(word_options.list_output_words(trie.vocabulary), word_ids)
    sorted_levels = [levels[0]._replace(counts=levels[0].counts[words.old_ids])]
    structures = renumber_ngrams(levels, words.new_ids, len(word_ids), thread_count)
    for level, (source_indices, last_words, child_offsets) in zip(
        levels[1:], structures, strict=True
    ):
        counts = level.counts.take(source_indices)
        sorted_levels.append(
            level._replace(words=last_words, counts=counts, child_offsets=child_offsets)
        )
    if length is not None:
        for level in sorted_levels[: length - 1]:
            level.counts.fill(0)
    with write_atomically(path) as file:
        file.writelines(iterate_count_file_chunks(words.vocabulary, sorted_levels, thread_count))


def _renumber_in_byte_order(corpus: Corpus, allowed_word_count: int | None) -> Corpus:
    """Give the ordinary words ids in byte order, so that the output needs little sorting.

    The words with ids from `allowed_word_count` on become `<unk>`. The tokens may be overwritten.
    """
    words = corpus.vocabulary.word_bytes.tobytes().split(b" ")[:-1]
    ordinary_ids = np.arange(len(SPECIAL_WORDS), allowed_word_count or len(words))
    sorted_words, builder = sort_words(words, ordinary_ids), VocabularyBuilder()
    new_ids = np.full(len(words), UNK, np.uint32)
    new_ids[[BOS, EOS]] = BOS, EOS
    new_ids[sorted_words.old_ids] = builder.add_words(sorted_words.vocabulary.word_bytes)
    tokens = corpus.tokens.astype(np.uint32, copy=False)
    remap_ids(tokens, new_ids)
    return corpus._replace(tokens=tokens, vocabulary=builder.build_vocabulary())


def _select_sentences(text: SrilmText, sentence_mask: Mask) -> WordIds:
    """Return the tokens of the sentences in `sentence_mask`, without each `<s>` that is unused."""
    tokens = text.corpus.tokens
    if sentence_mask.all() and text.has_bos.all():
        return tokens
    token_mask = np.append(True, np.repeat(sentence_mask, compute_sentence_lengths(tokens)))
    token_mask[tokens == BOS] &= text.has_bos
    selected_tokens: WordIds = tokens[token_mask]
    return selected_tokens
