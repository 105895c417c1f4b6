"""Pearson's correlation between a gold standard's numbers and a system's."""

import numpy as np

from tallygram.errors import TextError
from tallygram.evaluation.metrics.measurement import Measurement, MetricOptions, SystemStatistics
from tallygram.evaluation.readers.aligned_inputs import AlignedInputs
from tallygram.evaluation.readers.items import Items
from tallygram.evaluation.readers.numbers import read_numbers
from tallygram.evaluation.readers.request import EvaluationRequest
from tallygram.kernels.arrays import Array
from tallygram.stats.correlations import PEARSON
from tallygram.stats.sufficient_statistics import SufficientStatistics


def measure_pearson(metric: str, request: EvaluationRequest, options: MetricOptions) -> Measurement:
    """Compute each system's per-item terms of Pearson's correlation with the gold standard."""
    sources, systems = AlignedInputs(request, "number"), {}
    gold = _read_standardized(sources.gold)
    for name, items in sources.iterate_outputs():
        output = _read_standardized(items)
        columns = [np.ones(len(gold)), gold, output, gold**2, output**2, gold * output]
        systems[name] = SystemStatistics(
            SufficientStatistics.from_columns(columns),
            details={},
            output=items.values if options.keeps_items else None,
        )
    return Measurement(
        "Pearson correlation",
        PEARSON,
        systems,
        sources.read_groups(),
        {"format": sources.first_format},
        items=sources.gold,
        count_names=(
            "items",
            "gold_z",
            "output_z",
            "gold_z_squared",
            "output_z_squared",
            "product",
        ),
        has_item_scores=False,
    )


def _read_standardized(items: Items) -> Array:
    """Return the numbers with mean 0 and variance 1.

    This leaves the correlation unchanged and keeps its sums precise. It also puts all systems on
    one scale, which the permutation test needs in order to swap their outputs.
    """
    numbers = read_numbers(items)
    if (is_blank := np.isnan(numbers)).any():
        raise items.make_error(int(is_blank.argmax()), "is blank. Every item must have a number.")
    if not np.ptp(numbers):
        raise TextError(
            f"{items.source}: every number is {numbers[0]:g}, so the correlation is undefined. "
            "At least two distinct values are required."
        )
    deviations = (numbers - numbers.mean()) / np.ptp(numbers)
    return np.asarray(deviations / deviations.std())
