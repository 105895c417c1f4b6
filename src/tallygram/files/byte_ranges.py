"""Line-aligned byte ranges of an uncompressed file, which several workers can read at once."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import IO, NamedTuple

from tallygram.files.reading import InputStream, count_lines, is_utf8, open_input, resolve_encoding


class ByteRange(NamedTuple):
    """The lines in bytes `[start, stop)` of a file. The default range is the entire file."""

    path: str
    start: int = 0
    stop: int | None = None
    first_line: int = 1  # The line number at `start`; only correct after `resolve_first_line`.

    def resolve_first_line(self) -> ByteRange:
        """Return a copy with the actual `first_line`, by counting the lines before `start`."""
        with ByteRange(self.path, 0, self.start).open() as prefix:
            return self._replace(first_line=1 + sum(map(count_lines, prefix.chunks)))

    @contextmanager
    def open(self) -> Iterator[InputStream]:
        """Open the file as an input whose chunks cover only this range."""
        with open_input(self.path, self.start) as source:
            if self.stop is not None:
                source = source._replace(
                    chunks=_limit_chunks(source.chunks, self.stop - self.start)
                )
            yield source._replace(first_line=self.first_line)


def split_byte_ranges(path: str, encoding: str, range_bytes: int | None) -> list[ByteRange]:
    """Split a file into ranges of about `range_bytes` bytes each.

    Return a single range if `range_bytes` is None, or the file is compressed or not UTF-8.
    """
    with open_input(path) as source:
        file, encodings = source.mappable_file, (encoding, resolve_encoding(source.head, encoding))
        is_splittable = b"\n" in source.head and all(map(is_utf8, encodings))
        if range_bytes is None or file is None or not is_splittable:
            return [ByteRange(path)]
        file_size, start_offsets = os.path.getsize(path), [0]
        while start_offsets[-1] < file_size:
            start_offsets.append(
                min(_find_next_line_start(file, start_offsets[-1] + range_bytes), file_size)
            )
    return [ByteRange(path, *bounds) for bounds in pairwise(start_offsets)]


def _find_next_line_start(file: IO[bytes], offset: int) -> int:
    """Return the offset following the first LF from `offset` on, or EOF if there is none."""
    file.seek(offset)
    while (part := file.readline(1 << 20)) and not part.endswith(b"\n"):
        pass
    return file.tell()


def _limit_chunks(chunks: Iterator[bytes], byte_count: int) -> Iterator[bytes]:
    """Yield the first `byte_count` bytes of `chunks`."""
    for chunk in chunks:
        yield chunk[:byte_count]
        if (byte_count := byte_count - len(chunk)) <= 0:
            break
