"""The base class of statistical results, which prints, exports and plots them."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from tallygram.errors import OptionError
from tallygram.files.writing import validate_output_path
from tallygram.report.layout import ReportLayout
from tallygram.stats.arguments import validate_choice
lazy from tallygram.report.figures import ReportFigure, write_report
lazy from tallygram.report.latex import render_latex

type PlotKind = Literal[
    "posterior",
    "sampling",
    "coverage",
    "estimates",
    "distribution",
    "systems",
    "differences",
    "groups",
    "confusions",
]
type JsonValue = str | float | bool | list[JsonValue] | dict[str, JsonValue] | None
# A function that builds each figure, keyed by `PlotKind`. The first entry is the default figure.
type FigureFactories = Mapping[str, Callable[[], ReportFigure]]


class Result:
    """The base class of statistical results, which converts them to text, JSON and figures.

    Subclasses are frozen dataclasses, whose fields are the keys of the command's `--json` output.
    `str(result)` is Markdown, and a notebook displays a result as HTML.

    Examples:
        >>> import tallygram
        >>> isinstance(tallygram.estimate(8, 10), Result)
        True
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def layout(self) -> ReportLayout:
        """Return the format-independent content from which every text format is rendered.

        Returns:
            A named tuple of the `title`, the `tables` and the `sentences`. Each table has `rows` of
            formatted, unescaped cells, of which the first is the header.

        Examples:
            >>> import tallygram
            >>> tallygram.evaluate("accuracy", [0, 1], [0, 0]).layout().tables[0].rows[0]
            ['system', 'accuracy', '95% interval', 'correct']
        """
        raise NotImplementedError

    def _get_figure_factories(self) -> FigureFactories:
        """Return a function for each kind of figure that this result supports."""
        return {}

    def _build_report_sections(self) -> list[ReportLayout]:
        """Return the HTML report's content above the figures, then each section below them."""
        return [self.layout()]

    def to_dict(self) -> dict[str, JsonValue]:
        """Convert the fields to built-in types, recursively.

        Returns:
            The fields by name. Tuples and arrays become lists, so an interval is `[low, high]`.
            Infinities and NaN remain floats, whereas `--json` prints them as null.

        Examples:
            >>> import tallygram
            >>> tallygram.estimate(8, 10).to_dict()["estimate"]
            0.8
        """
        return {
            name: _convert_to_builtin(value) for name, value in dataclasses.asdict(self).items()
        }

    def to_markdown(self) -> str:
        """Render the result as Markdown.

        Returns:
            Pipe tables followed by explanatory sentences. Markup in names is escaped.

        Examples:
            >>> import tallygram
            >>> print(tallygram.evaluate("accuracy", [0, 1], [0, 0]).to_markdown().split("\\n")[0])
            | system | accuracy |     95% interval | correct |
        """
        return self.layout().render_markdown()

    def to_latex(self) -> str:
        """Render the result as a LaTeX fragment that requires no package.

        Returns:
            `tabular` environments followed by explanatory sentences. Special characters in names
            are escaped. A table that is too large for a page is scaled to the line width and split
            after 50 rows; engines other than pdfLaTeX then require `graphicx`.

        Examples:
            >>> import tallygram
            >>> "{tabular}" in tallygram.estimate(8, 10).to_latex()
            True
        """
        layout = self.layout()
        return render_latex(layout.tables, layout.sentences)

    def plot(self, kind: PlotKind | None = None, *, ax: Axes | None = None) -> Figure:
        """Draw one of the result's figures.

        Args:
            kind: The figure to draw. Defaults to the first one in the report.
            ax: The Matplotlib axes to draw on. Defaults to those of a new figure.

        Returns:
            The figure that was drawn on.

        Raises:
            OptionError: The result has no figure of this kind, or `ax` is not an `Axes`.

        Examples:
            >>> import tallygram
            >>> from matplotlib.figure import Figure
            >>> figure = Figure()
            >>> tallygram.estimate(8, 10).plot("posterior", ax=figure.subplots()) is figure
            True
        """
        if not (factories := self._get_figure_factories()):
            raise OptionError(
                f"{type(self).__name__} has no figure. Call plot() on the result of estimate, "
                "evaluate, binomial or coverage."
            )
        make_figure = factories[validate_choice("kind", kind or next(iter(factories)), factories)]
        return make_figure().render(ax)

    def write_report(self, path: str | os.PathLike[str]) -> None:
        """Write the tables and all figures as one self-contained HTML page.

        Args:
            path: The output file, which is replaced atomically. `-` is stdout.

        Raises:
            FileError: `path` is not writable.

        Examples:
            >>> import pathlib, tempfile, tallygram
            >>> with tempfile.TemporaryDirectory() as directory:
            ...     path = pathlib.Path(directory, "report.html")
            ...     tallygram.estimate(8, 10).write_report(path)
            ...     path.read_text("utf-8").startswith("<!DOCTYPE html>")
            True
        """
        validate_output_path(os.fspath(path))
        layout, *sections = self._build_report_sections()
        write_report(
            os.fspath(path),
            layout,
            [make_figure() for make_figure in self._get_figure_factories().values()],
            sections,
        )

    def __str__(self) -> str:
        return self.to_markdown()

    def _repr_html_(self) -> str:
        return self.layout().render_html()


def _convert_to_builtin(value: Any) -> Any:
    """Convert NumPy values and tuples recursively. A tuple of arrays becomes a list of rows."""
    if isinstance(value, tuple) and value and isinstance(value[0], np.ndarray):
        value = np.stack(value, axis=-1)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, dict):
        return {key: _convert_to_builtin(item) for key, item in value.items()}
    return list(map(_convert_to_builtin, value)) if isinstance(value, list | tuple) else value
