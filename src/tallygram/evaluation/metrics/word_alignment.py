"""Alignment of two tokenizations of one text, by the rules of the CoNLL 2018 shared task.

Two words outside multiword tokens are aligned if they have the same span. Overlapping multiword
tokens of both sides form a region, whose words are aligned by the longest common subsequence of
their lower-case forms (Zeman et al. 2018).
"""

import operator
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from tallygram.errors import TextError
from tallygram.evaluation.readers.dependency_trees import DependencyTrees
from tallygram.evaluation.readers.items import factorize_values
from tallygram.kernels.arrays import Array, Int32s, Int64s, Mask
from tallygram.kernels.kernel import inlined, kernel

UNALIGNED = -2  # Differs from every word index, and from `dependency_trees.ROOT`.

_MAX_REGION_PAIR_COUNT = 1 << 22  # The size of the table of common subsequence lengths.


class _Words(NamedTuple):
    start_offsets: Int64s
    stop_offsets: Int64s
    is_in_multiword: Mask
    form_ids: Int32s  # Equal on both sides for forms that are equal in lower case.


def align_words(gold: DependencyTrees, output: DependencyTrees) -> Array:
    """Return the index of the gold word aligned with each output word, or `UNALIGNED`."""
    _validate_same_text(gold, output)
    form_ids = factorize_values(list(map(str.lower, gold.forms.names + output.forms.names)))[0]
    gold_words, output_words = (
        _Words(
            trees.start_offsets, trees.stop_offsets, trees.is_in_multiword, ids[trees.forms.tags]
        )
        for trees, ids in zip(
            (gold, output), np.split(form_ids, [len(gold.forms.names)]), strict=True
        )
    )
    gold_indices = np.full(len(output.heads), UNALIGNED, np.int64)
    lengths = np.empty(_MAX_REGION_PAIR_COUNT, np.int32)
    if (failed_index := _align_words(gold_words, output_words, lengths, gold_indices)) >= 0:
        raise TextError(
            f"{output.forms.locate_token(failed_index)}: overlapping multiword tokens span too "
            "many "
            f"words to align (over {_MAX_REGION_PAIR_COUNT:,} pairs). Check their ID ranges."
        )
    return gold_indices


def _validate_same_text(gold: DependencyTrees, output: DependencyTrees) -> None:
    if gold.text == output.text:
        return
    is_equal = map(operator.eq, gold.text, output.text, strict=False)
    offset = sum(takewhile(bool, is_equal))
    gold_location, output_location = (
        trees.forms.locate_token(int(trees.stop_offsets[:-1].searchsorted(offset, "right")))
        for trees in (gold, output)
    )
    raise TextError(
        f"{output_location}: the text continues with {output.text[offset : offset + 20]!r}, but "
        "with "
        f"{gold.text[offset : offset + 20]!r} at {gold_location}. The tokens may differ, but their "
        "concatenated characters must be equal."
    )


@kernel
def _align_words(gold: _Words, output: _Words, lengths: Int32s, gold_indices: Int64s) -> int:
    """Fill `gold_indices`. Return -1, or the first output word of a region too large to align."""
    gold_index = output_index = 0
    while gold_index < len(gold.form_ids) and output_index < len(output.form_ids):
        gold_start, output_start = (
            gold.start_offsets[gold_index],
            output.start_offsets[output_index],
        )
        if not (gold.is_in_multiword[gold_index] or output.is_in_multiword[output_index]):
            has_same_stop = gold.stop_offsets[gold_index] == output.stop_offsets[output_index]
            if gold_start == output_start and has_same_stop:
                gold_indices[output_index] = gold_index
                gold_index, output_index = gold_index + 1, output_index + 1
            elif gold_start <= output_start:
                gold_index += 1
            else:
                output_index += 1
            continue
        # A word that starts before the multiword token of the other side is not in the region.
        if gold.is_in_multiword[gold_index]:
            stop_offset = gold.stop_offsets[gold_index]
            if output_start < gold_start and not output.is_in_multiword[output_index]:
                output_index += 1
        else:
            stop_offset = output.stop_offsets[output_index]
            if gold_start < output_start:
                gold_index += 1
        gold_stop, output_stop = _find_region_end(
            gold, output, gold_index, output_index, stop_offset
        )
        if (gold_stop - gold_index + 1) * (output_stop - output_index + 1) > len(lengths):
            return min(output_index, len(output.form_ids) - 1)
        _align_subsequence(
            gold.form_ids[gold_index:gold_stop],
            output.form_ids[output_index:output_stop],
            gold_index,
            lengths,
            gold_indices[output_index:output_stop],
        )
        gold_index, output_index = gold_stop, output_stop
    return -1


@inlined
def _find_region_end(
    gold: _Words, output: _Words, gold_index: int, output_index: int, stop_offset: int
) -> tuple[int, int]:
    """Return each side's first word after the region, which multiword tokens keep extending."""
    while _is_in_region(gold, gold_index, stop_offset) or _is_in_region(
        output, output_index, stop_offset
    ):
        if gold_index < len(gold.form_ids) and (
            output_index == len(output.form_ids)
            or gold.start_offsets[gold_index] <= output.start_offsets[output_index]
        ):
            if gold.is_in_multiword[gold_index]:
                stop_offset = max(stop_offset, gold.stop_offsets[gold_index])
            gold_index += 1
        else:
            if output.is_in_multiword[output_index]:
                stop_offset = max(stop_offset, output.stop_offsets[output_index])
            output_index += 1
    return gold_index, output_index


@inlined
def _is_in_region(words: _Words, index: int, stop_offset: int) -> bool:
    """Return whether a multiword token starts, or another word ends, by `stop_offset`."""
    if index == len(words.form_ids):
        return False
    if words.is_in_multiword[index]:
        return bool(words.start_offsets[index] < stop_offset)
    return bool(words.stop_offsets[index] <= stop_offset)


@kernel
def _align_subsequence(
    gold_ids: Int32s, output_ids: Int32s, gold_offset: int, lengths: Int32s, gold_indices: Int64s
) -> None:
    """Align a longest common subsequence. On a tie, skip the gold word."""
    width = len(output_ids) + 1
    # Cell (row, column) is the common length of `gold_ids[row:]` and `output_ids[column:]`.
    for row in range(len(gold_ids), -1, -1):
        for column in range(len(output_ids), -1, -1):
            cell = row * width + column
            if row == len(gold_ids) or column == len(output_ids):
                lengths[cell] = 0
            elif gold_ids[row] == output_ids[column]:
                lengths[cell] = 1 + lengths[cell + width + 1]
            else:
                lengths[cell] = max(lengths[cell + width], lengths[cell + 1])
    row = column = 0
    while row < len(gold_ids) and column < len(output_ids):
        if gold_ids[row] == output_ids[column]:
            gold_indices[column] = gold_offset + row
            row, column = row + 1, column + 1
        elif lengths[row * width + column] == lengths[(row + 1) * width + column]:
            row += 1
        else:
            column += 1
