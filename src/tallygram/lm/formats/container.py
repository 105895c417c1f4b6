"""The file layout of native models and indexes: a JSON header, aligned arrays, a checksum."""

import mmap
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Any, NamedTuple
lazy import json

import numpy as np
import xxhash

from tallygram.errors import ModelError
from tallygram.execution.paging import register_mapping
from tallygram.files import progress
from tallygram.files.integrity import FileGuard, compute_digest
from tallygram.files.reading import InputStream
from tallygram.kernels.arrays import CACHE_LINE_BYTES, Array, Bytes
from tallygram.lm.formats.metadata import MAX_METADATA_BYTES
from tallygram.text.tokenizer import Tokenizer
from tallygram.text.vocabulary import Vocabulary
lazy from tallygram.execution.chunks import ArraySpool, concatenate_arrays, iterate_byte_chunks

_FIXED_HEADER = struct.Struct("<8sIIQ")  # Magic, version, the header's size and its checksum.
_CHECKSUM = struct.Struct("<Q")


class ContainerFormat(NamedTuple):
    """One kind of file, and the words for it in error messages."""

    magic: bytes
    version: int
    noun: str  # What error messages call the file.
    rebuild_verb: str  # Completes the advice "Copy it again, or ... it."

    def write(self, file: IO[bytes], header: dict[str, Any], arrays: list[Array]) -> int:
        """Write the header, each array padded to a cache line, and a checksum. Return the size."""
        header_json = json.dumps(header).encode()
        fixed_header = _FIXED_HEADER.pack(
            self.magic, self.version, len(header_json), xxhash.xxh3_64_intdigest(header_json)
        )
        arrays = [np.frombuffer(fixed_header + header_json, np.uint8), *arrays]
        checksum, byte_count = xxhash.xxh3_64(), _CHECKSUM.size
        with progress.track_task("Writing", sum(array.nbytes for array in arrays)) as advance:
            for chunk in _iterate_padded_chunks(arrays):
                checksum.update(chunk)
                file.write(chunk)
                advance(len(chunk))
                byte_count += len(chunk)
        file.write(_CHECKSUM.pack(checksum.intdigest()))
        return byte_count

    def verify_checksum(self, source_name: str, data: Bytes, guard: FileGuard | None) -> None:
        """Raise `ModelError` on a mismatch. `guard` supplies the digest of an unchanged file."""
        digest = compute_digest(data[: -_CHECKSUM.size].data, guard, _hash_in_chunks)
        if digest != read_checksum(data):
            raise self.make_damage_error(source_name, "its checksum does not match")

    def make_damage_error(self, source_name: str, cause: str) -> ModelError:
        return ModelError(
            f"{source_name}: the {self.noun} is damaged: {cause}. "
            f"Copy it again, or {self.rebuild_verb} it."
        )


class ContainerReader:
    """Reads a file's parts in order: `read_header`, `read_array` for each array, then `finish`."""

    def __init__(self, container_format: ContainerFormat, source_name: str, data: Bytes) -> None:
        self._format, self._source_name, self._data = container_format, source_name, data
        self._offset = 0

    def read_header(self) -> dict[str, Any]:
        """Return the JSON header, after verifying the version and the header's checksum."""
        data = self._data
        if len(data) < _FIXED_HEADER.size:
            raise self.make_damage_error(f"it is truncated at {len(data)} bytes")
        _, version, size, checksum = _FIXED_HEADER.unpack(data[: _FIXED_HEADER.size].tobytes())
        if version != self._format.version:
            raise self.make_unsupported_error(f"format version {version}")
        header_json = data[_FIXED_HEADER.size :][: min(size, MAX_METADATA_BYTES)].tobytes()
        if len(header_json) != size or xxhash.xxh3_64_intdigest(header_json) != checksum:
            raise self.make_damage_error("its header is truncated or altered")
        self._offset = _FIXED_HEADER.size + size
        with suppress(ValueError, RecursionError):
            if isinstance(header := json.loads(header_json), dict):
                return header
        raise self.make_damage_error("its header is invalid")

    def read_array(self, length: int, dtype: type[np.generic]) -> Array:
        """Return a view of the next array."""
        start = self._offset + -self._offset % CACHE_LINE_BYTES
        self._offset = start + length * np.dtype(dtype).itemsize
        if self._offset > len(self._data):
            raise self.make_damage_error(f"it is truncated at {len(self._data):,} bytes")
        return self._data[start : self._offset].view(dtype)

    def read_vocabulary(self, byte_count: int, word_count: int, slot_count: int) -> Vocabulary:
        """Return views of the next three arrays. A hash table slot has two int64 items."""
        return Vocabulary(
            self.read_array(byte_count, np.uint8),
            self.read_array(word_count + 1, np.uint32),
            self.read_array(2 * slot_count, np.int64),
        )

    def finish(self, guard: FileGuard | None) -> None:
        """Verify that only the checksum remains, and that it matches."""
        self.read_array(_CHECKSUM.size, np.uint8)
        if self._offset != len(self._data):
            raise self.make_damage_error(f"other data follows the {self._format.noun}")
        self._format.verify_checksum(self._source_name, self._data, guard)

    def parse_tokenizer(self, header: dict[str, Any]) -> Tokenizer:
        try:
            return Tokenizer.from_header(header)
        except ValueError:
            feature = f"the tokenizer {header['tokenizer']!r:.40}"
            raise self.make_unsupported_error(feature) from None

    def make_damage_error(self, cause: str) -> ModelError:
        return self._format.make_damage_error(self._source_name, cause)

    def make_unsupported_error(self, feature: str) -> ModelError:
        return ModelError(
            f"{self._source_name}: this release does not support {feature}. Upgrade tallygram, "
            "unless the file is damaged."
        )


def read_checksum(data: Bytes) -> int:
    """Return the checksum that is stored at the end of a file's `data`."""
    return int(_CHECKSUM.unpack(data[-_CHECKSUM.size :].tobytes())[0])


def map_or_read(path: str, source: InputStream) -> tuple[Bytes, FileGuard | None]:
    """Return a file's mapped bytes and a `FileGuard`, or a copy and None if it is unmappable."""
    if source.mappable_file is not None:
        with suppress(OSError):  # Not every file system supports mapping.
            descriptor = source.mappable_file.fileno()
            guard = FileGuard(path, descriptor)
            mapping = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ, trackfd=False)
            register_mapping(mapping)
            return np.frombuffer(mapping, np.uint8), guard
    return concatenate_chunks(source.chunks), None


def concatenate_chunks(chunks: Iterable[bytes]) -> Bytes:
    """Return `chunks` as one aligned array, without holding two copies in memory."""
    spool = ArraySpool()
    return concatenate_arrays(
        [spool.store(np.frombuffer(chunk, np.uint8)) for chunk in chunks], np.uint8
    )


def _hash_in_chunks(content: memoryview) -> int:
    checksum = xxhash.xxh3_64()
    for chunk in iterate_byte_chunks(np.frombuffer(content, np.uint8)):
        checksum.update(chunk)
    return checksum.intdigest()


def _iterate_padded_chunks(arrays: list[Array]) -> Iterator[bytes | memoryview]:
    """Yield the bytes of `arrays`, padding each array to a multiple of the cache line size."""
    file_offset = 0
    for array in arrays:
        yield from iterate_byte_chunks(array, file_offset)
        file_offset += array.nbytes + -array.nbytes % CACHE_LINE_BYTES
        yield bytes(-array.nbytes % CACHE_LINE_BYTES)
