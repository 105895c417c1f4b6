"""Opening a KenLM binary of any layout as views of its bytes, in constant time."""

import struct
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tallygram.errors import ModelError
from tallygram.files.integrity import FileGuard, compute_digest
from tallygram.kernels.arrays import Bytes, Int64s, WordIds
from tallygram.lm.formats.kenlm.layout import (
    FIXED_HEADER,
    MODEL_TYPES,
    PROBING_VOCABULARY_HEADER,
    SIGNATURE,
    TAG_SLICE,
    ByteCursor,
    KenlmHeader,
    compute_probing_tables,
    view_trie_sections,
)
from tallygram.lm.model.kenlm.backoff import WordIdMapping, find_shadowed_ids, look_up_hashes
from tallygram.lm.model.kenlm.hashing import hash_words
from tallygram.lm.model.kenlm.probing import ProbingModel
from tallygram.lm.model.kenlm.trie import PackedTrie, UnpackedRecords, unpack_records
from tallygram.lm.model.trie import MAX_NGRAM_COUNT, MAX_ORDER, BackoffModel
from tallygram.lm.model.validation import validate_structure
from tallygram.text.scanning import SPACE
from tallygram.text.vocabulary import MAX_WORDS, Vocabulary, VocabularyBuilder
lazy from tallygram.lm.model.kenlm.conversion import unpack_trie

_FIRST_STRING = b"<unk>\0"
_STRINGS_TAIL_BYTES = 1 << 10


class KenlmFile(NamedTuple):
    """The bytes of a KenLM binary, and the model that views them."""

    name: str
    data: Bytes
    model: ProbingModel | PackedTrie
    strings: Bytes  # NUL-terminated words in id order. Empty if the file was built with -v.
    guard: FileGuard | None  # None if `data` is in memory.

    @property
    def checksum(self) -> int:
        """The digest of the whole file. The format itself stores none."""
        return compute_digest(self.data.data, self.guard)

    @property
    def tag(self) -> bytes:
        return self.data[TAG_SLICE].tobytes()

    @property
    def is_probing(self) -> bool:
        return isinstance(self.model, ProbingModel)

    def find_shadowed_tokens(self) -> Int64s:
        """Return the token ids of duplicate unigram entries, which `read_vocabulary` omits."""
        return self.model.id_mapping.convert_to_tokens(find_shadowed_ids(self.model))

    def read_vocabulary(self) -> Vocabulary:
        return self._read_words()[0]

    def convert_to_trie(self, thread_count: int) -> BackoffModel:
        """Return the model as a validated `BackoffModel`. A probing file cannot be converted."""
        if isinstance(self.model, ProbingModel):
            raise ModelError(
                f"{self.name}: a probing file holds only hashes of its n-grams, so they can be "
                "scored but not enumerated. Use the ARPA file that it was built from."
            )
        if max(self.model.ngram_counts) > MAX_NGRAM_COUNT:
            raise ModelError(
                f"{self.name}: over {MAX_NGRAM_COUNT:,} n-grams of one order can be scored but not "
                "enumerated. Use the file without converting it."
            )
        if (model := unpack_trie(self.model, *self._read_words(), thread_count)) is None:
            raise _make_damage_error(self.name, "its n-grams contradict each other")
        validate_structure(model, self.name)
        return model

    def _read_words(self) -> tuple[Vocabulary, WordIds]:
        """Return the vocabulary, and an array that maps the file's word ids to ids in it."""
        if not len(self.strings):
            raise ModelError(
                f"{self.name}: the file was built with -v, and so holds only hashes of its words. "
                "Use the ARPA file that it was built from, or rebuild it without -v."
            )
        id_mapping, stored_ids = self.model.id_mapping, _look_up_ids(self.model, self.strings)
        shadowed_ids = find_shadowed_ids(self.model)
        expected_ids = np.arange(id_mapping.stored_id_count)
        if len(stored_ids) == id_mapping.stored_id_count > stored_ids.max() and np.array_equal(
            np.flatnonzero(stored_ids != expected_ids), shadowed_ids
        ):
            text = np.where(self.strings, self.strings, np.uint8(SPACE))
            builder = VocabularyBuilder()
            if len(shadowed_ids):  # Number the words in the order of their reachable entries.
                words = text.tobytes().split(b" ")
                builder.add_words(b" ".join([*(words[i] for i in np.unique(stored_ids)), b""]))
            ids = builder.add_words(text)
            word_count = id_mapping.vocabulary_size - len(shadowed_ids)
            if len(ids) == id_mapping.stored_id_count and builder.size == word_count > ids.max():
                return builder.build_vocabulary(), ids.view(np.uint32)
        raise _make_damage_error(self.name, "its words do not match their hashes")


def read_kenlm(source_name: str, data: Bytes, guard: FileGuard | None) -> KenlmFile:
    """Return views of the file's sections, after all validation that needs no full scan."""
    header = _read_header(source_name, data)
    cursor = ByteCursor(data, len(header.pack()))
    model = (_view_trie if header.is_trie else _view_probing)(source_name, header, cursor)
    bos_id, eos_id = _look_up_ids(model, np.frombuffer(b"<s>\0</s>\0", np.uint8)).tolist()
    if max(bos_id, eos_id) >= model.id_mapping.stored_id_count or bos_id == eos_id != 0:
        raise _make_damage_error(source_name, "its sentence markers have impossible ids")
    model = model._replace(
        id_mapping=WordIdMapping.from_markers(model.id_mapping.stored_id_count, bos_id, eos_id)
    )
    strings = data[cursor.offset :]
    if header.has_strings:
        _validate_strings(source_name, model, strings)
    elif len(strings):
        raise _make_damage_error(source_name, "other data follows the model")
    return KenlmFile(source_name, data, model, strings, guard)


def _read_header(source_name: str, data: Bytes) -> KenlmHeader:
    head = data[: FIXED_HEADER.size + 8 * 255].tobytes()
    if b"code incomplete" in head[:56]:
        raise ModelError(f"{source_name}: build_binary did not finish this file. Build it again.")
    _validate_size(source_name, ByteCursor(data, FIXED_HEADER.size))
    signature, order, _, multiplier, model_type, has_strings, search_version = (
        FIXED_HEADER.unpack_from(head)
    )
    if signature != SIGNATURE:
        raise ModelError(
            f"{source_name}: this KenLM binary is damaged, or is not of version 5 from a 64-bit "
            "little-endian machine. Build it again from its ARPA file."
        )
    if order > MAX_ORDER:
        raise ModelError(
            f"{source_name}: the order is {order}, but the limit is {MAX_ORDER}. Check the file."
        )
    _validate_size(source_name, ByteCursor(data, FIXED_HEADER.size + 8 * order))
    ngram_counts = struct.unpack_from(f"<{order}Q", head, FIXED_HEADER.size)
    header = KenlmHeader(model_type, ngram_counts, multiplier, has_strings)
    is_valid = (
        model_type in MODEL_TYPES and search_version == header.is_trie and 1 <= multiplier < np.inf
    )
    if not (is_valid and order >= 2 and 1 <= ngram_counts[0] <= MAX_WORDS):
        raise _make_damage_error(source_name, "its header is invalid")
    return header


def _view_probing(source_name: str, header: KenlmHeader, cursor: ByteCursor) -> ProbingModel:
    version, id_count = cursor.read_fields(PROBING_VOCABULARY_HEADER)
    vocabulary_table, *levels = (
        table._replace(data=cursor.read_bytes(table.bucket_bytes * table.bucket_count))
        for table in compute_probing_tables(header)
    )
    _validate_size(source_name, cursor)
    if version != 0 or not 1 <= id_count <= levels[0].bucket_count:
        raise _make_damage_error(source_name, "its vocabulary does not match its header")
    return ProbingModel(WordIdMapping.from_markers(id_count, 0, 0), vocabulary_table, levels)


def _view_trie(source_name: str, header: KenlmHeader, cursor: ByteCursor) -> PackedTrie:
    sections = view_trie_sections(header, cursor)
    if not sections.has_known_versions and cursor.offset > len(cursor.data):
        raise _make_damage_error(source_name, "it is truncated, or its packing is invalid")
    _validate_size(source_name, cursor)
    if not sections.has_known_versions or sections.hash_count >= header.ngram_counts[0]:
        raise _make_damage_error(source_name, "its parts do not match its header")
    id_count = sections.hash_count + 1  # The header also counts each repeated entry of `<unk>`.
    levels = [sections.levels[0]._replace(entry_count=id_count), *sections.levels[1:]]
    sentinel_record = UnpackedRecords._make([*np.empty((3, 1), np.uint32), np.empty(1, np.int64)])
    for order, (level, next_level) in enumerate(pairwise(levels), 1):
        unpack_records(level, level.entry_count, sentinel_record)
        if sentinel_record.children[0] != next_level.entry_count:
            raise _make_damage_error(source_name, f"its {order}-grams do not match its header")
    return PackedTrie(
        WordIdMapping.from_markers(id_count, 0, 0),
        sections.hashes[: 8 * sections.hash_count],
        levels,
    )


def _validate_strings(source_name: str, model: ProbingModel | PackedTrie, strings: Bytes) -> None:
    """Verify that the word strings are complete.

    They are counted only if the last string does not have the last id.
    """
    if len(strings) < len(_FIRST_STRING) or strings[-1] != 0:
        raise _make_damage_error(source_name, "it is truncated, or other data follows the model")
    if strings[: len(_FIRST_STRING)].tobytes() != _FIRST_STRING:
        raise _make_damage_error(source_name, "its words are not where its header says")
    id_count = model.id_mapping.stored_id_count
    if _look_up_ids(model, strings[-_STRINGS_TAIL_BYTES:])[-1] != id_count - 1:
        string_count = len(strings) - int(np.count_nonzero(strings))
        if string_count != id_count:
            cause = "it is truncated: " if string_count < id_count else ""
            raise _make_damage_error(
                source_name,
                f"{cause}it has {string_count:,} word strings for {id_count:,} word ids",
            )


def _look_up_ids(model: ProbingModel | PackedTrie, strings: Bytes) -> Int64s:
    """Return the file's id for each NUL-terminated word in `strings`."""
    offsets = np.append(0, np.flatnonzero(strings == 0) + 1).astype(np.uint32)
    ids = np.empty(len(offsets) - 1, np.int64)
    look_up_hashes(model, hash_words(strings, offsets), ids)
    return ids


def _validate_size(source_name: str, cursor: ByteCursor) -> None:
    if cursor.offset > len(cursor.data):
        sizes = f"{len(cursor.data):,} bytes of at least {cursor.offset:,}"
        raise _make_damage_error(source_name, f"it is truncated at {sizes}")


def _make_damage_error(source_name: str, cause: str) -> ModelError:
    return ModelError(
        f"{source_name}: this KenLM binary is damaged: {cause}. Copy it again, or rebuild it."
    )
