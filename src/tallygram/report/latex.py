"""Rendering of tables and sentences as LaTeX that fits the page of the `article` class.

A small table is a plain `tabular`. A larger one is split into blocks, and TeX scales each block
down to fit the line width and the page height.
"""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import batched, pairwise

from tallygram.report.layout import Bold, ReportTable, elide_text, replace_unprintable

_LATEX_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # After \\, LaTeX would parse these two as its arguments.
    "*": "{*}",
    "`": r"\textasciigrave{}",  # Alone it is an opening quote; after ! or ?, an inverted mark.
    '"': r"\texttt{\char34}",  # OT1 roman fonts lack this glyph, and babel makes " active.
    "†": r"\dag{}",
    "−": "$-$",
}
# Each entry is a character followed by the name of its LaTeX math command.
_MATH_SYMBOLS = """
    ≤leq ≥geq ≈approx ≠neq →rightarrow ←leftarrow ∞infty αalpha βbeta γgamma δdelta εvarepsilon
    ζzeta ηeta θtheta ιiota κkappa λlambda μmu νnu ξxi πpi ρrho σsigma ςvarsigma τtau υupsilon
    φvarphi χchi ψpsi ωomega ΓGamma ΔDelta ΘTheta ΛLambda ΞXi ΠPi ΣSigma ΥUpsilon ΦPhi ΨPsi ΩOmega
"""
_LATEX_ESCAPES |= {entry[0]: f"$\\{entry[1:]}$" for entry in _MATH_SYMBOLS.split()}
# Greek letters that look like Latin ones have no LaTeX command.
_LATEX_ESCAPES |= dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))


# The line width of `article`, and the column padding and a typical glyph width at 10 pt, in points.
_LINE_WIDTH, _COLUMN_PADDING, _CHARACTER_WIDTH = 345, 12, 5.0
_WIDE_GLYPH = re.compile(r"[^ -@\[-ln-vx-~]|[%&#@+<=>]")  # Up to twice the typical width.
_MAX_PLAIN_ROW_COUNT = 35  # A table with more rows is scaled.
_MAX_BLOCK_ROW_COUNT = 50
_MAX_BLOCK_COLUMN_COUNT = 24  # Not counting the key columns, which every block repeats.
_PREFERRED_BLOCK_COLUMN_COUNT = 11  # Used if all blocks together then fit one page.
# A table with this many columns is condensed: it has vertical headings and shortened numbers.
_MIN_CONDENSED_COLUMN_COUNT = 10
_MAX_ROTATED_LENGTH = 31  # Characters of a vertical heading.
_MAX_UNWRAPPED_LENGTH = 42  # Characters of a name in a condensed table.
_LONG_WORD_PART = re.compile(r"\S{30}(?=\w\w)")  # A line may break after this part of a path.

# `\fitbox` typesets box 0, scaled down to the line width and to 80% of the page height.
_SCALING_MACROS = r"""\begingroup\setlength{\tabcolsep}{3pt}
\ifdefined\scalebox\else % Without graphicx, use the primitives of pdfTeX.
  \def\transformbox#1{\pdfsave\pdfsetmatrix{#1}\smash{\rlap{\usebox2}}\pdfrestore}
  \def\rotatebox#1#2{\sbox2{#2}\kern.7em\transformbox{0 1 -1 0}\rule{0pt}{\wd2}\kern.2em}
  \def\scalebox#1#2{\sbox2{#2}\transformbox{#1\space0 0 #1}%
    \vrule width0pt height#1\ht2 depth#1\dp2\kern#1\wd2}
\fi
\def\fitbox{%
  \edef\factor{\fpeval{trunc(min(0.9, \linewidth/\wd0, 0.8\textheight/(\ht0+\dp0)), 3)}}%
  \noindent\scalebox{\factor}{\usebox0}\par\medskip}"""


def render_latex(tables: Sequence[ReportTable], sentences: Sequence[str]) -> str:
    """Return a LaTeX fragment with the tables, followed by one paragraph per sentence."""
    parts = list(map(_render_table, tables))
    if sentences:
        paragraphs = "\n\n".join(map(_render_sentence, sentences))
        parts.append(f"{{\\footnotesize\\raggedright\n{paragraphs}\\par}}")
    return "\n\n".join(parts)


def _render_table(table: ReportTable) -> str:
    row_count = len(table.rows) - 1
    if row_count <= _MAX_PLAIN_ROW_COUNT and _estimate_width(table) <= _LINE_WIDTH:
        return f"\\noindent\n{_render_tabular(table)}\n\\medskip"
    is_condensed = len(table.alignment) >= _MIN_CONDENSED_COLUMN_COUNT
    blocks = [
        f"\\sbox0{{{_render_tabular(block, is_condensed=is_condensed)}}}\\fitbox"
        for block in _split_into_blocks(table)
    ]
    return "\n".join([_SCALING_MACROS, *blocks, r"\endgroup"])


def _estimate_width(table: ReportTable) -> float:
    """Return an upper estimate of the width of `table` at the normal font size, in points."""
    return sum(
        _COLUMN_PADDING
        + _CHARACTER_WIDTH * max(len(cell) + len(_WIDE_GLYPH.findall(cell)) for cell in column)
        for column in zip(*table.rows, strict=True)
    )


def _split_into_blocks(table: ReportTable) -> Iterator[ReportTable]:
    """Yield page-sized parts of `table`, each with the header and the key columns."""
    data_columns = range(table.key_column_count, len(table.alignment))
    narrow_block_count = math.ceil(len(data_columns) / _PREFERRED_BLOCK_COLUMN_COUNT)
    fits_one_page = narrow_block_count * len(table.rows) <= _MAX_BLOCK_ROW_COUNT
    max_column_count = _PREFERRED_BLOCK_COLUMN_COUNT if fits_one_page else _MAX_BLOCK_COLUMN_COUNT
    for columns in _split_evenly(data_columns, max_column_count):
        panel = table.select_columns(columns)
        for rows in _split_evenly(panel.rows[1:], _MAX_BLOCK_ROW_COUNT):
            yield panel._replace(rows=[panel.rows[0], *rows])


def _split_evenly[T](values: Sequence[T], max_size: int) -> Iterator[tuple[T, ...]]:
    """Yield the fewest batches of at most `max_size` values, of about equal sizes."""
    batch_count = max(math.ceil(len(values) / max_size), 1)
    return batched(values, max(math.ceil(len(values) / batch_count), 1), strict=False)


def _render_tabular(table: ReportTable, is_condensed: bool = False) -> str:
    cells = [list(map(_escape_text, row)) for row in table.rows]
    if is_condensed:
        columns = map(_condense_column, zip(*table.rows, strict=True), table.alignment, strict=True)
        cells = list(map(list, zip(*columns, strict=True)))
    header, *rows = (" & ".join(row) + r" \\" for row in cells)
    opening = rf"\begin{{tabular}}{{{table.alignment.replace('<', 'l').replace('>', 'r')}}}"
    return "\n".join([opening, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"])


def _condense_column(column: Sequence[str], alignment: str) -> list[str]:
    """Return the LaTeX of a column's heading and cells, in their narrowest form."""
    heading, *values = column
    if alignment == "<":
        return list(map(_wrap_long_name, column))
    # Write the interval "0.25 to 0.75" as ".25--.75", unless a limit is negative.
    cells = [re.sub(r"(?<![\d,])0(?=\.\d)", "", _escape_text(value)) for value in values]
    if not any("-" in value for value in values):
        cells = [cell.replace(" to ", "--") for cell in cells]
    if len(heading) <= max(map(len, values)) - 2:
        return [_escape_text(heading), *cells]
    heading_text = _escape_text(elide_text(heading, _MAX_ROTATED_LENGTH))
    return [rf"\rotatebox{{90}}{{{heading_text}~}}", *cells]


def _wrap_long_name(name: str) -> str:
    if len(name) <= _MAX_UNWRAPPED_LENGTH:
        return _escape_text(name)
    return rf"\parbox[t]{{18em}}{{\raggedright {_render_sentence(name)}\strut}}"


def _render_sentence(sentence: str) -> str:
    """Escape `sentence`, and allow line breaks within its long words."""
    break_offsets = [match.end() for match in _LONG_WORD_PART.finditer(sentence)]
    pieces = (sentence[start:stop] for start, stop in pairwise([0, *break_offsets, len(sentence)]))
    return r"\allowbreak{}".join(map(_escape_text, pieces))


def _escape_text(text: str) -> str:
    escaped = "".join(
        _LATEX_ESCAPES.get(character, character) for character in replace_unprintable(text)
    )
    escaped = re.sub(r"(?<!\S)-(?=\d)", "$-$", escaped)  # A minus sign, not a hyphen.
    escaped = re.sub(r"([-,'])(?=\1)", r"\1{}", escaped)  # Prevent dash and quote ligatures.
    # A trailing dagger gets zero width, so that a column's digits stay aligned.
    escaped = re.sub(r"(?<=\d)\\dag\{\}$", r"\\rlap{$^\\dagger$}", escaped)
    return rf"\textbf{{{escaped}}}" if isinstance(text, Bold) else escaped
