"""KenLM's quantization: bins of equal population, each represented by its mean (its centre).

The rounding of each step is KenLM's, so that the files are byte-identical.
"""

import numpy as np

from tallygram.execution.chunks import Selection, compute_in_chunks, copy_array
from tallygram.kernels.arrays import Float32s, Uint32s
from tallygram.kernels.kernel import kernel
from tallygram.kernels.primitives import allocate_on_stack, encode_float32, select
from tallygram.lm.model.kenlm.trie import round_to_float32
from tallygram.lm.model.search import BATCH_SIZE
from tallygram.lm.model.trie import LOG10_ZERO

_ZERO_BACKOFFS = np.array([-0.0, 0.0], np.float32)  # They have the first two codes, and are exact.


def train_prob_table(log10_probs: Float32s, table: Float32s) -> None:
    """Fill `table` with the centres of `len(table)` bins of `log10_probs`, in ascending order."""
    sorted_probs = copy_array(log10_probs)
    sorted_probs.sort()
    _compute_centres(sorted_probs, table)


def train_backoff_table(log10_backoffs: Float32s, table: Float32s) -> None:
    """Fill `table` with -0.0, +0.0, and the centres of the non-zero `log10_backoffs`."""
    table[: len(_ZERO_BACKOFFS)] = _ZERO_BACKOFFS
    count = len(log10_backoffs)
    finite_backoffs = compute_in_chunks(
        lambda rows: np.nan_to_num(log10_backoffs[rows], neginf=LOG10_ZERO), count, 1
    )
    is_nonzero = compute_in_chunks(lambda rows: log10_backoffs[rows] != 0, count, 1)
    nonzero_backoffs = Selection(is_nonzero, 1).take_rows(finite_backoffs)
    nonzero_backoffs.sort()
    _compute_centres(nonzero_backoffs, table[len(_ZERO_BACKOFFS) :])


def encode_probs(log10_probs: Float32s, table: Float32s) -> Uint32s:
    """Return the index in `table` of the centre that is nearest to each value."""
    codes = np.empty(len(log10_probs), np.uint32)
    _find_nearest_centres(log10_probs, table, codes)
    return codes


def encode_backoffs(log10_backoffs: Float32s, table: Float32s) -> Uint32s:
    """Return each value's index in `table`: 0 for -0.0, 1 for +0.0, else its nearest centre's."""
    codes = encode_probs(log10_backoffs, table[len(_ZERO_BACKOFFS) :])
    _reserve_zero_codes(log10_backoffs, codes)
    return codes


@kernel
def _compute_centres(sorted_values: Float32s, centres: Float32s) -> None:
    """Fill `centres`. An empty bin repeats the previous centre, or is -inf if it is the first."""
    start, centre = 0, -np.inf
    for bin_index in range(len(centres)):
        stop = len(sorted_values) * (bin_index + 1) // len(centres)
        if start < stop:
            total = 0.0
            for i in range(start, stop):
                total += sorted_values[i]
            centre = total / round_to_float32(stop - start)
        centres[bin_index], start = centre, stop


@kernel
def _find_nearest_centres(values: Float32s, centres: Float32s, codes: Uint32s) -> None:
    """Fill `codes` by a batched binary search. A tie selects the higher centre."""
    indices = allocate_on_stack(BATCH_SIZE, np.int64)
    for start in range(0, len(values), BATCH_SIZE):
        batch = values[start : start + BATCH_SIZE]
        for i in range(len(batch)):
            indices[i] = 0
        # Find the first centre that is not below each value, or else the last centre.
        remaining_count = len(centres)
        while remaining_count > 1:
            half = remaining_count >> 1
            for i in range(len(batch)):
                indices[i] += select(centres[indices[i] + half - 1] < batch[i], half, 0)
            remaining_count -= half
        for i in range(len(batch)):
            index = indices[i]
            lower_index = max(index - 1, 0)
            lower_distance = round_to_float32(batch[i] - centres[lower_index])
            is_lower_nearer = lower_distance < round_to_float32(centres[index] - batch[i])
            codes[start + i] = select(is_lower_nearer, lower_index, index)


@kernel
def _reserve_zero_codes(log10_backoffs: Float32s, codes: Uint32s) -> None:
    """Set the code of -0.0 to 0 and of +0.0 to 1, and add 2 to all other `codes`."""
    for i in range(len(codes)):
        is_positive_zero = encode_float32(log10_backoffs[i]) == 0
        codes[i] = select(log10_backoffs[i] == 0, select(is_positive_zero, 1, 0), codes[i] + 2)
