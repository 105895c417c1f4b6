"""Building a model from an ARPA file, one order at a time. Entries need not be sorted."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tallygram.errors import emit_warning
from tallygram.execution.chunks import ArraySpool, iterate_chunks
from tallygram.files.reading import InputStream, Lines, read_lines
from tallygram.kernels.arrays import Float32s, Mask, Uint32s, WordIds
from tallygram.kernels.integer_arrays import remap_ids
from tallygram.lm.formats.arpa.repairs import ArpaRepairs
from tallygram.lm.formats.arpa.syntax import (
    ArpaEntries,
    ArpaReader,
    SectionBlock,
    make_entry_error,
    parse_entries,
)
from tallygram.lm.formats.excerpts import format_excerpt
from tallygram.lm.formats.metadata import (
    CLOSED_VOCABULARY_KEY,
    SPECIAL_WORDS_KEY,
    parse_arpa_comments,
)
from tallygram.lm.formats.native.file import StoredModel
from tallygram.lm.model.assembly import (
    UnsortedNgrams,
    assemble_level,
    drop_ngrams,
    find_duplicates,
    reserve_assembly_bytes,
)
from tallygram.lm.model.completion import insert_ngrams
from tallygram.lm.model.enumeration import list_ngrams
from tallygram.lm.model.search import MISSING, find_ngrams
from tallygram.lm.model.selection import ABSENT_LOG10_PROB, is_in_longer_ngram
from tallygram.lm.model.trie import BackoffModel, Level, make_level
from tallygram.text.scanning import ARPA_SEPARATORS
from tallygram.text.vocabulary import SPECIAL_WORDS, UNK, Vocabulary, VocabularyBuilder

_MAX_ROUNDING_ERROR = np.float32(1e-4)  # In log10 units. Some tools write four decimals.


class _VocabularyMapping(NamedTuple):
    """The file's vocabulary and the model's, which differ if `<UNK>` is merged into `<unk>`."""

    file_vocabulary: Vocabulary
    new_ids: WordIds | None  # Maps file ids to model ids. None if they are equal.
    model_vocabulary: Vocabulary
    # Maps each special word to its form in the file, if that differs.
    special_forms: dict[str, str]


def open_arpa(source: InputStream, encoding: str) -> ArpaReader:
    """Return a reader positioned at the start of `source`."""
    return ArpaReader(read_lines(source, encoding, "--model-encoding"), source.name)


def read_arpa(
    source: InputStream, encoding: str, thread_count: int, *, clamp_positive: bool, as_kenlm: bool
) -> tuple[StoredModel, ArpaRepairs]:
    """Parse an ARPA file.

    Args:
        clamp_positive: Replace every positive log probability by 0, not only rounding errors.
        as_kenlm: Read `<UNK>` as `<unk>` even in a file that has both, and ignore any other
            spelling of `<unk>` that the file's metadata records.
    """
    reader = open_arpa(source, encoding)
    ngram_counts = reader.read_header()
    reserve_assembly_bytes(ngram_counts, "reading the ARPA file")
    tokenizer, settings = metadata = parse_arpa_comments(bytes(reader.metadata_text), reader.name)
    unk_form = "<UNK>" if as_kenlm else metadata.special_word_forms.get("<unk>", "<UNK>")
    sections = _SectionReader(reader, clamp_positive)
    mapping, unigrams, missing_special_ids = _read_unigrams(
        sections, ngram_counts[0], unk_form, as_kenlm
    )
    levels = [unigrams]
    for declared_count in ngram_counts[1:]:
        levels = _read_order(sections, declared_count, mapping, levels, thread_count)
    reader.read_end_marker()
    if ngram_counts[1:] == [0] and not unigrams.log10_backoffs.any():
        levels.pop()  # An empty bigram section exists only so that KenLM can read a unigram model.
    levels[-1] = levels[-1]._replace(log10_backoffs=np.empty(0, np.float32))
    if mapping.special_forms:
        settings[SPECIAL_WORDS_KEY] = mapping.special_forms
    model = BackoffModel(mapping.model_vocabulary, levels, has_all_suffixes=len(levels) <= 2)
    if UNK in missing_special_ids and not is_in_longer_ngram(model, UNK):
        settings[CLOSED_VOCABULARY_KEY] = True
    repairs = ArpaRepairs(missing_special_ids, sections.clamped_count, tuple(sections.duplicates))
    return StoredModel(model, tokenizer, settings), repairs


class _SectionReader:
    """Parses the sections of n-grams, and accumulates the repairs made to them."""

    def __init__(self, reader: ArpaReader, clamp_positive: bool) -> None:
        self.reader, self._clamp_positive = reader, clamp_positive
        self.clamped_count = 0
        self.duplicates: list[str] = []

    def read_section[Result](
        self,
        order: int,
        declared_count: int,
        convert: Callable[[Lines, ArpaEntries], Result],
        thread_count: int,
    ) -> Iterator[Result]:
        """Parse one order's section, apply `convert` to each block, and check the entry count."""

        def parse_block(block: SectionBlock) -> tuple[int, tuple[int, Result]]:
            entries = parse_entries(block, order)
            clamped_count = self._clamp_probabilities(block.lines, entries)
            return len(entries.log10_probs), (clamped_count, convert(block.lines, entries))

        for clamped_count, result in self.reader.map_section(
            order, declared_count, parse_block, thread_count
        ):
            self.clamped_count += clamped_count
            yield result

    def record_duplicate(self, vocabulary: Vocabulary, ngram: list[int]) -> None:
        self.duplicates.append(format_excerpt(vocabulary.decode_ids(ngram).encode()))

    def _clamp_probabilities(self, lines: Lines, entries: ArpaEntries) -> int:
        """Replace positive log probabilities by 0 in place, and return their number."""
        log10_probs = entries.log10_probs
        if log10_probs.max(initial=0) <= 0:
            return 0
        is_invalid = log10_probs > _MAX_ROUNDING_ERROR
        if is_invalid.any() and not self._clamp_positive:
            raise make_entry_error(
                lines,
                int(entries.columns[0][is_invalid.argmax()]),
                "has a positive log probability, which is a probability above one. "
                "--clamp-positive (clamp_positive=True; -i for build_binary) replaces it by 0",
            )
        is_positive = log10_probs > 0
        log10_probs[is_positive] = 0
        return int(np.count_nonzero(is_positive))


def _read_unigrams(
    sections: _SectionReader, declared_count: int, unk_form: str, as_kenlm: bool
) -> tuple[_VocabularyMapping, Level, tuple[int, ...]]:
    """Return the vocabulary mapping, the unigram level, and the ids of missing special words."""
    builder = VocabularyBuilder()

    def add_words(lines: Lines, entries: ArpaEntries) -> tuple[WordIds, Float32s, Float32s]:
        ids = ~entries.columns[0]  # An unknown word is encoded as the complement of its offset.
        builder.add_unknown_words(lines.data, ids, ARPA_SEPARATORS)
        return ids.view(np.uint32), entries.log10_probs, entries.log10_backoffs

    blocks = list(sections.read_section(1, declared_count, add_words, thread_count=1))
    if not declared_count:
        raise sections.reader.make_error("there are no unigrams")
    ids, probs, backoffs = map(np.concatenate, zip(*blocks, strict=True))
    file_vocabulary = builder.build_vocabulary()
    is_explicit = np.bincount(ids, minlength=file_vocabulary.size) > 0
    is_explicit[UNK] &= not as_kenlm
    mapping = _merge_special_forms(file_vocabulary, is_explicit, unk_form)
    if mapping.new_ids is not None:
        remap_ids(ids, mapping.new_ids)
    vocabulary_size = mapping.model_vocabulary.size
    if (entry_counts := np.bincount(ids)).max() > 1:
        sections.record_duplicate(mapping.model_vocabulary, [int(np.argmax(entry_counts > 1))])
        # KenLM finds a word's first entry, but each entry of `<unk>` overwrites the previous one.
        unique_ids, rows = np.unique(ids, return_index=True)
        rows[unique_ids == UNK] = np.flatnonzero(ids == UNK)[-1:]
        ids, probs, backoffs = unique_ids, probs[rows], backoffs[rows]
    log10_probs = np.full(vocabulary_size, ABSENT_LOG10_PROB, np.float32)
    log10_backoffs = np.zeros(vocabulary_size, np.float32)
    log10_probs[ids], log10_backoffs[ids] = probs, backoffs
    missing_special_ids = tuple(
        word_id for word_id in range(len(SPECIAL_WORDS)) if word_id not in ids
    )
    _warn_if_not_utf8(mapping.model_vocabulary, sections.reader.name)
    word_ids = np.arange(vocabulary_size, dtype=np.uint32)
    child_offsets = np.array([0, vocabulary_size], np.uint32)
    return (
        mapping,
        make_level(word_ids, log10_probs, log10_backoffs, child_offsets),
        missing_special_ids,
    )


def _merge_special_forms(
    vocabulary: Vocabulary, is_explicit: Mask, unk_form: str
) -> _VocabularyMapping:
    """Merge `unk_form`, `<S>` and `</S>` into the special words that have no entry of their own."""
    forms = (unk_form, "<S>", "</S>")
    form_ids = vocabulary.look_up_words(" ".join((*forms, "")).encode(), ARPA_SEPARATORS)
    is_merged = (form_ids >= len(SPECIAL_WORDS)) & ~is_explicit[: len(SPECIAL_WORDS)]
    if not len(merged_ids := np.flatnonzero(is_merged)):
        return _VocabularyMapping(vocabulary, None, vocabulary, {})
    keep_mask = np.ones(vocabulary.size, np.bool_)
    keep_mask[form_ids[merged_ids]] = False
    model_vocabulary, new_ids = vocabulary.select_words(keep_mask)
    new_ids[form_ids[merged_ids]] = merged_ids
    special_forms = {SPECIAL_WORDS[word_id]: forms[word_id] for word_id in merged_ids}
    return _VocabularyMapping(vocabulary, new_ids, model_vocabulary, special_forms)


def _read_order(
    sections: _SectionReader,
    declared_count: int,
    mapping: _VocabularyMapping,
    levels: list[Level],
    thread_count: int,
) -> list[Level]:
    """Return `levels` with the next order appended, and with its missing prefixes inserted."""
    order = len(levels) + 1

    def find_parents(lines: Lines, entries: ArpaEntries) -> tuple[UnsortedNgrams, list[WordIds]]:
        columns = _look_up_word_ids(lines, entries, mapping)
        parents = find_ngrams(levels, columns[:-1])
        orphan_indices = np.flatnonzero(parents == MISSING)
        block_ngrams = UnsortedNgrams(
            parents, columns[-1].copy(), entries.log10_probs, entries.log10_backoffs
        )
        return block_ngrams, [column[orphan_indices] for column in columns[:-1]]

    spool = ArraySpool()
    blocks = [
        (UnsortedNgrams._make(map(spool.store, ngrams)), prefixes)
        for ngrams, prefixes in sections.read_section(
            order, declared_count, find_parents, thread_count
        )
    ]
    ngrams = UnsortedNgrams.concatenate([block_ngrams for block_ngrams, _ in blocks], thread_count)
    missing_prefixes = [
        np.concatenate(column) for column in zip(*(prefixes for _, prefixes in blocks), strict=True)
    ]
    del blocks, spool
    if missing_prefixes and len(missing_prefixes[0]):
        levels = _insert_missing_prefixes(levels, ngrams.parents, missing_prefixes)
    level = assemble_level(
        ngrams, len(levels[-1].words), mapping.model_vocabulary.size, thread_count
    )
    if len(duplicates := find_duplicates(level, thread_count)):
        # The sort is stable, so the file's first entry of each duplicate n-gram is kept.
        first_index = int(duplicates[0])
        columns = list_ngrams([*levels, level], order, first_index, first_index + 1)
        sections.record_duplicate(mapping.model_vocabulary, [int(column[0]) for column in columns])
        level = drop_ngrams(level, duplicates)
    return [*levels, level]


def _insert_missing_prefixes(
    levels: list[Level], parents: Uint32s, prefixes: list[WordIds]
) -> list[Level]:
    """Add the prefixes of the n-grams whose parent is missing, and update `parents` in place."""
    levels, insertion_indices = insert_ngrams(levels, prefixes)
    prefix_nodes = find_ngrams(levels, prefixes)
    for rows in iterate_chunks(len(parents)):
        is_orphan = parents[rows] == MISSING
        parents[rows] += insertion_indices.searchsorted(parents[rows], "right").astype(np.uint32)
        parents[rows][is_orphan], prefix_nodes = np.split(prefix_nodes, [is_orphan.sum()])
    return levels


def _look_up_word_ids(
    lines: Lines, entries: ArpaEntries, mapping: _VocabularyMapping
) -> list[WordIds]:
    """Convert the byte offsets in `entries.columns` to model word ids in place, and return them."""
    for column, next_column in pairwise(entries.columns):
        mapping.file_vocabulary.look_up_offsets(lines.data, ARPA_SEPARATORS, column, next_column)
        if (min_id := int(column.min(initial=0))) < 0:
            raise make_entry_error(lines, ~min_id, "has a word that is not among the unigrams")
    columns = [column.view(np.uint32) for column in entries.columns[:-1]]
    if mapping.new_ids is not None:
        for ids in columns:
            remap_ids(ids, mapping.new_ids)
    return columns


def _warn_if_not_utf8(vocabulary: Vocabulary, source_name: str) -> None:
    with suppress(UnicodeDecodeError):
        vocabulary.word_bytes.tobytes().decode()
        return
    emit_warning(
        f"{source_name} has words that are not UTF-8, which no text will match. "
        "If the file has another encoding, pass it as --model-encoding."
    )
