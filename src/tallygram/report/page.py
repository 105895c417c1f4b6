"""Self-contained HTML pages from templates. All values except figures are escaped."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure

from tallygram.files.writing import write_atomically
from tallygram.version import __version__

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # The browser renders the text, so any writing system works.
    "svg.hashsalt": "tallygram",  # Makes the output deterministic.
    "text.parse_math": False,  # System names may contain dollar signs.
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def write_page(path: str, template: str, **values: Any) -> None:
    """Render a file of `templates/` to `path`. Its `svg(description)` filter embeds a figure."""
    environment = Environment(
        loader=PackageLoader("tallygram.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["svg"] = _render_svg
    page = environment.get_template(template).render(version=__version__, **values)
    with write_atomically(path) as file:
        file.write(page.encode(errors="backslashreplace"))


@contextmanager
def create_figure(width: float = 7.5, height: float = 3.8) -> Iterator[Figure]:
    """Yield a new figure, with the report style active inside the block. Sizes are in inches."""
    with matplotlib.rc_context(_STYLE):
        yield Figure((width, height), layout="constrained")


def _render_svg(figure: Figure, description: str) -> Markup:
    """Return `figure` as an inline SVG element, with `description` as its accessible name."""
    buffer = io.StringIO()
    with matplotlib.rc_context(_STYLE):
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(buffer, format="svg", metadata=metadata)
    svg_body = buffer.getvalue().partition("<svg")[2]
    return Markup('<svg role="img" aria-label="{}"').format(description) + Markup(svg_body)
