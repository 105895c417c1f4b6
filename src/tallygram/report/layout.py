"""A result as tables and sentences, rendered as Markdown or HTML with all text escaped.

The module `latex` renders the same tables as LaTeX.
"""

import html
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

_SCIENTIFIC_NOTATION_THRESHOLD = 1e-4
# Characters that GitHub Flavored Markdown would parse as markup, math or an automatic link.
_MARKDOWN_SPECIAL = re.compile(
    r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|^[#>]|(?<=:)/(?=/)|(?<=www)\."
)
_MAX_UNWRAPPED_KEY_LENGTH = 45  # In HTML, a longer system name is wrapped.
_ALIGNMENT_ERROR = re.compile(r"\[[^\[\]]*→[^\[\]]*\]")


class Bold(str):
    """A table cell to render in bold."""


class AlignmentText(str):
    """A table cell in which HTML highlights each error, written as `[reference→output]`."""


class ReportTable(NamedTuple):
    """A table of formatted, unescaped cells."""

    rows: Sequence[Sequence[str]]  # The first is the header.
    alignment: str  # One character per column: `<` for left-aligned, `>` for right-aligned.
    # The leading columns that identify a row. They are repeated if a wide table is split.
    key_column_count: int = 0
    wraps_last_column: bool = False  # Whether HTML breaks the last column's text into lines.

    def select_columns(self, data_column_indices: Iterable[int]) -> ReportTable:
        """Return the table of the key columns, followed by the columns at these indices."""
        indices = [*range(self.key_column_count), *data_column_indices]
        return self._replace(
            rows=[[row[index] for index in indices] for row in self.rows],
            alignment="".join(self.alignment[index] for index in indices),
        )

    def split_columns(self, max_width: int) -> list[ReportTable]:
        """Split a table with key columns into tables of at most `max_width` characters per line.

        A part is split off only once it has 3 non-key columns, so it may exceed `max_width`.
        """
        widths = [2 + max(map(len, column)) for column in zip(*self.rows, strict=True)]
        if not self.key_column_count:
            return [self]
        available_width = max_width - sum(widths[: self.key_column_count])
        parts: list[list[int]] = [[]]
        for index in range(self.key_column_count, len(widths)):
            part_width = sum(widths[column_index] for column_index in [*parts[-1], index])
            if part_width > available_width and len(parts[-1]) >= 3:
                parts.append([])
            parts[-1].append(index)
        return list(map(self.select_columns, parts))


class ReportLayout(NamedTuple):
    """The format-independent content of a report."""

    title: str
    tables: Sequence[ReportTable]
    sentences: Sequence[str]

    def render_markdown(self) -> str:
        return "\n\n".join(
            [*map(_render_markdown_table, self.tables), *map(_escape_markdown, self.sentences)]
        )

    def render_html(self) -> str:
        sentences = (f"<p>{_escape_html(sentence)}</p>" for sentence in self.sentences)
        return "\n".join([*map(_render_html_table, self.tables), *sentences])


def choose_decimal_count(values: Iterable[float], minimum: int = 4) -> int:
    """Return a decimal count that shows two significant digits of the range of `values`.

    If all values are equal, their magnitude is used in place of the range.
    """
    finite = [value for value in values if math.isfinite(value)]
    scale = (max(finite) - min(finite) or abs(finite[0])) if finite else 0
    return max(minimum, 1 - math.floor(math.log10(scale))) if scale else minimum


def choose_shared_decimal_count(values: Iterable[float]) -> int:
    """Return the decimal count that shows three significant digits of the largest finite value.

    If all values lie between -1 and 1, the count is at least 3.
    """
    magnitude = max((abs(value) for value in values if math.isfinite(value)), default=0)
    return max(count_required_decimals(magnitude), 3 if magnitude <= 1 else 1)


def format_fixed(value: float, decimals: int) -> str:
    """Format with `decimals` decimals, or more where three significant digits need them."""
    # A value this small is 0 up to rounding error.
    if not math.isfinite(value) or abs(value) <= 10.0 ** -(decimals + 10):
        return format_decimals(value, decimals)
    decimals = max(decimals, count_required_decimals(value))
    if abs(value) >= _SCIENTIFIC_NOTATION_THRESHOLD:
        return format_decimals(value, decimals)
    return f"{value:.{decimals + _compute_exponent(value)}e}"


def count_required_decimals(value: float) -> int:
    """Return the number of decimals that show three significant digits of `value`."""
    return max(2 - _compute_exponent(value), 0) if value and math.isfinite(value) else 0


def _compute_exponent(value: float) -> int:
    """Return the decimal exponent of `value` after rounding to three significant digits."""
    return int(f"{value:.2e}".partition("e")[2])


def format_decimals(value: float, decimals: int) -> str:
    """Format with exactly `decimals` decimals, unless that exceeds float64's precision."""
    if not math.isfinite(value):
        return "none" if math.isnan(value) else "infinite" if value > 0 else "minus infinity"
    return f"{value:z,.{decimals}f}" if decimals <= 15 and abs(value) < 1e15 else f"{value:.6g}"


def format_interval(
    limits: Sequence[float] | None,
    decimals: int,
    format_number: Callable[[float, int], str] = format_fixed,
) -> str:
    """Format `limits` as "low to high"."""
    if limits is None:
        return "none"
    if math.isinf(limits[0]) and math.isinf(limits[1]):
        return "unbounded"
    return " to ".join(format_number(limit, decimals) for limit in limits)


def format_rank_interval(ranks: Sequence[int]) -> str:
    """Format the best and the worst rank as "2 to 5", or as one number if they are equal."""
    return " to ".join(map(str, dict.fromkeys(ranks)))


def format_percent(fraction: float) -> str:
    return f"{100 * fraction:.10g}%"


def elide_text(text: str, max_length: int) -> str:
    """Replace the middle of `text` with an ellipsis if it has more than `max_length` characters."""
    half_length = (max_length - 1) // 2
    return text if len(text) <= max_length else f"{text[:half_length]}…{text[-half_length:]}"


def replace_unprintable(text: str) -> str:
    """Replace each unprintable character, such as a newline or an escape, with U+FFFD."""
    return "".join(character if character.isprintable() else "\ufffd" for character in text)


def _escape_markdown(text: str) -> str:
    escaped = _MARKDOWN_SPECIAL.sub(r"\\\g<0>", replace_unprintable(text))
    return f"**{escaped}**" if isinstance(text, Bold) else escaped


def _render_markdown_table(table: ReportTable) -> str:
    cells = [list(map(_escape_markdown, row)) for row in table.rows]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    columns = list(zip(table.alignment, widths, strict=True))
    cells.insert(
        1, ["-" * (width - 1) + (":" if alignment == ">" else "-") for alignment, width in columns]
    )

    def render_row(row: Sequence[str]) -> str:
        pairs = zip(row, columns, strict=True)
        return (
            "| "
            + " | ".join(f"{cell:{alignment}{width}}" for cell, (alignment, width) in pairs)
            + " |"
        )

    return "\n".join(map(render_row, cells))


def _escape_html(text: str) -> str:
    """Escape `text`. Dollar signs get their own element so that notebooks do not typeset math."""
    escaped = html.escape(replace_unprintable(text)).replace("$", "<span>$</span>")
    if isinstance(text, AlignmentText):
        return _ALIGNMENT_ERROR.sub(r"<mark>\g<0></mark>", escaped)
    return f"<b>{escaped}</b>" if isinstance(text, Bold) else escaped


def _render_html_table(table: ReportTable) -> str:
    def render_cell(column_index: int, text: str, tag: str) -> str:
        alignment = "left" if table.alignment[column_index] == "<" else "right"
        attributes, content = f'style="text-align: {alignment}"', _escape_html(text)
        if column_index == table.key_column_count - 1:
            attributes += ' class="row-key"'
            if len(text) > _MAX_UNWRAPPED_KEY_LENGTH:
                content = f'<span class="long-name">{content}</span>'
        return f"<{tag} {attributes}>{content}</{tag}>"

    def render_row(cells: Sequence[str], tag: str) -> str:
        return "".join(render_cell(index, text, tag) for index, text in enumerate(cells))

    body = "".join(f"<tr>{render_row(cells, 'td')}</tr>" for cells in table.rows[1:])
    header = f"<tr>{render_row(table.rows[0], 'th')}</tr>"
    opening_tag = '<table class="wrap-last">' if table.wraps_last_column else "<table>"
    markup = f"{opening_tag}<thead>{header}</thead><tbody>{body}</tbody></table>"
    return f'<div class="scroll">{markup}</div>'
