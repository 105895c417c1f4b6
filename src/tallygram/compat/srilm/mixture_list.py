"""The list of models that `ngram -read-mix-lms` reads: lines of `FILE -weight W -order N`."""

import math
import os

from tallygram.compat.srilm.models import ModelSpec
from tallygram.errors import TextError
from tallygram.files.reading import open_input, read_lines
from tallygram.lm.formats.excerpts import format_excerpt
from tallygram.lm.model.trie import MAX_ORDER

_DEFAULT_VALUES = frozendict({b"-weight": b"1", b"-order": b"3"})


def read_mixture_list(path: str) -> list[ModelSpec]:
    """Return the models that the file lists. Blank lines and `##` comments are skipped."""
    with open_input(path) as source:
        text = b"".join(lines.data for lines in read_lines(source, "utf-8"))
    model_specs = []
    for line_number, line in enumerate(text.split(b"\n"), 1):
        if line.strip() and not line.startswith(b"##"):
            try:
                model_specs.append(_parse_line(line))
            except ValueError:
                raise TextError(
                    f"{source.name}, line {line_number}: {format_excerpt(line)} is not of the form "
                    f"FILE [-weight W] [-order N], with W >= 0 and N from 1 to {MAX_ORDER}. Other "
                    "options are not supported."
                ) from None
    if not sum(model_spec.weight for model_spec in model_specs):
        raise TextError(f"{source.name}: no model has a positive weight. List at least one.")
    return model_specs


def _parse_line(line: bytes) -> ModelSpec:
    """Parse one line, or raise `ValueError`."""
    path, *fields = line.split()
    values = _DEFAULT_VALUES | dict(zip(fields[::2], fields[1::2], strict=True))
    weight, order = float(values[b"-weight"]), int(values[b"-order"])
    if len(values) > len(_DEFAULT_VALUES) or not (
        0 <= weight < math.inf and 1 <= order <= MAX_ORDER
    ):
        raise ValueError(line)
    return ModelSpec(os.fsdecode(path), order, weight)
