"""Writing one output file in parallel, from the workers of a Dask cluster.

A *segment* is a contiguous byte range of the output, which one task produces by calling a
`SegmentWriter` with a file and a thread count.
"""

import io
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import IO, cast

from tallygram.execution.spill_files import SpillDirectory, SpillFiles
from tallygram.execution.workers import SegmentWriter, Workers
from tallygram.files import progress
from tallygram.files.writing import (
    COMPRESSED_SUFFIXES,
    ByteCounter,
    compress_stream,
    is_replaced_atomically,
    translate_write_errors,
)

_COPY_BUFFER_BYTES = 1 << 20
_MAX_PENDING_PARTS_PER_THREAD = 8  # Limits the output that waits in temporary files.


@dataclass(frozen=True)
class ClusterOutput:
    """An output file to which workers append segments."""

    workers: Workers
    file: IO[bytes]  # The uncompressed stream: the temporary file of `path`, or a pipe.
    path: str  # The final path, whose suffix selects the compression.
    spill_directory: SpillDirectory
    is_single_host: bool  # Whether all workers run on one machine.

    def append(self, content: bytes | Sequence[SegmentWriter]) -> None:
        """Append literal bytes, or the output of each segment in order."""
        if isinstance(content, bytes):
            with compress_stream(self.file, self.path) as stream:
                stream.write(content)
        elif content:
            self._append_segments(content)

    def _append_segments(self, segments: Sequence[SegmentWriter]) -> None:
        is_uncompressed = not self.path.lower().endswith(COMPRESSED_SUFFIXES)
        if is_replaced_atomically(self.path) and (is_uncompressed or len(segments) == 1):
            self._write_in_place(segments)
            return
        batch_size = _MAX_PENDING_PARTS_PER_THREAD * self.workers.concurrency
        for start_index in range(0, len(segments), batch_size):
            self._write_by_parts(segments[start_index : start_index + batch_size])

    def _write_by_parts(self, segments: Sequence[SegmentWriter]) -> None:
        """Write each segment to a temporary file (a part), then copy the parts to the output.

        This is for pipes, which cannot seek, and for compressed output, where a copy is cheaper
        than compressing twice to learn the offsets.
        """
        file, path = self.file, self.path
        file.flush()
        parts = self.spill_directory.create_files("output")
        sizes = self._run_stage(partial(_write_part, segments, path, parts), len(segments))
        if is_replaced_atomically(path):
            start_offsets = list(accumulate(sizes, initial=file.tell()))
            copies = [partial(_copy_part, parts, index) for index in range(len(sizes))]
            self._run_stage(
                partial(_write_segment_at, copies, path, file.name, start_offsets, compress=False),
                len(sizes),
            )
            file.seek(start_offsets[-1])
        else:
            for index in range(len(sizes)):
                _copy_part(parts, index, file, thread_count=1)
        parts.remove()

    def _write_in_place(self, segments: Sequence[SegmentWriter]) -> None:
        """Write each segment at its final offset.

        The offsets come from a dry run that only counts bytes, which is faster than copying parts.
        """
        file = self.file
        file.flush()
        start_offsets = [file.tell()]
        if len(segments) > 1:
            sizes = self._run_stage(partial(_measure_segment, segments), len(segments))
            start_offsets = list(accumulate(sizes, initial=file.tell()))
            file.truncate(start_offsets[-1])
            if self.workers.concurrency > 1 and self.is_single_host:
                segments = [
                    partial(_prefault_and_write, segment, size)
                    for segment, size in zip(segments, sizes, strict=True)
                ]
        end_offsets = self._run_stage(
            partial(
                _write_segment_at, segments, self.path, file.name, start_offsets, compress=True
            ),
            len(segments),
        )
        file.seek(end_offsets[-1])

    def _run_stage(self, task: Callable[[int], int], task_count: int) -> list[int]:
        results = []
        with progress.track_task("Writing", task_count) as advance:
            for result in self.workers.map(task, task_count):
                results.append(result)
                advance(1)
        return results


def _measure_segment(segments: Sequence[SegmentWriter], index: int) -> int:
    segments[index](cast(IO[bytes], counter := ByteCounter()), 1)
    return counter.byte_count


def _prefault_and_write(
    write_segment: SegmentWriter, byte_count: int, file: IO[bytes], thread_count: int
) -> None:
    """Read a segment's byte range into the page cache, then write the segment.

    On one host, writes to a file are serialized, including their page allocation. Reads are not, so
    reading the sparse range first allocates the pages in parallel.
    """
    start, scratch = file.tell(), bytearray(_COPY_BUFFER_BYTES)
    for _ in range(byte_count // _COPY_BUFFER_BYTES):
        cast(io.BufferedRandom, file).readinto(scratch)
    file.seek(start)
    write_segment(file, thread_count)


def _write_segment_at(
    segments: Sequence[SegmentWriter],
    path: str,
    temporary_path: str,
    start_offsets: list[int],
    index: int,
    *,
    compress: bool,
) -> int:
    """Write segment `index` at its start offset in `temporary_path`. Return its end offset."""
    with translate_write_errors(path), open(temporary_path, "r+b") as file:
        file.seek(start_offsets[index])
        with compress_stream(file, path if compress else "") as stream:
            segments[index](stream, 1)
        return file.tell()


def _write_part(segments: Sequence[SegmentWriter], path: str, parts: SpillFiles, index: int) -> int:
    with parts.open_for_writing(index) as file:
        with compress_stream(file, path) as stream:
            segments[index](stream, 1)
        return file.tell()


def _copy_part(parts: SpillFiles, index: int, file: IO[bytes], thread_count: int) -> None:
    with open(parts.get_path(index), "rb") as part:
        shutil.copyfileobj(part, file, _COPY_BUFFER_BYTES)
