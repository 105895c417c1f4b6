"""Reading and writing models as SRILM does: exactly the n-grams in the file, in byte order."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import compress, dropwhile
from typing import NamedTuple

import numpy as np

from tallygram.compat.srilm.renumbering import DROPPED, renumber_ngrams, sort_words
from tallygram.compat.srilm.words import WordOptions
from tallygram.errors import emit_warning
from tallygram.files.writing import write_atomically
from tallygram.kernels.arrays import Float32s, Int64s, Mask
from tallygram.lm.editing.pruning import mark_srilm_histories
from tallygram.lm.formats.arpa.writer import write_arpa_levels
from tallygram.lm.formats.model_access import convert_to_trie, guard_against_overwrite
from tallygram.lm.formats.native.file import NativeFile
from tallygram.lm.model.linked_model import NgramLinks
from tallygram.lm.model.selection import ABSENT_LOG10_PROB, select_ngrams, truncate_order
from tallygram.lm.model.trie import (
    LOG10_ZERO,
    NO_VALUES,
    BackoffModel,
    Level,
    make_level,
    make_search_level,
)
from tallygram.text.vocabulary import BOS, EOS, SPECIAL_WORDS, UNK, Vocabulary, VocabularyBuilder
lazy from tallygram.lm.formats.model_reader import read_model
lazy from tallygram.lm.model.validation import make_inconsistency_error, validate_structure


class SrilmModel(NamedTuple):
    """A model whose trie has no n-gram that SRILM would omit, so suffixes may be missing."""

    trie: BackoffModel
    # Indexed by word id. A word that is in the vocabulary but not in the model has probability 0.
    has_unigram: Mask


class ModelSpec(NamedTuple):
    """A model to read."""

    path: str
    order: int  # Higher orders are discarded.
    weight: float = 1.0  # Its weight in a mixture.


class _UnmappedModel(NamedTuple):
    """A model with the word ids of its file."""

    model: SrilmModel
    words: list[bytes]  # By id, in the library's spelling.
    keep_mask: Mask  # By id: whether the word's n-grams are loaded.
    unvalidated_path: str | None  # The file, if its arrays are used without `validate_structure`.


def read_models(
    model_specs: Sequence[ModelSpec],
    word_options: WordOptions,
    allowed_words: bytes | None,
    report_counts: Callable[[ModelSpec, list[int]], None],
    thread_count: int,
    scoring_context: ExitStack | None,
) -> list[SrilmModel]:
    """Load models with one vocabulary: their own words, and those of `-vocab`.

    Args:
        allowed_words: If not None, n-grams with any other word than these space-terminated words
            and the sentence markers are dropped, without renormalizing.
        report_counts: Receives each file, and its number of n-grams of each order.
        scoring_context: If not None, the models are only scored, and within this context. A native
            file is then used in place, without copying it.
    """
    builder, unmapped_models = VocabularyBuilder(), []
    for model_spec in model_specs:
        unmapped = _read_unmapped(
            model_spec, word_options, report_counts, thread_count, scoring_context
        )
        if allowed_words is not None:
            allowed_word_set = {b"<s>", b"</s>", *allowed_words.split(b" ")}
            unmapped.keep_mask[:] &= [word in allowed_word_set for word in unmapped.words]
        kept_words = b" ".join([*compress(unmapped.words, unmapped.keep_mask.tolist()), b""])
        new_ids = np.full(len(unmapped.words), DROPPED, np.int64)
        new_ids[unmapped.keep_mask] = builder.add_words(kept_words)
        unmapped_models.append((unmapped, new_ids))
    builder.add_words(word_options.listed_words)
    vocabulary = builder.build_vocabulary()
    models = [_map_words(*unmapped, vocabulary, thread_count) for unmapped in unmapped_models]
    for model_spec, model in zip(model_specs, models, strict=True):
        if not word_options.unk and model.trie.levels[0].log10_probs[UNK] > LOG10_ZERO:
            emit_warning(
                f"{model_spec.path} has a nonzero probability for the unknown word, which is "
                "scored although -unk is not set."
            )
    return models


def write_model(
    path: str, model: SrilmModel, order: int, word_options: WordOptions, thread_count: int
) -> None:
    """Write an ARPA file that has `order` sections, each in byte order."""
    trie = model.trie
    words = sort_words(
        word_options.list_output_words(trie.vocabulary), np.flatnonzero(model.has_unigram)
    )
    levels = _renumber_levels(trie.levels, words.new_ids, len(words.old_ids), thread_count)
    while len(levels) < order:
        history_count = len(levels[-1].words)
        levels[-1] = levels[-1]._replace(log10_backoffs=np.zeros(history_count, np.float32))
        no_children = np.zeros(history_count + 1, np.uint32)
        levels.append(make_search_level(np.empty(0, np.uint32), no_children))
    with write_atomically(path) as file:
        file.write(b"\n")
        write_arpa_levels(words.vocabulary, levels, file, thread_count, seven_digits=True)


def select_explicit_ngrams(
    model: BackoffModel, links: list[NgramLinks], masks: list[Mask], thread_count: int
) -> SrilmModel:
    """Return the n-grams in `masks`, and every contiguous part of their histories.

    `model` must have every suffix. `masks` has one mask per order, and is updated.
    """
    mark_srilm_histories(links, masks)
    masks[0][[BOS, EOS]] = True
    # The lowest orders are often complete, and then need no copy.
    partial_masks = list(dropwhile(np.all, masks[1:]))
    complete_order_count = len(masks) - len(partial_masks)
    trie = select_ngrams(model, [*[None] * complete_order_count, *partial_masks], thread_count)
    return SrilmModel(
        trie._replace(has_all_suffixes=complete_order_count >= trie.order - 1), masks[0]
    )


def _read_unmapped(
    model_spec: ModelSpec,
    word_options: WordOptions,
    report_counts: Callable[[ModelSpec, list[int]], None],
    thread_count: int,
    scoring_context: ExitStack | None,
) -> _UnmappedModel:
    """Read one file, undoing the reader's changes to the special words."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* not UTF-8")  # Here, text is matched as bytes.
        stored, file, _, repairs = read_model(
            model_spec.path, "utf-8", thread_count, clamp_positive=True
        )
    repairs.emit_warnings(model_spec.path)
    if (
        scoring_context is not None
        and isinstance(file, NativeFile)
        and isinstance(stored.model, BackoffModel)
    ):
        scoring_context.enter_context(guard_against_overwrite(file))
        trie, unvalidated_path = stored.model, model_spec.path
    else:
        trie, unvalidated_path = convert_to_trie(stored, file, thread_count), None
    has_unigram = np.ones(trie.vocabulary.size, np.bool_)
    has_unigram[: len(SPECIAL_WORDS)] = (
        trie.levels[0].log10_probs[: len(SPECIAL_WORDS)] != ABSENT_LOG10_PROB
    )
    has_unigram[BOS] = True
    report_counts(model_spec, [int(np.count_nonzero(has_unigram)), *trie.ngram_counts[1:]])

    words = trie.vocabulary.word_bytes.tobytes().split(b" ")
    if len(words) != trie.vocabulary.size + 1:
        raise make_inconsistency_error(model_spec.path)
    for word, spelling in stored.metadata.special_word_forms.items():
        words[SPECIAL_WORDS.index(word)] = spelling.encode()
    words = word_options.convert_input(b" ".join(words)).split(b" ")[:-1]
    keep_mask = np.ones(len(words), np.bool_)
    if not has_unigram[UNK]:  # The reader added it. It is dropped if it would replace a real entry.
        words[UNK] = b"<unk>"
        keep_mask[UNK] = words.count(b"<unk>") == 1
    model = SrilmModel(truncate_order(trie, min(model_spec.order, trie.order)), has_unigram)
    return _UnmappedModel(model, words, keep_mask, unvalidated_path)


def _map_words(
    unmapped: _UnmappedModel, new_ids: Int64s, vocabulary: Vocabulary, thread_count: int
) -> SrilmModel:
    """Return the model over `vocabulary`, in which its word i has the id `new_ids[i]`."""
    model = unmapped.model
    if model.trie.vocabulary.size == vocabulary.size and np.array_equal(
        new_ids, np.arange(vocabulary.size)
    ):
        return model
    if unmapped.unvalidated_path is not None:  # Renumbering enumerates the n-grams.
        validate_structure(model.trie, unmapped.unvalidated_path)
    has_unigram = np.zeros(vocabulary.size, np.bool_)
    has_unigram[new_ids[model.has_unigram & (new_ids != DROPPED)]] = True
    levels = _renumber_levels(model.trie.levels, new_ids, vocabulary.size, thread_count)
    return SrilmModel(model.trie._replace(vocabulary=vocabulary, levels=levels), has_unigram)


def _renumber_levels(
    levels: list[Level], new_ids: Int64s, vocabulary_size: int, thread_count: int
) -> list[Level]:
    """Return `levels` with `new_ids`. An id that no word maps to has probability zero."""
    is_kept = new_ids != DROPPED

    def move_unigram_values(values: Float32s, default: float) -> Float32s:
        if not len(values):
            return NO_VALUES
        moved_values = np.full(vocabulary_size, default, np.float32)
        moved_values[new_ids[is_kept]] = values[is_kept]
        return moved_values

    new_levels = [
        make_level(
            np.arange(vocabulary_size, dtype=np.uint32),
            move_unigram_values(levels[0].log10_probs, LOG10_ZERO),
            move_unigram_values(levels[0].log10_backoffs, 0.0),
            np.array([0, vocabulary_size], np.uint32),
        )
    ]
    structures = renumber_ngrams(levels, new_ids, vocabulary_size, thread_count)
    for level, (source_indices, words, child_offsets) in zip(levels[1:], structures, strict=True):
        log10_probs, log10_backoffs = (
            values.take(source_indices) if len(values) else NO_VALUES
            for values in (level.log10_probs, level.log10_backoffs)
        )
        new_levels.append(make_level(words, log10_probs, log10_backoffs, child_offsets))
    return new_levels
