"""The minimum-edit alignment of each reference with its output, for WER and CER error analysis."""

from collections.abc import Sequence
from itertools import chain, count
from threading import Event

import numpy as np

from tallygram.evaluation.metrics.edit_distance import EDIT_OPERATIONS, list_edits
from tallygram.evaluation.metrics.measurement import Alignment


def align_texts(
    references: Sequence[Sequence[str]], outputs: Sequence[Sequence[str]], separator: str
) -> Alignment:
    """Align each reference with its output. Each is a list of words, or a string of characters.

    `separator` joins the symbols for display.
    """
    symbols = dict.fromkeys(chain.from_iterable(chain(references, outputs)))
    symbol_ids = dict(zip(symbols, count(), strict=False))
    reference_lines, output_lines = (
        [list(map(symbol_ids.__getitem__, line)) for line in lines]
        for lines in (references, outputs)
    )
    edits = np.array(list_edits(reference_lines, output_lines, Event()), np.int64).reshape(-1, 3)
    edit_items, edit_operations, edit_positions = edits.T
    is_insertion = edit_operations == EDIT_OPERATIONS.index("insert")
    reference_lengths = np.fromiter(map(len, references), np.int64, len(references))
    pair_counts = reference_lengths + np.bincount(
        edit_items[is_insertion], minlength=len(references)
    )
    # The alignment is a sequence of (reference symbol, output symbol) pairs, with -1 for a gap. An
    # edit's index in it is the number of earlier reference symbols plus earlier insertions.
    reference_offsets = reference_lengths.cumsum() - reference_lengths
    pair_indices = (
        reference_offsets[edit_items] + edit_positions + is_insertion.cumsum() - is_insertion
    )
    reference_ids, output_ids = np.zeros((2, pair_counts.sum()), np.int32)
    reference_ids[pair_indices[is_insertion]] = -1
    output_ids[pair_indices[edit_operations == EDIT_OPERATIONS.index("delete")]] = -1
    for ids, lines in [(reference_ids, reference_lines), (output_ids, output_lines)]:
        ids[ids == 0] = np.fromiter(chain.from_iterable(lines), np.int32)
    item_indices = np.repeat(np.arange(len(references), dtype=np.int32), pair_counts)
    return Alignment(
        item_indices, reference_ids, output_ids, list(symbols), is_text=True, separator=separator
    )
