"""User-defined metrics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tallygram.errors import OptionError, TextError
from tallygram.evaluation.metrics.means import validate_bounds
from tallygram.evaluation.metrics.measurement import Measurement, MetricOptions, SystemStatistics
from tallygram.evaluation.readers.aligned_inputs import AlignedInputs
from tallygram.evaluation.readers.items import Items
from tallygram.evaluation.readers.request import EvaluationRequest
from tallygram.kernels.arrays import Array
from tallygram.stats.sufficient_statistics import Formula, SufficientStatistics


@dataclass(frozen=True)
class Metric:
    """A user-defined metric for `evaluate`: a function of counts that are summed over the items.

    Attributes:
        name: The metric's name in results.
        score: Maps the array of summed counts to the score.
        count: Maps a gold item and an output item to that item's counts. If None, there is no
            gold standard, and each system is a sequence of rows of counts.
        bounds: The lowest and highest possible scores.
        higher_is_better: The direction of the score, or None if it has none.
        vectorized: Whether `score` accepts a batch of sums, of shape (counts, resamples).

    Examples:
        >>> from tallygram import evaluate
        >>> length_ratio = Metric(
        ...     "length ratio",
        ...     score=lambda sums: sums[0] / sums[1],
        ...     count=lambda gold, output: (len(output), len(gold)),
        ... )
        >>> evaluate(length_ratio, ["abcd", "ef"], ["ab", "e"]).systems[0].score
        0.5
    """

    name: str
    score: Callable[[Array], Any]
    count: Callable[[Any, Any], Sequence[float] | float] | None = None
    bounds: tuple[float, float] | None = None
    higher_is_better: bool | None = True
    vectorized: bool = False


def measure_custom(
    metric: Metric, request: EvaluationRequest, options: MetricOptions
) -> Measurement:
    """Compute each system's counts for a user-defined metric."""

    def compute_scores(sums: Array) -> Array:
        if metric.vectorized:
            return np.asarray(metric.score(sums), np.float64)
        distinct_sums, inverse_indices = np.unique(sums.T, axis=0, return_inverse=True)
        return np.array([float(metric.score(row)) for row in distinct_sums])[
            inverse_indices.reshape(-1)
        ]

    formula = Formula(compute_scores, *validate_bounds(metric.bounds))
    sources, systems = (
        AlignedInputs(request, "text" if metric.count else "counts"),
        dict[str, SystemStatistics](),
    )
    for name, items in sources.iterate_outputs():
        output = items.values if metric.count and options.keeps_items else None
        if metric.count:
            items = items._replace(
                values=list(map(metric.count, sources.gold.values, items.values, strict=True))
            )
        statistics = SufficientStatistics.from_columns(_convert_counts(items))
        if any(
            len(other.statistics.values) != len(statistics.values) for other in systems.values()
        ):
            raise TextError(
                f"{items.source}: each item has {len(statistics.values)} counts, unlike those of "
                "an earlier system. Every system must have the same number of counts per item."
            )
        value = formula.score_sums(statistics.compute_sums()[..., None])
        if value.shape != (1,) or not formula.low <= value[0] <= formula.high:
            raise OptionError(
                f"{metric.name} gives {value.squeeze()} for {name}. Metric.score must return "
                f"one number, within its bounds of {formula.low:g} and {formula.high:g}."
            )
        systems[name] = SystemStatistics(
            statistics, {"sums": statistics.compute_sums()[:, 0].tolist()}, output=output
        )
    return Measurement(
        metric.name,
        formula,
        systems,
        sources.read_groups(),
        {},
        "item",
        metric.higher_is_better,
        items=sources.gold,
    )


def _convert_counts(items: Items) -> Array:
    """Return the items' counts as float64, shaped (counts, items)."""

    def is_valid(rows: Any) -> bool:
        try:
            array = np.array(rows, np.float64)
        except TypeError, ValueError:
            return False
        return array.ndim <= 2 and array.size > 0 and bool(np.isfinite(array).all())

    if not is_valid(items.values):
        index = next(
            i for i, row in enumerate(items.values) if not is_valid([items.values[0], row])
        )
        raise items.make_error(
            index, "is not a row of counts. Every item must have the same number of finite values."
        )
    return np.array(items.values, np.float64).reshape(len(items.values), -1).T
