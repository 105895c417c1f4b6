"""Checks that a model's arrays are consistent, and that its distributions sum to one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from tallygram.errors import ModelError
from tallygram.execution.chunks import iterate_chunks
from tallygram.execution.threads import map_all, map_in_order
from tallygram.files import progress
from tallygram.kernels.arrays import Array, Float64s, Int64s, Uint32s
from tallygram.kernels.integer_arrays import compute_balanced_bounds, compute_parent_indices
from tallygram.lm.model.backoff import convert_to_linear, score_ngrams
from tallygram.lm.model.enumeration import NGRAMS_PER_CHUNK, list_ngrams
from tallygram.lm.model.linked_model import reserve_search_bytes
from tallygram.lm.model.search import MISSING, find_ngrams
from tallygram.lm.model.trie import BackoffModel, Level
from tallygram.text.vocabulary import BOS, EOS

TOLERANCE = 1e-3  # On a distribution's sum. Some tools write only four decimals.

_FLOAT32_SUM_ERROR = 3e-7  # The rounding error of a sum of float32 probabilities.


@dataclass(frozen=True)
class Check:
    """The result of `Model.check`: how closely the distributions sum to one.

    Attributes:
        normalized: Whether every sum is within the tolerance of one.
        contexts: The number of contexts checked, including the empty context.
        worst_context: The context whose sum is farthest from one.
        worst_sum: The sum of the probabilities after that context.

    Examples:
        >>> import tallygram as tg
        >>> tg.train(["red fox", "red hen"], order=2, method="witten-bell").check().normalized
        True
    """

    normalized: bool
    contexts: int
    worst_context: str
    worst_sum: float


def validate_structure(model: BackoffModel, name: str, thread_count: int = 1) -> None:
    """Raise `ModelError` if the arrays of the file `name` cannot be enumerated safely.

    Scoring does not need this check.
    """
    word_bytes, offsets, _ = model.vocabulary
    checks: list[Callable[[], bool]] = [
        lambda: are_valid_offsets(offsets, len(word_bytes)) and bool((np.diff(offsets) > 1).all()),
        lambda: np.array_equal(model.levels[0].words, np.arange(model.vocabulary.size)),
    ]
    for level in model.levels:
        checks += [
            partial(are_valid_offsets, level.child_offsets, len(level.words)),
            partial(are_all_below, level.words, model.vocabulary.size),
            partial(are_all_below, level.log10_probs, np.inf),
            partial(are_all_below, level.log10_backoffs, np.inf),
        ]
    if not all(map_all(lambda check: check(), checks, thread_count)):
        raise make_inconsistency_error(name)


def are_all_below(values: Array, limit: float) -> bool:
    """Return whether every value is less than `limit`, and is not NaN."""
    return all(values[rows].max() < limit for rows in iterate_chunks(len(values)))


def make_inconsistency_error(name: str) -> ModelError:
    return ModelError(
        f"{name}: the model's arrays contradict each other. Download or build the file again."
    )


def check_normalization(model: BackoffModel, threads: int, log10_error: float = 0.0) -> Check:
    """Sum the distribution after every history that can occur in a sentence.

    `log10_error` is the largest change that quantization made to a stored log10 value.
    """
    levels = model.levels
    reserve_search_bytes(levels, "checking the model")
    # The number of stored values multiplied in a suffix's probability.
    factor_count = 1 if model.has_all_suffixes else model.order - 1
    quantization_error = 10 ** min(factor_count * log10_error, 30) - 1
    with np.errstate(over="ignore"):
        worst_sum = float(np.delete(convert_to_linear(levels[0].log10_probs), BOS).sum())
    worst_history, context_count = "", 1  # Start with the empty context.

    def find_worst_in_chunk(task: tuple[int, int, int]) -> tuple[int, float, list[int]]:
        length, start, stop = task
        histories = list_ngrams(levels, length, start, stop)
        is_reachable = np.logical_and.reduce(
            [*(column != EOS for column in histories), *(column != BOS for column in histories[1:])]
        )
        sums = np.where(
            is_reachable,
            _sum_distributions(levels, histories, start, _FLOAT32_SUM_ERROR + quantization_error),
            1.0,
        )
        worst_index = int(np.argmax(np.abs(sums - 1)))
        return (
            int(is_reachable.sum()),
            float(sums[worst_index]),
            [int(column[worst_index]) for column in histories],
        )

    tasks = [
        (length, start, stop)
        for length in range(1, model.order)
        for start, stop in pairwise(
            compute_balanced_bounds(levels[length].child_offsets, NGRAMS_PER_CHUNK)
        )
    ]
    with progress.track_task("Checking", len(tasks)) as advance_progress:
        for reachable_count, probability_sum, history in map_in_order(
            find_worst_in_chunk, tasks, threads
        ):
            context_count += reachable_count
            if abs(probability_sum - 1) > abs(worst_sum - 1):
                worst_sum, worst_history = probability_sum, model.vocabulary.decode_ids(history)
            advance_progress(1)
    # The error enters both the explicit and the back-off mass.
    tolerance = TOLERANCE + 2 * quantization_error
    return Check(abs(worst_sum - 1) <= tolerance, context_count, worst_history, worst_sum)


def _sum_distributions(
    levels: list[Level], histories: list[Uint32s], start: int, relative_error: float
) -> Float64s:
    """Return each history's explicit mass plus its weighted back-off mass.

    `histories` holds, as columns, consecutive n-grams from index `start`.
    """
    history_count, level = len(histories[0]), levels[len(histories)]
    child_offsets = level.child_offsets[start : start + history_count + 1]
    children = slice(int(child_offsets[0]), int(child_offsets[-1]))
    parents, words = (
        compute_parent_indices(child_offsets, children.start, children.stop),
        level.words[children],
    )
    lower_log10_probs = _score_suffixes(
        levels, [*(column[parents] for column in histories[1:]), words]
    )
    explicit_mass = np.bincount(
        parents, convert_to_linear(level.log10_probs[children]) * (words != BOS), history_count
    )
    backoff_mass = 1 - np.bincount(
        parents, convert_to_linear(lower_log10_probs) * (words != BOS), history_count
    )
    weights = convert_to_linear(
        levels[len(histories) - 1].log10_backoffs[start : start + history_count]
    )
    with np.errstate(invalid="ignore", over="ignore"):  # A weight may be too large for a float.
        errors = explicit_mass + backoff_mass * weights - 1
        # A large weight magnifies the error in `backoff_mass`.
        allowed_errors = relative_error * np.maximum(weights - 1, 0)
        sums = 1 + errors - np.clip(errors, -allowed_errors, allowed_errors)
    return np.where(np.isnan(sums), np.inf, sums)


def _score_suffixes(levels: list[Level], columns: list[Uint32s]) -> Float64s:
    """Return the n-grams' log10 probabilities. Most are stored, and need only a lookup."""
    nodes = find_ngrams(levels, columns)
    is_missing = nodes == MISSING
    log10_probs = np.empty(len(nodes))
    log10_probs[~is_missing] = levels[len(columns) - 1].log10_probs[nodes[~is_missing]]
    if is_missing.any():
        missing_columns = [column[is_missing] for column in columns]
        log10_probs[is_missing] = score_ngrams(levels, missing_columns, as_kenlm=False)
    return log10_probs


def are_valid_offsets(offsets: Uint32s | Int64s, item_count: int) -> bool:
    """Return whether `offsets` rises from 0 to `item_count` without decreasing."""
    return bool(offsets[0] == 0 and offsets[-1] == item_count) and all(
        (offsets[1:][rows] >= offsets[rows]).all() for rows in iterate_chunks(len(offsets) - 1)
    )
