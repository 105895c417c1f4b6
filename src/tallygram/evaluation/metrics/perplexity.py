"""Perplexity from any model's log probabilities."""

import math
from typing import Any

import numpy as np

from tallygram.errors import OptionError, TextError, format_quantity
from tallygram.evaluation.metrics.measurement import Measurement, MetricOptions, SystemStatistics
from tallygram.evaluation.readers.aligned_inputs import AlignedInputs
from tallygram.evaluation.readers.items import Items
from tallygram.evaluation.readers.log_probs import LogProbRecord
from tallygram.evaluation.readers.numbers import parse_number
from tallygram.evaluation.readers.request import EvaluationRequest
from tallygram.kernels.arrays import Array
from tallygram.lm.scoring import perplexity as scoring
from tallygram.stats.arguments import MAX_COUNT
from tallygram.stats.ratio import RatioSums
from tallygram.stats.sufficient_statistics import (
    Formula,
    Interval,
    SufficientStatistics,
    compute_ratio,
)

_ROUNDING_TOLERANCE = 1e-4  # A log probability may exceed 0 by this much.
_MAX_MEDIAN_TOKEN_LOSS = 8  # A higher median -log10 probability suggests sentence totals.


def measure_perplexity(
    metric: str, request: EvaluationRequest, options: MetricOptions
) -> Measurement:
    """Read each system's per-sentence losses and token counts, and check they are comparable."""
    base = None if options.log_base is None else _parse_log_base(options.log_base)
    sources, systems = AlignedInputs(request, "log-prob"), {}
    first_token_counts: Array | None = None
    first_oov_counts: Array | None = None
    for name, items in sources.iterate_outputs():
        losses, token_counts = _read_losses(items, base)
        oov_counts = _read_oov_counts(items)
        if first_token_counts is None:
            first_token_counts, first_oov_counts = token_counts, oov_counts
        if not token_counts.any():
            raise TextError(f"{items.source}: there are no tokens. Expected log probabilities.")
        if len(differing_indices := np.flatnonzero(token_counts != first_token_counts)):
            index = differing_indices[0]
            raise TextError(
                f"{items.format_location(index)}: the sentence has "
                f"{format_quantity(int(token_counts[index]), 'token')}, but "
                f"{first_token_counts[index]:.0f} at {sources.gold.format_location(index)}. "
                "Perplexities are comparable only over the same tokens: use the same token count "
                "for both, such as the word count."
            )
        _validate_vocabularies(sources.gold, first_oov_counts, items, oov_counts)
        details = {
            "tokens": int(token_counts.sum()),
            "oov": None if oov_counts is None else int(oov_counts.sum()),
            "log10_prob": -float(losses.sum()),
            "zero_probability_sentences": int(np.isinf(losses).sum()),
        }
        systems[name] = SystemStatistics(
            SufficientStatistics.from_columns([losses, token_counts]), details
        )
    settings = {"format": sources.first_format} | ({"log_base": options.log_base} if base else {})
    blank_count = len(token_counts) - int(np.count_nonzero(token_counts))
    return Measurement(
        "perplexity",
        PERPLEXITY,
        systems,
        sources.read_groups(),
        settings,
        unit="sentence",
        higher_is_better=False,
        blank_line_count=blank_count,
        items=sources.gold,
        count_names=("negative_log10_prob", "tokens"),
    )


def _read_oov_counts(items: Items) -> Array | None:
    """Return each sentence's OOV count, or None if the input has no such column."""
    cells = [value.oov if isinstance(value, LogProbRecord) else None for value in items.values]
    if all(cell is None for cell in cells):
        return None
    counts = np.array(
        [
            sum(map(parse_number, cell)) if isinstance(cell, list) else parse_number(cell)
            for cell in cells
        ]
    )
    is_count = (counts >= 0) & (counts <= MAX_COUNT) & (counts == counts.round())
    if len(invalid_indices := np.flatnonzero(~is_count)):
        raise TextError(
            f"{items.format_location(invalid_indices[0])}: {cells[invalid_indices[0]]!r:.60} is "
            "not a number of unknown words. oov must be a non-negative integer in every row."
        )
    return counts


def _validate_vocabularies(
    first_items: Items, first_oov_counts: Array | None, items: Items, oov_counts: Array | None
) -> None:
    """Raise if the OOV counts differ: a smaller vocabulary would lower perplexity unfairly."""
    zeros = np.zeros(len(items.values))
    counts = zeros if oov_counts is None else oov_counts
    first_counts = zeros if first_oov_counts is None else first_oov_counts
    if not len(differing_indices := np.flatnonzero(counts != first_counts)):
        return
    index = differing_indices[0]
    remedy = "Use `tallygram compare A B --test TEXT` on the models, which corrects for that."
    if oov_counts is None or first_oov_counts is None:
        with_oov, without_oov = (first_items, items) if oov_counts is None else (items, first_items)
        raise TextError(
            f"{with_oov.format_location(index)}: the sentence has unknown words, and "
            f"{without_oov.source} has no oov column to compare their count with. Perplexities "
            f"are not comparable across vocabularies. {remedy} If the vocabulary is the same, add "
            "an oov column to both."
        )
    raise TextError(
        f"{items.format_location(index)}: the sentence has "
        f"{format_quantity(int(counts[index]), 'unknown word')}, but {first_counts[index]:.0f} at "
        f"{first_items.format_location(index)}. So the vocabularies differ, and perplexity would "
        f"favour the smaller. {remedy}"
    )


def _read_losses(items: Items, base: float | None) -> Array:
    """Return each sentence's negative log10 probability and token count, shaped (2, sentences)."""
    header_base = items.values[0].base if isinstance(items.values[0], LogProbRecord) else None
    if not (base := header_base or base):
        raise OptionError(
            f"{items.source}: the base of the logarithms is not specified. "
            "Pass --log-base e, 2 or 10."
        )
    rows = np.empty((len(items.values), 2))
    has_token_counts = has_lists = False
    for index, value in enumerate(items.values):
        cell, count_cell = value[:2] if isinstance(value, LogProbRecord) else (value, None)
        has_token_counts |= count_cell is not None
        has_lists |= isinstance(cell, list | tuple | np.ndarray)
        log_probs = _parse_log_probs(cell, items.allows_decimal_commas, count_cell is not None)
        total = sum(log_probs)
        token_count = len(log_probs) if count_cell is None else parse_number(count_cell)
        is_count = 0 <= token_count <= MAX_COUNT and token_count % 1 == 0
        if math.isnan(total) or not is_count or (token_count and not log_probs):
            problem = (
                f"{cell!r:.60} with {count_cell!r:.20} tokens" if count_cell else f"{cell!r:.60}"
            )
            raise TextError(
                f"{items.format_location(index)}: cannot read {problem} as log probabilities. "
                "Expected one number per token, separated by spaces."
            )
        if max(log_probs, default=0) > _ROUNDING_TOLERANCE:
            raise TextError(
                f"{items.format_location(index)}: {max(log_probs):g} is above 0, so it is not a "
                "log probability. If these are losses, negate them."
            )
        rows[index] = (-total * math.log10(base), token_count) if token_count else (0, 0)
    # One-element lists are taken as single tokens, unless the median probability is below 1e-8.
    resembles_totals = len(rows) > 1 and _MAX_MEDIAN_TOKEN_LOSS < np.median(rows[:, 0]) < math.inf
    if rows[:, 1].max() == 1 and not has_token_counts and (resembles_totals or not has_lists):
        raise TextError(
            f"{items.format_location(0)}: each item is one number, which may score a "
            "sentence or a single token. Pass a table with the columns log_prob and tokens: "
            "each sentence's number of tokens, or 1 in every row if these really are single "
            "tokens."
        )
    return rows.T


def _parse_log_probs(cell: Any, decimal_commas: bool, may_be_total: bool) -> list[float]:
    """Parse a cell as token log probabilities or, if `may_be_total`, as one sentence total."""
    if isinstance(cell, str):
        if may_be_total and not math.isnan(total := parse_number(cell, decimal_commas)):
            return [total]
        cell = (cell.replace(",", ".") if decimal_commas else cell.replace(", ", " ")).split()
    elif cell is None:  # JSON has no infinity, so -inf is written as null.
        return [-math.inf]
    try:
        return list(map(float, cell))
    except TypeError, ValueError, OverflowError:
        values = cell if isinstance(cell, list | tuple) else [cell]
        return list(map(parse_number, values))


def _parse_log_base(base: float | str) -> float:
    value = math.e if str(base).lower() == "e" else parse_number(base)
    if not 1 < value < math.inf:
        raise OptionError(f"log_base must be e or a number above 1, like 2 or 10, got {base!r}.")
    return value


def _compute_interval(statistics: SufficientStatistics, confidence: float) -> Interval:
    """Return the same confidence interval as the `perplexity` command."""
    losses, tokens = statistics.values
    if np.isinf(losses).any():
        note = "A token has probability zero, so perplexity is infinite and has no interval."
        return Interval(None, "none", note)
    sums = scoring.PerplexitySums(
        RatioSums.from_arrays(losses, tokens), statistics.unit_count, 0.0, 0, 0
    )
    result = scoring.summarize_perplexity([sums], confidence, "")
    return Interval(
        result.interval, result.interval_method if result.interval else "none", result.note
    )


PERPLEXITY = Formula(
    lambda sums: 10 ** compute_ratio(sums), 1.0, compute_interval=_compute_interval
)
