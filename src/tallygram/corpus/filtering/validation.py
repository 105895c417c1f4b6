"""Validation of the arguments of `tallygram.filter`."""

import errno
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real

from tallygram.corpus.filtering.document_scores import CONTRAST_COLUMNS, SCORE_COLUMNS
from tallygram.corpus.filtering.documents import AddedFields
from tallygram.corpus.filtering.formats import OUTPUT_FORMATS, DocumentOptions
from tallygram.corpus.filtering.job import StoredScoreField
from tallygram.corpus.filtering.rules import DocumentRules
from tallygram.corpus.filtering.score_ranges import QuantileRange, ScoreRange
from tallygram.errors import OptionError, make_file_error, validate_integer
from tallygram.text.blocks import DEFAULT_FIELD

_REASON_FIELD = "reject_reason"


def validate_selection(
    low: float | None, high: float | None, quantiles: Sequence[float] | None, is_perplexity: bool
) -> tuple[ScoreRange | None, QuantileRange | None]:
    """Return the score range from `low` to `high`, and the quantiles. At most one is not None."""
    has_limit = low is not None or high is not None
    if quantiles is not None:
        if has_limit:
            raise OptionError("Set either limits (--min, --max) or --quantiles, not both.")
        values = list(quantiles) if isinstance(quantiles, Iterable) else []
        if not (
            len(values) == 2 and all(map(_is_number, values)) and 0 <= values[0] < values[1] <= 1
        ):
            raise OptionError(
                f"quantiles must be two increasing numbers from 0 to 1, got {quantiles!r:.60}. "
                "For the best 30%, pass 0 and 0.3."
            )
        return None, (float(values[0]), float(values[1]))
    if not has_limit:
        return None, None
    minimum, maximum = -math.inf if low is None else low, math.inf if high is None else high
    if not (_is_number(minimum) and _is_number(maximum) and minimum <= maximum):
        raise OptionError(
            f"min and max must be numbers with min <= max, got min={low!r}, max={high!r}."
        )
    if maximum < 1 and is_perplexity:
        raise OptionError(
            f"max={high} is below 1, the lowest possible perplexity. To keep a fraction of the "
            "documents, use --quantiles."
        )
    return ScoreRange(float(minimum), float(maximum)), None


def validate_document_options(
    field: str | None, input_format: str | None, output_format: str | None, encoding: str
) -> DocumentOptions:
    """Return the options for reading and writing documents, or raise an `OptionError`."""
    if field is not None and not (isinstance(field, str) and field.isprintable()):
        raise OptionError(f"field must be a printable string, got {field!r:.60}.")
    for parameter_name, value in [("format", input_format), ("output_format", output_format)]:
        if value is not None and value not in list(OUTPUT_FORMATS):  # `value` may be unhashable.
            raise OptionError(
                f"{parameter_name} must be one of {', '.join(OUTPUT_FORMATS)}, got {value!r}."
            )
    return DocumentOptions(field, input_format, output_format, encoding)


def make_added_fields(
    prefix: str, field: str | None, model_count: int, has_rejects: bool
) -> AddedFields:
    """Return the names of the fields to add, none of which may be the text's `field`."""
    if not isinstance(prefix, str) or not prefix.isprintable():
        raise OptionError(f"prefix must be a printable string, got {prefix!r:.60}.")
    base_names = ((), SCORE_COLUMNS, SCORE_COLUMNS + CONTRAST_COLUMNS)[model_count]
    added_fields = AddedFields(
        tuple(prefix + name for name in base_names),
        prefix + _REASON_FIELD if has_rejects else None,
    )
    if (field or DEFAULT_FIELD) in added_fields.get_names():
        raise OptionError(f"field={field!r} is also the name of an added field. Use --prefix.")
    return added_fields


def make_stored_score_field(score_field: str | None, prefix: str) -> StoredScoreField:
    """Return `score_field`, or by default the perplexity that an earlier run added."""
    if score_field is None:
        return StoredScoreField(prefix + SCORE_COLUMNS[0], prefix + CONTRAST_COLUMNS[-1])
    if not isinstance(score_field, str):
        raise OptionError(f"score_field must be a string, got {score_field!r:.60}.")
    return StoredScoreField(score_field)


def validate_rules(min_words: int | None, max_repetition: float | None) -> DocumentRules:
    """Return the rules with these limits and no overlap rule, or raise an `OptionError`."""
    if max_repetition is not None and not (_is_number(max_repetition) and 0 <= max_repetition < 1):
        raise OptionError(
            f"max_repetition must be a fraction of at least 0 and below 1, got {max_repetition!r}."
        )
    return DocumentRules(
        None if min_words is None else validate_integer("min_words", min_words, 1),
        None if max_repetition is None else float(max_repetition),
    )


def validate_has_criterion(has_criterion: bool, has_model: bool, has_rejects: bool) -> None:
    """Raise an `OptionError` if the call needs a score range, a rule or a summary, and has none."""
    if not has_criterion and (has_rejects or not has_model):
        raise OptionError(
            f"{'--rejects' if has_model else 'Filtering without a model'} requires a score range "
            "or a rule. Set --min, --max, --quantiles, --min-words, --max-repetition or "
            "--exclude-overlap."
        )


def validate_modes(
    *,
    has_model: bool,
    is_summary: bool,
    model_options: Mapping[str, object],
    output_options: Mapping[str, object],
    summary_options: Mapping[str, object],
    score_field: str | None,
) -> None:
    """Raise an `OptionError` for an option that would have no effect.

    Each mapping holds the options that only one mode uses. None means that an option is not set.
    """
    if has_model:
        _reject_options(
            {"score_field": score_field}, "selects stored scores, so pass none as the model."
        )
    else:
        _reject_options(model_options, "requires a model, but the model is none.")
    if is_summary:
        _reject_options(
            output_options,
            "cannot be combined with --summary, which runs locally and writes no documents.",
        )
    else:
        _reject_options(summary_options, "requires --summary.")
        if output_options["output"] is None:
            raise OptionError("Set the output with -o, or pass --summary to write no documents.")


def _reject_options(options: Mapping[str, object], reason: str) -> None:
    """Raise an `OptionError` that ends with `reason` if one of `options` is not None."""
    for name, value in options.items():
        if value is not None:
            raise OptionError(f"--{name.replace('_', '-')} {reason}")


def validate_temp_dir(temp_dir: object) -> str | None:
    """Return `temp_dir` as a string, or raise an error if it is not an existing directory."""
    if temp_dir is None:
        return None
    if not os.path.isdir(path := validate_path(temp_dir)):
        message = f"{path}: there is no such directory for temporary files. Create it."
        raise make_file_error(message, errno.ENOENT, path)
    return path


def validate_path(path: object) -> str:
    """Return `path` as a string, or raise an `OptionError` if it is not a path."""
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"Each path must be a string or a Path, got {path!r:.60}.")
    return os.fsdecode(path)


def _is_number(value: object) -> bool:
    return isinstance(value, Real)
