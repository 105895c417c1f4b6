"""pass@k, the chance that one of k attempts succeeds, and pass^k, the chance that all k do.

Each is estimated without bias from an item's n >= k repeats, c of which succeed: pass@k as
1 - C(n - c, k) / C(n, k) (Chen et al. 2021), and pass^k as C(c, k) / C(n, k) (Yao et al. 2024).
"""

import math

import numpy as np

from tallygram.errors import TextError, emit_warning, format_quantity, validate_integer
from tallygram.evaluation.metrics.means import build_mean_measurement, describe_logs
from tallygram.evaluation.metrics.measurement import Measurement, MetricOptions
from tallygram.evaluation.readers.aligned_inputs import AlignedInputs
from tallygram.evaluation.readers.items import Items
from tallygram.evaluation.readers.logs.selection import resolve_logs
from tallygram.evaluation.readers.repeats import RepeatReducer, index_items, replace_repeats
from tallygram.evaluation.readers.request import EvaluationRequest
from tallygram.kernels.arrays import Array
from tallygram.stats.sufficient_statistics import PADDED_PROPORTION

_SUCCESS_TOLERANCE = 1e-6  # A score this close to 1 is a success, as in tau-bench.


def measure_pass_rate(
    metric: str, request: EvaluationRequest, options: MetricOptions
) -> Measurement:
    """Compute each item's estimate for `pass-at-k` or `pass-all-k`."""
    k = 1 if options.k is None else validate_integer("k", options.k, 1)
    reducer = _PassRateReducer(k, requires_all=metric == "pass-all-k")
    logs = resolve_logs(request, options.threads)
    inputs = AlignedInputs(logs.request, "number", repeat_reducer=reducer)
    measurement = describe_logs(build_mean_measurement(inputs, bounds=(0, 1)), logs)
    if reducer.partial_score_count:
        emit_warning(
            f"{metric} counts only a score of 1 as a success, so "
            f"{format_quantity(reducer.partial_score_count, 'score')} between 0 and 1 count as "
            "failures. Use the metric mean for partial credit."
        )
    return measurement._replace(
        title=f"pass^{k}" if reducer.requires_all else f"pass@{k}",
        formula=PADDED_PROPORTION,
        settings={**measurement.settings, "k": k},
        higher_is_better=True,
    )


class _PassRateReducer(RepeatReducer):
    """Reduces each item's repeats to its estimate of pass@k or, if `requires_all`, of pass^k."""

    def __init__(self, k: int, requires_all: bool) -> None:
        super().__init__()
        self.min_repeat_count, self.requires_all = k, requires_all
        self.partial_score_count = 0

    def reduce_repeats(self, items: Items, scores: Array) -> Items:
        k = self.min_repeat_count
        if not (is_valid := (scores >= 0) & (scores <= 1 + _SUCCESS_TOLERANCE)).all():
            raise items.make_error(
                int(is_valid.argmin()),
                "is not from 0 to 1. Use 1 for a success and 0 for a failure.",
            )
        is_success = scores >= 1 - _SUCCESS_TOLERANCE
        self.partial_score_count += int(np.count_nonzero(scores[~is_success]))
        item_indices = index_items(items)
        repeat_counts = np.bincount(item_indices)
        if repeat_counts.min() < k:
            remedy = f"Pass --k {repeat_counts.min()}"
            if repeat_counts.max() >= k:
                remedy += ", or --missing common to exclude those items"
            elif repeat_counts.max() == 1:
                remedy += ", or --id with the column that is equal for an item's repeats"
            raise TextError(
                f"{items.source}: k={k} needs {k} repeats of each item, but "
                f"{np.count_nonzero(repeat_counts < k):,} of {len(repeat_counts):,} items have "
                f"fewer. {remedy}."
            )
        # The repeats from which all k are drawn: successes for pass^k, failures for 1 - pass@k.
        subset_sizes = np.bincount(item_indices, is_success == self.requires_all).astype(np.int64)
        pairs, pair_indices = np.unique([subset_sizes, repeat_counts], axis=1, return_inverse=True)
        chances = np.array([math.comb(size, k) / math.comb(n, k) for size, n in pairs.T.tolist()])
        estimates = chances if self.requires_all else 1 - chances
        return replace_repeats(items, item_indices, estimates[pair_indices.reshape(-1)])
