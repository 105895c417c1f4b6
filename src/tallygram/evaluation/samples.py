"""Reading one sample of numbers, and estimating its mean and standard deviation."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

import numpy as np
from scipy import special

from tallygram.errors import OptionError, TextError
from tallygram.evaluation.metrics.means import measure_mean
from tallygram.evaluation.metrics.measurement import MetricOptions
from tallygram.evaluation.readers.request import (
    FORMATS,
    ColumnSelection,
    EvaluationRequest,
    ItemSource,
    list_columns,
    parse_conditions,
)
from tallygram.evaluation.readers.summaries import EvaluationInputSummary
from tallygram.kernels.arrays import Array
from tallygram.stats.arguments import validate_choice
from tallygram.stats.intervals import compute_score_interval
from tallygram.stats.sufficient_statistics import Interval


class SampleStatistics(TypedDict):
    """The fields of `SampleEstimate`, which documents them."""

    estimate: float
    interval: tuple[float, float]
    mean: float
    standard_deviation: float
    standard_deviation_interval: tuple[float, float]
    standard_deviation_mle: float
    standard_error: float
    size: int
    confidence: float
    interval_method: str
    note: str | None
    inputs: tuple[EvaluationInputSummary, ...]


def estimate_sample(
    sample: ItemSource,
    column: str | None,
    encoding: str,
    confidence: float,
    *,
    header: bool | None = None,
    format: str | None = None,
    id: ColumnSelection | Literal[False] | None = None,
    where: Mapping[str, object] | Sequence[str] | str | None = None,
) -> SampleStatistics:
    """Implement `estimate(sample=...)`, which documents the parameters."""
    request = EvaluationRequest(
        None,
        {"the sample": sample},
        "",
        format=format and validate_choice("format", format, FORMATS),
        system_columns=list_columns(column),
        header=header,
        encoding=encoding,
        id_columns=list_columns(id or None),
        uses_ids=id is not False,
        conditions=parse_conditions(where),
    )
    values, interval = _measure_sample(request, confidence)
    assert interval.limits is not None
    deviation = float(values.std(ddof=1)) if np.ptp(values) else 0.0
    return SampleStatistics(
        estimate=float(values.mean()),
        interval=interval.limits,
        mean=float(values.mean()),
        standard_deviation=deviation,
        standard_deviation_interval=_compute_deviation_interval(values, deviation, confidence),
        standard_deviation_mle=deviation * math.sqrt(1 - 1 / len(values)),
        standard_error=deviation / math.sqrt(len(values)),
        size=len(values),
        confidence=confidence,
        interval_method=interval.method.replace("jackknife", "Student's t"),
        note=interval.note,
        inputs=tuple(request.inputs),
    )


def _measure_sample(request: EvaluationRequest, confidence: float) -> tuple[Array, Interval]:
    """Return the values of the request's only system, and the confidence interval of their mean."""
    measurement = measure_mean("mean", request, MetricOptions())
    if len(measurement.systems) > 1:
        names = ", ".join(f"{name!r:.40}" for name in list(measurement.systems)[:20])
        raise OptionError(
            f"The table has several samples: {names}. Choose one with --column, or with --where."
        )
    statistics = next(iter(measurement.systems.values())).statistics
    values = statistics.values[0][statistics.compute_nonzero_mask()]
    if len(values) < 2:
        raise TextError(
            "sample must contain at least 2 values to estimate a standard deviation, got 1."
        )
    formula = measurement.get_formula(*measurement.systems)
    return values, compute_score_interval(formula, statistics, confidence)


def _compute_deviation_interval(
    values: Array, deviation: float, confidence: float
) -> tuple[float, float]:
    """Return the chi-square interval of a standard deviation, widened for heavy tails.

    The usual n - 1 degrees of freedom hold only for normal data. Here they are chosen so that the
    chi-square distribution has the variance that the sample variance has at the sample's kurtosis.
    The kurtosis is computed about the median, because outliers shift the mean toward themselves.
    """
    if deviation == 0:
        return 0.0, math.inf
    n, tail_probability = len(values), (1 - confidence) / 2
    kurtosis = float((((values - np.median(values)) / values.std()) ** 4).mean())
    degrees_of_freedom = 2 * n / (max(kurtosis, 3) - (n - 3) / (n - 1))
    low, high = deviation * np.sqrt(
        degrees_of_freedom
        / special.chdtri(degrees_of_freedom, [tail_probability, 1 - tail_probability])
    )
    return float(low), float(high)
