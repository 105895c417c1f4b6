"""Writing SRILM count files: `words TAB count`, each n-gram followed by its extensions."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tallygram.execution.threads import map_in_order
from tallygram.files import progress
from tallygram.kernels.arrays import Bytes, Int64s, Uint32s, WordIds
from tallygram.kernels.integer_arrays import WideCounts, find_parent_index, get_wide_count
from tallygram.kernels.kernel import kernel
from tallygram.kernels.primitives import load_vector, prefetch, store_vector
from tallygram.lm.counts.ngrams import CountLevel
from tallygram.lm.model.enumeration import NGRAMS_PER_CHUNK
from tallygram.text import decimals
from tallygram.text.decimals import write_fixed
from tallygram.text.scanning import LF, TAB
from tallygram.text.vocabulary import Vocabulary


class _WideCountLevel(NamedTuple):
    words: WordIds
    counts: WideCounts
    child_offsets: Uint32s


def iterate_count_file_chunks(
    vocabulary: Vocabulary, levels: list[CountLevel], thread_count: int, skipped_row_count: int = 0
) -> Iterator[memoryview]:
    """Yield the lines of a count file in chunks, omitting n-grams whose count is zero.

    The first `skipped_row_count` n-grams of each order, which would begin the file, are omitted
    too. A position in the file is one cursor per order: the number of its n-grams before it.
    """
    max_line_bytes = (
        len(levels) * int(np.diff(vocabulary.offsets).max()) + decimals.MAX_NUMBER_BYTES + 16
    )
    format_lines = _format_lines.partial(
        vocabulary,
        [
            _WideCountLevel(level.words, WideCounts.from_array(level.counts), level.child_offsets)
            for level in levels
        ],
    )

    def format_range(bounds: tuple[list[int], list[int]]) -> list[memoryview]:
        cursors, stop_line, chunks = np.array(bounds[0], np.int64), sum(bounds[1]), []
        while line_count := stop_line - int(cursors.sum()):
            # The size assumes typical lines. If they are longer, the loop allocates again.
            output = np.empty(line_count * (4 + 8 * len(levels)) + max_line_bytes, np.uint8)
            chunks.append(output[: format_lines(cursors, line_count, max_line_bytes, output)].data)
        return chunks

    positions = [
        _compute_cursors(levels, order_index, index)
        for order_index, level in enumerate(levels)
        for index in range(skipped_row_count + NGRAMS_PER_CHUNK, len(level.words), NGRAMS_PER_CHUNK)
    ]
    positions += [[skipped_row_count] * len(levels), [len(level.words) for level in levels]]
    positions.sort(key=sum)
    with progress.track_task("Writing", len(positions) - 1) as advance:
        for chunks in map_in_order(format_range, pairwise(positions), thread_count):
            yield from chunks
            advance(1)


def _compute_cursors(levels: list[CountLevel], order_index: int, index: int) -> list[int]:
    """Return the file position just before n-gram `index` of `levels[order_index]`."""
    cursors, ancestor_index = [index], index
    for level in levels[order_index:0:-1]:
        ancestor_index = find_parent_index(level.child_offsets, ancestor_index)
        cursors.insert(0, ancestor_index + 1)
    for level in levels[order_index + 1 :]:
        cursors.append(int(level.child_offsets[cursors[-1]]))
    return cursors


@kernel
def _format_lines(
    vocabulary: Vocabulary,
    levels: list[_WideCountLevel],
    cursors: Int64s,
    line_count: int,
    max_line_bytes: int,
    output: Bytes,
) -> int:
    """Write up to `line_count` lines to `output`, advance `cursors`, and return the byte count."""
    offset = 0
    while line_count and offset + max_line_bytes <= len(output):
        # The longest n-gram whose history has been written comes next.
        order_index = len(levels) - 1
        while (
            order_index
            and cursors[order_index] == levels[order_index].child_offsets[cursors[order_index - 1]]
        ):
            order_index -= 1
        level, index = levels[order_index], cursors[order_index]
        cursors[order_index], line_count = index + 1, line_count - 1
        prefetch(vocabulary.offsets, level.words[min(index + 8, len(level.words) - 1)])
        count = get_wide_count(level.counts, index)
        if count:
            for column in range(order_index + 1):
                word_id = levels[column].words[cursors[column] - 1]
                start, stop = vocabulary.offsets[word_id], vocabulary.offsets[word_id + 1]
                for copied_bytes in range(0, stop - start, 16):
                    store_vector(
                        output,
                        offset + copied_bytes,
                        load_vector(vocabulary.word_bytes, start + copied_bytes, 16),
                    )
                offset += stop - start
            output[offset - 1] = TAB
            offset = write_fixed(output, offset, float(count), 0)
            output[offset] = LF
            offset += 1
    return offset
