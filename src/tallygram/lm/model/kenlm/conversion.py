"""Conversion of a KenLM trie to a `BackoffModel`, which can be enumerated, saved and checked."""

import numpy as np

from tallygram.execution.chunks import concatenate_arrays
from tallygram.execution.paging import allocate_array
from tallygram.execution.threads import map_in_order, map_ranges, split_range
from tallygram.kernels.arrays import Array, WordIds
from tallygram.kernels.integer_arrays import remap_ids
from tallygram.lm.model.assembly import (
    UnsortedNgrams,
    assemble_level,
    find_duplicates,
    reserve_assembly_bytes,
)
from tallygram.lm.model.enumeration import NGRAMS_PER_CHUNK, iterate_chunk_ranges, list_ngrams
from tallygram.lm.model.kenlm.backoff import find_shadowed_ids
from tallygram.lm.model.kenlm.trie import PackedLevel, PackedTrie, UnpackedRecords, unpack_records
from tallygram.lm.model.search import MISSING, find_ngrams
from tallygram.lm.model.trie import NO_VALUES, BackoffModel, Level, make_level
from tallygram.lm.model.validation import are_valid_offsets
from tallygram.text.vocabulary import Vocabulary


def unpack_trie(
    trie: PackedTrie, vocabulary: Vocabulary, new_ids: WordIds, threads: int
) -> BackoffModel | None:
    """Return the trie as a `BackoffModel`, or None if it is corrupt.

    `new_ids` maps each of the trie's word ids to its id in `vocabulary`.
    """
    reserve_assembly_bytes(trie.ngram_counts, "unpacking the trie")
    unigrams = _decode_level(trie.levels[0], threads)
    # If the trie lacks `<s>` or `</s>`, its entry stays 0, the id of `<unk>`.
    kenlm_id_by_vocabulary_id = np.zeros(vocabulary.size, np.intp)
    reachable_ids = np.delete(np.arange(len(new_ids)), find_shadowed_ids(trie))
    kenlm_id_by_vocabulary_id[new_ids[reachable_ids]] = reachable_ids
    probs, backoffs = (
        values[kenlm_id_by_vocabulary_id].view(np.float32)
        for values in (unigrams.probs, unigrams.backoffs)
    )
    all_words, child_offsets = np.arange(vocabulary.size), np.array([0, vocabulary.size], np.uint32)
    levels = [make_level(all_words.astype(np.uint32), probs, backoffs, child_offsets)]

    # With each n-gram's words reversed, KenLM's trie is a forward trie, so `list_ngrams` can
    # enumerate it.
    reversed_levels = [Level(new_ids, NO_VALUES, NO_VALUES, child_offsets, [])]
    record_offsets = unigrams.children
    for records in trie.levels[1:]:
        words, *values, children = _decode_level(records, threads)
        words, (probs, backoffs) = words[:-1], (column[:-1].view(np.float32) for column in values)
        if not are_valid_offsets(record_offsets, len(words)) or words.max(initial=0) >= len(
            new_ids
        ):
            return None
        remap_ids(words, new_ids)
        offsets = concatenate_arrays([record_offsets], np.uint32)
        reversed_levels.append(Level(words, probs, backoffs, offsets, []))
        if (level := _build_forward_level(reversed_levels, levels, threads)) is None:
            return None
        levels.append(level)
        reversed_levels[-1] = reversed_levels[-1]._replace(
            log10_probs=NO_VALUES, log10_backoffs=NO_VALUES
        )
        record_offsets = children
    levels[-1] = levels[-1]._replace(log10_backoffs=NO_VALUES)
    return BackoffModel(vocabulary, levels, has_all_suffixes=True)


def _decode_level(records: PackedLevel, threads: int) -> UnpackedRecords:
    """Return all records, and the sentinel that holds the end offset of the last one's children."""
    record_count = records.entry_count + 1
    columns: list[Array] = [
        *(allocate_array(record_count, np.uint32) for _ in range(3)),
        allocate_array(record_count, np.int64),
    ]

    def decode_chunk(start: int, stop: int) -> None:
        unpack_records(
            records, start, UnpackedRecords._make(column[start:stop] for column in columns)
        )

    map_ranges(decode_chunk, split_range(record_count, 8 * NGRAMS_PER_CHUNK), threads)
    return UnpackedRecords._make(columns)


def _build_forward_level(
    reversed_levels: list[Level], levels: list[Level], threads: int
) -> Level | None:
    """Return the last of `reversed_levels` as the level after `levels`, or None if corrupt."""
    top_level = reversed_levels[-1]
    parents, words = (
        allocate_array(len(top_level.words), np.uint32),
        allocate_array(len(top_level.words), np.uint32),
    )

    def find_parents(chunk_range: tuple[int, int]) -> bool:
        last_words, *history = list_ngrams(reversed_levels, len(reversed_levels), *chunk_range)
        words[slice(*chunk_range)] = last_words
        parents[slice(*chunk_range)] = find_ngrams(levels, history[::-1])
        return MISSING not in parents[slice(*chunk_range)]

    if not all(map_in_order(find_parents, iterate_chunk_ranges(top_level), threads)):
        return None
    ngrams = UnsortedNgrams(parents, words, top_level.log10_probs, top_level.log10_backoffs)
    level = assemble_level(ngrams, len(levels[-1].words), len(levels[0].words), threads)
    return None if len(find_duplicates(level, threads)) else level
