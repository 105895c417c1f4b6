"""Removing and adding a model's words, n-grams and orders. No function here renormalizes."""

from functools import partial

import numpy as np

from tallygram.kernels.arrays import Mask, Text, Uint32s
from tallygram.kernels.integer_arrays import remap_ids
from tallygram.lm.model.enumeration import list_ngrams
from tallygram.lm.model.search import find_ngrams
from tallygram.lm.model.trie import NO_VALUES, BackoffModel, Level, make_level
from tallygram.text.vocabulary import SPECIAL_WORDS, UNK, VocabularyBuilder
lazy from tallygram.execution.chunks import (
    Selection,
    compute_in_chunks,
    copy_array,
    iterate_chunks,
    map_chunks,
)
lazy from tallygram.lm.model.assembly import UnsortedNgrams, assemble_level
lazy from tallygram.lm.model.linked_model import find_parents, reserve_level_bytes

# The log10 probability of a special word that a model does not list. KenLM uses this value.
ABSENT_LOG10_PROB = -100.0

_REORDERING_BYTES_PER_NGRAM = 30  # To sort one order again, in addition to its columns of words.


def select_ngrams(
    model: BackoffModel, keep_masks: list[Mask | None], thread_count: int
) -> BackoffModel:
    """Return `model` restricted to `keep_masks`, where None keeps a whole order.

    The kept n-grams must include their own prefixes and suffixes.
    """
    vocabulary, new_ids = model.vocabulary, None
    if keep_masks[0] is not None:
        vocabulary, new_ids = vocabulary.select_words(keep_masks[0])

    selections = [None if mask is None else Selection(mask, thread_count) for mask in keep_masks]

    def remap_in_chunks(ids: Uint32s, id_map: Uint32s) -> None:
        map_chunks(lambda rows: remap_ids(ids[rows], id_map), len(ids), thread_count)

    def prune_level(level: Level, ngrams: Selection | None, histories: Selection | None) -> Level:
        if ngrams is None:
            return level
        if histories is None:
            child_offsets = copy_array(level.child_offsets, thread_count)
        else:
            child_offsets = histories.take_rows(level.child_offsets, extra_length=1)
            child_offsets[-1] = len(level.words)
        remap_in_chunks(child_offsets, ngrams.compute_ranks())
        words, backoffs = ngrams.take_rows(level.words), level.log10_backoffs
        if new_ids is not None:
            remap_in_chunks(words, new_ids)
        if len(backoffs):
            backoffs = ngrams.take_rows(backoffs)
        return make_level(words, ngrams.take_rows(level.log10_probs), backoffs, child_offsets)

    levels = list(map(prune_level, model.levels, selections, [None, *selections], strict=False))
    return model._replace(vocabulary=vocabulary, levels=levels)


def truncate_order(model: BackoffModel, order: int) -> BackoffModel:
    """Return `model` without its n-grams of more than `order` words."""
    *lower_levels, top_level = model.levels[:order]
    return model._replace(levels=[*lower_levels, top_level._replace(log10_backoffs=NO_VALUES)])


def remove_words(model: BackoffModel, keep_mask: Mask, thread_count: int) -> BackoffModel:
    """Return `model` without the n-grams that contain a word outside `keep_mask`.

    A removed special word keeps its id and its unigram, which gets probability zero.
    """
    ngram_masks = [keep_mask]

    def mark_kept_ngrams(level: Level, rows: slice) -> Mask:
        return ngram_masks[-1].take(find_parents(level, rows)) & keep_mask.take(level.words[rows])

    for level in model.levels[1:]:
        ngram_masks.append(
            compute_in_chunks(partial(mark_kept_ngrams, level), len(level.words), thread_count)
        )
    unigram_mask = keep_mask.copy()
    unigram_mask[: len(SPECIAL_WORDS)] = True
    result = select_ngrams(model, [unigram_mask, *ngram_masks[1:]], thread_count)
    removed_special_ids = np.flatnonzero(~keep_mask[: len(SPECIAL_WORDS)])
    result.levels[0].log10_probs[removed_special_ids] = ABSENT_LOG10_PROB
    if result.order > 1:
        result.levels[0].log10_backoffs[removed_special_ids] = 0.0
    return result


def add_words(model: BackoffModel, word_bytes: Text, log10_prob: float) -> BackoffModel:
    """Return `model` with a unigram of `log10_prob` for each word of `word_bytes` that it lacks.

    Each word of `word_bytes` is followed by a space. The existing words keep their ids.
    """
    builder = VocabularyBuilder()
    builder.add_words(model.vocabulary.word_bytes)
    builder.add_words(word_bytes)
    unigrams, *higher_levels = model.levels
    padding = (0, builder.size - model.vocabulary.size)
    unigrams = make_level(
        np.arange(builder.size, dtype=np.uint32),
        np.pad(unigrams.log10_probs, padding, constant_values=log10_prob),
        np.pad(unigrams.log10_backoffs, padding) if higher_levels else NO_VALUES,
        np.array([0, builder.size], np.uint32),
    )
    if higher_levels:
        child_offsets = np.pad(higher_levels[0].child_offsets, padding, mode="edge")
        higher_levels[0] = higher_levels[0]._replace(child_offsets=child_offsets)
    return model._replace(vocabulary=builder.build_vocabulary(), levels=[unigrams, *higher_levels])


def is_in_longer_ngram(model: BackoffModel, word_id: int) -> bool:
    """Return whether any n-gram of two or more words contains the word `word_id`."""
    if model.order == 1:
        return False
    first_child, stop_child = model.levels[1].child_offsets[word_id : word_id + 2]
    return first_child < stop_child or any(
        word_id in level.words[rows]
        for level in model.levels[1:]
        for rows in iterate_chunks(len(level.words))
    )


def replace_unknown_word(model: BackoffModel, word_id: int, thread_count: int) -> BackoffModel:
    """Return `model` with the word `word_id` renamed to `<unk>`.

    The previous `<unk>`, which is discarded, must not be part of a longer n-gram.
    """
    bytes_per_ngram = _REORDERING_BYTES_PER_NGRAM + 8 * model.order
    reserve_level_bytes(model.ngram_counts, bytes_per_ngram, "renaming a word to <unk>")
    keep_mask = np.arange(model.vocabulary.size) != word_id
    vocabulary, new_ids = model.vocabulary.select_words(keep_mask)  # `word_id` maps to `UNK`.
    old_ids = np.flatnonzero(keep_mask)
    old_ids[UNK] = word_id
    unigrams = model.levels[0]
    levels = [
        make_level(
            np.arange(vocabulary.size, dtype=np.uint32),
            unigrams.log10_probs[old_ids],
            unigrams.log10_backoffs[old_ids] if model.order > 1 else NO_VALUES,
            np.array([0, vocabulary.size], np.uint32),
        )
    ]
    for order, level in enumerate(model.levels[1:], 2):
        old_columns = list_ngrams(model.levels, order, 0, len(level.words))
        *history, words = (new_ids[column] for column in old_columns)
        backoffs = level.log10_backoffs if order < model.order else np.zeros_like(level.log10_probs)
        ngrams = UnsortedNgrams(find_ngrams(levels, history), words, level.log10_probs, backoffs)
        levels.append(assemble_level(ngrams, len(levels[-1].words), vocabulary.size, thread_count))
    return truncate_order(model._replace(vocabulary=vocabulary, levels=levels), model.order)
