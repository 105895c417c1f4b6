"""The figures of an evaluation: scores, differences, groups and a confusion matrix."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from tallygram.evaluation.analysis_results import ConfusionMatrix
from tallygram.evaluation.scores import Comparison, SystemScore
from tallygram.report.figures import ErrorBar, ReportFigure, make_error_bar_figure, shorten_label
from tallygram.report.layout import format_percent, format_rank_interval
from tallygram.report.leaderboard import Leaderboard


def make_systems_figure(leaderboard: Leaderboard) -> ReportFigure:
    """Describe a plot of each system's score and interval, annotated with its rank interval."""
    has_ranks = leaderboard.total_system_count > 1
    bars = [
        ErrorBar(
            shorten_label(system.name),
            system.score,
            system.interval,
            annotation=format_rank_interval(system.rank_interval) if has_ranks else "",
        )
        for system in leaderboard.systems
    ]
    caption = f"{format_percent(leaderboard.confidence)} intervals."
    if has_ranks:
        caption += (
            " Systems with overlapping intervals may still differ significantly."
            " The rank intervals are on the right."
        )
    return make_error_bar_figure(
        "Systems", caption, bars, leaderboard.title, mark_zero=False, annotation_title="rank"
    )


def make_differences_figure(leaderboard: Leaderboard, pairs: Sequence[Comparison]) -> ReportFigure:
    """Describe a plot of each pair's difference and its interval."""
    bars = [
        ErrorBar(
            f"{shorten_label(pair.a, name_count=2)} − {shorten_label(pair.b, name_count=2)}",
            pair.difference,
            pair.interval,
            is_highlighted=pair.significant,
        )
        for pair in pairs
    ]
    caption = (
        f"{format_percent(leaderboard.confidence)} intervals. "
        "A filled point marks a significant difference."
    )
    axis_label = f"difference in {leaderboard.title}"
    return make_error_bar_figure("Differences", caption, bars, axis_label, mark_zero=True)


def make_groups_figure(leaderboard: Leaderboard) -> ReportFigure:
    """Describe a plot of the best system's score on each group, in descending order."""
    system = leaderboard.systems[0]
    bars = [
        ErrorBar(shorten_label(group.name), group.score, group.interval)
        for group in sorted(system.groups, key=lambda group: group.score, reverse=True)
    ]
    caption = f"The scores of {system.name}, with {leaderboard.interval_heading}s."
    return make_error_bar_figure(
        "Scores by group", caption, bars, leaderboard.title, mark_zero=False
    )


def make_confusion_figure(system: SystemScore, matrix: ConfusionMatrix) -> ReportFigure:
    """Describe a heat map of `matrix`, in which each row is shaded by its own proportions."""
    counts = np.array(matrix.counts)
    row_fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    labels = [
        "(none)" if label is None else shorten_label(label, name_count=2) for label in matrix.labels
    ]
    font_size = min(10, 130 / len(labels))

    def draw(axes: Axes) -> None:
        # The square root makes the small fractions off the diagonal visible.
        axes.pcolormesh(np.sqrt(row_fractions), cmap="Blues", vmin=0, vmax=1)
        for row, column in zip(*np.nonzero(counts), strict=True):
            axes.text(
                column + 0.5,
                row + 0.5,
                f"{counts[row, column]:,}",
                color="white" if row_fractions[row, column] > 0.4 else "black",
                fontsize=font_size,
                horizontalalignment="center",
                verticalalignment="center",
            )
        centers, rotation = np.arange(len(labels)) + 0.5, 90 if max(map(len, labels)) > 3 else 0
        axes.set_xticks(centers, labels, rotation=rotation, parse_math=False)
        axes.set_yticks(centers, labels, parse_math=False)
        axes.invert_yaxis()

    caption = f"The counts of {system.name}. A darker cell is a larger fraction of its row."
    height = min(2.5 + 0.35 * len(labels), 7.5)
    return ReportFigure("Confusion matrix", caption, "output", "reference", draw, height=height)
