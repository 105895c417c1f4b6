"""Reading files and stdin, with decompression and decoding, as blocks of complete lines."""

import codecs
import io
import os
import re
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, islice, takewhile
from typing import IO, Any, NamedTuple

import numpy as np
import webencodings  # type: ignore[import-untyped]

from tallygram.errors import FileError, OptionError, TextError, make_file_error
from tallygram.files import progress
from tallygram.files.compression import detect_compression, open_bzip2_file, open_decompressor

BLOCK_BYTES = 1 << 19
MAX_LINE_BYTES = 1 << 30

_HEAD_BYTES = 1 << 16


class Lines(NamedTuple):
    """A block of UTF-8 lines. Every line, including the last, ends in LF."""

    data: bytes
    source: str  # The input's name in messages.
    first_line: int  # The 1-based line number of the first line.
    count: int  # type: ignore[assignment]  # The number of lines.
    lacked_final_lf: bool = False  # The final LF was added by the reader.
    ends_mid_line: bool = False  # A long line was split: it continues in the next block.

    def format_location(self, byte_offset: int) -> str:
        """Return the location of the byte at `byte_offset`, such as `corpus.txt, line 7`."""
        line_number = self.first_line + self.data.count(b"\n", 0, byte_offset)
        return f"{self.source}, line {line_number}"


class InputStream(NamedTuple):
    """An open input. `head` is a copy of the first bytes that `chunks` will yield, decompressed."""

    name: str
    head: bytes
    chunks: Iterator[bytes]
    mappable_file: IO[bytes] | None  # The file itself, if it is regular and not compressed.
    first_line: int = 1


class LongLinePolicy(NamedTuple):
    """How `read_lines` bounds the memory that one long line takes."""

    split_pattern: re.Pattern[bytes] | None  # A block may end after a match, within a line.
    max_bytes: int  # The maximum size of a line that cannot be split.
    make_error: Callable[[str, int], Exception]  # Takes the input's name and the line's size.


@contextmanager
def open_input(path: str, start_offset: int = 0) -> Iterator[InputStream]:
    """Open `path`, or stdin for `-`. Compression is detected from the content.

    With a nonzero `start_offset`, the file must be uncompressed, and is read from that byte.
    """
    source_name = "stdin" if path == "-" else path
    with ExitStack() as stack:
        file = sys.stdin.buffer if path == "-" else stack.enter_context(_open_file(path))
        if start_offset:  # The empty `head` and first chunk disable format and newline detection.
            file.seek(start_offset)
            yield InputStream(
                source_name, b"", chain([b""], _iterate_chunks(b"", file, source_name)), None
            )
            return
        file_size = None if path == "-" else _get_regular_file_size(file)
        advance = stack.enter_context(
            progress.track_task(f"Reading {os.path.basename(source_name)}", file_size)
        )
        head = _read_bytes(file, _HEAD_BYTES, source_name)
        stream: IO[bytes] = io.BufferedReader(_PrefixedReader(head, file, advance))
        compression = detect_compression(head)
        if compression is None:
            yield InputStream(
                source_name,
                head,
                _iterate_chunks(b"", stream, source_name),
                None if file_size is None else file,
            )
            return
        with _translate_read_errors(source_name):
            if compression == "bz2" and file_size is not None:
                stream = stack.enter_context(open_bzip2_file(file, file_size, advance))
            else:
                stream = stack.enter_context(open_decompressor(stream, compression))
        head = _read_bytes(stream, _HEAD_BYTES, source_name)
        yield InputStream(source_name, head, _iterate_chunks(head, stream, source_name), None)


def is_shareable(path: str) -> bool:
    """Return whether another process that opens `path` would read the same file."""
    if path == "-" or os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/")):
        return False
    return os.path.isfile(path)


def validate_readable(path: str) -> None:
    """Raise a `FileError` if `path` cannot be opened. Skip pipes, which can be read only once."""
    if path != "-" and (os.path.isfile(path) or os.path.isdir(path) or not os.path.exists(path)):
        _open_file(path).close()


def read_lines(
    source: InputStream,
    encoding: str,
    option_name: str = "--encoding",
    long_line_policy: LongLinePolicy | None = None,
) -> Iterator[Lines]:
    """Yield the input's lines in blocks, without a leading byte-order mark.

    A byte-order mark overrides `encoding`. Other encodings are converted to UTF-8. UTF-8 is not
    validated here, so that the caller can validate it in parallel. A decoding error tells the user
    to set `option_name`.
    """
    chunks = source.chunks
    if not is_utf8(encoding := resolve_encoding(source.head, encoding)):
        chunks = _convert_to_utf8(chunks, encoding, source.name, option_name)
    first_line = source.first_line
    for data, ends_mid_line in _align_to_lines(chunks, source.name, long_line_policy):
        if lacked_final_lf := not data.endswith(b"\n"):
            data += b"\n"
        if first_line == 1:
            data = data.removeprefix(codecs.BOM_UTF8)
        line_count = count_lines(data)
        yield Lines(data, source.name, first_line, line_count, lacked_final_lf, ends_mid_line)
        first_line += line_count - ends_mid_line


def count_lines(data: bytes) -> int:
    """Return the number of LF bytes in `data`."""
    if len(data) < 4096:
        return data.count(b"\n")
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == 0x0A))  # Several times faster.


def _align_to_lines(
    chunks: Iterable[bytes], source_name: str, policy: LongLinePolicy | None
) -> Iterator[tuple[bytes, bool]]:
    """Regroup `chunks` into blocks of complete lines, and yield (block, ends_mid_line).

    Within a line that is longer than a chunk, a block may end at a match of `policy.split_pattern`.
    """
    pending_parts: list[bytes | memoryview] = []
    pending_bytes = 0
    split_pattern, remaining_chunks = policy and policy.split_pattern, _convert_cr_newlines(chunks)
    for chunk in remaining_chunks:
        end = chunk.rfind(b"\n") + 1
        match = split_pattern.search(chunk) if split_pattern and pending_bytes and not end else None
        if end := match.end() if match else end:
            yield b"".join([*pending_parts, memoryview(chunk)[:end]]), match is not None
            pending_parts, pending_bytes = [], 0
        pending_parts.append(chunk[end:])
        pending_bytes += len(chunk) - end
        if pending_bytes > MAX_LINE_BYTES:
            raise TextError(
                f"{source_name}: a line is longer than 1 GiB. Put one sentence on each line."
            )
        if policy and pending_bytes > max(policy.max_bytes, 2 * BLOCK_BYTES):
            # Measure the remainder of the line for the error message, without storing it.
            line_chunks = takewhile(lambda later_chunk: b"\n" not in later_chunk, remaining_chunks)
            remaining_bytes = sum(map(len, islice(line_chunks, MAX_LINE_BYTES // BLOCK_BYTES)))
            raise policy.make_error(source_name, pending_bytes + remaining_bytes + BLOCK_BYTES)
    if pending_bytes:
        yield b"".join(pending_parts), False


def _convert_cr_newlines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Translate all line endings to LF if the first chunk has only CR line endings."""
    decoder = None
    for chunk_index, chunk in enumerate(chunks):
        if chunk_index == 0 and b"\n" not in chunk and b"\r" in chunk[:-1]:
            decoder = io.IncrementalNewlineDecoder(None, translate=True)
        yield decoder.decode(chunk.decode("latin-1")).encode("latin-1") if decoder else chunk
    if decoder:
        yield decoder.decode("", final=True).encode("latin-1")


def resolve_encoding(head: bytes, encoding: str) -> str:
    """Return the encoding that the byte-order mark in `head` declares, or else `encoding`."""
    fallback = webencodings.Encoding(encoding, _get_codec(encoding))
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):  # Not a web encoding.
        return "utf-32"
    return str(webencodings.decode(head[:3], fallback, "ignore")[1].name)


def is_utf8(encoding: str) -> bool:
    return _get_codec(encoding).name in ("utf-8", "utf-8-sig")


def _get_codec(encoding: str) -> codecs.CodecInfo:
    try:
        str.encode(encoding, "ascii")  # `codecs` would drop other characters from the name.
        b" ".decode(encoding, "ignore")  # Rejects codecs that are not for text, such as base64.
        return codecs.lookup(encoding)
    except LookupError, TypeError, ValueError:
        raise OptionError(
            f"{encoding!r} is not a known text encoding. Try utf-8, utf-16, cp1252 or latin-1."
        ) from None


def _convert_to_utf8(
    chunks: Iterable[bytes], encoding: str, source_name: str, option_name: str
) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)()
    line_number = 1
    try:
        for chunk in chunks:
            data = decoder.decode(chunk).encode()
            line_number += count_lines(data)
            yield data
        yield decoder.decode(b"", final=True).encode()
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line_number += error.object[: error.start].decode(error.encoding, "replace").count("\n")
        raise TextError(
            f"{source_name}, line {line_number}: the text is not valid {encoding}. "
            f"Pass the file's real encoding as {option_name}."
        ) from None


def _iterate_chunks(head: bytes, stream: IO[bytes], source_name: str) -> Iterator[bytes]:
    """Yield `head` and then the remainder of `stream`, in chunks of `BLOCK_BYTES`."""
    chunk = head + _read_bytes(stream, BLOCK_BYTES - len(head), source_name)
    while chunk:
        yield chunk
        chunk = _read_bytes(stream, BLOCK_BYTES, source_name)


def _read_bytes(stream: IO[bytes], size: int, source_name: str) -> bytes:
    with _translate_read_errors(source_name):
        return stream.read(size)


@contextmanager
def _translate_read_errors(source_name: str) -> Iterator[None]:
    """Convert I/O and decompression exceptions to a `FileError` that names the input."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Each decompressor has different exception classes.
        if isinstance(error, OSError) and error.errno:
            message = f"{source_name}: {error.strerror}. Check the file and its disk."
            raise make_file_error(message, error.errno, source_name) from error
        raise FileError(
            f"{source_name}: the compressed data is truncated or corrupt ({error}). "
            "Replace the file."
        ) from error


def _open_file(path: str) -> IO[bytes]:
    try:
        return open(path, "rb")
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        message = f"{path[:300]}: {cause}. The path must be a readable file."
        raise make_file_error(message, getattr(error, "errno", None), path) from error


def _get_regular_file_size(file: IO[bytes]) -> int | None:
    """Return the size of `file` in bytes, or None if it is not a regular file."""
    status = os.fstat(file.fileno())
    return status.st_size if stat.S_ISREG(status.st_mode) else None


class _PrefixedReader(io.RawIOBase):
    """Reads `head` and then the stream that it was read from, since a pipe cannot seek back."""

    def __init__(self, head: bytes, stream: Any, advance: progress.AdvanceCallback) -> None:
        self._head = io.BytesIO(head)
        self._stream = stream if len(head) == _HEAD_BYTES else io.BytesIO()
        self._advance = advance

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self._head.readinto(buffer) or self._stream.readinto(buffer)
        self._advance(size)
        return size
