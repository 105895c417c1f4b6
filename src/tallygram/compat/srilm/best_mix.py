"""`compute-best-mix`: fit mixture weights to the token scores of `ngram -ppl -debug 2`."""

import math
import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tallygram.errors import OptionError, TextError
from tallygram.files.reading import open_input, read_lines
from tallygram.kernels.arrays import Float64s
from tallygram.lm.formats.excerpts import format_excerpt
from tallygram.lm.scoring.perplexity import compute_power_of_ten

# A line whose first field is `p(`. The group is its last bracketed field, the log10 probability.
_TOKEN_LINE = re.compile(rb"(?m)^[ \t]*p\( (?:.* \[ (\S+) \])?.*")
# A token whose previous word contains `)`. The output of SRILM's script shows that it counts such a
# token as probability 1 in every file, which favors no model.
_TOKEN_AFTER_PARENTHESIS = re.compile(rb"[ \t]*p\( \S+ \| \S*\)")
_MAX_LOG10_PROB = 1e-3  # Above 0, to allow for rounding.
_MAX_ITERATIONS = 100_000  # Ends the loop if `precision` is below the rounding error.
_WEIGHT_SUM_TOLERANCE = 1e-4


def compute_best_mix(
    paths: Sequence[str],
    initial_weights: Sequence[float],
    precision: float,
    print_message: Callable[[str], None],
) -> list[str]:
    """Fit one weight per file by EM, and return the lines to print to stdout.

    Args:
        initial_weights: The weights of the first files. The other files share the remainder.
        precision: EM stops when no weight changes by more than this.
        print_message: Receives a line for each iteration.
    """
    weights = _complete_weights(initial_weights, len(paths))
    columns = list(map(read_token_probs, paths))
    for path, column in zip(paths, columns, strict=True):
        if len(column) != len(columns[0]):
            raise TextError(
                f"{path} has {len(column):,} token scores, but {paths[0]} has {len(columns[0]):,}. "
                "Score the same text with each model."
            )
    probs = np.array(columns)  # Shape (model, token).
    probs = probs.compress(np.einsum("k,kn->n", weights, probs) > 0, axis=1)
    if not probs.size:
        raise TextError("Every token has probability zero, so no weights can be fitted.")
    for iteration in range(1, _MAX_ITERATIONS + 1):
        mixture_probs = np.einsum("k,kn->n", weights, probs)
        mean_log10_prob = float(np.log10(mixture_probs).mean())
        print_message(
            f"iteration {iteration}, lambda = ({_format_weights(weights)}), "
            f"ppl = {compute_power_of_ten(-mean_log10_prob):g}"
        )
        previous_weights, weights = weights, weights * (probs / mixture_probs).mean(axis=1)
        if np.abs(weights - previous_weights).max() <= precision:
            break
    totals = weights.cumsum()
    pairwise_weights = np.divide(weights, totals, out=np.ones(len(weights)), where=totals > 0)
    return [
        f"{probs.shape[1]} non-oov words, best lambda ({_format_weights(weights)})",
        f"pairwise cumulative lambda ({_format_weights(pairwise_weights)})",
    ]


def read_token_probs(path: str) -> Float64s:
    """Return the probability in each `p(` line of a file. Other lines are skipped."""
    probs = []
    with open_input(path) as source:
        for lines in read_lines(source, "utf-8"):
            for match in _TOKEN_LINE.finditer(lines.data):
                try:
                    log10_prob = float(match[1] or b"")
                except ValueError:
                    log10_prob = math.nan
                if not log10_prob <= _MAX_LOG10_PROB:
                    raise TextError(
                        f"{lines.format_location(match.start())}: {format_excerpt(match[0])} has "
                        "no log10 probability in brackets. Use the output of `ngram -debug 2`."
                    )
                probs.append(1.0 if _TOKEN_AFTER_PARENTHESIS.match(match[0]) else 10**log10_prob)
    if not probs:
        raise TextError(
            f"{source.name}: there are no `p(` lines. Use the output of `ngram -ppl TEXT -debug 2`."
        )
    return np.array(probs)


def _complete_weights(initial_weights: Sequence[float], file_count: int) -> Float64s:
    """Return one initial weight per file, scaled to sum to one."""
    missing_count, total = file_count - len(initial_weights), sum(initial_weights)
    is_valid = missing_count >= 0 and all(0 <= weight <= 1 for weight in initial_weights)
    if is_valid and missing_count:
        is_valid = total <= 1 + _WEIGHT_SUM_TOLERANCE
    if not is_valid or not (total or missing_count):
        raise OptionError(
            f"lambda must have at most {file_count} weights, one per file, that are from 0 to 1 "
            f"and sum to at most 1, got {_format_weights(initial_weights)!r}."
        )
    remaining_weight = max(1 - total, 0) / max(missing_count, 1)
    weights: Float64s = np.array([*initial_weights, *[remaining_weight] * missing_count])
    weights /= weights.sum()
    return weights


def _format_weights(weights: Iterable[float]) -> str:
    return " ".join(f"{weight:g}" for weight in weights)
