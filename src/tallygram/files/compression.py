"""Compression and decompression of gzip, bzip2, xz and zstd files.

Every byte of a compressed input must belong to a valid stream: trailing garbage is an error.
"""

import io
import re
from collections.abc import Callable, Iterator
from typing import IO, Any, cast
lazy import bz2
lazy import lzma
lazy from compression import zstd

lazy import indexed_bzip2
lazy from xopen import xopen

from tallygram.files.progress import AdvanceCallback

_MAGIC_PATTERNS = {
    "gz": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\x00",
    "zst": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
}
_BUFFER_BYTES = 1 << 17
_XZ_PADDING_ALIGNMENT = 4  # Null bytes may follow an xz stream, in multiples of this.


def detect_compression(head: bytes) -> str | None:
    """Return the suffix of the format whose magic bytes begin `head`, or None."""
    return next((name for name, magic in _MAGIC_PATTERNS.items() if re.match(magic, head)), None)


def open_compressor(file: IO[bytes], compression: str) -> IO[bytes]:
    """Wrap `file` in a writer of one stream with a checksum. Closing it leaves `file` open."""
    if compression == "zst":
        options: dict[int, int] = {zstd.CompressionParameter.checksum_flag: True}
        return io.BufferedWriter(cast(io.RawIOBase, zstd.open(file, "wb", options=options)))
    return xopen(file, "wb", threads=0, format=compression)


def open_decompressor(file: IO[bytes], compression: str) -> IO[bytes]:
    """Wrap `file`, which may be a pipe, in a reader of all its concatenated streams."""
    if compression == "xz":
        chunks = _decompress_streams(
            file, lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ), allows_padding=True
        )
    elif compression == "bz2":
        chunks = _decompress_streams(file, bz2.BZ2Decompressor, allows_padding=False)
    else:
        return xopen(file, "rb", threads=0, format=compression)
    return io.BufferedReader(_ChunkReader(chunks))


def open_bzip2_file(file: IO[bytes], file_size: int, advance: AdvanceCallback) -> IO[bytes]:
    """Like `open_decompressor`, and several times as fast, but `file` must be seekable."""
    return io.BufferedReader(_SeekableBzip2Reader(file, file_size, advance))


def _decompress_streams(
    file: IO[bytes], create_decompressor: Callable[[], Any], allows_padding: bool
) -> Iterator[bytes]:
    """Yield non-empty chunks. `lzma.open` and `bz2.open` would ignore an invalid later stream."""
    data = file.read(_BUFFER_BYTES)
    while data:
        decompressor = create_decompressor()
        while not decompressor.eof:
            if decompressor.needs_input and not (data := data or file.read(_BUFFER_BYTES)):
                raise EOFError("the file ends before the end-of-stream marker")
            if chunk := decompressor.decompress(data, _BUFFER_BYTES):
                yield chunk
            data = b""
        data = decompressor.unused_data or file.read(_BUFFER_BYTES)
        if allows_padding:
            data = _skip_xz_padding(data, file)


def _skip_xz_padding(data: bytes, file: IO[bytes]) -> bytes:
    """Return the bytes after the padding that starts at `data` and may continue in `file`."""
    padding_size = 0
    while data.startswith(b"\0"):
        remainder = data.lstrip(b"\0")
        padding_size += len(data) - len(remainder)
        data = remainder or file.read(_BUFFER_BYTES)
    if padding_size % _XZ_PADDING_ALIGNMENT:
        raise ValueError(f"stream padding of {padding_size} bytes is not a multiple of 4")
    return data


class _ChunkReader(io.RawIOBase):
    """Adapts an iterator of non-empty chunks to a file."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._current = chunks, io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if size := self._current.readinto(buffer):
            return size
        self._current = io.BytesIO(next(self._chunks, b""))
        return self._current.readinto(buffer)


class _SeekableBzip2Reader(io.RawIOBase):
    """Decompresses with `indexed_bzip2`, reporting the compressed bytes consumed to `advance`."""

    def __init__(self, file: IO[bytes], file_size: int, advance: AdvanceCallback) -> None:
        file.seek(0)
        self._stream = indexed_bzip2.open(file, parallelization=1)
        self._file_size, self._advance, self._offset = file_size, advance, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self._stream.readinto(buffer)
        previous_offset, self._offset = self._offset, self._stream.tell_compressed() // 8
        self._advance(self._offset - previous_offset)
        # At an invalid stream, indexed_bzip2 prints a warning and stops instead of raising.
        if not size and self._offset < self._file_size:
            raise ValueError(f"invalid stream header near byte {self._offset:,}")
        return size

    def close(self) -> None:
        self._stream.close()
        super().close()
