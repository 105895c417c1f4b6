"""Figures of rates, and of scores with error bars."""

import functools
import io
import math
import warnings
from collections.abc import Callable, Sequence
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tallygram.errors import OptionError
from tallygram.kernels.arrays import Array
from tallygram.report.layout import ReportLayout, elide_text, format_percent, replace_unprintable
from tallygram.report.page import create_figure, write_page
from tallygram.stats import binomial, proportions

_BLUE, _ORANGE, _GREEN, _GREY = "#0072b2", "#d55e00", "#009e73", "#6b747c"
_MAX_LABEL_LENGTH = 45  # Characters.
# To fit one page as its row count grows, an error bar plot uses a smaller font, then two panels,
# and finally labels only some of the rows.
_MAX_FIGURE_HEIGHT, _AXIS_HEIGHT, _MAX_ROW_HEIGHT = 9.5, 0.9, 0.36  # Inches.
_MAX_PANEL_ROW_COUNT = 100
_MAX_TWO_PANEL_LABEL_LENGTH = 35


class ReportFigure(NamedTuple):
    """A captioned plot, which is drawn when it is rendered."""

    title: str
    caption: str
    x_label: str
    y_label: str
    draw: Callable[[Axes], None]
    legend_column_count: int = 0  # 0 for no legend.
    height: float = 3.4  # In inches.
    # If not empty, these replace `draw` on a new figure, and each draws one side-by-side panel.
    panel_draw_functions: Sequence[Callable[[Axes], None]] = ()

    def render(self, ax: Axes | None = None) -> Figure:
        """Draw on `ax`, or else on a new figure in the report style, and return the figure."""
        if ax is not None:
            if not isinstance(ax, Axes):
                raise OptionError(f"ax must be a Matplotlib Axes, got {type(ax).__name__}.")
            self._draw_with_labels(ax, self.draw)
            # Names may contain dollar signs, which the caller's style would parse as math.
            ax.xaxis.label.set_parse_math(False)
            if self.legend_column_count:
                ax.legend()
            root_figure = ax.get_figure(root=True)
            assert root_figure is not None
            return root_figure
        with create_figure(height=self.height) as figure:
            # A notebook displays a figure made without pyplot only if it has this method.
            figure._repr_png_ = functools.partial(_render_png, figure)  # type: ignore[attr-defined]
            draw_functions = self.panel_draw_functions or [self.draw]
            (panels,) = figure.subplots(1, len(draw_functions), squeeze=False, sharex=True)
            for axes, draw in zip(panels, draw_functions, strict=True):
                self._draw_with_labels(axes, draw)
            if self.legend_column_count:
                figure.legend(loc="outside upper center", ncols=self.legend_column_count)
        return figure

    def _draw_with_labels(self, axes: Axes, draw: Callable[[Axes], None]) -> None:
        axes.set(xlabel=self.x_label, ylabel=self.y_label)
        draw(axes)


class ErrorBar(NamedTuple):
    """A point estimate with its confidence limits. A highlighted point is filled and blue."""

    label: str
    value: float
    limits: tuple[float, float] | None
    is_highlighted: bool = True
    annotation: str = ""  # Text to the right of the plot.


def write_report(
    path: str,
    layout: ReportLayout,
    report_figures: Sequence[ReportFigure],
    sections: Sequence[ReportLayout],
) -> None:
    """Write the content of `layout`, the figures and further `sections` as one HTML page."""
    with warnings.catch_warnings():
        # Missing glyphs do not matter, because the browser renders the text.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")
        write_page(
            path,
            "result.html",
            title=layout.title,
            tables=Markup(layout.render_html()),
            figures=report_figures,
            sections=[(section.title, Markup(section.render_html())) for section in sections],
        )


def make_posterior_figure(
    x: float, n: float, prior: tuple[float, float], estimate: float, limits: tuple[float, float]
) -> ReportFigure:
    """Return a plot of the likelihood and the Beta posterior for `x` successes in `n` trials."""
    alpha, beta = x + prior[0], n - x + prior[1]  # The posterior's parameters.
    # The x axis covers 99.98% of both the posterior and the normalized likelihood.
    plot_limits = proportions.compute_credible_interval(
        np.array([alpha, x + 1]), np.array([beta, n - x + 1]), 0.9998
    )
    rates = np.linspace(min(*plot_limits[0], limits[0]), max(*plot_limits[1], limits[1]), 402)[1:-1]
    rates = rates[(rates > 0) & (rates < 1)]

    def draw(axes: Axes) -> None:
        for label, success_exponent, failure_exponent, color, line_style in [
            ("posterior, from Beta({:g}, {:g})".format(*prior), alpha - 1, beta - 1, _ORANGE, "-"),
            ("likelihood", x, n - x, _BLUE, "--"),
        ]:
            log_densities = success_exponent * np.log(rates) + failure_exponent * np.log1p(-rates)
            axes.plot(
                rates,
                np.exp(log_densities - log_densities.max()),
                line_style,
                color=color,
                label=label,
            )
        axes.axvspan(*limits, color=_GREY, alpha=0.15, linewidth=0, label="interval")
        axes.axvline(estimate, color=_GREY, linewidth=1, label="estimate")
        axes.set_ylim(0, 1.05)

    caption = f"The likelihood and posterior density of the rate, for {x:,.0f} of {n:,.0f}."
    if prior == (1, 1):
        caption += " With a uniform prior the two curves coincide."
    return ReportFigure(
        "Likelihood and posterior",
        caption,
        "rate",
        "relative to the peak",
        draw,
        legend_column_count=4,
    )


def make_sampling_figure(n: float, rate: float, pseudocounts: tuple[float, float]) -> ReportFigure:
    """Return a plot of the estimator's sampling distribution for n, 4n and 16n trials.

    The estimator is (x + pseudocounts[0]) / (n + pseudocounts[1]).
    """

    def draw(axes: Axes) -> None:
        for sample_size, color in [(n, _BLUE), (4 * n, _ORANGE), (16 * n, _GREEN)]:
            counts, total = _select_likely_counts(sample_size, rate), sample_size + pseudocounts[1]
            density = binomial.compute_pmf(counts, sample_size, rate) * total
            marker = "." if len(counts) < 40 else ""
            label = f"{sample_size:,.0f} items"
            axes.plot(
                (counts + pseudocounts[0]) / total, density, color=color, marker=marker, label=label
            )
        axes.axvline(rate, color=_GREY, linewidth=1)
        axes.set_ylim(bottom=0)

    caption = (
        f"The sampling distribution of the estimate if the true rate is {rate:.3g}. "
        "Four times as many items halve its standard deviation."
    )
    return ReportFigure(
        "The estimate as the sample grows",
        caption,
        "estimate",
        "density",
        draw,
        legend_column_count=3,
    )


def make_coverage_figure(method: str, n: float, confidence: float) -> ReportFigure:
    """Return a plot of coverage against the true rate, for `method` and a reference method."""
    rates = (np.arange(1000) + 0.5) / 1000

    def draw(axes: Axes) -> None:
        for name, color in [("wald" if method == "exact" else "exact", _ORANGE), (method, _BLUE)]:
            coverages = proportions.compute_coverage(name, n, rates, confidence)
            title = proportions.METHODS[name].title
            axes.plot(rates, coverages, color=color, linewidth=1, label=title)
        axes.axhline(
            confidence, color=_GREY, linestyle="--", label=f"{format_percent(confidence)} nominal"
        )
        axes.set(xlim=(0, 1), ylim=(max(0, confidence - 0.2), min(1.002, confidence + 0.3)))

    caption = (
        f"The exact probability that the interval from {n:,.0f} items contains the true rate. "
        "Coverage below the range of the y axis is not shown."
    )
    return ReportFigure("Coverage", caption, "true rate", "coverage", draw, legend_column_count=3)


def make_distribution_figure(n: float, p: float, low: float, high: float) -> ReportFigure:
    """Return a bar chart of Binomial(n, p) that highlights the counts from `low` to `high`."""
    counts = _select_likely_counts(n, p)
    width = 0.8 if counts[-1] - counts[0] < len(counts) else (counts[-1] - counts[0]) / len(counts)

    def draw(axes: Axes) -> None:
        colors = np.where((counts >= low) & (counts <= high), _BLUE, "#c3c9cf")
        axes.bar(counts, binomial.compute_pmf(counts, n, p), width, color=list(colors))
        axes.locator_params(axis="x", integer=True)

    return ReportFigure(
        "The distribution", "The queried counts are highlighted.", "successes", "probability", draw
    )


def make_error_bar_figure(
    title: str,
    caption: str,
    bars: Sequence[ErrorBar],
    axis_label: str,
    mark_zero: bool,
    annotation_title: str = "",
) -> ReportFigure:
    """Return a plot with one horizontal error bar per element of `bars`, at most a page high."""
    panels: Sequence[Sequence[ErrorBar]] = [bars]
    if _MAX_PANEL_ROW_COUNT < len(bars) <= 2 * _MAX_PANEL_ROW_COUNT:
        short_bars = [
            bar._replace(label=elide_text(bar.label, _MAX_TWO_PANEL_LABEL_LENGTH)) for bar in bars
        ]
        panels = list(batched(short_bars, math.ceil(len(bars) / 2), strict=False))
    draw = functools.partial(
        _draw_error_bars, mark_zero=mark_zero, annotation_title=annotation_title
    )
    return ReportFigure(
        title,
        caption,
        replace_unprintable(axis_label),
        "",
        functools.partial(draw, bars=bars, row_count=len(bars)),
        height=min(_AXIS_HEIGHT + _MAX_ROW_HEIGHT * len(bars), _MAX_FIGURE_HEIGHT),
        panel_draw_functions=[
            functools.partial(draw, bars=panel, row_count=len(panels[0])) for panel in panels
        ],
    )


def shorten_label(name: str, name_count: int = 1) -> str:
    """Elide the middle of `name`, so that `name_count` such names fit in one axis label."""
    return replace_unprintable(elide_text(name, math.ceil(_MAX_LABEL_LENGTH / name_count)))


def _draw_error_bars(
    axes: Axes, *, bars: Sequence[ErrorBar], row_count: int, mark_zero: bool, annotation_title: str
) -> None:
    """Draw `bars` from the top of a plot with `row_count` rows."""
    label_stride = math.ceil(row_count / _MAX_PANEL_ROW_COUNT)
    max_row_height_points = 72 * (_MAX_FIGURE_HEIGHT - _AXIS_HEIGHT) / row_count
    font_size, marker_size = (
        min(10, 0.9 * max_row_height_points * label_stride),
        min(6, 0.55 * max_row_height_points),
    )
    for row, bar in enumerate(bars):
        style: dict[str, Any] = {"color": _BLUE if bar.is_highlighted else _GREY}
        style |= {"linewidth": marker_size / 4, "markeredgewidth": marker_size / 6}
        if bar.limits and math.isfinite(bar.limits[1] - bar.limits[0]):
            axes.plot(bar.limits, [row, row], marker="|", markersize=marker_size * 4 / 3, **style)
        face_color = style["color"] if bar.is_highlighted else "white"
        axes.plot(bar.value, row, "o", markerfacecolor=face_color, markersize=marker_size, **style)
    if mark_zero:
        axes.axvline(0, color=_GREY, linewidth=1, linestyle="--")
    rows, labelled_bars = range(0, len(bars), label_stride), bars[::label_stride]
    labels = [bar.label for bar in labelled_bars]
    axes.set_yticks(rows, labels, parse_math=False, fontsize=font_size)
    axes.set_ylim(row_count - 0.4, -0.6)
    if any(annotations := [bar.annotation for bar in labelled_bars]):
        for row, text in [(-1, annotation_title), *zip(rows, annotations, strict=True)]:
            axes.annotate(
                text,
                (1, max(row, -0.6)),
                xycoords=axes.get_yaxis_transform(),
                xytext=(4, 0),
                textcoords="offset points",
                verticalalignment="center" if row >= 0 else "bottom",
                fontsize=font_size,
                color=_GREY,
                annotation_clip=False,
            )
    axes.locator_params(axis="x", nbins=6 if row_count <= 50 else 4)
    axes.grid(axis="both" if row_count > 10 else "x", color="#e6e9ec", linewidth=0.6)


def _render_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def _select_likely_counts(n: float, p: float) -> Array:
    """Return up to 200 counts that span all but the extreme tails of Binomial(n, p)."""
    low, high = binomial.compute_quantile(np.array([1e-4, 1 - 1e-4]), n, p)
    return np.unique(np.linspace(max(low - 1, 0), min(high + 1, n), 200).round())
