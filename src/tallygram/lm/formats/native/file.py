"""The native format: the model's arrays in their memory layout, as specified in docs/formats.md."""

from collections.abc import Iterator, Sized
from typing import IO, Any, NamedTuple, cast

import numpy as np

from tallygram.files.integrity import FileGuard
from tallygram.files.signatures import NATIVE_MAGIC
from tallygram.kernels.arrays import Array, Bytes
from tallygram.lm.formats.container import ContainerFormat, ContainerReader, read_checksum
from tallygram.lm.formats.metadata import Metadata
from tallygram.lm.model.layout import Layout
from tallygram.lm.model.trie import (
    MAX_NGRAM_COUNT,
    MAX_ORDER,
    BackoffModel,
    Level,
    compute_skip_index_lengths,
)
from tallygram.text.tokenizer import Tokenizer
from tallygram.text.vocabulary import MAX_WORDS, SPECIAL_WORDS
lazy from tallygram.lm.formats.native import compact_sections
lazy from tallygram.lm.model.compact.layout import CompactModel

VERSION = 1

_FORMAT = ContainerFormat(NATIVE_MAGIC, VERSION, noun="model", rebuild_verb="retrain")


class StoredModel(NamedTuple):
    """The contents of a native file: a model, its tokenizer and its settings."""

    model: Layout
    tokenizer: Tokenizer
    settings: dict[str, Any]  # The training and editing options, and corpus statistics.

    @property
    def metadata(self) -> Metadata:
        return Metadata(self.tokenizer, self.settings)


class NativeFile(NamedTuple):
    """The bytes of a native file, and its name for error messages."""

    name: str
    data: Bytes
    guard: FileGuard | None  # None if `data` is in memory.

    @property
    def checksum(self) -> int:
        return read_checksum(self.data)

    def verify_checksum(self, use_cache: bool = False) -> None:
        """Raise `ModelError` on a mismatch. `use_cache` reuses the digest of an unchanged file."""
        _FORMAT.verify_checksum(self.name, self.data, self.guard if use_cache else None)


def write_native(stored: StoredModel, file: IO[bytes]) -> None:
    """Write the header, each array padded to a cache line, and the checksum."""
    model = stored.model
    if not isinstance(model, BackoffModel):  # A plain model does not import `CompactModel`.
        assert isinstance(model, CompactModel)
    header = {
        "layout": "trie",
        "ngrams": model.ngram_counts,
        "spelling_bytes": len(model.vocabulary.word_bytes),  # The size of the words in UTF-8.
        "slots": len(model.vocabulary.slots) // 2,  # A hash table slot has two int64 items.
        "has_all_suffixes": bool(model.has_all_suffixes),
        **stored.tokenizer.to_header(),
        "settings": stored.settings,
    }
    if not isinstance(model, BackoffModel):
        header |= {"layout": "compact", "packing": compact_sections.describe_packing(model.levels)}
    _FORMAT.write(file, header, [*model.vocabulary, *_iterate_arrays(model.levels)])


def read_native(file: NativeFile) -> StoredModel:
    """Return the model as views of the file's arrays, after verifying the checksum.

    All array lengths derive from the validated header, which keeps scoring within bounds.
    """
    reader = ContainerReader(_FORMAT, file.name, file.data)
    header, read_array = _read_header(reader), reader.read_array
    ngram_counts = header["ngrams"]
    vocabulary = reader.read_vocabulary(header["spelling_bytes"], ngram_counts[0], header["slots"])
    model: Layout
    if header["layout"] == "compact":
        levels = compact_sections.view_compact_levels(
            header["packing"], ngram_counts, header["has_all_suffixes"], read_array
        )
        model = CompactModel(vocabulary, levels, header["has_all_suffixes"])
    else:
        model = BackoffModel(
            vocabulary, _view_trie_levels(ngram_counts, read_array), header["has_all_suffixes"]
        )
    reader.finish(file.guard)
    return StoredModel(model, reader.parse_tokenizer(header), header["settings"])


def _view_trie_levels(
    ngram_counts: list[int], read_array: compact_sections.ArrayReader
) -> list[Level]:
    return [
        Level(
            read_array(ngram_count, np.uint32),
            read_array(ngram_count, np.float32),
            read_array(ngram_count if order < len(ngram_counts) else 0, np.float32),
            read_array(history_count + 1, np.uint32),
            [
                read_array(skip_length, np.uint32)
                for skip_length in compute_skip_index_lengths(ngram_count)
            ],
        )
        for order, (history_count, ngram_count) in enumerate(
            zip([1, *ngram_counts], ngram_counts, strict=False), 1
        )
    ]


def _read_header(reader: ContainerReader) -> dict[str, Any]:
    """Return the validated JSON header."""
    header = reader.read_header()
    try:
        is_supported = header["layout"] in ("trie", "compact")
        is_valid = is_supported and _is_valid_header(header)
    except ValueError, KeyError, TypeError, RecursionError:
        is_supported, is_valid = True, False
    if not is_supported:
        raise reader.make_unsupported_error(f"the layout {header['layout']!r:.40}")
    if not is_valid:
        raise reader.make_damage_error("its header is invalid")
    return header


def _is_valid_header(header: dict[str, Any]) -> bool:
    field_types: dict[str, type] = {"ngrams": list, "tokenizer": str, "settings": dict}
    field_types |= dict.fromkeys(("lowercase", "has_all_suffixes"), bool)
    sizes = [*header["ngrams"], header["spelling_bytes"], header["slots"]]
    return (
        all(type(header[key]) is field_type for key, field_type in field_types.items())
        and all(type(size) is int and 0 <= size <= MAX_NGRAM_COUNT for size in sizes)
        and 1 <= len(header["ngrams"]) <= MAX_ORDER
        and len(SPECIAL_WORDS) <= header["ngrams"][0] <= MAX_WORDS
        and header["ngrams"][0] < header["slots"] < 2 * MAX_WORDS
        and (
            header["layout"] == "trie"
            or compact_sections.is_valid_packing(header["packing"], header["ngrams"])
        )
    )


def _iterate_arrays(node: object) -> Iterator[Array]:
    """Yield the arrays in nested lists and tuples depth first, which is their order in the file."""
    if isinstance(node, list | tuple):
        for item in node:
            yield from _iterate_arrays(item)
    elif isinstance(node, Sized):  # An array, or an array-like object backed by a file.
        yield cast(Array, node)
