"""An index's contents, and its file format as specified in docs/formats.md."""

from collections.abc import Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from tallygram.corpus.index.shards import Shard, compute_shard_bytes, view_shard
from tallygram.corpus.index.suffix_sorting import MAX_SUFFIX_COUNT
from tallygram.errors import ModelError
from tallygram.files.integrity import FileGuard
from tallygram.files.signatures import INDEX_MAGIC
from tallygram.kernels.arrays import LOW_32_BITS, Array, Bytes
from tallygram.lm.formats.container import ContainerFormat, ContainerReader
from tallygram.text.tokenizer import Tokenizer
from tallygram.text.vocabulary import EOS, MAX_WORDS, SPECIAL_WORDS, Vocabulary

INDEX_FORMAT = ContainerFormat(INDEX_MAGIC, version=1, noun="index", rebuild_verb="rebuild")


class IndexedFile(NamedTuple):
    """One input of an index. The inputs' documents are numbered consecutively."""

    name: str
    document_count: int


class StoredIndex(NamedTuple):
    """The contents of an index file."""

    vocabulary: Vocabulary
    tokenizer: Tokenizer
    files: list[IndexedFile]
    line_count: int  # The number of input lines. One document may span several lines.
    shards: list[Shard]
    shard_buffers: Sequence[Array]  # The bytes of all shards, as arrays or as a `DiskColumn`.


def write_index(stored: StoredIndex, file: IO[bytes]) -> int:
    """Write `stored` to `file`, and return the number of bytes."""
    header = {
        "words": stored.vocabulary.size,
        "word_bytes": len(stored.vocabulary.word_bytes),
        "slots": len(stored.vocabulary.slots) // 2,
        "shards": [shard.token_count for shard in stored.shards],
        "files": stored.files,
        "lines": stored.line_count,
        **stored.tokenizer.to_header(),
    }
    return INDEX_FORMAT.write(file, header, [*stored.vocabulary, *stored.shard_buffers])


def view_index(source_name: str, data: Bytes, guard: FileGuard | None) -> StoredIndex:
    """Return the index in `data` without copying it, after verifying its checksum."""
    reader = ContainerReader(INDEX_FORMAT, source_name, data)
    header = reader.read_header()
    if not _is_valid_header(header):
        raise reader.make_damage_error("its header is invalid")
    vocabulary = reader.read_vocabulary(header["word_bytes"], header["words"], header["slots"])
    buffers = [
        reader.read_array(compute_shard_bytes(token_count, vocabulary.size), np.uint8)
        for token_count in header["shards"]
    ]
    reader.finish(guard)
    shards = [
        view_shard(buffer, token_count, vocabulary.size)
        for buffer, token_count in zip(buffers, header["shards"], strict=True)
    ]
    files = [IndexedFile(*entry) for entry in header["files"]]
    if sum(file.document_count for file in files) != sum(map(count_documents, shards)):
        raise make_inconsistency_error(source_name)
    tokenizer = reader.parse_tokenizer(header)
    return StoredIndex(vocabulary, tokenizer, files, header["lines"], shards, buffers)


def count_documents(shard: Shard) -> int:
    return int(shard.bucket_offsets[EOS + 1]) - int(shard.bucket_offsets[EOS])


def make_inconsistency_error(source_name: str) -> ModelError:
    """Return the error for a file with a valid checksum that this library did not write."""
    return INDEX_FORMAT.make_damage_error(source_name, "its arrays contradict each other")


def _is_valid_header(header: dict[str, Any]) -> bool:
    def is_in_range(value: object, minimum: int, maximum: int = 1 << 62) -> bool:
        return type(value) is int and minimum <= value <= maximum

    match header:
        case {
            "words": word_count,
            "word_bytes": byte_count,
            "slots": slot_count,
            "shards": [_, *_] as token_counts,
            "files": list(files),
            "lines": line_count,
            "tokenizer": str(),
            "lowercase": bool(),
        }:
            return (
                is_in_range(word_count, len(SPECIAL_WORDS), MAX_WORDS)
                and is_in_range(byte_count, 0, LOW_32_BITS)
                and is_in_range(slot_count, word_count + 1, 2 * MAX_WORDS - 1)
                and is_in_range(line_count, 0)
                and all(is_in_range(count, 1, MAX_SUFFIX_COUNT) for count in token_counts)
                and all(
                    type(entry) is list
                    and list(map(type, entry)) == [str, int]
                    and is_in_range(entry[1], 0)
                    for entry in files
                )
            )
    return False
