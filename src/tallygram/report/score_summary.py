"""The HTML page of `filter --summary`."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from tallygram.corpus.filtering.rules import count_by_reason
from tallygram.corpus.filtering.summary import GroupSummary, ScoreSummary
from tallygram.kernels.arrays import Float64s
from tallygram.report.figures import ReportFigure
from tallygram.report.layout import format_fixed, format_percent, replace_unprintable
from tallygram.report.page import write_page

_BIN_COUNT = 60


def write_summary_report(path: str, summary: ScoreSummary, field_name: str) -> None:
    """Write a histogram of the scores `field_name`, their quantiles and the sample documents."""
    finite_scores = summary.scores[np.isfinite(summary.scores)]
    histogram = ReportFigure(
        f"Distribution of {field_name}",
        "The documents that have a finite score and pass the rules.",
        field_name,
        "documents",
        lambda axes: _draw_histogram(axes, finite_scores),
    )
    write_page(
        path,
        "score_summary.html",
        field_name=field_name,
        counts=summary.counts,
        ranked_count=len(summary.scores),
        reason_counts=list(count_by_reason(summary.counts.reason_counts).items()),
        histogram=histogram if len(finite_scores) else None,
        quantiles=summary.quantiles,
        groups=_sort_by_median(summary.groups),
        format_score=lambda score: format_fixed(score, 1),
        format_percent=format_percent,
        clean=replace_unprintable,
    )


def _sort_by_median(groups: Sequence[GroupSummary]) -> list[GroupSummary]:
    """Return the groups that have scores, lowest median first."""
    return sorted(
        (group for group in groups if group.quantiles),
        key=lambda group: next(row.score for row in group.quantiles if row.quantile == 0.5),
    )


def _draw_histogram(axes: Axes, sorted_scores: Float64s) -> None:
    """Use a logarithmic axis if the scores are at least 1 and span an order of magnitude."""
    low, high = sorted_scores[0], sorted_scores[-1]
    is_logarithmic = low >= 1 and high > 10 * low
    edges = np.geomspace(low, high, _BIN_COUNT + 1) if is_logarithmic else _BIN_COUNT
    axes.stairs(*np.histogram(sorted_scores, edges), fill=True)
    if is_logarithmic:
        axes.set_xscale("log")
        # The default labels are math text, which the report style does not parse.
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.xaxis.set_minor_formatter("")
