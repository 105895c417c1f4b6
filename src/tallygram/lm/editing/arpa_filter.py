"""Copying the lines of an ARPA file whose words are all in a vocabulary, without loading the model.

No value is changed, so the result is not normalized.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tallygram.kernels.arrays import Bytes, Int32s, Text, Uint32s
from tallygram.kernels.kernel import inlined, kernel
from tallygram.lm.formats.arpa.syntax import ArpaReader, SectionBlock, parse_entries
from tallygram.text.scanning import ARPA_SEPARATORS, LF, get_word_length
from tallygram.text.vocabulary import LINE_END, Vocabulary, VocabularyBuilder

_LESS_THAN, _GREATER_THAN = b"<>"


class WordGroups(NamedTuple):
    """Sets of words. An n-gram is kept if one set has all its words, ignoring tags like `<s>`."""

    vocabulary: Vocabulary
    # The groups that contain word w are group_indices[offsets[w] : offsets[w + 1]], ascending.
    offsets: Uint32s
    group_indices: Uint32s

    @classmethod
    def from_text(cls, text: bytes, has_group_per_line: bool) -> WordGroups:
        """Return one group for each line of `text`, or one group of all its words."""
        builder = VocabularyBuilder()
        ids = builder.add_words(re.sub(rb"[\f\v]", b" ", text) + b"\n")
        is_line_end = ids == LINE_END
        line_indices = np.cumsum(is_line_end) if has_group_per_line else np.zeros(len(ids), int)
        pairs = np.unique((ids.astype(np.int64) << 32 | line_indices)[~is_line_end])
        offsets = pairs.searchsorted(np.arange(builder.size + 1) << 32)
        return cls(builder.build_vocabulary(), offsets.astype(np.uint32), pairs.astype(np.uint32))


def filter_section(
    reader: ArpaReader, order: int, declared_count: int, groups: WordGroups, thread_count: int
) -> Iterator[tuple[int, Bytes]]:
    """Read the section of `order`, and yield the count and bytes of each block's kept lines."""

    def filter_block(block: SectionBlock) -> tuple[int, tuple[int, Bytes]]:
        text, columns = block.lines.data, parse_entries(block, order).columns
        word_offsets = columns[0].copy()
        for column, next_column in pairwise(columns):
            groups.vocabulary.look_up_offsets(text, ARPA_SEPARATORS, column, next_column)
        is_kept = np.empty(len(word_offsets), np.bool_)
        _mark_allowed_ngrams(groups, columns[:-1], is_kept.view(np.uint8), text)
        output = np.empty(block.stop - block.start, np.uint8)
        byte_count = _copy_lines(word_offsets[is_kept], output, text)
        return len(is_kept), (int(np.count_nonzero(is_kept)), output[:byte_count].copy())

    return reader.map_section(order, declared_count, filter_block, thread_count)


@kernel
def _mark_allowed_ngrams(
    groups: WordGroups, columns: list[Int32s], is_kept: Bytes, text: Text
) -> None:
    """Fill `is_kept`. `columns` holds word ids, or `~offset` in `text` for an unlisted word."""
    for row in range(len(is_kept)):
        # A matching group has every word, so test only the groups of the word with the fewest.
        start, stop, is_unrestricted = 0, 0, True
        for column in range(len(columns)):
            word_id = columns[column][row]
            if _is_tag(groups.vocabulary, word_id, text):
                continue
            if word_id < 0:
                start, stop, is_unrestricted = 0, 0, False
                break
            if (
                is_unrestricted
                or groups.offsets[word_id + 1] - groups.offsets[word_id] < stop - start
            ):
                start, stop = groups.offsets[word_id], groups.offsets[word_id + 1]
                is_unrestricted = False
        is_allowed = is_unrestricted
        while start < stop and not is_allowed:
            is_allowed = True
            for column in range(len(columns)):
                word_id = columns[column][row]
                is_allowed = is_allowed and (
                    _is_tag(groups.vocabulary, word_id, text)
                    or _is_in_group(groups, word_id, groups.group_indices[start])
                )
            start += 1
        is_kept[row] = 1 if is_allowed else 0


@inlined
def _is_tag(vocabulary: Vocabulary, word_id: int, text: Text) -> bool:
    """Return whether a word starts with `<` and ends with `>`."""
    if word_id >= 0:
        start, last = vocabulary.offsets[word_id], vocabulary.offsets[word_id + 1] - 2
        word_bytes = vocabulary.word_bytes
        is_tag: bool = word_bytes[start] == _LESS_THAN and word_bytes[last] == _GREATER_THAN
        return is_tag
    start = ~word_id
    return (
        text[start] == _LESS_THAN
        and text[start + get_word_length(text, start, ARPA_SEPARATORS) - 1] == _GREATER_THAN
    )


@inlined
def _is_in_group(groups: WordGroups, word_id: int, group_index: int) -> bool:
    start, stop = groups.offsets[word_id], groups.offsets[word_id + 1]
    while stop - start > 1:
        middle = (start + stop) >> 1
        if groups.group_indices[middle] <= group_index:
            start = middle
        else:
            stop = middle
    is_found: bool = start < stop and groups.group_indices[start] == group_index
    return is_found


@kernel
def _copy_lines(offsets: Int32s, output: Bytes, text: Text) -> int:
    """Copy the line of `text` that contains each offset to `output`, and return the byte count."""
    byte_count = 0
    for i in range(len(offsets)):
        start = stop = offsets[i]
        while start > 0 and text[start - 1] != LF:
            start -= 1
        while text[stop] != LF:
            stop += 1
        for offset in range(start, stop + 1):
            output[byte_count + offset - start] = text[offset]
        byte_count += stop + 1 - start
    return byte_count
