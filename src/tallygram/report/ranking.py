"""The HTML report of `compare --report`."""

import math
from collections.abc import Callable
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from tallygram.lm.comparison.results import OrderSummary, Ranking, RankingEntry
from tallygram.lm.training.methods.registry import METHODS
from tallygram.report import comparison_tables
from tallygram.report.page import create_figure, write_page
from tallygram.stats.frequencies import CountsOfCounts, average_type_counts, fit_good_turing_line

_FIGURE_WIDTH = 9.3  # Inches.
_MAX_BAR_COUNT = 24
_MAX_PANEL_COUNT = 6
_MAX_SHADED_BITS = 20  # The surprisal at which a word's background colour is darkest.
# For each of `METHODS`, an index into Matplotlib's tab20 colormap. The last method is blue.
_PALETTE = [*range(2, 20, 2), 1, 5, 0]
_METHOD_COLORS = {
    name: matplotlib.colormaps["tab20"](i) for name, i in zip(METHODS, _PALETTE, strict=True)
}


type _DrawPanel = Callable[[Axes, OrderSummary], None]


def write_ranking(path: str, ranking: Ranking) -> None:
    """Write the tables and figures of `ranking` to `path` as one HTML page."""
    finite_entries = [entry for entry in ranking.entries if math.isfinite(entry.perplexity)]
    orders = [order for order in ranking.counts.orders if order.total] if ranking.counts else []
    has_several_orders = ranking.counts and len({entry.order for entry in finite_entries}) > 1
    write_page(
        path,
        "ranking.html",
        ranking=ranking,
        format_ranking_rows=comparison_tables.format_ranking_rows,
        describe_ranking_method=comparison_tables.describe_ranking_method,
        format_bin_rows=comparison_tables.format_bin_rows,
        describe_bin_method=comparison_tables.describe_bin_method,
        format_r_star_rows=comparison_tables.format_r_star_rows,
        orders=orders,
        interval_figure=_plot_intervals(finite_entries[:_MAX_BAR_COUNT], ranking.confidence)
        if finite_entries
        else None,
        bar_count=min(len(finite_entries), _MAX_BAR_COUNT),
        order_figure=_plot_by_order(finite_entries) if has_several_orders else None,
        counts_of_counts_figure=_plot_order_panels(orders, _draw_counts_of_counts, "r", "N_r")
        if orders
        else None,
        r_star_figure=_plot_order_panels(orders, _draw_r_star, "r", "r*") if orders else None,
        darkest_bits=_MAX_SHADED_BITS,
    )


def _plot_intervals(entries: list[RankingEntry], confidence: float) -> Figure:
    """Plot a horizontal error bar for each entry, with the best at the top."""
    with create_figure(_FIGURE_WIDTH, 0.9 + 0.22 * len(entries)) as figure:
        axes = figure.subplots()
        for row, entry in enumerate(entries):
            color = _METHOD_COLORS.get(entry.method or "", "C0")
            low, high = entry.interval or (entry.perplexity, entry.perplexity)
            axes.plot([low, min(high, 100 * entry.perplexity)], [row, row], "|-", color=color)
            axes.plot(entry.perplexity, row, "o", color=color)
        axes.set_yticks(range(len(entries)), [entry.name[-40:] for entry in entries])
        axes.set_ylim(len(entries) - 0.4, -0.6)
        if entries[-1].perplexity > 4 * entries[0].perplexity:
            axes.set_xscale("log")
            _set_decimal_ticks(axes.xaxis)
        axes.set_xlabel(f"perplexity, with its {100 * confidence:g}% interval")
        axes.grid(axis="x", color="0.92")
    return figure


def _plot_by_order(entries: list[RankingEntry]) -> Figure:
    """Plot perplexity against order. If the range is wide, a second panel zooms in on the best."""
    best_perplexity = entries[0].perplexity
    with create_figure(_FIGURE_WIDTH) as figure:
        panel_count = 2 if entries[-1].perplexity > 4 * best_perplexity else 1
        panels = figure.subplots(1, panel_count, squeeze=False)[0]
        for method in dict.fromkeys(entry.method or "" for entry in entries):
            points = sorted(
                (entry.order, entry.perplexity) for entry in entries if entry.method == method
            )
            for axes in panels:
                axes.plot(
                    *zip(*points, strict=True),
                    "o-",
                    markersize=4,
                    color=_METHOD_COLORS[method],
                    label=method,
                )
        for axes in panels:
            axes.set(xlabel="order", xticks=sorted({entry.order for entry in entries}))
        panels[0].set_ylabel("perplexity")
        if len(panels) > 1:
            panels[0].set_yscale("log")
            _set_decimal_ticks(panels[0].yaxis)
            panels[1].set_ylim(0.96 * best_perplexity, 1.5 * best_perplexity)
            panels[1].set_title("near the best", fontsize=10)
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper")
    return figure


def _plot_order_panels(
    orders: list[OrderSummary], draw: _DrawPanel, x_label: str, y_label: str
) -> Figure:
    """Plot a grid with one panel per order, each drawn by `draw`, and a shared legend."""
    orders = orders[:_MAX_PANEL_COUNT]
    column_count = min(len(orders), 3)
    row_count = math.ceil(len(orders) / column_count)
    with create_figure(_FIGURE_WIDTH, 0.9 + 2.5 * row_count) as figure:
        legend_handles: dict[str, Artist] = {}
        for panel_index, order in enumerate(orders):
            axes = figure.add_subplot(row_count, column_count, panel_index + 1)
            draw(axes, order)
            axes.set_title(f"order {order.order}", fontsize=10)
            axes.set(xlabel=x_label, ylabel="" if panel_index % column_count else y_label)
            lines, labels = axes.get_legend_handles_labels()
            legend_handles |= dict(zip(labels, lines, strict=True))
        figure.legend(
            legend_handles.values(), list(legend_handles), loc="outside lower center", ncols=4
        )
    return figure


def _draw_counts_of_counts(axes: Axes, order: OrderSummary) -> None:
    """Draw N_r, the number of n-gram types with count r, and the Simple Good-Turing fit."""
    table = CountsOfCounts(*np.array(list(order.counts_of_counts.items())).T)
    plotted_indices = np.unique(np.geomspace(1, len(table.r), 150).round().astype(int)) - 1
    axes.loglog(
        table.r[plotted_indices],
        table.type_counts[plotted_indices],
        ".",
        markersize=3,
        color="0.7",
        label="N_r",
    )
    if line := fit_good_turing_line(table):
        averaged, r_range = average_type_counts(table)[plotted_indices], table.r[[0, -1]]
        axes.loglog(
            table.r[plotted_indices],
            averaged,
            ".",
            markersize=3,
            color="C0",
            label="averaged over gaps",
        )
        intercept, slope = line[:2]
        fitted = np.exp(intercept + slope * np.log(r_range))
        axes.loglog(r_range, fitted, color="C3", linewidth=1, label="Good-Turing fit")
        axes.text(0.97, 0.92, f"slope {slope:.2f}", ha="right", transform=axes.transAxes)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(numticks=4))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.minorticks_off()


def _draw_r_star(axes: Axes, order: OrderSummary) -> None:
    """Draw each estimator's adjusted count r* against the training count r."""
    for name, values in order.r_star.items():
        style: dict[str, Any] = {
            "color": _METHOD_COLORS.get(name, "black"),
            "label": name,
            "linewidth": 1,
        }
        # For unigrams, r = 0 is `<unk>` alone, which represents all unseen words.
        counts = [r for r in values if r or order.order > 1]
        axes.plot(counts, [values[r] for r in counts], "-" if name in METHODS else "x", **style)
    axes.locator_params(integer=True, nbins=5)


def _set_decimal_ticks(axis: Axis) -> None:
    """Label a logarithmic axis at 1, 2 and 5 times each power of ten, without exponents."""
    axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axis.set_minor_formatter(NullFormatter())
