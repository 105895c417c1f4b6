"""Count pruning: an n-gram is removed if its raw count is at most its order's threshold."""

from collections.abc import Iterable

import numpy as np

from tallygram.errors import OptionError, validate_integer
from tallygram.kernels.arrays import Array, Mask
from tallygram.text.vocabulary import SPECIAL_WORDS


def validate_thresholds(prune: int | Iterable[int] | None, order: int) -> list[int]:
    """Validate the `prune` option, and return one non-decreasing threshold per order."""
    value_list = expand_per_order("pruning thresholds", 0 if prune is None else prune, order)
    thresholds = [validate_integer("A pruning threshold", value, 0) for value in value_list]
    if thresholds != sorted(thresholds):
        raise OptionError(
            f"The pruning thresholds {' '.join(map(str, thresholds))} decrease, which would keep "
            "n-grams without their prefixes. Pass them in non-decreasing order."
        )
    return thresholds


def expand_per_order(description: str, values: int | Iterable[int], order: int) -> list[int]:
    """Return one value per order, repeating the last of `values` as needed."""
    value_list = list(values) if isinstance(values, Iterable) else [values]
    if not 1 <= len(value_list) <= order:
        raise OptionError(
            f"Got {len(value_list)} {description} for order {order}. Pass 1 to {order} values."
        )
    return value_list + value_list[-1:] * (order - len(value_list))


def compute_kept_word_mask(counts: Array, threshold: int, keep_all_words: bool) -> Mask | None:
    """Return the mask of words to keep, or None to keep all. Special words are always kept."""
    if keep_all_words or not threshold:
        return None
    keep_mask = compute_frequent_mask(counts, threshold)
    keep_mask[: len(SPECIAL_WORDS)] = True
    return keep_mask


def compute_frequent_mask(counts: Array, threshold: int) -> Mask:
    """Return `counts > threshold`, also for a threshold that the dtype cannot represent."""
    keep_mask: Mask = counts > min(threshold, np.iinfo(counts.dtype).max)
    return keep_mask
